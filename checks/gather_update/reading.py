"""Reads a gather-update layer from a module's captured graph, with that graph's own rounding.

Each step is run on descriptions of its elements, which hold for every wiring at once. No name or
map is trusted: a step that a layer does not have ends the reading.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import unit_roundoff
from bpverify.checks.gather_update.affine import (
    OWN,
    Affine,
    Columns,
    UnlikeError,
    each_field,
    require,
)
from bpverify.checks.gather_update.layouts import along, contracted, shape_of
from bpverify.checks.gather_update.stages import Reading, Scores, Shares, Stages
from bpverify.checks.modules.bound import check_precision, sampler
from bpverify.checks.modules.movement import MOVES, with_numbers
from bpverify.core.deadline import Deadline
from bpverify.models.capture.axes import PRODUCTS, wiring
from bpverify.models.capture.capture import capture
from bpverify.models.capture.graph import ATTENTION, Step, Value, kernel, substituted
from bpverify.models.tasks.task_model import TaskModel

_KEPT_WHOLE = ("aten.logit", "aten.log1p")


class _Pointers(NamedTuple):
    slot: Tensor
    token: Tensor


def _around_affine(name: str) -> Any:
    """A type for a function of affine values, with their fields and the limit of any clamp."""
    return NamedTuple(name, [(field, Tensor) for field in (*Affine._fields, "clamp")])


_Clamped, _MinusClamped = _around_affine("_Clamped"), _around_affine("_MinusClamped")
_Exponential, _Sigmoid = _around_affine("_Exponential"), _around_affine("_Sigmoid")


def _wrapped(kind: Any, x: Affine, clamp: Tensor | float = 0.0) -> Any:
    return kind(*x, torch.zeros_like(x.error) + clamp)


def _inner(x: Any) -> Affine:
    return Affine(*x[:-1])


def read_layer(model: TaskModel, tokens: int, deadline: Deadline) -> Reading:
    """Raises CaptureError, UnsupportedError, UnlikeError or TimeoutError."""
    check_precision(model)
    sample = sampler(model.task.domain, model.dtype)
    graph = capture(model.untouched(), sample, _KEPT_WHOLE, deadline).single.folded()
    reader = _Reader(Stages(Columns(tokens, model.dtype)), {**graph.known})
    values = reader.values
    values.update(zip(graph.inputs, reader.inputs(), strict=True))
    for step in graph.steps:
        deadline.check()
        result = step.results[0]
        require(len(step.results) == 1, f"it uses {step.name}")
        require(result.dtype in (model.dtype, torch.long), f"it uses {step.name} in {result.dtype}")
        made = reader.run(step, substituted(step.named, Value, values.__getitem__))
        values[result] = each_field(made, lambda each, shape=result.shape: each.reshape(shape))  # type: ignore[misc]
    output = values[graph.output]
    require(isinstance(output, _Sigmoid), "it does not end in a sigmoid of log-odds")
    return reader.stages.reading(each_field(_inner(output), torch.flatten))


class _Reader:
    def __init__(self, stages: Stages, values: dict[Value, Any]) -> None:
        self.stages, self.columns, self.values = stages, stages.columns, values

    def inputs(self) -> tuple[Affine, _Pointers]:
        """A belief is rounded to the model's type."""
        columns, token = self.columns, torch.arange(self.columns.tokens)[None]
        new = columns.blank(1)
        new[0, OWN, 0] = 1
        zero = Affine.of(torch.zeros(token.shape))
        beliefs = zero._replace(column=zero.column + columns.appended(new), token=token)
        beliefs = beliefs._replace(error=zero.error + unit_roundoff(columns.dtype))
        place = torch.arange(2 * columns.tokens)[None]
        return beliefs, _Pointers(place % 2, place // 2)

    def run(self, step: Step, named: dict[str, Any]) -> Any:
        name, (x, *rest) = step.name.removeprefix("aten."), named.values()
        if name == "_to_copy" and isinstance(x, Affine) and step.results[0].dtype.is_floating_point:
            return x  # only one-hot pointers are of another type
        if (looked_up := self._looked_up(name, x, named)) is not None:
            return looked_up
        if step.name in MOVES and not named.get("accumulate"):
            return self._moved(step)
        require(step.results[0].dtype.is_floating_point, f"it uses {step.name} on its pointers")
        if step.name in PRODUCTS:
            return self._product(step, named)
        if step.name == ATTENTION:
            return self._attention(named)
        if name in ("softmax", "_softmax") and isinstance(x, Scores):
            return along(x, named["dim"], self.stages.softmax)
        if name in ("sum", "mean") and isinstance(x, Affine) and len(named.get("dim") or ()) == 1:
            ones = torch.ones(x.token.shape[named["dim"][0]], 1, dtype=torch.float64)
            weights = ones / len(ones) if name == "mean" else ones
            return along(x, named["dim"][0], lambda rows: self.columns.mapped(rows, weights, 2))
        result = self._arithmetic(name, x, rest) or self._readout(name, x, rest)
        require(result is not None, f"it uses {step.name} where a layer does not")
        return result

    def _looked_up(self, name: str, x: Any, named: dict[str, Any]) -> Affine | None:
        """A row of a table for each pointer, which is exact."""
        index: Any = named.get("indices", named.get("index"))
        index = index[0] if name == "index" and len(index) == 1 else index
        tokens = self.columns.tokens
        if name == "one_hot" and isinstance(x, _Pointers) and named["num_classes"] >= tokens:
            x, index = torch.eye(tokens, named["num_classes"]), x
        elif name not in ("embedding", "index", "index_select") or named.get("dim", 0):
            return None
        if not isinstance(x, Tensor) or not isinstance(index, _Pointers):
            return None
        require(
            len(x) >= tokens and x.is_floating_point(), "it looks a pointer up in a short table"
        )
        rows = x[:tokens].reshape(tokens, -1).T.double()
        new = self.columns.blank(2 * len(rows)).unflatten(0, (2, -1))
        for slot in range(2):
            new[slot, :, OWN, 1 + tokens * (1 + slot) : 1 + tokens * (2 + slot)] = rows
        column = self.columns.appended(new.flatten(0, 1)).view(2, -1)[index.slot]
        token = index.token[..., None].expand_as(column)
        return Affine.of(torch.zeros(column.shape))._replace(column=column, token=token)

    def _moved(self, step: Step) -> Any:
        """As in `movement.py`. The elements must be of one kind, and the indices constant."""
        sources: list[Any] = [Affine.of(torch.zeros(1))]

        def numbered(given: Any) -> Any:
            if not isinstance(given, Value | Tensor):
                return given
            x = self.values[given] if isinstance(given, Value) else given
            start = sum(each[0].numel() for each in sources)
            sources.append(Affine.of(x) if isinstance(x, Tensor) else x)
            return torch.arange(start, start + shape_of(x).numel()).double().view(shape_of(x))

        def selector(value: Value) -> Any:
            require(isinstance(self.values[value], Tensor), "it gathers by a pointer")
            return self.values[value]

        arguments = substituted(with_numbers(step.name, step.args, numbered), Value, selector)
        plan = kernel(step.operation)(*arguments, **step.kwargs).long()
        if plan.numel() and plan.min() > 0:
            sources, plan = sources[1:], plan - 1
        require(len({*map(type, sources)}) == 1, f"{step.name} joins unlike things")
        fields = (
            torch.cat([each.flatten() for each in parts]) for parts in zip(*sources, strict=True)
        )
        return type(sources[0])(*(each[plan] for each in fields))

    def _product(self, step: Step, named: dict[str, Any]) -> Any:
        wired, biased = wiring(step), step.name in ("aten.addmm", "aten.baddbmm")
        operands = (
            named["tensors"] if "tensors" in named else [*named.values()][: len(step.operands)]
        )
        plain = named.get("alpha", 1) == 1 == named.get("beta", 1)
        require(plain and wired is not None, f"it uses {step.name} with options")
        assert wired is not None
        pairs = [*zip(operands, wired.operands, strict=True)]
        has_bias = len(pairs) == 3 and step.name != "aten.einsum"
        bias = pairs.pop(0 if biased else 2)[0] if has_bias else None
        require(len(pairs) == 2, "it multiplies more than two tensors at once")
        result = contracted(pairs[0], pairs[1], wired.results[0], self._matrices)
        if bias is None:
            return result
        require(isinstance(result, Affine), "it adds a bias to its scores")
        result = each_field(result, lambda each: each.reshape(step.results[0].shape))
        # The bias may be any term of the sum, and so be rounded as often as the others are.
        bias, length = _affine(bias), shape_of(pairs[0][0])[-1]
        bias = bias._replace(
            error=bias.error + self.columns.rounding(length) * self.columns.size(bias)
        )
        return self.columns.combined([(result, 1.0), (bias, 1.0)], 1)

    def _matrices(self, a: Any, b: Any) -> Any:
        """a [row, k] times b [column, k]."""
        if isinstance(b, Shares) or isinstance(a, Tensor):
            require(
                not isinstance(a, Shares) and not isinstance(b, Tensor),
                "it multiplies two attentions",
            )
            return each_field(self._matrices(b, a), torch.t)
        if isinstance(a, Affine) and isinstance(b, Tensor):
            return self.columns.mapped(a, b.T, 1)
        if isinstance(a, Affine) and isinstance(b, Affine):
            return self.stages.scores(a, b)
        require(
            isinstance(a, Shares) and isinstance(b, Affine | Tensor), "a product is not a layer's"
        )
        return self.stages.attended(a, each_field(_affine(b), torch.t))

    def _attention(self, named: dict[str, Any]) -> Any:
        query, key, value = (_affine(named[each]) for each in ("query", "key", "value"))
        options = (named[each] for each in ("dropout_p", "is_causal", "enable_gqa"))
        require(named["attn_mask"] is None and not any(options), "its attention has a mask")

        def labels(x: Any, *last: str) -> tuple[Hashable, ...]:
            return (*range(2 - len(shape_of(x)), 0), *last)

        widest = max(query, key, value, key=lambda each: len(shape_of(each)))
        pair = (query, labels(query, "query", "k")), (key, labels(key, "key", "k"))
        scores = contracted(*pair, labels(widest, "query", "key"), self._matrices)
        scale = shape_of(query)[-1] ** -0.5 if named["scale"] is None else named["scale"]
        scores = self.stages.scaled(scores, torch.tensor(scale, dtype=torch.float64))
        shares = along(scores, -1, self.stages.softmax)
        pair = (shares, labels(shares, "query", "k")), (value, labels(value, "k", "value"))
        return contracted(*pair, labels(widest, "query", "value"), self._matrices)

    def _arithmetic(self, name: str, x: Any, rest: list[Any]) -> Any:
        """Sums, and constant factors. A scalar is rounded, and a quotient may be a product."""
        combined, other = self.columns.combined, rest[0] if rest else None
        if name == "mul" and isinstance(x, Tensor):
            x, other = other, x
        if name in ("mul", "div") and isinstance(other, Tensor | int | float) and not any(rest[1:]):
            factor = torch.as_tensor(other, dtype=torch.float64)
            require(name == "mul" or (factor.abs() > 2**-100), "it divides by nearly zero")
            factor = factor if name == "mul" else 1 / factor
            if isinstance(x, Scores):
                return self.stages.scaled(x, factor)
            return combined([(x, factor)], 3) if isinstance(x, Affine) else None
        if not all(isinstance(each, Affine | Tensor | int | float) for each in (x, *rest)):
            return None
        if name == "neg":
            return combined([(x, -1.0)], 0)
        if name not in ("add", "sub", "rsub"):
            return None
        a, b = map(_affine, (other, x) if name == "rsub" else (x, other))
        alpha = rest[1] if name == "add" else -rest[1]
        exact = abs(alpha) == 1 and not isinstance(other, int | float)
        return combined([(a, 1.0), (b, alpha)], 1 if exact else 4)

    def _readout(self, name: str, x: Any, rest: list[Any]) -> Any:
        """A clamp, log-odds in any of their usual spellings, and the sigmoid."""
        if name == "sigmoid" and isinstance(x, Affine):
            return _wrapped(_Sigmoid, x)
        if name in ("clamp", "hardtanh") and isinstance(x, Affine):
            return _wrapped(_Clamped, x, self._limit(*rest))
        if name == "logit" and rest[0] is not None:
            x = self._readout("clamp", x, [rest[0], 1 - rest[0]])
        if isinstance(x, _Clamped) and name == "neg":
            return _MinusClamped(*x)
        if isinstance(x, _Clamped) and name == "rsub" and _are_ones(rest):
            return self._complement(x)
        if name == "log1p" and isinstance(x, _MinusClamped | Affine):
            minus = isinstance(x, _MinusClamped)
            x = _Clamped(*x) if minus else self.columns.combined([(x, -1.0)], 0)
            return self._log(self._complement(x))
        if name == "log" and isinstance(x, _Exponential):
            return _inner(x)
        if not isinstance(x, Affine | _Clamped):
            return None
        if name == "log":
            return self._log(x)
        if name == "logit":
            return self._log_ratio(x, self._complement(x))
        if name == "div" and isinstance(rest[0], Affine | _Clamped) and not any(rest[1:]):
            return _wrapped(_Exponential, self._log_ratio(x, rest[0]))
        return None

    def _limit(self, low: Any, high: Any) -> float:
        """The bound allows a clamp's limits two roundings, of which the model takes one."""
        numbers = isinstance(low, int | float) and isinstance(high, int | float)
        even = numbers and abs(1 - low - high) <= unit_roundoff(self.columns.dtype) / 2
        require(even and 0 <= low < 0.25, "its clamp is not the same near 0 and near 1")
        return float(low)

    def _complement(self, x: Any) -> Any:
        if isinstance(x, _Clamped):
            return _wrapped(_Clamped, self._complement(_inner(x)), x.clamp)
        return self.columns.combined([(_affine(1), 1.0), (x, -1.0)], 1)

    def _log(self, x: Any) -> Affine:
        if isinstance(x, Affine):
            return self.stages.log(x, 0.0)
        require(x.clamp == x.clamp.max(), "its slots are not clamped alike")
        return self.stages.log(_inner(x), x.clamp.max().item())

    def _log_ratio(self, a: Any, b: Any) -> Affine:
        return self.columns.combined([(self._log(a), 1.0), (self._log(b), -1.0)], 2)


def _are_ones(values: Sequence[Any]) -> bool:
    return all(isinstance(each, int | float) and each == 1 for each in values)


def _affine(x: Any) -> Affine:
    if isinstance(x, Tensor | int | float):
        return Affine.of(torch.as_tensor(x, dtype=torch.float64))
    if not isinstance(x, Affine):
        raise UnlikeError("it goes on after its attention or its log-odds, as a layer does not")
    return x
