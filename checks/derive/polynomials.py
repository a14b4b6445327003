"""Integer polynomials in the atoms. Variable 2i is the exponential of atom i, 2i + 1 the atom."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from math import prod

from flint import fmpq_mpoly_ctx, fmpz, fmpz_mpoly_ctx
from flint import fmpz_mpoly as Poly  # noqa: N812

from bpverify.checks.derive.problem import StuckError

__all__ = ["Poly"]

MOST_ATOMS = 64
MOST_TERMS = 4000
MOST_DEGREE = 1024
MOST_BITS = 4000

RING = fmpz_mpoly_ctx.get(("x", 2 * MOST_ATOMS), "lex")
UNITY = RING.constant(1)

Monomial = Sequence[tuple[int, int]]
"""Variables with their exponents, from the last variable to the first."""


def slot(index: int) -> int:
    """The place of a variable in the ring. Later ones lead, so that division removes them."""
    return 2 * MOST_ATOMS - 1 - index


def generator(index: int) -> Poly:
    """Variable `index` as a polynomial."""
    return RING.gen(slot(index))


def terms(poly: Poly) -> Iterator[tuple[Monomial, int]]:
    """Each monomial with its coefficient, the leading one first."""
    used = [place for place, degree in enumerate(poly.degrees()) if degree > 0]
    for exponents, coefficient in poly.terms():
        yield [(slot(p), int(exponents[p])) for p in used if exponents[p]], int(coefficient)


def factored(poly: Poly) -> tuple[fmpz, list[tuple[Poly, int]]]:
    """The content, and each irreducible factor with its power."""
    return _factored(_Keyed(str(poly), poly))


@dataclass(frozen=True, slots=True)
class _Keyed:
    text: str
    poly: Poly = field(compare=False)


@lru_cache(maxsize=4096)
def _factored(keyed: _Keyed) -> tuple[fmpz, list[tuple[Poly, int]]]:
    poly = keyed.poly
    try:
        return poly.factor()
    except OverflowError:  # python-flint 0.9 cannot sort integer factors with large coefficients
        content, factors = fmpq_mpoly_ctx.from_context(RING).from_dict(poly.to_dict()).factor()
        return content.p, [(RING.from_dict({m: c.p for m, c in f.terms()}), k) for f, k in factors]


def monomial(powers: Monomial) -> Poly:
    """The product of powers of variables."""
    return prod((generator(index) ** k for index, k in powers), start=UNITY)


def degrees(poly: Poly) -> dict[int, int]:
    """The degree in each variable that occurs."""
    return {slot(place): int(k) for place, k in enumerate(poly.degrees()) if k > 0}


def coefficients(poly: Poly, index: int) -> list[Poly]:
    """The coefficients as a polynomial in one variable, the constant one first."""
    found = []
    while poly:
        poly, low = divmod(poly, generator(index))
        found.append(low)
    return found


def bounded(poly: Poly) -> Poly:
    """Give up on a polynomial that Lean's kernel would take too long over."""
    bits = max((c.bit_length() for c in poly.coeffs()), default=0)
    if len(poly) > MOST_TERMS or poly.total_degree() > MOST_DEGREE or bits > MOST_BITS:
        raise StuckError("the polynomials grow too large")
    return poly


def power(poly: Poly, exponent: int) -> Poly:
    """A power, abandoned as soon as it is too large."""
    if exponent < 2:
        return poly**exponent
    return bounded(bounded(power(poly, exponent // 2) ** 2) * poly ** (exponent % 2))


def evident(poly: Poly, strict: bool = True) -> bool:
    """Lean's `evident`: no term can be negative, and if `strict`, one is positive."""
    if any(c < 0 for c in poly.coeffs()):
        return False
    plain = [[k for index, k in powers if index % 2] for powers, _ in terms(poly)]
    return ([] in plain or not strict) and not any(k % 2 for each in plain for k in each)


def to_horner(poly: Poly) -> str:
    """The polynomial as a Lean term, in Horner's form."""

    def nest(items: list[tuple[Monomial, int]]) -> str:
        text, depth = "", 0
        for leading, group in groupby(items, key=lambda item: item[0][:1]):
            rest = [(powers[1:], c) for powers, c in group]
            if not leading:
                c = rest[0][1]
                return text + (f"(num ({c}))" if c < 0 else f"(num {c})") + ")" * depth
            text += f"(horner {leading[0][0]} {leading[0][1]} {nest(rest)} "
            depth += 1
        return text + "(num 0)" + ")" * depth

    return nest([*terms(poly)])
