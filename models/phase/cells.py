"""What tells one kind of attention from another: its gate and its number field."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import sympy
import torch
from torch import Tensor

from bpverify.bridge.expressions.parser import GATE_FUNCTIONS, parse_expression
from bpverify.bridge.expressions.symbolic import to_sympy
from bpverify.bridge.expressions.tree import Node, rewrite, variable, walk
from bpverify.core.errors import InputError
from bpverify.models.expressions import evaluate

WIDTH_RATIO = 1.41
"""A complex weight is two numbers, so a real model needs √2 times the width for as many."""

GATES: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "sigmoid": ("sigmoid(s)", torch.sigmoid),
    "screen": ("relu(s)^2", lambda s: s.relu().square()),
    "relu": ("relu(s)", torch.relu),
    "clamped": ("min(max(s, 0), 1)", lambda s: s.clamp(0, 1)),
    "cubic": ("s + s^3/6", lambda s: s + s**3 / 6),
}
"""The named gates that see one score at a time: each one's formula, and its fast form."""


def read_gate(gate: str) -> Node:
    """The formula of a named gate, or a formula as typed."""
    return parse_expression(GATES[gate][0] if gate in GATES else gate, GATE_FUNCTIONS)


@cache
def gate_function(gate: str) -> Callable[[Tensor], Tensor]:
    """A gate that sees one score at a time, on tensors."""
    if gate in GATES:
        return GATES[gate][1]
    formula = read_gate(gate)
    if others := sorted(formula.variables - {"s"}):
        raise InputError(f"a gate is a name or a formula in s alone, and {gate!r} uses {others[0]}")
    return formula_function(formula)


def formula_function(formula: Node) -> Callable[[Tensor], Tensor]:
    """A formula on rows of scores. Variables beside `s` are the scores that follow in the row."""
    others = sorted(formula.variables - {"s"})
    numbers = {f"#{node.value}": float(node.value) for node in walk(formula) if node.op == "num"}
    named = rewrite(formula, lambda node: variable(f"#{node.value}") if node.op == "num" else None)
    expression = to_sympy(named)  # SymPy would work out a tower of numbers exactly

    def gate(scores: Tensor) -> Tensor:
        values = {name: scores.roll(-place, -1) for place, name in enumerate(others, 1)}
        values |= {name: scores.new_tensor(value) for name, value in numbers.items()}
        named = {"s": scores} | values
        return evaluate(expression, {sympy.Symbol(k, real=True): v for k, v in named.items()})

    return gate


@dataclass(frozen=True, slots=True, kw_only=True)
class Cell:
    """A kind of attention. The default is the Phase-Coherent Transformer's.

    `gate` is softmax, a name in `GATES`, or a formula in `s`. With `normalise`, queries and keys
    have length 1. `real` names the projections, among q, k, v and o, that keep only their real
    part. `bias` is where the gate's bias starts, in place of −log N.
    """

    gate: str = "sigmoid"
    complex: bool = True
    normalise: bool = True
    real: str = ""
    bias: float | None = None

    def __post_init__(self) -> None:
        if self.gate != "softmax":
            gate_function(self.gate)
        if set(self.real) - set("qkvo") or (self.real and not self.complex):
            raise InputError(f"real takes letters of qkvo, in a complex cell, not {self.real!r}")
        if self.gate == "screen" and not self.normalise:
            raise InputError("the screen gate needs normalised queries and keys")

    def fair_width(self, width: int, heads: int) -> int:
        """The width that gives this cell about as many parameters as a complex one of `width`."""
        step = 2 * heads  # RoPE turns a real head's features in pairs
        return width if self.complex else max(round(WIDTH_RATIO * width / step), 1) * step


PCT = Cell()
CELLS = {
    "real-softmax": Cell(gate="softmax", complex=False, normalise=False),
    "real-sigmoid": Cell(complex=False, normalise=False),
    "real-screen": Cell(gate="screen", complex=False),
    "complex-softmax": Cell(gate="softmax", normalise=False),
    "pct": PCT,
    "complex-screen": Cell(gate="screen"),
}
ABLATIONS = {
    **{f"pct-{gate}": replace(PCT, gate=gate) for gate in ("relu", "clamped", "cubic")},
    **{f"pct-{gate}-open": replace(PCT, gate=gate, bias=0.0) for gate in ("relu", "clamped")},
    **{f"pct-real-{part}": replace(PCT, real=part) for part in "qkvo"},
}


def resolve_cell(cell: str | Cell) -> Cell:
    """The cell or the ablation of that name."""
    if isinstance(cell, Cell):
        return cell
    if cell not in (known := CELLS | ABLATIONS):
        raise InputError(f"unknown cell {cell!r}; use one of {', '.join(known)}")
    return known[cell]
