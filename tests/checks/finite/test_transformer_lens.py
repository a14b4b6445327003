"""TransformerLens's models as they are. `make test-ends` runs this beside versions 2.17 and 4."""

import json
import os

import numpy as np
import pytest
import torch

import bpverify
from bpverify.models.tasks.process import read_process
from tests import sequences

os.environ["WANDB_MODE"] = "disabled"
lens = pytest.importorskip("transformer_lens", reason="TransformerLens is not installed")

HOOKED = "HookedTransformer" in vars(lens)
MESS3 = read_process(sequences.mess3())
SHARED = {"n_layers": 4, "d_model": 64, "n_ctx": 10, "d_head": 8, "n_heads": 1, "d_mlp": 256}


def make(**options):
    settings = SHARED | {"act_fn": "relu", "d_vocab": 3, "normalization_type": "LN"} | options
    if HOOKED:
        return lens.HookedTransformer(lens.HookedTransformerConfig(**settings, device="cpu"))
    from transformer_lens.model_bridge import TransformerBridge

    return TransformerBridge.boot_native(settings, device="cpu")


@pytest.mark.parametrize(
    "options",
    [{}, {"n_heads": 2, "positional_embedding_type": "rotary", "normalization_type": "RMS"}],
)
def test_a_live_model_shares_its_prefixes_and_agrees_with_brute_force(options):
    torch.manual_seed(0)
    model = make(**options).eval()
    result = bpverify.verify(model, task=bpverify.sequence_task(MESS3, 5), mechanism=True)
    assert result.inputs_run == sum(3**k for k in range(1, 6)), result.findings
    found = [[each.worst, each.mean, each.kl] for each in result.by_length]
    assert np.array(found) == pytest.approx(sequences.brute_force(model, MESS3, 5), abs=1e-5)
    assert [each.place for each in result.mechanism.beliefs] == [f"blocks.{k}" for k in range(4)]
    with pytest.raises(bpverify.InputError, match="context of 10"):
        bpverify.verify(model, task=bpverify.sequence_task(MESS3, 11))


def test_a_saved_model_is_the_live_one(tmp_path):
    torch.save((model := make()).state_dict(), tmp_path / "model.pt")
    task = bpverify.sequence_task(MESS3, 4)
    stored = bpverify.verify(tmp_path / "model.pt", model=make, task=task)
    assert stored.by_length == bpverify.verify(model, task=task).by_length


@pytest.mark.skipif(not HOOKED, reason="version 4 has no such class")
def test_the_shared_checkpoint_in_the_class_that_trained_it(shared):
    folder = shared / "sequences"
    result = bpverify.verify(
        folder / "adamw_1000000.pt", model=make, task=folder / "mess3.json", length=10
    )
    expected = json.loads((folder / "adamw_1000000.expected.json").read_text())["by_length"]
    for ours, theirs in zip(result.by_length, expected, strict=True):
        assert (ours.worst, ours.mean) == pytest.approx((theirs["worst"], theirs["mean"]), abs=1e-5)
