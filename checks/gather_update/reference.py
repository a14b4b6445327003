"""The reference formula in log-odds, derived from the specification by SymPy."""

from dataclasses import dataclass
from functools import cache

import sympy

from bpverify.bridge.specification import Formula


@dataclass(frozen=True, slots=True)
class LogOddsForm:
    """logit(reference(m0, m1)) = weights · logit(m) + bias."""

    weights: tuple[int, int]
    bias: float  # correctly rounded


@cache
def log_odds_form(reference: Formula) -> LogOddsForm | None:
    """The reference's form, if its odds are a monomial in the odds of its arguments."""
    odds = sympy.symbols("o0 o1", positive=True)
    pooled = reference(*(each / (1 + each) for each in odds))
    scale, monomial = sympy.cancel(pooled / (1 - pooled)).as_coeff_Mul()
    first, second = (monomial.as_coeff_exponent(each)[1] for each in odds)
    whole = first.is_Integer and second.is_Integer and scale.is_Rational and scale > 0
    if not whole or monomial != odds[0] ** first * odds[1] ** second:
        return None
    return LogOddsForm((int(first), int(second)), float(sympy.log(scale).evalf(30)))
