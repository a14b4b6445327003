"""The `bpverify` command. Its modules import their work inside each command, to start quickly."""

import io
import sys
from contextlib import AbstractContextManager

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


@app.callback()
def _about() -> None:
    """Does this trained PyTorch model compute belief propagation?

    Exit status: 0 holds, 1 refuted, 2 bad input, 3 undecided.
    """


def _progress_bar(title: str) -> AbstractContextManager[Advance]:
    from bpverify.report.terminal import progress_bar

    return progress_bar(title)


def main() -> None:
    """Run the command line. Bad input ends in a message and exit status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # reports hold σ and →
    try:
        with interruptible(), displaying(_progress_bar):
            app(prog_name="bpverify")
    except (InputError, OSError, MemoryError) as error:
        from bpverify.report.terminal import printable

        print(f"error: {printable(str(error)) or 'out of memory'}", file=sys.stderr)
        sys.exit(2)
