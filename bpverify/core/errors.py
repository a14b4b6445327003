"""The errors that users can act on. The command line prints each as one line, with status 2."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, option or value is unusable. The message names the cause."""


class ToolchainError(InputError):
    """Lean could not be found, installed or run."""


@contextmanager
def concerning(path: object) -> Iterator[None]:
    """Put a file's name before any InputError about it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def missing_extra(package: str, extra: str) -> InputError:
    """The error for an optional package that is not installed."""
    return InputError(f"this needs {package}: install it with `pip install 'bpverify[{extra}]'`")
