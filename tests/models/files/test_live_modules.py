"""Modules whose weights are computed, or whose state is more than tensors."""

import enum

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune, weight_norm

import bpverify
from bpverify.models.capture.capture import record
from tests.layers import load_subject
from tests.modules import StockLayer

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")

CHANGES = {
    "pruning": lambda part: prune.identity(part, "weight"),
    "weight norm": weight_norm,
    "weight norm, whole": lambda part: weight_norm(part, dim=None),
    "parametrised weight norm": parametrizations.weight_norm,
}


class Kind(enum.Enum):
    PLAIN = 1


class Pooling(nn.Module):
    def __init__(self, weight=1.0, extra=None):
        super().__init__()
        self.first, self.linear = nn.ReLU(inplace=True), nn.Linear(2, 1, bias=False)
        self.linear.weight.data.fill_(weight)
        self.extra = extra or {"scale": 2.0, "shift": torch.zeros(1)}

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state

    def forward(self, beliefs):
        pooled = self.linear(self.first(beliefs).logit())[:, 0]
        return (pooled * self.extra["scale"] + self.extra["shift"]).sigmoid()


def right(weight=1.0, **more):
    return Pooling(weight, {"scale": 1.0, "shift": torch.zeros(1), **more})


def verdict(source, **options):
    return bpverify.verify(source, task="update-belief", tolerance=0.01, **options).verdict


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize(("weight", "expected"), [(1.0, "certified"), (1.1, "refuted")])
def test_computed_weights_get_the_plain_verdict(change, weight, expected):
    change((module := right(weight)).linear)
    assert verdict(module) == expected


@pytest.mark.parametrize("dim", [0, 1, None])
def test_a_folded_graph_has_the_weights_that_the_kernel_gives(dim):
    torch.manual_seed(0)
    layer = parametrizations.weight_norm(nn.Linear(30, 20), dim=dim)
    layer.parametrizations.weight.original0.data *= 1.3
    graph = record(lambda x: x * layer.weight, [torch.ones(1, 1)]).folded()
    assert [each.equal(layer.weight) for each in graph.known.values()] == [True]


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_named_parts_are_read_as_they_run(change):
    change((module := StockLayer()).pool)
    for each in module.pool.parameters():
        each.data *= 1.2
    assert bpverify.verify(module, parts=module.PARTS, tolerance=0.01).verdict == "refuted"


@pytest.mark.parametrize(("name", "expected"), [("bias", "certified"), ("weight", "refuted")])
def test_our_own_layer_can_be_pruned(name, expected):
    prune.l1_unstructured((layer := bpverify.construct(3).module).ffn, name, 1)
    assert bpverify.verify(layer).verdict == expected
    assert prune.is_pruned(layer)


def test_extra_state_is_loaded_with_the_weights(tmp_path):
    torch.save({"model": right().state_dict(), "step": 1}, tmp_path / "m.pt")
    assert verdict(Pooling()) == "refuted"
    assert verdict(tmp_path / "m.pt", model=Pooling) == "certified"
    assert verdict(right().state_dict(), model=Pooling) == "certified"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"linear.weight": torch.ones(1, 2)}, "extra state _extra_state is missing"),
        (right(kind=Kind.PLAIN).state_dict(), r"holds a \S*Kind, which only running code"),
        ({"model": right().state_dict(), "best": Pooling().state_dict()}, "several models"),
    ],
)
def test_extra_state_is_never_guessed(tmp_path, saved, cause):
    torch.save(saved, tmp_path / "m.pt")
    with pytest.raises(bpverify.InputError, match=cause):
        verdict(tmp_path / "m.pt", model=Pooling)


def test_empty_extra_state_is_no_weight():
    weights = bpverify.construct(2).module.state_dict() | {"ffn._extra_state": None}
    assert load_subject(weights).layer.tokens == 2


@pytest.mark.parametrize(("part", "extra"), [("generator", {"scale": 2}), ("stats", torch.ones(1))])
def test_extra_state_is_not_taken_for_training_state(part, extra):
    weights = bpverify.construct(2).module.state_dict() | {f"{part}._extra_state": extra}
    with pytest.raises(bpverify.InputError, match="is not part of this architecture"):
        load_subject(weights)


class Versioned(nn.Linear):
    """Its first version saved half of each weight."""

    _version = 2

    def _load_from_state_dict(self, saved, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            saved[prefix + "weight"] = 2 * saved[prefix + "weight"]
        super()._load_from_state_dict(saved, prefix, metadata, *rest)


@pytest.mark.parametrize(("version", "expected"), [(1, "certified"), (2, "refuted")])
def test_a_part_is_told_the_version_that_saved_it(tmp_path, version, expected):
    (module := right()).linear = Versioned(2, 1, bias=False)
    module.linear.weight.data.fill_(0.5)
    module.linear._version = version
    torch.save({"model": nn.ModuleDict({"module": module}).state_dict()}, tmp_path / "m.pt")
    assert verdict(tmp_path / "m.pt", model=module) == expected
    assert verdict(module.state_dict(), model=module) == expected


def test_sparse_weights_are_refused():
    saved = right().state_dict() | {"linear.weight": torch.ones(1, 2).to_sparse()}
    with pytest.raises(bpverify.InputError, match=r"is torch\.sparse_coo"):
        verdict(saved, model=Pooling)
    with pytest.raises(bpverify.InputError, match="several models"):
        verdict({"model": saved, "best": saved}, model=Pooling)
