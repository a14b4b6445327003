"""Runs one long string. Under hard attention few vectors occur, so each is computed once."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bpverify.models.logic.formula import SIDES
from bpverify.models.logic.transformer import SCORES_AT_ONCE, LogicTransformer


@torch.no_grad()
def run_layers(model: LogicTransformer, string: str) -> Iterator[tuple[Tensor, Tensor]]:
    """After the embedding and each layer: vectors [kind, d], and each position's kind."""
    kinds, settings = model.encode(string), model.settings
    if settings.attention not in SIDES:
        yield from ((x, torch.arange(len(kinds))) for x in model.streams(kinds))
        return
    table = settings.fix(model.embed)
    yield table, kinds
    for layer in model.stack:
        query, key, value = layer.project(table, settings)
        value = torch.nn.functional.pad(value, (0, 0, 0, 1))  # position 0 takes this zero
        sources = [
            _sources(q, k, kinds, settings.attention) for q, k in zip(query, key, strict=True)
        ]
        joint = kinds
        for source in (kinds, *sources):
            joint = (joint * (len(table) + 1) + source).unique(return_inverse=True)[1]
        sample = torch.zeros(int(joint.max()) + 1, dtype=torch.long)
        sample[joint] = torch.arange(len(joint))
        taken = value.new_empty(len(value), len(sample), value.shape[-1])
        for head, source in enumerate(sources):
            taken[head] = value[head, source[sample]]
        updated = layer.advance(table[kinds[sample]], taken, settings)
        table, merged = updated.unique(dim=0, return_inverse=True)
        yield table, (kinds := merged[joint])


def _sources(query: Tensor, key: Tensor, kinds: Tensor, side: str) -> Tensor:
    """The kind that each position attends to, by a running maximum for each distinct query."""
    distinct, asks = query.unique(dim=0, return_inverse=True)
    asks, positions = asks[kinds], torch.arange(len(kinds))
    sources = torch.full_like(kinds, len(key))
    rows = max(1, SCORES_AT_ONCE // len(kinds))
    for low in range(0, len(distinct), rows):
        scores = (distinct[low : low + rows] @ key.T)[:, kinds]
        best = scores.cummax(1).values
        leads = scores == best if side == "rightmost" else best != best.roll(1, 1)
        leader = (positions * leads).cummax(1).values
        mine = positions[(asks >= low) & (asks < low + rows) & (positions > 0)]
        sources[mine] = kinds[leader[asks[mine] - low, mine - 1]]
    return sources
