"""Brings expressions to quotients of polynomials in atoms, with a Lean proof of every step.

An atom is the log-odds of a probability, a real variable, the logarithm of an irreducible
polynomial, or an exponent that is no combination of earlier atoms. Nothing here is trusted: a
mistake gives a proof that Lean rejects.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from fractions import Fraction
from math import lcm, prod

from flint import fmpq_mat, fmpz

from bpverify.bridge.expressions.definitions import spell_out, unfold
from bpverify.bridge.expressions.tree import (
    ONE,
    ZERO,
    Node,
    Relation,
    call,
    number,
    product,
    signed_sum,
    walk,
)
from bpverify.checks.derive.polynomials import (
    MOST_ATOMS,
    UNITY,
    Poly,
    bounded,
    evident,
    factored,
    generator,
    monomial,
    power,
    terms,
)
from bpverify.checks.derive.problem import ConditionError, StuckError
from bpverify.checks.derive.script import Fact, Value
from bpverify.checks.derive.shapes import Shapes
from bpverify.checks.derive.signs import Signs

Combination = dict[Node, Fraction]
"""Atoms with their coefficients."""


class RescaleError(Exception):
    """A finer root of an atom is needed than the one in use, so the work must start again."""


class NormalForms:
    """The values of expressions, over one growing list of atoms."""

    def __init__(
        self,
        real: frozenset[str],
        roots: dict[Node, int],
        hook: Callable[[Node], Value | None],
        below: Callable[[Node, Node], Fact | None],
    ) -> None:
        """`roots` outlives a restart.

        `hook` gives the values of variables, corners and derivatives. `below` proves a strict
        inequality that the signs of the factors leave open.
        """
        self._below = below
        self.atoms: list[Node] = []
        self.signs = Signs()
        self.shapes = Shapes(self._evident_exp, self.signs)
        self.nulls: list[tuple[Poly, Fact]] = []
        self._real, self._roots, self._hook = real, roots, hook
        self._values: dict[Node, Value] = {}
        self._basis: list[Node] = []
        self._tried: set[Node] = set()
        self._logarithms: dict[str, Node] = {}
        self._conditions: dict[tuple[str, Node], Fact] = {}

    def value(self, node: Node) -> Value:
        """The normal form of `node`."""
        if node not in self._values:
            self._values[node] = self._hook(node) or self._compute(node)
        return self._values[node]

    def free_variable(self, node: Node, in_range: Fact) -> Value:
        """Give a variable its atom."""
        atom = node if node.name in self._real else call("logit", node)
        index = self._add_atom(atom)
        self._basis.append(atom)
        self._values[atom] = self._atom_value(2 * index + 1)
        odds = self._values[call("exp", atom)] = self._atom_value(2 * index)
        if atom is node:
            return self._values[atom]
        belief = Fact("Belief.atom atoms {} {} rfl", index, in_range)
        self.shapes.variables[node] = Value(odds.top, UNITY, belief)
        return _reduced(odds.top, 1 + odds.top, Fact("{}.ratio.frac", belief))

    def forget(self, names: set[str]) -> None:
        """Drop the values that depend on variables which are about to be replaced."""
        self._values = {k: v for k, v in self._values.items() if not k.variables & names}
        self.shapes.forget(names)
        self._basis = [atom for atom in self._basis if not atom.variables & names]

    def equal(self, left: Node, right: Node) -> Fact | None:
        """A proof of `left = right`."""
        if short := self.shapes.equal(left, right):
            return short
        logarithms = self.shapes.logarithm(left) and self.shapes.logarithm(right)
        if logarithms and (same := self.equal(call("exp", left), call("exp", right))):
            return Fact("exp_injective {}", same)
        p, q = self.value(left), self.value(right)
        if (p.top, p.bottom) == (q.top, q.bottom):
            return Fact("{}.unique {}", p.fact, q.fact)
        if not self.nulls:
            return None
        gap = self.value(left - right)
        leading = prod(null.leading_coefficient() for null, _ in self.nulls) * UNITY
        scale = power(leading, int(gap.top.total_degree()))
        rest, fact = scale * gap.top, Fact("(Null.zero atoms)")
        for null, proof in sorted(self.nulls, key=lambda each: each[0].degrees(), reverse=True):
            quotient, rest = divmod(rest, null)
            fact = Fact("{}.add_mul {} {}", fact, proof, bounded(quotient))
        if rest:
            return None
        nonzero = self.signs.nonzero(scale)
        assert nonzero
        return Fact("{}.eq_of_null ({}.cancel {} {} checked)", gap.fact, fact, nonzero, gap.top)

    def nonzero(self, node: Node) -> Fact:
        """A proof of `node ≠ 0`."""
        if shape := self.shapes.ratio(node):
            return Fact("{}.ne_zero", shape.fact)
        if ("nonzero", node) not in self._conditions:
            value = self.value(node)
            if not (fact := self.signs.nonzero(value.top)):
                if self._learn_logarithms(node):
                    return self.nonzero(node)
                if fact := self._below(ZERO, node):
                    return Fact("ne_zero_of_pos {}", fact)
                if fact := self._below(node, ZERO):
                    return Fact("ne_zero_of_neg {}", fact)
                raise ConditionError(Relation(node, "!=", ZERO))
            self._conditions["nonzero", node] = Fact("{}.ne_zero {}", value.fact, fact)
        return self._conditions["nonzero", node]

    def positive(self, node: Node) -> Fact:
        """A proof of `0 < node`."""
        if shape := self.shapes.ratio(node):
            return Fact("{}.pos", shape.fact)
        if ("positive", node) not in self._conditions:
            value = self.value(node)
            top, bottom = self.signs.sign(value.top), self.signs.sign(value.bottom)
            if not top or not bottom or top[0] != bottom[0]:
                if self._learn_logarithms(node):
                    return self.positive(node)
                if not (fact := self._below(ZERO, node)):
                    raise ConditionError(Relation(ZERO, "<", node))
                self.learn_positive(node, fact)
                return fact
            fact = Fact("{}.pos {} {}", with_sign(value, top[0]), top[1], bottom[1])
            self._conditions["positive", node] = fact
        return self._conditions["positive", node]

    def poolable(self, node: Node) -> Fact:
        """A proof that the denominator of an `update` of two beliefs is not zero."""
        if len(beliefs := [*filter(None, map(self.shapes.belief, node.args))]) == 2:
            return Fact("{}.poolable {}", *(belief.fact for belief in beliefs))
        if ("poolable", node) not in self._conditions:
            p, q = map(self.value, node.args)
            if not (fact := self.signs.nonzero(_agreement(p, q))):
                quotient = unfold(node)
                assert quotient
                return Fact(
                    "show Poolable {} {} from {}", *node.args, self.nonzero(quotient.args[1])
                )
            fact = Fact("{}.poolable {} {} checked", p.fact, q.fact, fact)
            self._conditions["poolable", node] = fact
        return self._conditions["poolable", node]

    def uncertain(self, node: Node) -> Fact:
        """A proof of `Uncertain node`."""
        if shape := self.shapes.belief(node):
            return Fact("{}.uncertain", shape.fact)
        return Fact("uncertain_of {}", self.positive(call("odds", node)))

    def learn_positive(self, node: Node, fact: Fact) -> None:
        """Use the hypothesis `0 < node`."""
        value = self.value(node)
        self._conditions["positive", node] = fact
        if value.top and (bottom := self.signs.sign(value.bottom)):
            top = Fact("{}.numerator_pos {} {}", with_sign(value, bottom[0]), fact, bottom[1])
            self.signs.learn_positive(bottom[0] * value.top, top)

    def _learn_logarithms(self, root: Node) -> bool:
        """Find the signs of the logarithms in `root`. False if all were tried before."""
        fresh = [n for n in walk(root) if n.op in ("log", "logit") and n not in self._tried]
        self._tried.update(fresh)
        for node in fresh:
            x = node.args[0] if node.op == "log" else call("odds", *node.args)
            with suppress(ConditionError):
                self.learn_positive(call("log", x), Fact("log_pos_of {}", self.positive(x - ONE)))
            with suppress(ConditionError):
                below = Fact("neg_log_pos_of {} {}", self.positive(x), self.positive(ONE - x))
                self.learn_positive(-call("log", x), below)
        return bool(fresh)

    def _compute(self, node: Node) -> Value:
        if spelt := spell_out(node):
            return self.value(spelt)
        if node.args and (shape := self.shapes.ratio(node)):
            return _reduced(shape.top, shape.bottom, Fact("{}.frac", shape.fact))
        match node.op:
            case "num":
                return Value(
                    int(node.value) * UNITY, UNITY, Fact("Frac.nat atoms {}", str(node.value))
                )
            case "exp":
                return self._exp(node.args[0])
            case "log":
                return self._log(node.args[0])
            case "logit":
                return self.value(call("log", call("odds", *node.args)))
            case "sigmoid" | "softmax" | "tanh" | "atanh" | "softplus" | "logsumexp" | "parity":
                meaning = unfold(node)
                assert meaning
                return self.value(meaning)
        return self._arithmetic(node)

    def _arithmetic(self, node: Node) -> Value:
        """Each case mirrors the rule of the same name in `Frac`."""
        p, q = self.value(node.args[0]), self.value(node.args[-1])
        n, d, m, e = p.top, p.bottom, q.top, q.bottom
        match node.op:
            case "add":
                return _reduced(n * e + m * d, d * e, Fact("({}.add {})", p.fact, q.fact))
            case "sub":
                return _reduced(n * e - m * d, d * e, Fact("({}.sub {})", p.fact, q.fact))
            case "mul":
                return _reduced(n * m, d * e, Fact("({}.mul {})", p.fact, q.fact))
            case "neg":
                return _reduced(-n, d, Fact("{}.neg", p.fact))
            case "div":
                defined = self.nonzero(node.args[1])
                return _reduced(n * e, d * m, Fact("({}.div {} {})", p.fact, q.fact, defined))
            case "pow":
                k = int(node.args[1].value)
                return _reduced(power(n, k), power(d, k), Fact("({}.pow {})", p.fact, k))
            case "odds":
                defined = self.nonzero(ONE - node.args[0])
                return _reduced(n, d - n, Fact("({}.odds {})", p.fact, defined))
        rule = Fact("({}.updateBelief {} {})", p.fact, q.fact, self.poolable(node))
        return _reduced(n * m, _agreement(p, q), rule)

    def _evident_exp(self, exponent: Node) -> Value | None:
        value = self._values.get(call("exp", exponent)) or self._exp(exponent)
        if evident(value.top) and evident(value.bottom):
            return Value(value.top, value.bottom, Fact("{}.ratio checked", value.fact))
        top, bottom = self.signs.sign(value.top), self.signs.sign(value.bottom)
        if top and bottom and (sign := top[0]) == bottom[0]:
            fact = Fact("Ratio.mk {} {} {}", with_sign(value, sign), top[1], bottom[1])
            return Value(sign * value.top, sign * value.bottom, fact)
        return None

    def _exp(self, exponent: Node) -> Value:
        """Write the exponent as Σ kᵢ · atomᵢ. Then its exponential is Π exp(atomᵢ)^kᵢ."""
        value = self.value(exponent)
        combination: Combination = {}
        for powers, coefficient in terms(value.top):
            for atom, share in self._in_basis(monomial(powers), value.bottom).items():
                combination[atom] = combination.get(atom, Fraction(0)) + coefficient * share
        total, factors, law = _exp_of_sum(self._whole(combination))
        result = self.value(factors)
        same = self._identical(exponent, total)
        fact = Fact("Frac.of_eq ((congrArg exp {}).trans {}) {}", same, law, result.fact)
        return Value(result.top, result.bottom, fact)

    def _log(self, argument: Node) -> Value:
        """Write the argument as Π exp(atomᵢ)^kᵢ. Then its logarithm is Σ kᵢ · atomᵢ."""
        self.positive(argument)
        value = self.value(argument)
        parts = [*self._log_factors(value.top)]
        parts += [(atom, -k) for atom, k in self._log_factors(value.bottom)]
        total, factors, law = _exp_of_sum(parts)
        result = self.value(total)
        same = self._identical(argument, factors)
        fact = Fact("Frac.of_eq (log_eq_of ({}.trans {}.symm)) {}", same, law, result.fact)
        return Value(result.top, result.bottom, fact)

    def _identical(self, left: Node, right: Node) -> Fact:
        if left == right:
            return Fact("Eq.refl {}", left)
        p, q = self.value(left), self.value(right)
        if (p.top, p.bottom) != (q.top, q.bottom):
            raise StuckError("an exponent could not be split into atoms")
        return Fact("{}.unique {}", p.fact, q.fact)

    def _log_factors(self, poly: Poly) -> Iterable[tuple[Node, int]]:
        content, factors = factored(poly)
        for prime, k in fmpz(abs(content)).factor_smooth(32):
            yield self._log_atom(prime * UNITY), int(k)
        rest = UNITY
        for factor, k in factors:
            if signed := self.signs.sign(factor):
                yield self._log_atom(signed[0] * factor), int(k)
            else:
                rest *= factor**k
        if not rest.is_constant():
            signed = self.signs.sign(rest)
            yield self._log_atom(signed[0] * rest if signed else rest), 1

    def _log_atom(self, poly: Poly) -> Node:
        """The atom whose exponential is `poly`, which is positive."""
        if (key := str(poly)) not in self._logarithms:
            argument = self.spelled(poly)
            if argument.op == "exp":
                return argument.args[0]
            atom, inside = call("log", argument), self.value(argument)
            law = Fact("Frac.of_eq (exp_log {}) {}", self.positive(argument), inside.fact)
            index = self._add_atom(atom)
            self._basis.append(atom)
            self._logarithms[key] = atom
            self._values[atom] = self._atom_value(2 * index + 1)
            self._values[call("exp", atom)] = Value(poly, UNITY, law)
            if (above := self.signs.sign(poly - 1)) and above[0] > 0:
                self.learn_positive(atom, Fact("log_pos_of {}", self.positive(argument - ONE)))
        return self._logarithms[key]

    def _in_basis(self, top: Poly, bottom: Poly) -> Combination:
        """`top / bottom` as a combination of atoms, with a new atom if there is none."""
        values = [self.value(atom) for atom in self._basis]
        common = bottom
        for value in values:
            common = bounded(common * (value.bottom / common.gcd(value.bottom)))
        scaled = [value.top * (common / value.bottom) for value in values]
        columns = [poly.to_dict() for poly in (*scaled, top * (common / bottom))]
        rows = [[column.get(key, 0) for column in columns] for key in set().union(*columns)]
        solved, rank = fmpq_mat(rows).rref()
        pivots = [next(j for j in range(len(columns)) if solved[i, j]) for i in range(rank)]
        if len(values) not in pivots:
            shares = (Fraction(str(solved[i, len(values)])) for i in range(rank))
            return {self._basis[j]: share for j, share in zip(pivots, shares, strict=True) if share}
        content, primitive = bottom.primitive()
        shared = top.gcd(primitive)
        atom = self.spelled(top / shared)
        if primitive != shared:
            atom /= self.spelled(primitive / shared)
        self._basis.append(self._exp_atom(atom))
        return {atom: Fraction(1, int(content))}

    def _exp_atom(self, atom: Node) -> Node:
        self._values[call("exp", atom)] = self._atom_value(2 * self._add_atom(atom))
        return atom

    def _whole(self, combination: Combination) -> list[tuple[Node, int]]:
        """Make the coefficients whole, by taking for a fraction a root of the atom."""
        parts = []
        for atom, share in combination.items():
            whole, rest = divmod(share, 1)
            parts.append((atom, int(whole)))
            if rest:
                order = self._roots.setdefault(atom, rest.denominator)
                if order % rest.denominator:
                    self._roots[atom] = lcm(order, rest.denominator)
                    raise RescaleError
                parts.append((self._root(atom, order), int(rest * order)))
        return [(atom, k) for atom, k in parts if k]

    def _root(self, atom: Node, order: int) -> Node:
        root = atom / number(order)
        if root not in self.atoms:
            self._exp_atom(root)
            if order <= 1000:
                gap = self.value(call("exp", root) ** order - call("exp", atom))
                same = self._identical(number(order) * root, atom)
                law = Fact("(exp_nat_mul {} _).symm.trans (congrArg exp {})", order, same)
                self.nulls.append((gap.top, Fact("{}.null {}", gap.fact, law)))
        return root

    def spelled(self, poly: Poly) -> Node:
        """A polynomial as an expression in the atoms."""

        def factor(index: int, k: int) -> Node:
            atom = self.atoms[index // 2]
            base = atom if index % 2 else call("exp", atom)
            return base**k if k > 1 else base

        return signed_sum(
            (c > 0, product([number(abs(c))] * (abs(c) > 1) + [factor(*each) for each in powers]))
            for powers, c in terms(poly)
        )

    def _add_atom(self, atom: Node) -> int:
        if len(self.atoms) == MOST_ATOMS:
            raise StuckError(f"it needs over {MOST_ATOMS} variables, logarithms and exponentials")
        self.atoms.append(atom)
        return len(self.atoms) - 1

    def _atom_value(self, index: int) -> Value:
        rule = "atom" if index % 2 else "exp_atom"
        return _reduced(generator(index), UNITY, Fact("(Frac.{} atoms {} _ rfl)", rule, index // 2))


def _agreement(p: Value, q: Value) -> Poly:
    return bounded(p.top * q.top + (p.bottom - p.top) * (q.bottom - q.top))


def _reduced(top: Poly, bottom: Poly, rule: Fact) -> Value:
    common = bounded(top).gcd(bounded(bottom))
    if bottom.leading_coefficient() < 0:
        common = -common
    top, bottom = top / common, bottom / common
    fact = Fact(rule.template + ".reduce {} {} {} checked", *rule.parts, top, bottom, common)
    return Value(top, bottom, fact)


def with_sign(value: Value, sign: int) -> Fact:
    """The value's proof, with numerator and denominator both multiplied by `sign`."""
    if sign > 0:
        return value.fact
    return Fact("{}.reduce {} {} {} checked", value.fact, -value.top, -value.bottom, -UNITY)


def _exp_of_sum(parts: list[tuple[Node, int]]) -> tuple[Node, Node, Fact]:
    """Σ k · atom, Π exp(atom)^k, and a proof that `exp` of the first is the second."""
    total, factors, law = ZERO, ONE, Fact("(exp_zero (K := K))")
    for place, (atom, k) in enumerate(sorted(parts, key=lambda part: part[1] < 0)):
        if abs(k) > 1000:
            raise StuckError("the polynomials grow too large")
        term, factor, own = atom, call("exp", atom), Fact("Eq.refl (exp {})", atom)
        if abs(k) > 1:
            term, factor = number(abs(k)) * atom, factor ** abs(k)
            own = Fact("exp_nat_mul {} {}", abs(k), atom)
        if k < 0:
            total, factors, law = total - term, factors / factor, Fact("exp_sub_of {} {}", law, own)
        elif place:
            total, factors, law = total + term, factors * factor, Fact("exp_add_of {} {}", law, own)
        else:
            total, factors, law = term, factor, own
    return total, factors, law
