"""Bounds on attention that hold for all wirings at once, without listing them.

A box fixes the query's position and pointers, and gives a range to the belief of three *named*
tokens: the query and its two targets. Everything else is free. A key's score and value depend on
that key's own state alone, so the keys can be pushed to their extremes one by one.

The box is the last axis of every tensor here.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.bounds.intervals import Interval
from bpverify.checks.gather_update.tables import Tables, by_group

_COARSE_CUTS = (0.0, 0.15, 0.85, 1.0)
_FINE_CUTS = (0.0, 0.02, 0.15, 0.5, 0.85, 0.98, 1.0)
"""Where an unnamed key's range of beliefs is cut. Extremes lie near the ends."""


class Effort(IntEnum):
    """How much work a bound takes for each box."""

    COARSE = 0  # the unnamed keys are pooled
    FINE = 1  # they are kept apart, and the slots are bounded jointly
    FINEST = 2  # and each head's top key goes through all its n² wirings


def batch_size(tokens: int) -> int:
    """As many boxes as keep the working arrays within the processor's cache."""
    return min(4096, 2**18 // tokens)


def whole_domain(tables: Tables, beliefs: Interval) -> Iterator[Boxes]:
    """One box for each of the query's n³ states, in batches."""
    count, step = tables.tokens**3, batch_size(tables.tokens)
    for start in range(0, count, step):
        cases = torch.arange(start, min(start + step, count), device=tables.score.device)
        yield Boxes(beliefs.lo.expand(len(cases), 3), beliefs.hi.expand(len(cases), 3), cases)


def owners(states: Tensor) -> Tensor:
    """Which named token [target, box] each target is: the first with its position."""
    own, first, second = states.T
    index = (first != own).long()
    return torch.stack([index, torch.where(second == first, index, 2 * (second != own))])


@dataclass(frozen=True)
class Attention:
    """Each key's range of log-weights, for both heads, in a batch of boxes."""

    tables: Tables
    states: Tensor  # [box, 3]: the query's position and pointers, so the named positions
    owner: Tensor  # [target, box]
    belief: Interval  # [named, box]
    domain: Interval  # the range of every other belief
    named: Interval  # [head, named, box]; −∞ where a target repeats an earlier named token
    unnamed: Interval  # [box, head, n], without the belief's part; −∞ at the named positions
    pointer: Tensor  # [box, head, 2, n]: the least that each of a key's pointers adds
    slope: Interval  # [head, box]: the score per unit of a key's belief, measured from ½

    @classmethod
    def of(cls, tables: Tables, boxes: Boxes, domain: Interval, noise: Tensor) -> "Attention":
        """Bound the scores, given that each may be off by `noise` [head]."""
        states = tables.states(boxes.case)
        belief = Interval(boxes.lo.T, boxes.hi.T)
        own_features = tables.feature_numbers(states)
        centre = tables.score[0] * belief.middle[0, :, None, None]
        for feature in own_features.T:
            centre += tables.score.index_select(0, feature)
        sensitivity, radius = tables.score[0].abs(), belief.radius[0, :, None, None]
        owner = owners(states)
        live = (owner[None] == torch.arange(3).to(owner)[:, None, None]).any(1)
        live[0] = True

        positions = states[:, None].expand(-1, 2, -1)
        ends, pointers = [], []
        for sign, extreme in ((-1, torch.amin), (1, torch.amax)):
            row = torch.addcmul(centre, sensitivity, radius, value=sign)
            groups = by_group(row)
            free = extreme(groups[:, :, 1:], -1).sum(-1, keepdim=True)
            pointers.append(groups[:, :, 1:])
            keys = groups[:, :, 0] + (free + sign * noise[:, None])
            named = keys.gather(-1, positions)
            own = row.gather(-1, own_features[:, None].expand(-1, 2, -1))
            named[..., 0] = own.sum(-1) + sign * noise
            keys.scatter_(-1, positions, -math.inf)
            ends.append((named.permute(1, 2, 0).contiguous(), keys, row[..., 0].T.contiguous()))
        named_keys, unnamed, slope = (Interval(*pair) for pair in zip(*ends, strict=True))
        named_keys += slope[:, None] * (belief - 0.5)
        absent = Interval.of(centre.new_tensor(-math.inf))
        named_keys = named_keys.where(live, absent)
        return cls(tables, states, owner, belief, domain, named_keys, unnamed, pointers[0], slope)

    @cached_property
    def _top(self) -> tuple[Tensor, Tensor]:
        """The named key [head, 1, box] whose least weight is greatest, and that log-weight."""
        level, index = self.named.lo.max(1, keepdim=True)
        return index, level

    @cached_property
    def _named_weights(self) -> Interval:
        """[head, named, box]. All weights are relative to the top key's least."""
        return _exp(self.named, self._top[1])

    @cached_property
    def _coarse_weights(self) -> Interval:
        """[head, piece, 1, box]: the total weight of the unnamed keys."""
        lo, hi = (_logsumexp(end).T[:, None] for end in (self.unnamed.lo, self.unnamed.hi))
        return self._weights(Interval(lo, hi), _COARSE_CUTS)

    def _pieces(self, cuts: tuple[float, ...]) -> Interval:
        points = torch.lerp(self.domain.lo, self.domain.hi, self.domain.lo.new_tensor(cuts))
        return Interval(points[:-1, None], points[1:, None])

    def _weights(self, keys: Interval, cuts: tuple[float, ...]) -> Interval:
        """[head, piece, key, box], for log-weights [head, key, box] and each piece of beliefs."""
        shift = (self.slope[:, None] * (self._pieces(cuts) - 0.5))[:, :, None]
        return _exp(
            Interval(keys.lo[:, None] + shift.lo, keys.hi[:, None] + shift.hi),
            self._top[1][:, None],
        )

    @cached_property
    def _others(self) -> Interval:
        """[head, named, box]: the total weight of all keys but that named one."""
        named, rest = self._named_weights, self._coarse_weights
        return Interval(
            named.lo.roll(1, 1) + named.lo.roll(2, 1) + rest.lo.amin(1),
            named.hi.roll(1, 1) + named.hi.roll(2, 1) + rest.hi.amax(1),
        )

    @cached_property
    def elsewhere(self) -> Interval:
        """[head, named, box]: the share of attention that is not on that named key."""
        own, others = self._named_weights, self._others
        return Interval(
            (others.lo / (others.lo + own.hi)).nan_to_num(0.0),
            (others.hi / (others.hi + own.lo)).nan_to_num(1.0),
        )

    def most(self, direction: Tensor, effort: Effort) -> Tensor:
        """The most [direction, box] that the heads add to `direction` [direction, slot, box] · u.

        Named tokens' values are taken at the centre of their beliefs, while scores range over the
        whole box.

        For any t, a head's average Σw·v / Σw is t + Σw·(v − t) / Σw. Each key makes its own term
        of that numerator greatest, and the denominator takes the end that suits the sign. With t
        the top key's value, this is tight when that key dominates.
        """
        value = self.tables.value
        along = torch.einsum("dsb,shf->dhfb", direction, value)
        gain, (position, first, second) = along[:, :, :1], along[:, :, 1:].chunk(3, 2)
        free = first.amax(2, keepdim=True) + second.amax(2, keepdim=True)

        named = by_group(value)[:, :, 0][..., self.states.T]
        named[:, :, 0] = value[..., self.tables.feature_numbers(self.states).T].sum(2)
        named = (direction[:, :, None, None] * named).sum(1) + gain * self.belief.middle
        named[:, :, 1:] += free
        t = named.gather(2, self._top[0].expand(len(direction), -1, -1, -1))

        cuts = _FINE_CUTS if effort else _COARSE_CUTS
        if effort:
            keys = Interval(
                *(end.permute(1, 2, 0).contiguous() for end in (self.unnamed.lo, self.unnamed.hi))
            )
            weights = self._weights(keys, cuts)
        else:
            weights, position = self._coarse_weights, position.amax(2, keepdim=True)
        pieces = self._pieces(cuts)
        from_belief = (gain * pieces.lo).maximum(gain * pieces.hi)
        unnamed = (position + (free - t))[:, :, None] + from_belief[:, :, :, None]

        excess = _greatest_term(self._named_weights, named - t).sum(2)
        excess += _greatest_term(weights, unnamed).amax(2).sum(2)
        own, others = self._named_weights[:, 0], self._others[:, 0]
        total = torch.where(excess > 0, own.lo + others.lo, own.hi + others.hi)
        ceiling = named.amax(2).maximum((position.amax(2) + from_belief.amax(2)) + free[:, :, 0])
        rise = excess / total
        if effort == Effort.FINEST:
            shortfall = free[:, :, None] - (first[:, :, None] + second[:, :, :, None])
            rise = rise.fmin(self._rise_by_wiring(excess, shortfall))
        return (t[:, :, 0] + rise).fmin(ceiling).sum(1)

    def _rise_by_wiring(self, excess: Tensor, shortfall: Tensor) -> Tensor:
        """The pointers that make the top key's value greatest may not make its weight least.

        `shortfall` [direction, head, second, first, box] is how far each wiring leaves that value
        below t. It raises each other key's term by as much, times that key's weight.
        """
        top = self._top[0]
        above_least = self.pointer - self.pointer.amin(-1, keepdim=True)
        first, second = above_least.permute(2, 1, 3, 0).clamp(max=_LOG_WEIGHT_LIMIT / 2).exp()
        least, most = (end.gather(1, top)[:, None] for end in (self._others.lo, self._others.hi))
        total = first[:, None] * second[:, :, None] + least
        rise: Tensor = (
            excess.clamp(min=0)[:, :, None, None] + shortfall * most
        ) / total - shortfall
        return rise.amax((2, 3)).where(top[:, 0] > 0, math.inf)  # the query's own are fixed


_NEGLIGIBLE = -300.0
"""exp is several times slower where it underflows, so lower log-weights are rounded outward."""

_LOG_WEIGHT_LIMIT = 600.0


def _exp(log_weights: Interval, level: Tensor) -> Interval:
    """A least weight may be understated, which keeps it finite. A greatest one may be ∞."""
    least = (log_weights.lo - level).clamp_(_NEGLIGIBLE, _LOG_WEIGHT_LIMIT).exp_()
    least = least.sub_(2 * math.exp(_NEGLIGIBLE)).clamp_(min=0)
    return Interval(least, (log_weights.hi - level).clamp_(min=_NEGLIGIBLE).exp_())


def _logsumexp(values: Tensor) -> Tensor:
    top = values.amax(-1, keepdim=True).clamp_(min=torch.finfo(values.dtype).min)
    return (values - top).clamp_(min=_NEGLIGIBLE).exp_().sum(-1).log_() + top[..., 0]


def _greatest_term(weight: Interval, value: Tensor) -> Tensor:
    return (weight.hi * value).maximum(weight.lo * value)
