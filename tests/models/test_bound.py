import pytest
import torch

from bpverify import InputError, derive_all, expectation


@pytest.fixture(scope="module")
def proved():
    statements = [
        "1/4 >= diff(sigmoid(x), x); real x",
        "update(a, c) <= update(b, c); assume a <= b",
        "x < softplus(x) < exp(x) + 1; real x; assume x > 0",
        "a == a",
        "softplus(x) >= x; real x",
        "exp(x) != 0; real x",
        "a < 1 < 1 + a",
    ]
    return derive_all(statements).results


def test_a_slope_is_checked_through_autograd(proved):
    bound = proved[0].bound("sigmoid")
    bound.assert_matches(torch.sigmoid)
    with pytest.raises(AssertionError, match=r"fails at x = .*left = 0.25, right = 0.9"):
        bound.assert_matches(torch.tanh)


def test_every_use_of_the_function_is_replaced_under_the_assumptions(proved):
    bound = proved[1].bound("update")
    bound.assert_matches(lambda p, q: p * q, dtype=torch.float32)
    with pytest.raises(AssertionError, match="fails at"):
        bound.assert_matches(lambda p, q: (1 - p) * q)


def test_the_middle_of_a_chain_is_held_from_both_sides(proved):
    bound = proved[2].expectation()
    bound.assert_matches(lambda x: x + 0.5)
    for wrong in (lambda x: x - 0.01, lambda x: x + 2.5, lambda x: x * torch.nan):
        with pytest.raises(AssertionError, match="fails at"):
            bound.assert_matches(wrong)
    with pytest.raises(AssertionError, match="expected shape"):
        bound.assert_matches(torch.sum)


def test_what_cannot_be_a_bound_is_named(proved):
    with pytest.raises(InputError, match="has no parity"):
        proved[0].bound("parity")
    with pytest.raises(InputError, match="use expectation"):
        proved[3].bound()


def test_the_new_functions_agree_with_torch_far_from_zero():
    def check(text, function, reach=1000):
        expectation(text, real="x y").assert_matches(function, reach=reach)

    check("softplus(x)", torch.nn.functional.softplus)
    check("logsumexp(x, y)", torch.logaddexp)
    check("min(x, y, 1) + abs(tanh(x))", lambda x, y: x.minimum(y).clamp(max=1) + x.tanh().abs())
    check("parity(x, y)", lambda x, y: 2 * ((x / 2).tanh() * (y / 2).tanh()).atanh(), 8)
    far = torch.tensor([-1e4, 1e4])
    assert expectation("parity(x, y)", real="x y")(far, 3.0).tolist() == pytest.approx(
        [-3, 3], 1e-3
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_slope_is_not_taken_as_zero_when_autograd_is_off(proved, mode):
    bound = proved[0].bound("sigmoid")
    with pytest.raises(AssertionError, match="no gradient"):
        bound.assert_matches(mode()(torch.tanh))
    with mode(), pytest.raises(AssertionError, match="fails at"):
        bound.assert_matches(torch.tanh)
    bound.assert_matches(torch.zeros_like)


def test_a_function_that_works_in_place_does_not_move_the_bound(proved):
    with pytest.raises(AssertionError, match="fails at"):
        proved[4].bound().assert_matches(lambda x: x.sub_(1))


def test_nan_is_not_unequal(proved):
    with pytest.raises(AssertionError, match="fails at"):
        proved[5].bound().assert_matches(lambda x: x * torch.nan)


def test_a_constant_is_no_place_for_a_function(proved):
    with pytest.raises(InputError, match="1 has no variable"):
        proved[6].bound()
