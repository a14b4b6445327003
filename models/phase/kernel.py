"""Σ_j gate(q_i · k_j + b) v_j, a block of rows at a time, in memory linear in the length."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

BLOCK_SCORES = {"cpu": 2**19, "cuda": 2**26}
"""Scores held at once. On a CPU they should stay in the cache."""

_LEAST_ROWS = 128  # each block also adds a whole gradient of the keys and the values

_FUSED_FROM, _WIDEST_FUSED = 2**22, 64

Gate = Callable[[Tensor], Tensor] | None
"""A function of each score alone, or None for softmax. If it has weights, it is a module."""

Part = tuple[slice, slice]
"""Some groups, and some of their tokens."""


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor,
    gate: Gate,
    padding: Tensor | None = None,
    causal: bool = False,
) -> Tensor:
    """[group, query, feature], for real `queries`, `keys` and `values` [group, token, feature].

    `bias` is [group, 1, 1], and `padding` [group, key] is True at the keys to ignore. With
    `causal`, the last query stands at the last key. A query that sees no key gives zero. Where
    there are several blocks, the backward pass computes each one's weights again.
    """
    groups, rows, columns = len(queries), queries.shape[1], keys.shape[1]
    kind = "cuda" if queries.is_cuda else "cpu"
    if gate is torch.sigmoid and groups * rows * columns > _FUSED_FROM and _can_fuse(queries):
        from bpverify.models.phase.fused import SigmoidAttention

        tensors = (each.contiguous() for each in (queries, keys, values, bias))
        hidden = None if padding is None else padding.contiguous()
        fused: Tensor = SigmoidAttention.apply(*tensors, hidden, causal)  # type: ignore[no-untyped-call]
        return fused
    plan = _Plan(gate, padding, causal, groups, rows, columns, kind)
    if groups * rows * columns <= BLOCK_SCORES[kind]:
        return plan.weights(queries, keys, bias, (slice(groups), slice(0, rows))) @ values
    learned = gate.parameters() if isinstance(gate, nn.Module) else ()
    output: Tensor = _InBlocks.apply(  # type: ignore[no-untyped-call]
        plan, queries, keys, values, bias, *(each for each in learned if each.requires_grad)
    )
    return output


def _can_fuse(queries: Tensor) -> bool:
    """Triton builds its launchers with a C compiler, and the tiles are sized for Hopper chips."""
    plain = queries.is_cuda and queries.dtype == torch.float32 and not torch.is_autocast_enabled()
    return plain and queries.shape[-1] <= _WIDEST_FUSED and _has_triton(queries.device)


@cache
def _has_triton(device: torch.device) -> bool:
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return (
        bool(compiler and find_spec("triton")) and torch.cuda.get_device_capability(device)[0] == 9
    )


@dataclass(frozen=True, slots=True)
class _Plan:
    gate: Gate
    padding: Tensor | None
    causal: bool
    groups: int
    rows: int
    columns: int
    kind: str

    def blocks(self) -> Iterator[tuple[Part, Part]]:
        """Each block's queries, and the keys that any of them can see."""
        most = BLOCK_SCORES[self.kind]
        height = min(max(most // self.columns, _LEAST_ROWS), self.rows)
        together = max(most // (height * self.columns), 1)
        for group in (slice(g, g + together) for g in range(0, self.groups, together)):
            for row in range(0, self.rows, height):
                seen = max(self.columns - self.rows + row + height, 1) if self.causal else None
                yield (group, slice(row, row + height)), (group, slice(seen))

    def weights(self, queries: Tensor, keys: Tensor, bias: Tensor, part: Part) -> Tensor:
        """[group, query, key], for the queries at `part`."""
        scores = torch.baddbmm(bias, queries, keys.mT)
        hidden = None if self.padding is None else self.padding[part[0], None, : keys.shape[1]]
        if self.causal:
            first = self.columns - self.rows + part[1].start
            later = scores.new_ones(scores.shape[1:], dtype=torch.bool).triu(first + 1)
            hidden = later if hidden is None else later | hidden
        if self.gate is not None:
            weights = self.gate(scores)
        elif hidden is None:
            weights = scores.softmax(-1)
        else:
            weights = scores.masked_fill(hidden, torch.finfo(scores.dtype).min).softmax(-1)
        return weights if hidden is None else weights.masked_fill(hidden, 0)


class _InBlocks(torch.autograd.Function):
    """Writes into tensors made beforehand.

    `torch.utils.checkpoint` leaves a small allocation behind for each block. Those split up the
    freed blocks on the heap, and a process then grows with the square of the length.
    """

    @staticmethod
    def forward(ctx: Any, plan: _Plan, *tensors: Tensor) -> Tensor:
        queries, keys, values, bias = tensors[:4]
        ctx.save_for_backward(*tensors)
        ctx.plan = plan
        ctx.precision = torch.get_autocast_dtype(plan.kind), torch.is_autocast_enabled(plan.kind)
        output = values.new_empty(plan.groups, plan.rows, values.shape[-1])
        for own, seen in plan.blocks():
            output[own] = plan.weights(queries[own], keys[seen], bias[own[0]], own) @ values[seen]
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values, bias, *learned = tensors = ctx.saved_tensors
        by_queries, by_keys, by_values, by_bias, *by_learned = totals = [
            torch.zeros_like(each) for each in tensors
        ]
        for own, seen in ctx.plan.blocks():
            leaves = [x.detach().requires_grad_() for x in (queries[own], keys[seen], bias[own[0]])]
            with torch.autocast(ctx.plan.kind, *ctx.precision):
                with torch.enable_grad():
                    weights = ctx.plan.weights(*leaves, own)
                by_values[seen] += weights.mT @ slope[own]
                by_weights = (slope[own] @ values[seen].mT).to(weights.dtype)
            if weights.requires_grad:
                parts = torch.autograd.grad(
                    weights, [*leaves, *learned], by_weights, materialize_grads=True
                )
                places = by_queries[own], by_keys[seen], by_bias[own[0]], *by_learned
                for place, part in zip(places, parts, strict=True):
                    place.add_(part)
        return None, *totals
