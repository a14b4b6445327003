"""The `proofs` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from bpverify.cli.common import JsonFlag, Report, finish
from bpverify.core.errors import InputError
from bpverify.core.result import Finding


def _patterns(what: str) -> Any:
    return typer.Option(metavar="PATTERN", help=f"Accept {what}. Takes * and ?; can be repeated.")


def proofs(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The Lake project.")] = Path(),
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Audit only this library or executable, with all it imports. Can be repeated.",
        ),
    ] = None,
    lock: Annotated[
        bool, typer.Option("--lock", help="Pin the statements and metaprograms in proofs.lock.")
    ] = False,
    require_lock: Annotated[
        bool, typer.Option("--require-lock", help="Fail if proofs.lock is missing.")
    ] = False,
    allow_axiom: Annotated[list[str] | None, _patterns("these axioms, but never sorry")] = None,
    allow_implementation: Annotated[
        list[str] | None, _patterns("implemented_by or extern on these definitions")
    ] = None,
    allow_unbuilt: Annotated[list[str] | None, _patterns("these files, unchecked")] = None,
    allow_metaprogram: Annotated[
        list[str] | None, _patterns("code in these modules that can hand terms to the kernel")
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="OUT.jsonl", help="Export tactic steps in LeanDojo's format."),
    ] = None,
    list_theorems: Annotated[
        bool, typer.Option("--list", help="Show each theorem with its axioms.")
    ] = False,
    github: Annotated[
        bool, typer.Option("--github", help="Print GitHub Actions annotations.")
    ] = False,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a Lake project and audit its Lean proofs."""
    from bpverify.checks.proofs import audit

    if github and as_json:
        raise InputError("--github and --json both write to standard output: give only one")
    result = audit.proofs(
        directory,
        target=target or (),
        lock=lock,
        require_lock=require_lock,
        allow_axiom=allow_axiom or (),
        allow_implementation=allow_implementation or (),
        allow_unbuilt=allow_unbuilt or (),
        allow_metaprogram=allow_metaprogram or (),
        trace=trace,
    )
    if list_theorems:
        rows = (f"{each.name}: {', '.join(each.axioms) or 'no axiom'}" for each in result.theorems)
        result = replace(result, findings=(*result.findings, Finding("Theorems", "\n".join(rows))))
    if github:
        from bpverify.report.github import to_annotations

        finish(result, as_json, report, to_annotations(result))
    finish(result, as_json, report)
