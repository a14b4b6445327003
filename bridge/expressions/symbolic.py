"""An expression in SymPy, built from the tree. No text reaches `sympify`."""

import operator
from collections.abc import Callable, Mapping
from functools import cache

import sympy

from bpverify.bridge.expressions.definitions import unfold
from bpverify.bridge.expressions.tree import Node

OPERATIONS: dict[str, Callable[..., sympy.Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "pow": operator.pow,
    "exp": sympy.exp,
    "log": sympy.log,
    "diff": sympy.diff,
    "tanh": sympy.tanh,
    "abs": sympy.Abs,
    "sign": sympy.sign,
    "min": sympy.Min,
    "max": sympy.Max,
    "relu": lambda x: sympy.Max(x, 0),
}


def to_sympy(root: Node, symbols: Mapping[str, sympy.Expr] | None = None) -> sympy.Expr:
    """The expression with Lean's definitions unfolded. Names not in `symbols` are real symbols."""

    @cache
    def visit(node: Node) -> sympy.Expr:
        if node.op == "var":
            return (symbols or {}).get(node.name, sympy.Symbol(node.name, real=True))
        if node.op == "num":
            return sympy.Rational(node.value)
        if (meaning := unfold(node)) and node.op not in OPERATIONS:
            return visit(meaning)
        return OPERATIONS[node.op](*map(visit, node.args))

    return visit(root)
