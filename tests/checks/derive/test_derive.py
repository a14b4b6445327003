import subprocess
import sys
from fractions import Fraction

import pytest
import sympy

from benchmarks.identities import near_miss, true_statement
from bpverify import InputError, derive, derive_all
from bpverify.bridge.expressions.parser import parse
from bpverify.bridge.expressions.symbolic import to_sympy
from bpverify.checks.derive import kernel
from bpverify.checks.derive.catalogue import derive_catalogue
from bpverify.checks.derive.normal_form import NormalForms
from bpverify.checks.derive.script import Fact
from bpverify.report.derivations import catalogue_page
from tests.conftest import ROOT


def value(node, point):
    exact = {name: sympy.Rational(Fraction(str(number))) for name, number in point.items()}
    return to_sympy(node).subs({sympy.Symbol(k, real=True): v for k, v in exact.items()})


def test_the_catalogue_is_proved_and_its_page_is_current():
    catalogue = derive_catalogue()
    assert catalogue_page(catalogue) == (ROOT / "docs" / "identities.md").read_text("utf-8")
    assert {"w0": "1", "w1": "1", "b": "0"} in [each.solution for each in catalogue.results]


def test_random_identities_are_proved_by_steps_that_sympy_confirms():
    statements = [true_statement(seed) for seed in range(8)]
    statements += [true_statement(seed, 2, True) for seed in range(3)]
    results = derive_all(statements).results
    assert [result.verdict for result in results] == ["proved"] * 11
    point = dict(zip("abcdefx", (0.2, 0.7, 0.35, 0.9, 0.55, 0.15, 1.5), strict=True))
    for step in results[0].steps + results[-1].steps:
        (line,) = parse(step.text)
        assert abs(sympy.N(value(line.left - line.right, point), 30)) < 1e-20


def test_roots_inside_logarithms_are_proved_part_by_part():
    results = derive_all([true_statement(seed, None, True) for seed in (4, 7186)]).results
    assert [result.verdict for result in results] == ["proved"] * 2
    assert "a lemma: these parts are equal" in [step.rule for step in results[0].steps]


def test_near_misses_get_counterexamples_that_sympy_confirms():
    results = derive_all([near_miss(seed) for seed in range(40)]).results
    assert {result.verdict for result in results} == {"refuted"}
    for result in results[:4]:
        (line,) = parse(result.statement)
        assert all(0 < p < 1 for p in result.counterexample.values())
        assert abs(sympy.N(value(line.left - line.right, result.counterexample), 40)) > 1e-20


def test_each_part_of_the_language_is_proved():
    statements = [
        "update(E, update(I, S, lambda), fun, m₀) = update(m₀, fun, lambda, S, I, E)",
        "(a - b) / (a - b) == 1; assume a != b",
        "log(1 + x) - log(x) == log(1 + 1/x); real x; assume x > 0",
        "diff(diff(a^3, a), a) == 6 * a",
        "diff(diff(x^2 + x^0, x), x) == 2; real x",
        "diff(a * b, a) == 1 - a; assume a + b = 1",
        "exp(x/2) * exp(x/3) == exp(5*x/6); real x",
        "a^2 == 1 - b^2; assume a^2 + b^2 = 1",
        "log(a^2) / log(a) == 2",
        "log((1e10 * a + 1) * (2e10 * a + 1)) == log(1e10 * a + 1) + log(2e10 * a + 1)",
        "update(a^0.5, b^3, 0.8) == sigmoid(logit(a^0.5) + logit(b^3) + log(4))",
        "odds(softmax(logit(a^w * b^0.5), 0)) == odds(a^w * b^0.5)",
        "logit(exp(log(a) / 2 + log(b) * 3)) == -logit(1 - exp(log(a) / 2 + log(b) * 3))",
        "(1 - 3*a + 3*a^2)^-1 * (1 - 3*a + 3*a^2) == 1",
    ]
    results = derive_all(statements).results
    assert [result.summary for result in results if not result] == []


def test_simplifying_and_solving():
    simple, constant, evidence, weight, share = derive_all(
        [
            "a*b / (a*b + (1 - a)*(1 - b))",
            "update(0.8, 0.7)",
            "update(0.2, x) == 0.95; solve x",
            "sigmoid(w * logit(a)) == p; real w; solve w",
            "a + x == b; solve x",
        ]
    ).results
    assert (simple.simplified, constant.simplified) == ("update(a, b)", "28 / 31")
    assert evidence.solution == {"x": "76 / 77"}
    assert (weight.solution, weight.provided) == ({"w": "logit(p) / logit(a)"}, ("logit(a) != 0",))
    assert "Range" in [finding.label for finding in share.findings]
    assert simple.expectation()(0.8, 0.7).item() == pytest.approx(28 / 31)


@pytest.mark.parametrize(
    ("statement", "where"),
    [
        ("a / 0 == 0", None),
        ("(a - b) / (a - b) == 1", None),
        ("0 / (3*a - 1) == 0", 1 / 3),
        ("0 / (a^2 - 1/2) == 0", 0.5**0.5),
        ("0 * log(a - 0.000001) == 0", 1e-6),
        ("update(a, 2) == update(2, a)", 1 / 3),
        ("log(x) - log(x) == 0; real x", None),
        ("diff(log(x), x) == 1 / x; real x", None),
        ("log(a - a)", None),
    ],
)
def test_nothing_holds_by_a_junk_value(statement, where):
    result = derive(statement)
    assert (result.verdict, bool(result.undefined)) == ("refuted", True)
    assert where is None or result.counterexample["a"] == pytest.approx(where)


@pytest.mark.parametrize(
    "assumption", ["a + b = 3", "a > b, b > a", "a = 0.2, a = 0.3", "1/(a - a) = 0", "log(-a) = 0"]
)
def test_impossible_assumptions_are_refused(assumption):
    with pytest.raises(InputError, match="cannot be satisfied"):
        derive("a == a", assume=assumption)


def test_assumptions_with_no_known_solution_prove_nothing():
    assert derive("a == a", assume="exp(a) + log(1 + a) = a").verdict == "undecided"


def test_a_counterexample_meets_the_assumptions():
    found = derive("update(a, b) == a", assume=["a + b = 1", "a < 0.01"]).counterexample
    assert found["a"] < 0.01
    assert found["a"] + found["b"] == pytest.approx(1)


@pytest.mark.parametrize("statement", ["x^2 == 1; real x; solve x", "-1 == x^3; real x; solve x"])
def test_an_equation_that_we_cannot_solve_is_undecided(statement):
    assert derive(statement).verdict == "undecided"


@pytest.mark.parametrize("bluff", ["rfl", "sorry"])
def test_only_lean_can_say_proved(monkeypatch, bluff):
    monkeypatch.setattr(NormalForms, "equal", lambda *_: Fact("id {}", Fact(bluff)))
    monkeypatch.setattr("bpverify.checks.derive.drafts.narrate", lambda *_, **__: [])
    result = derive("a + b == b + a")
    assert result.verdict == "undecided"
    assert "Lean rejected" in result.findings[0].text


def test_lean_rejects_an_altered_statement_and_keeps_its_neighbours():
    source = derive("diff(a^2, a) == 2 * a").lean.removeprefix(kernel.HEADER)
    head, proof = source.split(":= by", 1)
    wrong = head.replace("= ((2 : K) * a)", "= ((3 : K) * a)") + ":= by" + proof
    assert wrong != source
    texts = {"before": source, "wrong": wrong, "after": source}
    faults = kernel.check({name: text.replace("identity1", name) for name, text in texts.items()})
    assert {name for name, fault in faults.items() if fault} == {"wrong"}


def test_it_needs_neither_torch_nor_sympy():
    code = (
        "import sys; sys.modules['torch'] = sys.modules['sympy'] = None\n"
        "from bpverify.cli.app import main; sys.argv[1:] = ['derive', 'odds(a) == a/(1-a)']; main()"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout[:6]) == (0, "PROVED")
