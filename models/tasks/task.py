"""A task: a domain of inputs, how a model takes them, and a reference for its outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import sympy
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.tasks.domain import Domain, Groups
from bpverify.models.tasks.references import Code, Encoding, Formulas, Reference

INPUTS = Limit(500_000, "inputs")
OPTIONS = Limit(1_000_000, "values of one discrete input")

Call = Callable[..., Any]
"""Runs a module on a task's encoded input: `call(module, *arguments)`."""

_SHORT_FORMULA = 40


def _reals_alone(reals: Tensor, choices: Tensor) -> Tensor:
    return reals


def _directly(module: nn.Module, *arguments: Tensor) -> Any:
    return module(*arguments)


@dataclass(frozen=True, kw_only=True)
class Mechanism:
    """How BP does a task, to look for inside a model.

    `graph` gives each token, from 0, its neighbours. `quantities` are BP's intermediate values, in
    the task's inputs, and `outputs` is the task's reference in symbols named after them.
    """

    graph: Mapping[int, Sequence[int]]
    quantities: Mapping[str, sympy.Expr]
    outputs: Mapping[int, sympy.Expr]


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a model should compute, and on which inputs.

    `box` gives each real input its range, and `choices` each discrete input its whole numbers.
    `encode(reals, choices)` turns tensors [batch, len(box)] and [batch, len(choices)] into the
    model's argument, or a tuple of them; by default the model takes the reals as they are.

    `reference` maps an index into one input's flattened output to the SymPy expression that it
    should equal, in symbols named after the inputs. Other outputs are not judged. Or it is a torch
    callable, which takes the model's arguments and returns all that the model should.

    `outputs` names the outputs by index. `groups` reports some inputs as one list, or list of
    lists, under one name. `theorems` names the Lean theorems behind the reference.
    """

    name: str
    box: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    reference: Mapping[int, sympy.Expr] | Callable[..., Tensor]
    choices: Mapping[str, Sequence[int]] = field(default_factory=dict)
    encode: Encoding = _reals_alone
    outputs: Mapping[int, str] | Sequence[str] = ()
    groups: Groups = field(default_factory=dict)
    mechanism: Mechanism | None = None
    theorems: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        subject = f"task {self.name}"
        INPUTS.check(len(self.box) + len(self.choices), subject)
        for name, (low, high) in self.box.items():
            if not -math.inf < low <= high < math.inf:
                raise InputError(f"{subject}: the range of {name} is empty or not finite")
        for name, values in self.choices.items():
            OPTIONS.check(len(values), subject)
            if name in self.box or not values or any(type(each) is not int for each in values):
                raise InputError(f"{subject}: {name} needs a name of its own and whole numbers")
        if callable(self.reference):
            return
        if not isinstance(self.reference, Mapping) or not self.reference:
            raise InputError(f"{subject} has no reference: give SymPy formulas, or a callable")
        inputs = {*self.box, *self.choices}
        for index, expression in self.reference.items():
            if type(index) is not int or index < 0 or not isinstance(expression, sympy.Expr):
                raise InputError(f"{subject}: the reference must map indices to SymPy expressions")
            if unknown := {s.name for s in expression.free_symbols} - inputs:
                raise InputError(f"{subject}: {min(unknown)} is in the reference, but is no input")

    def __deepcopy__(self, memo: object) -> Task:
        return self  # it never changes, and its reference may be large

    @cached_property
    def domain(self) -> Domain:
        """The inputs."""
        return Domain(box=self.box, choices=self.choices, groups=self.groups)

    @cached_property
    def expected(self) -> Reference:
        """The reference, as a function of reals and choices."""
        if isinstance(self.reference, Reference):
            return self.reference
        if callable(self.reference):
            return Code(self.reference, self.encode)
        return Formulas([*self.box, *self.choices], self.reference)

    def defined(self, reals: Tensor, choices: Tensor) -> Tensor:
        """The reference's values. Raises InputError where it has none."""
        expected: Tensor = self.expected(reals, choices)
        if not (finite := expected.isfinite().all(1)).all():
            place = self.domain.describe(reals[~finite][0], choices[~finite][0])
            raise InputError(f"the reference of task {self.name} is undefined at {place}")
        return expected

    def by_position(self, values: Tensor) -> Tensor:
        """Values [batch, output] as [batch, position, output]. Only sequences have several."""
        return values[:, None]

    def call_for(self, module: nn.Module) -> Call:
        """How to run `module`. Raises InputError if it is seen not to suit the task."""
        return _directly

    def judged(self, output: Any, choices: Tensor) -> Tensor:
        """The part of a model's output that is judged, with a row for each input."""
        rows, wanted = choices.shape[0], self.expected.judged
        output = getattr(output, "beliefs", output)  # as a compiled network gives them
        if not isinstance(output, Tensor):
            raise InputError(f"the model returned a {type(output).__name__}, not a tensor")
        if output.shape[:1] != choices.shape[:1] and rows > 1:
            raise InputError(f"the model returned shape {[*output.shape]} for {rows} inputs")
        flat = output.reshape(rows, -1)
        if wanted is not None and flat.shape[1] <= max(wanted):
            raise InputError(
                f"task {self.name} judges output {max(wanted)}, "
                f"but the model gives only {flat.shape[1]} for each input"
            )
        return flat if wanted is None else flat[:, wanted]

    def decoded(self, judged: Tensor) -> Tensor:
        """That part as the reference gives it: [batch, judged output]."""
        return judged

    def output_name(self, index: int, choices: Tensor) -> str:
        """What the output at `index` stands for, on an input with these choices."""
        names = self.outputs if isinstance(self.outputs, Mapping) else dict(enumerate(self.outputs))
        formula = str(self.reference[index]) if isinstance(self.reference, Mapping) else ""
        short = formula and len(formula) <= _SHORT_FORMULA and not formula[-1].isdigit()
        return names.get(index) or (formula if short else f"{self.name}[{index}]")

    def within(self, ranges: Mapping[str, tuple[float, float]]) -> Task:
        """The same task with new ranges for some inputs or groups. Equal ends fix an input."""
        box, choices = dict(self.box), dict(self.choices)
        for label, (low, high) in ranges.items():
            for name in self.domain.members(label):
                if name in box:
                    box[name] = (low, high)
                elif name in choices:
                    choices[name] = [each for each in choices[name] if low <= each <= high]
                else:
                    known = ", ".join([*self.groups, *box, *choices])
                    raise InputError(f"task {self.name} has no input {name!r}; it has {known}")
        return replace(self, box=box, choices=choices) if ranges else self
