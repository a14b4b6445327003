"""Proofs that a polynomial in the atoms is positive, or is not zero."""

from functools import reduce
from math import prod

from bpverify.checks.derive.polynomials import (
    MOST_TERMS,
    UNITY,
    Poly,
    degrees,
    evident,
    factored,
    generator,
)
from bpverify.checks.derive.script import Fact

_DEPTH = 3
_POLYA_ROUNDS = 6
_MOST_DIVISIONS = 200


def _product(facts: list[Fact]) -> Fact:
    return reduce(lambda left, right: Fact("{}.mul {}", left, right), facts)


class Signs:
    """What is known of signs, from the polynomials' own shape and from the assumptions."""

    def __init__(self) -> None:
        self._positives: list[tuple[Poly, Fact]] = []
        self._nonzeros: list[tuple[Poly, Fact]] = []
        self._found: dict[str, Fact] = {}
        self._divisions = 0

    def learn_positive(self, poly: Poly, fact: Fact) -> None:
        """Record `Pos poly`, less the factors whose sign is known already."""
        known, rest, facts = self._split(poly)
        if not rest.is_constant():
            divisor = Fact("{}.congr {} checked", _product(facts), known)
            self._positives.append((rest, Fact("{}.cancel {} {} checked", fact, divisor, rest)))
            self.learn_nonzero(poly, Fact("{}.nonzero", fact))

    def learn_nonzero(self, poly: Poly, fact: Fact) -> None:
        """Record `Nonzero` for each factor."""
        for factor, _ in factored(poly)[1]:
            self._nonzeros.append((factor, self._divisor(fact, poly, factor)))

    def sign(self, poly: Poly, depth: int = _DEPTH) -> tuple[int, Fact] | None:
        """The sign s, with a proof of `Pos (s · poly)`."""
        for sign in (1, -1):
            if fact := self._direct(sign * poly, 0):
                return sign, fact
        if not poly:
            return None
        known, rest, facts = self._split(poly, depth)
        for sign in (1, -1):
            if fact := self._direct(sign * rest, depth):
                whole = Fact("{}.congr {} checked", _product([*facts, fact]), sign * known * rest)
                self._found[str(sign * poly)] = whole
                return sign, whole
        return None

    def nonzero(self, poly: Poly) -> Fact | None:
        """A proof of `Nonzero poly`."""
        if signed := self.sign(poly):
            fact = Fact("{}.nonzero", signed[1])
            return fact if signed[0] > 0 else self._divisor(fact, -poly, poly)
        content, factors = factored(poly)
        if not content:
            return None
        facts = [Fact("{}.nonzero", self._evident(abs(content) * UNITY))]
        for factor, k in factors:
            if not (found := self._irreducible_nonzero(factor)):
                return None
            facts += [found] * k
        return self._divisor(_product(facts), poly if content > 0 else -poly, poly)

    def _irreducible_nonzero(self, factor: Poly) -> Fact | None:
        if self.sign(factor):
            return self.nonzero(factor)
        return next((fact for known, fact in self._nonzeros if known == factor), None)

    def _split(self, poly: Poly, depth: int = _DEPTH) -> tuple[Poly, Poly, list[Fact]]:
        """`poly` as a positive part times the rest, with proofs for the first part's factors."""
        content, factors = factored(poly)
        known = abs(content) * UNITY
        facts = [self._evident(known)]
        for factor, k in factors:
            for signed in (factor, -factor):
                if fact := self._direct(signed, depth):
                    known *= signed**k
                    facts.append(Fact("{}.pow {}", fact, k))
                    break
            else:
                nonzero = next((fact for each, fact in self._nonzeros if each == factor), None)
                if nonzero and k > 1:
                    known *= factor ** (k - k % 2)
                    facts.append(Fact("{}.square.pow {}", nonzero, k // 2))
        return known, poly / known, facts

    def _direct(self, poly: Poly, depth: int) -> Fact | None:
        """`Pos poly`, without factoring it."""
        if (key := str(poly)) in self._found:
            return self._found[key]
        fact = self._evident(poly) if evident(poly) else None
        fact = fact or next((fact for known, fact in self._positives if known == poly), None)
        if not fact and depth and not poly.is_constant():
            fact = self._by_division(poly, depth) or self._by_polya(poly)
        if fact:
            self._found[key] = fact
        return fact

    def _by_division(self, poly: Poly, depth: int) -> Fact | None:
        """poly = known · quotient + remainder, all three positive."""
        for known, fact in self._positives:
            self._divisions += 1
            if self._divisions > _MOST_DIVISIONS:
                break
            scale = abs(known.leading_coefficient()) * UNITY
            quotient, remainder = divmod(scale * poly, known)
            parts = [self.sign(part, depth - 1) for part in (quotient, remainder) if quotient]
            facts = [part[1] for part in parts if part and part[0] > 0]
            if len(facts) == 2:
                total = Fact("({}.mul {}).add {}", fact, *facts)
                return Fact("{}.cancel {} {} checked", total, self._evident(scale), poly)
        return None

    def _by_polya(self, poly: Poly) -> Fact | None:
        """Multiplying by powers of 1 + exp(atom) can clear the negative coefficients."""
        step = prod((1 + generator(i) for i in degrees(poly) if i % 2 == 0), start=UNITY)
        multiplier = step
        for _ in range(_POLYA_ROUNDS):
            if sum(poly.coeffs()) <= 0 or len(multiplier) * len(poly) > MOST_TERMS:
                break
            if evident(cleared := poly * multiplier):
                facts = map(self._evident, (cleared, multiplier))
                return Fact("{}.cancel {} {} checked", *facts, poly)
            multiplier *= step
        return None

    @staticmethod
    def _evident(poly: Poly) -> Fact:
        return Fact("Pos.evident atoms {} checked", poly)

    @staticmethod
    def _divisor(fact: Fact, whole: Poly, part: Poly) -> Fact:
        return Fact("{}.factor {} {} checked", fact, part, whole / part)
