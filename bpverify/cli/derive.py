"""The `derive` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bpverify.cli.common import JsonFlag, Report, Seed, finish
from bpverify.core.errors import InputError

Repeated = list[str] | None


def _repeated(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} Can be repeated.")


def derive(
    statement: Annotated[
        str | None,
        typer.Argument(
            metavar="STATEMENT",
            help='"A == B" or "A <= B" to prove, or an expression to simplify.',
        ),
    ] = None,
    real: Annotated[Repeated, _repeated("X", "X is any real number, not in (0, 1).")] = None,
    assume: Annotated[Repeated, _repeated("RELATION", 'Such as "a + b = 1" or "x >= 0".')] = None,
    solve: Annotated[Repeated, _repeated("X", "Solve the equations for X.")] = None,
    file: Annotated[Path | None, typer.Option(help="Derive each line of this file.")] = None,
    catalogue: Annotated[
        bool, typer.Option("--catalogue", help="Derive the built-in identities.")
    ] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print the steps as LaTeX.")] = False,
    lean: Annotated[
        Path | None, typer.Option(metavar="OUT.lean", help="Write the theorems that Lean accepted.")
    ] = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Prove an identity or an inequality with Lean, or find a counterexample.

    For example: bpverify derive "update(a, update(b, 1 - b)) == a"

    The language has update, parity, logit, sigmoid, odds, exp, log, tanh, atanh, softplus,
    softmax, logsumexp, abs, min, max, diff, + - * / and ^. A name such as p... is a list of
    any length, for update, sum and prod.
    """
    from bpverify.checks.derive import derive as work
    from bpverify.checks.derive.catalogue import derive_catalogue
    from bpverify.checks.derive.outcome import Derivation, Derivations
    from bpverify.core.files import check_writable, write_atomically

    if (statement is not None) + (file is not None) + catalogue != 1:
        raise InputError("give one of: a statement in quotes, --file, or --catalogue")
    if catalogue and (real or assume or solve):
        raise InputError("--catalogue takes no --real, --assume or --solve")
    if latex and as_json:
        raise InputError("--latex and --json both write to standard output: give only one")
    if lean:
        check_writable(lean, file)
    options: dict[str, Any] = {"real": real or (), "assume": assume or (), "solve": solve or ()}
    result: Derivation | Derivations
    if statement is not None:
        result = work.derive(statement, seed=seed, **options)
    else:
        result = work.derive_all(file, seed=seed, **options) if file else derive_catalogue(seed)
    if lean and result.lean and (result or isinstance(result, Derivations)):
        write_atomically(lean, result.lean)
    if latex:
        from bpverify.report.derivations import to_latex

        each = result.results if isinstance(result, Derivations) else [result]
        finish(result, as_json, report, "\n\n".join(map(to_latex, each)))
    finish(result, as_json, report)
