from fractions import Fraction

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bpverify
from bpverify.models.logic import transformer
from bpverify.models.logic.running import run_layers
from bpverify.models.logic.transformer import ATTENTIONS, LogicTransformer, Settings

seeds, sides = st.integers(0, 2**32), st.sampled_from(["leftmost", "rightmost"])


def random_model(seed, attention, precision, scale=1):
    generator = torch.Generator().manual_seed(seed)
    own = Settings("abc", attention, precision)
    model = LogicTransformer.random(own, 2, generator, d=4, h=2, r=2, v=2, f=3)
    for each in model.parameters():
        each.data *= scale
    return model.requires_grad_(False)


def random_string(seed, length):
    return "".join(np.random.default_rng(seed).choice([*"abc"], length))


def in_fractions(model, tokens):
    """The documented formula, a position at a time, in exact arithmetic."""
    scale, pick = 2**model.settings.precision, {"leftmost": 0, "rightmost": -1}
    fix = np.frompyfunc(lambda x: Fraction(round(max(-256, min(256, x)) * scale), scale), 1, 1)
    weights = {name: fix(each.double().numpy()) for name, each in model.named_parameters()}
    stream = weights["embed"][tokens]
    for at in range(2):
        w = {name: weights[f"layers.{at}.{name}"] for name in transformer.LAYER_SHAPES}
        mixed = stream.copy()
        for h in range(2):
            q, k, v = (fix(stream @ w[name][h].T) for name in ("query", "key", "value"))
            for i in range(1, len(tokens)):
                scores = k[:i] @ q[i]
                j = np.flatnonzero(scores == scores.max())[pick[model.settings.attention]]
                mixed[i] += w["output"][h] @ v[j]
        hidden = np.maximum(fix(fix(mixed) @ w["up"].T + w["up_bias"]), 0)
        stream = fix(fix(mixed) + hidden @ w["down"].T + w["down_bias"])
    return stream @ weights["readout"] + weights["readout_bias"]


@settings(max_examples=40)
@given(seeds, sides, st.sampled_from([0, 1, 12]), st.sampled_from([1, 50]))
def test_the_arithmetic_is_exact(seed, side, precision, scale):
    model = random_model(seed, side, precision, scale)
    tokens = model.encode(random_string(seed, 9))
    assert [*map(Fraction, model(tokens).tolist())] == in_fractions(model, tokens.numpy()).tolist()


@settings(max_examples=40)
@given(seeds, sides, st.integers(0, 3), st.integers(0, 60))
def test_the_long_run_equals_the_dense_one(seed, side, precision, length):
    model, string = random_model(seed, side, precision), random_string(seed, length)
    pairs = zip(run_layers(model, string), model.streams(model.encode(string)), strict=True)
    assert all(torch.equal(vectors[kinds], dense) for (vectors, kinds), dense in pairs)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_blocks_change_nothing_and_the_future_is_masked(monkeypatch, attention):
    model = random_model(0, attention, 8)
    tokens = model.encode(random_string(0, 30))
    whole = model(tokens)
    monkeypatch.setattr(transformer, "SCORES_AT_ONCE", 200)
    assert torch.equal(model(tokens[:20]), whole[:20])


@pytest.mark.parametrize("attention", ["softmax", "alibi"])
def test_soft_attention_against_torch(attention):
    model = random_model(1, attention, None)
    tokens, layer = model.encode(random_string(1, 9)), model.stack[0]
    x, after = list(model.streams(tokens))[:2]
    distance = torch.arange(10)[:, None] - torch.arange(10)
    slopes = torch.tensor([1 / 16, 1 / 256])[:, None, None] * (attention == "alibi")
    mask = (-slopes * distance).masked_fill(distance < 1, -torch.inf)
    projected = (x @ layer[name].mT for name in ("query", "key", "value"))
    taken = torch.nn.functional.scaled_dot_product_attention(*projected, mask, scale=1)
    torch.testing.assert_close(after, layer.advance(x, taken, model.settings))


def test_a_string_of_a_hundred_thousand():
    model = bpverify.logic_compile("b S a", alphabet="abc").module
    assert bpverify.logic_run(model, "ca" + "b" * 99_998)
    assert not bpverify.logic_run(model, "ac" + "b" * 99_998)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"description": None}, "give --alphabet and --attention"),
        ({"description": torch.ones(3)}, "description is damaged"),
        ({"layers.0.key": None}, "layers.0.key is missing"),
        ({"layers.0.key": torch.zeros(1, 2, 5)}, r"expected \[1, 1, 5\]"),
        ({"readout": torch.full((5,), torch.nan)}, "finite"),
        ({"position": torch.zeros(9, 5)}, "position is not part"),
    ],
)
def test_a_bad_checkpoint_is_named(tmp_path, change, message):
    tensors = {**bpverify.logic_compile("O a", alphabet="abc").module.state_dict(), **change}
    kept = {name: each for name, each in tensors.items() if each is not None}
    safetensors.torch.save_file(kept, tmp_path / "m")
    with pytest.raises(bpverify.InputError, match=message):
        bpverify.logic_run(tmp_path / "m", "a")


def test_bare_weights_in_another_basis(tmp_path):
    model = bpverify.logic_compile("b S a", alphabet="abc").module
    order, tensors = torch.tensor([3, 5, 0, 2, 1, 4]), {}
    for name, each in model.named_parameters():
        axes = transformer.LAYER_SHAPES.get(name.rpartition(".")[2], "ad"[2 - each.ndim :])
        moves = "d" in axes and name != "readout_bias"
        tensors[name] = (
            each.data.index_select(axes.index("d"), order).half() if moves else each.data
        )
    torch.save(tensors, tmp_path / "m.pt")
    result = bpverify.logic_extract(tmp_path / "m.pt", alphabet="abc", attention="rightmost")
    assert result.formula == "b S a"
