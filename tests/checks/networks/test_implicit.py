import pytest
import torch

import bpverify
from bpverify.core.drawing import Drawing


@pytest.mark.parametrize("tokens", [1, 3, 8, 13])
def test_one_round_is_the_forward_pass_of_any_weights(tokens):
    generator = torch.Generator().manual_seed(tokens)
    layer = bpverify.GatherUpdate(tokens, 6, 3, generator=generator)
    for weights in layer.parameters():
        weights.data += 0.3 * torch.randn(weights.shape, generator=generator)
    result = bpverify.implicit(layer, seed=tokens)
    assert result
    assert result.difference < 1e-10
    assert layer.dtype == torch.float32


def test_the_construction_joins_each_token_to_its_pointers():
    inputs = {"beliefs": [0.2, 0.6, 0.9], "pointers": [[1, 2], [0, 0], [2, 1]]}
    coupling = bpverify.implicit(bpverify.construct(3).module, inputs).graph.coupling
    expected = torch.nn.functional.one_hot(torch.tensor(inputs["pointers"])).double()
    torch.testing.assert_close(coupling, expected, atol=1e-6, rtol=0)


def test_another_forward_is_refuted():
    layer = bpverify.construct(3).module
    layer.register_forward_hook(lambda module, inputs, output: output + 1e-6)
    assert bpverify.implicit(layer).exit_status == 1


@pytest.mark.parametrize("pointers", [[[0, 2], [0, 0]], [[0, 0.5], [0, 0]], [0, 1], None])
def test_bad_pointers_are_refused(pointers):
    with pytest.raises(bpverify.InputError, match="pointer"):
        bpverify.implicit(bpverify.construct(2).module, {"beliefs": [0, 1], "pointers": pointers})


def test_a_label_stays_text(tmp_path):
    Drawing({"a": {"label": r'<b>\N&lt;"</b>'}}).write(tmp_path / "a.svg")
    assert r"&lt;b&gt;\N&amp;lt;&quot;&lt;/b&gt;" in (tmp_path / "a.svg").read_text()
