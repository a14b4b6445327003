"""The one branch-and-bound driver. It brackets the worst error of a model on a domain."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from bpverify.core.progress import stage
from bpverify.core.result import Verdict

OPEN_BOXES_LIMIT = 20_000_000
"""With more boxes than this waiting to be split, the search stops where it is."""

_PROBED = 32
"""How many of a round's worst boxes are attacked, and bounded at a single point."""

_FLOOR_MARGIN = 1.02


@dataclass(frozen=True, slots=True)
class Boxes:
    """Pieces of a domain: real inputs from `lo` to `hi` [box, axis], with discrete `case` [box]."""

    lo: Tensor
    hi: Tensor
    case: Tensor

    def __len__(self) -> int:
        return len(self.case)

    def __getitem__(self, index: Tensor | slice) -> Boxes:
        return Boxes(self.lo[index], self.hi[index], self.case[index])

    @staticmethod
    def join(parts: Sequence[Boxes]) -> Boxes:
        """All the boxes of `parts`, in order."""
        return Boxes(
            *(torch.cat([getattr(p, name) for p in parts]) for name in ("lo", "hi", "case"))
        )

    def centres(self) -> Boxes:
        """Each box shrunk to its central point."""
        centre = (self.lo + self.hi) / 2
        return Boxes(centre, centre, self.case)

    def cut(self, axis: Tensor, at: Tensor) -> Boxes:
        """Both sides of a cut through each box, along its `axis` [box], at `at` [box, axis]."""
        chosen = axis[:, None] == torch.arange(self.lo.shape[1], device=axis.device)
        at = at.clamp(self.lo, self.hi)
        below = Boxes(self.lo, at.where(chosen, self.hi), self.case)
        return Boxes.join([below, Boxes(at.where(chosen, self.lo), self.hi, self.case)])


class Problem(Protocol):
    """A model, a reference and a domain, as the driver sees them."""

    @property
    def batch(self) -> int:
        """How many boxes to bound at once."""

    def roots(self) -> Iterable[Boxes]:
        """Batches of boxes that cover the domain."""

    def bound(self, boxes: Boxes, goal: float) -> Tensor:
        """A proven bound on the error in each box. One that is below `goal` need not be tight."""

    def split(self, boxes: Boxes) -> Boxes:
        """Smaller boxes that cover these."""

    def attack(self, boxes: Boxes) -> float:
        """Search near these boxes, and return the worst error reached by any input so far."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Goal:
    """Stop at upper ≤ min(tolerance, ratio·lower + slack), at lower > tolerance, or in time."""

    tolerance: float
    ratio: float
    slack: float
    deadline: float  # on the clock of time.monotonic

    def target(self, lower: float, floor: float) -> float:
        """The bound worth working for, when no splitting can bring it below `floor`."""
        wanted = max(self.ratio * lower + self.slack, _FLOOR_MARGIN * floor)
        return wanted if floor > self.tolerance else min(wanted, self.tolerance)


@dataclass(frozen=True, slots=True, kw_only=True)
class ErrorBounds:
    """Brackets the worst |model − reference| on a task's whole domain."""

    lower: float  # reached by an input that replays
    upper: float | None  # proven, rounding included

    def verdict(self, tolerance: float) -> Verdict:
        """Refuted needs an input and certified needs a bound. NaN gives neither."""
        if self.lower > tolerance:
            return Verdict.REFUTED
        if self.upper is not None and self.lower <= self.upper <= tolerance:
            return Verdict.CERTIFIED
        return Verdict.UNDECIDED


@dataclass(slots=True)
class _Frontier:
    """The boxes still open, worst first, and the highest bound among those that are closed."""

    batch: int
    closed: float = 0.0
    size: int = 0
    _heap: list[tuple[float, int, Boxes, Tensor]] = field(default_factory=list)
    _order: Iterator[int] = field(default_factory=itertools.count)

    @property
    def worst_open(self) -> float:
        return -self._heap[0][0] if self._heap else 0.0

    def push(self, boxes: Boxes, bounds: Tensor, target: float) -> None:
        boxes, bounds = self._still_open(boxes, bounds.nan_to_num(math.inf, math.inf), target)
        step = max(self.batch // 8, 1)
        for start in range(0, len(boxes), step):
            part = slice(start, start + step)
            entry = (-bounds[start].item(), next(self._order), boxes[part], bounds[part])
            heapq.heappush(self._heap, entry)
        self.size += len(boxes)

    def pop(self, target: float) -> tuple[Boxes, Tensor]:
        parts, count = [], 0
        while self.worst_open > target and count < self.batch // 2:
            parts.append(heapq.heappop(self._heap)[2:])
            count += len(parts[-1][0])
        self.size -= count
        boxes, bounds = zip(*parts, strict=True)
        return self._still_open(Boxes.join(boxes), torch.cat(bounds), target)

    def _still_open(self, boxes: Boxes, bounds: Tensor, target: float) -> tuple[Boxes, Tensor]:
        done = bounds <= target
        self.closed = max(self.closed, bounds.where(done, 0).max().item())
        kept = (~done).nonzero()[:, 0]
        kept = kept[bounds[kept].argsort(descending=True)]
        return boxes[kept], bounds[kept]


def bracket(problem: Problem, goal: Goal, lower: float) -> ErrorBounds:
    """Split the worst boxes until the goal is met. `lower` is the worst error known so far.

    The bound at a single point is a floor that no splitting gets under, so the target is raised
    to meet it. That only decides when to stop: `upper` is always the highest bound of a cover.
    """
    frontier = _Frontier(max(problem.batch, 2))
    floor = 0.0

    def probe(worst: Boxes) -> None:
        nonlocal lower, floor
        lower = problem.attack(worst)
        at_points = problem.bound(worst.centres(), floor).nan_to_num(math.inf, math.inf)
        floor = max(floor, at_points.max().item())

    with stage("Bounding the error") as advance:
        for roots in problem.roots():
            if lower > goal.tolerance or time.monotonic() > goal.deadline:
                return ErrorBounds(lower=lower, upper=None)
            target = goal.target(lower, floor)
            bounds = problem.bound(roots, target)
            if not bounds.max() <= max(target, 2 * frontier.worst_open):
                probe(roots[bounds.argsort(descending=True)[:_PROBED]])
            frontier.push(roots, bounds, goal.target(lower, floor))

        first = frontier.worst_open
        while frontier.worst_open > (target := goal.target(lower, floor)):
            exhausted = time.monotonic() > goal.deadline or frontier.size > OPEN_BOXES_LIMIT
            if lower > goal.tolerance or exhausted:
                break
            upper = frontier.worst_open
            share = math.log(first / upper) / math.log(first / target) if first < math.inf else 0
            advance(max(share, 0), f"error between {lower:.3g} and {upper:.3g}")
            boxes, bounds = frontier.pop(target)
            probe(boxes[:_PROBED])
            halves = problem.split(boxes)
            target = goal.target(lower, floor)
            inherited = bounds.repeat(len(halves) // len(boxes))
            frontier.push(halves, problem.bound(halves, target).fmin(inherited), target)

    upper = max(frontier.closed, frontier.worst_open)
    return ErrorBounds(lower=lower, upper=upper if upper < math.inf else None)
