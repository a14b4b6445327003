"""The short proofs: expressions whose shape makes them beliefs, ratios or their logarithms.

Each rule mirrors the lemma of `Shape.lean` that it names. The polynomials are not in lowest
terms, and are never written out, which is what makes these proofs quick to check.
"""

from collections.abc import Callable

from bpverify.bridge.expressions.definitions import spell_out
from bpverify.bridge.expressions.tree import ONE, Node, call
from bpverify.checks.derive.polynomials import UNITY, Poly
from bpverify.checks.derive.script import Fact, Value
from bpverify.checks.derive.signs import Signs

_MOST_TERMS = 1000
_MOST_FACTORS = 8

Rule = Callable[[Node], Value | None]


def _value(top: Poly, bottom: Poly, template: str, *parts: Value) -> Value | None:
    if max(len(top), len(bottom)) > _MOST_TERMS:
        return None
    return Value(top, bottom, Fact(template, *(part.fact for part in parts)))


def _kept(p: Value | None, rule: str) -> Value | None:
    return p and _value(p.top, p.bottom, f"{{}}.{rule}", p)


def _swapped(p: Value | None, rule: str) -> Value | None:
    return p and _value(p.bottom, p.top, f"{{}}.{rule}", p)


def _times(p: Value | None, q: Value | None, rule: str) -> Value | None:
    return p and q and _value(p.top * q.top, p.bottom * q.bottom, f"{{}}.{rule} {{}}", p, q)


def _over(p: Value | None, q: Value | None, rule: str) -> Value | None:
    return p and q and _value(p.top * q.bottom, p.bottom * q.top, f"{{}}.{rule} {{}}", p, q)


class Shapes:
    """Finds proofs of `Belief`, `Ratio` and `Logarithm`."""

    def __init__(self, exponential: Rule, signs: Signs) -> None:
        """`exponential` gives the `Ratio` of exp(x), where x has no shape of its own."""
        self.variables: dict[Node, Value] = {}
        self._exponential, self._signs = exponential, signs
        self._found: dict[tuple[str, Node], Value | None] = {}

    def forget(self, names: set[str]) -> None:
        """Stop treating these variables as free."""
        self.variables = {k: v for k, v in self.variables.items() if k.name not in names}
        self._found.clear()

    def belief(self, node: Node) -> Value | None:
        """The odds of `node`, which lies in (0, 1)."""
        return self._cached(self._belief, node)

    def ratio(self, node: Node) -> Value | None:
        """`node` as a quotient of positive polynomials."""
        return self._cached(self._ratio, node)

    def logarithm(self, node: Node) -> Value | None:
        """exp(`node`) as a quotient of positive polynomials."""
        return self._cached(self._logarithm, node)

    def equal(self, left: Node, right: Node) -> Fact | None:
        """A proof of `left = right`, if both come to the same pair of polynomials."""
        for shape in (self.belief, self.ratio, self.logarithm):
            p, q = shape(left), shape(right)
            if p and q and (p.top, p.bottom) == (q.top, q.bottom):
                return Fact("{}.unique {} checked", p.fact, q.fact)
        return None

    def _cached(self, rule: Rule, node: Node) -> Value | None:
        key = rule.__name__, node
        if key not in self._found:
            spelt = spell_out(node)
            self._found[key] = self._cached(rule, spelt) if spelt else rule(node)
        return self._found[key]

    def _belief(self, node: Node) -> Value | None:
        if not node.args:
            return self.variables.get(node)
        x, y = node.args[0], node.args[-1]
        match node.op:
            case "sub" if x == ONE:
                return _swapped(self.belief(y), "complement")
            case "update":
                return _times(self.belief(x), self.belief(y), "update")
            case "sigmoid":
                return _kept(self._any_logarithm(x), "sigmoid")
            case "mul" if (p := self.belief(x)) and (q := self.belief(y)):
                rest = p.top * q.bottom + p.bottom * (q.bottom + q.top)
                return _value(p.top * q.top, rest, "{}.mul {}", p, q)
            case "div" if y.op == "add" and y.args[0] == x == ONE:
                return _swapped(self.ratio(y.args[1]), "against")
            case "div" if y.op == "add" and y.args[0] == x:
                return _over(self.ratio(x), self.ratio(y.args[1]), "share")
            case "div" if x.op == y.op == "num" and 0 < x.value < y.value:
                p = _over(self.ratio(x), self.ratio(y), "div")
                if p:
                    gap = p.bottom - p.top
                    return Value(p.top, gap, Fact("{}.proper {} checked", p.fact, gap))
            case "softmax" if len(node.args) == 2 and not node.value:
                return _kept(self.belief(call("sigmoid", x - y)), "first")
            case "pow" if y.value == 1:
                return _kept(self.belief(x), "pow_one")
            case "pow" if 1 < y.value <= _MOST_FACTORS:
                return _kept(self.belief(x ** (int(y.value) - 1) * x), "pow_succ")
            case "exp" if (negative := self._negative(x)) and (p := self._any_logarithm(x)):
                fact = Fact("{}.belief {}", p.fact, negative)
                self._signs.learn_positive(p.bottom - p.top, Fact("{}.odds.bottom", fact))
                return Value(p.top, p.bottom - p.top, fact)
        return None

    def _negative(self, node: Node) -> Fact | None:
        """A proof of `node < 0`, for sums and positive multiples of logarithms of beliefs."""
        if not node.args:
            return None
        x, y = node.args[0], node.args[-1]
        match node.op:
            case "log" if p := self.belief(x):
                return Fact("{}.log_neg", p.fact)
            case "add" if (left := self._negative(x)) and (right := self._negative(y)):
                return Fact("add_neg_of {} {}", left, right)
            case "mul" if (right := self._negative(y)) and (p := self.ratio(x)):
                return Fact("{}.mul_neg {}", p.fact, right)
            case "mul" | "div" if (left := self._negative(x)) and (p := self.ratio(y)):
                return Fact(f"{{}}.neg_{node.op} {{}}", p.fact, left)
        return None

    def _ratio(self, node: Node) -> Value | None:
        if p := self.belief(node):
            return _value(p.top, p.bottom + p.top, "{}.ratio", p)
        if node.op == "num" and (k := int(node.value)):
            return Value(k * UNITY, UNITY, Fact("Ratio.nat atoms {}", k - 1))
        if not node.args:
            return None
        x, y = node.args[0], node.args[-1]
        match node.op:
            case "odds":
                return _kept(self.belief(x), "odds")
            case "exp":
                return _kept(self.logarithm(x), "exp")
            case "mul":
                return _times(self.ratio(x), self.ratio(y), "mul")
            case "div":
                return _over(self.ratio(x), self.ratio(y), "div")
            case "add" if (p := self.ratio(x)) and (q := self.ratio(y)):
                top = p.top * q.bottom + q.top * p.bottom
                return _value(top, p.bottom * q.bottom, "{}.add {}", p, q)
        return None

    def _logarithm(self, node: Node) -> Value | None:
        if not node.args:
            return None
        x, y = node.args[0], node.args[-1]
        match node.op:
            case "logit":
                return _kept(self.belief(x), "logit")
            case "log":
                return _kept(self.ratio(x), "log")
            case "neg":
                return _swapped(self.logarithm(x), "neg")
            case "add":
                return _times(self.logarithm(x), self.logarithm(y), "add")
            case "sub":
                return _over(self.logarithm(x), self.logarithm(y), "sub")
        return None

    def _any_logarithm(self, node: Node) -> Value | None:
        if found := self.logarithm(node):
            return found
        p = self._exponential(node)
        return p and _value(p.top, p.bottom, "Logarithm.mk {}", p)
