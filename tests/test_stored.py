"""Files as the first release wrote them. Certificates and lock files have their own tests."""

import pytest

import bpverify
from tests.conftest import ROOT

DATA = ROOT / "tests" / "data"


def test_a_compiled_network():
    found = bpverify.infer(DATA / "network1.safetensors", {"wet": "yes", "hose": "off"})
    rain, dry = 0.2 * 0.98 * 0.9, 0.8 * 0.7 * 0.01
    assert found.posteriors()["rain"]["yes"] == pytest.approx(rain / (rain + dry))


def test_a_logic_transformer():
    assert bpverify.logic_equiv(DATA / "logic1.safetensors", "b S a")
    assert not bpverify.logic_equiv(DATA / "logic1.safetensors", "O a")


def test_a_constructed_block_still_reads_todays_tokens():
    model = bpverify.MessagePassing.load(DATA / "stack1.safetensors")
    builder = bpverify.NetworkBuilder().prior("a", 0.5).prior("b", 0.25).or_gate("c", ["a", "b"])
    tokens = bpverify.NetworkTokens(builder)
    posteriors = tokens.read_out(model(tokens.encode(), tokens.depth))
    assert abs(posteriors[0, -1].item() - 0.625) < 1e-5
