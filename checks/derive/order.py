"""Inequalities between expressions: from normal forms, the assumptions, and laws of `exp`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import combinations

from bpverify.bridge.expressions.definitions import unfold
from bpverify.bridge.expressions.tree import ONE, ZERO, Node, Relation, call
from bpverify.checks.derive.clouds import Floats, sample
from bpverify.checks.derive.normal_form import NormalForms, with_sign
from bpverify.checks.derive.polynomials import UNITY, Poly, degrees, factored, terms
from bpverify.checks.derive.positivity import Known, Positivity
from bpverify.checks.derive.problem import CaseError, ConditionError, Domain, Effort, StuckError
from bpverify.checks.derive.script import Fact
from bpverify.checks.derive.signed import Signed, flag

EFFORT = 15_000
_MOST_EXPONENTS, _MOST_PAIRED, _LARGEST_MULTIPLE, _LARGEST_CONDITION = 12, 5, 64, 150


class Order:
    """Proves `<` and `≤`. What it learns from `assumed` is worked out only when it is needed."""

    def __init__(self, forms: NormalForms, domain: Domain) -> None:
        self.assumed: list[tuple[Relation, Fact]] = []
        self.effort = Effort(EFFORT)
        self._forms, self._domain = forms, domain
        self._known: list[Signed] = []
        self._learnt = self._nulls = 0
        self._unsigned: list[Poly] = []
        self._open: set[Node] = set()

    def show(self, left: Node, right: Node, strict: bool) -> Fact:
        """A proof of `left < right`, or of `left ≤ right`, by every means."""
        self._forms.value(right - left)
        self._unsigned = []
        if fact := self._below(left, right, strict) or self._by_logarithms(left, right, strict):
            return fact
        unsigned = self._unsigned[:]
        if not unsigned:
            exponents = _exponents(left, right)
            if fact := self._below(left, right, strict, thorough=True):
                return fact
            for group in (exponents, _pairs(exponents)):
                for exponent in group if self.effort.left > 0 else ():
                    with suppress(ConditionError):
                        self._learn_exponent(exponent, strict)
                if group and (fact := self._below(left, right, strict, thorough=True)):
                    return fact
        if self.effort.left < 0:
            raise StuckError("the search for a certificate grows too large")
        if unsigned := unsigned or self._unsigned:
            raise CaseError(ZERO, self._forms.spelled(min(unsigned, key=len)))
        raise StuckError("no certificate was found for the sign of the difference of the sides")

    def side(self, x: Node, y: Node, strict: bool) -> tuple[bool, Fact]:
        """Whether `x` is the lower of the two, with a proof. Asks for cases if it is not known."""
        self._forms.value(y - x)
        for is_below, pair in ((True, (x, y)), (False, (y, x))):
            if fact := self._below(*pair, strict):
                return is_below, fact
        if self.effort.left < 0:
            raise StuckError("the search for a certificate grows too large")
        raise CaseError(x, y)

    def between(self, x: Node, y: Node) -> Fact | None:
        """A proof of `x = y` from both inequalities, which the assumptions may force."""
        if self.assumed and (up := self._below(x, y, False)) and (down := self._below(y, x, False)):
            return Fact("Std.le_antisymm (α := K) {} {}", up, down)
        return None

    def side_condition(self, left: Node, right: Node) -> Fact | None:
        """A proof of `left < right`, for an expression that is on its way to a normal form."""
        if self._open or left.size + right.size > _LARGEST_CONDITION:
            return None
        return self._below(left, right, True)

    def _below(self, left: Node, right: Node, strict: bool, thorough: bool = False) -> Fact | None:
        if (gap := right - left) in self._open:
            return None
        self._open.add(gap)
        try:
            for relation, fact in self.assumed:
                if (relation.left, relation.right) == (left, right) and relation.op == "<":
                    return fact if strict else Fact("Std.le_of_lt {}", fact)
                if (relation.left, relation.right) == (left, right) and not strict:
                    return fact
            known = self._knowledge()
            if not (parts := self._fraction(gap, known)):
                return None
            top, frac, bottom = parts
            search = self._search(thorough)
            found = search.find(top, strict, known)
            self._unsigned += search.unsigned
            if not found:
                return None
            proof = found.over(strict=strict).fact
            return Fact("{}.below {} {} {}", frac, flag(strict), proof, bottom.fact)
        finally:
            self._open.remove(gap)

    def _search(self, thorough: bool = False) -> Positivity:
        @cache
        def samples(index: int) -> Floats:
            atom = self._forms.atoms[index // 2]
            return sample(self._domain).at(atom if index % 2 else call("exp", atom))

        def by_exponential(poly: Poly, strict: bool) -> Signed | None:
            if not _is_log_linear(poly):
                return None
            node = self._forms.spelled(poly)
            if not (fact := self._below(call("exp", ZERO), call("exp", node), strict, thorough)):
                return None
            fact = Fact("(below_exp {} {} {}).mp {}", flag(strict), ZERO, node, fact)
            found = self._signed(ZERO, node, strict, fact)
            return found if found and found.poly == poly else None

        return Positivity(self._forms.signs, samples, by_exponential, self.effort, thorough)

    def _fraction(self, gap: Node, known: Known) -> tuple[Poly, Fact, Signed] | None:
        """The numerator of `gap` over a positive denominator, and proofs of both."""
        value = self._forms.value(gap)
        for sign in (1, -1):
            if bottom := self._search().find(sign * value.bottom, True, known):
                return sign * value.top, with_sign(value, sign), bottom.over()
        return None

    def _signed(self, left: Node, right: Node, strict: bool, fact: Fact) -> Signed | None:
        if not (parts := self._fraction(right - left, (*self._known,))):
            return None
        top, frac, bottom = parts
        fact = Fact("{}.signed {} {} {}", frac, flag(strict), fact, bottom.fact)
        return Signed(top, strict, fact, expanded=True)

    def _knowledge(self) -> Known:
        for null, fact in self._forms.nulls[self._nulls :]:
            self._nulls += 1
            for sign in (UNITY, -UNITY):
                self._known.append(Signed(null * sign, False, Fact("{}.signed {}", fact, sign)))
        while self._learnt < len(self.assumed):
            relation, fact = self.assumed[self._learnt]
            self._learnt += 1
            strict = relation.op == "<"
            found = self._learn(relation.left, relation.right, strict, fact)
            if found and _is_log_linear(found.poly):
                node = self._forms.spelled(found.poly)
                gap, one = self._forms.value(node - ZERO), Signed.evident(UNITY)
                fact = Fact("{}.below {} {} {}", gap.fact, flag(strict), found.fact, one.fact)
                self._learn_exponential(ZERO, node, strict, fact)
        return (*self._known,)

    def _learn(self, left: Node, right: Node, strict: bool, fact: Fact) -> Signed | None:
        """Record an inequality, less the factors that are positive anyway."""
        if not (found := self._signed(left, right, strict, fact)) or found.poly.is_constant():
            return None
        content, factors = factored(found.poly)
        divisor = Signed.evident(abs(content) * UNITY)
        for factor, k in factors if len(factors) > 1 else ():
            search, known = self._search(), (*self._known,)
            if positive := search.find(factor, True, known) or search.find(-factor, True, known):
                for _ in range(k):
                    divisor *= positive
        found = found.over(divisor)
        if found.poly.is_constant():
            return None
        if not any(h.poly == found.poly and h.strict >= strict for h in self._known):
            self._known.append(found)
        return found

    def _learn_exponential(self, left: Node, right: Node, strict: bool, fact: Fact) -> None:
        raised = Fact("(below_exp {} {} {}).mpr {}", flag(strict), left, right, fact)
        self._learn(call("exp", left), call("exp", right), strict, raised)

    def _learn_exponent(self, exponent: Node, strict: bool) -> None:
        """exp z is above its tangent 1 + z, and is on the same side of 1 as z is of 0."""
        for z in (exponent, -exponent):
            apart = None
            for sharp in (True, False):
                if fact := self._below(ZERO, z, sharp):
                    self._learn(ZERO, z, sharp, fact)
                    self._learn_exponential(ZERO, z, sharp, fact)
                    break
            if strict:
                with suppress(ConditionError):
                    apart = Fact("one_add_lt_exp {}", self._forms.nonzero(z))
            self._learn(ONE + z, call("exp", z), bool(apart), apart or Fact("one_add_le_exp {}", z))

    def _by_logarithms(self, left: Node, right: Node, strict: bool) -> Fact | None:
        """Products of powers are easier to compare by their logarithms."""
        if all(atom.op in ("var", "logit", "log") for atom in self._forms.atoms):
            return None
        with suppress(ConditionError):
            signs = self._forms.positive(left), self._forms.positive(right)
            if fact := self._below(call("log", left), call("log", right), strict):
                return Fact("(below_log {} {} {}).mp {}", flag(strict), *signs, fact)
        return None


def _is_log_linear(poly: Poly) -> bool:
    """A sum of small multiples of atoms, so that its exponential is a product of powers."""
    if poly.total_degree() != 1 or any(index % 2 == 0 for index in degrees(poly)):
        return False
    return all(abs(c) <= _LARGEST_MULTIPLE for _, c in terms(poly))


def _exponents(*roots: Node) -> list[Node]:
    """The arguments of `exp`, and the logarithms, that stand in the expressions."""
    found: dict[Node, None] = {}
    seen, pending = set(), [*roots]
    while pending:
        if (node := pending.pop(0)) not in seen:
            seen.add(node)
            pending += filter(None, [*node.args, unfold(node)])
            if node.op in ("exp", "log"):
                found[node.args[0] if node.op == "exp" else node] = None
    return [*found][:_MOST_EXPONENTS]


def _pairs(exponents: list[Node]) -> list[Node]:
    def combined() -> Iterator[Node]:
        for x, y in combinations(exponents[:_MOST_PAIRED], 2):
            yield x - y
            if not x.variables or not y.variables:
                yield x + y

    return [*combined()]
