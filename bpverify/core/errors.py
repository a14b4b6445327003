"""The errors that users can act on. The command line prints each as one line, with status 2."""


class InputError(ValueError):
    """A file, option or value is unusable. The message names the cause."""


class ToolchainError(InputError):
    """Lean could not be found, installed or run."""
