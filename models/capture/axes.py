"""Along which axes an operation works element by element, written as in `einsum`.

Each axis of each operand and result gets a label. Where a result has an operand's label, its slice
i along that axis depends on that operand's slice i alone (or its only slice, if it broadcasts), and
in the same way for every i. An operand's label that no result has is mixed or picked from.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from bpverify.models.capture.graph import ATTENTION, RECURRENT, Step, Value, kernel

Labels = tuple[Hashable, ...]


@dataclass(frozen=True, slots=True)
class Axis:
    """Where an index such as the row lies in a tensor: in `dim`, with `inner` entries for each."""

    dim: int
    inner: int = 1

    def reshaped(self, length: int, before: Sequence[int], after: Sequence[int]) -> Axis | None:
        """Where it lies after a reshape. None if that spreads it over several axes."""
        stride = self.inner * math.prod(before[self.dim + 1 :])
        for dim, size in enumerate(after):
            below = math.prod(after[dim + 1 :])
            if below and stride % below == 0 and size % (stride // below * length) == 0:
                return Axis(dim, stride // below)
        return None


@dataclass(frozen=True, slots=True)
class Wiring:
    """Labels for each of a step's `operands`, and for each of its results."""

    operands: Sequence[Labels]
    results: Sequence[Labels]


def _names(text: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in text.split())


_ELEMENTWISE = _names("where masked_fill _to_copy expand gelu hardtanh hardswish floor_divide rsub")
_ELEMENTWISE |= _names(
    "leaky_relu log_sigmoid log_sigmoid_forward _prelu_kernel threshold softplus elu celu"
)
REDUCTIONS = _names(
    """sum mean prod var std var_mean std_mean amax amin aminmax max min argmax argmin any all
    logsumexp linalg_vector_norm median nansum count_nonzero"""
)
SCANS = _names("softmax _softmax log_softmax _log_softmax cumsum cumprod cummax logcumsumexp")
_ALONG_DIM = REDUCTIONS | SCANS | _names("slice select slice_scatter cat flip roll sort topk glu")
_ALONG_DIM |= _names("gather scatter scatter_add scatter_reduce")
PRODUCTS = _names("matmul mm bmm mv dot linear addmm baddbmm einsum")


def is_elementwise(step: Step) -> bool:
    """Whether each element of the result comes from the same place in the broadcast operands."""
    return step.name in _ELEMENTWISE or torch.Tag.pointwise in kernel(step.operation).tags


def wiring(step: Step) -> Wiring | None:
    """None for an operation whose axes are not known."""
    if is_elementwise(step):
        return Wiring([*map(_aligned, step.operands)], [*map(_aligned, step.results)])
    if step.name in _ALONG_DIM:
        dims = step.named.get("dim", step.named.get("dims"))
        every = range(len(step.operands[0].shape))
        return _along(step, [dims] if isinstance(dims, int) else dims or every)
    rule = _RULES.get(step.name)
    return rule(step) if rule else None


def _aligned(value: Value) -> Labels:
    """As broadcasting aligns them, from the last."""
    return tuple(range(-len(value.shape), 0))


def _own(kind: str, count: int) -> Labels:
    return tuple((kind, k) for k in range(count))


def _along(step: Step, dims: Iterable[int], others: Sequence[Labels] | None = None) -> Wiring:
    """An operation on `dims`, which its results may drop. By default all operands are alike."""
    ndim = max(len(each.shape) for each in step.operands[: 1 if others is not None else None])
    touched = {dim % max(ndim, 1) for dim in dims}

    def labels(value: Value, side: str) -> Labels:
        if len(value.shape) == ndim:
            return tuple((side, dim) if dim in touched else dim for dim in range(ndim))
        kept = tuple(dim for dim in range(ndim) if dim not in touched)
        return kept if len(kept) == len(value.shape) else _own(side, len(value.shape))

    operands = [labels(each, "in") for each in step.operands]
    results = [labels(each, "out") for each in step.results]
    return Wiring(operands if others is None else [operands[0], *others], results)


def _with_parameters(step: Step, dims: Iterable[int]) -> Wiring:
    return _along(step, dims, [_own("parameter", len(each.shape)) for each in step.operands[1:]])


def _product(step: Step) -> Wiring:
    biased, linear = step.name in ("aten.addmm", "aten.baddbmm"), step.name == "aten.linear"
    a, b = step.operands[biased:][:2]
    rows, columns = ("row",) * (len(a.shape) > 1), ("column",) * (len(b.shape) > 1)
    left, right = (tuple(range(2 - len(each.shape), 0)) for each in (a, b))
    result = (*max(left, right, key=len), *rows, *columns)
    pair = [(*left, *rows, "sum"), (*right, *((*columns, "sum") if linear else ("sum", *columns)))]
    bias = [
        result[len(result) - len(each.shape) :]
        for each in (step.operands[:1] if biased else step.operands[2:])
    ]
    return Wiring([*bias, *pair] if biased else [*pair, *bias], [result])


def _einsum(step: Step) -> Wiring | None:
    left, arrow, right = step.args[0].replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))

    def labels(text: str, value: Value) -> Labels:
        before, _, after = text.partition("...")
        return (*before, *range(len(before + after) - len(value.shape), 0), *after)

    operands = [*map(labels, left.split(","), step.operands)]
    if any(len({*each}) < len(each) for each in operands):
        return None
    return Wiring(operands, [labels(right, step.results[0])])


def _attention(step: Step) -> Wiring:
    def labels(value: Value, *last: str) -> Labels:
        batch: list[Hashable] = [*range(2 - len(value.shape), 0)]
        if step.named["enable_gqa"] and last[0] == "key":
            batch[-1] = "group"
        return (*batch, *last)[len(batch) + 2 - len(value.shape) :]

    # Under is_causal, each query is treated in its own way.
    roles = (("query", "sum"), ("key", "sum"), ("key", "value"), ("query", "key"))
    query = "causal query" if step.named["is_causal"] else "query"
    operands = [labels(each, *role) for each, role in zip(step.operands, roles, strict=False)]
    return Wiring(operands, [labels(step.results[0], query, "value")])


def indexed(step: Step) -> tuple[Labels, list[Labels], Labels]:
    """Labels for a tensor, for its indices, and for what they pick."""
    x, own = step.operands[0], list[Hashable]()
    indices = [each for each in step.args[1] if each is not None]
    for index in step.args[1]:
        is_mask = index is not None and index.dtype.itemsize == 1
        for _ in index.shape if is_mask else [None]:
            own.append(len(own) if index is None else ("picked", len(own)))
    own += range(len(own), len(x.shape))
    labels = [
        _own("mask", len(each.shape))
        if each.dtype.itemsize == 1
        else tuple(("index", k) for k in _aligned(each))
        for each in indices
    ]
    rank = max(1 if each.dtype.itemsize == 1 else len(each.shape) for each in indices)
    picked = [dim for dim, label in enumerate(own) if label != dim]
    place = picked[0] if picked and picked[-1] - picked[0] < len(picked) else 0
    kept = [label for dim, label in enumerate(own) if label == dim]
    new = (("index", k) for k in range(-rank, 0))
    return tuple(own), labels, (*kept[:place], *new, *kept[place:])


def _index(step: Step) -> Wiring:
    own, indices, picked = indexed(step)
    if step.name == "aten.index":
        return Wiring([own, *indices], [picked])
    written = picked[len(picked) - len(step.operands[-1].shape) :]
    result = tuple(label if label == dim else ("out", dim) for dim, label in enumerate(own))
    return Wiring([own, *indices, written], [result])


def _index_select(step: Step) -> Wiring:
    x, index = step.operands
    dim = step.named["dim"] % max(len(x.shape), 1)
    own = tuple(range(len(x.shape)))
    result = tuple("index" if each == dim else each for each in own)
    return Wiring([own, ("index",) * len(index.shape)], [result])


def _index_add(step: Step) -> Wiring:
    found = _along(step, [step.named["dim"]])
    index = _own("index", len(step.operands[1].shape))
    return Wiring([found.operands[0], index, *found.operands[2:]], found.results)


def _stack(step: Step) -> Wiring:
    own = tuple(range(len(step.operands[0].shape)))
    dim = step.named["dim"] % (len(own) + 1)
    return Wiring([own] * len(step.operands), [(*own[:dim], "new", *own[dim:])])


def _repeat(step: Step) -> Wiring:
    repeats, own = step.args[1], _aligned(step.operands[0])
    result = (k if n == 1 else ("out", k) for k, n in enumerate(repeats, -len(repeats)))
    return Wiring([own], [tuple(result)])


def _diagonal(step: Step) -> Wiring:
    own = tuple(range(len(step.operands[0].shape)))
    dims = {step.named[name] % len(own) for name in ("dim1", "dim2")}
    return Wiring([own], [(*(dim for dim in own if dim not in dims), "diagonal")])


def _recurrent(step: Step) -> Wiring | None:
    if "input" not in step.named:
        return None
    order = 1 if step.named["batch_first"] else -1
    states = len(step.results) - 1
    hidden: list[Labels] = [("layer", "batch", "state")] * states
    weights = [_own("parameter", len(each.shape)) for each in step.operands[1 + states :]]
    last: list[Labels] = [("new layer", "batch", "new state")] * states
    return Wiring(
        [(*("batch", "time")[::order], "in"), *hidden, *weights],
        [(*("batch", "later time")[::order], "out"), *last],
    )


def _batch_norm(step: Step) -> Wiring:
    every = range(len(step.operands[0].shape))
    return _with_parameters(step, every if step.named["training"] else [1])


def _norm(step: Step) -> Wiring:
    return _with_parameters(step, range(-len(step.named["normalized_shape"]), 0))


def _pad(step: Step) -> Wiring:
    return _along(step, [-1 - k // 2 for k, amount in enumerate(step.args[1]) if amount])


def _looked_up(step: Step) -> Wiring:
    own = _aligned(step.operands[-1])
    return Wiring([*[("row", "column")] * (len(step.operands) - 1), own], [(*own, "column")])


def _permute(step: Step) -> Wiring:
    return Wiring([tuple(sorted(step.args[1]))], [tuple(step.args[1])])


_RULES: dict[str, Callable[[Step], Any]] = {
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys(RECURRENT, _recurrent),
    **dict.fromkeys(_names("layer_norm rms_norm"), _norm),
    **dict.fromkeys(_names("embedding one_hot"), _looked_up),
    **dict.fromkeys(_names("index index_put"), _index),
    **dict.fromkeys(_names("index_add index_copy index_fill"), _index_add),
    **dict.fromkeys(_names("tril triu"), lambda step: _along(step, [-2, -1])),
    ATTENTION: _attention,
    "aten.batch_norm": _batch_norm,
    "aten.constant_pad_nd": _pad,
    "aten.convolution": lambda step: _with_parameters(step, range(1, len(step.results[0].shape))),
    "aten.diagonal": _diagonal,
    "aten.einsum": _einsum,
    "aten.index_select": _index_select,
    "aten.permute": _permute,
    "aten.repeat": _repeat,
    "aten.select_scatter": lambda step: _along(step, [step.named["dim"]]),
    "aten.stack": _stack,
}

WHOLE = RECURRENT | _names(
    """linear matmul einsum layer_norm rms_norm batch_norm softmax log_softmax var std one_hot
    scaled_dot_product_attention"""
)
"""Composite operations that are kept whole, since how torch opens them depends on their sizes."""
