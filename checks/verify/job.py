"""`verify`: certify or refute a checkpoint or a live module."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bpverify.bridge.specification import Specification
from bpverify.checks.bounds.branch_and_bound import ErrorBounds, Goal
from bpverify.checks.verify.engine import Claim, Engine, Settings, Subject
from bpverify.checks.verify.engines import choose
from bpverify.checks.verify.explanation import findings, summarise
from bpverify.checks.verify.outcome import Verification
from bpverify.checks.verify.replay import replay
from bpverify.checks.verify.request import Ranges, Request, Source, resolve
from bpverify.core.cluster import Cluster
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable
from bpverify.core.result import Finding, Verdict
from bpverify.models.capture.modes import reduced_precision
from bpverify.models.devices import resolve_device
from bpverify.models.files.loading import Model
from bpverify.models.tasks.task import Task

_TOLERANCE = 0.01
_LONGEST = 2e6  # seconds: what a subprocess timeout can hold

ONE_AT_A_TIME = threading.RLock()
"""A run sets torch's thread count and random state, and uses every core, so runs take turns."""


def verify(
    source: Source,
    *,
    task: str | StrPath | Task | None = None,
    model: Model | None = None,
    length: int | None = None,
    rounds: int | None = None,
    observe: Sequence[str] | None = None,
    query: Sequence[str] | None = None,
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
    """Bound the worst error of a checkpoint, a Hugging Face folder, a state dict or a live module.

    The result is certified if the error is proven to be within `tolerance` (default 0.01) on
    every input, and refuted if an input exceeds it. `tighten` finds the worst error to within
    that factor, and needs no tolerance. Raises InputError for what cannot be read.

    `task` is gather-update by default. A process's file takes a `length`, and a network's file may
    take `rounds` of BP, or variables to `observe` and to `query`.
    `model` gives the architecture of stored weights,
    `key` chooses among several models in one checkpoint, and `ranges` narrows or fixes inputs.
    `parts` names the submodules of a user's own gather-update layer, and `mechanism` gathers
    evidence on the inside of any other. A live module is verified in eval mode, and left as it was.
    `at` tries one input alone, given as the `inputs` of a counterexample.

    `certificate` names a Lean file to write, and `check_certificate` one to check, whose own
    tolerance is then the default. With either, certified also needs Lean's kernel to agree.
    """
    with ONE_AT_A_TIME:
        request = resolve(
            task=task,
            model=model,
            length=length,
            rounds=rounds,
            observe=observe,
            query=query,
            ranges=ranges,
            parts=parts,
            key=key,
            specification=specification,
        )
        job = Job(
            request=request,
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
        with ONE_AT_A_TIME, torch.inference_mode(False), torch.no_grad():
            deadline = Deadline.after(min(self.time_limit, _LONGEST))
            subject = self.request.subject(source)
            engine, passed_over = choose(subject)
            claim = self._claim(engine, subject, certificate, check_certificate)
            stated = (claim.tolerance or _TOLERANCE) if claim else None
            tolerance = self.tolerance or stated or (math.inf if self.tighten else _TOLERANCE)
            ratio, slack = (self.tighten, 0.0) if self.tighten else (0.0, math.inf)
            settings = Settings(
                goal=Goal(tolerance=tolerance, ratio=ratio, slack=slack, deadline=deadline),
                specification=self.request.specification,
                seed=self.seed,
                device=self.device,
                cluster=cluster,
                mechanism=self.mechanism,
                passed_over=passed_over,
            )
            result = self._judge(engine, subject, settings)
            if claim and (result.verdict == Verdict.CERTIFIED or not claim.new):
                result = _with_certificate(result, claim, deadline)
        if isinstance(source, nn.Module | Mapping):
            return result
        return replace(result, path=Path(source), summary=f"{Path(source)}: {result.summary}")

    def _judge(self, engine: Engine, subject: Subject, settings: Settings) -> Verification:
        if self.at is None:
            evidence = engine.examine(subject, settings)
        else:
            evidence = replay(subject, self.at, settings)
        error = ErrorBounds(lower=evidence.worst_case.error, upper=evidence.upper)
        tolerance, task = settings.goal.tolerance, subject.model.task
        if self.tighten and tolerance == math.inf:
            tolerance = self.tighten * error.lower
        verdict = error.verdict(tolerance)
        theorems = (*task.theorems, *evidence.rests_on) if self.at is None else ()
        return Verification(
            **evidence.observations,
            verdict=verdict,
            summary=summarise(verdict, evidence, tolerance, settings.goal.deadline.passed),
            findings=tuple(findings(subject, evidence, verdict, tolerance)),
            rests_on=tuple(dict.fromkeys(theorems)),
            path=None,
            judged=subject.source,
            task=task.name,
            tolerance=tolerance,
            precision=subject.model.precision,
            error=error,
            counterexample=evidence.worst_case if verdict == Verdict.REFUTED else None,
            require_match=self.require_match,
        )

    def _claim(
        self, engine: Engine, subject: Subject, to_write: StrPath | None, to_check: StrPath | None
    ) -> Claim | None:
        if to_write is None:
            return None if to_check is None else engine.claim(subject, Path(to_check), None)
        if to_check is not None:
            raise InputError("either write a certificate or check one, not both")
        claim = engine.claim(subject, Path(to_write), self.tolerance or _TOLERANCE)
        check_writable(to_write)
        if Path(to_write).suffix != ".lean":
            raise InputError(f"a certificate's name must end in .lean, unlike {to_write}")
        return claim


def _with_certificate(result: Verification, claim: Claim, deadline: Deadline) -> Verification:
    """The model stays certified only if Lean has proved a bound within the tolerance."""
    certificate = claim.settle(deadline)
    proved = certificate.verdict == Verdict.PROVED
    finding = Finding("Certificate", f"{certificate.path}: {certificate.detail}", proved)
    result = replace(result, certificate=certificate, findings=(finding, *result.findings))
    if proved:
        result = replace(result, rests_on=(claim.theorem, *result.rests_on))
    enough = proved and (certificate.tolerance or 0) <= result.tolerance
    if result.verdict == Verdict.CERTIFIED and not enough:
        summary = f"{result.summary} But no certificate proves that in Lean."
        result = replace(result, verdict=Verdict.UNDECIDED, summary=summary)
    return result
