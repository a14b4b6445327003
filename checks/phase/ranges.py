"""Proven ranges of a formula over a stretch of scores, which may reach to infinity.

Endpoints are exact fractions. Only `exp` and `log` round, outwards, from FLINT's balls.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

from flint import arb, ctx, fmpq

from bpverify.bridge.expressions.tree import Node

End = Fraction | float
"""A fraction, or an infinity."""

Order = tuple[Fraction, Fraction, Fraction]
"""(a, p, q) stands for e^(at)·t^p·(log t)^q, where t = |s|. Tuples compare as these grow."""

TAIL = Fraction(4)
"""From here on log t > 1, and an endless stretch keeps track of orders."""

_ZERO, _ONE = Fraction(0), Fraction(1)
CONSTANT: Order = (_ZERO, _ZERO, _ZERO)
_LINEAR: Order = (_ZERO, _ONE, _ZERO)
_LOGARITHMIC: Order = (_ZERO, _ZERO, _ONE)
_BITS = 128
_LARGEST_EXPONENT = 4096


class NoValueError(ArithmeticError):
    """The formula may lack a real value in the stretch. If `certain`, it has none at all there."""

    def __init__(self, cause: str, certain: bool) -> None:
        super().__init__(cause)
        self.certain = certain


@dataclass(frozen=True, slots=True)
class Range:
    """Real values in [low, high] times `order`. With `nonzero`, none of them is zero."""

    low: End
    high: End
    nonzero: bool = False
    order: Order = CONSTANT

    @property
    def sign(self) -> int | None:
        """1, −1 or 0 if all the values have that sign."""
        if self.low > 0 or (self.low == 0 and self.nonzero):
            return 1
        if self.high < 0 or (self.high == 0 and self.nonzero):
            return -1
        return 0 if self.low == self.high else None

    @property
    def size(self) -> End:
        """The greatest absolute value."""
        return max(-self.low, self.high)

    @property
    def least_size(self) -> End:
        """The least absolute value."""
        return max(self.low, -self.high, _ZERO)

    def __neg__(self) -> Range:
        return replace(self, low=-self.high, high=-self.low)

    def __mul__(self, other: Range) -> Range:
        """A product has its extremes at the corners. An infinity is never reached, so 0·∞ = 0."""
        corners = [_times(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        a, p, q = (x + y for x, y in zip(self.order, other.order, strict=True))
        return _rounded(min(corners), max(corners), bool(self.sign and other.sign), (a, p, q))

    def power(self, exponent: Fraction) -> Range:
        """Each case is monotone, in the value or in its absolute value."""
        a, p, q = (exponent * each for each in self.order)
        if exponent < 0:
            return self._reciprocal().power(-exponent)
        if exponent == 0:
            return exactly(_ONE)
        if exponent.denominator > 1 and self.low < 0:
            raise NoValueError("takes a root of a negative number", self.sign == -1)
        even = exponent.numerator % 2 == 0
        low, high = (self.least_size, self.size) if even else (self.low, self.high)
        ends = _power(low, exponent).low, _power(high, exponent).high
        return _rounded(*ends, bool(self.sign), (a, p, q))

    def _reciprocal(self) -> Range:
        if not self.sign:
            raise NoValueError("divides by zero", self.sign == 0)
        if self.sign < 0:
            return -(-self)._reciprocal()
        low = _ZERO if self.high == math.inf else 1 / self.high
        a, p, q = self.order
        return Range(low, 1 / self.low if self.low else math.inf, True, (-a, -p, -q))


def exactly(value: Fraction) -> Range:
    """One number."""
    return Range(value, value)


def _times(a: End, b: End) -> End:
    if a == 0 or b == 0:
        return _ZERO
    if isinstance(a, float) or isinstance(b, float):
        return math.inf if (a > 0) == (b > 0) else -math.inf
    return a * b


def _plus(a: End, b: End) -> End:
    return a if isinstance(a, float) else b if isinstance(b, float) else a + b


def _ball(function: Callable[[arb], arb], x: Fraction) -> Range:
    with ctx.workprec(_BITS):
        ball = function(arb(fmpq(x.numerator, x.denominator)))
        ends = ball.lower(), ball.upper()
    if ends[0] > 0 or ends[1] < 0:
        far = arb(2) ** _LARGEST_EXPONENT
        least = _fraction(far if all(abs(end) > far for end in ends) else arb(0))
        if any(not 1 / far < abs(end) < far for end in ends):
            tiny = all(abs(end) < 2 / far for end in ends)
            size = Range(least, _fraction(2 / far) if tiny else math.inf, True)
            return size if ends[0] > 0 else -size
    elif not all(end == 0 or abs(end).log() ** 2 < _LARGEST_EXPONENT**2 for end in ends):
        return Range(-math.inf, math.inf)
    return Range(*map(_fraction, ends))  # type: ignore[arg-type]


def _fraction(exact: arb) -> Fraction:
    mantissa, exponent = exact.man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def _rounded(low: End, high: End, nonzero: bool, order: Order = CONSTANT) -> Range:
    """Keeps fractions short. Zero has no order."""
    nonzero = nonzero or low > 0 or high < 0
    if isinstance(low, Fraction) and _bits(low) > 4 * _BITS:
        low = _ball(arb, low).low
    if isinstance(high, Fraction) and _bits(high) > 4 * _BITS:
        high = _ball(arb, high).high
    return Range(low, high, nonzero, CONSTANT if low == high == 0 else order)


def _bits(x: Fraction) -> int:
    return x.numerator.bit_length() + x.denominator.bit_length()


def _power(x: End, exponent: Fraction) -> Range:
    if isinstance(x, float) or x in (0, 1):
        return Range(x, x)
    if exponent.denominator == 1 and _bits(x) * exponent < 4 * _BITS:
        return exactly(x**exponent.numerator)
    size = _ball(lambda ball: ball ** arb(fmpq(*exponent.as_integer_ratio())), abs(x))
    return size if x > 0 else -size


def _exp(x: End) -> Range:
    if not -_LARGEST_EXPONENT <= x <= _LARGEST_EXPONENT:
        edge = _exp(Fraction(_LARGEST_EXPONENT if x > 0 else -_LARGEST_EXPONENT))
        return Range(edge.low, math.inf) if x > 0 else Range(_ZERO, edge.high)
    return _ball(arb.exp, Fraction(x))


def _log(x: End) -> Range:
    if x == 0 or isinstance(x, float):
        return Range(math.inf, math.inf) if x else Range(-math.inf, -math.inf)
    return _ball(arb.log, x)


@dataclass(frozen=True, slots=True)
class Stretch:
    """The scores from `low` to `high`."""

    low: End
    high: End

    @property
    def start(self) -> Fraction | None:
        """The least |s| of a tail, which is an endless stretch beyond `TAIL`."""
        near = self.low if self.high == math.inf else -self.high if self.low == -math.inf else 0
        return Fraction(near) if near >= TAIL else None

    @property
    def middle(self) -> Fraction:
        """Where to split it."""
        if self.high == math.inf:
            return _ZERO if self.low < 0 else max(2 * Fraction(self.low), TAIL)
        if self.low == -math.inf:
            return -Stretch(-self.high, math.inf).middle
        return (Fraction(self.low) + Fraction(self.high)) / 2

    def halves(self) -> tuple[Stretch, Stretch]:
        """Two stretches that cover it."""
        return Stretch(self.low, self.middle), Stretch(self.middle, self.high)

    def values(self, formula: Node, others: Mapping[str, Fraction] | None = None) -> Range:
        """The range of a lowered formula. Other scores are `others`, or else anything."""
        return self._in(CONSTANT, self.growth(formula, others))

    def growth(self, formula: Node, others: Mapping[str, Fraction] | None = None) -> Range:
        """The same range, as a multiple of its order."""

        @cache
        def visit(node: Node) -> Range:
            if node.op == "num":
                return exactly(node.value)
            if node.op != "var":
                return self._apply(node, visit(node.args[0]), visit(node.args[-1]))
            if node.name != "s":
                return exactly(others[node.name]) if others else Range(-math.inf, math.inf)
            if self.start:
                side = _ONE if self.low > 0 else -_ONE
                return Range(side, side, order=_LINEAR)
            return Range(self.low, self.high)

        return visit(formula)

    def _apply(self, node: Node, x: Range, y: Range) -> Range:
        match node.op:
            case "add" | "sub":
                return self._add(x, y if node.op == "add" else -y)
            case "neg":
                return -x
            case "mul":
                return x.power(Fraction(2)) if node.args[0] == node.args[1] else x * y
            case "div":
                return x * y.power(-_ONE)
            case "pow" | "root":
                return x.power(node.args[1].value if node.op == "pow" else node.value)
            case "exp":
                return self._exp(x)
            case "log":
                return self._log(x)
        order = max(x.order, y.order)  # what is left is max
        a, b = self._in(order, x), self._in(order, y)
        low = x.least_size if node.args[1] == -node.args[0] else max(a.low, b.low)
        return _rounded(low, max(a.high, b.high), 1 in (x.sign, y.sign), order)

    def _add(self, x: Range, y: Range) -> Range:
        if 0 in (x.sign, y.sign):
            return y if x.sign == 0 else x
        order = max(x.order, y.order)
        x, y = self._in(order, x), self._in(order, y)
        aligned = min(x.low, y.low) >= 0 or max(x.high, y.high) <= 0
        nonzero = aligned and bool(x.sign or y.sign)
        return _rounded(_plus(x.low, y.low), _plus(x.high, y.high), nonzero, order)

    def _exp(self, x: Range) -> Range:
        """If at ≤ x then e^(at) ≤ exp x, and likewise from above."""
        if x.order >= _LINEAR:
            rate = self._in(_LINEAR, x)
            if rate.low > 0:
                high = _ONE if rate.low == rate.high else math.inf
                return Range(_ONE, high, True, (Fraction(rate.low), _ZERO, _ZERO))
            if rate.high < 0:
                return self._exp(-x).power(-_ONE)
        x = self._in(CONSTANT, x)
        return Range(_exp(x.low).low, _exp(x.high).high, True)

    def _log(self, x: Range) -> Range:
        """log(e^(at)·t^p·(log t)^q·c) = at + p log t + q log log t + log c.

        On a tail, 0 ≤ log log t ≤ log t.
        """
        if x.sign != 1:
            raise NoValueError("takes the logarithm of a number that is not positive", x.high <= 0)
        a, p, q = x.order
        logs = _rounded(p + min(q, _ZERO), p + max(q, _ZERO), False, _LOGARITHMIC)
        rest = self._add(logs, Range(_log(x.low).low, _log(x.high).high))
        return self._add(_rounded(a, a, False, _LINEAR), rest)

    def _in(self, order: Order, x: Range) -> Range:
        """`x` as a multiple of another order."""
        if x.order == order:
            return x
        a, p, q = (own - new for own, new in zip(x.order, order, strict=True))
        assert self.start is not None
        return replace(x * _order_range((a, p, q), self.start), order=order)


@cache
def _order_range(order: Order, start: Fraction) -> Range:
    """The range of an order over t ≥ start.

    Its logarithm has the derivative a + (p + q / log t) / t. Where that is never positive, the
    greatest value is at the start.
    """
    a, p, q = order
    if order > CONSTANT:
        return _order_range((-a, -p, -q), start).power(-_ONE)
    log_start = _log(start)
    inner = p + max(q, _ZERO) / log_start.low
    if a + max(inner, _ZERO) / start > 0:
        return Range(_ZERO, math.inf, True)
    return Range(_ZERO, (_exp(a * start) * exactly(start).power(p) * log_start.power(q)).high, True)
