"""Proves from a graph that a token model is causal: position t's output needs only tokens up to t.

Each value that varies has one axis of positions, or two, as attention scores do. Of two, the one
that leads to the output's positions is `now`, and the other is `past`. A step may work along
positions element by element. It may combine them in three ways only: a recurrent layer, fused
attention under a causal mask, and a sum or softmax over `past` whose future has been masked.

The proof leaves two conditions on numbers, which `stepping.py` checks on every input: queries, keys
and values are `MODEST`, and the weights that multiply the future are exactly zero.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bpverify.models.capture.axes import PRODUCTS, Axis, Wiring, is_elementwise, wiring
from bpverify.models.capture.graph import ATTENTION, RECURRENT, RESHAPE, Graph, Step, Value

MODEST = 1e6
"""So scores stay far below what float32's masks, from −1e30 down, swallow."""

_HIDES = -1e30
"""Fused attention gives no weight to a modest score with this added, beside one without."""

_SOFTMAX = ("aten.softmax", "aten._softmax")
_OVER_THE_PAST = (*_SOFTMAX, "aten.sum", "aten.amax", "aten.max", "aten.logsumexp")
_ONLY_MOVE = ("aten.reshape", "aten.permute", "aten.expand", "aten._to_copy")


class NotCausalError(Exception):
    """The graph does not prove the model causal. The message is a clause on why."""


@dataclass(frozen=True, slots=True)
class Placed:
    """A value's axes of positions."""

    now: Axis
    past: Axis | None = None


@dataclass(frozen=True, slots=True)
class CausalStep:
    """A step, with the part that each of its operands plays at one position."""

    step: Step
    now: Mapping[int, Axis]  # by operand: where to take that position from a constant
    histories: frozenset[int]  # the operands that are needed at all positions so far
    weights: int | None  # the operand whose future must be zero, as it multiplies a history's


@dataclass(frozen=True, slots=True)
class CausalPlan:
    """The steps that vary, for a graph from tokens [row, position] to [row, position, ...]."""

    steps: tuple[CausalStep, ...]
    placed: Mapping[Value, Placed]


def future(shape: tuple[int, ...], placed: Placed, length: int) -> Tensor:
    """Where `past` is later than `now`, ready to broadcast over a value of that shape."""

    def positions(axis: Axis) -> Tensor:
        numbers = torch.arange(shape[axis.dim]) // axis.inner % length
        return numbers.view(-1, *[1] * (len(shape) - axis.dim - 1))

    assert placed.past is not None
    return (positions(placed.past) > positions(placed.now)).expand(shape)


def prove_causal(graph: Graph, length: int) -> CausalPlan:
    """For a folded graph. Raises NotCausalError."""
    axes: dict[Value, list[Axis]] = {graph.inputs[0]: [Axis(1)]}
    for step in graph.steps:
        axes.update(_follow(step, axes, length))
    if axes.get(graph.output) != [Axis(1)]:
        raise NotCausalError("its output's positions are not those of its tokens")
    placed = {value: Placed(*found) for value, found in axes.items() if len(found) == 1}
    for step in reversed(graph.steps):
        _place_operands(step, axes, placed, length)
    proof = _Proof(graph.known, placed, length)
    return CausalPlan(tuple(map(proof.check, graph.steps)), placed)


def _refusal(step: Step) -> NotCausalError:
    return NotCausalError(f"{step.name} may bring in later tokens")


def _wired(step: Step) -> Wiring:
    """Here a position keeps its label through the steps that may look back along it."""
    if (found := wiring(step)) is None:
        raise _refusal(step)
    if step.name in _SOFTMAX:
        return Wiring(found.operands, found.operands)
    aliases: dict[Hashable, Hashable] = {"later time": "time", "causal query": "query"}
    return Wiring(found.operands, [tuple(aliases.get(k, k) for k in r) for r in found.results])


def _follow(step: Step, axes: dict[Value, list[Axis]], length: int) -> dict[Value, list[Axis]]:
    """The axes of positions in the step's results. One that has none must go unused."""
    if any(each.varies and each not in axes for each in step.operands):
        raise _refusal(step)
    if step.operation == RESHAPE:
        (x,), (y,) = step.operands, step.results
        moved = [a for each in axes[x] if (a := each.reshaped(length, x.shape, y.shape))]
        if len({each.dim for each in moved}) != len(axes[x]):
            raise _refusal(step)
        return {y: moved}
    wired, places = _wired(step), dict[Hashable, tuple[int, int]]()
    for value, labels in zip(step.operands, wired.operands, strict=True):
        for axis in axes.get(value, ()):
            place = axis.inner, value.shape[axis.dim]
            if places.setdefault(labels[axis.dim], place) != place:
                raise _refusal(step)
    for value, labels in zip(step.operands, wired.operands, strict=True):
        own = {axis.dim for axis in axes.get(value, ())}
        for dim, (label, size) in enumerate(zip(labels, value.shape, strict=True)):
            aligned = (
                dim in own
                or size == 1
                or (not value.varies and size == places.get(label, (0, 0))[1])
            )
            if label in places and not aligned:
                raise _refusal(step)
    found = {}
    for value, labels in zip(step.results, wired.results, strict=True):
        kept = [(dim, places[label]) for dim, label in enumerate(labels) if label in places]
        if 0 < len(kept) <= 2 and all(value.shape[dim] == size for dim, (_, size) in kept):
            found[value] = [Axis(dim, inner) for dim, (inner, _) in kept]
    return found


def _place_operands(
    step: Step, axes: dict[Value, list[Axis]], placed: dict[Value, Placed], length: int
) -> None:
    """Of an operand's two axes, `now` is the one that becomes the result's."""
    result = next((each for each in step.results if each in placed), None)
    if result is None:
        raise _refusal(step)
    now = placed[result].now
    for place, value in enumerate(step.operands):
        if len(both := axes.get(value, [])) != 2:
            continue
        if step.operation == RESHAPE:
            leads = [each.reshaped(length, value.shape, result.shape) == now for each in both]
        else:
            wired = _wired(step)
            label = wired.results[step.results.index(result)][now.dim]
            leads = [wired.operands[place][each.dim] == label for each in both]
        roles = Placed(*both) if leads[0] else Placed(*both[::-1])
        if not any(leads) or placed.setdefault(value, roles) != roles:
            raise _refusal(step)


def _added(size: float, magnitudes: Tensor, dtype: torch.dtype) -> float | None:
    """A bound on a sum with constants. None if they swallow it, being over 4 / eps times as big."""
    kind = torch.finfo(dtype)
    if size < kind.max / 4 and magnitudes.min() * kind.eps > 4 * size:
        return None
    return size + magnitudes.max().item()


@dataclass
class _Proof:
    known: Mapping[Value, Tensor]
    placed: Mapping[Value, Placed]
    length: int
    unmasked: dict[Value, float] = field(default_factory=dict)
    """Values whose future entries come from later tokens, each with a bound on those entries."""

    def check(self, step: Step) -> CausalStep:
        result = next(each for each in step.results if each in self.placed)
        if step.operation == RESHAPE:
            self._carry(step, result, frozenset())
            return CausalStep(step, {}, frozenset(), None)
        wired, own = _wired(step), self.placed[result]
        labels = wired.results[step.results.index(result)]
        now, past = labels[own.now.dim], labels[own.past.dim] if own.past else None
        slices, histories, combined = {}, set(), set()
        for place, (value, names) in enumerate(zip(step.operands, wired.operands, strict=True)):
            if not value.varies:
                if now in names and value.shape[dim := names.index(now)] > 1:
                    slices[place] = Axis(dim, own.now.inner)
            elif (where := self.placed[value]).past is not None:
                combined.add(names[where.past.dim])
            elif names[where.now.dim] != now:
                histories.add(place)
                combined.add(names[where.now.dim])
        combined.discard(past)
        weights = None
        if step.name == ATTENTION:
            self._check_attention(step, histories, own)
        elif step.name in RECURRENT:
            hidden = any(each.varies for each in step.operands[1:])
            once = own.now.inner == 1 and result.shape[own.now.dim] == self.length
            if now != "time" or not once or hidden or step.named["bidirectional"]:
                raise _refusal(step)
        elif combined or (step.name in _SOFTMAX and self._along_positions(step, own)):
            weights = self._check_combination(step, histories, combined)
        else:
            self._carry(step, result, frozenset(histories))
        return CausalStep(step, slices, frozenset(histories), weights)

    def _along_positions(self, step: Step, own: Placed) -> bool:
        dim = step.named["dim"] % len(step.results[0].shape)
        if dim == own.now.dim:
            raise _refusal(step)
        return own.past is not None and dim == own.past.dim

    def _check_combination(
        self, step: Step, histories: set[int], combined: set[Hashable]
    ) -> int | None:
        """A sum over the past of masked entries, each perhaps times a history's."""
        varying = [k for k, each in enumerate(step.operands) if each.varies]
        pairs = [k for k in varying if self.placed[step.operands[k]].past]
        if len(pairs) != 1 or len(combined) > 1 or step.operands[pairs[0]] in self.unmasked:
            raise _refusal(step)
        if step.name in _OVER_THE_PAST:
            return None
        plain_product = step.name in PRODUCTS and len(step.operands) == 2
        if not plain_product or len(histories) != 1 or self.placed[step.results[0]].past:
            raise _refusal(step)
        return pairs[0]

    def _check_attention(self, step: Step, histories: set[int], own: Placed) -> None:
        sides = [self.placed.get(each) for each in step.operands[:3]]
        plain = all(
            side == Placed(Axis(len(value.shape) - 2)) and value.shape[-2] == self.length
            for side, value in zip(sides, step.operands, strict=False)
        )
        if not plain or histories != {1, 2} or own.past or abs(step.named["scale"] or 1) > MODEST:
            raise _refusal(step)
        if (mask := step.named["attn_mask"]) is None or mask.varies or step.named["is_causal"]:
            if mask is None and step.named["is_causal"]:
                return
            raise _refusal(step)
        added = self.known[mask]
        added = added.double() if added.is_floating_point() else added.double().log()
        later = torch.ones(self.length, self.length, dtype=torch.bool).triu(1)
        seen = added.where(~later, -math.inf).amax(-1)
        if not ((added.where(later, -math.inf) <= _HIDES).all() and (seen.abs() < MODEST).all()):
            raise _refusal(step)

    def _carry(self, step: Step, result: Value, histories: frozenset[int]) -> None:
        """Follow the future entries through a step that keeps them apart."""
        tainted = [each for each in step.operands if each in self.unmasked]
        if not histories and not tainted:
            return
        size = math.inf
        if histories and step.name in PRODUCTS and not tainted:
            found = self._scores(step, result)
            if found is None:
                return
            size = found
        elif not histories and step.name in _ONLY_MOVE:
            size = self.unmasked[tainted[0]]
        elif not histories and is_elementwise(step):
            found = self._elementwise(step, result)
            if found is None:
                return
            size = found
        for each in step.results:
            self.unmasked[each] = size if size < torch.finfo(result.dtype).max / 4 else math.inf

    def _scores(self, step: Step, result: Value) -> float | None:
        """A bound on sums of products of two modest numbers, or None if their bias masks them."""
        varying = [each for each in step.operands if each.varies]
        if len(varying) != 2 or any(self.placed[each].past for each in varying):
            return math.inf
        size = MODEST**2 * min(math.prod(each.shape) for each in varying)
        if len(step.operands) == 2:
            return size
        if step.name != "aten.baddbmm" or step.operands[0].varies or step.named["beta"] != 1:
            return math.inf
        bias = self._in_future(step.operands[0], result)
        assert bias is not None
        return _added(size * abs(step.named["alpha"]), bias.double().abs(), result.dtype)

    def _in_future(self, operand: object, result: Value) -> Tensor | None:
        """A constant's entries where the result's are in the future."""
        if not isinstance(operand, Value):
            return torch.tensor([operand], dtype=torch.float64)
        later = future(result.shape, self.placed[result], self.length)
        return None if operand.varies else self.known[operand].expand(result.shape)[later]

    def _elementwise(self, step: Step, result: Value) -> float | None:
        """A bound on the result's future entries, or None if they no longer vary."""
        if step.name in ("aten.where", "aten.masked_fill"):
            hidden = step.name == "aten.masked_fill"
            mask, *branches = [step.args[k] for k in ((1, 2, 0) if hidden else (0, 1, 2))]
            if (chosen := self._in_future(mask, result)) is not None:
                branches = [
                    b for b, used in zip(branches, (chosen, ~chosen), strict=True) if used.any()
                ]
                if all(each not in self.unmasked for each in branches):
                    return None
            return self.unmasked.get(branches[0], math.inf) if len(branches) == 1 else math.inf
        if step.name in ("aten.tanh", "aten.sigmoid"):
            return 1.0 if self.unmasked[step.operands[0]] < math.inf else math.inf
        if step.name not in ("aten.add", "aten.mul", "aten.div") or any(step.kwargs.values()):
            return math.inf
        x, other = step.args[:2]
        x, other = (x, other) if x in self.unmasked or step.name == "aten.div" else (other, x)
        if (
            x not in self.unmasked
            or len(step.args) > 2
            or (constant := self._in_future(other, result)) is None
        ):
            return math.inf
        size, magnitudes = self.unmasked[x], constant.double().abs()
        if size == math.inf or magnitudes.isnan().any():
            return math.inf
        if step.name == "aten.add":
            return _added(size, magnitudes, result.dtype)
        if step.name == "aten.mul" and not magnitudes.any():
            return None
        return size * (magnitudes if step.name == "aten.mul" else 1 / magnitudes).max().item()
