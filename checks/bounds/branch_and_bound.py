"""The one branch-and-bound driver. It brackets the worst error of a model on a domain."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from bpverify.core.deadline import Deadline
from bpverify.core.progress import stage
from bpverify.core.result import UNSERIALISED, Verdict

OPEN_BOXES_LIMIT = 20_000_000
"""With more boxes than this waiting to be split, the search stops where it is."""

_ATTACKED, _PROBED = 32, 8
"""How many of a round's worst boxes are attacked, and bounded at a single point."""

History = tuple[tuple[float, float, float], ...]
"""Seconds since the bounding began, with the lower and the upper bound at that time."""

_PROBE_EVERY = 8
_TURNS_PAST_THE_FLOOR = 4
"""Once no proof is possible, a few more turns bring the bound down from the whole domain's."""

_NEAR = 8.0
"""Boxes whose bound is within this factor of the target show how fast cutting lowers one."""
_FLOOR_MARGIN = 1.01
_HISTORY = 200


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

    def cut(self, chosen: Tensor, at: Tensor) -> Boxes:
        """Both sides of a cut through each box, on its one `chosen` axis, at `at` [box, axis]."""
        at = at.clamp(self.lo, self.hi)
        below = Boxes(self.lo, at.where(chosen, self.hi), self.case)
        return Boxes.join([below, Boxes(at.where(chosen, self.lo), self.hi, self.case)])


class Problem(Protocol):
    """A model, a reference and a domain, as the driver sees them."""

    @property
    def batch(self) -> int:
        """How many boxes to bound at once."""

    @property
    def cases(self) -> int:
        """How many boxes `roots` yields. All have the same ranges."""

    @property
    def most_pieces(self) -> int:
        """How many pieces a box may be cut into before they are bounded."""

    def roots(self) -> Iterable[Boxes]:
        """Batches of boxes that cover the domain."""

    def bound(self, boxes: Boxes, goal: float) -> tuple[Tensor, Tensor]:
        """A proven bound on the error in each box, and how much [box, axis] a cut would help.

        A bound that is below `goal` need not be tight. It may raise TimeoutError.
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
    deadline: Deadline

    def target(self, lower: float, floor: float) -> float:
        """The bound worth working for, when no splitting can bring it below `floor`."""
        wanted = max(self.ratio * lower + self.slack, _FLOOR_MARGIN * floor)
        return wanted if floor > self.tolerance else min(wanted, self.tolerance)


@dataclass(frozen=True, slots=True, kw_only=True)
class ErrorBounds:
    """Brackets the worst |model − reference| on a task's whole domain."""

    lower: float  # reached by an input that replays
    upper: float | None  # proven, rounding included
    floor: float = field(default=0.0, metadata=UNSERIALISED, repr=False, compare=False)
    """The highest bound met at a single point, which no cutting gets under."""
    history: History = field(default=(), metadata=UNSERIALISED, repr=False, compare=False)

    def verdict(self, tolerance: float) -> Verdict:
        """Refuted needs an input and certified needs a bound. NaN gives neither."""
        if self.lower > tolerance:
            return Verdict.REFUTED
        if self.upper is not None and self.lower <= self.upper <= tolerance:
            return Verdict.CERTIFIED
        return Verdict.UNDECIDED


@dataclass(frozen=True, slots=True)
class _Bounded:
    """Boxes, each with its bound, its share of the domain, and the use of a cut on each axis."""

    boxes: Boxes
    upper: Tensor
    share: Tensor
    looseness: Tensor

    def __getitem__(self, index: Tensor | slice) -> _Bounded:
        return _Bounded(
            self.boxes[index], self.upper[index], self.share[index], self.looseness[index]
        )

    @staticmethod
    def join(parts: Sequence[_Bounded]) -> _Bounded:
        columns = zip(*((each.upper, each.share, each.looseness) for each in parts), strict=True)
        return _Bounded(Boxes.join([each.boxes for each in parts]), *map(torch.cat, columns))

    def cut(self, pieces: Tensor, problem: Problem) -> tuple[_Bounded, Tensor]:
        """Each box in so many like pieces, which inherit its bound, and the box of each."""
        done, left, origin = [], self, torch.arange(len(pieces))
        origins = []
        while len(pieces):
            fewer = pieces // 2
            left = left._cut_once(fewer / pieces, problem)
            pieces, origin = torch.cat([fewer, pieces - fewer]), origin.repeat(2)
            whole = pieces == 1
            done.append(left[whole])
            origins.append(origin[whole])
            left, pieces, origin = left[~whole], pieces[~whole], origin[~whole]
        return _Bounded.join(done), torch.cat(origins)

    def _cut_once(self, fraction: Tensor, problem: Problem) -> _Bounded:
        """On the loosest axis, with a `fraction` of at most a half below the cut."""
        chosen = torch.zeros_like(self.looseness, dtype=torch.bool)
        chosen.scatter_(1, self.looseness.argmax(1, keepdim=True), True)
        lo, middle = self.boxes.lo, problem.cut_points(self.boxes)
        boxes = self.boxes.cut(chosen, lo.lerp(middle, 2 * fraction[:, None].to(lo)))
        kept = (boxes.hi - boxes.lo) / (self.boxes.hi - lo).repeat(2, 1)
        share = self.share.repeat(2) * kept[chosen.repeat(2, 1)].nan_to_num(0.5)
        looseness = self.looseness.repeat(2, 1)
        shrunk = looseness * torch.cat([fraction, 1 - fraction])[:, None]
        return _Bounded(
            boxes, self.upper.repeat(2), share, shrunk.where(chosen.repeat(2, 1), looseness)
        )


@dataclass(slots=True)
class _Forecast:
    """How many pieces a box needs, if cutting it in m lowers its bound by a factor of m^rate.

    Bounding a box that then has to be cut is wasted work. The rate is learned near the target.
    """

    most: int
    rate: float = 1.0

    def pieces(self, upper: Tensor, target: float) -> Tensor:
        """At least 2."""
        needed = (upper.double() / max(target, 1e-300)) ** (1 / self.rate)
        return needed.ceil().clamp(2, self.most).long()

    def learn(self, before: Tensor, after: Tensor, pieces: Tensor, target: float) -> None:
        """From each piece's bound, its box's, and the number of pieces in that."""
        near = (before < _NEAR * target) & (after > 0)
        if near.any():
            rates = (before / after).log()[near] / pieces[near].log()
            self.rate = max(rates.median().item(), 0.1)


@dataclass(slots=True)
class _Frontier:
    """The boxes still open, worst first, and the highest bound among those that are closed."""

    batch: int
    closed: float = 0.0
    closed_share: float = 0.0
    size: int = 0
    _heap: list[tuple[float, int, _Bounded]] = field(default_factory=list)
    _order: Iterator[int] = field(default_factory=itertools.count)

    @property
    def worst_open(self) -> float:
        return -self._heap[0][0] if self._heap else 0.0

    def push(self, new: _Bounded, target: float) -> None:
        new = self._still_open(new, target)
        step = max(self.batch // 16, 1)
        for start in range(0, len(new.boxes), step):
            entry = (-new.upper[start].item(), next(self._order), new[start : start + step])
            heapq.heappush(self._heap, entry)
        self.size += len(new.boxes)

    def pop(self, target: float, forecast: _Forecast) -> _Bounded:
        """The worst boxes, as many as have a batch of pieces."""
        parts, count = [], 0
        while self.worst_open > target and count < self.batch:
            parts.append(heapq.heappop(self._heap)[2])
            count += int(forecast.pieces(parts[-1].upper, target).sum())
            self.size -= len(parts[-1].boxes)
        return self._still_open(_Bounded.join(parts), target)

    def _still_open(self, some: _Bounded, target: float) -> _Bounded:
        done = some.upper <= target
        self.closed = max(self.closed, some.upper.where(done, 0).max().item())
        self.closed_share += some.share[done].sum().item()
        kept = (~done).nonzero()[:, 0]
        return some[kept[some.upper[kept].argsort(descending=True)]]


def bracket(problem: Problem, goal: Goal, lower: float) -> ErrorBounds:
    """Cut the worst boxes until the goal is met. `lower` is the worst error known so far.

    The bound at a single point is a floor that no cutting gets under, so the target is raised to
    meet it. That only decides when to stop: `upper` is always the highest bound of a cover.
    """
    frontier = _Frontier(max(problem.batch, 2))
    floor, start, history = 0.0, time.monotonic(), []
    forecast, turns_left = _Forecast(problem.most_pieces), _TURNS_PAST_THE_FLOOR

    def bound(boxes: Boxes, target: float) -> tuple[Tensor, Tensor]:
        try:
            upper, looseness = problem.bound(boxes, target)
        except TimeoutError:  # nothing is learned of these boxes, so they keep any bound they had
            upper, looseness = (
                torch.full_like(boxes.case, math.inf, dtype=torch.float64),
                boxes.lo * 0,
            )
        return upper.nan_to_num(math.inf, math.inf), looseness.float().nan_to_num(0.0)

    def probe(worst: Boxes) -> None:
        nonlocal lower, floor
        lower = problem.attack(worst[:_ATTACKED])
        at_points = bound(worst[:_PROBED].centres(), floor)[0]
        floor = floor if goal.deadline.passed else max(floor, at_points.max().item())

    with stage("Bounding the error") as advance:
        for boxes in problem.roots():
            if lower > goal.tolerance or goal.deadline.passed:
                return ErrorBounds(lower=lower, upper=None)
            bounds, looseness = bound(boxes, goal.target(lower, floor))
            if bounds.max() > max(goal.target(lower, floor), 1.5 * frontier.worst_open):
                probe(boxes[bounds.argsort(descending=True)])
            share = torch.full_like(bounds, 1 / problem.cases)
            frontier.push(_Bounded(boxes, bounds, share, looseness), goal.target(lower, floor))

        for turn in itertools.count():
            upper, target = frontier.worst_open, goal.target(lower, floor)
            exhausted = goal.deadline.passed or frontier.size > OPEN_BOXES_LIMIT
            history.append((time.monotonic() - start, lower, max(upper, frontier.closed)))
            turns_left -= floor > goal.tolerance and not goal.ratio
            if upper <= target or lower > goal.tolerance or exhausted or turns_left < 0:
                break
            done = frontier.closed_share
            advance(done, f"error {lower:.3g} to {upper:.3g}; {done:.1%} of the domain is done")
            worst = frontier.pop(target, forecast)
            if turn % _PROBE_EVERY == _PROBE_EVERY // 2:
                probe(worst.boxes)
            elif turn < _PROBE_EVERY:
                lower = problem.attack(worst.boxes[:_ATTACKED])
            target = goal.target(lower, floor)
            pieces = forecast.pieces(worst.upper, target)
            parts, origin = worst.cut(pieces, problem)
            bounds, looseness = bound(parts.boxes, target)
            bounds = bounds.minimum(parts.upper)
            forecast.learn(parts.upper, bounds, pieces[origin], target)
            frontier.push(replace(parts, upper=bounds, looseness=looseness), target)

    upper = max(frontier.closed, frontier.worst_open)
    thinned = (*history[: -1 : len(history) // _HISTORY + 1], history[-1])
    return ErrorBounds(
        lower=lower, upper=upper if upper < math.inf else None, floor=floor, history=thinned
    )
