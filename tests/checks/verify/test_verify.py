import copy
import json

import numpy as np
import pytest
import torch

import bpverify
from bpverify.bridge.exported import SHIPPED
from tests import layers


@pytest.fixture(scope="module")
def trained():
    return bpverify.train(seed=0).module.state_dict()


def assert_tight(result):
    assert result.verdict == "certified"
    assert result.error.lower <= result.error.upper <= 1.25 * result.error.lower + 1e-4


def assert_refuted(weights, **options):
    result = bpverify.verify(weights, **options)
    assert result.verdict == "refuted"
    assert layers.replayed_error(weights, result.counterexample) > result.tolerance
    assert all(0.05 <= belief <= 0.95 for belief in result.counterexample.inputs["beliefs"])
    return result


@pytest.mark.parametrize("tokens", [1, 2, 8, 64])
def test_the_construction_is_certified(tokens):
    result = bpverify.verify(layers.constructed(tokens), tolerance=1e-4)
    assert_tight(result)
    assert result.weights.match is True


def test_a_trained_model_is_certified(trained):
    result = bpverify.verify(trained, tolerance=1e-3)
    assert_tight(result)
    assert result.weights.match is True
    assert layers.replayed_error(trained, result.worst_case) == pytest.approx(
        result.error.lower, abs=1e-5
    )


def test_the_outside_checkpoint(shared):
    path = shared / "checkpoints" / "gather-update.safetensors"
    known = json.loads(path.with_suffix(".worst.json").read_text())["error"]
    assert bpverify.verify(path, tolerance=0.01).verdict == "refuted"
    result = bpverify.verify(path, tolerance=0.02)
    assert_tight(result)
    assert result.error.upper >= known
    assert result.error.lower >= 0.99 * known


def well_conditioned(size):
    generator = torch.Generator().manual_seed(size)
    rotation = torch.linalg.qr(torch.randn(size, size, generator=generator).double())[0]
    return rotation * torch.linspace(0.5, 2, size)


def change_basis(w):
    basis = well_conditioned(len(w["embed.belief"]))
    for name in ("embed.belief", "embed.position", "embed.pointer"):
        w[name] = w[name] @ basis.T
    for name in ("attn.query", "attn.key", "attn.value", "ffn.read"):
        w[name] = w[name] @ basis.inverse()
    w["attn.value"] = basis @ w["attn.value"]


def mix_query_and_key(w):
    mix = well_conditioned(w["attn.query"].shape[1])
    w["attn.query"], w["attn.key"] = mix @ w["attn.query"], mix.inverse().T @ w["attn.key"]


def shift_scores(w):
    """A further dimension holds 1 in every key, and each query multiplies it by its own number."""
    pad = torch.nn.functional.pad
    for name in ("embed.belief", "embed.pointer", "ffn.read"):
        w[name] = pad(w[name], (0, 1))
    w["embed.position"] = pad(w["embed.position"], (0, 1), value=1)
    for name in ("attn.query", "attn.key", "attn.value"):
        w[name] = pad(w[name], (0, 1, 0, 1))
    w["attn.key"][:, -1, -1] = 1
    w["attn.query"][:, -1] = torch.linspace(-9, 7, len(w["embed.belief"]))


def complement(w):
    w["ffn.read"][1] *= -1
    w["ffn.read_bias"][1] = 1 - w["ffn.read_bias"][1]
    w["ffn.weight"][1] *= -1


def swap_heads(w):
    w.update({name: each.flip(0) for name, each in w.items() if name.startswith("attn")})


def swap_slots(w):
    w.update({name: each.flip(0) for name, each in w.items() if name.startswith("ffn")})


SYMMETRIES = [change_basis, mix_query_and_key, shift_scores, complement, swap_heads, swap_slots]


@pytest.mark.parametrize("symmetries", [*([each] for each in SYMMETRIES), SYMMETRIES])
@pytest.mark.parametrize("damage", [1.0, 1.3])
def test_symmetries_change_neither_verdict_nor_match(trained, symmetries, damage):
    weights = {name: each.double() for name, each in trained.items()}
    weights["ffn.weight"] = weights["ffn.weight"] * damage
    before = bpverify.verify(weights, tolerance=1e-3)
    for symmetry in symmetries:
        symmetry(weights)
    after = bpverify.verify(weights, tolerance=1e-3)
    assert after.verdict == before.verdict == ("certified" if damage == 1 else "refuted")
    assert after.weights.match is before.weights.match is (damage == 1)
    for part in ("routing", "transport", "ffn"):
        deviations = (getattr(each.weights, part).deviation for each in (before, after))
        assert next(deviations) == pytest.approx(next(deviations), abs=1e-9)


@pytest.mark.parametrize("tolerance", [1e-3, 0.01, 0.3])
def test_mixed_heads_are_certified_but_do_not_match(tolerance):
    result = bpverify.verify(layers.mixed_head(8), tolerance=tolerance, require_match=True)
    assert result.verdict == "certified"
    assert not result.weights.routing.match
    assert not result.weights.transport.match
    assert result.weights.ffn.match
    assert result.exit_status == 1


def test_a_wrong_ffn_weight_is_refuted_and_named():
    weights = layers.constructed()
    weights["ffn.weight"][1] = 1.3
    match = assert_refuted(weights).weights
    assert (match.routing.match, match.transport.match, match.ffn.match) == (True, True, False)
    assert match.ffn.weight == pytest.approx((1, 1.3))


def test_a_dead_head_is_refuted_and_named():
    weights = layers.constructed()
    weights["attn.value"][0] = 0
    match = assert_refuted(weights).weights
    assert (match.routing.match, match.transport.match, match.ffn.match) == (True, False, True)


def test_rank_one_routing_is_refuted_and_named():
    weights = layers.constructed()
    first_pointer_and_second = torch.eye(8)[1:3, None]
    weights["attn.query"], weights["attn.key"] = (
        32 * first_pointer_and_second,
        first_pointer_and_second,
    )
    match = assert_refuted(weights).weights
    assert (match.routing.match, match.ffn.match) == (False, True)


def test_a_fault_that_sampling_misses_is_refuted():
    weights = layers.with_key_conspiracy(8, boost=60)
    random = np.random.default_rng(0)
    sample = random.uniform(0.05, 0.95, (20_000, 8)), random.integers(8, size=(20_000, 8, 2))
    with torch.no_grad():
        output = bpverify.GatherUpdate.from_tensors(weights)(*map(torch.from_numpy, sample))
    assert np.abs(output.numpy() - layers.numpy_reference(*sample)).max() < 1e-4
    found = assert_refuted(weights).counterexample
    assert (found.token, found.inputs["pointers"][1]) == (1, [2, 3])


def test_scores_that_break_float32_on_a_rare_input_are_never_certified():
    """One pointer of one token adds 1e10 to all its scores, which drowns the gap of 30."""
    n, weights = 8, layers.one_hot(8)
    pad = torch.nn.functional.pad
    weights |= {name: pad(weights[name], (0, 0, 0, 1)) for name in ("attn.query", "attn.key")}
    weights["attn.query"][0, n, 2 * n + 5] = 1e10
    weights["attn.key"][0, n, :n] = 1
    result = bpverify.verify(weights, time_limit=20)
    assert result.verdict == "refuted"
    assert layers.replayed_error(weights, result.counterexample) < 1e-9
    exact = {name: each.double() for name, each in weights.items()}
    assert bpverify.verify(exact).verdict == "certified"


def test_rounding_that_no_run_shows_still_prevents_a_certificate():
    """These scores happen to be exact in float32, but a bound on their rounding exceeds the gap."""
    n, weights = 4, layers.one_hot(4, sharpness=32)
    weights["attn.query"][:, :, :n] += 2.0**26
    result = bpverify.verify(weights, time_limit=20)
    assert result.error.lower < 1e-4
    assert result.verdict == "undecided"


def test_weights_that_could_overflow_get_no_bound():
    weights = layers.one_hot(2, sharpness=1e37)
    result = bpverify.verify(weights, time_limit=2)
    assert (result.verdict, result.error.upper) == ("undecided", None)
    assert "overflow" in result.summary


def test_running_out_of_time_is_undecided():
    result = bpverify.verify(layers.constructed(16), time_limit=1e-9)
    assert (result.verdict, result.exit_status, result.weights.match) == ("undecided", 3, True)
    assert "time ran out" in result.summary


def altered(tmp_path, edit):
    data = json.loads(SHIPPED.read_text())
    edit(data)
    (tmp_path / "spec.json").write_text(json.dumps(data))
    return bpverify.load_specification(tmp_path / "spec.json")


def test_the_specification_decides_the_verdict(tmp_path):
    weights = layers.constructed(4)

    def product(data):
        data["formulas"]["updateBelief"]["term"] = ["mul", ["var", "m0"], ["var", "m1"]]

    def first_only(data):
        data["formulas"]["updateBelief"]["term"] = ["var", "m0"]

    assert bpverify.verify(weights, specification=altered(tmp_path, product)).verdict == "refuted"
    copying = altered(tmp_path, first_only)
    assert bpverify.verify(weights, specification=copying).verdict == "refuted"
    weights["ffn.weight"][1] = 0
    assert bpverify.verify(weights, specification=copying).verdict == "certified"


def test_the_specification_decides_the_match_and_the_construction(tmp_path):
    def edit(data):
        data["invariants"]["ffn"]["expected"]["weight"] = ["2", "2"]
        data["constructions"]["gather-update"]["tensors"]["ffn.bias"] = [["num", "1/2"]]

    specification = altered(tmp_path, edit)
    assert not bpverify.verify(layers.constructed(4), specification=specification).weights.match
    assert_refuted(layers.constructed(4, specification=specification))


def spiked(x):
    """Wrong by a half, but only within 1e-7 of one value, where no search looks."""
    return x + 0.5 * (1 - 1e7 * (x - 0.3125).abs()).relu()


class TestLiveModules:
    @pytest.fixture
    def layer(self):
        return bpverify.construct(4).module

    def test_a_plain_layer_is_certified_and_left_alone(self, layer):
        before, random_state = copy.deepcopy(layer.state_dict()), torch.get_rng_state()
        assert bpverify.assert_certified(layer, require_match=True).verdict == "certified"
        assert layer.training
        assert all(torch.equal(each, before[name]) for name, each in layer.state_dict().items())
        assert torch.equal(random_state, torch.get_rng_state())

    def test_a_failed_assertion_carries_the_report(self, layer):
        layer.ffn["bias"].data += 1
        with pytest.raises(AssertionError, match=r"(?s)REFUTED.*Counterexample.*FFN"):
            bpverify.assert_certified(layer)

    def test_tightening_needs_no_tolerance(self, layer):
        layer.ffn["weight"].data[0] = 1.2
        result = bpverify.verify(layer, tighten=1.05)
        assert 0.01 < result.error.lower <= result.error.upper <= 1.05 * result.error.lower
        assert (result.verdict, result.weights.match) == ("certified", False)

    def test_a_subclass_is_certified_only_if_its_graph_is_a_layer(self):
        class Quiet(bpverify.GatherUpdate):
            pass

        class Spiked(bpverify.GatherUpdate):
            def pool(self, evidence):
                return spiked(super().pool(evidence))

        assert bpverify.verify(Quiet.from_tensors(layers.constructed(2))).verdict == "certified"
        result = bpverify.verify(Spiked.from_tensors(layers.constructed(2)), time_limit=1)
        assert (result.verdict != "certified", result.error.upper) == (True, None)

    def test_a_hook_that_changes_the_output_is_refuted(self, layer):
        layer.register_forward_hook(lambda module, inputs, output: 1 - output)
        assert bpverify.verify(layer).verdict == "refuted"

    @pytest.mark.parametrize(
        "meddle",
        [
            lambda layer: layer.register_forward_pre_hook(lambda _, x: (spiked(x[0]), x[1])),
            lambda layer: setattr(layer, "pool", lambda x: spiked(x.sum(-1).sigmoid())),
            lambda layer: setattr(layer, "clamp", 0.1),
            lambda layer: layer.bfloat16(),
            lambda layer: vars(layer.ffn).update(bias=torch.ones(1)),
        ],
    )
    def test_meddling_prevents_a_certificate(self, layer, meddle):
        meddle(layer)
        assert bpverify.verify(layer, time_limit=0.5).verdict != "certified"

    def test_a_global_hook_prevents_a_certificate(self, layer):
        with torch.nn.modules.module.register_module_forward_hook(lambda _, __, y: spiked(y)):
            assert bpverify.verify(layer, time_limit=0.5).verdict != "certified"

    def test_autocast_is_refused(self, layer):
        with torch.autocast("cpu"), pytest.raises(bpverify.InputError, match="autocast"):
            bpverify.verify(layer)
