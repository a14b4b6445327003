"""Tasks for any module: an input domain, an encoding and a reference formula."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import sympy
import torch
from torch import Tensor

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
class Task:
    """What a model should compute, and on which inputs.

    `box` gives each real input its range, and `choices` each discrete input its whole numbers.
    `encode(reals, choices)` turns tensors [batch, len(box)] and [batch, len(choices)] into the
    model's argument, or a tuple of them; by default the model takes the reals as they are.
    `reference` maps an index into one input's flattened output to the SymPy expression that it
    should equal, in symbols named after the inputs. Other outputs are not judged.
    `groups` reports some inputs as one list, under one name.
    """

    name: str
    box: Mapping[str, tuple[float, float]]
    reference: Mapping[int, sympy.Expr]
    choices: Mapping[str, Sequence[int]] = field(default_factory=dict)
    encode: Encoding = _reals_alone
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)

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

    def expected(self, reals: Tensor, choices: Tensor) -> Tensor:
        """The reference [batch, judged output]."""
        columns = torch.cat([reals, choices.to(reals)], 1).unbind(1)
        named = dict(zip([*self.box, *self.choices], columns, strict=True))
        zero = reals.new_zeros(len(reals))
        values = [
            zero + evaluate(each, {symbol: named[symbol.name] for symbol in each.free_symbols})
            for each in self.reference.values()
        ]
        return torch.stack(values, 1)

    def describe(self, reals: Tensor, choices: Tensor) -> dict[str, object]:
        """One input, by name."""
        values = [*reals.tolist(), *choices.tolist()]
        named: dict[str, object] = dict(zip([*self.box, *self.choices], values, strict=True))
        grouped = {
            group: [named.pop(name) for name in names] for group, names in self.groups.items()
        }
        return {**grouped, **named}

    def within(self, ranges: Mapping[str, tuple[float, float]]) -> Task:
        """The same task with new ranges for some inputs or groups. Equal ends fix an input."""
        box, choices = dict(self.box), dict(self.choices)
        for label, (low, high) in ranges.items():
            for name in self.groups.get(label, [label]):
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
    total = f00 + f01 + f10 + f11
    return Task(
        name="two-variable",
        box=dict.fromkeys(names, (0.05, 1.0)),
        reference={0: (f10 + f11) / total, 2: (f01 + f11) / total},
        encode=_two_variable_tokens,
        groups={"table": names},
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
    )
