"""The engine for any module with a few real inputs: search, capture, cross-check, then bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes, ErrorBounds, bracket
from bpverify.checks.bounds.search import SAMPLES, Search
from bpverify.checks.bounds.workers import shard_workers
from bpverify.checks.modules.bound import Bounder, build_bounder
from bpverify.checks.modules.mechanism import mechanism_evidence
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.checks.verify.engine import Engine, Evidence, Settings, Subject
from bpverify.checks.verify.outcome import Method
from bpverify.core.cluster import Workers
from bpverify.core.progress import stage
from bpverify.core.resumable import Journal, fingerprint, resumable
from bpverify.models.capture.graph import CaptureError
from bpverify.models.tasks.domain import in_round_numbers
from bpverify.models.tasks.references import Code

MOST_REALS, MOST_CASES = 32, 100_000

_CROSS_CHECKED = 4
_SHARDS_EACH = 8
_ROOTS_AT_ONCE = 64


class ModuleBounding(Engine):
    """Encloses the captured graph in Taylor forms, under branch and bound."""

    def misfit(self, subject: Subject) -> str | None:
        """Its time grows exponentially with the real inputs."""
        domain, reference = subject.model.task.domain, subject.model.task.expected
        if not reference.has_formulas and not isinstance(reference, Code):
            return ""
        if len(domain.box) > MOST_REALS:
            return (
                f"{len(domain.box)} real inputs are more than the {MOST_REALS} that bounds can take"
            )
        if domain.count > MOST_CASES:
            cases = f"{in_round_numbers(domain.count)} discrete cases beside real inputs"
            return f"{cases} are more than the {MOST_CASES:,} that bounds can take"
        return None

    def fingerprint(self, subject: Subject) -> str | None:
        """The user's code counts by its graph."""
        try:
            graph = build_bounder(subject.model, torch.device("cpu")).fingerprint()
        except (CaptureError, UnsupportedError):
            return None
        return graph and fingerprint(graph, subject.model.task.box)

    def examine(self, subject: Subject, settings: Settings) -> Evidence:
        """A counterexample makes a bound needless."""
        model, goal, seed = subject.model, settings.goal, settings.seed
        inside = mechanism_evidence(model, seed, goal.deadline) if settings.mechanism else None
        search = Search(model=model, goal=goal, seed=seed)
        with stage("Searching for a counterexample"):
            search.at_random(SAMPLES)
        bounds, obstacle = ErrorBounds(lower=0.0, upper=None), None
        if search.worst.error <= goal.tolerance:
            bounds, obstacle = bound_module(search, settings)
        error_slice = search.error_slice()
        upper, obstacle = search.settle(bounds.upper, obstacle)
        return Evidence(
            method=Method.BOUNDED,
            error_slice=error_slice
            if search.worst.error <= goal.tolerance
            else search.error_slice(),
            region=search.region(),
            worst_case=search.worst,
            upper=search.checked(upper, obstacle)[0],
            obstacle=obstacle,
            inputs_run=search.runs,
            history=bounds.history if upper else (),
            mechanism=inside,
        )


def bound_module(search: Search, settings: Settings) -> tuple[ErrorBounds, str | None]:
    """The bounds on the search's model, and the obstacle if there is no upper one."""
    goal, unbounded = settings.goal, ErrorBounds(lower=search.worst.error, upper=None)
    try:
        with stage("Capturing the graph"):
            bounder = build_bounder(search.model, settings.device, goal.deadline)
            if _leaves_enclosure(bounder, search):
                return unbounded, "the module does not run as its graph says"
        with (
            shard_workers(settings.cluster, settings.device) as workers,
            resumable(bounder.fingerprint()) as journal,
        ):
            problem = ModuleProblem(
                bounder=bounder, search=search, workers=workers, journal=journal
            )
            bounds = bracket(problem, goal, search.worst.error)
            journal.keep = goal.deadline.passed
        return replace(bounds, lower=search.worst.error), None
    except CaptureError as error:
        return unbounded, f"no one graph stands for the module, as {error}"
    except UnsupportedError as error:
        return unbounded, f"no bound rule covers {error}"
    except TimeoutError:
        return unbounded, None


def _leaves_enclosure(bounder: Bounder, search: Search) -> bool:
    """A second line of defence: real runs, alone and in a batch, must lie in the graph's forms."""
    reals, choices = search.sample(_CROSS_CHECKED)
    together = search.model.run(reals, choices)
    for point, chosen, batched in zip(reals.split(1), choices, together, strict=True):
        lo, hi = bounder.outputs_at(point, chosen)
        outputs = torch.cat([search.model.run(point, chosen[None]), batched[None]])
        if ((outputs < lo) | (outputs > hi)).any():
            return True
    return False


@dataclass(frozen=True, slots=True, kw_only=True)
class ModuleProblem:
    """A module, for the branch-and-bound driver. Each batch of boxes is bounded in shards."""

    bounder: Bounder
    search: Search
    workers: Workers
    journal: Journal
    cut_twice_above: float = 8.0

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
        low, high = self.search.domain.ranges()
        for case in torch.arange(self.cases).split(_ROOTS_AT_ONCE):
            yield Boxes(low.repeat(len(case), 1), high.repeat(len(case), 1), case)

    def cut_points(self, boxes: Boxes) -> Tensor:
        """The middle."""
        return boxes.centres().lo

    def attack(self, boxes: Boxes) -> float:
        """Search in these boxes."""
        return self.search.from_boxes(boxes, self.bounder.cases[boxes.case])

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
