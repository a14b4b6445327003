"""The `bpverify` command. Its modules import their work inside each command, to start quickly."""

import atexit
import gc
import io
import os
import sys
import traceback
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Annotated, NoReturn

import typer

from bpverify.cli.born import born
from bpverify.cli.claims import claims
from bpverify.cli.derive import derive
from bpverify.cli.head import head
from bpverify.cli.interrupts import interruptible
from bpverify.cli.logic import logic
from bpverify.cli.models import construct, train
from bpverify.cli.networks import hallucinations, implicit, infer
from bpverify.cli.phase import phase
from bpverify.cli.proofs import proofs
from bpverify.cli.verify import demo, verify
from bpverify.core.errors import InputError
from bpverify.core.progress import Advance, displaying

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(verify)
app.command()(construct)
app.command()(train)
app.command()(infer)
app.command()(hallucinations)
app.command()(implicit)
app.command()(born)
app.command()(head)
app.add_typer(logic, name="logic")
app.add_typer(phase, name="phase")
app.command()(proofs)
app.command()(claims)
app.command(context_settings={"ignore_unknown_options": True})(derive)  # may start with a minus


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"bpverify {version('bpverify')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Show the version."
)


@app.callback()
def _about(version: Annotated[bool, _VERSION] = False) -> None:
    """Does this trained PyTorch model compute belief propagation?

    Exit status: 0 holds, 1 refuted, 2 bad input, 3 undecided.
    """


def _progress_bar(title: str) -> AbstractContextManager[Advance]:
    from bpverify.report.terminal import progress_bar

    return progress_bar(title)


@cache
def _collect_less() -> None:
    """Importing torch makes a million lasting objects, and searching them for garbage takes a
    second: again and again as they load, and then at exit."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)


def main() -> None:
    """Run the command line. Status 1 means refuted, so no failure of any kind ends with it."""
    _collect_less()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # reports hold σ and →
    try:
        with interruptible(), displaying(_progress_bar):
            app(prog_name="bpverify")
    except KeyboardInterrupt:
        sys.exit(130)
    except (InputError, OSError, MemoryError) as error:
        _fail(2, str(error) or "out of memory")
    except SystemExit as stop:
        if stop.code in (None, 0, 2) or isinstance(stop.__context__, typer.Exit):
            raise
        _fail(3, _unexpected(stop.__context__ or stop))  # Typer itself exits with 1 on an EOFError
    except BaseException as error:  # a panic in a Rust library is no Exception
        _fail(3, _unexpected(error))


def _unexpected(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    place = "".join(f" at {each.filename}:{each.lineno}" for each in frames[-1:])
    if os.environ.get("BPVERIFY_TRACEBACK"):
        with suppress(OSError):
            traceback.print_exception(error)
    cause = str(error).strip().partition("\n")[0]
    return (
        f"nothing was decided, after an unexpected {type(error).__name__}{place}: {cause} "
        "(BPVERIFY_TRACEBACK=1 shows the traceback)"
    )


def _fail(status: int, message: str) -> NoReturn:
    try:
        from bpverify.report.terminal import printable

        print(f"error: {printable(message)}", file=sys.stderr)
    finally:  # even if standard error is closed
        sys.exit(status)
