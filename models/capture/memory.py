"""Which value each tensor holds now, as a run writes in place and through views.

Tensors share memory exactly when their storages are one, which is read off the real run. So no
table of which operations alias is trusted.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from bpverify.models.capture.graph import (
    PERMUTE,
    RESHAPE,
    SELECT,
    SLICE,
    CaptureError,
    InconstantError,
    Step,
    Value,
    kernel,
    leaves,
    substituted,
)

_WRITTEN_BACK = {
    SLICE: "aten.slice_scatter.default",
    SELECT: "aten.select_scatter.default",
    "aten.diagonal.default": "aten.diagonal_scatter.default",
}


def storage_of(tensor: Tensor) -> int:
    """The same number for all tensors that share memory, for as long as one of them lives."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise CaptureError("it uses nested, sparse or quantised tensors")
    number: int = tensor.untyped_storage()._cdata
    return number


def place_of(tensor: Tensor) -> tuple[Any, ...]:
    """The same for all tensors that show the same numbers in the same way."""
    return storage_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


@dataclass(slots=True)
class _Storage:
    outside: bool  # it was there before the run, and will be there after it
    writes: int = 0


@dataclass(slots=True)
class _View:
    """`value` is stale once the storage has more `writes`. A view that owns it has no parent."""

    value: Value
    storage: _Storage
    writes: int = 0
    parent: _View | None = None
    operation: str | None = None  # makes it from the parent; None if they show the same
    args: tuple[Any, ...] = ()


@dataclass
class Memory:
    """The steps so far. `earlier` has the storages that varied in other runs, and gains ours."""

    earlier: dict[int, Tensor]
    steps: list[Step] = field(default_factory=list)
    known: dict[Value, Tensor] = field(default_factory=dict)
    _storages: dict[int, _Storage] = field(default_factory=dict)
    _by_place: dict[tuple[Any, ...], _View] = field(default_factory=dict)
    _by_object: dict[tuple[int, tuple[Any, ...]], _View] = field(default_factory=dict)
    _alive: list[Tensor] = field(default_factory=list)  # so that no address is used twice

    def emit(
        self, operation: str, args: Any, kwargs: dict[str, Any], results: list[Tensor]
    ) -> tuple[Value, ...]:
        """Add a step on values, given the tensors that it really gave."""
        varies = any(each.varies for each in leaves((args, kwargs), Value))
        values = tuple(Value(tuple(each.shape), each.dtype, varies) for each in results)
        self.steps.append(Step(operation, tuple(args), kwargs, values))
        for value, tensor in zip(values, () if varies else results, strict=False):
            storage = self._storages.get(storage_of(tensor))
            self.known[value] = tensor if storage and storage.outside else tensor.clone()
        return values

    def _derive(self, operation: str, args: tuple[Any, ...], like: Value) -> Value:
        """Add a step that the run only implied."""
        value = Value(like.shape, like.dtype, any(each.varies for each in leaves(args, Value)))
        self.steps.append(Step(operation, args, {}, (value,)))
        if not value.varies:
            self.known[value] = kernel(operation)(*substituted(args, Value, self.known.get))
        return value

    def own(self, tensor: Tensor, value: Value, *, outside: bool = False) -> None:
        """`tensor` has memory of its own, which holds `value`."""
        number = storage_of(tensor)
        if number in self._storages and not outside:
            raise CaptureError("two results of one operation share memory")
        self._bind(tensor, _View(value, self._storages.setdefault(number, _Storage(outside))))

    def constant(self, tensor: Tensor, *, outside: bool) -> Value:
        """`tensor` holds numbers that no step of this run made."""
        value = Value(tuple(tensor.shape), tensor.dtype, varies=False)
        self.known[value] = tensor if outside else tensor.clone()
        self.own(tensor, value, outside=outside)
        return value

    def view(self, tensor: Tensor, of: Tensor, operation: str | None, args: Any = ()) -> None:
        """`tensor` is `operation(of, *args)`, in the same memory or else in a copy."""
        parent = self._find(of)
        value = self._current(parent)
        if operation:
            (value,) = self.emit(operation, (value, *args), {}, [tensor])
        if storage_of(tensor) != storage_of(of):
            return self.own(tensor, value)
        storage = parent.storage
        return self._bind(tensor, _View(value, storage, storage.writes, parent, operation, args))

    def has_seen(self, tensor: Tensor) -> bool:
        """Whether this run has used its memory."""
        return storage_of(tensor) in self._storages

    def is_computed(self, tensor: Tensor) -> bool:
        """Whether its memory is an input's, or was made by this run."""
        storage = self._storages.get(storage_of(tensor))
        return storage is not None and not storage.outside

    def value_of(self, tensor: Tensor) -> Value:
        """What `tensor` holds now."""
        return self._current(self._find(tensor))

    def write(self, target: Tensor, value: Value) -> None:
        """`target` now holds `value`, and so its parents and their other views have changed."""
        view = self._find(target)
        if view.storage.outside:
            raise InconstantError("its forward changes the module's own state")
        while (parent := view.parent) is not None:
            value, view = self._written_back(view, parent, value), parent
        view.storage.writes += 1
        view.value, view.writes = value, view.storage.writes
        if value.varies:
            self.earlier[storage_of(target)] = target

    def _written_back(self, view: _View, parent: _View, value: Value) -> Value:
        if view.operation is None:
            return value
        if view.operation == RESHAPE:
            return self._derive(RESHAPE, (value, [*parent.value.shape]), parent.value)
        if view.operation == PERMUTE:
            inverse = sorted(range(len(value.shape)), key=view.args[0].__getitem__)
            return self._derive(PERMUTE, (value, inverse), parent.value)
        if view.operation not in _WRITTEN_BACK:
            raise CaptureError(f"it writes through {view.operation}")
        before = self._current(parent)
        return self._derive(_WRITTEN_BACK[view.operation], (before, value, *view.args), before)

    def _current(self, view: _View) -> Value:
        if view.parent is not None and view.writes != view.storage.writes:
            value = self._current(view.parent)
            if view.operation:
                value = self._derive(view.operation, (value, *view.args), view.value)
            view.value, view.writes = value, view.storage.writes
        return view.value

    def _bind(self, tensor: Tensor, view: _View) -> None:
        place = place_of(tensor)
        self._by_place[place] = self._by_object[id(tensor), place] = view
        self._alive += [tensor, tensor.detach()]  # `tensor.data = ...` would free the first's
        if view.value.varies:
            self.earlier[place[0]] = self._alive[-1]

    def _find(self, tensor: Tensor) -> _View:
        place = place_of(tensor)
        if view := self._by_object.get((id(tensor), place)) or self._by_place.get(place):
            return view
        if self.is_computed(tensor):
            raise CaptureError("it makes a view behind torch's back")
        if place[0] in self.earlier:
            raise InconstantError("it uses a tensor that it kept from an earlier call")
        self.constant(tensor, outside=True)
        return self._by_place[place]
