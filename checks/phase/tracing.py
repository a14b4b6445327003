"""Reads the formula of a module that turns scores into weights, from its captured graph."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.bridge.expressions.tree import ONE, Node, call, number
from bpverify.checks.phase.forms import S
from bpverify.models.capture.capture import capture
from bpverify.models.capture.graph import CaptureError, Step, Value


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


_DEEPEST = 200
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
}


def traced_formula(module: nn.Module, scores: Tensor) -> Node:
    """The real-number function of one score that `module` applies to rows shaped like `scores`."""
    noise = torch.Generator().manual_seed(0)
    try:
        graph = capture(
            module, lambda rows: [torch.randn(rows, *scores.shape[1:], generator=noise).to(scores)]
        ).single
    except CaptureError as error:
        raise UnreadableError(str(error)) from error
    graph = graph.needed_for(graph.output)
    formulas: dict[Value, Node] = {graph.inputs[0]: S}

    def read(value: Any) -> Node | None:
        if not isinstance(value, Value):
            return None if value is None else _constant(value)
        return formulas[value] if value in formulas else _constant(graph.known[value])

    def apply(step: Step) -> Node:
        space, _, name = step.name.partition(".")
        try:
            if space == "aten" and step.results[0].dtype in (torch.float32, torch.float64):
                options = {key: read(value) for key, value in step.kwargs.items()}
                return _OPERATIONS[name](*map(read, step.args), **options)
        except (KeyError, TypeError):
            pass
        raise UnreadableError(f"it uses {step.operation}")

    depths: dict[Value, int] = {}
    for step in graph.steps:
        formulas[step.results[0]] = apply(step)
        depths[step.results[0]] = 1 + max(
            (depths.get(each, 0) for each in step.operands), default=0
        )
        if depths[step.results[0]] > _DEEPEST:
            raise UnreadableError("it is too deep")
    return read(graph.output) or S


def _constant(value: object) -> Node:
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise UnreadableError("it has a constant that is not one finite real number")
    return number(Fraction(value))
