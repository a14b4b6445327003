"""The specification extracted from Lean: formulas, constants, constructions and invariants."""

import itertools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import sympy

from bpverify.bridge.exported import SHIPPED, exported
from bpverify.core.files import StrPath

_OPERATIONS: dict[str, Callable[..., sympy.Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "exp": sympy.exp,
    "log": sympy.log,
}


def to_sympy(term: list[Any]) -> sympy.Expr:
    """Rebuild an exported term. It is a tree of data, and no text in it is evaluated."""
    head, *operands = term
    if head == "num":
        return sympy.Rational(Fraction(operands[0]))
    if head == "var":
        return sympy.Symbol(operands[0])
    return _OPERATIONS[head](*map(to_sympy, operands))


@dataclass(frozen=True, slots=True)
class Formula:
    """A function defined in Lean, with the theorem that ties this expression to it."""

    arguments: tuple[sympy.Symbol, ...]
    expression: sympy.Expr
    theorem: str

    def __call__(self, *values: object) -> sympy.Expr:
        """The expression at `values`, which are numbers or SymPy expressions."""
        exact = (sympy.sympify(value, strict=True) for value in values)
        return self.expression.xreplace(dict(zip(self.arguments, exact, strict=True)))


@dataclass(frozen=True, slots=True)
class Construction:
    """Proven weights, as arrays of expressions in the token index `j` and the sharpness `beta`.

    `parts` is the rest of its export, such as the names of the formulas that a step is made of.
    """

    tensors: Mapping[str, sympy.Array]
    theorems: tuple[str, ...]
    parts: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Invariant:
    """What one part of a layer must be, and how far off it can be if its error is at most ε."""

    expected: Mapping[str, tuple[Fraction, ...]]
    theorems: tuple[str, ...]
    stability: Formula
    stable_up_to: Fraction

    def threshold(self, tolerance: float) -> float:
        """The deviation allowed at `tolerance`. It stops growing where the theorem stops."""
        return float(self.stability(min(Fraction(tolerance), self.stable_up_to)))


@dataclass(frozen=True, slots=True)
class Specification:
    """All that Python knows of the Lean library."""

    formulas: Mapping[str, Formula]
    constants: Mapping[str, Fraction]
    constructions: Mapping[str, Construction]
    invariants: Mapping[str, Invariant]


def load_specification(path: StrPath) -> Specification:
    """Read a specification that `bpverify.bridge.extraction` wrote."""
    with exported(path) as data:
        return Specification(
            formulas={name: _formula(**each) for name, each in data["formulas"].items()},
            constants={name: Fraction(each) for name, each in data["constants"].items()},
            constructions={
                name: _construction(**each) for name, each in data["constructions"].items()
            },
            invariants={name: _invariant(**each) for name, each in data["invariants"].items()},
        )


@cache
def shipped_specification() -> Specification:
    """The specification that ships with the package, so that reading it needs no Lean."""
    return load_specification(SHIPPED)


def _formula(arguments: list[str], term: list[Any], theorem: str, **_: object) -> Formula:
    return Formula(tuple(map(sympy.Symbol, arguments)), to_sympy(term), theorem)


def _construction(tensors: dict[str, Any], theorems: list[str], **parts: Any) -> Construction:
    def entries(nested: list[Any]) -> Any:
        return to_sympy(nested) if isinstance(nested[0], str) else [*map(entries, nested)]

    def array(tensor: list[Any] | dict[str, Any]) -> sympy.Array:
        """From nested lists, or from a shape and the entries other than zero."""
        if isinstance(tensor, list):
            return sympy.Array(entries(tensor))
        listed = {tuple(index): to_sympy(term) for index, term in tensor["entries"]}
        indices = itertools.product(*map(range, tensor["shape"]))
        return sympy.Array([listed.get(each, sympy.S.Zero) for each in indices], tensor["shape"])

    arrays = {name: array(tensor) for name, tensor in tensors.items()}
    return Construction(arrays, tuple(theorems), parts)


def _invariant(
    expected: dict[str, list[str]],
    theorems: list[str],
    threshold: dict[str, Any],
    **_: object,
) -> Invariant:
    return Invariant(
        expected={name: tuple(map(Fraction, values)) for name, values in expected.items()},
        theorems=tuple(theorems),
        stability=_formula(["eps"], threshold["term"], threshold["theorem"]),
        stable_up_to=Fraction(threshold["limit"]),
    )
