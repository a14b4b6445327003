from fractions import Fraction

import pytest
import sympy

from benchmarks.inequalities import false_inequality, true_inequality
from bpverify import InputError, derive, derive_all
from bpverify.bridge.expressions.parser import parse
from bpverify.bridge.expressions.symbolic import to_sympy
from bpverify.checks.derive import kernel
from bpverify.checks.derive.clouds import Cloud


def unproved(statements):
    return [(each.statement, each.findings) for each in derive_all(statements).results if not each]


def test_each_kind_of_certificate_is_accepted():
    assert not unproved(
        [
            "0 < update(a, b) < 1",
            "x^2 + y^2 + z^2 >= x*y + y*z + z*x; real x y z",
            "update(a, b) <= 0.99; assume 0.1 <= a <= 0.9, 0.1 <= b <= 0.9",
            "a^4 + b^4 + c^4 >= a*b*c*(a + b + c)",
            "(a * b)^0.5 <= (a + b) / 2",
            "exp(x) > 1 + x; real x; assume x != 0",
            "a^x <= b^x; real x; assume a <= b, x >= 0",
            "log(x) >= 0; real x; assume x >= 1",
            "abs(x) <= 2; real x; assume abs(x - 1) <= 1",
            "max(x, y) + min(x, y) == x + y; real x y",
            "diff(abs(x), x) == x / abs(x); real x; assume x != 0",
            "atanh(tanh(x)) == x; real x",
            "logsumexp(x, y) > max(x, y); real x y",
            "tanh(x) <= x; real x; assume x >= 0",
            "a == b; assume a <= b, b <= a",
            "abs(a - b)",
            true_inequality(1),
        ]
    )


@pytest.mark.parametrize("seed", range(20, 30))
def test_near_misses_fail_at_a_point_that_sympy_confirms(seed):
    result = derive(false_inequality(seed))
    assert result.verdict == "refuted"
    (goal,) = parse(result.statement)
    exact = {
        sympy.Symbol(name, real=True): sympy.Rational(Fraction(str(value)))
        for name, value in result.counterexample.items()
    }
    assert sympy.N(to_sympy(goal.right - goal.left).subs(exact), 50) < 1e-14 * (goal.op == "<")


@pytest.mark.parametrize(
    ("statement", "point"),
    [
        ("diff(sigmoid(x), x) < 1/4; real x", {"x": 0}),
        ("(3*a - 1)^2 > 0", {"a": 1 / 3}),
        ("softplus(x) < max(x, 0) + log(2); real x", {"x": 0}),
        ("a < 0.37; assume a <= 0.37", {"a": 0.37}),
        ("exp(x - 3) > x - 2; real x", {"x": 3}),
    ],
)
def test_a_strict_inequality_fails_at_its_one_point_of_equality(statement, point):
    assert derive(statement).counterexample == point


@pytest.mark.parametrize(
    "statement",
    ["log(a - 1) <= 0", "0 / (a - a) <= 1", "atanh(2 * a) > 0", "abs(1 / (a - b)) >= 0"],
)
def test_no_inequality_holds_by_a_junk_value(statement):
    assert derive(statement).undefined


def test_a_corner_is_neither_differentiated_nor_blamed():
    assert derive("diff(abs(x), x) <= 1", real="x").verdict == "undecided"
    assert derive("diff(abs(x)^2, x) == 2 * x", real="x").verdict == "undecided"


@pytest.mark.parametrize("assumption", ["a >= 1", "a <= b, b < a", "a <= 0.3, a >= 0.4"])
def test_an_empty_domain_proves_nothing(assumption):
    try:
        assert derive("1 <= 0 * a", assume=assumption).verdict == "undecided"
    except InputError as error:
        assert "cannot be satisfied" in str(error)  # noqa: PT017


def test_lean_rejects_a_certificate_for_a_stronger_claim():
    source = derive("a * (1 - a) <= 1/4").lean.removeprefix(kernel.HEADER)
    changes = {"strict": (" ≤ ", " < "), "lower": ("(4 : K)) :=", "(5 : K)) :="), "same": ("", "")}
    texts = {n: source.replace(*edit).replace("identity1", n) for n, edit in changes.items()}
    assert {name for name, fault in kernel.check(texts).items() if fault} == {"strict", "lower"}


def test_misleading_floats_prove_nothing_false(monkeypatch):
    monkeypatch.setattr(Cloud, "allows", lambda *_: True)
    monkeypatch.setattr("bpverify.checks.derive.drafts._first_failure", lambda *_: None)
    assert derive("odds(a * b) + c >= odds(a) + c").verdict == "undecided"


def test_laws_of_lists():
    assert not unproved(
        [
            "update(reverse(p...), a) == update(a, p...)",
            "logit(update(p..., q...)) == sum(logit(p...)) + sum(logit(q...))",
            "update(sigmoid(x...)) == sigmoid(sum(shuffle(x...))); real x",
            "update(p...) >= 1/2; assume p... >= 1/2",
            "prod(1 - p...) >= 1 - sum(p...)",
            "sum(p...) / (1 + count(p...)) < 1",
        ]
    )


@pytest.mark.parametrize(
    ("statement", "members"),
    [
        ("update(p...) == prod(p...)", {"p[0]", "p[1]"}),
        ("sum(p...) <= 2", {"p[0]", "p[1]", "p[2]"}),
        ("sum(p...) / count(p...) <= 1", set()),
        ("odds(update(repeat(a, n))) == n * odds(a)", {"a", "n"}),
    ],
)
def test_a_false_law_of_lists_fails_on_a_short_one(statement, members):
    assert derive(statement).counterexample.keys() == members


def test_sides_that_are_zero_are_printed_as_zero():
    assert derive("log(a) - log(a) < 0").findings[1].text == "left = right = 0, exactly"


def test_the_empty_list_alone_is_no_domain():
    assert derive("sum(p...) == 0", assume="p... > 2").verdict == "undecided"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("sum(repeat(a, n)) >= 0; assume n >= 5", "lists of up to 3"),
        ("diff(abs(x)^2, x) == 2*x; real x", "which the proof needs"),
    ],
)
def test_an_undecided_statement_has_a_true_cause(statement, cause):
    assert cause in derive(statement).findings[0].text


def test_a_law_that_fails_only_on_long_lists_is_not_proved():
    assert derive("sum(p...) <= 10").verdict == "undecided"


@pytest.mark.parametrize(
    ("refused", "advice", "followed"),
    [
        ("a < 1; solve a", "drop solve", "a < 1"),
        ("a < 1/2; solve a", "write ==", "a == 1/2; solve a"),
        ("|a| < 0", "write abs", "abs(a) < 0"),
        ("a < 0; assume a", "<=", "a < 0; assume a <= 1/2"),
        ("p... < 0", "inside update, sum or prod", "sum(p...) < 0"),
        ("update(p...)", "needs a comparison", "update(p...) == 1"),
        ("sum(p... * q...) < 0", "its own argument", "sum(p..., q...) < 0"),
        ("diff(update(a, p...), a) < 0", "write out", "diff(update(a, b, c), a) < 0"),
        ("update(repeat(a, 3)) == a", r"repeat\(a, n\)", "update(repeat(a, n)) == a"),
        ("count(a) == 1", r"count\(p...\)", "count(p...) == 1"),
        ("count(log(-p...)) >= 0", r"count\(p...\)", "count(p...) >= 0"),
        ("count(repeat(1/0, n)) == n", r"count\(p...\)", "count(p...) >= 0"),
        ("sum(shuffle(a)) == 1", r"shuffle\(p...\)", "sum(shuffle(p...)) == 1"),
    ],
)
def test_the_advice_of_a_refusal_leads_to_an_answer(refused, advice, followed):
    with pytest.raises(InputError, match=advice):
        derive(refused)
    assert derive(followed).verdict != "undecided"
