import argparse
import collections
import dataclasses
import datetime
import os
import pathlib

import numpy as np
import pytest
import torch
from safetensors.torch import save, save_file

from tests import layers
from tests.layers import load_subject

WEIGHTS = layers.constructed(3)


@dataclasses.dataclass
class Settings:
    rate: float = 0.1


class Payload:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def prefixed(prefix, weights=WEIGHTS):
    return {prefix + name: each for name, each in weights.items()}


def training_state():
    parameter = torch.nn.Parameter(torch.ones(2))
    optimiser = torch.optim.Adam([parameter])
    parameter.sum().backward()
    optimiser.step()
    return {
        "optimizer": optimiser.state_dict(),
        "args": argparse.Namespace(out=pathlib.Path("runs"), rate=np.float32(0.1)),
        "best": np.float64(0.5),
        "curve": np.arange(3),
        "log": collections.defaultdict(list, loss=[1.0]),
        "when": datetime.datetime(2020, 1, 1),
        "version": torch.__version__,
        "rng_state": torch.get_rng_state(),
    }


@pytest.mark.parametrize(
    "saved",
    [
        WEIGHTS,
        prefixed("module."),
        prefixed("_orig_mod.module."),
        {"state_dict": prefixed("model._orig_mod."), "config": Settings()},
        {"model": prefixed("module."), **training_state()},
        {**WEIGHTS, **training_state()},
        {"model": WEIGHTS, "best_model": WEIGHTS},
        (WEIGHTS, 3),
    ],
)
def test_weights_are_found_as_training_loops_save_them(tmp_path, saved):
    torch.save(saved, tmp_path / "any.name")
    found = load_subject(tmp_path / "any.name").layer.state_dict()
    assert all(torch.equal(found[name], each) for name, each in WEIGHTS.items())


def test_the_old_pickle_format_is_read(tmp_path):
    saved = {"model": WEIGHTS, **training_state()}
    torch.save(saved, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    assert load_subject(tmp_path / "old.pt").layer.tokens == 3


def test_several_models_need_a_key(cli, tmp_path):
    path = tmp_path / "two.pt"
    torch.save({"model": WEIGHTS, "ema": layers.perturbed(WEIGHTS, 0.1, 0)}, path)
    assert "'ema', 'model'" in cli("verify", path).stderr
    assert cli("verify", path, "--key", "model").returncode == 0
    assert cli("verify", path, "--key", "ema").returncode == 1
    assert cli("verify", path, "--key", "other").returncode == 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_each_floating_point_type_gets_a_verdict(cli, tmp_path, dtype):
    save_file(layers.constructed(3, dtype), tmp_path / "m.safetensors")
    report = cli("verify", tmp_path / "m.safetensors", "--json").json
    assert report["verdict"] == "certified"
    assert report["precision"] == ("float64" if dtype == torch.float64 else "float32")


def assert_refused(run, cause):
    assert run.returncode == 2
    assert run.stdout == ""
    assert run.stderr.count("\n") == 1
    assert cause in run.stderr


def cyclic():
    loop = {}
    loop["again"] = loop
    return loop


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({k: v for k, v in WEIGHTS.items() if k != "attn.key"}, "attn.key is missing"),
        (WEIGHTS | {"attn.key": torch.zeros(2, 2, 9)}, "[2, 2, 9], expected [2, r=2, d=8]"),
        (WEIGHTS | {"ffn.bias": torch.tensor(0.0)}, "ffn.bias has shape []"),
        (WEIGHTS | {"ffn.bias": torch.tensor([torch.nan])}, "ffn.bias holds NaN"),
        (WEIGHTS | {"ffn.bias": torch.tensor([0])}, "floating-point"),
        (WEIGHTS | {"norm.weight": torch.ones(8)}, "norm.weight is not part of"),
        (WEIGHTS | {"temperature": torch.ones(1)}, "temperature is not part of"),
        (
            WEIGHTS
            | {"embed.position": torch.zeros(257, 8), "embed.pointer": torch.zeros(2, 257, 8)},
            "257 tokens; the limit is 256",
        ),
        ({"epoch": 3}, "no tensors"),
        (cyclic(), "levels of nesting"),
        (torch.nn.Linear(1, 1), "save a state_dict"),
    ],
)
def test_a_bad_checkpoint_gets_one_line(cli, tmp_path, saved, cause):
    torch.save(saved, tmp_path / "m.pt")
    assert_refused(cli("verify", tmp_path / "m.pt"), cause)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, eval])
def test_code_in_a_pickle_is_refused_and_not_run(cli, tmp_path, function, zipped):
    mark = tmp_path / "ran"
    argument = f"open({str(mark)!r}, 'w')" if function is eval else str(mark)
    saved = {"model": WEIGHTS, "extra": Payload(function, argument)}
    torch.save(saved, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    assert_refused(cli("verify", tmp_path / "m.pt"), "holds code")
    assert not mark.exists()


@pytest.mark.parametrize("share", [0, 0.002, 0.1, 0.99])
@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_a_truncated_file_gets_one_line(cli, tmp_path, suffix, share):
    path = tmp_path / f"m{suffix}"
    torch.save(WEIGHTS, path)
    content = path.read_bytes() if suffix == ".pt" else save(WEIGHTS)
    path.write_bytes(content[: int(share * len(content))])
    assert_refused(cli("verify", path), "truncated")


@pytest.mark.parametrize(
    "more",
    [
        {"A_log": torch.ones(4)},
        {"inner_lr": torch.tensor(0.1)},
        {"input_stats.mean": torch.ones(4)},
        {"head.weight": [[1.0, 2.0]]},
        {"head.weight": np.ones((1, 2))},
        {"_extra_state": {"temperature": 2.5}},
    ],
    ids=str,
)
def test_weights_that_look_like_logs_or_are_no_tensors_are_refused(tmp_path, more):
    torch.save(layers.one_hot(2) | more, tmp_path / "more.pt")
    with pytest.raises(ValueError, match=next(iter(more))):
        load_subject(tmp_path / "more.pt")
