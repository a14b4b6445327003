"""Softmax, normalisation and attention on forms."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import LIBRARY_ULPS
from bpverify.checks.modules import functions
from bpverify.checks.modules.arithmetic import (
    add,
    affine,
    contract,
    multiply,
    total,
    transposed,
    weighted_mean,
)
from bpverify.checks.modules.forms import MASKED_BELOW, Form, Masks
from bpverify.checks.modules.sharing import with_symbols

_MODEST = 1e20
"""Far below 1e30 − 1e3, so a masked score stays where exp gives exactly zero in either type."""


def unmasked(x: Form) -> tuple[Form, Tensor | None]:
    """x with zeros for any masked scores, and where they were.

    Overflow also gives −∞, but never with a radius of zero.
    """
    if not x.masks:
        return x, None
    mask = (x.centre <= MASKED_BELOW) & (x.radius == 0)
    return x.replaced(mask, 0.0, 0.0), mask


def masked(x: Form, mask: Tensor | None, kind: Masks = Masks.ANY) -> Form:
    """x with the scores at `mask` masked, provided that no score is larger than `_MODEST`."""
    if mask is None:
        return x
    modest = x.size < _MODEST
    result = x.widened(torch.where(modest, 0.0, math.inf)).replaced(mask & modest, -math.inf, 0.0)
    return replace(result, masks=kind, known_reach=None)


def softmax(scores: Form, exp_ulps: int = LIBRARY_ULPS) -> Form:
    """Along the last axis. Scores are measured from their mean under the central attention."""
    basis, length = scores.basis, scores.shape[-1]
    weights = scores.centre.softmax(-1)
    scores, mask = unmasked(scores)
    finite = (scores.size < _MODEST).all(-1, keepdim=True)
    scores = with_symbols(scores.without_symbols())
    shifted = add(scores, weighted_mean(scores, weights), minus=True)
    if mask is None:
        powers = functions.exp(shifted)
    else:
        finite = finite & ~mask.all(-1, keepdim=True)
        shifted = shifted.replaced(mask, 0.0, 0.0)
        powers = affine(functions.exp(shifted), ~mask)
    result = multiply(powers, functions.power(-1)(total(powers, (-1,))))
    # The model subtracts the top score instead, and no weight survives a difference past log(tiny).
    span = (2 * shifted.size.amax(-1, keepdim=True)).clamp(max=-math.log(basis.tiny))
    # Each exponential is off by a factor of u·(span + 2·ulps), above and below the division. The
    # sum and the division add u·(length + 2). error(0) is at least 2u.
    error = basis.error(0) * (span + (2 * exp_ulps + length + 2))
    most = 1 + error if mask is None else ~mask * (1 + error)
    result = result.widened(error * result.rough_size).within(0.0, most, finite)
    result = result.widened(torch.where(finite, 0.0, math.nan))
    # A rounded sum is at least each of its terms, and e times the rounded 1/e rounds to at most 1.
    return replace(result, on_simplex=True, limits=(0, 1))


def normalise(x: Form, eps: float, *, subtract_mean: bool) -> Form:
    """LayerNorm along the last axis, or RMSNorm, before the weight and the bias.

    Kernels may take the variance as E[x²] − E[x]², and the result as x·s − E[x]·s, so the
    rounding of both is measured against x itself.
    """
    basis, length = x.basis, x.shape[-1]
    rest = add(x, total(x, (-1,), 1 / length), minus=True) if subtract_mean else x
    row = rest.reshaped((*x.shape[:-1], 1, length))
    squares = contract(row, transposed(row), mirrored=True).reshaped((*x.shape[:-1], 1))
    rounding = (2 * x.size.square()).sum(-1, keepdim=True) * basis.error(length + 4)
    variance = affine(squares.widened(rounding), 1 / length, eps)
    scale = functions.power(-0.5)(variance, least=eps * (1 - basis.error(1)))
    result = multiply(rest, with_symbols(scale))
    result = result.widened(x.size * (scale.rough_size * basis.error(2)))
    # No square of a centred element exceeds length times the variance, which is at most `rounding`
    # over length above the one that the kernel divides by. A quarter more covers its other errors.
    least = variance.range()[0].clamp(min=eps * (1 - basis.error(1)))
    limit = 1.25 * (length + rounding / least).sqrt()
    return result.within(-limit, limit, (4 * limit).to(basis.dtype).isfinite() & (least > 0))
