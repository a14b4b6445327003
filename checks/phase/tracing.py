"""Reads the formula of a module that turns scores into weights, from its exported graph."""

import logging
import math
import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor, fx, nn

from bpverify.bridge.expressions.tree import ONE, Node, call, number
from bpverify.checks.phase.forms import S


class UnreadableError(Exception):
    """The module is not made of the operations that formulas have."""


def _clamp(x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    raised = call("max", x, min) if min else x
    return call("min", raised, max) if max else raised


def _softplus(x: Node, beta: Node = ONE, threshold: Node | None = None) -> Node:
    """Torch takes x itself beyond the threshold, which by default is less than rounding shows."""
    if threshold and (threshold.op != "num" or threshold.value < 20):
        raise UnreadableError("its softplus has a low threshold")
    return call("log", ONE + call("exp", beta * x)) / beta


_LEAK = number(Fraction(0.01))
_HALF = number(Fraction(1, 2))
_OPERATIONS: dict[str, Callable[..., Node]] = {
    "add": lambda x, y, alpha=ONE: x + alpha * y,
    "sub": lambda x, y, alpha=ONE: x - alpha * y,
    "rsub": lambda x, y, alpha=ONE: y - alpha * x,
    "mul": Node.__mul__,
    "div": Node.__truediv__,
    "neg": Node.__neg__,
    "pow": lambda x, y: call("pow", x, y),
    "square": lambda x: x**2,
    "sqrt": lambda x: call("pow", x, _HALF),
    "rsqrt": lambda x: call("pow", x, -_HALF),
    "reciprocal": lambda x: ONE / x,
    "exp": lambda x: call("exp", x),
    "log": lambda x: call("log", x),
    "log1p": lambda x: call("log", ONE + x),
    "sigmoid": lambda x: call("sigmoid", x),
    "silu": lambda x: x * call("sigmoid", x),
    "softplus": _softplus,
    "tanh": lambda x: call("tanh", x),
    "relu": lambda x: call("relu", x),
    "leaky_relu": lambda x, leak=_LEAK: call("relu", x) - leak * call("relu", -x),
    "abs": lambda x: call("abs", x),
    "minimum": lambda x, y: call("min", x, y),
    "maximum": lambda x, y: call("max", x, y),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "hardtanh": lambda x, low=-ONE, high=ONE: _clamp(x, low, high),
    "clone": lambda x: x,
    "lift_fresh_copy": lambda x: x,
}


def traced_formula(module: nn.Module, scores: Tensor) -> Node:
    """The real-number function of one score that `module` applies to rows shaped like `scores`."""
    quiet, logger = logging.root.manager.disable, logging.disable
    logger(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(module, (scores.clone(),), strict=False)
            program = program.run_decompositions({})
    except Exception as error:  # whatever the user's code or the exporter raises
        raise UnreadableError(f"torch.export fails with {type(error).__name__}") from error
    finally:
        logger(quiet)
    stored = {**program.state_dict, **program.constants}
    inputs = {
        each.arg.name: S if each.target is None else stored[each.target]
        for each in program.graph_signature.input_specs
    }
    if len(outputs := program.graph.output_node().all_input_nodes) != 1:
        raise UnreadableError("it changes its own state")
    known: dict[fx.Node, Node] = {}

    def read(value: Any) -> Node | None:
        if not isinstance(value, fx.Node):
            return None if value is None else _constant(value)
        if value not in known:
            known[value] = _constant(inputs[value.name]) if value.name in inputs else apply(value)
        return known[value]

    def apply(node: fx.Node) -> Node:
        space, _, name = str(node.target).rpartition(".")[0].partition(".")
        real = getattr(node.meta.get("val"), "dtype", None) in (torch.float32, torch.float64)
        try:
            if space == "aten" and real:
                options = {key: read(value) for key, value in node.kwargs.items()}
                return _OPERATIONS[name](*map(read, node.args), **options)
        except (KeyError, TypeError):
            pass
        raise UnreadableError(f"it uses {node.target}")

    try:
        return read(outputs[0]) or S
    except RecursionError as error:
        raise UnreadableError("it is too deep") from error


def _constant(value: object) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise UnreadableError("it has a constant that is not one finite real number")
    return number(Fraction(value))
