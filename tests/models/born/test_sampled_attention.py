import pytest
import torch
from scipy.stats import chisquare
from torch.nn.functional import scaled_dot_product_attention

from bpverify import InputError, SampledAttention
from bpverify.models.born.sampled_attention import draw_counts

MASK = torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]]).bool()


def seeded():
    return torch.Generator().manual_seed(0)


def test_counts_are_multinomial():
    p = torch.tensor([0.5, 0, 0.2, 0.25, 0.05], dtype=torch.float64)
    counts = draw_counts(p.expand(20_000, -1), 10, seeded())
    assert (counts.sum(-1) == 10).all()
    assert not counts[:, 1].any()
    assert chisquare(counts.sum(0)[p > 0], 200_000 * p[p > 0]).pvalue > 1e-3
    assert torch.allclose(counts.T.cov(), 10 * (p.diag() - p.outer(p)), atol=0.08)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"attn_mask": MASK},
        {"attn_mask": MASK.double().log() + torch.arange(5)},
        {"enable_gqa": True},
    ],
)
def test_many_shots_give_torchs_attention_and_its_gradients(options):
    generator, heads = seeded(), 2 if "enable_gqa" in options else 4
    shapes = [(2, 4, 3, 6), (2, heads, 5, 6), (2, heads, 5, 7)]
    inputs = [torch.randn(s, generator=generator).double().requires_grad_() for s in shapes]
    ways = SampledAttention(10**10, generator), scaled_dot_product_attention
    outputs = [way(*inputs, **options) for way in ways]
    torch.testing.assert_close(*outputs, atol=2e-4, rtol=0)
    slopes = [torch.autograd.grad(each.sum(), inputs) for each in outputs]
    torch.testing.assert_close(*slopes, atol=2e-4, rtol=0)


def test_one_shot_picks_one_value_and_is_right_in_the_mean():
    generator = seeded()
    query, key, value = torch.randn(3, 4, 2, generator=generator)
    picks = SampledAttention(1, generator)(query.expand(20_000, 4, 2), key, value)
    assert (picks[..., None, :] == value).all(-1).any(-1).all()
    assert torch.allclose(picks.mean(0), scaled_dot_product_attention(query, key, value), atol=0.03)
    with pytest.raises(InputError, match="from 1 up"):
        SampledAttention(0)
