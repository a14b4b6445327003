"""The stages of verifying any module: search, capture, cross-check, then bound."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes, ErrorBounds, Goal, bracket
from bpverify.checks.modules.bound import Bounder
from bpverify.checks.modules.program import capture
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.checks.modules.search import Search
from bpverify.checks.verify.outcome import Evidence, WeightMatch, last_resort
from bpverify.core.cluster import Cluster, Workers, connect
from bpverify.core.progress import stage
from bpverify.core.resumable import Journal, fingerprint, resumable
from bpverify.models.files.loading import Posed, float_types
from bpverify.models.training.loop import one_thread

_SAMPLES = 20_000
_CROSS_CHECKED = 4
_SHARDS_EACH = 8
_ROOTS_AT_ONCE = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class ModuleProblem:
    """A module, for the branch-and-bound driver. Each batch of boxes is bounded in shards."""

    bounder: Bounder
    search: Search
    workers: Workers
    journal: Journal
    far: float = 8.0

    @property
    def batch(self) -> int:
        """How many boxes to bound at once."""
        return self.bounder.shard * self.workers.count * _SHARDS_EACH

    @property
    def cases(self) -> int:
        """The combinations of discrete inputs."""
        return len(self.bounder.cases)

    def roots(self) -> Iterator[Boxes]:
        """The whole box, once for each case."""
        low, high = self.search.model.task.ranges()
        for case in torch.arange(self.cases).split(_ROOTS_AT_ONCE):
            yield Boxes(low.repeat(len(case), 1), high.repeat(len(case), 1), case)

    def cut_points(self, boxes: Boxes) -> Tensor:
        """The middle."""
        return boxes.centres().lo

    def attack(self, boxes: Boxes) -> float:
        """Search in these boxes."""
        return self.search.from_boxes(boxes)

    def bound(self, boxes: Boxes, goal: float) -> tuple[Tensor, Tensor]:
        """Boxes of one case and of like width share a shard, since they need like symbols."""
        order = (boxes.hi - boxes.lo).sum(1).argsort(stable=True)
        order = order[boxes.case[order].argsort(stable=True)]
        _, counts = boxes.case.unique(return_counts=True)
        shards = [
            boxes[part]
            for same in order.split(counts.tolist())
            for part in same.tensor_split(math.ceil(len(same) / self.bounder.shard))
        ]
        results = self.journal.map(self.bounder, shards, _key, self.workers.executor)
        upper, looseness = (torch.cat(each)[order.argsort()] for each in zip(*results, strict=True))
        return upper, looseness


def _key(boxes: Boxes) -> str:
    return fingerprint(*(each.numpy().tobytes() for each in (boxes.lo, boxes.hi, boxes.case)))


def build_bounder(model: Posed, device: torch.device) -> Bounder:
    """Capture the model. Raises UnsupportedError where no bound can be had."""
    if float_types(model) - {model.dtype} or model.dtype not in (torch.float32, torch.float64):
        raise UnsupportedError("weights that are not all float32 or all float64")
    task = model.task
    low, high = task.ranges()
    cases = task.cases()
    return Bounder(
        program=capture(model, ((low + high) / 2).to(model.dtype)[None], cases[:1].clone()),
        names=(*task.box, *task.choices),
        references=tuple(task.reference.values()),
        cases=cases,
        widths=high - low,
        dtype=model.dtype,
        device=device,
    )


def _disagreement(bounder: Bounder, search: Search) -> str | None:
    """The bound is of the captured graph, so runs of the module must lie in its enclosures."""
    reals, case = search.sample(_CROSS_CHECKED)
    choices = search.cases[case]
    together = search.model.run(reals, choices)
    for row, (point, chosen) in enumerate(zip(reals.split(1), choices, strict=True)):
        lo, hi = bounder.outputs_at(point, chosen)
        for output, cause in (
            (search.model.run(point, chosen[None]), "the module does not run as its graph says"),
            (together[row], "an output depends on the other inputs in its batch"),
        ):
            if ((output < lo) | (output > hi)).any():
                return cause
    return None


def _bracket(bounder: Bounder, search: Search, goal: Goal, cluster: Cluster | None) -> ErrorBounds:
    with ExitStack() as stack:
        workers = stack.enter_context(connect(cluster))
        if workers is None:  # one shard a thread is faster than each operation on all threads
            count = torch.get_num_threads() if bounder.device.type == "cpu" else 1
            stack.enter_context(one_thread())
            workers = Workers(stack.enter_context(ThreadPoolExecutor(count)), count)
        journal = stack.enter_context(resumable(bounder.fingerprint()))
        problem = ModuleProblem(bounder=bounder, search=search, workers=workers, journal=journal)
        bounds = bracket(problem, goal, search.worst.error)
        journal.keep = time.monotonic() > goal.deadline
        return bounds


@torch.no_grad()
def examine_module(
    model: Posed, goal: Goal, seed: int, device: torch.device, cluster: Cluster | None
) -> Evidence:
    """Bracket the worst error of any module on its task."""
    failure = max(1.0, 2 * goal.tolerance) if goal.tolerance < math.inf else 1.0
    search = Search(model=model, generator=torch.Generator().manual_seed(seed), failure=failure)
    bounds, obstacle = ErrorBounds(lower=0.0, upper=None), None
    with stage("Searching for a counterexample"):
        search.at_random(_SAMPLES)
    if search.worst.error <= goal.tolerance:
        try:
            with stage("Capturing the graph"):
                bounder = build_bounder(model, device)
                obstacle = _disagreement(bounder, search)
            bounds = bounds if obstacle else _bracket(bounder, search, goal, cluster)
        except UnsupportedError as error:
            obstacle = f"no bound rule covers {error}"
    upper, obstacle = last_resort(search, goal, bounds.upper, obstacle)
    refuted = search.worst.error > goal.tolerance
    return Evidence(
        worst_case=search.worst,
        upper=upper,
        obstacle=obstacle,
        weights=WeightMatch(),
        dtype=model.dtype,
        domain=model.task.domain(),
        rests_on=model.task.theorems,
        history=bounds.history if upper else (),
        error_slice=search.error_slice(),
        region=search.region(goal.tolerance, _SAMPLES) if refuted else None,
    )
