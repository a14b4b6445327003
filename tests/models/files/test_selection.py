"""No weight is dropped in silence, and a training loop's own state is no obstacle."""

import argparse

import numpy as np
import pytest
import torch
from torch import nn

from bpverify import InputError
from bpverify.models.files.checkpoints import read_tensors
from bpverify.models.files.loading import load_weights
from bpverify.models.files.selection import select_weights

WEIGHTS = {"a.weight": torch.eye(2), "a.bias": torch.ones(2), "b.weight": torch.ones(1, 2)}
OTHER = {name: each + 1 for name, each in WEIGHTS.items()}
MATRIX, HALF = torch.ones(2, 2), torch.tensor(0.5)


def under(prefix, weights=WEIGHTS):
    return {f"{prefix}.{name}": each for name, each in weights.items()}


@pytest.fixture
def select(tmp_path):
    def run(saved, key=None):
        torch.save(saved, tmp_path / "m.pt")
        return select_weights(read_tensors(tmp_path / "m.pt"), WEIGHTS, key)

    return run


@pytest.mark.parametrize(
    ("saved", "key", "aside"),
    [
        (under("layers.0") | under("layers.1", OTHER), "layers.0", "layers.1"),
        (under("layers.0") | under("layers.1"), "layers.0", "layers.1"),
        (under("layers.0") | {"layers.1.weight": MATRIX}, "layers.0", "layers.1"),
        ({"encoder": WEIGHTS, "decoder": WEIGHTS}, "encoder", "decoder"),
        (under("body") | {"head.weight": MATRIX}, "body", "head"),
        ({"model": WEIGHTS, "adapter": {"lora_A": MATRIX}}, "model", "adapter"),
        ({"model": WEIGHTS, "output_scaler": {"scale": HALF}}, "model", "output_scaler"),
        ({"model": WEIGHTS, "state": {"gain": HALF}, "param_groups": []}, "model", "state"),
        ({"model": WEIGHTS, "step_size": HALF}, "model", "step_size"),
        ({"model": WEIGHTS, "optimizer": {"weight": MATRIX}}, "model", "optimizer"),
        ({"model": WEIGHTS, "ema": {"a.bias": torch.ones(2)}}, "model", "ema"),
        ({"model": WEIGHTS, "ema": WEIGHTS | {"gain": HALF}}, "model", "ema"),
        (WEIGHTS | under("ema", {"a.bias": torch.ones(2)}), "", "ema"),
        ({"model": WEIGHTS, "head": nn.Linear(2, 2)}, "model", "head"),
        ({"model": WEIGHTS, "args": argparse.Namespace(gain=MATRIX)}, "model", "args"),
    ],
)
def test_weights_beside_the_model_need_a_key(select, saved, key, aside):
    with pytest.raises(InputError, match=r"--key|not part of"):
        select(saved)
    chosen = select(saved, key)
    assert (chosen.key, chosen.other_weights) == (key, (aside,))


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("head.weight", MATRIX),
        ("a.lora_A", MATRIX),
        ("output_scaler.scale", HALF),
        ("step_size", torch.tensor(2.0)),
        ("step", HALF),
        ("step_embedding.weight", MATRIX),
        ("loss_weight", HALF),
        ("history.bias", torch.ones(2)),
        ("opt_gate", HALF),
        ("rng_projection", torch.ones(16)),
        ("state.0.weight", MATRIX),
    ],
)
@pytest.mark.parametrize("key", [None, "model"])
def test_a_weight_among_the_models_own_is_refused(select, name, tensor, key):
    with pytest.raises(InputError, match=f"model.{name} is not part of"):
        select({"model": WEIGHTS | {name: tensor}}, key)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Rprop, torch.optim.Adafactor])
def test_training_state_is_known_under_any_name(select, kind, nested):
    parameter = nn.Parameter(torch.ones(2, 2))
    optimiser = kind([parameter], lr=torch.tensor(0.1))
    scheduler = torch.optim.lr_scheduler.StepLR(optimiser, 1)
    (loss := parameter.sum()).backward()
    optimiser.step()
    state = {
        "o": optimiser.state_dict(),
        "s": scheduler.state_dict(),
        "r": torch.get_rng_state(),
        "cuda_rng": [torch.zeros(16, dtype=torch.uint8)],
        "global_step": torch.tensor(7),
        "best_val_loss": loss,
        "history": {"train": [HALF, HALF]},
    }
    chosen = select(({"model": WEIGHTS} if nested else WEIGHTS) | state)
    assert (chosen.training_state, chosen.other_weights) == (tuple(sorted(state)), ())


def test_the_selection_says_what_was_judged(select):
    moments = {"optim.state.0.exp_avg": MATRIX}
    chosen = select({"model": WEIGHTS, "model_ema": WEIGHTS, "curve": np.ones(2), **moments})
    assert str(chosen) == (
        "3 tensors under 'model'; left aside: other weights (model_ema); "
        "training state (optim); NumPy arrays (curve)"
    )


def test_settings_that_refer_to_their_parent_load(select):
    parent = argparse.Namespace()
    parent.child = argparse.Namespace(parent=parent)
    assert select({"model": WEIGHTS, "settings": parent}).key == "model"


def test_weights_that_the_model_ties_must_agree():
    module = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    module[1].weight = module[0].weight
    assert load_weights(module, {"0.weight": MATRIX, "1.weight": MATRIX}, None).key == ""
    with pytest.raises(InputError, match="the model ties them"):
        load_weights(module, {"0.weight": MATRIX, "1.weight": -MATRIX}, None)
