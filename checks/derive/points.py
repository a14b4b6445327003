"""The value of an expression at a point: exact where it is rational, or else in a proven ball."""

from collections.abc import Mapping
from fractions import Fraction

from flint import arb, ctx, fmpq

from bpverify.bridge.expressions.definitions import unfold, without_derivatives
from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import Node, Relation, number, walk

Number = fmpq | arb
PRECISION = 768
_MOST_EXACT_BITS = 20_000


class UndefinedError(Exception):
    """`node` has no value at the point, for certain: it divides by zero or takes a bad log."""

    def __init__(self, node: Node, cause: str) -> None:
        self.node, self.cause = node, cause


class Point:
    """Values for the variables, given as expressions, and what follows from them."""

    def __init__(self, values: Mapping[str, Node]) -> None:
        self.values = values
        self._known: dict[Node, Number] = {}

    def at(self, node: Node) -> Number:
        """The value of `node`. A ball that says nothing is NaN or infinitely wide."""
        if node not in self._known:
            with ctx.workprec(PRECISION):
                value = self._compute(node)
                large = isinstance(value, fmpq) and value.height_bits() > _MOST_EXACT_BITS
                self._known[node] = arb(value) if large else value
        return self._known[node]

    def sign(self, node: Node) -> int | None:
        """The sign of `node`, or None where its ball holds zero and other numbers."""
        value = self.at(node)
        return 1 if value > 0 else -1 if value < 0 else 0 if value == 0 else None

    def satisfies(self, relation: Relation) -> bool | None:
        """Whether the relation holds, or None if the balls cannot tell."""
        if (sign := self.sign(relation.left - relation.right)) is None:
            return None
        return {"=": sign == 0, "<": sign < 0, "<=": sign <= 0, "!=": sign != 0}[relation.op]

    def is_level(self, relation: Relation) -> bool:
        """Whether the sides agree to hundreds of bits, so that they may be equal."""
        gap, tiny = self.at(relation.left - relation.right), fmpq(1, 2 ** (PRECISION // 2))
        return bool(gap < tiny and gap > -tiny)

    def fingerprint(self, node: Node) -> str:
        """Some digits of the value, the same for equal expressions."""
        with ctx.workprec(PRECISION):
            return str((arb(self.at(node)) + arb.pi()).str(60, radius=False))

    def text(self, node: Node, digits: int = 17) -> str:
        """The value as a short decimal or fraction, or else rounded to some digits."""
        value = self.at(node)
        if isinstance(value, fmpq) and 10**15 % value.q == 0 and abs(value) < 10**15:
            return to_text(number(Fraction(str(value))))
        if isinstance(value, fmpq) and value.height_bits() < 40:
            return str(value)
        if isinstance(value, arb) and value.contains(0) and value.rad() < 2.0 ** -(PRECISION // 2):
            return "0"
        with ctx.workprec(PRECISION):
            return str(arb(value).str(digits, radius=False))

    def _compute(self, node: Node) -> Number:
        if node.op == "var":
            return self.at(self.values[node.name])
        if node.op == "num":
            return fmpq(*Fraction(node.value).as_integer_ratio())
        args = [self.at(arg) for arg in node.args]
        if not all(isinstance(arg, fmpq) or arg.is_finite() for arg in args):
            return arb.nan()
        if node.op == "diff":
            return [*map(self.at, walk(without_derivatives(node)))][-1]  # with no deep recursion
        if meaning := unfold(node):
            try:
                return self.at(meaning)
            except UndefinedError as error:
                raise UndefinedError(node, error.cause) from None
        return _apply(node, args[0], args[-1])


def _apply(node: Node, x: Number, y: Number) -> Number:
    match node.op:
        case "add":
            return x + y
        case "sub":
            return x - y
        case "mul":
            return x * y
        case "neg":
            return -x
        case "pow":
            return x ** int(node.args[1].value)
        case "div":
            if y == 0:
                raise UndefinedError(node, "divides by zero")
            return x / y
        case "abs":
            return x if x >= 0 else -x if x < 0 else arb(x).union(-arb(x))
        case "min" | "max":
            if x <= y or y <= x:
                return x if (x <= y) == (node.op == "min") else y
            return arb(x).union(arb(y))
        case "sign":
            return fmpq(1) if x > 0 else fmpq(-1) if x < 0 else arb.nan()
        case "exp":
            return fmpq(1) if x == 0 else arb(x).exp()
    if x <= 0:
        raise UndefinedError(node, "takes the logarithm of a number that is not positive")
    return fmpq(0) if x == 1 else arb(x).log()
