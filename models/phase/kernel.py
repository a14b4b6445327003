"""Σ_j gate(q_i · k_j + b) v_j, a block of rows at a time, in memory linear in the length."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

BLOCK_SCORES = {"cpu": 2**19, "cuda": 2**26}
"""Scores held at once. On a CPU they should stay in the cache."""

_LEAST_ROWS = 128  # each block also adds a whole gradient of the keys and the values

Gate = Callable[[Tensor], Tensor] | None
"""A function of each score alone, or None for softmax."""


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

    `bias` is [group, 1, 1], and `padding` [group, 1, key] is True at the keys to ignore. With
    `causal`, the last query stands at the last key. A query that sees no key gives zero. Where
    there are several blocks, the backward pass computes each one's weights again.
    """
    groups, rows, columns = len(queries), queries.shape[1], keys.shape[1]
    most = BLOCK_SCORES.get(queries.device.type, BLOCK_SCORES["cuda"])
    if groups * rows * columns <= most:
        return _block(queries, keys, values, bias, gate, padding, columns - rows, causal)
    height = min(max(most // columns, _LEAST_ROWS), rows)
    together = max(most // (height * columns), 1)
    parts = zip(*(each.split(together) for each in (queries, keys, values, bias)), strict=True)
    outputs = []
    for part, (q, k, v, b) in enumerate(parts):
        hidden = None if padding is None else padding[part * together : (part + 1) * together]
        blocks = [
            checkpoint(
                _block,
                *(block, k, v, b, gate, hidden, columns - rows + place * height, causal),
                use_reentrant=False,
                preserve_rng_state=False,
            )
            for place, block in enumerate(q.split(height, 1))
        ]
        outputs.append(torch.cat(blocks, 1))
    return torch.cat(outputs)


def _block(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor,
    gate: Gate,
    hidden: Tensor | None,
    first: int,
    causal: bool,
) -> Tensor:
    """The rows from position `first` on."""
    if causal:
        seen = max(first + queries.shape[1], 1)
        keys, values = keys[:, :seen], values[:, :seen]
        later = queries.new_ones(queries.shape[1], seen, dtype=torch.bool).triu(first + 1)
        hidden = later if hidden is None else later | hidden[..., :seen]
    scores = torch.baddbmm(bias, queries, keys.mT)
    if hidden is None:
        return (gate(scores) if gate else scores.softmax(-1)) @ values
    if gate:
        weights = gate(scores)
    else:
        weights = scores.masked_fill(hidden, torch.finfo(scores.dtype).min).softmax(-1)
    return weights.masked_fill(hidden, 0) @ values
