"""Posteriors, as JSON and as rows of the terminal view."""

from dataclasses import replace
from typing import Any, cast

from bpverify.checks.networks.infer import Inference
from bpverify.core.result import Finding
from bpverify.report.as_json import plain

SHOWN_CASES = 5


def document(result: Inference, *, as_cases: bool) -> dict[str, Any]:
    """The result's fields, with its one case beside them, or else all of them under `cases`."""
    whole = cast(dict[str, Any], plain(result))
    if result.output is not None:
        return whole
    cases = [
        {"marginals": result.posteriors(case), "log_evidence": plain(log), "converged": converged}
        for case, (log, converged) in enumerate(
            zip(result.log_evidence.tolist(), result.case_converged.tolist(), strict=True)
        )
    ]
    alone = cases[0] if len(cases) == 1 else {}
    return {**whole, **alone, **({"cases": cases} if as_cases else {})}


def with_rows(result: Inference) -> Inference:
    """The result with a finding for each variable of its first cases."""
    count = 0 if result.output else len(result.log_evidence)
    rows = []
    for case in range(min(count, SHOWN_CASES)):
        if count > 1:
            rows.append(Finding(f"Case {case + 1}", ""))
        for name, states in result.posteriors(case).items():
            rows.append(Finding(name, "  ".join(f"{s} {p:.6g}" for s, p in states.items())))
        if result.case_converged[case]:
            estimate = "" if result.exact else " (Bethe's estimate)"
            log = round(result.log_evidence[case], 12) + 0.0
            rows.append(Finding("log P(evidence)", f"{log:.9g}{estimate}"))
    if count > SHOWN_CASES:
        rows.append(Finding("More", f"{count - SHOWN_CASES:,} cases; get all with -o or --json"))
    return replace(result, findings=(*rows, *result.findings))
