import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import os
import pathlib
import pickle
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save, save_file

import bpverify
from bpverify.models.files.checkpoints import read_tensors
from tests import layers
from tests.layers import load_subject

WEIGHTS = layers.constructed(3)


@dataclasses.dataclass
class Settings:
    class Schedule(enum.Enum):
        COSINE = "cosine"

    @dataclasses.dataclass
    class Data:
        size: int = 3

    rate: float = 0.1


class Mode(enum.Enum):
    FAST = 1


class Attributes(dict):
    def __init__(self, **values):
        super().__init__(values)
        self.__dict__ = self


class Steps(list):
    pass


Pair = collections.namedtuple("Pair", "first second")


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
        "mode": Mode.FAST,
        "inner classes": [Settings.Schedule.COSINE, Settings.Data()],
        "schedule": functools.partial(torch.optim.lr_scheduler.StepLR, step_size=3),
        "recent": collections.deque([0.1, 0.2], maxlen=5),
        "hparams": Attributes(rate=0.1, steps=Steps([1]), betas=Pair(0.9, 0.99), tags={"a"}),
        "criterion": torch.nn.MSELoss(),
        "noise": np.random.default_rng(0),
        "device": torch.device("cpu"),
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
        Attributes(model=Attributes(**WEIGHTS), step=3),
    ],
)
def test_weights_are_found_as_training_loops_save_them(tmp_path, saved):
    torch.save(saved, tmp_path / "any.name")
    found = load_subject(tmp_path / "any.name").layer.state_dict()
    assert all(torch.equal(found[name], each) for name, each in WEIGHTS.items())


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_each_format_and_protocol_gives_the_saved_tensors(tmp_path, protocol, zipped):
    base, marked = torch.arange(12.0), torch.ones(2)
    marked.note = "an attribute"
    tensors = {
        "view": base[2:].view(2, 5).T,
        "parameter": torch.nn.Parameter(base),
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "marked": marked,
        "empty": torch.ones(0, 3),
        "sparse": torch.eye(3).to_sparse(),
        **{str(t): base.to(t) for t in (torch.bfloat16, torch.bool, torch.int64)},
        **({"new type": base.to(torch.uint16)} if zipped else {}),
    }
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(tensors | training_state(), tmp_path / "m.pt", **options)
    found = read_tensors(tmp_path / "m.pt")
    torch.testing.assert_close({name: found[name] for name in tensors}, tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    "holder",
    [
        lambda t: collections.deque([t]),
        lambda t: functools.partial(torch.add, t),
        lambda t: Attributes(inner=t),
        lambda t: Pair(t, 1),
        lambda t: Steps([t]),
    ],
)
def test_no_object_hides_a_further_weight(tmp_path, holder):
    torch.save({"model": WEIGHTS, "more": holder(torch.ones(2, 2))}, tmp_path / "m.pt")
    with pytest.raises(ValueError, match=r"tensor more\S* is left over"):
        load_subject(tmp_path / "m.pt")


def test_a_view_cannot_leave_its_storage(cli, tmp_path):
    rebuild, (storage, *_) = torch.ones(2).__reduce_ex__(2)
    torch.save({"w": Payload(rebuild, storage, 0, (1000,), (1,), False, {})}, tmp_path / "m.pt")
    assert_refused(cli("verify", tmp_path / "m.pt"), "truncated")


@pytest.mark.parametrize("by_attribute", [True, False])
def test_a_tensor_that_the_pickle_replaces_is_refused(tmp_path, by_attribute):
    first, second = torch.zeros(2), torch.ones(2)
    rebuild = torch._utils._rebuild_parameter_with_state
    payload = Payload(rebuild, first, False, {}, {"data": second})
    if not by_attribute:
        payload.call = *first.__reduce_ex__(2), (second, 0, (2,), (1,))
    torch.save({"w": payload}, tmp_path / "m.pt")
    assert torch.load(tmp_path / "m.pt", weights_only=True)["w"].equal(second)
    with pytest.raises(ValueError, match="changes a tensor after making it"):
        read_tensors(tmp_path / "m.pt")


def test_the_oldest_format_can_hold_a_view_of_a_storage(tmp_path):
    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            view = ("storage", torch.FloatStorage, "0", "cpu", 4, ("1", 2, 2))
            return view if value is ... else None

    with (tmp_path / "m.pt").open("wb") as stream:
        weight = Payload(torch._utils._rebuild_tensor, ..., 0, (2,), (1,))
        for each in (torch.serialization.MAGIC_NUMBER, 1001, {}, {"w": weight}, ["0"]):
            Pickler(stream, 2).dump(each)
        stream.write((4).to_bytes(8, "little") + np.arange(4, dtype="<f4").tobytes())
    assert read_tensors(tmp_path / "m.pt")["w"].tolist() == [2, 3]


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
        (torch.nn.Linear(1, 1), "the file is a whole pickled module (torch.nn.modules.linear."),
        ({"model": bpverify.construct(2).module}, "'model' is a whole pickled module"),
    ],
)
def test_a_bad_checkpoint_gets_one_line(cli, tmp_path, saved, cause):
    torch.save(saved, tmp_path / "m.pt")
    assert_refused(cli("verify", tmp_path / "m.pt"), cause)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    "function", [os.mkdir, os.makedirs, eval, pathlib.Path.touch, subprocess.Popen]
)
def test_code_in_a_pickle_is_refused_and_not_run(cli, tmp_path, function, protocol, zipped):
    mark = tmp_path / "ran"
    argument = f"open({str(mark)!r}, 'w')" if function is eval else str(mark)
    saved = {"model": WEIGHTS, "extra": Payload(function, argument)}
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(saved, tmp_path / "m.pt", **options)
    assert_refused(cli("verify", tmp_path / "m.pt"), "holds code")
    assert not mark.exists()


def test_a_call_into_another_package_is_not_run(tmp_path):
    mark = tmp_path / "ran"
    torch.save({"model": WEIGHTS, "x": Payload(torch.save, 1, str(mark))}, tmp_path / "m.pt")
    assert load_subject(tmp_path / "m.pt").layer.tokens == 3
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
