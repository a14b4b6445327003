"""A proven bound on |layer − reference| in a box of inputs.

Each read slot u is compared with an *ideal*: one target's belief, or its complement. Then

    z − z_ref = Σ w·(logit u − logit ideal) + Σ (±w − w_ref)·logit m + b − b_ref,

and both sums are small in a good layer, so boxes can stay wide. Any choice of ideal is sound.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import sympy
import torch
from torch import Tensor

from bpverify.checks.branch_and_bound import Boxes
from bpverify.checks.gather_update.attention import Attention, batch_size, owners, whole_domain
from bpverify.checks.gather_update.reference import LogOddsForm
from bpverify.checks.gather_update.rounding import Rounding
from bpverify.checks.gather_update.search import Search
from bpverify.checks.gather_update.tables import Tables, by_group
from bpverify.checks.intervals import Interval, unit_roundoff

_FINE_ELEMENTS = 2**14


@dataclass(frozen=True, slots=True)
class _Deviation:
    """u − ideal = base + heads + Σ slope·(belief − centre), in a batch of boxes."""

    attention: Attention
    base: Tensor  # [slot, box]
    share: Interval  # [head, named, box]: the attention on each named token
    fixed_slope: Tensor  # [slot, named, box]: the part of the slope that is not through a head

    def most(self, direction: Tensor, *, fine: bool) -> Tensor:
        """The most [direction, box] that `direction` [direction, slot, box] · (u − ideal) is."""
        gain = torch.einsum("dsb,sh->dhb", direction, self.attention.tables.value[..., 0])
        slope = (gain[:, :, None] * self.share.middle).sum(1)
        slope += (direction[:, :, None] * self.fixed_slope).sum(1)
        slope = slope.abs() + (gain.abs()[:, :, None] * self.share.radius).sum(1)
        from_beliefs = (slope * self.attention.belief.radius).sum(1)
        heads = self.attention.most(direction, fine=fine)
        return (direction * self.base).sum(1) + heads + from_beliefs


@dataclass(frozen=True, slots=True, kw_only=True)
class GatherUpdateProblem:
    """The layer against the reference, for the branch-and-bound driver."""

    tables: Tables
    rounding: Rounding
    reference: LogOddsForm
    domain: Interval
    clamp: float
    search: Search

    @property
    def batch(self) -> int:
        """How many boxes to bound at once."""
        return batch_size(self.tables.tokens)

    def roots(self) -> Iterator[Boxes]:
        """The whole domain."""
        return whole_domain(self.tables, self.domain)

    def attack(self, boxes: Boxes) -> float:
        """Climb from these boxes, and return the worst error found so far."""
        return self.search.from_boxes(boxes)

    def split(self, boxes: Boxes) -> Boxes:
        """Halve the belief that matters most. A target's is halved in log-odds."""
        lo, hi = boxes.lo.logit(), boxes.hi.logit()
        owner = owners(self.tables.states(boxes.case))
        looseness = (hi - lo) * torch.zeros_like(lo).scatter_(1, owner.T, 1.0)
        moves_scores = by_group(self.tables.score[0]).abs().amax(-1).sum(-1).max()
        looseness[:, 0] += (boxes.hi - boxes.lo)[:, 0] * (0.5 + 4 * moves_scores.clamp(max=10))
        return boxes.cut(looseness.argmax(1), ((lo + hi) / 2).sigmoid())

    def bound(self, boxes: Boxes, goal: float) -> Tensor:
        """The coarse bound, tightened by the fine one wherever it is above `goal`."""
        bounds = self._bound(boxes, fine=False)
        # A wide box far above the goal gains more from a split than from the fine bound.
        narrow = (boxes.hi - boxes.lo).amax(1) < 0.05
        close = (bounds > goal) & (narrow | (bounds < 2 * goal))
        if close.any():
            for part in close.nonzero()[:, 0].split(_FINE_ELEMENTS // self.tables.tokens):
                bounds[part] = bounds[part].fmin(self._bound(boxes[part], fine=True))
        return bounds

    def _bound(self, boxes: Boxes, *, fine: bool) -> Tensor:
        tables, rounding = self.tables, self.rounding
        attention = Attention.of(tables, boxes, self.domain, rounding.score)
        deviation, target = self._deviation(attention)
        owner = attention.owner.gather(0, target)
        belief = Interval(
            *(end.gather(0, owner) for end in (attention.belief.lo, attention.belief.hi))
        )
        ideal = belief.where(tables.weight[:, None] >= 0, 1 - belief)

        noise = rounding.slots(attention.elsewhere.hi.amin(1))
        axes = torch.eye(2).to(noise)[..., None]
        above, below = deviation.most(torch.cat([axes, -axes]), fine=False).chunk(2)
        offset = Interval(-below, above).widened(noise)
        slots, clamped = self._clamp(ideal + offset)
        slot_logits, belief_logits = slots.logit(), belief.logit()

        # By the mean value theorem, logit u − logit ideal is a slope times the offset.
        slope = slots.hull(ideal).logit_slope()
        slope = Interval(slope.lo.where(~clamped, 0.0), slope.hi) * tables.weight[:, None]
        exact = slot_logits * tables.weight[:, None] - belief_logits * tables.weight.abs()[:, None]
        each = (slope * offset).meet(exact)
        gap = each[0] + each[1]
        if fine:  # one key's state moves both slots, so bound them together
            above, below = deviation.most(torch.stack([slope.middle, -slope.middle]), fine=True)
            rest = (slope.radius * offset.magnitude + slope.magnitude * noise).sum(0)
            gap = gap.meet(Interval(-below, above).widened(rest * (1 + 1e-12)))

        wanted = Interval.of(noise.new_tensor(self.reference.weights)[target])
        wanted_bias = Interval.outward(
            *[noise.new_tensor(float(sympy.log(self.reference.scale)))] * 2
        )
        from_weights = belief_logits * (-wanted + tables.weight.abs()[:, None])
        gap += from_weights[0] + from_weights[1] + (-wanted_bias + tables.bias)
        gap = gap.widened(rounding.log_odds(tables.weight, tables.bias, slot_logits.magnitude))
        log_odds = belief_logits * wanted
        log_odds = log_odds[0] + log_odds[1] + wanted_bias
        rise = _greatest_rise(log_odds, gap.hi).maximum(_greatest_rise(-log_odds, -gap.lo))
        return rise + rounding.output

    def _deviation(self, attention: Attention) -> tuple[_Deviation, Tensor]:
        """Pair each slot with the target [slot, box] whose belief moves it most."""
        tables, owner, centre = self.tables, attention.owner, attention.belief.middle
        share = 1 - attention.elsewhere
        direct = torch.zeros_like(share.lo)
        direct[:, 0] = tables.direct[:, :1]
        pull = (torch.einsum("sh,hkb->skb", tables.value[..., 0], share.middle) + direct).abs()
        pull = pull.gather(1, owner.expand(2, -1, -1))
        swapped = pull[0, 1] + pull[1, 0] > pull[0, 0] + pull[1, 1]
        target = torch.stack([swapped, ~swapped]).long()

        sign = torch.where(tables.weight >= 0, 1.0, -1.0).to(centre)[:, None]
        chosen = owner.gather(0, target)
        ideal_slope = torch.zeros_like(direct).scatter_(1, chosen[:, None], 1.0) * sign[:, None]
        own = tables.direct[:, tables.feature_numbers(attention.states).T].sum(1)
        own += tables.direct[:, :1] * centre[0] + tables.read_bias[:, None]
        base = own - (sign * centre.gather(0, chosen) + (1 - sign) / 2)
        return _Deviation(attention, base, share, direct - ideal_slope), target

    def _clamp(self, slots: Interval) -> tuple[Interval, Tensor]:
        """The clamp, whose limits are rounded too, and where it may act."""
        error = 2 * unit_roundoff(self.rounding.dtype)
        low, high = self.clamp, 1 - self.clamp
        inner, outer = ((low * (1 + s * error), high - s * error) for s in (1, -1))
        lo = slots.lo.nan_to_num(0.0).clamp(outer[0], inner[1])
        hi = slots.hi.nan_to_num(1.0).clamp(inner[0], outer[1])
        return Interval(lo, hi), (lo <= inner[0]) | (hi >= inner[1])


def _greatest_rise(log_odds: Interval, gap: Tensor) -> Tensor:
    """The most that σ(z + g) − σ(z) is for g ≤ `gap`. It peaks at z = −gap / 2."""
    gap = gap.clamp(min=0)
    z = (-gap / 2).clamp(log_odds.lo, log_odds.hi)
    return (z + gap).sigmoid() - z.sigmoid()
