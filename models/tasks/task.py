"""Tasks for any module: an input domain, an encoding and a reference formula."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from bpverify.bridge.specification import Specification
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.expressions import evaluate

REAL_INPUTS = Limit(32, "real inputs")
CASES = Limit(100_000, "combinations of discrete inputs")

Encoding = Callable[[Tensor, Tensor], Tensor | tuple[Tensor, ...]]


def _reals_alone(reals: Tensor, choices: Tensor) -> Tensor:
    return reals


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
    should equal, in symbols named after the inputs. Other outputs are not judged.
    `groups` reports some inputs as one list, or list of lists, under one name. `theorems` names
    the Lean theorems behind the reference.
    """

    name: str
    box: Mapping[str, tuple[float, float]]
    reference: Mapping[int, sympy.Expr]
    choices: Mapping[str, Sequence[int]] = field(default_factory=dict)
    encode: Encoding = _reals_alone
    groups: Mapping[str, Sequence[str | Sequence[str]]] = field(default_factory=dict)
    mechanism: Mechanism | None = None
    theorems: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        subject = f"task {self.name}"
        REAL_INPUTS.check(len(self.box), subject)
        CASES.check(math.prod(map(len, self.choices.values())), subject)
        for name, (low, high) in self.box.items():
            if not -math.inf < low <= high < math.inf:
                raise InputError(f"{subject}: the range of {name} is empty or not finite")
        for name, values in self.choices.items():
            if name in self.box or not values or any(type(each) is not int for each in values):
                raise InputError(f"{subject}: {name} needs a name of its own and whole numbers")
        if not self.reference:
            raise InputError(f"{subject} has no reference")
        for index, expression in self.reference.items():
            if type(index) is not int or index < 0 or not isinstance(expression, sympy.Expr):
                raise InputError(f"{subject}: the reference must map indices to SymPy expressions")
            if unknown := {s.name for s in expression.free_symbols} - {*self.box, *self.choices}:
                raise InputError(f"{subject}: {min(unknown)} is in the reference, but is no input")

    def ranges(self) -> Tensor:
        """The low and the high end [2, real input], in float64."""
        return torch.tensor([*self.box.values()], dtype=torch.float64).view(-1, 2).T.contiguous()

    def cases(self) -> Tensor:
        """Every combination [case, discrete input]."""
        return torch.tensor([*itertools.product(*self.choices.values())], dtype=torch.long)

    def sample(self, count: int, generator: torch.Generator, *, on_faces: float = 0.0) -> Tensor:
        """Uniform reals [count, input], but the share `on_faces` of them on or near an end."""
        low, high = self.ranges()
        unit, side, kind = torch.rand(3, count, len(low), generator=generator, dtype=torch.float64)
        near = (2 * unit - 1).clamp(min=0) ** 3 / 2
        unit = unit.where(kind >= on_faces, near.where(side < 0.5, 1 - near))
        return torch.clamp(low + (high - low) * unit, low, high)

    def domain(self) -> str:
        """The inputs, in words."""
        names: dict[str, list[str]] = {}
        for name, (low, high) in self.box.items():
            names.setdefault(f"[{low:g}, {high:g}]", []).append(name)
        parts = [f"{', '.join(each)} in {span}" for span, each in names.items()]
        cases = math.prod(map(len, self.choices.values()))
        return " and ".join(parts + [f"all {cases:,} discrete cases"] * bool(self.choices))

    def expected(self, reals: Tensor, choices: Tensor) -> Tensor:
        """The reference [batch, judged output]."""
        return self.values([*self.reference.values()], reals, choices)

    def values(self, expressions: Sequence[sympy.Expr], reals: Tensor, choices: Tensor) -> Tensor:
        """Expressions in the inputs, as [batch, expression]."""
        columns = torch.cat([reals, choices.to(reals)], 1).unbind(1)
        named = dict(zip([*self.box, *self.choices], columns, strict=True))
        zero = reals.new_zeros(len(reals))
        values = [
            zero + evaluate(each, {symbol: named[symbol.name] for symbol in each.free_symbols})
            for each in expressions
        ]
        return torch.stack(values, 1)

    def describe(self, reals: Tensor, choices: Tensor) -> dict[str, object]:
        """One input, by name."""
        values = [*reals.tolist(), *choices.tolist()]
        named: dict[str, object] = dict(zip([*self.box, *self.choices], values, strict=True))
        grouped = {group: tree_map(named.pop, [*names]) for group, names in self.groups.items()}
        return {**grouped, **named}

    def locate(self, described: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """The reals [1, input] and choices [1, input] of an input that `describe` gave."""
        named: dict[str, Any] = {}
        for label, value in described.items():
            names, values = tree_leaves([*self.groups.get(label, [label])]), tree_leaves(value)
            if len(names) != len(values):
                raise InputError(f"task {self.name}: {label} needs {len(names)} values")
            named.update(zip(names, values, strict=True))
        for name, (low, high) in self.box.items():
            if type(named.get(name)) not in (int, float) or not low <= named[name] <= high:
                raise InputError(f"task {self.name}: {name} needs a number in [{low:g}, {high:g}]")
        for name, allowed in self.choices.items():
            if named.get(name) not in allowed:
                raise InputError(f"task {self.name}: {name} needs one of its whole numbers")
        reals = torch.tensor([[named[name] for name in self.box]], dtype=torch.float64)
        return reals, torch.tensor([[named[name] for name in self.choices]], dtype=torch.long)

    def within(self, ranges: Mapping[str, tuple[float, float]]) -> Task:
        """The same task with new ranges for some inputs or groups. Equal ends fix an input."""
        box, choices = dict(self.box), dict(self.choices)
        for label, (low, high) in ranges.items():
            for name in tree_leaves([*self.groups.get(label, [label])]):
                if name in box:
                    box[name] = (low, high)
                elif name in choices:
                    choices[name] = [each for each in choices[name] if low <= each <= high]
                else:
                    known = ", ".join([*self.groups, *box, *choices])
                    raise InputError(f"task {self.name} has no input {name!r}; it has {known}")
        return replace(self, box=box, choices=choices)


def _two_variable_tokens(table: Tensor, choices: Tensor) -> Tensor:
    """Each token is [0.5, f00, f01, f10, f11, type, own, neighbour]."""
    roles = table.new_tensor([[0, 0, 0.5], [1, 0.5, 0], [0, 1, 0.5]]).expand(len(table), 3, 3)
    tables = table[:, None].expand(-1, 3, 4)
    return torch.cat([torch.full_like(roles[..., :1], 0.5), tables, roles], -1)


def two_variable() -> Task:
    """The marginals of two binary variables that share one factor table."""
    names = ("f00", "f01", "f10", "f11")
    f00, f01, f10, f11 = sympy.symbols(names)
    x0_0, x0_1, x2_0, x2_1 = messages = sympy.symbols("to_0_false to_0_true to_2_false to_2_true")
    sums = (f00 + f01, f10 + f11, f00 + f10, f01 + f11)
    total = f00 + f01 + f10 + f11
    return Task(
        name="two-variable",
        box=dict.fromkeys(names, (0.05, 1.0)),
        reference={0: (f10 + f11) / total, 2: (f01 + f11) / total},
        encode=_two_variable_tokens,
        groups={"table": names},
        mechanism=Mechanism(
            graph={0: [1], 1: [0, 2], 2: [1]},
            quantities={symbol.name: each for symbol, each in zip(messages, sums, strict=True)},
            outputs={0: x0_1 / (x0_0 + x0_1), 2: x2_1 / (x2_0 + x2_1)},
        ),
    )


def update_belief(specification: Specification) -> Task:
    """Two beliefs [batch, 2] in, and updateBelief of them out."""
    formula, constants = specification.formulas["updateBelief"], specification.constants
    names = [symbol.name for symbol in formula.arguments]
    return Task(
        name="update-belief",
        box=dict.fromkeys(names, (float(constants["beliefLow"]), float(constants["beliefHigh"]))),
        reference={0: formula.expression},
        groups={"beliefs": names},
        theorems=(formula.theorem,),
    )


def gather_update(tokens: int, specification: Specification) -> Task:
    """The gather-update task with its wirings listed, which suits only a few tokens."""
    pooled, formula = update_belief(specification), specification.formulas["updateBelief"]
    beliefs = [f"m{token}" for token in range(tokens)]
    pointers = [[f"p{slot}_{token}" for slot in range(2)] for token in range(tokens)]

    def gathered(pointer: str) -> sympy.Expr:
        """The polynomial in the pointer that passes through every token's belief."""
        p = sympy.Symbol(pointer)
        return sum(
            sympy.Symbol(name) * math.prod((p - k) / (j - k) for k in range(tokens) if k != j)
            for j, name in enumerate(beliefs)
        )

    return Task(
        name="gather-update",
        box=dict.fromkeys(beliefs, next(iter(pooled.box.values()))),
        choices={name: range(tokens) for pair in pointers for name in pair},
        reference={
            token: formula.expression.xreplace(
                dict(zip(formula.arguments, map(gathered, pair), strict=True))
            )
            for token, pair in enumerate(pointers)
        },
        encode=lambda reals, choices: (reals, choices.unflatten(1, (tokens, 2))),
        groups={"beliefs": beliefs, "pointers": pointers},
        theorems=pooled.theorems,
    )
