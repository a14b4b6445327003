# mypy: ignore-errors
# Triton's kernels are not Python that mypy can follow, and only torch's CUDA builds have it.
"""Σ_j sigmoid(q_i · k_j + b) v_j on a GPU, in tiles that never leave the chip.

Products run on the matrix units in three passes each, which is as exact as float32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

TILE = {"own_rows": 128, "other_rows": 64, "num_warps": 8, "num_stages": 2}


@triton.jit
def _tiles(
    own,
    other,
    own_slope,
    other_values,
    bias,
    padding,
    weighted,
    pulled,
    totals,
    own_count,
    other_count,
    width,
    columns: tl.constexpr,
    own_rows: tl.constexpr,
    other_rows: tl.constexpr,
    of_queries: tl.constexpr,
    causal: tl.constexpr,
):
    """For a tile of queries or of keys, sums over all of the other kind.

    With weights P = sigmoid(own·otherᵀ + b), `weighted` is P·other_values. With the scores' slopes
    S = P(1 − P)·(own_slope·other_valuesᵀ), `pulled` is S·other, and `totals` the sums of S's rows.
    """
    tiles = tl.cdiv(own_count, own_rows)
    group = (tl.program_id(0) // tiles).to(tl.int64)
    rows, feature = (
        tl.program_id(0) % tiles * own_rows + tl.arange(0, own_rows),
        tl.arange(0, columns),
    )
    here = (group * own_count + rows[:, None]) * width + feature[None, :]
    inside = (rows[:, None] < own_count) & (feature[None, :] < width)
    tile, shift = tl.load(own + here, inside, 0.0), tl.load(bias + group)
    if pulled is not None:
        slope = tl.load(own_slope + here, inside, 0.0)
    by_weights = tl.zeros((own_rows, columns), tl.float32)
    by_slopes = tl.zeros((own_rows, columns), tl.float32)
    total = tl.zeros((own_rows,), tl.float32)
    for start in range(0, other_count, other_rows):
        others = start + tl.arange(0, other_rows)
        there = (group * other_count + others[:, None]) * width + feature[None, :]
        present = (others[:, None] < other_count) & (feature[None, :] < width)
        partner, values = (
            tl.load(other + there, present, 0.0),
            tl.load(other_values + there, present, 0.0),
        )
        weights = tl.sigmoid(tl.dot(tile, tl.trans(partner), input_precision="tf32x3") + shift)
        if of_queries:  # the last query stands at the last key
            key, keys = others[None, :], other_count
            place = rows[:, None] + (other_count - own_count)
        else:
            key, keys = rows[:, None], own_count
            place = others[None, :] + (own_count - other_count)
        if causal:
            weights = tl.where(key <= place, weights, 0.0)
        if padding is not None:
            weights = tl.where(
                tl.load(padding + group * keys + key, key < keys, 1) != 0, 0.0, weights
            )
        if weighted is not None:
            by_weights += tl.dot(weights, values, input_precision="tf32x3")
        if pulled is not None:
            slopes = tl.dot(slope, tl.trans(values), input_precision="tf32x3")
            slopes *= weights * (1 - weights)
            by_slopes += tl.dot(slopes, partner, input_precision="tf32x3")
            if totals is not None:
                total += tl.sum(slopes, 1)
    if weighted is not None:
        tl.store(weighted + here, by_weights, inside)
    if pulled is not None:
        tl.store(pulled + here, by_slopes, inside)
    if totals is not None:
        tl.store(totals + group * own_count + rows, total, rows < own_count)


def _run(*tensors: Tensor | None, of_queries: bool, causal: bool) -> None:
    (groups, count, width), others = tensors[0].shape, tensors[1].shape[1]
    grid = (groups * triton.cdiv(count, TILE["own_rows"]),)
    columns = max(triton.next_power_of_2(width), 16)
    with torch.cuda.device(tensors[0].device):
        _tiles[grid](
            *tensors, count, others, width, columns, of_queries=of_queries, causal=causal, **TILE
        )


class SigmoidAttention(torch.autograd.Function):
    """Takes what `kernel.attend` does, as contiguous float32 tensors."""

    @staticmethod
    def forward(ctx, queries, keys, values, bias, padding, causal):
        ctx.save_for_backward(queries, keys, values, bias, padding)
        ctx.causal, output = causal, torch.empty_like(queries)
        given = queries, keys, None, values, bias, padding
        _run(*given, output, None, None, of_queries=True, causal=causal)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx, slope):
        queries, keys, values, bias, padding = ctx.saved_tensors
        by_queries, by_keys, by_values = map(torch.empty_like, (queries, keys, values))
        slope, totals, causal = slope.contiguous(), queries.new_empty(queries.shape[:2]), ctx.causal
        given = queries, keys, slope, values, bias, padding
        _run(*given, None, by_queries, totals, of_queries=True, causal=causal)
        given = keys, queries, values, slope, bias, padding
        _run(*given, by_values, by_keys, None, of_queries=False, causal=causal)
        return by_queries, by_keys, by_values, totals.sum(1).view_as(bias), None, None
