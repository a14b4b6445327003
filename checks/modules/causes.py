"""Carries errors backwards, from the few outputs to wherever they arose.

A value deviates from its form's polynomial by d = Σ A·(an operand's d) + l, for linear maps A and
an error l of its own. So for any weights λ, λ·d = Σ (Aᵀλ)·(the operand's d) + λ·l. Followed back
from an output, that leaves Σ λ·l over all operations, in which every path from an error to the
output has cancelled with the others as it does in the model.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import compounded

_LEAST_WEIGHT = 2.0**-900
"""Times `compounded(m)`, it is above what m products can lose to underflow: m·2⁻¹⁰²²."""


@dataclass(frozen=True, slots=True)
class Link:
    """Aᵀ for one operand: `carry(λ, *factors)`, summed over the axes where it was broadcast."""

    operand: Cause
    shape: tuple[int, ...]
    carry: Callable[..., Tensor]
    factors: tuple[Tensor, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Cause:
    """How a form's deviation came about. Its tensors are [box, ...]."""

    number: int  # above those of its operands
    own: Tensor  # bounds |l|
    size: Tensor  # bounds Σ |A|·|an operand's d|
    links: Sequence[Link] = ()


def traced_deviation(last: Cause) -> Tensor:
    """A bound [box, element] on |d|, in float64. NaN if any error on the way is not finite.

    Each weight is a sum of products, at most m of them, so it is off by γ(m)·Σ |Aᵀ|·|λ|. Against
    the operands' deviations that comes to γ(m)·|λ|·size, which is charged with the error l.
    """
    boxes, outputs = len(last.own), last.own[0].numel()
    identity = torch.eye(outputs, dtype=torch.float64, device=last.own.device)
    weights = {last: identity[:, None].expand(-1, boxes, -1)}
    waiting, done, products = [(-last.number, last)], [], 0
    while waiting:
        cause = heapq.heappop(waiting)[1]
        done.append(cause)
        for link in cause.links:
            products += cause.own[0].numel() + 4
            carried = link.carry(weights[cause].view(outputs, *cause.own.shape), *link.factors)
            carried = carried.sum_to_size(outputs, boxes, *link.shape).reshape(outputs, boxes, -1)
            if link.operand in weights:
                carried = carried + weights[link.operand]
            else:
                heapq.heappush(waiting, (-link.operand.number, link.operand))
            weights[link.operand] = carried
    own = torch.cat([each.own.reshape(boxes, -1) for each in done], 1)
    size = torch.cat([each.size.reshape(boxes, -1) for each in done], 1)
    errors = own.double().add_(size, alpha=2 * compounded(products + 1, torch.float64))
    reach = torch.cat([weights[each] for each in done], 2).abs_().clamp_min_(_LEAST_WEIGHT)
    total = (reach * errors).sum(2).T  # not in place: a linear model's weights are constants
    spare = 1 + compounded(own.shape[1] + 4, torch.float64)
    return total * spare + own.shape[1] * torch.finfo(torch.float64).tiny
