"""The one rounded arithmetic: float64 intervals that always enclose the exact result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

LIBRARY_ULPS = 4
"""Every bound assumes that exp, log and the like are correct to this many ulps.

Torch takes them from SLEEF (up to 3.5 ulps), MKL (1) or CUDA (up to 4). The few that
are worse are provided for where they are used.
"""

_EPS = torch.finfo(torch.float64).eps
_TINY = torch.finfo(torch.float64).tiny


def unit_roundoff(dtype: torch.dtype) -> float:
    """The relative error of one correctly rounded operation. One ulp is at most twice this."""
    return torch.finfo(dtype).eps / 2


def compounded(roundings: float, dtype: torch.dtype) -> float:
    """The relative error after that many roundings: k·u / (1 − k·u) ≥ (1 + u)^k − 1."""
    total = roundings * unit_roundoff(dtype)
    return total / (1 - total)


@dataclass(frozen=True, slots=True)
class Interval:
    """The reals from `lo` to `hi`, elementwise. A NaN end means that nothing is known."""

    lo: Tensor
    hi: Tensor

    @staticmethod
    def of(value: Interval | Tensor | float) -> Interval:
        """An exact number as an interval."""
        if isinstance(value, Interval):
            return value
        exact = torch.as_tensor(value, dtype=torch.float64)
        return Interval(exact, exact)

    @staticmethod
    def outward(lo: Tensor, hi: Tensor, ulps: int = 1) -> Interval:
        """Enclose the exact values of ends that were computed to within `ulps`."""
        margin = (ulps + 1) * _EPS  # the spare ulp pays for rounding the next line
        return Interval(
            lo - lo.abs().mul_(margin).add_(_TINY), hi + hi.abs().mul_(margin).add_(_TINY)
        )

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.lo[index], self.hi[index])

    def __neg__(self) -> Interval:
        return Interval(-self.hi, -self.lo)

    def __add__(self, other: Interval | Tensor | float) -> Interval:
        other = Interval.of(other)
        return Interval.outward(self.lo + other.lo, self.hi + other.hi)

    def __sub__(self, other: Interval | Tensor | float) -> Interval:
        return self + -Interval.of(other)

    def __rsub__(self, other: float) -> Interval:
        return -self + other

    def __mul__(self, other: Interval | Tensor | float) -> Interval:
        """A bilinear map has its extremes at the corners."""
        if not isinstance(other, Interval):
            a, b = self.lo * other, self.hi * other
            return Interval.outward(a.minimum(b), a.maximum(b))
        a, b = self.lo * other.lo, self.lo * other.hi
        c, d = self.hi * other.lo, self.hi * other.hi
        return Interval.outward(
            a.minimum(b).minimum(c.minimum(d)), a.maximum(b).maximum(c.maximum(d))
        )

    def logit(self) -> Interval:
        """log(p / (1 − p)) inside (0, 1), where it increases."""
        lo, hi = ((p / (1 - p)).log() for p in (self.lo, self.hi))
        return Interval.outward(lo, hi, LIBRARY_ULPS).widened(2 * _EPS)  # the odds round twice

    def logit_slope(self) -> Interval:
        """1 / (p·(1 − p)) inside (0, 1). It is convex, and least at ½."""
        nearest = self.lo.clamp(min=0.5).minimum(self.hi)
        least, left, right = (1 / (p * (1 - p)) for p in (nearest, self.lo, self.hi))
        return Interval.outward(least, left.maximum(right), 2)

    def widened(self, radius: Tensor | float) -> Interval:
        """Every number within `radius` of this interval."""
        return Interval.outward(self.lo - radius, self.hi + radius)

    def hull(self, other: Interval) -> Interval:
        """The least interval that holds both."""
        return Interval(self.lo.minimum(other.lo), self.hi.maximum(other.hi))

    def meet(self, other: Interval) -> Interval:
        """What two enclosures of one value say together."""
        return Interval(self.lo.fmax(other.lo), self.hi.fmin(other.hi))

    def where(self, condition: Tensor, otherwise: Interval) -> Interval:
        """This interval where `condition` holds, and `otherwise` elsewhere."""
        return Interval(
            self.lo.where(condition, otherwise.lo), self.hi.where(condition, otherwise.hi)
        )

    @property
    def middle(self) -> Tensor:
        """A point inside, near the centre."""
        return (self.lo + self.hi) / 2

    @property
    def radius(self) -> Tensor:
        """No point is further than this from `middle`."""
        middle = self.middle
        return (self.hi - middle).maximum(middle - self.lo) * (1 + 2 * _EPS)

    @property
    def magnitude(self) -> Tensor:
        """The largest absolute value."""
        return self.hi.maximum(-self.lo)
