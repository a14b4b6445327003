"""Bounds each step of a `LoopedTransformer`, whatever its weights.

Its scores are constants, so attention is a linear map, which is compared with BP's sum. Its MLP on
one edge is a function of one number, the slot, whose range is covered with intervals.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.bounds.intervals import LIBRARY_ULPS, Interval, compounded
from bpverify.checks.modules import functions
from bpverify.checks.rounds.cover import Enclosed, cover
from bpverify.checks.rounds.looped_steps import (
    LARGEST,
    RULE_POINTS,
    SLACK,
    Computed,
    Steps,
    read_out_rounding,
    softplus,
)
from bpverify.checks.verify.outcome import RuleSample
from bpverify.core.deadline import Deadline
from bpverify.models.message_passing.edges import PORTS, EdgeTokens
from bpverify.models.message_passing.looped import LoopedTransformer
from bpverify.models.message_passing.posteriors import TrainedPosteriors

_MARGIN, _WIDENINGS = 1 / 16, 4
_EDGES_AT_ONCE, _TERMS_AT_ONCE = 1024, 2**16


@dataclass(frozen=True, slots=True)
class Ridges:
    """On each edge, constant + Σ height · softplus(slope · x + offset), in float64."""

    constant: Tensor  # [edge]
    height: Tensor  # [ridge]
    slope: Tensor  # [ridge]
    offset: Tensor  # [edge, ridge]

    @staticmethod
    def exact(table: Tensor) -> "Ridges":
        """BP's step: log (f₀₁ + f₁₁ eˣ) − log (f₀₀ + f₁₀ eˣ)."""
        f01, f10, f11 = table.T
        signs = table.new_tensor([1, -1])
        return Ridges(f01, signs, signs.abs(), torch.stack([f11 - f01, f10], 1))

    @staticmethod
    def missed(block: LoopedTransformer, table: Tensor) -> "Ridges":
        """The MLP minus BP's step."""
        exact, weight = Ridges.exact(table), block.hidden.weight.double()
        return Ridges(
            block.message.bias.double() - exact.constant,
            torch.cat([block.message.weight[0].double(), -exact.height]),
            torch.cat([weight[:, 0], exact.slope]),
            torch.cat([table @ weight[:, 1:].T + block.hidden.bias.double(), exact.offset], 1),
        )

    def __getitem__(self, edges: Tensor) -> "Ridges":
        return Ridges(self.constant[edges], self.height, self.slope, self.offset[edges])

    def at(self, x: Tensor) -> Tensor:
        """For slots [edge], or for any number of them if there is one edge."""
        return self.constant + softplus(x[:, None] * self.slope + self.offset) @ self.height

    def enclose(self, boxes: Boxes) -> Enclosed:
        """Taylor's bound on the absolute value: a parabola, and max |f‴|·r³ / 6.

        An argument is off by a few ulps of `size`, which moves softplus and its two derivatives
        by no more, and the bound on the third by under a thousandth.
        """
        own, span = self[boxes.case], Interval(boxes.lo, boxes.hi)
        argument, reach = span.middle * self.slope + own.offset, span.radius * self.slope
        gate, heights, far = argument.sigmoid(), self.height.abs(), reach.abs()
        value = own.constant + softplus(argument) @ self.height
        rise, bend = (gate * reach) @ self.height, (gate * (1 - gate) * reach**2) @ self.height / 2
        rest = (functions.softplus.third(argument - far, argument + far) * far**3) @ heights
        size = 1 + span.magnitude * self.slope.abs() + own.offset.abs()
        rounding = (size * (1 + far) ** 2) @ heights + own.constant.abs()
        upper = value.abs() + rise.abs() + bend.abs() + rest * (1.001 / 6)
        upper += rounding * compounded(len(heights) + 64, torch.float64)
        return Enclosed(upper, value.abs(), boxes.lo[:, :0], boxes.lo[:, :0], span.radius)


def gain_errors(block: LoopedTransformer) -> Tensor:
    """[role, port]: how far the gain that the model computes can be from BP's, which is 0 or 1.

    A score, and then its distance from the top one, are off by `drift` at most, so a softmax
    weight is off by a factor of exp(2·drift), and by two exponentials, a sum and a quotient.
    """
    dtype, heads = block.key.weight.dtype, block.value.out_features
    query, key = (block.by_head(each).double() for each in (block.query, block.key))
    sizes = (query.abs().mT @ key.abs()).amax(2, keepdim=True)
    drift = compounded(query.shape[1] + 4, dtype) * sizes
    relative = (2 * drift + compounded(4 * LIBRARY_ULPS + heads + 8, dtype)).expm1()
    through = (block.output.weight[0].double() * block.value.weight[:, 0].double())[:, None, None]
    parts = through * (query.mT @ key).softmax(2)
    twice = 3 if dtype == torch.float64 else 1.001  # this bound's own softmax rounds as well
    rounding = (twice * relative * parts.abs() + SLACK * (1 + through.abs())).sum(0)
    return (parts.sum(0) - (1 - torch.eye(PORTS))).abs() + rounding


@dataclass(frozen=True, slots=True)
class EdgeBounds:
    """For each edge, given that every message is within its `margin` of the range of BP's step."""

    margin: Tensor
    sizes: Tensor  # of the messages, with a last zero for unused ports
    slots: Interval
    attention: Tensor
    mlp: Tensor
    worst_slot: Tensor  # about where the MLP is furthest off

    @property
    def closed(self) -> bool:
        """Whether a step keeps the messages within their margins, so that they always are."""
        return bool((self.mlp <= self.margin).all())


def bound_edges(
    block: LoopedTransformer,
    tokens: EdgeTokens,
    evidence: Computed,
    margin: Tensor,
    slack: float,
    deadline: Deadline,
) -> EdgeBounds:
    """`evidence` has the exact range. BP's step is between log f₀₁/f₀₀ and log f₁₁/f₁₀."""
    dtype, (f01, f10, f11) = block.key.weight.dtype, tokens.table.T
    reach = Interval(f01.minimum(f11 - f10), f01.maximum(f11 - f10)).widened(margin + SLACK)
    lo, hi = pad(reach.lo.clamp(max=0), (0, 1)), pad(reach.hi.clamp(min=0), (0, 1))
    sizes, others = hi.maximum(-lo), torch.arange(PORTS) != tokens.role[:, None]
    own, own_error = evidence.values[tokens.sender], evidence.error[tokens.sender]
    leak = (gain_errors(block)[tokens.role] * sizes[tokens.sources]).sum(1) + own_error
    added = own.magnitude + sizes[tokens.sources].sum(1) + leak
    attention = leak + compounded(4 * PORTS, dtype) * added + SLACK
    least, most = ((end[tokens.sources] * others).sum(1) for end in (lo, hi))
    slots = (own + Interval.outward(least, most)).widened(attention)

    table = Interval.of(tokens.table).widened(compounded(1, dtype) * tokens.table.abs() + SLACK)
    inputs = Interval(*map(torch.column_stack, ((slots.lo, table.lo), (slots.hi, table.hi))))
    hidden = Computed(inputs, pad(table.radius, (1, 0))).through(block.hidden).softplus(dtype)
    mlp = hidden.through(block.message).error[:, 0].nan_to_num(torch.inf, torch.inf)
    mlp = mlp.where(slots.magnitude < LARGEST, torch.inf)

    missed, worst = Ridges.missed(block, tokens.table), slots.middle.nan_to_num(0, 0, 0)
    batch = max(_TERMS_AT_ONCE // len(missed.height), 1)
    for edges in (
        mlp.isfinite().nonzero()[:, 0].split(_EDGES_AT_ONCE) if mlp.isfinite().any() else ()
    ):
        roots = Boxes(slots.lo[edges, None], slots.hi[edges, None], torch.arange(len(edges)))
        boxes, found = cover(missed[edges].enclose, roots, slack, batch, deadline)
        upper, lower = (
            mlp.new_zeros(len(edges)).scatter_reduce(0, boxes.case, each, "amax")
            for each in (found.upper.nan_to_num(torch.inf, torch.inf), found.lower)
        )
        mlp[edges] = (mlp[edges] + upper + SLACK) * (1 + SLACK)
        top = boxes[found.lower == lower[boxes.case]]
        worst[edges[top.case]] = top.centres().lo[:, 0]
    return EdgeBounds(margin, sizes, slots, attention, mlp, worst)


def trained_steps(
    model: TrainedPosteriors, evidence: Computed, slack: float, deadline: Deadline
) -> tuple[Steps, EdgeBounds]:
    """Widen the messages' ranges until a step is proven to stay inside them."""
    block, tokens = model.block, model.tokens
    margin = torch.full((tokens.count,), _MARGIN, dtype=torch.float64)
    for _ in range(_WIDENINGS):
        bounds = bound_edges(block, tokens, evidence, margin, slack, deadline)
        if bounds.closed or not bounds.mlp.isfinite().all():
            break
        margin = margin.maximum(2 * bounds.mlp)
    obstacle = None if bounds.closed else "no range was found that the messages are sure to stay in"
    if max(each.abs().max() for each in block.parameters()) > LARGEST:
        obstacle = "the weights are so large that the model could overflow"
    size = evidence.values.magnitude + evidence.error + bounds.sizes[tokens.arriving].sum(1)
    named = len(model.reference.network.states)
    steps = Steps(
        factors=model.reference.factors,
        names=model.names,
        judged=torch.arange(named),
        attention=bounds.attention,
        mlp=bounds.mlp,
        read_out=(evidence.error + read_out_rounding(size, block.key.weight.dtype))[:named],
        rule=_rule(model, bounds) if tokens.count else None,
        obstacle=obstacle,
    )
    return steps, bounds


def _rule(model: TrainedPosteriors, bounds: EdgeBounds) -> RuleSample:
    """On the worst edge, and through its worst slot."""
    edge, tokens = bounds.mlp.argmax()[None], model.tokens
    ends = (end[edge].nan_to_num(0, 0, 0).item() for end in (bounds.slots.lo, bounds.slots.hi))
    grid = torch.linspace(next(ends), next(ends), RULE_POINTS, dtype=torch.float64)
    slots, table = torch.cat([grid, bounds.worst_slot[edge]]).sort().values, tokens.table[edge]
    return RuleSample(
        edge=f"{model.names[tokens.sender[edge]]} → {model.names[tokens.receiver[edge]]}",
        incoming=slots.tolist(),
        learned=model.block.mlp(slots[:, None].to(model.block.key.weight), table)[:, 0].tolist(),
        exact=Ridges.exact(table).at(slots).tolist(),
    )
