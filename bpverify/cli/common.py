"""The options and the ending that all commands share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from bpverify.core.errors import InputError
from bpverify.core.result import Result


def _reportable(path: Path | None) -> Path | None:
    if path:
        from bpverify.report.html import check_reportable

        check_reportable(path)
    return path


Report = Annotated[
    Path | None,
    typer.Option(metavar="F.html", callback=_reportable, help="Also write a page with pictures."),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Makes the run repeatable.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Cluster = Annotated[
    str | None,
    typer.Option(help="Run on Dask: a number of local workers, or a scheduler's address."),
]


def assignments(flag: str, texts: list[str] | None) -> dict[str, str]:
    """The values of a repeated NAME=VALUE option, by name."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = map(str.strip, text.partition("="))
        if not (name and value) or found.setdefault(name, value) != value:
            raise InputError(f"{flag} needs NAME=VALUE, once for each name, not {text!r}")
    return found


@contextmanager
def printing() -> Iterator[None]:
    """A reader that leaves early, such as `head`, does not change the exit status."""
    try:
        yield
        print(end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        if not isinstance(error, BrokenPipeError):
            raise


def finish(
    result: Result, as_json: bool, report: Path | None = None, text: str | None = None
) -> NoReturn:
    """Print a result, or `text` in its place, write its report, and exit with its status."""
    from bpverify.report.as_json import to_json
    from bpverify.report.terminal import show

    try:
        with printing():
            if text is not None or as_json:
                print(to_json(result) if text is None else text)
            else:
                show(result)
    finally:  # whichever of the two outputs fails, the other is not lost
        if report:
            from bpverify.report.html import write_report

            write_report(result, report, _without_report(sys.argv[1:]))
    raise typer.Exit(result.exit_status)


def _without_report(words: list[str]) -> list[str]:
    pairs = zip(["", *words], words, strict=False)
    return [word for last, word in pairs if "--report" not in (last, word.partition("=")[0])]
