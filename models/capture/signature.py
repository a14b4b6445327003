"""A hash of the expression that a graph computes for one row, to compare runs by structure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bpverify.core.resumable import fingerprint
from bpverify.models.capture.axes import Axis, is_elementwise
from bpverify.models.capture.graph import (
    ATTENTION,
    EXPAND,
    RESHAPE,
    Graph,
    Step,
    Value,
    substituted,
)
from bpverify.models.capture.memory import place_of


def first_row(tensor: Tensor, axis: Axis | None, rows: int) -> Tensor:
    """The tensor as a batch of one would have it."""
    if axis is None:
        return tensor
    spread = tensor.unflatten(axis.dim, (-1, rows, axis.inner))
    row: Tensor = spread.narrow(axis.dim + 1, 0, 1).flatten(axis.dim, axis.dim + 2)
    return row


def content(tensor: Tensor) -> str:
    """A hash of a tensor's type and numbers."""
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().flatten()
    dense = flat.clone(memory_format=torch.contiguous_format)
    return fingerprint(tensor.dtype, dense.view(torch.uint8).numpy().tobytes())


def _collapsed(tensor: Tensor) -> Tensor:
    """The least tensor that broadcasts to this one."""
    for dim, size in enumerate(tensor.shape):
        if size > 1 and bool((tensor == (first := tensor.narrow(dim, 0, 1))).all()):
            tensor = first
    return tensor


def _stripped(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[next((dim for dim, size in enumerate(shape) if size != 1), len(shape)) :]


@dataclass
class Signer:
    """Signs the graphs of one module, and hashes each weight once."""

    _contents: dict[Any, tuple[Any, Tensor]] = field(default_factory=dict)

    def signature(self, graph: Graph, axes: Mapping[Value, Axis], rows: int) -> str:
        """Equal signatures mean the same operations on the same numbers, whatever the layout."""
        names = {value: f"input {k}" for k, value in enumerate(graph.inputs)}

        def shape(value: Value) -> tuple[int, ...]:
            dim = axes[value].dim if value in axes else None
            return tuple(n // rows if k == dim else n for k, n in enumerate(value.shape))

        def operand(value: Value, broadcast: bool) -> Any:
            if value.varies:
                return names[value], _stripped(shape(value)) if broadcast else shape(value)
            return self._constant(first_row(graph.known[value], axes.get(value), rows), broadcast)

        for step in graph.folded().steps:
            x, y = step.operands[0], step.results[0]
            if step.operation in (RESHAPE, EXPAND) and math.prod(shape(x)) == math.prod(shape(y)):
                names[y] = names[x]
                continue
            elementwise = is_elementwise(step)
            named = {
                key: substituted(each, Value, partial(operand, broadcast=_broadcasts(step, key)))
                for key, each in step.named.items()
                if key not in ("size", "memory_format", "cudnn_enable")
            }
            if step.name == ATTENTION and named["is_causal"] and named["attn_mask"] is None:
                hidden = torch.full((x.shape[-2], step.operands[1].shape[-2]), -math.inf).triu(1)
                mask = self._constant(hidden.to(x.dtype), broadcast=True)
                named |= {"is_causal": False, "attn_mask": mask}
            for k, each in enumerate(step.results):
                size = _stripped(shape(each)) if elementwise else shape(each)
                names[each] = fingerprint((step.operation, named, k, size, each.dtype))
        return fingerprint(operand(graph.output, broadcast=False))

    def _constant(self, tensor: Tensor, broadcast: bool) -> Any:
        key = place_of(tensor), broadcast
        if key not in self._contents:
            least = _collapsed(tensor) if broadcast else tensor
            size = _stripped(tuple(least.shape)) if broadcast else tuple(least.shape)
            self._contents[key] = (content(least), size), tensor  # it keeps its address
        return self._contents[key][0]


def _broadcasts(step: Step, argument: str) -> bool:
    others = (ATTENTION, "attn_mask"), ("aten.baddbmm", "self"), ("aten.index_put", "values")
    return is_elementwise(step) or (step.name, argument) in others
