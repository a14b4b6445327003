"""A run of a module as plain data: steps that make new values, and never change one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any

import torch
from torch import Tensor

RESHAPE, PERMUTE, EXPAND = "aten.reshape.default", "aten.permute.default", "aten.expand.default"
SLICE, SELECT, FULL = "aten.slice.Tensor", "aten.select.int", "aten.full.default"
ATTENTION = "aten.scaled_dot_product_attention"
RECURRENT = frozenset(f"aten.{name}" for name in ("gru", "lstm", "rnn_tanh", "rnn_relu"))


class CaptureError(Exception):
    """No one graph is known to be what the module computes. The message is a clause on why."""


class InconstantError(CaptureError):
    """The module was seen to depend on more than its input: on chance, its past, or its batch."""


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A tensor of the graph. It `varies` if it was computed from an input."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    varies: bool


def leaves(tree: Any, kind: type | tuple[type, ...]) -> Iterator[Any]:
    """Each `kind` among an operation's arguments. Torch's pytrees take five times as long."""
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(each, kind)


def substituted(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """An operation's arguments, with each `kind` changed."""
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, dict):
        return {key: substituted(each, kind, change) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        items = [substituted(each, kind, change) for each in tree]
        return items if isinstance(tree, list) else tuple(items)
    return tree


@cache
def kernel(operation: str) -> Any:
    """Torch's operation of a name such as aten.add.Tensor."""
    return reduce(getattr, operation.split("."), torch.ops)


@cache
def _defaults(operation: str) -> dict[str, Any]:
    return {each.name: each.default_value for each in kernel(operation)._schema.arguments}


@dataclass(frozen=True, eq=False)
class Step:
    """One operation, with values in place of its tensors."""

    operation: str  # with its overload, such as aten.add.Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Value, ...]

    @cached_property
    def name(self) -> str:
        """The operation without its overload."""
        return self.operation.rpartition(".")[0]

    @cached_property
    def named(self) -> dict[str, Any]:
        """Every argument by name, in the order of the operation's signature."""
        defaults = _defaults(self.operation)
        return defaults | dict(zip(defaults, self.args, strict=False)) | self.kwargs

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The arguments that were not left to their defaults, positional ones first."""
        return (*[*self.named][: len(self.args)], *self.kwargs)

    @cached_property
    def operands(self) -> tuple[Value, ...]:
        """The tensors among `named`, in order."""
        return tuple(leaves(self.named, Value))

    @property
    def random(self) -> bool:
        """Whether it draws random numbers."""
        if self.name == ATTENTION:
            return bool(self.named["dropout_p"])
        if self.name in RECURRENT:
            return bool(self.named["dropout"] and self.named["train"])
        return torch.Tag.nondeterministic_seeded in kernel(self.operation).tags


@dataclass(frozen=True, kw_only=True)
class Graph:
    """`known` holds every value that does not vary: the weights, and what comes of them alone."""

    inputs: tuple[Value, ...]
    known: Mapping[Value, Tensor]
    steps: tuple[Step, ...]
    output: Value
    reads: tuple[Value, ...]  # whose numbers Python saw, and so could branch on

    def needed_for(self, *wanted: Value) -> Graph:
        """Without the steps and the constants that `wanted` does not come from."""
        needed, steps = set(wanted), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.results):
                needed.update(step.operands, step.results)
                steps.append(step)
        known = {value: each for value, each in self.known.items() if value in needed}
        return replace(self, known=known, steps=tuple(steps[::-1]))

    def folded(self) -> Graph:
        """The steps to the output that vary, with all others' results as constants."""
        varying = tuple(step for step in self.steps if any(each.varies for each in step.results))
        return replace(self, steps=varying).needed_for(self.output)
