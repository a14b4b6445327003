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

_PROBE_EVERY = 8
_FLOOR_MARGIN = 1.01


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

    def bound(self, boxes: Boxes, goal: float) -> tuple[Tensor, Tensor]:
        """A proven bound on the error in each box, and the axis on which a cut would help most.

        A bound that is below `goal` need not be tight.
        """

    def cut_points(self, boxes: Boxes) -> Tensor:
        """Where [box, axis] each box would be cut on each axis."""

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


@dataclass(frozen=True, slots=True)
class _Bounded:
    """Boxes, each with its bound and the axis to cut."""

    boxes: Boxes
    upper: Tensor
    axis: Tensor

    def __getitem__(self, index: Tensor | slice) -> _Bounded:
        return _Bounded(self.boxes[index], self.upper[index], self.axis[index])


@dataclass(slots=True)
class _Frontier:
    """The boxes still open, worst first, and the highest bound among those that are closed."""

    batch: int
    closed: float = 0.0
    size: int = 0
    _heap: list[tuple[float, int, _Bounded]] = field(default_factory=list)
    _order: Iterator[int] = field(default_factory=itertools.count)

    @property
    def worst_open(self) -> float:
        return -self._heap[0][0] if self._heap else 0.0

    def push(self, new: _Bounded, target: float) -> None:
        new = self._still_open(new, target)
        step = max(self.batch // 8, 1)
        for start in range(0, len(new.boxes), step):
            entry = (-new.upper[start].item(), next(self._order), new[start : start + step])
            heapq.heappush(self._heap, entry)
        self.size += len(new.boxes)

    def pop(self, target: float) -> _Bounded:
        parts, count = [], 0
        while self.worst_open > target and count < self.batch // 2:
            parts.append(heapq.heappop(self._heap)[2])
            count += len(parts[-1].boxes)
        self.size -= count
        boxes = Boxes.join([part.boxes for part in parts])
        upper, axis = torch.cat([p.upper for p in parts]), torch.cat([p.axis for p in parts])
        return self._still_open(_Bounded(boxes, upper, axis), target)

    def _still_open(self, some: _Bounded, target: float) -> _Bounded:
        done = some.upper <= target
        self.closed = max(self.closed, some.upper.where(done, 0).max().item())
        kept = (~done).nonzero()[:, 0]
        return some[kept[some.upper[kept].argsort(descending=True)]]


def bracket(problem: Problem, goal: Goal, lower: float) -> ErrorBounds:
    """Cut the worst boxes until the goal is met. `lower` is the worst error known so far.

    The bound at a single point is a floor that no cutting gets under, so the target is raised to
    meet it. That only decides when to stop: `upper` is always the highest bound of a cover.
    """
    frontier = _Frontier(max(problem.batch, 2))
    floor = 0.0

    def bound(boxes: Boxes, target: float, known: Tensor | None = None) -> _Bounded:
        upper, axis = problem.bound(boxes, target)
        upper = upper.nan_to_num(math.inf, math.inf)
        return _Bounded(boxes, upper if known is None else upper.minimum(known), axis)

    def probe(worst: Boxes) -> None:
        nonlocal lower, floor
        lower = problem.attack(worst)
        floor = max(floor, bound(worst.centres(), floor).upper.max().item())

    with stage("Bounding the error") as advance:
        for boxes in problem.roots():
            if lower > goal.tolerance or time.monotonic() > goal.deadline:
                return ErrorBounds(lower=lower, upper=None)
            roots = bound(boxes, goal.target(lower, floor))
            if roots.upper.max() > max(goal.target(lower, floor), 1.5 * frontier.worst_open):
                probe(boxes[roots.upper.argsort(descending=True)[:_PROBED]])
            frontier.push(roots, goal.target(lower, floor))

        first = frontier.worst_open
        for turn in itertools.count():
            upper, target = frontier.worst_open, goal.target(lower, floor)
            exhausted = time.monotonic() > goal.deadline or frontier.size > OPEN_BOXES_LIMIT
            if upper <= target or lower > goal.tolerance or exhausted:
                break
            share = math.log(first / upper) / math.log(first / target) if first < math.inf else 0
            advance(max(share, 0), f"error between {lower:.3g} and {upper:.3g}")
            worst = frontier.pop(target)
            if turn < _PROBE_EVERY or turn % _PROBE_EVERY == 0:
                probe(worst.boxes[:_PROBED])
            halves = worst.boxes.cut(worst.axis, problem.cut_points(worst.boxes))
            target = goal.target(lower, floor)
            frontier.push(bound(halves, target, worst.upper.repeat(2)), target)

    upper = max(frontier.closed, frontier.worst_open)
    return ErrorBounds(lower=lower, upper=upper if upper < math.inf else None)
