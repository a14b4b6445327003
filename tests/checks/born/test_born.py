import math

import numpy as np
import pytest
import sympy
import torch
import transformers
from qiskit import qasm2
from qiskit.quantum_info import DensityMatrix, Kraus
from scipy.stats import binomtest, entropy

from bpverify import InputError, Noise, born
from bpverify.checks.born import identities, symbolic
from bpverify.checks.born.measurement import intervals, nearest_distribution
from bpverify.models.born.circuits import prepare
from bpverify.models.born.sampled_attention import draw_counts

INF = math.inf


def failures(result):
    return [check.name for check in result.checks if check.verdict == "refuted"]


@pytest.mark.parametrize(
    ("logits", "options", "expected"),
    [
        ([1e4, -1e4, -INF, 1e4], {}, [0.5, 0, 0, 0.5]),
        ([0, -1450, -720], {}, [1, 0, math.exp(-720)]),
        ([1e308, -1e308], {"temperature": 1e-300}, [1, 0]),
        ([3, 1, 1], {"mask": [False, True, True]}, [0, 0.5, 0.5]),
        ([0, 2 * math.log(3)], {"temperature": 2}, [0.25, 0.75]),
        (7, {}, [1]),
    ],
)
def test_extreme_rows(logits, options, expected):
    result = born(logits, **options)
    assert result
    assert result.born == pytest.approx(expected, rel=1e-9, abs=0)
    assert max(result.tv, result.kl) < 1e-15


def test_an_amplitude_can_be_subnormal():
    roots = identities.amplitudes(torch.tensor([[0, -1450]], dtype=torch.float64))
    assert 0 < roots[0, 1] < torch.finfo(torch.float64).tiny
    assert prepare(roots).simulate()[0, 1].item() == pytest.approx(math.exp(-725), rel=1e-6, abs=0)


def test_a_real_model_and_its_whole_vocabulary(distilgpt2):
    result = born(
        model=distilgpt2.model, tokenizer=distilgpt2.tokenizer, text="a b c", row=(1, 2, 0)
    )
    assert (result.verdict, result.rows, result.softmax) == ("holds", 6 * 12 * 3, [1, 0, 0])
    whole = born(distilgpt2.model(distilgpt2.encode("a b c")).logits[0, -1], shots=1000)
    assert (whole.verdict, len(whole.born), whole.circuit.qubits) == ("holds", 50257, 16)


@pytest.mark.parametrize(
    ("spoil", "names"),
    [
        (lambda w: w.flip(-1), ["born", "mask"]),
        (lambda w: w * 1.001, ["simplex", "born"]),
        (lambda w: w * math.nan, ["simplex", "born", "mask"]),
    ],
)
def test_wrong_attention_weights_are_located(distilgpt2, spoil, names):
    attention = distilgpt2.model.transformer.h[4].attn
    with attention.register_forward_hook(lambda _, __, out: (out[0], spoil(out[1])), prepend=True):
        result = born(model=distilgpt2.model, tokenizer=distilgpt2.tokenizer, text="a b c")
    assert failures(result) == names
    assert result.checks[1].where.startswith("layer 4,")


def test_an_encoder_decoder_keeps_its_mode_and_kernel(distilgpt2):
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=2, num_heads=2)
    model = transformers.T5Model(config).bfloat16()
    before = model.config._attn_implementation
    result = born(model=model, tokenizer=distilgpt2.tokenizer, text="a b c")
    assert (result.verdict, result.rows) == ("holds", 3 * 2 * 2 * 3)
    assert (model.training, model.config._attn_implementation) == (True, before)


@pytest.mark.parametrize(
    ("part", "wrong", "names"),
    [
        ("amplitudes", lambda z: z.softmax(-1), {"born", "circuit"}),
        ("_squared", lambda state: state.real.square(), {"born", "global_phase", "interference"}),
        ("_squared", torch.abs, {"density"}),
        ("prepare", lambda roots: prepare(roots.flip(-1)), {"circuit"}),
        ("lean_formula", lambda *_: 0.01, {"hot", "cold", "sigmoid", "update"}),
    ],
)
def test_a_fault_in_our_own_parts_is_caught(monkeypatch, part, wrong, names):
    monkeypatch.setattr(identities, part, wrong)
    assert names <= {*failures(born([1, 2, 4]))}


def test_sympy_derives_every_identity_and_no_false_one():
    differences = symbolic.differences()
    assert [name for name, each in differences.items() if not symbolic.vanishes(each)] == []
    assert not symbolic.vanishes(differences["born"] + sympy.ones(3, 1) / 10**12)


def test_noise_is_what_qiskits_channels_give():
    result, noise = born([0.3, 2, -1, 1, 0]), Noise(decoherence=0.02, damping=0.1, readout=0.07)
    circuit = qasm2.loads(result.qasm())
    state = DensityMatrix(circuit)
    for _ in range(circuit.depth()):
        state = 0.98 * state + 0.02 * DensityMatrix(np.eye(8) / 8)
    decay = Kraus([np.diag([1, 0.9**0.5]), np.array([[0, 0.1**0.5], [0, 0]])])
    flip = Kraus([0.93**0.5 * np.eye(2), 0.07**0.5 * np.eye(2)[::-1]])
    for qubit in range(3):
        state = state.evolve(decay, [qubit]).evolve(flip, [qubit])
    assert np.allclose(noise.distribution(result.gates, torch.Generator()), state.probabilities())


def test_correction_undoes_readout_but_not_preparation():
    def run(**options):
        return born([0.3, 2, -INF, 1, 0], shots=10**9, **options).measurement

    noise = Noise(readout=0.1, damping=0.2)
    corrected = run(noise=noise)
    assert corrected.tv < 1e-3 < 0.05 < corrected.raw_tv
    assert (corrected.discarded > 0, corrected.estimate[2]) == (True, 0)
    assert run(noise=noise, correct_readout=False).tv > 0.05
    assert run(noise=Noise(preparation=0.2)).tv > 0.01
    assert nearest_distribution(torch.tensor([0.7, -0.2, 0.5])).tolist() == pytest.approx(
        [0.6, 0, 0.4]
    )


def test_smoothing_keeps_kl_finite():
    assert born([0, -20], shots=10, smoothing=0).kl == INF
    result = born([0, -20], shots=10, smoothing=1)
    assert result.measurement.estimate == pytest.approx([11 / 12, 1 / 12])
    assert result.kl == pytest.approx(entropy(result.softmax, result.measurement.estimate))


def test_intervals_are_scipys():
    expected = [binomtest(k, 30).proportion_ci(0.9) for k in (0, 7, 30)]
    assert np.allclose(intervals(torch.tensor([0, 7, 30]).double(), 30, 0.1), expected)


@pytest.mark.parametrize("logits", [[0, 0], [0] * 200, [5, 1, 0, -2]])
def test_the_shots_needed_reach_the_target(logits):
    result = born(logits, target_error=0.02)
    p, shots = torch.tensor(result.softmax), result.shots_needed
    runs = draw_counts(p.expand(500, -1), shots, torch.Generator().manual_seed(0)) / shots
    distances = identities.total_variation(runs, p)
    assert 0.002 < distances.quantile(0.95) < 0.02
    (few, many), _ = result.shot_errors([10**4, 10**6])
    assert 6 < few / many < 16


@pytest.mark.parametrize(
    ("logits", "options", "cause"),
    [
        ([1, math.nan], {}, r"NaN, at index \[1\]"),
        ([1, INF], {}, r"\+inf"),
        ([-INF, -INF], {}, "fully masked"),
        ([1, 2], {"mask": [0, 0]}, "fully masked"),
        ([1, 2], {"mask": [1]}, "for each of the 2"),
        ([1, 2], {"temperature": -1}, "must be positive"),
        ([1, 2], {"shots": 0}, "from 1 up"),
        ([[1, 2], [3, 4]], {}, "one row"),
        ([1j], {}, "real numbers"),
        ([], {}, "empty"),
    ],
)
def test_bad_input(logits, options, cause):
    with pytest.raises(InputError, match=cause):
        born(logits, **options)
