"""`derive`: prove, refute, simplify or solve."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike

from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import variable, walk
from bpverify.checks.derive import kernel
from bpverify.checks.derive.drafts import Draft, draft
from bpverify.checks.derive.lists import lists_in
from bpverify.checks.derive.outcome import Derivation, Derivations
from bpverify.checks.derive.points import Point
from bpverify.checks.derive.request import (
    STATEMENTS,
    Request,
    Texts,
    listed,
    located,
    read_lines,
    read_request,
)
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.result import Finding, Verdict

_WORST_FIRST = (Verdict.REFUTED, Verdict.UNDECIDED, Verdict.PROVED)


def derive(
    statement: str, *, real: Texts = (), assume: Texts = (), solve: Texts = (), seed: int = 0
) -> Derivation:
    """Prove or refute a relation, simplify an expression, or solve equations for `solve`.

    Variables are probabilities in (0, 1), unless named in `real`. The verdict is proved only
    once Lean has accepted a theorem, which also says that both sides are defined.
    """
    request = read_request(statement, real, assume, solve)
    if unused := sorted(request.domain.real - request.domain.variables):
        raise InputError(f"{unused[0]} is declared real, but is not in the statement: drop it")
    return settle([request], seed).results[0]


def derive_all(
    statements: StrPath | Iterable[str],
    *,
    real: Texts = (),
    assume: Texts = (),
    solve: Texts = (),
    seed: int = 0,
) -> Derivations:
    """Derive each line of a file, or each of several statements. Lean checks them in batches."""
    if isinstance(statements, str | PathLike):
        lines = read_lines(statements)
    else:
        lines = [(f"statement {n}", line) for n, line in enumerate(statements, 1)]
    if not lines:
        raise InputError("there is no statement to derive")
    STATEMENTS.check(len(lines), "the input")
    options = listed(real), listed(assume), listed(solve)
    return settle([read_request(line, *options, place) for place, line in lines], seed)


def settle(requests: Sequence[Request], seed: int = 0) -> Derivations:
    """Draft each request, have Lean check all the theorems, and give the verdicts."""
    drafts = []
    for count, request in enumerate(requests, 1):
        with located(request.place):
            drafts.append(draft(request, f"identity{count}", seed))
    theorems = {name: text for each in drafts for name, text in each.theorems.items()}
    faults = kernel.check(theorems)
    results = tuple(map(partial(_conclude, faults=faults), requests, drafts))
    counts = Counter(result.verdict for result in results)
    accepted = [text for name, text in theorems.items() if not faults[name]]
    return Derivations(
        verdict=next(verdict for verdict in _WORST_FIRST if counts[verdict]),
        summary=", ".join(f"{counts[each]} {each}" for each in _WORST_FIRST[::-1] if counts[each]),
        findings=tuple(
            Finding(request.place.rpartition(", ")[2], _line(result), bool(result))
            for request, result in zip(requests, results, strict=True)
        ),
        results=results,
        lean=kernel.source(accepted) if accepted else None,
    )


def _line(result: Derivation) -> str:
    if result:
        return result.summary
    details = (f"{finding.label}: {finding.text}" for finding in result.findings)
    return "\n".join([f"{result.heading} {result.statement}", *details])


def _where(point: Point) -> str:
    values = (f"{name} = {point.text(variable(name))}" for name in sorted(point.values))
    return ", ".join(values) or "no variables"


def _conclude(request: Request, work: Draft, faults: dict[str, str | None]) -> Derivation:
    outcome = partial(Derivation, statement=request.text, real=request.domain.real)
    if found := work.refutation:
        point = found.point
        return outcome(
            verdict=Verdict.REFUTED,
            summary=f"{request.text} is {'not defined everywhere' if found.undefined else 'false'}",
            findings=(
                Finding("Counterexample", _where(point), False),
                Finding("Undefined" if found.undefined else "There", found.cause),
            ),
            counterexample={name: float(point.at(variable(name))) for name in sorted(point.values)},
            undefined=to_text(found.undefined) if found.undefined else None,
        )
    lean = kernel.source([*work.theorems.values()]) if work.theorems else None
    if reason := work.stuck or next(filter(None, (faults[name] for name in work.theorems)), None):
        findings = (Finding("Reason", reason),)
        return outcome(
            verdict=Verdict.UNDECIDED, summary=request.text, findings=findings, lean=lean
        )
    derived = {name: to_text(node) for name, node in work.derived.items()}
    provided = tuple(map(to_text, work.provided))
    summary = request.text if request.goals else f"{request.text} = {derived['simplified']}"
    if request.unknowns:
        summary = ", ".join(f"{name} = {text}" for name, text in derived.items())
        summary += f", provided that {' and '.join(provided)}" * bool(provided)
    return outcome(
        verdict=Verdict.PROVED,
        summary=summary,
        findings=_findings(request, work),
        steps=work.steps,
        simplified=None if request.goals else derived["simplified"],
        solution=derived if request.unknowns else None,
        provided=provided,
        lean=lean,
        derived=work.derived,
        request=request,
    )


def _findings(request: Request, work: Draft) -> tuple[Finding, ...]:
    domain = request.domain
    counts = {n.args[1].name for n in walk(*request.expressions) if n.op == "repeat"}
    numbers = domain.variables - counts
    ranges = {
        "in (0, 1)": numbers - domain.real,
        "real": numbers & domain.real,
        "whole, from 0": counts,
    }
    parts = [f"{', '.join(sorted(names))} {kind}" for kind, names in ranges.items() if names]
    parts += map(to_text, domain.assumptions)
    parts += ["lists of any length"] * bool(lists_in(*request.expressions))
    findings = [Finding("For", "; ".join(parts))] * bool(parts)
    if work.witness and (domain.assumptions or request.unknowns):
        findings.append(Finding("For example", _where(work.witness)))
    findings += [
        Finding("Range", f"there is no solution where this {name} falls outside (0, 1)")
        for name in work.unbounded
    ]
    findings += [
        Finding(f"Step {count}", f"{step.text}\n  [{step.rule}]")
        for count, step in enumerate(work.steps, 1)
    ]
    kind = "the identity" if all(goal.op == "=" for goal in request.goals) else "the inequality"
    checked = "that this is the one solution" if request.unknowns else kind
    return (*findings, Finding("Lean", f"checked {checked}, and that every part is defined", True))
