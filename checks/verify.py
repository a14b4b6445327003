"""`verify`: certify or refute a checkpoint or a live module."""

import copy
import math
import time
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.checks.branch_and_bound import ErrorBounds, Goal
from bpverify.checks.explanation import findings, summarise
from bpverify.checks.gather_update.check import Subject, examine
from bpverify.checks.verification import Verification
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.result import Verdict
from bpverify.models.checkpoints import read_tensors, select_weights
from bpverify.models.gather_update import SHAPES, TASK, GatherUpdate
from bpverify.models.live import forward_doubt, reduced_precision

Source = StrPath | nn.Module | Mapping[str, Tensor]

_RATIO, _SLACK = 1.22, 8e-5
"""A bound is tightened until it is at most ratio × the worst error found + slack."""


def verify(
    source: Source,
    *,
    task: str = TASK,
    tolerance: float = 0.01,
    time_limit: float = 600.0,
    require_match: bool = False,
    key: str | None = None,
    seed: int = 0,
    specification: Specification | None = None,
) -> Verification:
    """Bound the worst error of a checkpoint file, a state dict or a live module.

    The result is certified if the error is proven to be within `tolerance` on every input, and
    refuted if an input exceeds it. `key` chooses among several models in one checkpoint. A live
    module is left as it was, and is never certified if its `forward` could differ from the
    task's. Raises InputError for what cannot be read.
    """
    if task != TASK:
        raise InputError(f"unknown task {task!r}; the tasks are: {TASK}")
    if not 1e-12 <= tolerance < 1:
        raise InputError(f"the tolerance must be from 1e-12 to below 1, not {tolerance}")
    if not 0 < time_limit <= math.inf:
        raise InputError(f"the time limit must be a positive number of seconds, not {time_limit}")
    if setting := reduced_precision():
        raise InputError(f"bounds hold at full precision only, but {setting}")
    deadline = time.monotonic() + time_limit
    path = None if isinstance(source, nn.Module | Mapping) else Path(source)
    subject = load_subject(source, key)
    goal = Goal(tolerance=tolerance, ratio=_RATIO, slack=_SLACK, deadline=deadline)
    evidence = examine(subject, specification or shipped_specification(), goal, seed)

    weights = evidence.weights
    error = ErrorBounds(lower=evidence.worst_case.error, upper=evidence.upper)
    verdict = error.verdict(tolerance)
    parts = (weights.routing, weights.transport, weights.ffn)
    theorems = [*evidence.rests_on, *(name for part in parts if part for name in part.theorems)]
    summary = summarise(verdict, evidence, tolerance, time.monotonic() > deadline)
    return Verification(
        verdict=verdict,
        summary=f"{path}: {summary}" if path else summary,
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
