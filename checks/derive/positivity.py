"""The search for a certificate that a polynomial in the atoms is not negative."""

from collections.abc import Callable, Iterator
from functools import reduce
from math import prod

import numpy as np

from bpverify.checks.derive.clouds import NOISE, Floats
from bpverify.checks.derive.linear_programs import combination
from bpverify.checks.derive.polynomials import (
    UNITY,
    Poly,
    coefficients,
    degrees,
    evident,
    factored,
    generator,
    terms,
)
from bpverify.checks.derive.problem import Effort
from bpverify.checks.derive.script import Fact
from bpverify.checks.derive.signed import Signed
from bpverify.checks.derive.signs import Signs

_MOST_STEPS, _MOST_PROGRAMS, _MOST_TERMS, _MOST_DEGREE = 250, 6, 1200, 16
_STEP_COST = 20
_POLYA_POWERS = (16, 64, 256)

Known = tuple[Signed, ...]


class Positivity:
    """Factors, divides by assumptions, completes squares, and then tries linear programs.

    A branch is dropped as soon as it needs a polynomial that is negative at a sample.
    """

    def __init__(
        self,
        signs: Signs,
        samples: Callable[[int], Floats],
        by_exponential: Callable[[Poly, bool], Signed | None],
        effort: Effort,
        thorough: bool,
    ) -> None:
        """`samples` gives a variable's values. Only a `thorough` search solves linear programs."""
        self.unsigned: list[Poly] = []
        self._signs, self._samples, self._by_exponential = signs, samples, by_exponential
        self._effort = effort
        self._steps, self._programs = _MOST_STEPS, _MOST_PROGRAMS * thorough
        self._tried: dict[tuple[str, bool, Known], Signed | None] = {}

    def find(self, poly: Poly, strict: bool, known: Known) -> Signed | None:
        """A proof that `poly` is not negative, or is positive if `strict`."""
        if evident(poly, strict):
            return Signed.evident(poly)
        if (key := (str(poly), strict, known)) not in self._tried:
            self._tried[key] = None
            hopeful = self._steps > 0 and not poly.is_constant() and self._plausible(poly)
            if hopeful and self._effort.spend(_STEP_COST + 2 * len(poly)):
                self._steps -= 1
                found = filter(None, self._candidates(poly, strict, known))
                self._tried[key] = next((c for c in found if c.strict or not strict), None)
        return self._tried[key]

    def _plausible(self, poly: Poly) -> bool:
        if len(poly) > _MOST_TERMS or not self._effort.spend(len(poly)):
            return False
        largest = max((abs(int(c)) for c in poly.coeffs()), default=1)
        with np.errstate(all="ignore"):
            values = np.broadcast_arrays(
                *(c / largest * prod(self._samples(i) ** k for i, k in m) for m, c in terms(poly)),
                0.0,
            )
            return not np.any(np.sum(values, 0) < -NOISE * np.sum(np.abs(values), 0))

    def _candidates(self, poly: Poly, strict: bool, known: Known) -> Iterator[Signed | None]:
        yield from (each for each in known if each.poly == poly)
        content, factors = factored(poly)
        if abs(content) > 1 or len(factors) > 1 or factors[0][1] > 1:
            found, progress = self._by_factors(poly, strict, known)
            yield found
            if progress:
                return
        if (signed := self._signs.sign(poly)) and signed[0] > 0:
            yield Signed(poly, True, Fact("{}.signed", signed[1]))
        if (
            strict
            and (nonzero := self._signs.nonzero(poly))
            and (weak := self.find(poly, False, known))
        ):
            yield Signed(poly, True, Fact("{}.strict {}", weak.over().fact, nonzero))
        yield self._by_exponential(poly, strict)
        yield from self._by_division(poly, strict, known)
        yield from self._by_square(poly, strict, known)
        yield from self._by_multiplier(poly, strict, known)

    def _by_factors(self, poly: Poly, strict: bool, known: Known) -> tuple[Signed | None, bool]:
        """A proof from the factors' signs, and whether any factor had a sign."""
        content, factors = factored(poly)
        parts, unsigned = [Signed.evident(abs(content) * UNITY)], []
        for factor, k in factors:
            if k % 2 or strict:
                signed = self.find(factor, strict, known) or self.find(-factor, strict, known)
                if signed:
                    parts += [signed] * k
                    continue
            if k > 1 and not strict:
                parts.append(Signed.square(factor ** (k // 2)))
            elif k > 1 and (nonzero := self._signs.nonzero(factor)):
                parts += [Signed(factor**2, True, Fact("{}.square.signed", nonzero))] * (k // 2)
            unsigned += [factor] * (k % 2)
        settled = reduce(Signed.__mul__, parts)
        if settled.poly.is_one():
            self.unsigned += unsigned * (len(unsigned) > 1)
            return None, False
        rest = self.find(poly / settled.poly, strict, known)
        return rest and settled * rest, True

    def _by_division(self, poly: Poly, strict: bool, known: Known) -> Iterator[Signed | None]:
        """scale · poly = assumption · quotient + rest, where one variable is not in the rest."""
        own, options = degrees(poly), []
        for each in known if self._effort.left > 0 else ():
            for index, k in degrees(each.poly).items():
                if not k <= own.get(index, 0) <= _MOST_DEGREE:
                    continue
                lead = coefficients(each.poly, index)[-1]
                if not (signed := self._signs.sign(lead)):
                    continue
                size = Signed(signed[0] * lead, True, Fact("{}.signed", signed[1]))
                scale, quotient, rest = Signed.evident(UNITY), 0 * UNITY, poly
                while (excess := degrees(rest).get(index, 0) - k) >= 0 and len(rest) < _MOST_TERMS:
                    top = coefficients(rest, index)[-1] * generator(index) ** excess
                    if divmod(top, lead)[1]:
                        scale, quotient, rest = scale * size, quotient * size.poly, rest * size.poly
                        top *= size.poly
                    quotient, rest = quotient + top / lead, rest - top / lead * each.poly
                if excess < 0 and self._plausible(rest) and self._plausible(quotient):
                    others = tuple(h for h in known if k > 1 or index not in degrees(h.poly))
                    options.append((each, scale, quotient, rest, others))
        options.sort(key=lambda option: (sum(i % 2 for i in degrees(option[3])), len(option[3])))
        for each, scale, quotient, rest, others in options:
            for in_rest in (True, False) if strict and each.strict else (strict,):
                low = self.find(rest, in_rest, others)
                if low and (high := self.find(quotient, strict and not low.strict, known)):
                    yield (each * high + low).over(scale)

    def _by_square(self, poly: Poly, strict: bool, known: Known) -> Iterator[Signed | None]:
        """4a · (a·v² + b·v + c) = (2a·v + b)² + (4ac − b²), and the same in a power of v."""
        for index in degrees(poly):
            row = coefficients(poly, index)
            half, odd = divmod(len(row) - 1, 2)
            if odd or any(each for k, each in enumerate(row) if k % half):
                continue
            c, b, a = row[::half]
            if (rest := self.find(4 * a * c - b * b, strict, known)) and (
                scale := self.find(4 * a, True, known)
            ):
                yield (Signed.square(2 * a * generator(index) ** half + b) + rest).over(scale)

    def _by_multiplier(self, poly: Poly, strict: bool, known: Known) -> Iterator[Signed | None]:
        """A positive multiple of the polynomial can have a certificate where it has none."""
        own = degrees(poly)
        step = 1 + sum(generator(i) ** (1 + i % 2) for i in own) * UNITY
        for k in _POLYA_POWERS if len(own) == 1 else ():
            if evident(cleared := poly * step**k, strict):
                yield Signed.evident(cleared).over(Signed.evident(step**k))
        for multiplier in (UNITY, step):
            if self._programs > 0 and self._effort.spend(_STEP_COST * len(poly)):
                self._programs -= 1
                found = combination(poly * multiplier, known, strict)
                yield found and found.over(Signed.evident(multiplier))
