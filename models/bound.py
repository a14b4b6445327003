"""Inequalities that a user's torch function is held to, in the place of one of their parts."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from bpverify.bridge.expressions.definitions import spell_out
from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import Node, Relation, variable, walk
from bpverify.core.errors import InputError
from bpverify.models.expectation import Expectation, draw_inputs

_OVERSAMPLING = 200
_SPELLINGS = {"updateBelief": "update"}


class Bound:
    """Inequalities in which a function, or else the bounded side, is left to the user."""

    def __init__(
        self,
        goals: tuple[Relation, ...],
        assumptions: tuple[Relation, ...],
        real: frozenset[str],
        replacing: str | None = None,
    ) -> None:
        self.text = ", ".join(map(to_text, goals))
        self._goals, self._assumptions, self._real = goals, assumptions, real
        written = [side for goal in goals for side in goal.typed[::2]]
        parts = [*walk(*(side for side in written if isinstance(side, Node)))]
        if replacing is None:
            first, _, second = goals[0].typed
            chained = len(goals) == 2 and second == goals[1].typed[0]
            side = second if chained or not first.variables else first
            if not side.variables:
                raise InputError(f"{to_text(side)} has no variable: derive one comparison alone")
            self._replaced = {side}
        else:
            self._replaced = {p for p in parts if p.op == _SPELLINGS.get(replacing, replacing)}
            if not self._replaced:
                raise InputError(f"{self.text} has no {replacing}: name one of its functions")
        self._by_name = replacing is not None
        parts += walk(*(side for each in assumptions for side in (each.left, each.right)))
        self._names = tuple(dict.fromkeys(part.name for part in parts if part.name))

    def __repr__(self) -> str:
        return f"Bound({self.text})"

    def assert_matches(
        self,
        function: Callable[..., Tensor],
        *,
        tolerance: float = 1e-6,
        reach: float = 8.0,
        samples: int = 1000,
        dtype: torch.dtype = torch.float64,
        seed: int = 0,
    ) -> None:
        """Fail unless the inequalities hold of `function` on samples. This is no proof.

        For a named function it gets that function's arguments, and `diff` goes through autograd.
        For a side it gets a vector for each of that side's variables, as they first appear.
        The samples meet the assumptions. The tolerance is relative above 1 and absolute below,
        so `<` is checked as `<=`.
        """
        __tracebackhide__ = True
        with torch.inference_mode(False):
            inputs = self._draw(reach, samples, dtype, seed)

        def theirs(*args: Tensor) -> Tensor:
            output = function(*(arg.to(dtype, copy=True) for arg in args))  # it may work in place
            if not isinstance(output, Tensor) or output.shape != args[0].shape:
                got = (*output.shape,) if isinstance(output, Tensor) else type(output).__name__
                raise AssertionError(f"expected shape {(*args[0].shape,)}, not {got}")
            cut_off = any(arg.requires_grad for arg in args) and not output.requires_grad
            if cut_off and (output != output[0]).any():
                raise AssertionError(
                    "the function returns no gradient, and diff needs one: "
                    "compute it in torch, without detach or no_grad"
                )
            return output.double()

        for goal in self._goals:
            with torch.inference_mode(False), torch.enable_grad():
                left, right = (
                    self._value(n, inputs, theirs).detach() for n in (goal.left, goal.right)
                )
            excess = _excess(goal.op, left, right).nan_to_num(torch.inf)
            if excess.max() > tolerance:
                worst = int(excess.argmax())
                where = ", ".join(f"{name} = {row[worst].item()!r}" for name, row in inputs.items())
                first, second = (right, left) if goal.flipped else (left, right)
                raise AssertionError(
                    f"{to_text(goal)} fails at {where}: "
                    f"left = {first[worst].item()!r}, right = {second[worst].item()!r}"
                )

    def _draw(self, reach: float, samples: int, dtype: torch.dtype, seed: int) -> dict[str, Tensor]:
        """Samples that `dtype` holds exactly, and that meet the assumptions."""
        if not self._names or samples < 1:
            raise InputError("a check needs a variable, and at least one sample")
        count = samples * (_OVERSAMPLING if self._assumptions else 1)
        rows = draw_inputs(self._names, self._real, reach, count, seed)
        inputs = {name: row.to(dtype).double() for name, row in zip(self._names, rows, strict=True)}
        for each in self._assumptions:
            if each.op == "=" and each.left.name:
                inputs[each.left.name] = self._ours(each.right, inputs)
        kept = torch.ones(count, dtype=torch.bool)
        for name in inputs.keys() - self._real:
            kept &= (inputs[name] > 0) & (inputs[name] < 1)
        for each in self._assumptions:
            kept &= (
                _excess(each.op, self._ours(each.left, inputs), self._ours(each.right, inputs)) <= 0
            )
        if not kept.any():
            raise InputError(
                "no sample meets the assumptions: change reach, and write an equation as b = 1 - a"
            )
        return {name: row[kept][:samples] for name, row in inputs.items()}

    def _ours(self, node: Node, inputs: dict[str, Tensor]) -> Tensor:
        reference = Expectation(node, self._real)
        value = reference(*(inputs[name] for name in reference.variables))
        return value.expand_as(inputs[self._names[0]])

    def _value(
        self, node: Node, inputs: dict[str, Tensor], theirs: Callable[..., Tensor]
    ) -> Tensor:
        if not self._replaced & {*walk(node)}:
            return self._ours(node, inputs)
        if node in self._replaced and not self._by_name:
            return theirs(*(inputs[part.name] for part in walk(node) if part.name))
        if node.op == "diff":
            by = inputs[node.args[1].name]
            by = by.clone() if by.requires_grad else by.clone().requires_grad_()
            body = self._value(node.args[0], {**inputs, node.args[1].name: by}, theirs)
            if not body.requires_grad:
                return torch.zeros_like(by)
            return torch.autograd.grad(body.sum(), by, create_graph=True, materialize_grads=True)[0]
        args = [self._value(arg, inputs, theirs) for arg in node.args]
        if node in self._replaced:
            if len(args) > 2 and spell_out(node):
                return reduce(theirs, args)
            return theirs(*args)
        slots = [variable(f"u{k}") if arg.variables else arg for k, arg in enumerate(node.args)]
        operation = Expectation(node.with_args(slots), frozenset(slot.name for slot in slots))
        return operation(**{s.name: arg for s, arg in zip(slots, args, strict=True) if s.name})


def _excess(op: str, left: Tensor, right: Tensor) -> Tensor:
    """By how much a relation fails, relative to the smaller side."""
    gap = (left - right) / torch.minimum(left.abs(), right.abs()).clamp(min=1)
    return {"=": gap.abs(), "!=": (gap == 0).double().where(~gap.isnan(), gap)}.get(op, gap)
