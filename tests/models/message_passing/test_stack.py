"""The constructed checkpoint on trees, gates and loops, against brute force and `infer`."""

import dataclasses

import numpy as np
import pytest
import sympy
import torch
from safetensors.torch import save_file

import bpverify
from bpverify.bridge.specification import shipped_specification
from bpverify.models.message_passing.errors import ErrorRecursion
from bpverify.models.networks.evidence import describe
from tests.binary_networks import from_scopes, gate_network, mixed_forest, random_tree, ring
from tests.networks import brute_force, random_cases


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "stack.safetensors"
    bpverify.construct(output=path, task="message-passing", variables=1000)
    return bpverify.MessagePassing.load(path).requires_grad_(False)


def posteriors(model, network, cases=({},), blocks=None):
    tokens = bpverify.NetworkTokens(network)
    stream = model(tokens.encode(cases, model.key.weight.dtype), blocks or tokens.depth)
    return tokens.read_out(stream, cases).numpy()


def inferred(network, cases=({},), **options):
    return np.hstack([*bpverify.infer(network, cases, **options).marginals.values()])


@pytest.mark.parametrize(("variables", "seed"), [(1, 0), (2, 1), (60, 1), (100, 2), (300, 3)])
def test_one_checkpoint_gives_the_marginals_of_trees_in_float32(model, variables, seed):
    network = random_tree(variables, seed)
    found = posteriors(model, network)
    assert found.dtype == np.float32
    assert abs(found - inferred(network)).max() < 1e-5


def test_it_gives_those_of_gates_of_eight_inputs(model):
    network = gate_network(8, 0)
    cases = [{}, {"top": "true"}, {"and": "false", "or": "true", "xor": "true"}, {"and": "true"}]
    assert abs(posteriors(model, network, cases) - inferred(network, cases)).max() < 1e-5


@pytest.mark.parametrize("seed", range(25))
def test_forests_with_zeros_and_evidence_match_brute_force(seed):
    model = bpverify.construct(task="message-passing").module.double().requires_grad_(False)
    network = mixed_forest(seed)
    for observed in random_cases(network, seed, 3):
        expected, cases = brute_force(network, observed)[0], [describe(network, observed)]
        if expected is None:
            with pytest.raises(bpverify.InputError, match="probability zero"):
                posteriors(model, network, cases)
        else:
            np.testing.assert_allclose(posteriors(model, network, cases)[0], expected, atol=1e-11)


@pytest.mark.parametrize("cases", [[{}], [{"v2": "true"}]])
def test_on_a_loop_each_block_is_a_round(model, cases):
    network, before = ring(5, 0), 0
    for rounds in range(1, 7):
        expected = inferred(network, cases, loopy=True, damping=0, iterations=rounds, tolerance=0)
        assert abs(posteriors(model, network, cases, rounds) - expected).max() < 1e-6
        assert rounds > 4 or abs(expected - before).max() > 1e-5
        before = expected


def test_a_tree_needs_its_depth(model):
    network = from_scopes(3, [(0,), (0, 1), (1, 2)], np.random.default_rng(4))
    assert (bpverify.NetworkTokens(network).depth, bpverify.NetworkTokens(ring(3, 0)).depth) == (
        3,
        None,
    )
    assert abs(posteriors(model, network, blocks=2) - inferred(network)).max() > 1e-3


def test_every_weight_matters(model):
    tokens = bpverify.NetworkTokens(gate_network(3, 0))
    many = tokens.encode(dtype=torch.float64)
    right = bpverify.MessagePassing.from_tensors(model.state_dict()).double()
    expected = right(many, 4)
    for name, weight in right.state_dict().items():
        for index in map(tuple, weight.nonzero()):
            if name in ("query.weight", "key.weight") and index[0] % 4 == 0:
                continue  # the first digit of an index is 0 below 1,024 tokens
            weight[index] *= -1
            assert (right(many, 4) - expected).abs().max() > 1e-3, (name, index)
            weight[index] *= -1


def test_the_weights_come_from_the_specification():
    shipped = shipped_specification()
    construction = shipped.constructions["message-passing"]
    tensors = {**construction.tensors, "third.bias": sympy.Array([7] * 24)}
    edited = {"message-passing": dataclasses.replace(construction, tensors=tensors)}
    specification = dataclasses.replace(shipped, constructions=edited)
    built = bpverify.construct(task="message-passing", specification=specification)
    assert (built.module.third.bias == 7).all()


@pytest.mark.parametrize("sharpness", [9, 12, 20])
def test_leans_bound_covers_a_blunt_softmax(sharpness):
    blunt = bpverify.construct(task="message-passing", sharpness=sharpness).module.double()
    network = random_tree(3, 0)
    real = abs(posteriors(blunt.requires_grad_(False), network) - inferred(network)).max()
    ratios = max(np.ptp(np.log(each.table)) for each in network.factors)
    leak = float(shipped_specification().formulas["leakError"](8, ratios, sharpness))
    recursion = ErrorRecursion(3, network.factors)
    assert 1e-12 < real <= recursion.belief_errors(recursion.message_errors(leak, 4)).max() < 0.05


def test_the_default_sharpness_makes_that_negligible():
    assert 0 < bpverify.construct(task="message-passing", variables=100_000).proven_error < 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "rounds"}, "has no construction"),
        ({"variables": 5}, "sized by tokens"),
        ({"task": "message-passing", "tokens": 5}, "sized by variables"),
        ({"task": "message-passing", "variables": 0}, "at least 1"),
        ({"task": "message-passing", "variables": 10**6}, "the limit is 100,000"),
        *(({"task": "message-passing", "sharpness": s}, "positive") for s in (0, np.nan, 1e300)),
    ],
)
def test_bad_sizes_are_refused(options, message):
    with pytest.raises(bpverify.InputError, match=message):
        bpverify.construct(**options)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.zeros(3, 3), "has shape"),
        (torch.zeros(8), "with 2 axes"),
        (torch.full((8, 24), torch.nan), "not finite"),
    ],
)
def test_a_damaged_checkpoint_is_refused(model, tmp_path, tensor, message):
    save_file({**model.state_dict(), "value.weight": tensor}, path := tmp_path / "m.safetensors")
    with pytest.raises(
        bpverify.InputError, match=f"m.safetensors: tensor value.weight .*{message}"
    ):
        bpverify.MessagePassing.load(path)


def test_a_network_that_it_cannot_take_is_told_why():
    draw = np.random.default_rng(0)
    wide = bpverify.NetworkBuilder().variable("sky", "abc").factor(["sky"], [1, 2, 3])
    for network, why in [
        (wide, "only variables of two states, and sky has 3"),
        (from_scopes(4, [range(4)], draw), "v0, v1, v2, v3: .* must be an AND, OR or parity gate"),
        (from_scopes(2, [(0, 1)] * 12_000, draw), "tokens; the limit is 65,536"),
    ]:
        with pytest.raises(bpverify.InputError, match=why):
            bpverify.NetworkTokens(network)
