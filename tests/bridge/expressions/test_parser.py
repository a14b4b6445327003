from fractions import Fraction

import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from bpverify import InputError
from bpverify.bridge.expressions.definitions import without_derivatives
from bpverify.bridge.expressions.parser import GATE_FUNCTIONS, parse, parse_expression
from bpverify.bridge.expressions.printing import lean_names, to_latex, to_lean, to_text
from bpverify.bridge.expressions.symbolic import to_sympy
from bpverify.bridge.expressions.tree import Node, call, number, variable

leaves = st.sampled_from([*map(variable, ["a", "E", "m₀"]), number(2), number(Fraction(1, 8))])
trees = st.recursive(
    leaves,
    lambda inner: (
        st.builds(call, st.sampled_from(["neg", "logit", "exp"]), inner)
        | st.builds(
            call, st.sampled_from(["add", "sub", "mul", "div", "pow", "update"]), inner, inner
        )
    ),
    max_leaves=10,
)


@given(trees)
def test_printed_text_parses_back(tree):
    assert parse(to_text(tree)) == tree


@given(st.text("ab1.e+-*/^(),=<[] σ;\n'_", max_size=12))
def test_any_text_parses_or_is_bad_input(text):
    try:
        assert isinstance(parse(text), Node | tuple)
    except InputError as error:
        assert str(error)  # noqa: PT017


@pytest.mark.parametrize(
    "text", ["-2**2", "2**3**2", "2**-1*4", "8/4/2", "1-2-3", "-(1+2)*--3", "1.5e2+.5", "2*-3**2"]
)
def test_precedence_is_pythons(text):
    assert float(to_sympy(parse_expression(text))) == eval(text)


def test_spellings():
    assert parse("σ(a)·updateBelief(a, b)**2 = a − 1") == parse("sigmoid(a)*update(a,b)^2 == a-1")
    assert parse("softmax([a, b])[0]") == parse("softmax(a, b)") != parse("softmax(a, b)[1]")
    assert parse("0 < x < 1") == parse("x > 0 and 1 > x")
    assert parse("0 ≤ x <= 1") == parse("x >= 0, 1 ≥ x") != parse("0 < x < 1")
    assert parse("tanh * max").variables == {"tanh", "max"}
    assert parse("0.1").value == Fraction(1, 10)


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("update(a, , b)", 11, "unexpected ','"),
        ("logit(a", 8, "parenthesis"),
        ("2a", 2, r"write \*"),
        ("a²", 2, "unexpected"),
        ("a + Sigmoid(b)", 5, "did you mean sigmoid"),
        ("logit(a, b)", 1, "takes 1"),
        ("diff(a, 2)", 1, "must be a variable"),
        ("softmax(a, b)[2]", 15, "0 to 1"),
        ("relu(a)", 1, "unknown function"),
        ("|a|", 1, "write abs"),
        ("logit(p...)", 7, "a list cannot"),
        ("__import__('os')", 12, "unexpected"),
        ("a -/ #eval 1", 4, "unexpected"),
    ],
)
def test_a_caret_marks_the_error(text, column, cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse(text)
    _, line, caret = str(caught.value).splitlines()
    assert (line, caret) == (f"  {text}", " " * (column + 1) + "^")


@pytest.mark.parametrize(
    "text",
    ["a" * 4001, "-" * 3000 + "a", "a+" * 1000 + "a", "1e999999999", "diff(" * 4 + "a" + ",a)" * 4],
)
def test_limits(text):
    with pytest.raises(InputError, match="the limit is"):
        parse(text)


def test_gate_functions_reach_sympy():
    gate = parse_expression("min(relu(s), 6) + tanh(0) * abs(s) + max(s, -1)", GATE_FUNCTIONS)
    assert [to_sympy(gate, {"s": sympy.Integer(s)}) for s in (-3, 2, 9)] == [-1, 4, 15]


@pytest.mark.parametrize("body", ["update(a, b, a)", "a^b / logit(a)", "softmax(a, b*a)[1]^-2"])
def test_derivatives_agree_with_sympy(body):
    tree = parse_expression(f"diff(diff({body}, a), b)")
    a, b = sympy.symbols("a b", real=True)
    gap = to_sympy(tree) - to_sympy(without_derivatives(tree))
    assert abs(gap.subs({a: 0.3, b: 0.6})) < 1e-9


def test_lean_gets_what_was_typed_under_safe_names():
    tree = parse_expression("(fun - fun) / K^-2 + 0.25 * a^b")
    assert to_lean(tree, lean_names(tree.variables)) == (
        "(((var3 - var3) / ((1 : K) / (var0 ^ (2 : Nat)))) + "
        "(((1 : K) / (4 : K)) * (exp (b * (log a)))))"
    )


def test_latex():
    assert to_latex(parse_expression("σ(m₀) / (λ + my_x)^2")) == (
        r"\frac{\sigma\left(m_{0}\right)}{{\left(\lambda + \textit{my\_x}\right)}^{2}}"
    )
