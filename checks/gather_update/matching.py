"""Compares a layer's weights with the invariants proved in Lean, modulo the symmetries.

The tables do not change with the residual basis, with Q → AQ and K → A⁻ᵀK, or with a shift of
a query's scores. The order of heads and slots, and complements, are removed here. Heads may take
the targets in either order on each wiring, as trained ones do.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from bpverify.bridge.specification import Invariant
from bpverify.checks.bounds.intervals import Interval
from bpverify.checks.gather_update.attention import Attention, whole_domain
from bpverify.checks.gather_update.parts import Ffn, LayerMatch, Routing, Transport
from bpverify.checks.gather_update.tables import Tables, by_group
from bpverify.core.deadline import Deadline
from bpverify.core.progress import stage


def match_weights(
    tables: Tables,
    domain: Interval,
    invariants: Mapping[str, Invariant],
    tolerance: float,
    deadline: Deadline,
) -> LayerMatch:
    """Measure each part's deviation, and judge it by its stability theorem at `tolerance`.

    If time runs out, the wirings so far can still show a mismatch, but not a match.
    """

    def expected(part: str, name: str) -> Tensor:
        return tables.weight.new_tensor([*map(float, invariants[part].expected[name])])

    def judged(part: str, **measured: Tensor) -> dict[str, Any]:
        invariant = invariants[part]
        pairs = {k: torch.broadcast_tensors(v, expected(part, k)) for k, v in measured.items()}
        differences = [learned - proven for learned, proven in pairs.values()]
        deviation = torch.cat(differences).abs().nan_to_num(math.inf, math.inf).max().item()
        threshold = invariant.threshold(tolerance)
        theorems = tuple(dict.fromkeys([*invariant.theorems, invariant.stability.theorem]))
        return {
            "match": deviation <= threshold,
            "deviation": deviation,
            "threshold": threshold,
            "theorems": theorems,
            "compared": {
                f"{part} {name}" + f" {slot}" * (len(pair[0]) > 1): (learned, proven)
                for name, pair in pairs.items()
                for slot, (learned, proven) in enumerate(torch.stack(pair, 1).tolist())
            },
        }

    gains = tables.value[..., 0]  # [slot, head]
    in_order = gains.abs().trace() >= gains.abs().flip(1).trace()
    head = torch.tensor([0, 1] if in_order else [1, 0], device=gains.device)[:, None]
    gain, other = gains.gather(1, head)[:, 0], gains.gather(1, 1 - head)[:, 0]
    sign = torch.ones_like(gain).where(gain >= 0, -1.0)
    cross = other.abs().maximum(tables.direct[:, 0].abs())

    stray, (token, *pointers), constant, complete = _over_wirings(tables, domain, deadline)
    offsets = sign * torch.stack([constant.lo, constant.hi]) + (1 - sign) / 2
    offset = offsets.gather(0, (offsets - expected("transport", "offset")).abs().argmax(0, True))[0]

    routing = Routing(
        token=token,
        pointers=(pointers[0], pointers[1]),
        **judged("routing", target=1 - stray),
    )
    transport = Transport(
        head=tuple(head[:, 0].tolist()),
        gain=tuple(gain.abs().tolist()),
        cross=tuple(cross.tolist()),
        offset=tuple(offset.tolist()),
        **judged("transport", gain=gain.abs(), cross=cross, offset=offset),
    )
    weight = sign * tables.weight
    ffn = Ffn(
        weight=tuple(weight.tolist()),
        bias=tables.bias.item(),
        **judged("ffn", weight=weight, bias=tables.bias),
    )
    match = routing.match and transport.match and ffn.match
    return LayerMatch(
        match=None if match and not complete else match,
        routing=routing,
        transport=transport,
        ffn=ffn,
    )


def _over_wirings(
    tables: Tables, domain: Interval, deadline: Deadline
) -> tuple[Tensor, list[int], Interval, bool]:
    """The most attention off target, its query state, and each slot's range without beliefs.

    That range is taken with each head wholly on its target, since a trained layer cancels a
    target's position against the pointer that names it.
    The flag says whether all wirings were seen.
    """
    value = by_group(tables.value)  # [slot, head, group, n]
    free = Interval(*(end.sum(-1)[..., None] for end in value[:, :, 1:].aminmax(dim=-1)))
    worst, worst_state = tables.weight.new_tensor(-1.0), [0, 0, 0]
    ranges = []
    with stage("Matching the weights") as advance:
        for boxes in whole_domain(tables, domain):
            attention = Attention.of(tables, boxes, domain, torch.zeros_like(tables.weight))
            states = attention.states
            off = attention.elsewhere.hi.gather(1, attention.owner.expand(2, -1, -1))
            in_order, swapped = off[0, 0].maximum(off[1, 1]), off[0, 1].maximum(off[1, 0])
            stray, index = in_order.minimum(swapped).max(0)
            if stray > worst:
                worst, worst_state = stray, states[index].tolist()

            target = states.T[1:].where(in_order <= swapped, states.T[1:].flip(0))  # [head, box]
            own_features = tables.feature_numbers(states).T
            own = Interval.of(tables.value[..., own_features].sum(2))
            position = value[:, :, 0].gather(-1, target.expand(2, -1, -1))
            copied = Interval(free.lo + position, free.hi + position)
            copied = own.where(target == states[:, 0], copied)
            direct = tables.direct[:, own_features].sum(1) + tables.read_bias[:, None]
            ranges += [(copied.lo.sum(1) + direct).amin(1), (copied.hi.sum(1) + direct).amax(1)]
            advance(done := (boxes.case[-1].item() + 1) / tables.tokens**3, "")
            if deadline.passed:
                break
    return worst, worst_state, Interval(*torch.stack(ranges).aminmax(dim=0)), done == 1
