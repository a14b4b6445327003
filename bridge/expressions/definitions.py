"""What each function means, and its derivative, in terms of arithmetic, `exp` and `log`."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache, reduce
from typing import Any

from bpverify.bridge.exported import exported
from bpverify.bridge.expressions.tree import ONE, ZERO, Node, Relation, call, number, rewrite
from bpverify.core.limits import Limit

LARGEST_POWER = Limit(1000, "factors")
CORNERS = ("abs", "min", "max")
_EXTRACTED = {
    "update": "updateBelief",
    **{name: name for name in ("sigmoid", "logit", "odds", "tanh", "atanh", "softplus", "parity")},
}


@cache
def _formulas() -> Any:
    with exported() as data:
        return data["formulas"]


def _apply(name: str, *args: Node) -> Node:
    formula = _formulas()[name]
    bound = dict(zip(formula["arguments"], args, strict=True))

    def build(term: list[Any]) -> Node:
        head, *operands = term
        if head == "var":
            return bound[operands[0]]
        return number(Fraction(operands[0])) if head == "num" else call(head, *map(build, operands))

    return build(formula["term"])


def spell_out(node: Node) -> Node | None:
    """Remove one piece of notation, or None if the top of `node` is a Lean term as it stands."""
    if node.op == "num" and node.value.denominator > 1:
        return number(node.value.numerator) / number(node.value.denominator)
    if node.op in ("update", "parity", "min", "max") and len(node.args) != 2:
        return reduce(lambda first, second: call(node.op, first, second), node.args)
    if node.op == "pow":
        base, exponent = node.args
        if (whole := exponent.integer) is None:
            return call("exp", exponent * call("log", base))
        LARGEST_POWER.check(abs(whole), "a power")
        if exponent.op == "neg":
            return ONE / base**-whole if whole < 0 else base**whole
    return None


@lru_cache(maxsize=20_000)
def unfold(node: Node) -> Node | None:
    """The definition of the top of `node`, as Lean has it, or None for a basic operation."""
    if spelt := spell_out(node):
        return spelt
    if node.op in _EXTRACTED:
        return _apply(_EXTRACTED[node.op], *node.args)
    if node.op in ("softmax", "logsumexp"):
        weights = [_apply("scoreWeight", score) for score in node.args]
        total = reduce(lambda rest, w: w + rest, weights[::-1], ZERO)
        return (
            weights[int(node.value)] / total if node.op == "softmax" else _apply("logSumExp", total)
        )
    return None


def branches(corner: Node) -> tuple[Node, Node, Node, Node]:
    """For `abs`, `min` or `max`: x and y, its value where x ≤ y, and its value where y ≤ x."""
    x, y = corner.args[0], corner.args[-1]
    return {"abs": (x, ZERO, -x, x), "min": (x, y, x, y), "max": (x, y, y, x)}[corner.op]


def conditions(*roots: Node) -> set[Relation]:
    """What must hold for the expressions to be defined."""
    found, seen, pending = set(), set(), [*roots]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += filter(None, [*node.args, unfold(node)])
            if node.op == "div":
                found.add(Relation(node.args[1], "!=", ZERO))
            elif node.op in ("log", "logit"):
                inside = node.args[0] if node.op == "log" else call("odds", *node.args)
                found.add(Relation(ZERO, "<", inside))
    return found


def chain_rule(node: Node, slope: Callable[[Node], Node]) -> Node:
    """The derivative of a basic operation, as the lemmas of `HasDeriv` state it."""
    f, g = node.args[0], node.args[-1]
    match node.op:
        case "abs" | "min" | "max":  # `sign` has no known value at 0, where there may be no slope
            x, y, below, above = branches(node)
            turn = call("sign", x - y) * (slope(above) - slope(below))
            return (slope(above) + slope(below) + turn) / number(2)
        case "sign":
            return ZERO * node
        case "add" | "sub" | "neg":
            return node.with_args(map(slope, node.args))
        case "mul":
            return slope(f) * g + f * slope(g)
        case "div":
            return (slope(f) - node * slope(g)) / g
        case "exp":
            return node * slope(f)
        case "log":
            return ONE / f * slope(f)
    return g * f ** (int(g.value) - 1) * slope(f) if g.value else ZERO


def without_derivatives(root: Node) -> Node:
    """Carry out every `diff`, with no simplification."""

    def differentiate(node: Node) -> Node | None:
        if node.op != "diff":
            return None
        body, by = node.args

        @cache
        def slope(part: Node) -> Node:
            if by.name not in part.variables:
                return ZERO
            if part == by:
                return ONE
            return slope(meaning) if (meaning := unfold(part)) else chain_rule(part, slope)

        return slope(body)

    return rewrite(root, differentiate)
