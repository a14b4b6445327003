"""A run on forms, written down once as a flat list of torch calls, and replayed on other boxes.

Whatever does not depend on the boxes is computed while the plan is made, and is left out of it.
On a GPU the whole list is one CUDA graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from bpverify.models.capture.graph import leaves, substituted

Function = Callable[..., Sequence[Tensor]]

_OF_THE_LAYOUT = frozenset(
    [
        *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")),
        *(
            Tensor.__len__,
            Tensor.numel,
            Tensor.size,
            Tensor.dim,
            Tensor.is_floating_point,
            Tensor.is_contiguous,
        ),
    ]
)
"""Calls that tell Python something of a tensor, but nothing of its numbers."""


class ImpureError(Exception):
    """The run looked at a number that depends on the boxes, or changed a constant."""


@dataclass(frozen=True, slots=True)
class _Slot:
    """Where a replay keeps a tensor that depends on the boxes."""

    place: int


@dataclass(slots=True)
class _Call:
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[int]
    filled: list[tuple[int, int]] = field(default_factory=list)  # argument, and slot
    is_nested: bool = False  # it has slots in lists or among its keywords
    last_uses: list[int] = field(default_factory=list)


class _Recording(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.slots, self.count = WeakIdKeyDictionary(), 0
        self.calls: list[_Call] = []
        self.constants: list[tuple[Tensor, int]] = []  # each with its version when it was used
        for each in inputs:
            self._new_slot(each)

    def _new_slot(self, tensor: Tensor) -> int:
        self.slots[tensor], self.count = _Slot(self.count), self.count + 1
        return self.count - 1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _OF_THE_LAYOUT:
            return func(*args, **kwargs)
        if not any(each in self.slots for each in leaves((args, kwargs), Tensor)):
            return func(*args, **kwargs)
        with_slots, by_name = substituted((args, kwargs), Tensor, self.slot_or_constant)
        result = func(*args, **kwargs)
        made = [*leaves(result, Tensor)]
        if not made and func is not Tensor.__setitem__:
            raise ImpureError(f"it reads a number with {getattr(func, '__name__', func)}")
        self.calls.append(_Call(func, [*with_slots], by_name, [*map(self._new_slot, made)]))
        return result

    def slot_or_constant(self, tensor: Tensor) -> Tensor | _Slot:
        slot: _Slot | None = self.slots.get(tensor)
        if slot is None:
            self.constants.append((tensor, tensor._version))
        return slot or tensor


class Plan:
    """Stands for `function`, on inputs with the shapes of the `first`. Raises ImpureError."""

    def __init__(self, function: Function, first: Sequence[Tensor]) -> None:
        with _Recording(first) as recording:
            self.first_results = function(*first)
        self._outputs = [*map(recording.slot_or_constant, self.first_results)]
        if any(tensor._version != version for tensor, version in recording.constants):
            raise ImpureError("it writes to a tensor that does not depend on the boxes")
        self._calls, self._count = recording.calls, recording.count
        later = {each.place for each in leaves(self._outputs, _Slot)}
        for call in reversed(self._calls):
            used = [each.place for each in leaves((call.args, call.kwargs), _Slot)]
            call.filled = [(k, x.place) for k, x in enumerate(call.args) if isinstance(x, _Slot)]
            call.is_nested = len(used) > len(call.filled)
            call.last_uses = [*{*used, *call.results} - later]
            later.update(used)

    @torch.inference_mode()
    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        values: list[Any] = [*inputs, *[None] * (self._count - len(inputs))]

        def value(slot: _Slot) -> Any:
            return values[slot.place]

        for call in self._calls:
            if call.is_nested:
                args, kwargs = substituted((call.args, call.kwargs), _Slot, value)
            else:
                args, kwargs = call.args.copy(), call.kwargs
                for argument, place in call.filled:
                    args[argument] = values[place]
            result = call.function(*args, **kwargs)
            if isinstance(result, Tensor):
                values[call.results[0]] = result
            elif call.results:
                values[call.results[0] : call.results[-1] + 1] = result
            for place in call.last_uses:
                values[place] = None
        outputs: list[Tensor] = substituted(self._outputs, _Slot, value)
        return outputs


class CudaGraph:
    """A plan as one launch. Its results are overwritten by the next call."""

    def __init__(self, plan: Plan, first: Sequence[Tensor]) -> None:
        self._plan = plan  # the graph reads its constants
        self._inputs, self._graph = [each.clone() for each in first], torch.cuda.CUDAGraph()
        with (
            torch.cuda.device(first[0].device),
            torch.cuda.graph(self._graph, stream=torch.cuda.Stream()),
        ):
            self._outputs = plan(*self._inputs)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        for place, each in zip(self._inputs, inputs, strict=True):
            place.copy_(each)
        self._graph.replay()
        return self._outputs


def planned(function: Function, first: Sequence[Tensor]) -> tuple[Function, Sequence[Tensor]]:
    """The fastest way to run `function` on more such inputs, and its results on these."""
    try:
        plan = Plan(function, first)
    except ImpureError:  # as when a sum starts from a constant form. It is only slower unplanned
        return function, function(*first)
    return CudaGraph(plan, first) if first[0].is_cuda else plan, plan.first_results
