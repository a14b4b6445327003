"""The errors that users can act on. The command line prints each as one line, with status 2."""


class InputError(ValueError):
    """A file, option or value is unusable. The message names the cause."""


class ToolchainError(InputError):
    """Lean could not be found, installed or run."""


def missing_extra(package: str, extra: str) -> InputError:
    """The error for an optional package that is not installed."""
    return InputError(f"this needs {package}: install it with `pip install 'bpverify[{extra}]'`")
