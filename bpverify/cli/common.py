"""The options and the ending that all commands share."""

from typing import Annotated, NoReturn

import typer

from bpverify.core.result import Result

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Makes the run repeatable.")]


def finish(result: Result, as_json: bool) -> NoReturn:
    """Print a result and exit with its status."""
    from bpverify.report.as_json import to_json
    from bpverify.report.terminal import show

    if as_json:
        print(to_json(result))
    else:
        show(result)
    raise typer.Exit(result.exit_status)
