"""Runs a causal graph one position at a time, keeping keys, values and recurrent states."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from bpverify.checks.finite.causality import (
    MODEST,
    CausalStep,
    NotCausalError,
    Placed,
    prove_causal,
)
from bpverify.models.capture.axes import PRODUCTS, Axis
from bpverify.models.capture.capture import Captured
from bpverify.models.capture.graph import (
    ATTENTION,
    EXPAND,
    RECURRENT,
    RESHAPE,
    Step,
    Value,
    kernel,
    substituted,
)
from bpverify.models.capture.modes import widened

Past = dict[Value, Tensor]
"""For a batch of prefixes: each history, with room for all positions, and each recurrent state."""


def _spread(tensor: Tensor, axis: Axis, length: int) -> Tensor:
    """With `axis` as a dimension of its own, at `axis.dim + 1`."""
    spread: Tensor = tensor.unflatten(axis.dim, (-1, length, axis.inner))
    return spread


@dataclass(frozen=True, slots=True)
class _Slot:
    place: int


@dataclass
class _Call:
    """An operation with slots for its operands. Most are plain arguments, and quick to fill."""

    operation: str
    args: list[Any]
    kwargs: dict[str, Any]

    def __post_init__(self) -> None:
        self.plain = [k for k, each in enumerate(self.args) if isinstance(each, _Slot)]

    def __call__(self, operands: list[Tensor]) -> Any:
        if len(operands) == len(self.plain):
            args, kwargs = self.args.copy(), self.kwargs
            for place, operand in zip(self.plain, operands, strict=True):
                args[place] = operand
        else:
            args, kwargs = substituted((self.args, self.kwargs), _Slot, lambda s: operands[s.place])
        return kernel(self.operation)(*args, **kwargs)


@dataclass
class Stepper:
    """The model at one position, on any number of rows. Raises NotCausalError."""

    captured: Captured
    length: int
    device: torch.device
    in_float64: bool = False
    _constants: dict[Value, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        graph = self.captured.batched.folded()
        self.plan = prove_causal(graph, self.length)
        self.tokens, self.output = graph.inputs[0], graph.output
        self.last_user = {v: each for each in self.plan.steps for v in each.step.operands}
        used = {
            v: t.detach().to(self.device) for v, t in graph.known.items() if v in self.last_user
        }
        self._constants = widened(used) if self.in_float64 else used
        for value, axis in self.captured.axes.items():
            rows = _spread(used[value], axis, self.captured.rows) if value in used else None
            if rows is not None and not rows.eq(rows.narrow(axis.dim + 1, 0, 1)).all():
                raise NotCausalError("it numbers the rows of its batch")
        self._calls = {each.step: self._prepared(each.step) for each in self.plan.steps}
        self.histories = {e.step.operands[k] for e in self.plan.steps for k in e.histories}
        if any(self._row_axis(v).dim == self.plan.placed[v].now.dim for v in self.histories):
            raise NotCausalError("it folds its keys' positions into the batch")

    @property
    def widest(self) -> int:
        """The most numbers in one value, for one row and position."""
        return max(math.prod(self._shape(value, 1)) for value in self.plan.placed)

    @property
    def kept(self) -> int:
        """The numbers in one row's histories."""
        return sum(math.prod(value.shape) for value in self.histories) // self.captured.rows

    def rows_of(self, past: Past, count: int, rows: Tensor) -> Past:
        """A copy of some of the `count` rows."""

        def taken(value: Value, tensor: Tensor) -> Tensor:
            axis = self._row_axis(value)
            picked = _spread(tensor, axis, count).index_select(axis.dim + 1, rows)
            return picked.flatten(axis.dim, axis.dim + 2)

        return {value: taken(value, tensor) for value, tensor in past.items()}

    def advance(self, past: Past, symbols: Tensor, position: int) -> tuple[Tensor, Past]:
        """The output [row, 1, ...] after one more symbol.

        Histories are written in place, at `position` alone. So the same `past` can take another
        symbol afterwards, and what later positions hold is stale, but modest, and masked.
        """
        count, past = len(symbols), dict(past)
        values: dict[Value, Tensor] = {}

        def store(value: Value, tensor: Tensor) -> None:
            values[value] = tensor
            if value in self.histories:
                self._remember(past, value, tensor, count, position)

        store(self.tokens, symbols[:, None])
        for each in self.plan.steps:
            step = each.step
            operands = [
                past[value]
                if place in each.histories
                else values[value]
                if value.varies
                else self._constant(value, each.now.get(place), count, position)
                for place, value in enumerate(step.operands)
            ]
            if each.histories:
                self._check_numbers(each, operands, position)
            try:
                results = self._apply(each, operands, past, count, position)
            except (RuntimeError, IndexError) as error:  # a whole run then shows whose fault it is
                raise NotCausalError(f"{step.name} does not run on one position") from error
            for value, tensor in zip(step.results, results, strict=True):
                narrow = self.in_float64 and tensor.dtype == torch.float32  # as from integers
                store(value, tensor.double() if narrow else tensor)
            for value in step.operands:
                if self.last_user[value] is each:
                    values.pop(value, None)
        return values[self.output], past

    def _apply(
        self, each: CausalStep, operands: list[Tensor], past: Past, count: int, position: int
    ) -> Any:
        step = each.step
        if step.operation in (RESHAPE, EXPAND):
            return [kernel(step.operation)(operands[0], self._shape(step.results[0], count))]
        if step.name in RECURRENT and position:
            states = step.results[1:]
            operands[1 : 1 + len(states)] = [past[state] for state in states]
        if step.name == ATTENTION:  # later keys are masked, so they can be left out
            operands[1:3] = [whole[..., : position + 1, :] for whole in operands[1:3]]
            operands[3:] = [mask[..., : position + 1] for mask in operands[3:]]
        result = self._calls[step](operands)
        if step.name in RECURRENT:
            past.update(zip(step.results[1:], result[1:], strict=True))
        return [result] if isinstance(result, Tensor) else result

    def _prepared(self, step: Step) -> _Call:
        numbers = itertools.count()
        named = substituted(step.named, Value, lambda _: _Slot(next(numbers)))
        changed = {"device": self.device, "is_causal": False}
        named |= changed | ({"dtype": widened(named.get("dtype"))} if self.in_float64 else {})
        given = [(key, named[key]) for key in step.given]
        args = [each for _, each in given[: len(step.args)]]
        return _Call(step.operation, args, dict(given[len(args) :]))

    def _check_numbers(self, each: CausalStep, operands: list[Tensor], position: int) -> None:
        step = each.step
        if each.weights is not None:
            value = step.operands[each.weights]
            if self._future(operands[each.weights], self.plan.placed[value], position).any():
                raise NotCausalError("its attention puts some weight on later tokens")
        elif step.name in PRODUCTS or step.name == ATTENTION:
            for place, value in enumerate(step.operands):
                if value.varies and place not in each.histories:
                    _check_modest(operands[place])

    def _future(self, tensor: Tensor, placed: Placed, position: int) -> Tensor:
        assert placed.past is not None
        later = self.length - position - 1
        return _spread(tensor, placed.past, self.length).narrow(
            placed.past.dim + 1, position + 1, later
        )

    def _remember(self, past: Past, value: Value, now: Tensor, count: int, position: int) -> None:
        _check_modest(now)
        axis = self.plan.placed[value].now
        if value not in past:
            shape = [*now.shape]
            shape[axis.dim] *= self.length
            past[value] = now.new_zeros(shape)
        column = _spread(past[value], axis, self.length).narrow(axis.dim + 1, position, 1)
        column.copy_(_spread(now, axis, 1))

    def _row_axis(self, value: Value) -> Axis:
        return self.captured.axes[value]

    def _shape(self, value: Value, count: int) -> list[int]:
        shape = [*value.shape]
        shape[self.plan.placed[value].now.dim] //= self.length
        dim = self._row_axis(value).dim
        shape[dim] = shape[dim] // self.captured.rows * count
        return shape

    def _constant(self, value: Value, now: Axis | None, count: int, position: int) -> Tensor:
        """At this position, for so many rows. Its rows are all alike."""
        tensor, rows = self._constants[value], self.captured.axes.get(value)
        if now is None and rows is None:
            return tensor
        cuts: Mapping[Axis | None, tuple[int, int, int]] = {
            now: (self.length, position, 1),
            rows: (self.captured.rows, 0, count),
        }
        # If both lie in one dimension, cutting the outer first leaves the inner where it was.
        for axis in sorted(filter(None, cuts), key=lambda each: -each.inner):
            length, index, copies = cuts[axis]
            one = _spread(tensor, axis, length).narrow(axis.dim + 1, index, 1)
            sizes = [copies if dim == axis.dim + 1 else -1 for dim in range(one.ndim)]
            tensor = one.expand(sizes).flatten(axis.dim, axis.dim + 2)
        return tensor


def _check_modest(tensor: Tensor) -> None:
    if not tensor.abs().max().item() <= MODEST:
        raise NotCausalError("its queries, keys or values are too large for a mask to hide")
