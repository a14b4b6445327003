"""The `claims` command."""

from typing import Annotated

import typer

from bpverify.cli.common import JsonFlag, Report, finish


def claims(
    pattern: Annotated[str, typer.Argument(help="Which ids to list, such as 'bp.*'.")] = "*",
    status: Annotated[
        str | None,
        typer.Option(
            help="Only those that are proved, 'proved in part', refuted, empirical, inconclusive, "
            "untested or open."
        ),
    ] = None,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """List the source articles' claims, and what settles each."""
    from bpverify.checks.claims import ledger

    finish(ledger.claims(pattern, status=status), as_json, report)
