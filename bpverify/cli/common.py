"""The options and the ending that all commands share."""

from typing import Annotated, NoReturn

import typer

from bpverify.core.errors import InputError
from bpverify.core.result import Result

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


def finish(result: Result, as_json: bool) -> NoReturn:
    """Print a result and exit with its status."""
    from bpverify.report.as_json import to_json
    from bpverify.report.terminal import show

    if as_json:
        print(to_json(result))
    else:
        show(result)
    raise typer.Exit(result.exit_status)
