"""Evaluates SymPy expressions on tensors, by walking the tree. No code is generated."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy
import torch
from torch import Tensor

from bpverify.bridge.specification import shipped_specification
from bpverify.core.errors import InputError


class LogAddExp(sympy.Function):  # type: ignore[misc]
    """log(exp(x) + exp(y)), kept whole so that it is evaluated without overflow."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        own, other = self.args if argindex == 1 else self.args[::-1]
        return sympy.exp(-LogAddExp(0, other - own))


class Log1p(sympy.Function):  # type: ignore[misc]
    """log(1 + x), kept whole so that it is accurate for small x."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return 1 / (1 + self.args[0])


_FUNCTIONS: dict[type, Callable[..., Any]] = {
    LogAddExp: torch.logaddexp,
    Log1p: torch.log1p,
    sympy.Add: lambda *terms: reduce(operator.add, terms),
    sympy.Mul: lambda *factors: reduce(operator.mul, factors),
    sympy.Pow: operator.pow,
    sympy.exp: torch.exp,
    sympy.log: torch.log,
    sympy.tanh: torch.tanh,
    sympy.Abs: torch.abs,
    sympy.sign: torch.sign,
    sympy.Min: lambda *values: reduce(torch.minimum, values),
    sympy.Max: lambda *values: reduce(torch.maximum, values),
}


def evaluate(expression: sympy.Expr, values: Mapping[sympy.Symbol, Tensor]) -> Tensor:
    """The value of `expression`, broadcast over `values`. It is differentiable in them."""
    like = next(iter(values.values()), torch.zeros((), dtype=torch.float64))
    known: dict[sympy.Expr, Tensor] = dict(values)

    def visit(node: sympy.Expr) -> Tensor:
        if node not in known:
            if node.is_number and node.is_extended_real:
                known[node] = like.new_tensor(float(node))
            elif node.func in _FUNCTIONS:
                known[node] = _FUNCTIONS[node.func](*map(visit, node.args))
            else:
                raise InputError(f"cannot evaluate {node} on tensors")
        return known[node]

    return torch.broadcast_tensors(visit(expression), *values.values())[0]  # type: ignore[no-any-return]


def lean_formula(name: str, *values: Tensor | float) -> Tensor:
    """A formula of the shipped specification. Plain numbers are taken as float64."""
    formula = shipped_specification().formulas[name]
    tensors = (v if isinstance(v, Tensor) else torch.tensor(v, dtype=torch.float64) for v in values)
    return evaluate(formula.expression, dict(zip(formula.arguments, tensors, strict=True)))
