import math
from fractions import Fraction

import mpmath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpverify.checks.phase.conditions import GateAnalysis
from bpverify.checks.phase.forms import factored, lowered
from bpverify.checks.phase.ranges import NoValueError, Stretch
from bpverify.models.phase.cells import read_gate

ANSWERS = {"y": True, "n": False, "?": None}


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("sigmoid(s)", "yyyy"),
        ("softmax(s, s1)[0]", "yyyn"),
        ("relu(s)", "ynny"),
        ("s + s^3/6", "ynyy"),
        ("clamped", "yyny"),
        ("screen", "ynny"),
        ("tanh(s) + 1", "yyyy"),
        ("exp(s)/(1 + exp(s))", "yyyy"),
        ("update(sigmoid(s), 0.3)", "yyyy"),
        ("s/(1 + abs(s))", "yyyy"),
        ("log(1 + exp(s))", "ynyy"),
        ("max(s, 0) + min(exp(s) - 1, 0)", "ynyy"),
        ("max(s, s/10)", "ynny"),
        ("s*sigmoid(s)", "ynny"),
        ("log(1 + s^2)", "ynny"),
        ("diff(sigmoid(s), s)", "yyny"),
        ("(s - 1/7)^3", "ynny"),
        ("3", "yyny"),
        ("log(s)", "nnny"),
        ("s^0.5", "nnny"),
        ("1/(s^2 - 2)", "nnny"),
        ("diff(log(s), s)", "nnny"),
        ("s + s1 - s1", "yny?"),
        # Faults that sampling would miss.
        ("sigmoid(s) + 1e-30*s", "ynyy"),
        ("sigmoid(s) + relu(s - 1e30)", "ynny"),
        ("sigmoid(s)*(s - 1/3)/(s - 1/3)", "nnny"),
        ("sigmoid(s) - 1e-3*sigmoid(1e6*(s - 0.123))", "yy?y"),
        ("1/(s^2 - 2)^2", "???y"),
    ],
)
def test_conditions(gate, expected):
    decisions = GateAnalysis(read_gate(gate)).decide().values()
    assert [each.holds for each in decisions] == [ANSWERS[letter] for letter in expected]
    assert all((each.witness is not None) == (each.holds is False) for each in decisions)


@pytest.mark.parametrize(
    ("gate", "greatest"),
    [
        ("sigmoid", 1 / (1 + math.exp(-4))),
        ("cubic", 4 + 64 / 6),
        ("s*exp(-s^2)", (2 * math.e) ** -0.5),
    ],
)
def test_the_bound_on_a_range_is_tight(gate, greatest):
    bound = GateAnalysis(read_gate(gate)).bound(-4, 4)
    assert bound.lower - 1e-12 <= greatest <= bound.upper + 1e-12
    assert bound.upper <= 1.002 * bound.lower


def test_a_pole_has_no_bound():
    assert GateAnalysis(read_gate("1/(s^2 - 2)^2")).bound(-4, 4).upper == math.inf


class UndefinedError(Exception):
    pass


def value(node, s):
    """The formula as typed, in mpmath."""
    x, *rest = [value(arg, s) for arg in node.args] or [s]
    y = rest[0] if rest else None
    if node.op in ("exp", "sigmoid", "tanh") and abs(x) > 10**4:
        raise OverflowError
    if (node.op == "log" and x <= 0) or (node.op == "div" and y == 0):
        raise UndefinedError
    if node.op == "pow" and x < 0 and y != int(y):
        raise UndefinedError
    return {
        "var": lambda: s,
        "num": lambda: real(node.value),
        "add": lambda: x + y,
        "sub": lambda: x - y,
        "mul": lambda: x * y,
        "div": lambda: x / y,
        "neg": lambda: -x,
        "pow": lambda: x**y,
        "exp": lambda: mpmath.exp(x),
        "log": lambda: mpmath.log(x),
        "sigmoid": lambda: 1 / (1 + mpmath.exp(-x)),
        "tanh": lambda: mpmath.tanh(x),
        "relu": lambda: max(x, mpmath.mpf(0)),
        "abs": lambda: abs(x),
        "min": lambda: min(x, y),
        "max": lambda: max(x, y),
    }[node.op]()


def real(end):
    return (
        mpmath.mpf(end) if isinstance(end, float) else mpmath.mpf(end.numerator) / end.denominator
    )


ONE_PLACE = [*(f"{f}({{}})" for f in ("exp", "log", "sigmoid", "tanh", "relu", "abs", "-"))]
ONE_PLACE += ["({})^2", "({})^3", "({})^0.5", "log(1 + ({})^2)"]
TWO_PLACES = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "min({}, {})", "max({}, {})"]
formulas = st.recursive(
    st.sampled_from(["s", "s", "s", "1", "2", "0.25"]),
    lambda inner: (
        st.builds(str.format, st.sampled_from(ONE_PLACE), inner)
        | st.builds(str.format, st.sampled_from(TWO_PLACES), inner, inner)
    ),
    max_leaves=5,
)
SCORES = [Fraction(k, 4) for k in (-400, -65, -16, -9, -4, -1, 0, 1, 3, 4, 11, 16, 17, 50, 400)]
ENDS = [-math.inf, *map(Fraction, (-16, -4, -1, 0, 1, 4, 12)), math.inf]


@settings(max_examples=250)
@given(formulas)
def test_ranges_hold_the_true_values(text):
    typed = read_gate(text)
    plain = lowered(typed)
    with mpmath.workprec(400):
        for place, low in enumerate(ENDS[:-1]):
            for high in {ENDS[place + 1], math.inf}:
                found = []
                try:
                    for form in filter(None, (plain, factored(plain))):
                        found.append(Stretch(low, high).values(form))
                except NoValueError:
                    pass
                for s in (s for s in SCORES if found and low <= s <= high):
                    try:
                        true = value(typed, real(s))
                    except (OverflowError, UndefinedError):
                        continue
                    slack = (1 + abs(true)) * mpmath.mpf(10) ** -25
                    for each in found:
                        assert real(each.low) - slack <= true <= real(each.high) + slack
                        assert true * (each.sign or 0) >= -slack


@settings(max_examples=40)
@given(formulas)
def test_what_is_proved_is_seen(text):
    typed = read_gate(text)
    holds = {name: each.holds for name, each in GateAnalysis(typed).decide().items()}
    with mpmath.workprec(400):
        try:
            values = [value(typed, real(s)) for s in SCORES[2:-2]]
        except OverflowError:
            return
        except UndefinedError:
            assert not holds["C1"]
            return
    assert not holds["C3"] or values in (sorted(values), sorted(values, reverse=True))
    assert not holds["C3"] or values[0] != values[-1]
