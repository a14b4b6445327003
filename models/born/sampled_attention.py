"""Attention whose weights are the frequencies of measurements."""

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit

SHOTS = Limit(10**12, "shots")


def check_shots(shots: int) -> None:
    """Refuse a number of shots that cannot be drawn."""
    if not isinstance(shots, int) or shots < 1:
        raise InputError(f"the number of shots must be a whole number from 1 up, not {shots}")
    SHOTS.check(shots, "the measurement")


def draw_counts(weights: Tensor, shots: int, generator: torch.Generator | None = None) -> Tensor:
    """Multinomial counts along the last axis, in float64. The time does not grow with `shots`.

    The shots are split between the two halves of the outcomes, then between their halves, and so
    on, as when qubits are measured one after another.
    """
    size = weights.shape[-1]
    levels = [nn.functional.pad(weights.double(), (0, (1 << (size - 1).bit_length()) - size))]
    while levels[-1].shape[-1] > 1:
        levels.append(levels[-1][..., 0::2] + levels[-1][..., 1::2])
    whole = levels.pop()
    counts = torch.full_like(whole, shots) * (whole > 0)
    for parts in reversed(levels):
        share = (parts[..., 0::2] / whole).nan_to_num(0)
        low = torch.binomial(counts, share, generator)
        counts, whole = torch.stack([low, counts - low], -1).flatten(-2), parts
    return counts[..., :size]


class SampledAttention(nn.Module):
    """Takes the place of `torch.nn.functional.scaled_dot_product_attention`.

        out = f · value,   f = the frequencies of `shots` draws from softmax(query · key × scale)

    The mean of the output is matrix attention. Gradients reach the scores through that mean, and
    reach the values through f. A query whose keys are all masked gives zero, as in torch.
    """

    def __init__(self, shots: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        check_shots(shots)
        self.shots = shots
        self.generator = generator

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """query [..., L, E], key [..., S, E] and value [..., S, V] give [..., L, V]."""
        if enable_gqa:
            groups = query.shape[-3] // key.shape[-3]
            key, value = key.repeat_interleave(groups, -3), value.repeat_interleave(groups, -3)
        working = torch.promote_types(query.dtype, torch.float32)
        scores = query.to(working) @ key.to(working).mT
        scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
            scores = scores.masked_fill(future, -torch.inf)
        if attn_mask is not None:
            boolean = attn_mask.dtype == torch.bool
            scores = scores.where(attn_mask, -torch.inf) if boolean else scores + attn_mask
        empty = scores.isneginf().all(-1, keepdim=True)
        mean = scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)
        frequencies = draw_counts(mean.detach(), self.shots, self.generator) / self.shots
        weights = frequencies.to(working) + (mean - mean.detach())
        return nn.functional.dropout(weights, dropout_p).to(value.dtype) @ value

    def extra_repr(self) -> str:
        return f"shots={self.shots}"
