"""How large a form can be. Its terms' sizes overstate that, as they peak in different corners."""

import itertools
import math
from functools import cache

import torch
from numpy.polynomial import Chebyshev
from torch import Tensor

from bpverify.checks.modules.forms import Form, degrees

_MOST_HALVED = 5
"""With more inputs than this, the 2^inputs cells would cost more than they gain."""


@cache
def _on_cells(inputs: int, order: int) -> Tensor:
    """[cell, term, term]: each term, in the basis of each cell that halving every axis gives.

    The entries are small multiples of 2^−order, so they are exact.
    """
    halves = torch.zeros(2, order + 1, order + 1)
    for side, degree in itertools.product(range(2), range(order + 1)):
        on_half = Chebyshev.basis(degree)(Chebyshev([side - 0.5, 0.5]))
        halves[side, : degree + 1, degree] = torch.from_numpy(on_half.coef)
    powers = torch.tensor(degrees(inputs, order))
    sides = torch.tensor([*itertools.product(range(2), repeat=inputs)])
    return halves[sides[:, None, None], powers[:, None], powers].prod(-1)


def largest_size(x: Form) -> Tensor:
    """No value of x is larger than this, which is at most `x.size`."""
    basis = x.basis
    if not 0 < basis.inputs <= _MOST_HALVED:
        return x.size
    cells = _on_cells(basis.inputs, basis.order).to(basis.device, basis.dtype)
    polynomial = x.terms[: basis.polynomial].reshape(basis.polynomial, -1)
    peak = (cells @ polynomial).abs_().sum(1).amax(0).view(x.slack.shape)
    # A term's entries add up to at most 2^order, which bounds the partial sums against x's size.
    rounding = math.ldexp(basis.error(2 * basis.polynomial + 2), basis.order)
    return torch.add(peak + x.deviation, x.size, alpha=rounding).minimum(x.size)


def distance_within_limits(a: Form, b: Form, *, of_probabilities: bool) -> Tensor | None:
    """A bound on |a − b| from their ranges, if a has limits, as a probability has.

    It is NaN where a is not finite. `of_probabilities` says that b lies in [0, 1] in any case.
    """
    if a.limits == (-math.inf, math.inf):
        return None
    limits = (0, 1) if of_probabilities else b.limits
    (a_lo, a_hi), (b_lo, b_hi) = a.range(), b.range()
    if of_probabilities:
        b_lo, b_hi = b_lo.nan_to_num(0.0), b_hi.nan_to_num(1.0)
    above = a_hi.clamp(max=a.limits[1]) - b_lo.clamp(min=limits[0])
    distance = above.maximum(b_hi.clamp(max=limits[1]) - a_lo.clamp(min=a.limits[0]))
    widest = max(a.limits[1] - limits[0], limits[1] - a.limits[0])  # exact: limits are whole
    return (distance * (1 + 2 * torch.finfo(torch.float64).eps)).clamp(max=widest)
