"""Softmax, normalisation and attention on forms."""

import math

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import LIBRARY_ULPS
from bpverify.checks.modules import functions
from bpverify.checks.modules.arithmetic import (
    affine,
    centred,
    contract,
    multiply,
    total,
    transposed,
)
from bpverify.checks.modules.forms import Form

MASKED_BELOW = -1e30
"""Adding a constant below this masks a score, provided that no score is larger than `_MODEST`."""

_MODEST = 1e20
"""Far below 1e30 − 1e3, so a masked score stays where exp gives exactly zero in either type."""


def masked_places(x: Form) -> Tensor:
    """Where x holds a masked score. Overflow also gives −∞, but never with a radius of zero."""
    low = x.centre <= MASKED_BELOW
    return low & (x.radius == 0) if low.any() else low


def unmasked(x: Form) -> tuple[Form, Tensor]:
    """x with zeros for its masked scores, and where they were."""
    mask = masked_places(x)
    return (Form(x.basis, x.terms.where(~mask, 0), x.slack) if mask.any() else x), mask


def masked(x: Form, mask: Tensor) -> Form:
    """x with the scores at `mask` masked."""
    if not mask.any():
        return x
    modest = x.size < _MODEST
    mask = mask & modest
    terms = x.terms.where(~mask, 0)
    terms[0] = x.centre.where(~mask, -math.inf)
    return Form(x.basis, terms, x.slack.where(modest, math.inf).where(~mask, 0))


def softmax(scores: Form, exp_ulps: int = LIBRARY_ULPS) -> Form:
    """Along the last axis. Scores are measured from their mean under the central attention."""
    basis, length = scores.basis, scores.shape[-1]
    weights = scores.centre.softmax(-1)
    scores, mask = unmasked(scores)
    finite = (scores.size < _MODEST).all(-1, keepdim=True) & ~mask.all(-1, keepdim=True)
    shifted, _ = centred(scores, -1, weights)
    if mask.any():
        shifted = Form(basis, shifted.terms.where(~mask, 0), shifted.slack.where(~mask, 0))
    powers = affine(functions.exp(shifted), ~mask)
    powers.share_slack()
    result = multiply(powers, functions.power(-1)(total(powers, (-1,))))
    # The model subtracts the top score instead, and no weight survives a difference past log(tiny).
    span = (2 * shifted.size.amax(-1, keepdim=True)).clamp(
        max=-math.log(torch.finfo(basis.dtype).tiny)
    )
    # Each exponential is off by a factor of u·(span + 2·ulps), above and below the division. The
    # sum and the division add u·(length + 2). error(0) is at least 2u.
    error = basis.error(0) * (span + 2 * exp_ulps + length + 2)
    result = result.widened(error * result.size).within(0.0, (~mask) * (1 + error), finite)
    return Form(basis, result.terms, result.slack.where(finite, math.nan), on_simplex=True)


def normalise(x: Form, eps: float, *, subtract_mean: bool) -> Form:
    """LayerNorm along the last axis, or RMSNorm, before the weight and the bias.

    Kernels may take the variance as E[x²] − E[x]², and the result as x·s − E[x]·s, so the
    rounding of both is measured against x itself.
    """
    basis, length = x.basis, x.shape[-1]
    rest = x
    if subtract_mean:
        rest, _ = centred(x, -1)
        mean_error = x.slack + basis.error(length + 1) * x.size
        rest = rest.widened(mean_error.mean(-1, keepdim=True) * (1 + basis.error(length)))
    row = rest.reshaped((*x.shape[:-1], 1, length))
    squares = contract(row, transposed(row)).reshaped((*x.shape[:-1], 1))
    moment = (2 * x.size.square()).sum(-1, keepdim=True)
    variance = affine(squares.widened(basis.error(length + 4) * moment), 1 / length, eps)
    scale = functions.power(-0.5)(variance, least=eps * (1 - basis.error(1)))
    scale.share_slack()
    result = multiply(rest, scale).widened(basis.error(2) * x.size * scale.size)
    # No element exceeds √length, while rounding is small beside the variance that eps guarantees.
    lo, _ = variance.range()
    safe = basis.error(length + 4) * moment / length < lo.clamp(min=eps) / 4
    # A quarter less variance raises the result by at most 1/√¾ < 1.5.
    limit = 1.5 * math.sqrt(length)
    return result.within(-limit, limit, safe)
