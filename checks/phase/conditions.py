"""Decides C1 to C4 for a formula, on the whole line.

A condition holds only if proven ranges on stretches that cover the line show it. It fails only at
a witness that is evaluated in the same way.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cached_property, partial
from heapq import heappop, heappush
from itertools import pairwise

from bpverify.bridge.expressions.tree import Node, walk
from bpverify.checks.phase.forms import (
    factored,
    has_corners,
    lowered,
    rational_zeros,
    slope,
    without_corners,
)
from bpverify.checks.phase.outcome import Decision, RangeBound, Witness
from bpverify.checks.phase.ranges import CONSTANT, TAIL, End, NoValueError, Range, Stretch

_LINE = Stretch(-math.inf, math.inf)
_SPLITS = 400
_OPERATIONS = 600_000  # in all, so that any formula ends in some seconds
_MOST_BREAKS = 64
_CLOSE = Fraction(1001, 1000)
_LARGE = 10**6
_SIZES = [
    *(Fraction(k) for k in range(1, 9)),
    *(Fraction(k, 4) for k in range(1, 32) if k % 4),
    *(Fraction(2) ** k for k in (*range(4, 12), -4, -8, -16)),
    *(Fraction(10) ** k for k in (4, 6, 9, 12, 24, 48)),
]
_SAMPLES = [Fraction(0), *(side * size for size in _SIZES for side in (-1, 1))]

Scores = dict[str, Fraction]
"""A value for `s`, and for each other score in the formula."""


def _real(value: End) -> float:
    return float(value) if -(2**1023) < value < 2**1023 else math.inf if value > 0 else -math.inf


def _above(value: End) -> float:
    return math.nextafter(near, math.inf) if (near := _real(value)) < value else near


def _text(scores: Scores) -> str:
    return ", ".join(f"{name} = {_real(value):g}" for name, value in scores.items())


def _witness(*points: Scores, **figures: list[Range]) -> Witness:
    columns = {name: [_real(each[name]) for each in points] for name in points[0]}
    columns |= {name: [_real(each.low) for each in ranges] for name, ranges in figures.items()}
    return {name: values if len(values) > 1 else values[0] for name, values in columns.items()}


class GateAnalysis:
    """A gate's formula in `s`. Any other variable is the score of another token."""

    def __init__(self, formula: Node) -> None:
        self.formula = lowered(formula)
        self.others = sorted(formula.variables - {"s"})
        self._left = _OPERATIONS
        self._sizes: dict[Node, int] = {}

    def decide(self) -> dict[str, Decision]:
        """C1 to C4. A gate with no real value somewhere is neither bounded nor smooth there."""
        real = self._real()
        if real.holds is False:
            return {"C1": real, "C2": real, "C3": real, "C4": self._independent()}
        bounded, smooth = self._bounded(bool(real.holds)), self._smooth(bool(real.holds))
        return {"C1": real, "C2": bounded, "C3": smooth, "C4": self._independent()}

    def bound(self, low: float, high: float) -> RangeBound:
        """The greatest |gate| on a range, to three digits where that can be reached."""
        self._left = _OPERATIONS
        lower: End = Fraction(0)
        pending: list[tuple[End, End, End]] = []

        def add(stretch: Stretch) -> None:
            nonlocal lower
            for s in (stretch.low, stretch.high):
                value = self._at(self.formula, self._scores(Fraction(s)))
                lower = max(lower, value.least_size) if value else lower
            size = min((r.size for r in self._ranges(self.formula, stretch)), default=math.inf)
            heappush(pending, (-size, stretch.low, stretch.high))

        add(Stretch(Fraction(low), Fraction(high)))
        for _ in range(_SPLITS):
            if -pending[0][0] <= lower * _CLOSE or self._left < 0:
                break
            for half in Stretch(*heappop(pending)[1:]).halves():
                add(half)
        return RangeBound(low=low, high=high, lower=-_above(-lower), upper=_above(-pending[0][0]))

    def _real(self) -> Decision:
        if self._everywhere(_LINE, lambda part: bool(self._range(self.formula, part))):
            return Decision(True, "it has a real value at every score")
        for scores in self._points():
            try:
                Stretch(scores["s"], scores["s"]).values(self.formula, scores)
            except NoValueError as error:
                if error.certain:
                    return Decision(False, f"at {_text(scores)} it {error}", _witness(scores))
        for part in walk(self.formula):
            if part.op == "div" and (pair := self._opposite(partial(self._at, part.args[1]))):
                where = f"between {_text(pair[0])} and {_text(pair[1])}"
                return Decision(False, f"a divisor changes sign {where}", _witness(*pair))
        return Decision(None, "no proof that it always has a value, and no score where it has none")

    def _bounded(self, real: bool) -> Decision:
        for side, (part, formula) in ((1, self._pieces[-1]), (-1, self._pieces[0])):
            if runaway := self._runaway(side, part, formula):
                return runaway

        def finite(formula: Node, part: Stretch) -> bool:
            return any(each.size < math.inf for each in self._ranges(formula, part))

        if real and all(self._everywhere(part, partial(finite, f)) for part, f in self._pieces):
            return Decision(True, "it has a finite bound on the whole line")
        return Decision(None, "no finite bound on the whole line, and no proof that there is none")

    def _runaway(self, side: int, part: Stretch, formula: Node) -> Decision | None:
        """A gate is unbounded if, on a tail, it is at least a multiple of a growing order."""
        edge = Fraction(max(TAIL, part.low if side > 0 else -part.high))
        others = self._scores(Fraction(0))
        for start in (edge, edge * 2**6, edge * 2**40):
            tail = Stretch(start, math.inf) if side > 0 else Stretch(-math.inf, -start)
            for form in filter(None, (formula, factored(formula))):
                with suppress(NoValueError):
                    growth = tail.growth(form, others)
                    if growth.order > CONSTANT and growth.least_size > 0:
                        return self._large(side, start)
        return None

    def _large(self, side: int, start: Fraction) -> Decision:
        reason = f"it passes every bound as s → {'∞' if side > 0 else '−∞'}"
        found = Decision(False, reason, _witness(self._scores(side * start)))
        for size in (1, 2, 4, *(10**power for power in (1, 2, 3, 6, 12, 24, 48, 300))):
            value = self._at(self.formula, scores := self._scores(Fraction(side * size)))
            if value and value.size < 10**308 and value.size <= value.least_size * _CLOSE:
                example = f"; at {_text(scores)} it is {_real(value.low):.4g}"
                found = Decision(False, reason + example, _witness(scores, gate=[value]))
                if value.least_size > _LARGE:
                    break
        return found

    def _smooth(self, real: bool) -> Decision:
        slopes = [None if has_corners(f) else slope(f) for _, f in self._pieces]
        joined, zeros = True, set[Fraction]().union(*map(rational_zeros, filter(None, slopes)))
        if real and (flat := self._flat(zeros)):
            return flat
        for (part, _), (left, right) in zip(self._pieces, pairwise(slopes), strict=False):
            if left is None or right is None or left == right:
                continue
            here = Stretch(part.high, part.high)
            joined &= any(each.sign == 0 for each in self._ranges(left - right, here))
            scores = self._scores(Fraction(part.high))
            before, after = self._at(left, scores), self._at(right, scores)
            if before and after and (before.high < after.low or after.high < before.low):
                jump = f"its gradient jumps from {_real(before.low):.4g} to {_real(after.low):.4g}"
                witness = _witness(scores, gradient=[before, after])
                return Decision(False, f"at {_text(scores)} {jump}", witness)
        for sign in (1, -1) if real and joined else ():
            if all(
                each is not None and self._everywhere(part, partial(self._has_sign, each, sign))
                for (part, _), each in zip(self._pieces, slopes, strict=True)
            ):
                word = "positive" if sign > 0 else "negative"
                return Decision(True, f"its gradient is continuous and {word} at every score")
        return Decision(None, "no proof that its gradient is continuous and never zero")

    def _flat(self, candidates: set[Fraction]) -> Decision | None:
        """A zero of the gradient, or gradients of opposite sign, which imply one or a corner."""
        for scores in self._points(candidates):
            if (gradient := self._gradient(scores)) and gradient.sign == 0:
                witness = _witness(scores, gradient=[gradient])
                return Decision(False, f"at {_text(scores)} its gradient is 0", witness)
        if pair := self._opposite(self._gradient):
            witness = _witness(*pair, gradient=[*filter(None, map(self._gradient, pair))])
            where = f"between {_text(pair[0])} and {_text(pair[1])}"
            return Decision(False, f"its gradient changes sign {where}", witness)
        return None

    def _independent(self) -> Decision:
        if not self.others:
            return Decision(True, "it sees one score at a time")
        self._left = _OPERATIONS
        for first in self._points():
            for name, value in ((name, v) for name in self.others for v in _SAMPLES[1:9]):
                second = first | {name: value}
                a, b = self._at(self.formula, first), self._at(self.formula, second)
                if a and b and (a.high < b.low or b.high < a.low):
                    change = f"from {_real(a.low):.4g} to {_real(b.low):.4g}"
                    cause = f"at {_text(first)}, moving {name} to {value} moves the weight {change}"
                    return Decision(False, cause, _witness(first, second, gate=[a, b]))
        return Decision(None, "it names other scores, but no sample depends on them")

    @cached_property
    def _pieces(self) -> list[tuple[Stretch, Node]]:
        """Stretches in order, split at rational corners, each with the formula that holds on it."""
        pieces = [(_LINE, self.formula)]
        done: list[tuple[Stretch, Node]] = []
        while pieces:
            part, formula = pieces.pop()
            formula = without_corners(formula, partial(self._weak_sign, part))
            gaps = [node.args[0] - node.args[1] for node in walk(formula) if node.op == "max"]
            zeros = (zero for gap in gaps for zero in sorted(rational_zeros(gap) | {Fraction(0)}))
            inside = next((zero for zero in zeros if part.low < zero < part.high), None)
            if inside is None or len(done) + len(pieces) > _MOST_BREAKS or self._left < 0:
                done.append((part, formula))
            else:
                pieces += [
                    (Stretch(inside, part.high), formula),
                    (Stretch(part.low, inside), formula),
                ]
        return done

    def _weak_sign(self, part: Stretch, gap: Node) -> int | None:
        """1 if the gap is nowhere negative on the stretch, and −1 if it is nowhere positive."""
        for sign, each in ((1, gap), (-1, -gap)):
            if self._everywhere(part, partial(self._never_negative, each), 16):
                return sign
        return None

    def _never_negative(self, formula: Node, part: Stretch) -> bool:
        return any(each.low >= 0 for each in self._ranges(formula, part))

    def _has_sign(self, formula: Node, sign: int, part: Stretch) -> bool:
        return any(each.sign == sign for each in self._ranges(formula, part))

    def _everywhere(
        self, whole: Stretch, test: Callable[[Stretch], bool], most: int = _SPLITS
    ) -> bool:
        """Whether stretches that pass the test cover the whole one."""
        parts = [whole]
        for part in parts:
            if not test(part):
                if len(parts) > 2 * most or self._left < 0:
                    return False
                parts += part.halves()
        return True

    def _range(self, formula: Node, part: Stretch, scores: Scores | None = None) -> Range | None:
        if formula not in self._sizes:
            self._sizes[formula] = sum(1 for _ in walk(formula))
        self._left -= self._sizes[formula]
        with suppress(NoValueError):
            return part.values(formula, scores)
        return None

    def _ranges(self, formula: Node, part: Stretch) -> Iterator[Range]:
        """Its range as written, and then as factored, if it surely has a value on the stretch."""
        if plain := self._range(formula, part):
            yield plain
            if (other := factored(formula)) and (tighter := self._range(other, part)):
                yield tighter

    def _at(self, formula: Node, scores: Scores) -> Range | None:
        return self._range(formula, Stretch(scores["s"], scores["s"]), scores)

    def _gradient(self, scores: Scores) -> Range | None:
        """The gradient at a point that is certainly not a corner."""

        def strict_sign(gap: Node) -> int | None:
            return (value.sign or None) if (value := self._at(gap, scores)) else None

        formula = without_corners(self.formula, strict_sign)
        return None if has_corners(formula) else self._at(slope(formula), scores)

    def _opposite(self, value: Callable[[Scores], Range | None]) -> tuple[Scores, Scores] | None:
        """Two sampled scores, with none between them, at which `value` has opposite signs."""
        points = (self._scores(s) for s in sorted(_SAMPLES) if self._left > 0)
        signed = ((each, found.sign) for each in points if (found := value(each)) and found.sign)
        return next(
            ((a, b) for (a, first), (b, second) in pairwise(signed) if first != second), None
        )

    def _scores(self, s: Fraction) -> Scores:
        return {"s": s} | dict.fromkeys(self.others, Fraction(0))

    def _points(self, more: set[Fraction] | None = None) -> Iterator[Scores]:
        """Where to look for a witness: a grid, and the zeros of what is divided by or logged."""
        yield from (self._scores(s) for s in [*_SAMPLES, *sorted(more or ())] if self._left > 0)
        for node in walk(self.formula):
            if node.op in ("div", "log", "root") and self._left > 0:
                zeros = sorted(rational_zeros(node.args[-1]))
                yield from (self._scores(zero + step) for zero in zeros for step in (0, -1, 1))
