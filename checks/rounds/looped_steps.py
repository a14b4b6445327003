"""What is proven of each step of our looped transformers, and the rounding that it covers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bpverify.checks.bounds.intervals import LIBRARY_ULPS, Interval, compounded, unit_roundoff
from bpverify.checks.verify.outcome import RuleSample
from bpverify.models.message_passing.posteriors import Posteriors
from bpverify.models.networks.network import Factor
from bpverify.models.tasks.domain import Domain

SLACK = 1e-10
"""Covers logs of tables in float64: each is below 745 and within 4 ulps, so eight are within 1e-11.
It also covers a softplus that is linear past 40, and products that underflow."""

LARGEST = 1e9
"""No bound is given where a value could pass this. Below it nothing overflows, and float64 holds
the argument of a softplus to within 1e-6."""

RULE_POINTS = 81

_NEAREST_CERTAIN = 1e-6


@dataclass(frozen=True, slots=True, kw_only=True)
class Steps:
    """Errors in log-odds, for each edge of `factors`, on ranges that hold the first round's inputs.

    Unless there is an `obstacle`, those ranges hold every round's inputs.
    """

    factors: Sequence[Factor]
    names: Sequence[str]  # by variable of the factors
    judged: Tensor  # the variables that are read out
    attention: Tensor  # [edge]: how far what it fetches is from what BP's step reads
    mlp: Tensor  # [edge]: how far its message is from BP's step on what it fetched
    read_out: Tensor  # [judged]: what the read-out adds
    rule: RuleSample | None
    obstacle: str | None


def evidence_range(model: Posteriors, domain: Domain) -> tuple[Interval, Tensor] | None:
    """[variable]: its evidence in log-odds, and how far the model's own copy can be from that.

    Rounding e, and then 1 − e, moves log(e / (1 − e)) by under 2u + 2u·e / (1 − e) while that is
    small. The log-odds then round once more. None if the evidence comes too near certainty.
    """
    low, high = domain.ranges()
    if low.min() < _NEAREST_CERTAIN or high.max() > 1 - _NEAREST_CERTAIN:
        return None
    u, soft = unit_roundoff(model.block.key.weight.dtype), [*model.reference.likelihoods.inputs]
    ends = torch.full((2, len(model.prior)), 0.5, dtype=torch.float64)
    ends[:, soft] = domain.ranges()
    exact = (Interval(*ends).logit() + model.prior).widened(SLACK)
    return exact, 4 * u / (1 - ends[1]) + 2 * u * (exact.magnitude + 1) + SLACK


def read_out_rounding(size: Tensor, dtype: torch.dtype) -> Tensor:
    """A read-out adds up to four numbers, whose sizes total `size`."""
    return compounded(4, dtype) * size


@dataclass(frozen=True, slots=True)
class Computed:
    """The floats that a model can hold at some place, and how far they are from the ideal ones."""

    values: Interval
    error: Tensor

    def through(self, layer: nn.Linear, ideal: nn.Linear | None = None) -> "Computed":
        """After `layer`, against `ideal` (by default the same weights) in exact arithmetic.

        Adding a zero is exact, so in any order a row rounds at most once for each weight that is
        not zero, and once for its bias. This bound's own float64 sums are covered likewise.
        """
        (weight, bias), (ideal_weight, ideal_bias) = _double(layer), _double(ideal or layer)
        own = compounded(weight.shape[1] + 8, torch.float64)
        roundings = ((weight != 0).sum(1) + 1) * unit_roundoff(layer.weight.dtype)
        relative = (roundings / (1 - roundings)).where(roundings < 0.5, torch.inf) * 1.001 + 4 * own
        size = self.values.magnitude
        total = size @ weight.abs().T + bias.abs()
        rounding = (relative * total + SLACK).where(total < LARGEST, torch.inf)
        apart = size @ (weight - ideal_weight).abs().T + (bias - ideal_bias).abs()
        middle, radius = self.values.middle @ weight.T + bias, self.values.radius @ weight.abs().T
        error = (self.error @ ideal_weight.abs().T + apart + rounding) * (1 + own)
        return Computed(Interval.of(middle).widened(radius + rounding), error)

    def softplus(self, dtype: torch.dtype) -> "Computed":
        """Its slope is below 1. The kernel errs by ulps of 1 and of its result, as in `Smooth`."""
        lo, hi = (softplus(end) for end in (self.values.lo, self.values.hi))
        library = 2 * compounded(2 * LIBRARY_ULPS + 5, dtype) * (hi + 1) + SLACK
        return Computed(Interval(lo, hi).widened(library), self.error + library)


def softplus(x: Tensor) -> Tensor:
    """With no linear stretch."""
    return torch.logaddexp(x, x.new_zeros(()))


def _double(layer: nn.Linear) -> tuple[Tensor, Tensor]:
    weight = layer.weight.double()
    return weight, weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.double()
