"""Functions of one variable on forms: a parabola, and a bound on how far the function leaves it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from bpverify.checks.bounds.intervals import LIBRARY_ULPS
from bpverify.checks.modules.arithmetic import quadratic
from bpverify.checks.modules.forms import Form

_FLOAT64_ERROR = 64 * torch.finfo(torch.float64).eps
"""Fitting a parabola takes three values of 4 ulps, which grow by under 2, and some 20 roundings."""

_FLOAT64_TINY = torch.finfo(torch.float64).tiny
"""What a float64 quotient or power can lose to underflow."""

_LEAST_RADIUS = 1e-100
"""Its cube is above `_FLOAT64_TINY`. Like 1e-9 of the middle, it keeps the three nodes apart."""


@dataclass(frozen=True, slots=True)
class Smooth:
    """A function with three derivatives. Its callables get float64 tensors.

    `third(lo, hi)` bounds |f‴| on [lo, hi], and is NaN where f is not defined on all of it.
    `dip` is how far f can lie below both ends of a range; None if it has no such bound.

    Most kernels err by ulps of their result. One that is x times a gate errs by ulps of x, and is
    `gated`. One that is `absolute` errs by ulps of 1 even near zero: torch's vector erf is
    1 − p·exp(−x²) (Abramowitz and Stegun 7.1.26), off by up to 4e-7, and Arm's tanh is
    1 − 2 / (exp(2x) + 1). The 13 unit roundoffs that are allowed come to 7.7e-7.
    """

    value: Callable[[Tensor], Tensor]
    third: Callable[[Tensor, Tensor], Tensor]
    dip: float | None = 0.0
    gated: bool = False
    absolute: bool = False
    limits: tuple[float, float] = (-math.inf, math.inf)  # that no kernel's result leaves

    def __call__(self, x: Form, least: float | None = None) -> Form:
        """Enclose f(x), where x is known to be at least `least`.

        The parabola through the three Chebyshev nodes of a range of radius r is within
        max |f‴|·r³ / 24 of f. Errors in the three values, or in the nodes, grow by under 2.
        The radius is raised by 1e-6 and the remainder by 1e-3, far more than they round by.
        """
        x.note_influence()
        lo, hi = x.range()
        if least is not None:
            lo, hi = lo.clamp(min=least), hi.clamp(min=least)
        middle = (lo + hi) / 2
        radius = ((hi - lo) / 2).maximum(middle.abs() * 1e-9) * (1 + 1e-6) + _LEAST_RADIUS
        step = radius * math.sqrt(0.75)
        left, right = middle - step, middle + step
        values = self.value(torch.stack([left, middle, right, lo, hi]))
        (below, at, above), ends = values[:3], values[3:]
        rise, fall = (above - at) / (right - middle), (at - below) / (middle - left)
        curvature = (rise - fall) / (right - left)
        offset = x.centre - middle
        slope = torch.addcmul(rise, curvature, middle - right)
        size = ends.abs().amax(0).maximum(at.abs())
        size = size + (hi.abs() + lo.abs()) if self.gated else size
        size = size + 1.0 if self.dip is None or self.absolute else size
        library = size * (x.basis.error(2 * LIBRARY_ULPS + 4) / 2 + _FLOAT64_ERROR)
        third, away, bend = (
            self.third(middle - radius, middle + radius),
            offset.abs(),
            curvature.abs(),
        )
        lever = away * torch.addcmul(slope.abs(), bend, torch.add(away, x.radius, alpha=2))
        # Underflow costs `tiny` times radius³ and far·(4 + far), where far = this − 2.
        far = (radius + away).add_(x.radius).add_(2).mul_(_FLOAT64_TINY ** (1 / 3))
        error = torch.addcmul(library, third, radius**3, value=1.001 / 24)
        error.add_(lever, alpha=_FLOAT64_ERROR).add_(far**3, alpha=2)
        value = torch.addcmul(at, offset, torch.addcmul(slope, curvature, offset))
        slope = torch.addcmul(slope, curvature, offset, value=2)
        parabola = torch.stack([value, slope, curvature, error])
        if self.dip is not None:  # the ends bound it too, which is better on a wide range
            least_value, most_value = ends.aminmax(dim=0)
            floor, ceiling = least_value - self.dip - library, most_value + library
            half = (ceiling - floor).mul_(0.5).add_(size + self.dip, alpha=_FLOAT64_ERROR)
            steep, bent = parabola[1:3].abs().to(x.basis.dtype)  # these may overflow
            square = torch.addcmul(x.nonlinear**2, x.linear, x.higher, value=4)
            square.add_(8 * x.basis.tiny)
            slack = torch.addcmul(error, steep, x.slack).addcmul_(bent, square, value=0.5)
            zero = torch.zeros_like(half)
            flat = torch.stack([(floor + ceiling) / 2, zero, zero, half])
            parabola = parabola.where((slack <= half) | third.isnan(), flat)
        return replace(quadratic(x, *parabola.to(x.basis.dtype)), limits=self.limits)


def _nearest_zero(lo: Tensor, hi: Tensor) -> Tensor:
    return lo.maximum(-hi).clamp(min=0)


def _decaying(peak: float, scale: float, rate: float) -> Callable[[Tensor, Tensor], Tensor]:
    """|f‴(x)| ≤ min(peak, scale·exp(−rate·|x|))."""
    return lambda lo, hi: (scale * (-rate * _nearest_zero(lo, hi)).exp()).clamp(max=peak)


def power(exponent: float) -> Smooth:
    """x^exponent on positive numbers, or for a negative whole exponent on either side of 0."""
    factor = abs(exponent * (exponent - 1) * (exponent - 2))

    def third(lo: Tensor, hi: Tensor) -> Tensor:
        defined = (lo > 0) | ((hi < 0) & float(exponent).is_integer())
        most = torch.stack([lo, hi]).abs().pow(exponent - 3).amax(0)
        return (factor * most).where(defined, math.nan)

    return Smooth(lambda x: x.pow(exponent), third)


def _atanh_third(lo: Tensor, hi: Tensor) -> Tensor:
    """(2 + 6x²) / (1 − x²)³, which grows with |x|."""
    x = hi.maximum(-lo)
    return ((2 + 6 * x**2) / ((1 - x) * (1 + x)) ** 3).where(x < 1, math.nan)


exp = Smooth(torch.exp, lambda lo, hi: hi.exp())
log = Smooth(torch.log, lambda lo, hi: (2 / lo**3).where(lo > 0, math.nan))
# σ‴ = σ′·(1 − 6σ′), where 0 < σ′ ≤ min(¼, exp(−|x|)).
sigmoid = Smooth(torch.sigmoid, _decaying(0.125, 1, 1), limits=(0, 1))
# tanh x = 2σ(2x) − 1, so its bounds are 16 times σ's, at 2x.
tanh = Smooth(torch.tanh, _decaying(2, 16, 2), absolute=True)
# erf‴ = (4/√π)(2x² − 1)·exp(−x²) peaks at 0, at 2.257. Times exp(2|x|) it peaks at 18.0.
erf = Smooth(torch.erf, _decaying(2.26, 30, 2), absolute=True)
# softplus‴ = σ″ = σ′·(1 − 2σ), which peaks at 1 / (6√3) = 0.09623, and is below σ′.
softplus = Smooth(
    lambda x: torch.logaddexp(x, x.new_zeros(())), _decaying(0.0963, 1, 1), absolute=True
)
atanh = Smooth(torch.atanh, _atanh_third, absolute=True)
sin = Smooth(torch.sin, _decaying(1, 1, 0), dip=None)
cos = Smooth(torch.cos, _decaying(1, 1, 0), dip=None)
# (xσ)‴ = 3σ″ + xσ‴ peaks at 0.308, and is below (3 + |x|)·exp(−|x|). The least value is −0.2785.
silu = Smooth(functional.silu, _decaying(0.31, 2, 0.5), dip=0.28, gated=True)
# (xΦ)‴ = φ·x(x² − 4) peaks at 0.779. Times exp(2|x|) it peaks at 28.8. The least value is −0.170.
# The tanh form has 0.777, 30.4 and −0.170.
gelu = Smooth(functional.gelu, _decaying(0.79, 40, 2), dip=0.18, gated=True)
gelu_tanh = Smooth(
    lambda x: functional.gelu(x, approximate="tanh"), _decaying(0.79, 40, 2), dip=0.18, gated=True
)


def kinked(x: Form, below: float) -> Form:
    """x where it is positive and below·x elsewhere: ReLU for 0, the absolute value for −1.

    On a range scaled to t in [−1, 1], with the share s of it positive, ReLU minus its chord is a
    tent of depth 2s(1 − s). Adding α(1 − t²) leaves (4α − 2)·s(1 − s) at the kink, and at most
    (2α − s)² / 4α on the side of s, and likewise for 1 − s. A parabola errs up to four times less
    than a line, but costs slack of its own, so α is chosen with that cost counted.
    """
    x.note_influence()
    basis, centre, radius = x.basis, x.centre, x.radius + x.basis.tiny
    s = (centre / radius).mul_(0.5).add_(0.5).clamp_(0, 1)
    rest = 1 - s
    lesser, depth = s.minimum(rest), (s * rest).mul_(4)
    gain = torch.addcdiv(depth, x.higher, radius, value=-3)  # the depth, less the cost
    alpha = (lesser * (1 - gain).clamp_(min=1e-6).rsqrt_()).mul_(0.5).clamp_(max=0.5)
    alpha.mul_(gain.sign().clamp_(min=0))
    # Where α is zero so is the numerator. Elsewhere α > lesser / 2, which is 0 or above 1e-17.
    most = torch.add(-lesser, alpha, alpha=2).clamp_(min=0).square_() / (4 * alpha).clamp_(
        min=1e-30
    )
    least = depth.mul_(alpha - 0.5)
    value = torch.addcmul(centre.maximum(radius * s), radius, (most + least).mul_(0.5).sub_(alpha))
    # These steps err only near the kink, where the size is about twice the radius at most.
    near = torch.add(centre, radius, alpha=2).clamp_(min=0).minimum(radius)
    error = (most - least).mul_(radius).mul_(0.5).add_(near, alpha=3 * basis.error(8))
    curvature = alpha / radius
    if below:
        value = torch.add(below * centre, value, alpha=1 - below)
        s, curvature = (1 - below) * s + below, (1 - below) * curvature
        rounding = (abs(below) + abs(1 - below)) * basis.error(2)
        error = torch.add(abs(1 - below) * error, x.size, alpha=rounding)
    return replace(quadratic(x, value, s, curvature, error), sparse=True)
