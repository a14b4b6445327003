"""The exported error recursion against the real errors of perturbed message rules."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from bpverify.models.message_passing.errors import ErrorRecursion
from bpverify.models.networks.network import Factor


def beliefs_after(sizes, factors, rounds, perturb):
    """Plain parallel sum-product, with `perturb(edge, states)` added to each new log message."""
    edges = [(a, v) for a, each in enumerate(factors) for v in each.scope]
    logs = {(a, v): np.zeros(sizes[v]) for a, v in edges}

    def pooled(v, but=None):
        return softmax(
            sum((m for (a, u), m in logs.items() if u == v and a != but), np.zeros(sizes[v]))
        )

    def message(a, v):
        scope = factors[a].scope
        received = [each for u in scope if u != v for each in (pooled(u, a), [u])]
        return np.log(np.einsum(factors[a].table, scope, *received, [v]))

    for _ in range(rounds):
        logs = {(a, v): message(a, v) + perturb(i, sizes[v]) for i, (a, v) in enumerate(edges)}
    return [pooled(v) for v in range(len(sizes))]


def trial(seed):
    """The real error of each variable, and the recursion, for a random graph and a random rule."""
    draw = np.random.default_rng(seed)
    sizes, factors = draw.integers(2, draw.choice([3, 5]), draw.integers(2, 6)), []
    strength, rounds = draw.choice([0.1, 1, 3]), draw.integers(1, 7)
    for _ in range(draw.integers(1, 7)):
        scope = tuple(draw.permutation(len(sizes))[: draw.integers(1, 4)].tolist())
        table = np.exp(strength * draw.normal(size=sizes[[*scope]]))
        if len(scope) > 1 and draw.random() < 0.2:
            table.flat[0] = 0
        factors.append(Factor(scope, table))
    recursion = ErrorRecursion(len(sizes), factors)
    own, steady = draw.random(len(recursion.edge_variable)) * draw.choice([0.01, 1]), seed % 2

    def perturb(edge, states):
        return own[edge] * (np.arange(states) == 0 if steady else draw.integers(2, size=states))

    return real_errors(sizes, factors, rounds, perturb), recursion, own, rounds


def real_errors(sizes, factors, rounds, perturb):
    wrong = beliefs_after(sizes, factors, rounds, perturb)
    right = beliefs_after(sizes, factors, rounds, lambda *_: 0)
    return np.array([abs(p - q).max() for p, q in zip(wrong, right, strict=True)])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_the_real_error_never_passes_the_bound(seed):
    real, recursion, own, rounds = trial(seed)
    assert (real <= recursion.belief_errors(recursion.message_errors(own, rounds))).all()


def test_some_cases_come_within_a_tenth_and_smaller_slopes_would_be_unsound():
    close = unsound = 0
    for real, recursion, own, rounds in map(trial, range(200)):
        bound, halved, local = (
            recursion.belief_errors(recursion.message_errors(own, rounds, share * recursion.slopes))
            for share in (1, 0.5, 0)
        )
        close += ((real > 0.9 * bound) & (real > 1.05 * local)).any()  # inherited errors count too
        unsound += (real > halved).any()
    assert close
    assert unsound


def test_the_bound_is_reached_on_a_chain_of_symmetric_tables():
    factors = [Factor((v, v + 1), np.array([[4.0, 1], [1, 4]])) for v in range(7)]
    recursion = ErrorRecursion(8, factors)
    np.testing.assert_allclose(recursion.slopes, 3 / 5)
    real = real_errors([2] * 8, factors, 8, lambda *_: np.array([0.01, 0]))
    bound = recursion.belief_errors(recursion.message_errors(0.01, 8))
    assert ((0.999 * bound < real) & (real < bound)).all()


def test_a_recursion_that_overflows_bounds_nothing():
    recursion = ErrorRecursion(2, [Factor((0, 1), np.eye(2))] * 5)
    assert (recursion.belief_errors(recursion.message_errors(1.0, 1000)) == 1).all()
