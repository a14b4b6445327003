"""Bounds on the FFN, given that each read slot is close to a line in one target's belief m.

    z − z_ref = Σ [w·logit(line) − w_ref·logit m] + Σ w·[logit u − logit(line)] + b − b_ref

Both sums are small in a good layer, however wide the box. The first has one variable per term,
and the second is linear in u − line by the mean value theorem. Any choice of line is sound.
"""

import math

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import Interval, unit_roundoff

_MARGIN = 1e-3
_STEEPEST = 4.0
_SLACK = 1e-10
"""A line that keeps the margin from 0 and 1, and is no steeper, is computed to 4e-12 of itself."""


def line_gap(
    gain: Tensor, intercept: Tensor, belief: Interval, weight: Tensor, wanted: Tensor
) -> tuple[Interval, Interval]:
    """The range of the line gain·m + intercept, and of weight·logit(line) − wanted·logit m.

    With t = logit m, the latter is w·log(line / m) − w·log((1 − line) / (1 − m)) + (w − wanted)·t.
    Each term is monotone, which gives one bound. The last is linear in t, and the others have
    second derivative ±y·(1 − y) for a monotone y, which bounds how far the sum leaves its chord.
    Where the line is out of range, the second result is the whole real line.
    """
    m = torch.stack([belief.lo, belief.hi])
    line = gain * m + intercept
    t = m.logit()
    terms = torch.stack(
        [weight * (line / m).log(), weight * ((1 - m) / (1 - line)).log(), (weight - wanted) * t]
    )
    by_term = Interval(terms.amin(1).sum(0), terms.amax(1).sum(0))
    y = torch.stack([intercept * (1 - m) / line, (1 - gain - intercept) * m / (1 - line)])
    y = y.abs().amax(1)
    bulge = weight * (y * (1 + y)).sum(0) * (t[1] - t[0]).square() * (0.125 + _SLACK)
    ends = terms.sum(0)
    gap = by_term.meet(Interval(ends.amin(0) - bulge, ends.amax(0) + bulge))
    usable = ((line - 0.5).abs().amax(0) <= 0.5 - _MARGIN) & (gain.abs() <= _STEEPEST)
    slack = (_SLACK * (weight + wanted.abs())).where(usable, math.inf)
    return Interval(line.amin(0), line.amax(0)), gap.widened(slack)


def clamp_slots(slots: Interval, clamp: float, dtype: torch.dtype) -> tuple[Interval, Tensor]:
    """The slots after the clamp, and where it may act. Its limits are rounded too."""
    error = 2 * unit_roundoff(dtype)
    inner, outer = clamp + error, clamp - error
    lo = slots.lo.nan_to_num(0.0).clamp(outer, 1 - inner)
    hi = slots.hi.nan_to_num(1.0).clamp(inner, 1 - outer)
    return Interval(lo, hi), (lo <= inner) | (hi >= 1 - inner)


def mean_slope(line: Interval, reach: Tensor, values: Interval, clamped: Tensor) -> Interval:
    """(logit u − logit(line)) / (u − line), for u within `reach` of the line, clamped to `values`.

    The logit's slope is convex, so its mean lies between its value halfway and its ends' average.
    """
    least = line.widened(reach / 2).meet(values).logit_slope().lo.where(~clamped, 0.0)
    return Interval.outward(least, (line.logit_slope().hi + values.logit_slope().hi) / 2)


def output_gap(log_odds: Interval, gap: Interval) -> Tensor:
    """The most that |σ(z + g) − σ(z)| can be. For a given g it peaks at z = −g / 2."""

    def rise(z: Interval, g: Tensor) -> Tensor:
        g = g.clamp(min=0)
        at = (-g / 2).clamp(z.lo, z.hi)
        return (at + g).sigmoid() - at.sigmoid()

    return rise(log_odds, gap.hi).maximum(rise(-log_odds, -gap.lo))
