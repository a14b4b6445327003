"""Turns each step of a captured graph into nodes of a circuit. A tensor becomes their numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from bpverify.checks.modules.message_rules import destinations
from bpverify.checks.modules.movement import MOVES, with_numbers
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.checks.rounds import circuit as nodes
from bpverify.checks.rounds.circuit import NODES, SLOT, Apply, Circuit, Normalised
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.models.capture.axes import PRODUCTS, is_elementwise, wiring
from bpverify.models.capture.graph import ATTENTION, Graph, Step, Value, kernel, substituted

_PRODUCTS_AT_ONCE = 50_000_000


class Lowering:
    """For a folded graph of one row. Raises UnsupportedError, or TimeoutError."""

    def __init__(self, graph: Graph, deadline: Deadline) -> None:
        self.graph, self.deadline = graph, deadline
        reals = graph.inputs[0]
        self.circuit = Circuit(reals.dtype)
        self.inputs = [self.circuit.node(nodes.INPUT) for _ in range(math.prod(reals.shape))]
        self._nodes = {reals: torch.tensor(self.inputs).view(reals.shape)}

    def nodes_of(self, value: Value) -> Tensor:
        """The node of each of its elements."""
        if value not in self._nodes:
            self._nodes[value] = self.circuit.numbers(self.graph.known[value])
        return self._nodes[value]

    def steps(self) -> Iterator[tuple[Value, int]]:
        """Lower the steps in turn, giving each result and the first node that its step made."""
        for step in self.graph.steps:
            self.deadline.check()
            first = len(self.circuit.kinds)
            if len(step.results) != 1 or step.results[0].dtype != self.circuit.dtype:
                raise UnsupportedError(f"{step.name} in this use")
            (result,) = step.results
            try:
                NODES.check(first + math.prod(result.shape), "its graph")
            except InputError as error:
                raise UnsupportedError(f"so large a model ({error})") from error
            self._nodes[result] = self._lowered(step).reshape(result.shape)
            yield result, first

    def _lowered(self, step: Step) -> Tensor:
        named, circuit = step.named, self.circuit
        if step.name == "aten._to_copy":
            return self.nodes_of(step.operands[0])
        if step.name in ("aten.index_add", "aten.scatter_add", "aten.scatter_reduce") or named.get(
            "accumulate"
        ):
            return self._gathered_sum(step)
        if step.name in MOVES:
            return self._moved(step)
        if is_elementwise(step):
            operands = {id(each) for each in step.args if isinstance(each, Value)}
            if any(id(each) not in operands for each in step.operands):
                raise UnsupportedError(f"{step.name} in this use")
            args = tuple(SLOT if isinstance(each, Value) else each for each in step.args)
            kind = Apply(step.operation, args, tuple(step.kwargs.items()))
            return self._elementwise(kind, *map(self.nodes_of, step.operands))
        if step.name in PRODUCTS:
            return self._product(step)
        if step.name == ATTENTION:
            return self._attention(step)
        x = self.nodes_of(step.operands[0])
        if step.name in ("aten.layer_norm", "aten.rms_norm"):
            return self._normalised(step, x)
        dims = named.get("dim")
        dims = [dims] if isinstance(dims, int) else dims or [*range(x.ndim)]
        if step.name in ("aten.softmax", "aten._softmax"):
            return self._along(circuit.softmax, x.movedim(dims[0], -1)).movedim(-1, dims[0])
        if step.name in ("aten.log_softmax", "aten._log_softmax"):
            total = self._reduced(circuit.log_sum, x, dims).unsqueeze(dims[0])
            return self._elementwise(nodes.SUBTRACT, x, total)
        return self._reduction(step, x, dims)

    def _reduction(self, step: Step, x: Tensor, dims: Sequence[int]) -> Tensor:
        circuit = self.circuit
        if step.name == "aten.mean":
            count = torch.tensor(math.prod(x.shape[dim] for dim in dims))
            total = self._reduced(circuit.total, x, dims)
            return self._elementwise(nodes.DIVIDE, total, circuit.numbers(count))
        if step.name == "aten.linalg_vector_norm" and step.named["ord"] == 1:
            return self._reduced(circuit.total, self._elementwise(nodes.ABS, x), dims)
        if step.name == "aten.linalg_vector_norm" and step.named["ord"] == 2:
            squares = self._reduced(lambda row: circuit.inner(row, row), x, dims)
            return self._elementwise(nodes.SQRT, squares)
        join = self._joins().get(step.name.removeprefix("aten."))
        if join is None:
            raise UnsupportedError(step.name)
        return self._reduced(join, x, dims)

    def _joins(self) -> dict[str, Callable[[Sequence[int]], int]]:
        circuit = self.circuit
        return {
            "sum": circuit.total,
            "logsumexp": circuit.log_sum,
            "prod": circuit.folded(nodes.MULTIPLY),
            "amax": circuit.folded(nodes.MAXIMUM),
            "amin": circuit.folded(nodes.MINIMUM),
        }

    def _along(self, function: Callable[[list[int]], Any], x: Tensor) -> Tensor:
        """`function` of each row along the last axis, which gives a node or a row of them."""
        made = []
        for row in x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).tolist():
            self.deadline.check()
            made.append(function(row))
        results = torch.tensor(made, dtype=torch.long)
        return results.view((*x.shape[:-1], *results.shape[1:]))

    def _reduced(self, join: Callable[[list[int]], int], x: Tensor, dims: Sequence[int]) -> Tensor:
        last = [*range(-len(dims), 0)]
        return self._along(join, x.movedim([*dims], last).flatten(-len(dims)))

    def _elementwise(self, kind: Apply, *operands: Tensor) -> Tensor:
        together = torch.stack(torch.broadcast_tensors(*operands), -1)
        return self._along(lambda row: self.circuit.apply(kind, row), together)

    def _selector(self, value: Value) -> Tensor:
        if value.varies:
            raise UnsupportedError("an index or a mask that depends on the input")
        return self.graph.known[value]

    def _moved(self, step: Step) -> Tensor:
        def numbered(each: Any) -> Any:
            if isinstance(each, Value):
                return self.nodes_of(each).double()
            return self.circuit.numbers(each).double() if isinstance(each, Tensor) else each

        args = substituted(with_numbers(step.name, step.args, numbered), Value, self._selector)
        moved: Tensor = kernel(step.operation)(*args, **step.kwargs).long()
        return moved

    def _gathered_sum(self, step: Step) -> Tensor:
        named, own, source = step.named, *map(self.nodes_of, (step.operands[0], step.operands[-1]))
        if step.name == "aten.index_put":
            indices = substituted(step.args[1], Value, self._selector)
            places = kernel("aten.index.Tensor")(torch.arange(own.numel()).view_as(own), indices)
            source = source.expand_as(places)
        else:
            places = destinations(
                step.name, own.shape, named["dim"], self._selector(named["index"])
            )
        join = self._joins().get(named.get("reduce", "sum"))
        if join is None or places.shape != source.shape or named.get("alpha", 1) != 1:
            raise UnsupportedError(f"{step.name} in this use")
        arriving: dict[int, list[int]] = {}
        for place, node in zip(places.flatten().tolist(), source.flatten().tolist(), strict=True):
            arriving.setdefault(place, []).append(node)
        result = own.flatten().tolist()
        for place, more in sorted(arriving.items()):
            result[place] = join([result[place]] * named.get("include_self", True) + more)
        return torch.tensor(result)

    def _contracted(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        """Σ a·b + bias over the last axis. The other axes broadcast."""
        shape = torch.broadcast_shapes(a.shape, b.shape)
        if math.prod(shape) > _PRODUCTS_AT_ONCE:
            raise UnsupportedError("so large a matrix product")
        size = shape[-1]
        last = torch.tensor(0) if bias is None else bias
        rows = torch.cat([a.expand(shape), b.expand(shape), last.expand(shape[:-1])[..., None]], -1)
        return self._along(lambda r: self.circuit.inner(r[:size], r[size:-1], r[-1]), rows)

    def _product(self, step: Step) -> Tensor:
        wired, biased = wiring(step), step.name in ("aten.addmm", "aten.baddbmm")
        operands = [*map(self.nodes_of, step.operands)]
        plain = step.named.get("alpha", 1) == 1 == step.named.get("beta", 1)
        if wired is None or not plain or (step.name == "aten.einsum" and len(operands) != 2):
            raise UnsupportedError(f"{step.name} in this use")
        pairs = [*zip(operands, wired.operands, strict=True)]
        bias = [pairs.pop(0 if biased else 2)[0]] if len(pairs) == 3 else []
        kept = [*wired.results[0]]
        summed = [*dict.fromkeys(k for _, labels in pairs for k in labels if k not in kept)]
        aligned = []
        for tensor, labels in pairs:
            missing = [k for k in (*kept, *summed) if k not in labels]
            full, names = tensor[(..., *[None] * len(missing))], [*labels, *missing]
            aligned.append(full.permute([names.index(k) for k in (*kept, *summed)]))
        a, b = (each[..., None].flatten(len(kept)) for each in torch.broadcast_tensors(*aligned))
        return self._contracted(a, b, *bias)

    def _attention(self, step: Step) -> Tensor:
        named, circuit = step.named, self.circuit
        query, key, value = map(self.nodes_of, step.operands[:3])
        if named["enable_gqa"] or (named["is_causal"] and named["attn_mask"]):
            raise UnsupportedError(f"{step.name} in this use")
        scale = query.shape[-1] ** -0.5 if named["scale"] is None else named["scale"]
        scores = self._contracted(query[..., None, :], key[..., None, :, :])
        scores = self._elementwise(Apply("aten.mul.Tensor", (SLOT, scale)), scores)
        if (mask := named["attn_mask"]) is not None and mask.dtype.is_floating_point:
            scores = self._elementwise(nodes.ADD, scores, self.nodes_of(mask))
        elif mask is not None or named["is_causal"]:
            seen = self._selector(mask) if mask else torch.ones(scores.shape[-2:]).tril()
            scores = self._elementwise(nodes.ADD, scores, circuit.numbers(seen.double().log()))
        weights = self._along(circuit.softmax, scores)
        return self._contracted(weights[..., None, :], value.mT[..., None, :, :])

    def _normalised(self, step: Step, x: Tensor) -> Tensor:
        named, circuit = step.named, self.circuit
        eps = torch.finfo(circuit.dtype).eps if named["eps"] is None else named["eps"]
        centred = step.name == "aten.layer_norm"

        def normalised(row: list[int]) -> list[int]:
            return [circuit.node(Normalised(k, eps, centred), row) for k in range(len(row))]

        result = self._along(normalised, x.flatten(-len(named["normalized_shape"]))).view_as(x)
        for name, kind in (("weight", nodes.MULTIPLY), ("bias", nodes.ADD)):
            if named.get(name) is not None:
                result = self._elementwise(kind, result, self.nodes_of(named[name]))
        return result
