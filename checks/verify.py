"""`verify`: certify or refute a checkpoint or a live module."""

import copy
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from bpverify.bridge.certificate import SOUNDNESS
from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.checks.branch_and_bound import ErrorBounds, Goal
from bpverify.checks.explanation import findings, summarise
from bpverify.checks.gather_update.certificate import Claim, claim_to_write, read_claim, settle
from bpverify.checks.gather_update.check import Subject, examine
from bpverify.checks.verification import Certificate, Verification
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable
from bpverify.core.result import Finding, Verdict
from bpverify.models.checkpoints import read_tensors, select_weights
from bpverify.models.gather_update import SHAPES, TASK, GatherUpdate
from bpverify.models.live import forward_doubt, reduced_precision

Source = StrPath | nn.Module | Mapping[str, Tensor]

_TOLERANCE = 0.01
_LONGEST = 2e6  # seconds: what a subprocess timeout can hold
_RATIO, _SLACK = 1.22, 8e-5
"""A bound is tightened until it is at most ratio × the worst error found + slack."""


def verify(
    source: Source,
    *,
    task: str = TASK,
    tolerance: float | None = None,
    time_limit: float = 600.0,
    require_match: bool = False,
    certificate: StrPath | None = None,
    check_certificate: StrPath | None = None,
    key: str | None = None,
    seed: int = 0,
    specification: Specification | None = None,
) -> Verification:
    """Bound the worst error of a checkpoint file, a state dict or a live module.

    The result is certified if the error is proven to be within `tolerance` (default 0.01) on
    every input, and refuted if an input exceeds it. `key` chooses among several models in one
    checkpoint. A live module is left as it was, and is never certified if its `forward` could
    differ from the task's. Raises InputError for what cannot be read.

    `certificate` names a Lean file to write, and `check_certificate` one to check, whose own
    tolerance is then the default. With either, certified also needs Lean's kernel to agree.
    """
    if task != TASK:
        raise InputError(f"unknown task {task!r}; the tasks are: {TASK}")
    if tolerance is not None and not 1e-12 <= tolerance < 1:
        raise InputError(f"the tolerance must be from 1e-12 to below 1, not {tolerance}")
    if not time_limit > 0:
        raise InputError(f"the time limit must be a positive number of seconds, not {time_limit}")
    if setting := reduced_precision():
        raise InputError(f"bounds hold at full precision only, but {setting}")
    deadline = time.monotonic() + min(time_limit, _LONGEST)
    path = None if isinstance(source, nn.Module | Mapping) else Path(source)
    subject = load_subject(source, key)
    claim = _claim(subject, certificate, check_certificate, tolerance or _TOLERANCE)
    if tolerance is None:
        tolerance = float(claim.tolerance) if claim and claim.tolerance else _TOLERANCE
    goal = Goal(tolerance=tolerance, ratio=_RATIO, slack=_SLACK, deadline=deadline)
    evidence = examine(subject, specification or shipped_specification(), goal, seed)

    weights = evidence.weights
    error = ErrorBounds(lower=evidence.worst_case.error, upper=evidence.upper)
    verdict = error.verdict(tolerance)
    parts = (weights.routing, weights.transport, weights.ffn)
    theorems = [*evidence.rests_on, *(name for part in parts if part for name in part.theorems)]
    summary = summarise(verdict, evidence, tolerance, time.monotonic() > deadline)
    result = Verification(
        verdict=verdict,
        summary=summary,
        findings=tuple(findings(evidence, verdict)),
        rests_on=tuple(dict.fromkeys(theorems)),
        path=path,
        task=task,
        tolerance=tolerance,
        precision=str(evidence.dtype).removeprefix("torch."),
        error=error,
        counterexample=evidence.worst_case if verdict == Verdict.REFUTED else None,
        worst_case=evidence.worst_case,
        weights=weights,
        require_match=require_match,
    )
    if claim and (verdict == Verdict.CERTIFIED or not claim.new):
        result = _with_certificate(result, settle(claim, max(deadline - time.monotonic(), 0)))
    return replace(result, summary=f"{path}: {result.summary}") if path else result


def _claim(
    subject: Subject, to_write: StrPath | None, to_check: StrPath | None, tolerance: float
) -> Claim | None:
    if to_write is not None and to_check is not None:
        raise InputError("either write a certificate or check one, not both")
    if to_write is not None:
        check_writable(to_write)
        if Path(to_write).suffix != ".lean":
            raise InputError(f"a certificate's name must end in .lean, unlike {to_write}")
        return claim_to_write(subject.layer, Path(to_write), tolerance)
    return None if to_check is None else read_claim(subject.layer, Path(to_check))


def _with_certificate(result: Verification, certificate: Certificate) -> Verification:
    """The model stays certified only if Lean has proved a bound within the tolerance."""
    proved = certificate.verdict == Verdict.PROVED
    finding = Finding("Certificate", f"{certificate.path}: {certificate.detail}", proved)
    result = replace(result, certificate=certificate, findings=(finding, *result.findings))
    if proved:
        result = replace(result, rests_on=(SOUNDNESS, *result.rests_on))
    enough = proved and (certificate.tolerance or 0) <= result.tolerance
    if result.verdict == Verdict.CERTIFIED and not enough:
        summary = f"{result.summary} But no certificate proves that in Lean."
        result = replace(result, verdict=Verdict.UNDECIDED, summary=summary)
    return result


def load_subject(source: Source, key: str | None = None) -> Subject:
    """A private copy of the source's weights, and the function to hold to the reference."""
    if isinstance(source, Mapping):
        layer = GatherUpdate.from_tensors(select_weights(source, SHAPES, key))
    elif isinstance(source, nn.Module):
        layer = GatherUpdate.from_tensors(select_weights(source.state_dict(), SHAPES, key))
        if doubt := forward_doubt(source):
            doubt = f"the module's forward could differ from the task's, as {doubt}"
            return Subject(layer, copy.deepcopy(source).cpu().eval(), doubt)
    else:
        try:
            layer = GatherUpdate.from_tensors(select_weights(read_tensors(source), SHAPES, key))
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
    return Subject(layer, layer)
