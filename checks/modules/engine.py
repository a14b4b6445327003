"""The engine for any module with a few real inputs: search, capture, cross-check, then bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes, ErrorBounds, bracket
from bpverify.checks.bounds.search import SAMPLES, Search
from bpverify.checks.bounds.workers import Spread, spread_over_cores
from bpverify.checks.modules.bound import Bounder, build_bounder
from bpverify.checks.modules.mechanism import mechanism_evidence
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.checks.verify.engine import Engine, Evidence, Settings, Subject
from bpverify.checks.verify.explanation import rounded_up
from bpverify.checks.verify.outcome import Method
from bpverify.core.progress import stage
from bpverify.core.resumable import Journal, fingerprint, resumable
from bpverify.models.capture.graph import CaptureError
from bpverify.models.tasks.domain import in_round_numbers
from bpverify.models.tasks.references import Code

MOST_REALS, MOST_CASES = 32, 100_000

_CROSS_CHECKED = 4
Arrays = tuple[NDArray[Any], ...]

_SHARDS_EACH = 16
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
            spread_over_cores(_OnArrays(bounder), settings.cluster, settings.device) as workers,
            resumable(bounder.fingerprint()) as journal,
        ):
            problem = ModuleProblem(
                bounder=bounder, search=search, workers=workers, journal=journal
            )
            bounds = bracket(problem, goal, search.worst.error)
            journal.keep = goal.deadline.passed
        return replace(bounds, lower=search.worst.error), _floor_in_words(bounds.floor, search)
    except CaptureError as error:
        return unbounded, f"no one graph stands for the module, as {error}"
    except UnsupportedError as error:
        return unbounded, f"no bound rule covers {error}"
    except TimeoutError:
        return unbounded, None


def _floor_in_words(floor: float, search: Search) -> str | None:
    """Why no amount of time would help, if that is so."""
    goal, model = search.goal, search.model
    if floor <= (goal.tolerance if goal.tolerance < math.inf else goal.ratio * search.worst.error):
        return None
    if floor == math.inf:
        return "even at a single input, a step could overflow or be undefined once it is rounded"
    remedy = ", or verify the model in float64" * (model.dtype == torch.float32)
    return (
        f"with the most that {model.precision} rounding could add, the bound at a single input is "
        f"{rounded_up(floor)}, and more time will not lower it; use a tolerance above that{remedy}"
    )


def _leaves_enclosure(bounder: Bounder, search: Search) -> bool:
    """A second line of defence: real runs, alone and in a batch, must lie in the graph's forms."""
    reals, choices = search.sample(_CROSS_CHECKED)
    together = search.model.run(reals, choices)
    alone = torch.cat([*map(search.model.run, reals.split(1), choices.split(1))])
    outputs = torch.stack([together, alone])
    for case in {tuple(each) for each in choices.tolist()}:
        rows = (choices == choices.new_tensor(case)).all(1)
        lo, hi = bounder.outputs_at(reals[rows], choices[rows][0])
        if ((outputs[:, rows] < lo) | (outputs[:, rows] > hi)).any():
            return True
    return False


@dataclass(frozen=True, slots=True)
class _OnArrays:
    """Arrays cross between processes as plain bytes, where tensors would use shared memory."""

    bounder: Bounder

    def __call__(self, boxes: Arrays) -> Arrays:
        return tuple(each.numpy() for each in self.bounder(Boxes(*map(torch.tensor, boxes))))


@dataclass(frozen=True, slots=True, kw_only=True)
class ModuleProblem:
    """A module, for the branch-and-bound driver. Each batch of boxes is bounded in shards."""

    bounder: Bounder
    search: Search
    workers: Spread[Arrays, Arrays]
    journal: Journal
    most_pieces: int = 12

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
        """Each shard has boxes of one case. Shards are full, unless that would leave cores idle."""
        order, (_, counts) = boxes.case.argsort(stable=True), boxes.case.unique(return_counts=True)
        size = self.bounder.shard
        if len(boxes) < 4 * size * self.workers.count:
            rounds = math.ceil(len(boxes) / (size * self.workers.count))
            size = min(size, max(math.ceil(len(boxes) / (rounds * self.workers.count)), size // 4))
        shards: list[Arrays] = [
            (boxes.lo[part].numpy(), boxes.hi[part].numpy(), boxes.case[part].numpy())
            for same in order.split(counts.tolist())
            for part in same.split(size)
        ]
        results = self.journal.map(
            self.workers.function, shards, _key, self.workers.executor(len(shards))
        )
        upper, looseness = (
            torch.from_numpy(np.concatenate(each))[order.argsort()]
            for each in zip(*results, strict=True)
        )
        return upper, looseness


def _key(boxes: Arrays) -> str:
    return fingerprint(*(each.tobytes() for each in boxes))
