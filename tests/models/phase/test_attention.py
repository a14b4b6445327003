import math
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bpverify import Cell, InputError, PhaseAttention, PhaseClassifier, PhaseTransformer
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.phase import kernel
from bpverify.models.phase.cells import ABLATIONS, CELLS, GATES, formula_function, read_gate
from tests.phase import direct, results

ALL = [*CELLS, *ABLATIONS]


def build(cell, batch=2, tokens=7, kind=PhaseAttention, **options):
    torch.manual_seed(0)
    module = kind(8, 2, cell=cell, tokens=2, **options).double()
    dtype = torch.float64 if cell.startswith("real") else torch.complex128
    return module, torch.randn(batch, tokens, 8, dtype=dtype)


@pytest.mark.parametrize("cell", ALL)
@settings(max_examples=12)
@given(
    tokens=st.integers(1, 9),
    causal=st.booleans(),
    hidden=st.none() | st.integers(0, 2**18 - 1),
    scores=st.sampled_from([1, 30, 200, 2**19]),
)
def test_outputs_and_gradients_equal_the_direct_version(cell, tokens, causal, hidden, scores):
    module, x = build(cell, tokens=tokens)
    padding = hidden and (hidden >> torch.arange(2 * tokens) & 1).bool().view(2, tokens)
    masks = {"padding": padding if hidden else None, "causal": causal}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kernel.BLOCK_SCORES, "cpu", scores)
        patch.setattr(kernel, "_LEAST_ROWS", 2)
        ours = results(module, partial(module, **masks), x)
    torch.testing.assert_close(ours, results(module, partial(direct, module, **masks), x))


def test_real_softmax_is_torch_s_attention():
    module, x = build("real-softmax", rope=False)
    peer = torch.nn.MultiheadAttention(8, 2, bias=False, batch_first=True).double()
    peer.in_proj_weight.data = torch.cat(
        [e.weight for e in (module.query, module.key, module.value)]
    )
    peer.out_proj.weight.data = module.output.weight
    padding = torch.arange(7) >= torch.tensor([[4], [7]])
    expected = peer(x[:, :3], x, x, key_padding_mask=padding)[0]
    torch.testing.assert_close(module(x[:, :3], x, padding=padding), expected)


@pytest.mark.parametrize("cell", ALL)
def test_zero_vectors_and_masked_rows_are_finite(cell):
    module, x = build(cell, batch=3, kind=PhaseTransformer, depth=2)
    module, x = module.float(), x.to(torch.complex64 if x.is_complex() else torch.float32)
    x[0], x[1, 2] = 0, 0
    padding = torch.tensor([[False] * 7, [True] + [False] * 6, [True] * 7])
    found = results(module, partial(module, padding=padding, causal=True), x)
    assert all(each.isfinite().all() for each in found)
    assert not module.blocks[0].attention(x, padding=padding)[2].any()


@pytest.mark.parametrize("cell", CELLS)
def test_hidden_tokens_have_no_effect(cell):
    module, x = build(cell)
    spoiled = x.clone()
    spoiled[:, 5:] = math.nan
    padding = (torch.arange(7) >= 5).expand(2, -1)
    torch.testing.assert_close(module(spoiled, padding=padding)[:, :5], module(x[:, :5]))
    torch.testing.assert_close(module(x, causal=True)[:, :5], module(x[:, :5], causal=True))
    stack, _ = build(cell, kind=PhaseTransformer, depth=2)
    torch.testing.assert_close(stack(x, causal=True, last=3), stack(x, causal=True)[:, -3:])


@pytest.mark.parametrize(
    ("cell", "commutes"),
    [("pct", True), ("complex-softmax", True), ("complex-screen", False), ("pct-real-v", False)],
)
def test_global_phase(cell, commutes):
    module, x = build(cell, kind=PhaseTransformer, depth=3)
    assert torch.allclose(module(x * (0.6 + 0.8j)), module(x) * (0.6 + 0.8j)) == commutes


def test_lean_s_repelling_head_multiplies_phase_noise():
    head = PhaseAttention(1, 1, Cell(bias=1), rope=False).double()
    for linear, weight in zip(head.children(), (1, 1, -0.5, 1), strict=True):
        linear.weight.data = torch.tensor([[[weight, 0]]], dtype=torch.float64)
    x = torch.tensor([[[1 + 1e-6j], [1 - 1e-6j]]], dtype=torch.complex128) * 1e9
    for depth in range(1, 9):
        x = x + head(x)
        assert x[0, 0].imag / x[0, 0].real >= 1.5**depth * 1e-6


def test_no_score_matrix_is_kept_for_the_backward_pass():
    def kept(tokens):
        module, x = build("pct", batch=1, tokens=tokens)
        storages = {}

        def pack(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            output = module(x)
        assert output.requires_grad
        return sum(storages.values())

    assert kept(2048) < 2.1 * kept(1024)


@pytest.mark.parametrize("name", GATES)
def test_named_gates_compute_their_formulas(name):
    scores = torch.linspace(-6, 6, 49, dtype=torch.float64)
    torch.testing.assert_close(GATES[name][1](scores), formula_function(read_gate(name))(scores))


def test_a_formula_is_a_gate():
    named, x = build("pct-cubic")
    typed = PhaseAttention(8, 2, Cell(gate="s + s^3/6")).double()
    typed.load_state_dict(named.state_dict())
    torch.testing.assert_close(results(typed, typed, x), results(named, named, x))


def test_a_gate_of_one_s_own_learns_in_blocks_too(monkeypatch):
    module, x = build("pct", gate=torch.nn.PReLU())
    whole = results(module, module, x)
    monkeypatch.setitem(kernel.BLOCK_SCORES, "cpu", 1)
    monkeypatch.setattr(kernel, "_LEAST_ROWS", 2)
    torch.testing.assert_close(results(module, module, x), whole)
    assert all(each.any() for each in whole)


def test_published_sizes():
    assert CELLS["real-softmax"].fair_width(128, 4) == 184
    assert PhaseAttention(8, tokens=100).bias.tolist() == pytest.approx([-math.log(100)] * 4)


@pytest.mark.parametrize("cell", CELLS)
def test_tensors_follow_the_module_s_device(cell):
    module = PhaseClassifier(cell, classes=3, tokens=5, width=8, heads=2, depth=2).to("meta")
    logits = module(torch.zeros(2, 5, 1, dtype=torch.complex64, device="meta"))
    assert (logits.shape, logits.device.type) == ((2, 1, 3), "meta")


@pytest.mark.parametrize("cell", CELLS)
def test_mixed_precision(cell, monkeypatch):
    monkeypatch.setitem(kernel.BLOCK_SCORES, "cpu", 60)
    module, x = build(cell, kind=PhaseTransformer, depth=1)
    module, x = module.float(), x.to(torch.complex64 if x.is_complex() else torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        rough = module(x)
    rough.abs().sum().backward()
    assert all(each.grad.isfinite().all() for each in module.parameters())
    torch.testing.assert_close(rough, module(x), atol=0.1, rtol=0.1)


def test_checkpoints_round_trip(tmp_path):
    from safetensors.torch import load_file

    module, x = build("complex-screen", kind=PhaseTransformer)
    write_checkpoint(module, path := tmp_path / "weights.safetensors")
    fresh = PhaseTransformer(8, 2, cell="complex-screen").double()
    fresh.load_state_dict(load_file(path))
    assert torch.equal(fresh(x), module(x))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: PhaseAttention(10, 4), "multiple of 4"),
        (lambda: PhaseAttention(12, 4, "real-softmax"), "multiple of 8"),
        (lambda: PhaseAttention(8, 0), "at least 1"),
        (lambda: PhaseAttention(8, 2, "linear"), "unknown cell"),
        (lambda: Cell(gate="sigmoid(t)"), "uses t"),
        (lambda: Cell(real="x"), "letters of qkvo"),
        (lambda: PhaseAttention(8)(torch.zeros(3, 8)), r"expected shape \[batch, token, 8\]"),
        (lambda: PhaseAttention(8, 2, "real-screen")(torch.zeros(1, 3, 8) * 1j), "real input"),
        (lambda: PhaseAttention(8)(torch.zeros(1, 3, 8), padding=torch.zeros(1, 3)), "torch.bool"),
    ],
)
def test_misuse_is_named(use, message):
    with pytest.raises(InputError, match=message):
        use()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(("queries", "keys", "causal"), [(300, 300, False), (70, 201, True)])
@pytest.mark.parametrize("width", [12, 64])
def test_a_gpu_s_fused_tiles_equal_the_cpu_in_float64(queries, keys, causal, width, monkeypatch):
    monkeypatch.setattr(kernel, "_FUSED_FROM", 0)
    torch.manual_seed(0)
    module, padding = PhaseAttention(width, 2), torch.rand(3, keys) < 0.3
    x, context = (torch.randn(3, n, width, dtype=torch.complex128) for n in (queries, keys))
    found = []
    for device, kind in (("cpu", torch.complex128), ("cuda", torch.complex64)):
        module.to(device, kind.to_real())
        inputs = [each.to(device, kind).requires_grad_() for each in (x, context)]
        output = module(*inputs, padding=padding.to(device) if causal else None, causal=causal)
        slopes = torch.autograd.grad(output, [*inputs, *module.parameters()], x.to(output))
        found.append([output, *slopes])
    for expected, fused in zip(*found, strict=True):
        assert (expected - fused.cpu()).abs().max() < 2e-5 * expected.abs().max()
