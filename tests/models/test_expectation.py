import pytest
import sympy
import torch

from benchmarks.identities import identity
from bpverify import InputError, expectation
from bpverify.bridge.expressions.parser import parse_expression
from bpverify.bridge.expressions.symbolic import to_sympy


@pytest.mark.parametrize("seed", range(12))
def test_values_agree_with_exact_arithmetic(seed):
    text = identity(seed, 3, True).right
    function = expectation(text, real="x")
    point = {name: sympy.Rational(k + 2, 11) for k, name in enumerate(function.variables)}
    exact = to_sympy(parse_expression(text)).subs(
        {sympy.Symbol(name, real=True): value for name, value in point.items()}
    )
    assert function(*map(float, point.values())).item() == pytest.approx(float(exact), abs=1e-12)


@pytest.mark.parametrize(
    ("text", "values", "slopes"),
    [
        ("log(sigmoid(x))", [-1e4, 0], [1, 0]),
        ("log(1 - sigmoid(x))", [0, -1e4], [0, -1]),
        ("logit(update(sigmoid(x), sigmoid(x), 1/2))", [-2e4, 2e4], [2, 2]),
        ("log(1 + exp(x))", [0, 1e4], [0, 1]),
        ("log(softmax(x, 0, -x)[2])", [0, -2e4], [0, -2]),
        ("diff(sigmoid(x), x)", [0, 0], [0, 0]),
        ("exp(x) / (1 + exp(x))", [0, 1], [0, 0]),
    ],
)
def test_extreme_scores_in_float32(text, values, slopes):
    x = torch.tensor([-1e4, 1e4], requires_grad=True)
    output = expectation(text, real="x")(x)
    assert output.dtype == torch.float32
    assert output.tolist() == pytest.approx(values)
    assert torch.autograd.grad(output.sum(), x)[0].tolist() == pytest.approx(slopes)


def test_pooling_does_not_underflow():
    tiny = torch.tensor(1e-30)
    assert expectation("update(a, a, 1 - a, 1 - a)")(a=tiny).item() == pytest.approx(0.5)


def test_users_code_is_held_to_values_and_gradients():
    update = expectation("update(a, b)")
    update.assert_matches(lambda a, b: a * b / (a * b + (1 - a) * (1 - b)))
    with pytest.raises(AssertionError, match="the value differs"):
        update.assert_matches(lambda a, b: a * b)
    with pytest.raises(AssertionError, match="the value differs"):
        update.assert_matches(lambda a, b: a * torch.nan)
    with pytest.raises(AssertionError, match="the gradient in b differs"):
        update.assert_matches(lambda a, b: torch.sigmoid(a.logit() + b.detach().logit()))


def test_a_missing_variable_is_named():
    with pytest.raises(InputError, match="each of: a, b"):
        expectation("update(a, b)")(a=0.5)
