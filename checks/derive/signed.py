"""Polynomials that are proved not to be negative. Each rule mirrors one of Lean's `Signed`."""

from dataclasses import dataclass

from bpverify.checks.derive.polynomials import UNITY, Poly, evident
from bpverify.checks.derive.script import Fact


def flag(strict: bool) -> str:
    """A Lean Boolean."""
    return str(strict).lower()


@dataclass(frozen=True, slots=True, eq=False)
class Signed:
    """A proof that `poly` is not negative, and is positive if `strict`.

    It is `expanded` if Lean has the polynomial multiplied out, and not as sums and products.
    """

    poly: Poly
    strict: bool
    fact: Fact
    expanded: bool = False

    @staticmethod
    def evident(poly: Poly) -> "Signed":
        """For a polynomial in which no term can be negative."""
        strict = evident(poly)
        fact = Fact("Signed.evident atoms {} {} checked", flag(strict), poly)
        return Signed(poly, strict, fact, expanded=True)

    @staticmethod
    def square(poly: Poly) -> "Signed":
        """The square of any polynomial."""
        return Signed(poly * poly, False, Fact("Signed.square atoms {}", poly))

    def __add__(self, other: "Signed") -> "Signed":
        if not other.poly:
            return self
        fact = Fact("{}.add {}", self.fact, other.fact)
        return Signed(self.poly + other.poly, self.strict or other.strict, fact)

    def __mul__(self, other: "Signed") -> "Signed":
        if self.poly.is_one() or other.poly.is_one():
            return other if self.poly.is_one() else self
        fact = Fact("{}.mul {}", self.fact, other.fact)
        return Signed(self.poly * other.poly, self.strict and other.strict, fact)

    def over(self, divisor: "Signed | None" = None, *, strict: bool = True) -> "Signed":
        """The quotient by a positive factor, multiplied out. `strict=False` weakens the claim."""
        divisor = divisor or Signed.evident(UNITY)
        poly, strict = self.poly / divisor.poly, strict and self.strict
        if self.expanded and divisor.poly.is_one() and strict == self.strict:
            return self
        fact = Fact("{}.cancel {} {} {} checked", self.fact, divisor.fact, flag(strict), poly)
        return Signed(poly, strict, fact, expanded=True)
