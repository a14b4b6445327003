import pytest
import torch
from torch import nn

from bpverify import InputError, PhaseAttention, PhaseTransformer, phase_check
from bpverify.bridge.claims import load_evidence
from bpverify.checks.phase.probes import measure_noise
from bpverify.models.files.checkpoints import write_checkpoint

SMALL = {"head_size": 4, "tokens": 6}


class Gate(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.slope = function, nn.Parameter(torch.ones(()))

    def forward(self, s):
        return self.function(self.slope * s)


def answers(result):
    return "".join({True: "y", False: "n", None: "?"}[each] for each in result.conditions.values())


@pytest.mark.parametrize(
    ("cell", "expected", "level"),
    [
        ("pct", "yyyy", 2),
        ("real-sigmoid", "yyyy", 2),
        ("complex-softmax", "yyyn", 0),
        ("real-screen", "ynny", 1),
        ("pct-cubic", "ynyy", 1),
    ],
)
def test_cells(cell, expected, level):
    result = phase_check(cell=cell, **SMALL)
    assert (answers(result), result.level, bool(result)) == (expected, level, level == 2)
    assert result.noise.depths == [*range(2, 21)]
    assert (result.noise.global_phase < 1e-9) == (not cell.startswith("real"))
    assert (result.operating_range is None) == (cell in ("real-sigmoid", "complex-softmax"))
    assert set(result.rests_on) <= {tag.theorem for tag in load_evidence().tags}


def test_a_relu_gate_starts_shut_on_long_sequences():
    assert phase_check(cell="pct-relu", tokens=1000, noise=False).operating_range.upper == 0
    assert phase_check(cell="pct-relu", tokens=100, noise=False).operating_range.lower > 1


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda s: torch.sigmoid(s - 2), "yyyy"),
        (nn.functional.softplus, "ynyy"),
        (lambda s: s.clamp(0, 1), "yyny"),
        (lambda s: s.sigmoid() + (s - 1e6).relu(), "ynny"),
        (lambda s: s.softmax(-1), "???n"),
        (lambda s: torch.exp(1j * s), "n???"),
        (lambda s: torch.where(s > 0, s, 0), "??n?"),
        (torch.erf, "????"),
        (lambda s: s.sigmoid() if s.max() < 100 else s, "????"),
        (lambda s: s.sigmoid() if torch.is_grad_enabled() else s, "????"),
    ],
)
def test_modules_are_proved_only_from_their_formula(function, expected):
    assert answers(phase_check(model=Gate(function), noise=False, **SMALL)) == expected


def test_a_witness_of_coupling_replays():
    witness = phase_check(model=nn.Softmax(-1), **SMALL).witnesses["C4"]
    before, after = (torch.tensor(witness[name]) for name in ("scores", "moved"))
    place = witness["weight"]
    assert before[place] == after[place]
    assert before.softmax(0)[place] > 1.1 * after.softmax(0)[place]


def test_a_checkpoint_decides(tmp_path):
    flat = Gate(torch.sigmoid)
    flat.slope.data.zero_()
    write_checkpoint(flat, path := tmp_path / "flat.safetensors")
    assert answers(phase_check(model=Gate(torch.sigmoid), checkpoint=path, **SMALL)) == "yyny"


@pytest.mark.parametrize(("cell", "expected"), [("pct", "????"), ("complex-softmax", "???n")])
def test_a_whole_layer_can_only_be_refuted(cell, expected):
    layer = PhaseAttention(8, 2, cell)
    assert answers(phase_check(model=layer, width=8, **SMALL)) == expected
    assert layer.query.weight.dtype == torch.float32


def test_our_own_stack_is_read_by_its_cell():
    assert answers(phase_check(model=PhaseTransformer(8, 2, 3, "pct-relu"), **SMALL)) == "ynny"


def test_a_gate_that_overflows_has_conditions_but_no_noise():
    result = phase_check("exp(1000*s^4)", **SMALL)
    assert (answers(result), result.noise) == ("ynny", None)


def test_noise_that_doubles_is_measured():
    x = torch.ones(2, 3, 1, dtype=torch.complex128)
    noise = measure_noise([torch.square] * 20, x, torch.Generator().manual_seed(0))
    assert noise.phase[:9] == pytest.approx([2.0**depth for depth in range(2, 11)])
    assert noise.global_phase > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of"),
        ({"gate": "sigmoid(s + b)"}, "not b"),
        ({"gate": "diff(relu(s), s)"}, "diff cannot"),
        ({"gate": "s", "tokens": 10**9}, "the limit is"),
        ({"gate": "s", "width": 4}, "need --model"),
        ({"model": nn.Flatten(0)}, "the module returned"),
        ({"model": nn.Linear(3, 3)}, "raised RuntimeError"),
        ({"model": Gate(torch.rand_like)}, "two different outputs"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        phase_check(**options)
