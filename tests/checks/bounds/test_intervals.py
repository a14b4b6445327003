import operator
from fractions import Fraction

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bpverify.checks.bounds.intervals import Interval

reals = st.floats(-1e100, 1e100)
probabilities = st.floats(1e-9, 1 - 1e-9)


def interval(ends):
    return Interval(*torch.tensor(sorted(ends), dtype=torch.float64))


def holds(enclosure, exact):
    return enclosure.lo.item() <= exact <= enclosure.hi.item()


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
@given(st.tuples(reals, reals), st.tuples(reals, reals))
def test_arithmetic_encloses_the_exact_result(operation, left, right):
    enclosure = operation(interval(left), interval(right))
    assert all(holds(enclosure, operation(Fraction(a), Fraction(b))) for a in left for b in right)


@given(st.tuples(probabilities, probabilities))
def test_logit_and_its_slope_enclose_the_exact_values(ends):
    with mpmath.workdps(60):
        for p in (*map(mpmath.mpf, ends), (mpmath.mpf(ends[0]) + ends[1]) / 2):
            assert holds(interval(ends).logit(), mpmath.log(p / (1 - p)))
            assert holds(interval(ends).logit_slope(), 1 / (p * (1 - p)))


@given(st.tuples(reals, reals))
def test_middle_and_radius_cover_both_ends(ends):
    middle, radius = (Fraction(x.item()) for x in (interval(ends).middle, interval(ends).radius))
    assert all(abs(Fraction(end) - middle) <= radius for end in ends)
