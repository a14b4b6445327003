"""The transformer's steps as Lean exports them, rewritten for messages held as logarithms."""

from dataclasses import dataclass
from functools import cache

import sympy

from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.core.errors import InputError

CONSTRUCTION = "sum-product"
X = sympy.Symbol("x", real=True)


@dataclass(frozen=True, slots=True)
class Softmax:
    """What a message exp(X) adds to a score, and the log of the weight of a score X."""

    message: sympy.Expr
    weight: sympy.Expr


@dataclass(frozen=True, slots=True)
class Steps:
    """`entry` is the score with which a row starts, if its table entry is exp(X)."""

    entry: sympy.Expr
    head: Softmax
    unit: Softmax

    @property
    def multiplies(self) -> bool:
        """Whether each softmax weight is a plain product, and so needs no exp or log."""
        parts = (self.head.message, self.head.weight, self.unit.message, self.unit.weight)
        return all(each == X for each in (self.entry, *parts))


def steps_of(specification: Specification) -> Steps:
    """The factor head and the variable unit of a specification."""
    parts, formulas = specification.constructions[CONSTRUCTION].parts, specification.formulas
    score = sympy.Symbol("score", real=True)

    def softmax(names: dict[str, str]) -> Softmax:
        added = sympy.expand(formulas[names["step"]](score, sympy.exp(X)) - score)
        if added.has(score):
            raise InputError(f"{names['step']} does not add to a score, so attention cannot do it")
        return Softmax(added, sympy.log(formulas[names["weight"]](X)))

    head = parts["factor_head"]
    entry = formulas[head["start"]](sympy.exp(X))
    return Steps(entry, softmax(head), softmax(parts["variable_update"]))


def theorems() -> tuple[str, ...]:
    """The theorems on which a posterior from the junction tree rests."""
    return tuple(shipped_specification().constructions[CONSTRUCTION].parts["tree_theorems"])


@cache
def shipped_steps() -> Steps:
    """The steps of the specification that ships with the package."""
    return steps_of(shipped_specification())
