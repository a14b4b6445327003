"""A proven bound on |layer − reference| in a box of inputs: attention, then the FFN."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.bounds.intervals import Interval
from bpverify.checks.gather_update.attention import Attention, Effort, batch_size, whole_domain
from bpverify.checks.gather_update.readout import clamp_slots, line_gap, mean_slope, output_gap
from bpverify.checks.gather_update.reference import LogOddsForm
from bpverify.checks.gather_update.rounding import Rounding
from bpverify.checks.gather_update.search import LayerSearch
from bpverify.checks.gather_update.tables import Tables, by_group

_FINE_BATCH = 512
_FINE_CELLS = 8
_WIRINGS = 2**17


@dataclass(frozen=True, slots=True)
class _Slots:
    """u = gain·m + cross·(m′ − its centre) + remainder.

    m is the belief of the target that moves the slot most, and m′ is the other slot's.
    """

    attention: Attention
    target: Tensor  # [slot, box]
    belief: Interval  # [slot, box]: m
    gain: Tensor  # [slot, box]
    cross: Tensor  # [slot, box]
    base: Tensor  # [slot, box]: the part of the remainder that is not through a head
    slope: Tensor  # [slot, named, box]: the remainder's slope, if attention is mid-range
    share_radius: Tensor  # [head, named, box]: how far from mid-range attention can be

    @classmethod
    def of(cls, attention: Attention) -> Self:
        tables, owner, named = attention.tables, attention.owner, attention.belief
        elsewhere = attention.elsewhere
        slope = torch.einsum("sh,hkb->skb", tables.value[..., 0], 1 - elsewhere.middle)
        slope[:, 0] += tables.direct[:, :1]
        weight = slope.abs().gather(1, owner.expand(2, -1, -1))
        swapped = weight[0, 1] + weight[1, 0] > weight[0, 0] + weight[1, 1]
        target = torch.stack([swapped, ~swapped]).long()
        chosen = owner.gather(0, target)
        belief = Interval(named.lo.gather(0, chosen), named.hi.gather(0, chosen))
        taken = []
        for index in (chosen[:, None], chosen.flip(0)[:, None]):
            taken.append(slope.gather(1, index)[:, 0])
            slope.scatter_(1, index, 0.0)
        gain, cross = taken
        base = tables.direct[:, tables.feature_numbers(attention.states).T].sum(1)
        base += tables.direct[:, :1] * named.middle[0] + tables.read_bias[:, None]
        base -= gain * belief.middle
        return cls(attention, target, belief, gain, cross, base, slope, elsewhere.radius)

    def remainder(self, direction: Tensor, effort: Effort) -> Interval:
        """The range [direction, box] of `direction` [direction, slot, box] · remainder."""
        attention = self.attention
        gain = torch.einsum("dsb,sh->dhb", direction, attention.tables.value[..., 0])
        slope = (direction[:, :, None] * self.slope).sum(1).abs()
        slope += (gain.abs()[:, :, None] * self.share_radius).sum(1)
        radius = (slope * attention.belief.radius).sum(1)
        base = (direction * self.base).sum(1)
        above, below = attention.most(torch.cat([direction, -direction]), effort).chunk(2)
        return Interval(base - below - radius, base + above + radius)

    def weighted(
        self, weight: Tensor, cells: Interval, remainder: Interval, noise: Tensor, effort: Effort
    ) -> Interval:
        """The range [cell, cell, box] of Σ weight·(u − line), for `weight` [cell, slot, box] ≥ 0.

        The line passes through the middle of `remainder`, which includes rounding up to `noise`.
        One key's state moves both slots, so as much of each weight as lies along their common
        direction is bounded jointly, and only the rest slot by slot.
        """
        common = weight.amax(0)
        joint = self.remainder(common[None], effort)[0] - (common * remainder.middle).sum(0)
        joint = joint.widened((common * noise).sum(0))
        first, second = weight[:, None, 0], weight[None, :, 1]
        share = (first / common[0]).minimum(second / common[1])
        crossed = (cells - self.belief.middle) * self.cross.flip(0)
        on_first, on_second = crossed[None, :, 1], crossed[:, None, 0]
        middle = share * joint.middle + first * on_first.middle + second * on_second.middle
        spread = remainder.radius
        radius = first * (on_first.radius + spread[0]) + second * (on_second.radius + spread[1])
        radius = radius * (1 + 1e-12) + share * (joint.radius - (common * spread).sum(0))
        return Interval(middle - radius, middle + radius)


@dataclass(frozen=True, slots=True, kw_only=True)
class GatherUpdateProblem:
    """The layer against the reference, for the branch-and-bound driver."""

    tables: Tables
    rounding: Rounding
    reference: LogOddsForm
    domain: Interval
    clamp: float
    search: LayerSearch
    most_pieces: int = 2

    @property
    def batch(self) -> int:
        """How many boxes to bound at once."""
        return batch_size(self.tables.tokens)

    @property
    def cases(self) -> int:
        """The query's states."""
        return self.tables.tokens**3

    def roots(self) -> Iterator[Boxes]:
        """The whole domain."""
        return whole_domain(self.tables, self.domain)

    def attack(self, boxes: Boxes) -> float:
        """Climb from these boxes, and return the worst error found so far."""
        return self.search.from_states(boxes)

    def cut_points(self, boxes: Boxes) -> Tensor:
        """Beliefs are halved in log-odds."""
        return ((boxes.lo.logit() + boxes.hi.logit()) / 2).sigmoid()

    def bound(self, boxes: Boxes, goal: float) -> tuple[Tensor, Tensor]:
        """Spend more on the boxes that stay above `goal`, and the most on the narrow ones."""
        upper, looseness = self._bound(boxes, Effort.COARSE)
        narrow = (boxes.hi.logit() - boxes.lo.logit()).gather(1, looseness.argmax(1, keepdim=True))[
            :, 0
        ] < 1
        finest_batch = min(_FINE_BATCH, _WIRINGS // self.tables.tokens**2)
        for effort, eligible, batch in (
            (Effort.FINE, True, _FINE_BATCH),
            (Effort.FINEST, narrow, finest_batch),
        ):
            above = (~(upper <= goal) & eligible).nonzero()[:, 0]
            for part in above.split(batch) if len(above) else ():
                if self.search.goal.deadline.passed:
                    break
                tighter, looseness[part] = self._bound(boxes[part], effort)
                upper[part] = upper[part].fmin(tighter)
        return upper, looseness

    def _bound(self, boxes: Boxes, effort: Effort) -> tuple[Tensor, Tensor]:
        """The FFN is bounded on cells: [cell, slot, box], then [cell, cell, box]."""
        tables, rounding = self.tables, self.rounding
        attention = Attention.of(tables, boxes, self.domain, rounding.score)
        slots = _Slots.of(attention)
        weight = tables.weight[:, None]
        wanted = weight.new_tensor(self.reference.weights)[slots.target]

        stray = attention.elsewhere.hi.amin(1)
        noise = rounding.slots(stray)
        remainder = slots.remainder(torch.eye(2).to(noise)[..., None], Effort.COARSE).widened(noise)
        intercept = remainder.middle
        off_line = remainder.radius + slots.cross.abs() * slots.belief.radius.flip(0)
        cells = _cells(slots.belief, _FINE_CELLS if effort else 1)
        line, on_line = line_gap(slots.gain, intercept, cells, weight, wanted)
        values, clamped = clamp_slots(line.widened(off_line), self.clamp, rounding.dtype)
        logits, wanted_logits = values.logit(), cells.logit() * wanted
        slope = values.logit_slope() * weight
        gap = _pairs(on_line.widened(slope.hi * off_line).meet(logits * weight - wanted_logits))
        if effort:
            slope = mean_slope(line, off_line, values, clamped) * weight
            on_line = on_line.widened(slope.radius * off_line)
            gap = gap.meet(
                _pairs(on_line) + slots.weighted(slope.middle, cells, remainder, noise, effort)
            )

        wanted_bias = Interval.outward(*weight.new_tensor([self.reference.bias] * 2))
        error = rounding.log_odds(tables.weight, tables.bias, logits.magnitude.amax(0))
        gap += (-wanted_bias + tables.bias).widened(error)
        upper = output_gap(_pairs(wanted_logits, wanted_bias), gap).amax((0, 1))
        upper = upper + 0 * error  # without a clamp, a slot at 0 or 1 can end in NaN
        leak = (slope.hi.amax(0) * (tables.value[..., 0].abs() @ stray)).sum(0) / (4 * upper)
        return upper + rounding.output, self._looseness(attention, leak)

    def _looseness(self, attention: Attention, leak: Tensor) -> Tensor:
        """[box, named]. The query's own belief matters as far as the gap is stray attention's."""
        lo, hi = attention.belief.lo, attention.belief.hi
        is_target = torch.zeros_like(lo).scatter_(0, attention.owner, 1.0)
        looseness = (hi.logit() - lo.logit()) * is_target
        moves_scores = by_group(self.tables.score[0]).abs().amax(-1).sum(-1).max()
        looseness[0] += (hi - lo)[0] * (0.5 + 4 * moves_scores) * leak.nan_to_num().clamp(0.01, 1)
        return looseness.T.contiguous()


def _cells(belief: Interval, count: int) -> Interval:
    """Cut each range into cells of equal width in log-odds, along a new first axis."""
    steps = torch.linspace(0, 1, count + 1).to(belief.lo)[1:-1, None, None]
    inner = torch.lerp(belief.lo.logit(), belief.hi.logit(), steps).sigmoid()
    edges = torch.cat([belief.lo[None], inner.clamp(belief.lo, belief.hi), belief.hi[None]])
    return Interval(edges[:-1].minimum(edges[1:]), edges[:-1].maximum(edges[1:]))


def _pairs(terms: Interval, constant: Interval | None = None) -> Interval:
    """Add the first slot's term in each cell to the second's in each."""
    first = terms[:, None, 0] if constant is None else terms[:, None, 0] + constant
    return first + terms[None, :, 1]
