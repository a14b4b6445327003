"""Turns the places where a `LoopedTransformer`'s steps are worst into evidence that gets there."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import Interval
from bpverify.checks.rounds.looped_steps import Computed
from bpverify.checks.rounds.looped_trained import EdgeBounds, bound_edges
from bpverify.core.deadline import Deadline
from bpverify.models.message_passing.edges import EdgeTokens
from bpverify.models.message_passing.looped import LoopedTransformer, pooled
from bpverify.models.message_passing.recipe import EVIDENCE_REACH, Example, Forest

_CORRECTIONS, _ROUNDS_EACH = 3, 4
_COUNTEREXAMPLES, _SLACK = 10, 1e-4


def aimed(
    block: LoopedTransformer,
    tokens: EdgeTokens,
    bounds: EdgeBounds,
    chosen: Tensor,
    start: Tensor,
    allowed: Interval,
) -> Tensor:
    """Evidence [row, variable] near `start`, for the edges that are `chosen` [row, token].

    Each one's slot is put where its MLP is worst, with its neighbours' help if it needs any. Its
    receiver is put at even odds, where an error in log-odds moves a probability most.
    """
    rows, edges = chosen.nonzero().T
    senders, receivers, like = tokens.sender[edges], tokens.receiver[edges], block.key.weight
    evidence, messages = start.clone(), like.new_zeros(chosen.shape)
    rising = (tokens.table[:, 2] - tokens.table[:, :2].sum(1)).sign()
    for _ in range(_CORRECTIONS):
        for _ in range(_ROUNDS_EACH):
            messages = block.step(tokens, evidence.to(like), messages)
        slots = block.slots(tokens, evidence.to(like), messages)[rows, edges]
        wanted = evidence[rows, senders] + bounds.worst_slot[edges] - slots
        short = wanted - wanted.clamp(allowed.lo[senders], allowed.hi[senders])
        for source in tokens.sources[edges].T:
            helps = (source < tokens.count) & (source != edges ^ 1)
            push = 8 * short[helps] * rising[source[helps]]
            evidence[rows[helps], tokens.sender[source[helps]]] += push
        evidence[rows, senders] = wanted
        evidence[rows, receivers] -= pooled(tokens, evidence, messages)[rows, receivers]
        evidence = evidence.nan_to_num(0).clamp(allowed.lo, allowed.hi)
    return evidence


def counterexamples(block: LoopedTransformer, examples: Sequence[Example]) -> list[Example]:
    """The trees with the worst proven steps, each with evidence aimed at its worst edge."""
    forest = Forest(examples)
    tokens, reach = forest.tokens, torch.full_like(forest.evidence[0], EVIDENCE_REACH)
    allowed, margin = Interval(-reach, reach), reach.new_zeros(tokens.count)
    bounds = bound_edges(block, tokens, Computed(allowed, 0 * reach), margin, _SLACK, Deadline())
    by_tree = (bounds.mlp + bounds.attention).split([2 * len(each.factors) for each in examples])
    chosen = torch.cat([torch.arange(len(each)) == each.argmax() for each in by_tree])[None]
    evidence = aimed(block, tokens, bounds, chosen, forest.evidence, allowed)[0].split(forest.sizes)
    worst = torch.stack([each.max() for each in by_tree]).argsort(descending=True)
    return [Example(examples[k].factors, evidence[k]) for k in worst[:_COUNTEREXAMPLES].tolist()]
