"""An expression as a torch function that works in log space, to test other code against."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import sympy
import torch
from torch import Tensor

from bpverify.bridge.expressions.definitions import CORNERS, unfold, without_derivatives
from bpverify.bridge.expressions.parser import parse_expression
from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.symbolic import OPERATIONS
from bpverify.bridge.expressions.tree import ONE, Node, walk
from bpverify.core.errors import InputError
from bpverify.models.expressions import Log1p, LogAddExp, evaluate


@dataclass(frozen=True, slots=True)
class _Form:
    """A value p. Where its shape makes it positive, log p; where below 1 too, log(1 − p)."""

    value: sympy.Expr
    log: sympy.Expr | None = None
    log_rest: sympy.Expr | None = None
    log_odds: sympy.Expr | None = None


def _exp(x: sympy.Expr) -> sympy.Expr:
    return sympy.exp(x, evaluate=False)


def _positive(log: sympy.Expr) -> _Form:
    return _Form(_exp(log), log)


def _from_log_odds(x: sympy.Expr) -> _Form:
    log = -LogAddExp(0, -x)
    return _Form(_exp(log), log, -LogAddExp(0, x), x)


def _belief(value: sympy.Expr, log: sympy.Expr, log_rest: sympy.Expr) -> _Form:
    return _Form(value, log, log_rest, log - log_rest)


def _in_log_space(node: Node, args: list[_Form]) -> _Form | None:
    """The operation on logarithms, where the shape of its operands allows that."""
    p, q = args[0], args[-1]
    beliefs = all(arg.log_odds is not None for arg in args)
    positive = all(arg.log is not None for arg in args)
    match node.op:
        case "sigmoid":
            return _from_log_odds(p.value)
        case "softmax":
            scores = [arg.value for arg in args]
            own = scores.pop(int(node.value))
            return _from_log_odds(-reduce(LogAddExp, [score - own for score in scores]))
        case "exp":
            return _positive(p.value)
        case "softplus":
            return _Form(LogAddExp(0, p.value))
        case "logsumexp":
            return _Form(reduce(LogAddExp, [arg.value for arg in args]))
        case "update" if beliefs:
            return _from_log_odds(sympy.Add(*(arg.log_odds for arg in args)))
        case "logit" if beliefs:
            return _Form(p.log_odds)
        case "odds" if beliefs:
            return _positive(p.log_odds)
        case "log" if positive:
            return _Form(p.log)
        case "sub" if node.args[0] == ONE and q.log_odds is not None:
            return _Form(_exp(q.log_rest), q.log_rest, q.log, -q.log_odds)
        case "mul" if beliefs:
            rest = LogAddExp(p.log_rest, sympy.Add(p.log, q.log_rest))
            return _belief(p.value * q.value, sympy.Add(p.log, q.log), rest)
        case "mul" if positive:
            return _positive(sympy.Add(p.log, q.log))
        case "div" if positive:
            return _positive(sympy.Add(p.log, sympy.Mul(-1, q.log)))
        case "add" if positive:
            return _Form(p.value + q.value, LogAddExp(p.log, q.log))
        case "pow" if p.log is not None:
            return _positive(q.value * p.log)
    return None


class Expectation:
    """Call it with a tensor for each variable, by name or in the order of `variables`.

    It broadcasts, keeps the inputs' type and device, and is differentiable.
    """

    def __init__(self, expression: Node, real: frozenset[str]) -> None:
        self.text = to_text(expression)
        self.variables = tuple(node.name for node in walk(expression) if node.name)
        self._real = real
        self._symbols = {name: sympy.Symbol(name) for name in self.variables}
        self._forms: dict[Node, _Form] = {}
        self._expression = self._form(expression).value

    def __repr__(self) -> str:
        return f"Expectation({', '.join(self.variables)} -> {self.text})"

    def __call__(self, /, *positional: Tensor | float, **named: Tensor | float) -> Tensor:
        given = dict(zip(self.variables, positional, strict=False), **named)
        if len(positional) + len(named) != len(self.variables) or given.keys() != {*self.variables}:
            raise InputError(
                f"{self.text} takes one value for each of: {', '.join(self.variables)}"
            )
        floats = (v for v in given.values() if isinstance(v, Tensor) and v.is_floating_point())
        tensors = [*floats] or [torch.zeros((), dtype=torch.float64)]
        dtype = reduce(torch.promote_types, (each.dtype for each in tensors))
        working = torch.promote_types(dtype, torch.float32)
        values = {
            self._symbols[name]: torch.as_tensor(value, dtype=working, device=tensors[0].device)
            for name, value in given.items()
        }
        return evaluate(self._expression, values).to(dtype)

    def assert_matches(
        self,
        function: Callable[..., Tensor],
        *,
        gradients: bool = True,
        tolerance: float = 1e-6,
        reach: float = 8.0,
        samples: int = 1000,
        dtype: torch.dtype = torch.float64,
        seed: int = 0,
    ) -> None:
        """Fail unless `function` has our values and gradients on samples. This is no proof.

        It is called with a vector for each of `variables`, in order. Real variables, and the
        log-odds of the others, are uniform within `reach` of 0. The tolerance is relative for
        values above 1 and absolute below.
        """
        __tracebackhide__ = True
        drawn = draw_inputs(self.variables, self._real, reach, samples, seed)
        inputs = [row.to(dtype) for row in drawn]
        theirs = _with_gradients(function, inputs, gradients)
        ours = _with_gradients(self, [each.double() for each in inputs], gradients)
        labels = ["the value", *(f"the gradient in {name}" for name in self.variables)]
        for label, actual, expected in zip(labels, theirs, ours, strict=False):
            if actual.shape != expected.shape:
                raise AssertionError(f"expected shape {(*expected.shape,)}, not {(*actual.shape,)}")
            error = ((actual - expected).abs() / expected.abs().clamp(min=1)).nan_to_num(torch.inf)
            error = error.where(expected.isfinite(), 0)
            if not expected.isfinite().any():
                raise InputError(f"{self.text} is not finite at any sample")
            if error.max() > tolerance:
                worst = int(error.argmax())
                pairs = zip(self.variables, inputs, strict=True)
                where = ", ".join(f"{name} = {row[worst].item()!r}" for name, row in pairs)
                raise AssertionError(
                    f"{label} differs from that of {self.text} at {where}: "
                    f"got {actual.flatten()[worst].item()!r}, "
                    f"expected {expected.flatten()[worst].item()!r}"
                )

    def _form(self, node: Node) -> _Form:
        if node not in self._forms:
            self._forms[node] = self._translate(node)
        return self._forms[node]

    def _translate(self, node: Node) -> _Form:
        if node.name:
            p = self._symbols[node.name]
            return _Form(p) if node.name in self._real else _belief(p, sympy.log(p), Log1p(-p))
        if not node.args:
            return _constant(sympy.Rational(node.value))
        if node.op == "diff" and any(part.op in CORNERS for part in walk(node)):
            return self._form(without_derivatives(node))
        args = [self._form(arg) for arg in node.args]
        if node.op == "div" and all(arg.value.is_Rational and arg.value for arg in args):
            return _constant(args[0].value / args[1].value)
        if found := _in_log_space(node, args):
            return found
        if node.op not in OPERATIONS and (meaning := unfold(node)):
            return self._form(meaning)
        return _Form(OPERATIONS[node.op](*(arg.value for arg in args)))


def _constant(p: sympy.Rational) -> _Form:
    if 0 < p < 1:
        return _belief(p, sympy.log(p), sympy.log(1 - p))
    return _Form(p, sympy.log(p) if p > 0 else None)


def draw_inputs(
    variables: tuple[str, ...], real: frozenset[str], reach: float, samples: int, seed: int
) -> list[Tensor]:
    """A row for each variable: itself if real, or else its log-odds, is uniform within `reach`."""
    generator = torch.Generator().manual_seed(seed)
    draws = torch.rand(len(variables), samples, generator=generator, dtype=torch.float64)
    scores = zip(variables, (2 * draws - 1) * reach, strict=True)
    return [row if name in real else row.sigmoid() for name, row in scores]


def _with_gradients(
    function: Callable[..., Tensor], inputs: list[Tensor], gradients: bool
) -> list[Tensor]:
    leaves = [each.clone().requires_grad_(gradients) for each in inputs]
    output = function(*leaves)
    slopes: Iterable[Tensor] = map(torch.zeros_like, leaves if gradients else [])
    if gradients and leaves and output.requires_grad:
        slopes = torch.autograd.grad(output.sum(), leaves, materialize_grads=True)
    return [each.detach().double() for each in (output, *slopes)]


def expectation(expression: str, *, real: str | Iterable[str] = ()) -> Expectation:
    """An expression in the language of `derive`, as a torch function. It needs no Lean."""
    names = real.replace(",", " ").split() if isinstance(real, str) else real
    return Expectation(parse_expression(expression), frozenset(names))
