"""Forms of a gate's formula that are easier to bound: lowered, without corners, and factored."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache, reduce
from typing import Any

from flint import fmpq, fmpq_mpoly_ctx

from bpverify.bridge.expressions.definitions import chain_rule, unfold
from bpverify.bridge.expressions.tree import (
    ONE,
    ZERO,
    Node,
    call,
    number,
    product,
    rewrite,
    signed_sum,
    variable,
    walk,
)
from bpverify.checks.phase.ranges import NoValueError, Stretch
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit

PARTS = Limit(5000, "distinct parts once its functions are written out")
NESTING = Limit(160, "levels of nesting once its functions are written out")

S = variable("s")
_TWO = number(2)
_RATIONAL = ("add", "sub", "mul", "div", "neg", "pow", "num")
_MOST_TERMS, _MOST_DEGREE, _MOST_ATOMS, _MOST_BITS = 200, 64, 12, 2000


def lowered(formula: Node) -> Node:
    """The same function, defined at the same scores, in basic operations.

    They are arithmetic, whole powers, `root` (a power whose exponent is the node's value), `exp`,
    `log`, and `max` of two.
    """
    result = rewrite(formula, _lower)
    depths: dict[Node, int] = {}
    for node in walk(result):
        depths[node] = 1 + max((depths[arg] for arg in node.args), default=0)
    PARTS.check(len(depths), "the gate")
    NESTING.check(depths[result], "the gate")
    return result


def _lower(node: Node) -> Node | None:
    x = node.args[0] if node.args else ZERO
    match node.op:
        case "num":
            return None
        case "tanh":
            return _TWO * lowered(call("sigmoid", _TWO * x)) - ONE
        case "relu":
            return call("max", x, ZERO)
        case "abs":
            return call("max", x, -x)
        case "max":
            return reduce(lambda a, b: call("max", a, b), node.args)
        case "min":
            return -reduce(lambda a, b: call("max", a, b), [-each for each in node.args])
        case "softmax":
            own = node.args[place := int(node.value)]
            rest = [call("exp", each - own) for i, each in enumerate(node.args) if i != place]
            return ONE / reduce(Node.__add__, rest, ONE)
        case "diff":
            if has_corners(x):
                raise InputError("diff cannot be applied to relu, abs, min or max")
            return slope(x, node.args[1]) + ZERO * x  # where x has no value, neither has this
        case "pow" if node.args[1].integer is None and (exponent := _constant(node.args[1])):
            return Node("root", (x,), value=exponent)
    return (meaning := unfold(node)) and lowered(meaning)


def _constant(node: Node) -> Fraction | None:
    """The value of a formula that is a fraction of moderate size."""
    try:
        value = None if node.variables else Stretch(Fraction(0), Fraction(0)).values(node)
    except NoValueError:
        return None
    return Fraction(value.low) if value and value.low == value.high and value.size < 1000 else None


def has_corners(formula: Node) -> bool:
    """Whether a `max` is left in it."""
    return any(node.op == "max" for node in walk(formula))


def without_corners(formula: Node, sign: Callable[[Node], int | None]) -> Node:
    """Each `max` replaced by its greater side, where `sign` of their difference tells which."""

    def choose(node: Node) -> Node | None:
        if node.op != "max" or (side := sign(node.args[0] - node.args[1])) is None:
            return None
        return node.args[side < 0]

    return rewrite(formula, choose)


def slope(formula: Node, by: Node = S) -> Node:
    """The derivative of a formula that has no corners, wherever this has a value."""

    @cache
    def visit(node: Node) -> Node:
        if by.name not in node.variables:
            return ZERO
        if node.op == "root":
            less = Node("root", node.args, value=node.value - 1)
            return number(node.value) * less * visit(node.args[0])
        return ONE if node == by else chain_rule(node, visit)

    return visit(formula)


class _TooLargeError(Exception):
    pass


@lru_cache(maxsize=256)
def factored(formula: Node) -> Node | None:
    """One fraction of factored polynomials, equal to the formula wherever that has a value."""
    try:
        atoms, top, bottom = _fraction(formula)
    except (_TooLargeError, ZeroDivisionError):
        return None

    def rebuilt(polynomial: Any) -> Node:
        scale, factors = polynomial.factor()
        powers = [signed_sum(map(term, each.terms())) ** int(times) for each, times in factors]
        return product([number(_exact(scale)), *powers])

    def term(entry: tuple[tuple[int, ...], fmpq]) -> tuple[bool, Node]:
        powers = [atom ** int(times) for atom, times in zip(atoms, entry[0], strict=True) if times]
        return entry[1] > 0, product([number(abs(_exact(entry[1]))), *powers])

    return rebuilt(top) / rebuilt(bottom)


def rational_zeros(formula: Node) -> set[Fraction]:
    """The scores at which a factor that is linear in `s` vanishes. There may be other zeros."""
    try:
        top = _fraction(formula)[1]
    except (_TooLargeError, ZeroDivisionError):
        return set()
    linear = [each for each, _ in top.factor()[1] if each.total_degree() == each.degrees()[0] == 1]
    lines = [
        [*map(_exact, each.coeffs()), Fraction(0)] for each in linear if not any(each.degrees()[1:])
    ]
    return {-line[1] / line[0] for line in lines}


def _exact(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def _split_exponential(node: Node) -> Node | None:
    """exp(a + b) = exp a · exp b and exp(ka) = (exp a)^k, so that like terms can cancel."""
    if node.op != "exp":
        return None

    def exp(x: Node) -> Node:
        return _split_exponential(call("exp", x)) or call("exp", x)

    inside = node.args[0]
    if inside.size > _MOST_TERMS:
        return None
    match inside.op, inside.args:
        case "neg", (x,):
            return ONE / exp(x)
        case "add" | "sub", (x, y):
            return exp(x) * exp(y) if inside.op == "add" else exp(x) / exp(y)
        case "mul", (x, y) if x.op == "num" and x.integer and x.integer < _MOST_DEGREE:
            return exp(y) ** x.integer
        case "mul", (x, y) if x.op == "neg":
            return ONE / exp(x.args[0] * y)
    return None


def _fraction(formula: Node) -> tuple[list[Node], Any, Any]:
    """The parts that are not arithmetic, `s` first, and two coprime polynomials in them."""
    formula, atoms = rewrite(formula, _split_exponential), [S]
    ring = fmpq_mpoly_ctx.get(("x", _MOST_ATOMS))
    one = ring.constant(1)

    @cache
    def visit(node: Node) -> tuple[Any, Any]:
        if node.op == "num":
            return ring.constant(fmpq(*node.value.as_integer_ratio())), one
        if node.op not in _RATIONAL:
            atoms.extend([] if node in atoms else [node])
            if len(atoms) > _MOST_ATOMS:
                raise _TooLargeError
            return ring.gens()[atoms.index(node)], one
        (a, b), (c, d) = visit(node.args[0]), visit(node.args[-1])
        match node.op:
            case "add" | "sub":
                return _reduced(a * d + (c if node.op == "add" else -c) * b, b * d)
            case "neg":
                return -a, b
            case "pow":
                times = range(int(node.args[1].value))
                return reduce(lambda x, _: _reduced(x[0] * a, x[1] * b), times, (one, one))
        return _reduced(a * c, b * d) if node.op == "mul" else _reduced(a * d, b * c)

    top, bottom = visit(formula)
    return atoms + [ONE] * (_MOST_ATOMS - len(atoms)), top, bottom


def _reduced(top: Any, bottom: Any) -> tuple[Any, Any]:
    if bottom == 0:
        raise ZeroDivisionError
    for each in (top, bottom):
        wide = len(each) > _MOST_TERMS or each.total_degree() > _MOST_DEGREE
        if wide or any(value.height_bits() > _MOST_BITS for value in each.coeffs()):
            raise _TooLargeError
    common = top.gcd(bottom)
    return top / common, bottom / common
