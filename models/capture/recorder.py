"""Writes down what a real, eager run dispatches.

Operations that torch runs as other operations are opened, by torch's own kernels. Those that only
rearrange are written in a few standard forms, and a write in place becomes a new value.
"""

import math
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import torch
from torch import Tensor

from bpverify.models.capture.fused import FUSED
from bpverify.models.capture.graph import (
    EXPAND,
    FULL,
    PERMUTE,
    RESHAPE,
    SELECT,
    SLICE,
    CaptureError,
    Graph,
    InconstantError,
    Step,
    Value,
    kernel,
    leaves,
    substituted,
)
from bpverify.models.capture.memory import Memory, storage_of
from bpverify.models.capture.modes import COMPOSITE, ThreadMode

aten = torch.ops.aten

_SAME_ORDER = frozenset(
    f"aten.{name}"
    for name in """
        view _unsafe_view _reshape_alias squeeze unsqueeze alias detach clone lift_fresh_copy
    """.split()  # noqa: SIM905
)
_FILLED_WITH: dict[str, float | None] = {
    **{f"aten.{name}": 0 for name in ("zeros", "zeros_like", "new_zeros", "zero")},
    **{f"aten.{name}": 1 for name in ("ones", "ones_like", "new_ones")},
    **{f"aten.{name}": None for name in ("full", "full_like", "new_full", "scalar_tensor")},
    # Memory that nobody wrote may hold anything, so it must not reach the output.
    **{f"aten.{name}": math.nan for name in ("empty", "empty_like", "new_empty", "empty_strided")},
}
_PARTS = frozenset(
    f"aten.{name}" for name in ("slice", "split", "split_with_sizes", "unsafe_split", "unbind")
)
_TO_THE_END = 2**62
_SHOWS_NUMBERS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


@cache
def _is_composite(func: Any) -> bool:
    name = func.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, COMPOSITE)
        and not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")
    )


@cache
def _names(func: Any) -> tuple[str, str]:
    return str(func), str(func.overloadpacket)


class Recorder(ThreadMode):
    """Composite operations named in `whole` are not opened. `on_use` sees each step's tensors."""

    def __init__(self, inputs: list[Tensor], whole: Collection[str], memory: Memory) -> None:
        super().__init__()
        self.memory, self.whole = memory, whole
        self.inputs = tuple(Value(tuple(each.shape), each.dtype, varies=True) for each in inputs)
        self.reads: list[Value] = []
        self.failure: CaptureError | None = None  # kept, since the module may catch it
        self.on_use: Callable[[str, list[Tensor]], None] = lambda name, tensors: None
        for tensor, value in zip(inputs, self.inputs, strict=True):
            memory.own(tensor, value)

    def graph(self, output: Tensor) -> Graph:
        """The run that gave `output`."""
        if self.failure:
            raise self.failure
        result = self.memory.value_of(output)
        return Graph(
            inputs=self.inputs,
            known=self.memory.known,
            steps=tuple(self.memory.steps),
            output=result,
            reads=tuple(self.reads),
        )

    def read(self, tensors: Any) -> None:
        """Python has seen the numbers in these."""
        self.reads += map(self.memory.value_of, leaves(tensors, Tensor))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._dispatch(func, args, kwargs or {})
        except CaptureError as error:
            self.failure = self.failure or error
            raise

    def _dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operation, name = _names(func)
        if name in FUSED:
            return self._unfuse(func, FUSED[name], args, kwargs)
        if func._schema.is_mutable:
            return self._write(func, args, kwargs)
        if name not in self.whole and _is_composite(func):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        result = func(*args, **kwargs)
        if name == "aten.lift_fresh":
            if not self.memory.has_seen(result):
                self.memory.constant(result, outside=False)
            return result
        if name not in ("aten.detach", "aten.alias"):
            self.on_use(name, [*leaves((args, kwargs), Tensor)])
        if name in _FILLED_WITH:
            self._fill(name, Step(operation, args, kwargs, ()).named, result)
        elif not self._rearrange(operation, name, args, kwargs, result):
            self._compute(func, args, kwargs, result)
        return result

    def _unfuse(self, func: Any, plain: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A folded graph takes its constants as they were computed, so those are the kernel's."""
        with self:
            result = plain(*args, **kwargs)
        if isinstance(result, Tensor) and not (value := self.memory.value_of(result)).varies:
            self.memory.known[value] = result.copy_(func(*args, **kwargs)).clone()
        return result

    def _fill(self, name: str, named: dict[str, Any], result: Tensor) -> None:
        fill = _FILLED_WITH[name]
        if fill is None:
            fill = named["fill_value" if "fill_value" in named else "s"]
        elif math.isnan(fill):
            if not result.is_floating_point():
                fill = True if result.dtype == torch.bool else torch.iinfo(result.dtype).max
            result.fill_(fill)
        (value,) = self.memory.emit(
            FULL, ([*result.shape], fill), {"dtype": result.dtype}, [result]
        )
        self.memory.own(result, value)

    def _rearrange(self, operation: str, name: str, args: Any, kwargs: Any, result: Any) -> bool:
        """Record a view or a plain copy in its standard form. False for any other operation."""
        x, view = args[0] if args else None, self.memory.view
        if not isinstance(x, Tensor) or operation == "aten.view.dtype":
            return False
        unchanged = name == "aten._to_copy" and (result.dtype, result.device) == (x.dtype, x.device)
        if name in _SAME_ORDER or unchanged or name == "aten.expand":
            kind = RESHAPE if result.numel() == x.numel() else EXPAND
            view(result, x, None if result.shape == x.shape else kind, ([*result.shape],))
            return True
        if name in ("aten.t", "aten.transpose", "aten.permute"):
            order = [*range(x.ndim)]
            if name == "aten.permute":
                order = [each % x.ndim for each in args[1]]
            elif x.ndim > 1:
                first, second = args[1:] or (0, 1)
                order[first], order[second] = order[second], order[first]
            view(result, x, PERMUTE, (order,))
            return True
        if name not in _PARTS:
            return False
        named = Step(operation, args, kwargs, ()).named
        dim, start = named["dim"] % x.ndim, 0
        if name == "aten.slice":
            start, end, step = named["start"] or 0, named["end"], named["step"]
            everything = (start, step) == (0, 1) and (end is None or end >= _TO_THE_END)
            view(result, x, None if everything else SLICE, (dim, start, end, step))
            return True
        for index, part in enumerate(result):
            if name == "aten.unbind":
                view(part, x, SELECT, (dim, index))
            else:
                view(part, x, SLICE, (dim, start, start := start + part.shape[dim], 1))
        return True

    def _compute(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        operation, name = _names(func)
        memory, results = self.memory, [*leaves(result, Tensor)]
        if name == "aten.index":  # only a mask decides the result's shape
            self.read([each for each in leaves(args[1], Tensor) if each.element_size() == 1])
        elif name == "aten.one_hot":
            self.read(args[:1] if len(args) < 2 or args[1] < 0 else ())
        elif not results or not _SHOWS_NUMBERS.isdisjoint(func.tags):
            self.read((args, kwargs))
        on_values, by_name = substituted((args, kwargs), Tensor, memory.value_of)
        if any(map(memory.has_seen, results)):
            if len(results) > 1 or kwargs or [*leaves(args[1:], Tensor)]:
                raise CaptureError(f"the results of {name} share memory with its arguments")
            return memory.view(result, args[0], operation, args[1:])
        values = memory.emit(operation, on_values, by_name, results) if results else ()
        for tensor, value in zip(results, values, strict=True):
            memory.own(tensor, value)
        return None

    def _write(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run the operation's functional twin, and copy its result to where it belongs."""
        name = _names(func)[1]
        if torch.Tag.nondeterministic_seeded in func.tags and "out" not in kwargs:
            raise InconstantError(f"it draws random numbers, in {name}")
        written = [a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write]
        options = {key: each for key, each in kwargs.items() if key != "out"}
        target = kwargs["out"] if written == ["out"] else args[0]
        twin = getattr(aten, name.removeprefix("aten.").removesuffix("_"), None)
        if written not in (["self"], ["out"]) or twin is None or not isinstance(target, Tensor):
            raise CaptureError(f"it writes in place with {name}")
        if torch.Tag.inplace_view in func.tags:
            return self._turn_in_place(func, twin, args, options)
        if any(_overlap(target, each) for each in leaves((args, options), Tensor)):
            raise CaptureError(f"{name} writes over numbers that it has yet to read")
        with self:
            if name in ("aten.fill_", "aten.copy_") and not isinstance(args[1], Tensor):
                new = torch.full_like(target, args[1])
            elif name in ("aten.fill_", "aten.copy_"):
                new = args[1].expand_as(target)
            else:
                new = twin(*args, **options)
            new = new.to(target.dtype)
        if new.shape != target.shape:
            raise CaptureError(f"{name} resizes a tensor")
        self.memory.write(target, self.memory.value_of(new))
        return target.copy_(new)

    def _turn_in_place(self, func: Any, twin: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """As `squeeze_` does. The tensor is then found by its place, which the twin's view has."""
        if str(twin) not in {*_SAME_ORDER, "aten.t", "aten.transpose"}:
            raise CaptureError(f"it changes a tensor's memory with {func.overloadpacket}")
        with self:
            twin(*args, **kwargs)
        return func(*args, **kwargs)


def _overlap(target: Tensor, operand: Tensor) -> bool:
    """Whether they share some numbers without being the same, where a kernel's order decides."""
    if storage_of(target) != storage_of(operand) or target.is_set_to(operand):
        return False
    cells = torch.arange(target.untyped_storage().nbytes() // target.element_size())
    first, second = (
        kernel("aten.as_strided.default")(cells, each.shape, each.stride(), each.storage_offset())
        for each in (target, operand)
    )
    return bool(torch.isin(first.flatten(), second.flatten()).any())
