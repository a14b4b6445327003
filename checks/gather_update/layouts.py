"""Products and row functions on any axes, of plain tensors or of tuples of per-element fields."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from bpverify.checks.gather_update.affine import each_field, require


def shape_of(x: Any) -> torch.Size:
    """That of the model's tensor."""
    shape: torch.Size = (x if isinstance(x, Tensor) else x[0]).shape
    return shape


def _changed(x: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return change(x) if isinstance(x, Tensor) else each_field(x, change)


def along(x: Any, dim: int, function: Callable[[Any], Any]) -> Any:
    """A function of rows [row, element], along any axis."""
    others = shape_of(each_field(x, lambda each: each.movedim(dim, -1)))[:-1]
    rows = function(each_field(x, lambda each: each.movedim(dim, -1).reshape(others.numel(), -1)))
    return each_field(rows, lambda each: each.reshape(*others, -1).movedim(-1, dim))


def contracted(
    first: tuple[Any, Sequence[Hashable]],
    second: tuple[Any, Sequence[Hashable]],
    kept: Sequence[Hashable],
    matrices: Callable[[Any, Any], Any],
) -> Any:
    """An `einsum` of two operands with labelled axes, as products of matrices."""
    left, right = (
        {label: size for label, size in zip(labels, shape_of(x), strict=True) if size != 1}
        for x, labels in (first, second)
    )
    sizes = left | right
    batch, summed = (
        [k for k in left if k in right and (k in kept) == is_kept] for is_kept in (1, 0)
    )
    rows, columns = [k for k in left if k not in right], [k for k in right if k not in left]
    require({*rows, *columns} <= {*kept}, "a product also sums one operand alone")

    def stacked(x: Any, own: dict[Hashable, int], free: list[Hashable]) -> Any:
        order = [[*own].index(label) for label in (*batch, *free, *summed)]
        shape = [math.prod(sizes[label] for label in group) for group in (batch, free, summed)]
        return _changed(x, lambda each: each.reshape([*own.values()]).permute(order).reshape(shape))

    a, b = stacked(first[0], left, rows), stacked(second[0], right, columns)
    parts = [
        matrices(*(_changed(x, lambda each, k=k: each[k]) for x in (a, b)))  # type: ignore[misc]
        for k in range(shape_of(a)[0])
    ]
    labels = [*batch, *rows, *columns]
    order = [labels.index(label) for label in kept if label in sizes]
    shape = [sizes.get(label, 1) for label in kept]
    fields = (
        torch.stack(each).reshape([sizes[k] for k in labels]) for each in zip(*parts, strict=True)
    )
    return type(parts[0])(*(each.permute(order).reshape(shape) for each in fields))
