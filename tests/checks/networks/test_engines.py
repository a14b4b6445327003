"""`infer --engine transformer`, and the proven distance to the fixed point under `--loopy`."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bpverify
from bpverify.models.networks.evidence import describe
from tests.binary_networks import (
    from_scopes,
    gate_network,
    gate_table,
    mixed_forest,
    random_tree,
    ring,
)
from tests.conftest import ROOT
from tests.networks import brute_force, random_cases, random_network, write


def table(result):
    return np.hstack([*result.marginals.values()])


def names(result):
    return {each.rpartition(".")[2] for each in result.rests_on}


@pytest.mark.parametrize("seed", range(20))
def test_the_transformer_matches_brute_force_on_forests(seed):
    network = mixed_forest(seed)
    total = brute_force(network, [])[1]
    for observed in random_cases(network, seed, 2):
        expected, weight = brute_force(network, observed)
        if expected is None:
            with pytest.raises(bpverify.InputError, match=r"impossible evidence|weight zero"):
                bpverify.infer(network, describe(network, observed), engine="transformer")
            continue
        result = bpverify.infer(network, describe(network, observed), engine="transformer")
        np.testing.assert_allclose(table(result)[0], expected, atol=1e-11)
        np.testing.assert_allclose(result.log_evidence, weight - total, atol=1e-9)
        assert result.exact
        assert 0 < result.proven_error < 1e-12


def test_the_floor_under_zeros_does_not_hide_rare_evidence():
    builder, inputs = bpverify.NetworkBuilder(), [f"x{i}" for i in range(40)]
    for name in inputs:
        builder.prior(name, 1e-9)
    builder.and_gate("all", inputs).noisy_or("seen", {"all": 0.5})
    result = bpverify.infer(builder, {"seen": "true"}, engine="transformer")
    assert abs(result.marginals["x7"][0, 1] - 1) < 1e-10
    np.testing.assert_allclose(result.log_evidence, 40 * np.log(1e-9) + np.log(0.5))


def test_a_batch_larger_than_the_memory_is_done_in_parts():
    network = gate_network(4, 0)
    cases = [
        {"top": state, "or0": other} for state in ("true", "false") for other in ("true", "false")
    ]
    small = bpverify.infer(network, cases, engine="transformer", memory=2**18)
    np.testing.assert_allclose(table(small), table(bpverify.infer(network, cases)), atol=1e-11)


@pytest.mark.parametrize("iterations", [1, 2, 3, 7, 1000])
def test_on_a_loop_it_follows_the_undamped_rounds(iterations):
    options = {"loopy": True, "damping": 0, "iterations": iterations}
    for case in ({}, {"v1": "false"}):
        ours = bpverify.infer(ring(5, 0), case, engine="transformer", **options)
        theirs = bpverify.infer(ring(5, 0), case, **options)
        np.testing.assert_allclose(table(ours), table(theirs), atol=1e-12)
    assert ours.converged or iterations < 1000
    if iterations == 1000:
        np.testing.assert_allclose(ours.log_evidence, theirs.log_evidence, atol=1e-8)
    assert (ours.exact, ours.proven_error, ours.fixed_point_distance) == (False, None, None)
    assert "stack_softmax_marginal_error" not in names(ours)


def test_each_engine_cites_only_its_own_theorems():
    default, stack = (
        bpverify.infer(random_tree(4, 0), engine=e) for e in ("direct", "transformer")
    )
    assert names(default) == {"belief_eq_marginal", "beliefFrom_eq_marginal"}
    assert "stack_softmax_marginal_error" in names(stack)
    assert names(default).isdisjoint(names(stack))


@pytest.mark.parametrize(
    ("file", "options", "why"),
    [
        ("garden.bif", [], "has a loop"),
        ("garden.bif", ["--loopy", "--damping", 0.5], "not damped"),
        ("alarm.bif", ["--memory", 1e-6], "more than --memory"),
        ("alarm.bif", ["-e", "burglary=yes", "-e", "quake=yes", "-e", "alarm=off"], "impossible"),
        ("alarm.bif", ["--engine", "gibbs"], "not an engine"),
        (None, [], "two states, and Hose has 3"),
    ],
)
def test_a_refusal_is_one_line_that_says_why(cli, tmp_path, file, options, why):
    path = ROOT / "examples" / file if file else write(tmp_path)
    run = cli("infer", path, "--engine", "transformer", *options)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert why in run.stderr


def test_the_command_names_its_engine(cli):
    path = ROOT / "examples" / "alarm.bif"
    default, stack = (
        cli("infer", path, *more, "--json").json for more in ([], ["--engine=transformer"])
    )
    assert (default["engine"], stack["engine"]) == ("direct", "transformer")
    assert stack["marginals"]["call"] == pytest.approx(default["marginals"]["call"])


@settings(max_examples=120)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 0.9]), st.integers(1, 30))
def test_the_proven_distance_covers_the_real_one(seed, damping, iterations):
    network = random_network(seed, zeros=0.1 * (seed % 2), spread=0.3)
    observed = random_cases(network, seed, 1)[0]
    if brute_force(network, observed)[0] is None:
        return
    case = describe(network, observed)
    early = bpverify.infer(network, case, loopy=True, damping=damping, iterations=iterations)
    if early.fixed_point_distance is not None:
        settled = bpverify.infer(network, case, loopy=True, damping=0, tolerance=1e-14)
        assert settled.converged
        assert abs(table(early) - table(settled)).max() <= early.fixed_point_distance


def clique(size, agreement, bias=1.05):
    builder = bpverify.NetworkBuilder()
    for v in range(size):
        builder.variable(str(v)).factor([str(v)], [1, bias])
    for pair in itertools.combinations(map(str, range(size)), 2):
        builder.factor(pair, [agreement, 1, 1, agreement])
    return builder


def test_the_distance_is_given_up_to_the_point_where_a_second_fixed_point_appears():
    """In a clique of 4, each message reads 2 others, so that point is at slope ½: agreement 3."""
    below, above = (bpverify.infer(clique(4, each, 1), loopy=True) for each in (2.95, 3.05))
    assert below.fixed_point_distance < 1e-5
    assert "belief_near_fixedPoint" in names(below)
    assert (above.converged, above.fixed_point_distance, above.rests_on) == (True, None, ())


def test_slow_rounds_are_further_from_the_fixed_point_than_their_last_change():
    early = bpverify.infer(clique(4, 2.9, 1.001), loopy=True, damping=0, tolerance=1e-5)
    real = abs(table(early) - table(bpverify.infer(clique(4, 2.9, 1.001), loopy=True))).max()
    assert 5e-5 < real <= early.fixed_point_distance < 0.05


def test_evidence_that_cuts_the_loops_brings_a_distance():
    cases = [{"0": "true"}, {"1": "false", "2": "true"}, {"0": "false"}]
    assert bpverify.infer(clique(4, 9), cases, loopy=True).fixed_point_distance < 1e-4
    assert bpverify.infer(clique(4, 9), [*cases, {}], loopy=True).fixed_point_distance is None


def test_a_state_that_is_ruled_out_leaves_no_distance():
    network = bpverify.NetworkBuilder().prior("a", 0.5).prior("b", 0.5)
    network.variable("c").conditional("c", ["a", "b"], gate_table("and", 2))
    assert bpverify.infer(network, {"c": "false"}, loopy=True).fixed_point_distance is not None
    forced = bpverify.infer(network, {"c": "true"}, loopy=True)
    assert forced.fixed_point_distance is None
    assert any("rules out a state" in each.text for each in forced.findings)


def test_the_distance_holds_where_the_rounds_are_redone_in_logarithms():
    star = from_scopes(1200, [(0, v) for v in range(1, 1200)], np.random.default_rng(0), 0.9)
    result = bpverify.infer(star, loopy=True)
    assert abs(table(result) - table(bpverify.infer(star))).max() <= result.fixed_point_distance < 1


def test_the_default_engine_does_not_load_torch():
    code = (
        "import bpverify as b, sys; b.infer(sys.argv[1], loopy=True); print('torch' in sys.modules)"
    )
    arguments = [sys.executable, "-c", code, ROOT / "examples" / "garden.bif"]
    assert subprocess.run(arguments, capture_output=True, text=True).stdout == "False\n"
