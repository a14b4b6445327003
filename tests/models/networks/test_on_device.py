"""The sweep that a GPU runs, here on whichever device there is."""

import numpy as np
import pytest
import torch

import bpverify
from bpverify.models.networks.engine import Engine
from bpverify.models.networks.evidence import encode_cases
from bpverify.models.networks.on_device import DeviceSweep
from tests.networks import brute_force, random_cases, random_network

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def swept(network, observed):
    engine, count = Engine(network), len(observed)
    outputs = np.empty((count, network.width)), np.full(count, engine._log_scale)
    unsafe = np.zeros(count, dtype=bool)
    DeviceSweep(engine.graph, engine._entries, DEVICE)(observed, outputs, unsafe)
    return *outputs, unsafe


@pytest.mark.parametrize("seed", range(12))
def test_it_matches_brute_force(seed):
    network = random_network(seed)
    cases = np.array(random_cases(network, seed, 4))
    for observed, beliefs, log_weight, unsafe in zip(cases, *swept(network, cases), strict=True):
        expected, weight = brute_force(network, observed)
        assert not unsafe
        np.testing.assert_allclose(log_weight, weight, atol=1e-10)
        if expected is not None:
            np.testing.assert_allclose(beliefs, expected, atol=1e-12)


def test_a_case_that_could_underflow_is_marked():
    builder = bpverify.NetworkBuilder().prior("a", 1e-200).prior("b", 1e-200)
    network = bpverify.read_network(builder.and_gate("both", ["a", "b"]))
    cases = encode_cases(network, [{}, {"a": "false", "b": "false"}])
    assert swept(network, cases)[2].tolist() == [True, False]
