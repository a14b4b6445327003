"""The only place where a user's Python runs: a `FILE.py:NAME` that they pointed at."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

from bpverify.core.deadline import DeadlineError
from bpverify.core.errors import InputError

Kind = TypeVar("Kind")


@contextmanager
def blamed_on(subject: str) -> Iterator[None]:
    """Turn a failure of the user's code into one line that names it."""
    try:
        yield
    except (InputError, DeadlineError):
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{subject} raised {type(error).__name__}: {cause}") from error


def load_object(place: str, kind: type[Kind]) -> Kind:
    """The `kind` that `FILE.py:NAME` is, or returns when called with no arguments.

    The file can import its neighbours. What it prints goes to standard error.
    """
    file, _, name = place.rpartition(":")
    if not file or not name.isidentifier():
        raise InputError(f"expected FILE.py:NAME, not {place!r}")
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    folder = str(Path(file).resolve().parent)
    sys.path.insert(0, folder)
    try:
        with blamed_on(file), redirect_stdout(sys.stderr):
            names = runpy.run_path(file, run_name="bpverify_user_code")
            if name not in names:
                raise InputError(f"{file} does not define {name}")
            return built(names[name], kind, place)
    finally:
        sys.path.remove(folder)


def built(maker: Any, kind: type[Kind], subject: str) -> Kind:
    """`maker` itself if it is a `kind`, or else the one that it returns."""
    with blamed_on(subject):
        made = maker if isinstance(maker, kind) or not callable(maker) else maker()
    if not isinstance(made, kind):
        raise InputError(f"{subject} gives a {type(made).__name__}, not a {kind.__name__}")
    return made
