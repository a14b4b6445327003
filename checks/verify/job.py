"""`verify`: certify or refute a checkpoint or a live module."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bpverify.bridge.certificate import SOUNDNESS
from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.checks.bounds.branch_and_bound import ErrorBounds, Goal
from bpverify.checks.gather_update.certificate import Claim, claim_to_write, read_claim, settle
from bpverify.checks.gather_update.check import Subject, examine
from bpverify.checks.modules.check import examine_module
from bpverify.checks.modules.mechanism import mechanism_evidence
from bpverify.checks.verify.explanation import findings, summarise
from bpverify.checks.verify.outcome import Certificate, Evidence, Verification
from bpverify.checks.verify.replay import replay
from bpverify.checks.verify.request import Ranges, Request, Source, resolve
from bpverify.core.cluster import Cluster
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable
from bpverify.core.result import Finding, Verdict
from bpverify.models.devices import resolve_device
from bpverify.models.files.loading import Model, Posed
from bpverify.models.gather_update.layer import TASK
from bpverify.models.gather_update.tampering import reduced_precision
from bpverify.models.tasks.task import Task, gather_update

_TOLERANCE = 0.01
_LONGEST = 2e6  # seconds: what a subprocess timeout can hold
_RATIO, _SLACK = 1.22, 8e-5
"""A gather-update bound is tightened until it is at most ratio × the worst error found + slack."""

_LISTED_TOKENS = 3
"""Up to this size, a user's own layer is bounded from its graph, wiring by wiring."""


def verify(
    source: Source,
    *,
    task: str | Task | None = None,
    model: Model | None = None,
    tolerance: float | None = None,
    tighten: float | None = None,
    ranges: Ranges | None = None,
    parts: Mapping[str, str] | None = None,
    mechanism: bool = False,
    at: Mapping[str, Any] | None = None,
    time_limit: float = 600.0,
    require_match: bool = False,
    certificate: StrPath | None = None,
    check_certificate: StrPath | None = None,
    key: str | None = None,
    device: str | torch.device = "cpu",
    cluster: Cluster | None = None,
    seed: int = 0,
    specification: Specification | None = None,
) -> Verification:
    """Bound the worst error of a checkpoint file, a state dict or a live module.

    The result is certified if the error is proven to be within `tolerance` (default 0.01) on
    every input, and refuted if an input exceeds it. `tighten` finds the worst error to within
    that factor, and needs no tolerance. Raises InputError for what cannot be read.

    `task` is gather-update by default. `model` gives the architecture of stored weights, `key`
    chooses among several models in one checkpoint, and `ranges` narrows or fixes inputs. `parts`
    names the submodules of a user's own gather-update layer, and `mechanism` gathers evidence on
    the inside of any other. A live module is verified in eval mode, and left as it was.
    `at` tries one input alone, given as the `inputs` of a counterexample.

    `certificate` names a Lean file to write, and `check_certificate` one to check, whose own
    tolerance is then the default. With either, certified also needs Lean's kernel to agree.
    """
    specification = specification or shipped_specification()
    job = Job(
        request=resolve(task, model, ranges, parts, key, specification),
        specification=specification,
        tolerance=tolerance,
        tighten=tighten,
        mechanism=mechanism,
        at=at,
        time_limit=time_limit,
        require_match=require_match,
        device=resolve_device(device),
        seed=seed,
    )
    return job.run(source, cluster, certificate, check_certificate)


@dataclass(frozen=True, kw_only=True)
class Job:
    """How each checkpoint is to be verified. The fields are `verify`'s options."""

    request: Request
    specification: Specification
    device: torch.device
    tolerance: float | None = None
    tighten: float | None = None
    mechanism: bool = False
    at: Mapping[str, Any] | None = None
    time_limit: float = 600.0
    require_match: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        most = math.inf if self.request.task else 1
        if self.tolerance is not None and not 1e-12 <= self.tolerance < most:
            raise InputError(
                f"the tolerance must be from 1e-12 to below {most}, not {self.tolerance}"
            )
        if self.tighten is not None and not 1 < self.tighten < math.inf:
            raise InputError(f"the factor to tighten to must be above 1, not {self.tighten}")
        if not self.time_limit > 0:
            limit = self.time_limit
            raise InputError(f"the time limit must be a positive number of seconds, not {limit}")
        if setting := reduced_precision():
            raise InputError(f"bounds hold at full precision only, but {setting}")

    def run(
        self,
        source: Source,
        cluster: Cluster | None = None,
        certificate: StrPath | None = None,
        check_certificate: StrPath | None = None,
    ) -> Verification:
        """Verify one source."""
        deadline = time.monotonic() + min(self.time_limit, _LONGEST)
        path = None if isinstance(source, nn.Module | Mapping) else Path(source)
        subject = self.request.subject(source)
        claim = _claim(subject, certificate, check_certificate, self.tolerance or _TOLERANCE)
        stated = float(claim.tolerance or _TOLERANCE) if claim else None
        tolerance = self.tolerance or stated or (math.inf if self.tighten else _TOLERANCE)
        evidence = self._examine(subject, tolerance, deadline, cluster)

        error = ErrorBounds(lower=evidence.worst_case.error, upper=evidence.upper)
        if self.tighten and tolerance == math.inf:
            tolerance = self.tighten * error.lower
        verdict, weights = error.verdict(tolerance), evidence.weights
        theorems = [*evidence.rests_on, *(name for part in weights.parts for name in part.theorems)]
        result = Verification(
            verdict=verdict,
            summary=summarise(verdict, evidence, tolerance, time.monotonic() > deadline),
            findings=tuple(findings(evidence, verdict)),
            rests_on=tuple(dict.fromkeys(theorems)),
            path=path,
            task=subject.task.name if isinstance(subject, Posed) else TASK,
            tolerance=tolerance,
            precision=str(evidence.dtype).removeprefix("torch."),
            error=error,
            counterexample=evidence.worst_case if verdict == Verdict.REFUTED else None,
            worst_case=evidence.worst_case,
            region=evidence.region,
            weights=weights,
            mechanism=evidence.mechanism,
            require_match=self.require_match,
            history=evidence.history,
            error_slice=evidence.error_slice,
            attention=evidence.attention,
        )
        if claim and (verdict == Verdict.CERTIFIED or not claim.new):
            result = _with_certificate(result, settle(claim, max(deadline - time.monotonic(), 0)))
        return replace(result, summary=f"{path}: {result.summary}") if path else result

    def _examine(
        self, subject: Subject | Posed, tolerance: float, deadline: float, cluster: Cluster | None
    ) -> Evidence:
        if self.at is not None:
            return replay(subject, self.at, self.specification)
        ratio, slack = (self.tighten, 0.0) if self.tighten else (0.0, math.inf)
        goal = Goal(tolerance=tolerance, ratio=ratio, slack=slack, deadline=deadline)
        if isinstance(subject, Posed):
            inside = mechanism_evidence(subject, self.seed) if self.mechanism else None
            evidence = examine_module(subject, goal, self.seed, self.device, cluster)
            return replace(evidence, mechanism=inside)
        if self.mechanism:
            raise InputError(f"a {TASK} layer needs no --mechanism: its weights are matched")
        tight = goal if self.tighten else replace(goal, ratio=_RATIO, slack=_SLACK)
        epsilon = tolerance if tolerance < math.inf else _TOLERANCE
        evidence = examine(subject, self.specification, tight, epsilon, self.seed)
        tokens = subject.layer.tokens
        unrefuted = evidence.worst_case.error <= tolerance
        if self.request.parts and tokens <= _LISTED_TOKENS and unrefuted:
            posed = Posed(subject.run, gather_update(tokens, self.specification))
            graph = examine_module(posed, goal, self.seed, self.device, cluster)
            worst = max(graph.worst_case, evidence.worst_case, key=lambda each: each.error)
            return replace(evidence, worst_case=worst, upper=graph.upper, obstacle=graph.obstacle)
        return evidence


def _claim(
    subject: Subject | Posed, to_write: StrPath | None, to_check: StrPath | None, tolerance: float
) -> Claim | None:
    if to_write is None and to_check is None:
        return None
    if to_write is not None and to_check is not None:
        raise InputError("either write a certificate or check one, not both")
    if isinstance(subject, Posed) or subject.doubt:
        raise InputError(f"Lean certificates are for the {TASK} layer itself, and no other module")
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
