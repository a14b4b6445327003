"""From weights to an automaton, one layer at a time.

Finitely many vectors reach a layer, so a head meets finitely many queries. For each, it need only
remember the best score so far and the value that came with it. That memory, joined to the machine
of the layers below, is again a finite machine. The arithmetic is the model's own, and is exact.
"""

from dataclasses import dataclass

import numpy as np
import torch

from bpverify.core.errors import InputError
from bpverify.models.logic.automaton import Automaton
from bpverify.models.logic.formula import SIDES
from bpverify.models.logic.search import ExplosionError, Flags, Rows, distinct, explore
from bpverify.models.logic.transformer import Layer, LogicTransformer, Settings

_SCORES = 2**24
_NUMBERS = 2**27


@dataclass(frozen=True, slots=True)
class Head:
    """What a head does with each kind of vector that reaches it."""

    query: Rows  # [kind]: its row of `ranks`
    ranks: Rows  # [query, kind]: the order of the scores, from 1
    value: Rows  # [kind]: its row of `values`
    values: Rows  # [value, v]
    nothing: int  # the row of `values` that is zero


@dataclass(frozen=True, slots=True)
class Level:
    """The stream after a layer, without the dimensions that nothing later reads.

    A case is a kind of the level below, and the value that each head takes.
    """

    vectors: Rows  # [kind, d]
    heads: list[Head]
    cases: Rows  # [case, 1 + head]
    kinds: Rows  # [case]
    occurs: Flags  # [2, case]: inside a string, and at its end


@dataclass(frozen=True, slots=True)
class Extraction:
    """The model's minimal automaton, and the levels from which it was read."""

    automaton: Automaton
    levels: list[Level]
    accepted: Flags  # [kind of the last level]


@torch.no_grad()
def extract(model: LogicTransformer, limit: int) -> Extraction:
    """Raises ExplosionError if a layer's machine has over `limit` states."""
    settings = model.settings
    if settings.attention not in SIDES or settings.precision is None:
        raise InputError("only hard attention at a finite precision can be decided for all strings")
    live = _live_dimensions(model)
    tokens = np.arange(len(settings.alphabet) + 1)
    vectors, kinds = distinct(settings.fix(model.embed).numpy() * live[0])
    levels = [Level(vectors, [], tokens[:, None], kinds, _occurs(tokens[None]))]
    moves, shown = np.zeros((1, len(tokens) - 1), dtype=np.int64), kinds[None]
    for number, layer in enumerate(model.stack, 1):
        heads = _heads(layer, vectors, settings)
        moves, seen = _attend(moves, shown, heads, settings.attention, limit, f"layer {number}")
        cases, case = distinct(seen.reshape(-1, seen.shape[-1]))
        if len(cases) * max(*layer["up"].shape, layer["value"][..., 0].numel()) > _NUMBERS:
            raise ExplosionError(f"the vectors of layer {number} hold over {_NUMBERS:,} numbers")
        taken = np.empty((len(heads), len(cases), layer["value"].shape[1]))
        for at, head in enumerate(heads):
            taken[at] = head.values[cases[:, 1 + at]]
        updated = layer.advance(torch.tensor(vectors[cases[:, 0]]), torch.tensor(taken), settings)
        vectors, kinds = distinct(updated.numpy() * live[number])
        case = case.reshape(len(moves), -1)
        levels.append(Level(vectors[:, live[number]], heads, cases, kinds, _occurs(case)))
        moves, shown = _merged(moves, kinds[case])
    accepted = (model.judge(torch.tensor(vectors)) > 0).numpy()
    automaton = Automaton(settings.alphabet, moves, accepted[shown[:, -1]])
    return Extraction(automaton.minimal(), levels, accepted)


def _live_dimensions(model: LogicTransformer) -> list[Flags]:
    """Before each layer and at the end, the dimensions that some later weight reads."""
    live = [(model.readout != 0).numpy()]
    for layer in reversed(model.stack):
        read = [layer[name].flatten(0, -2) for name in ("query", "key", "value", "up")]
        live.append(live[-1] | (torch.cat(read) != 0).any(0).numpy())
    return live[::-1]


def _heads(layer: Layer, vectors: Rows, settings: Settings) -> list[Head]:
    heads, scores = [], 0
    projected = (each.numpy() for each in layer.project(torch.tensor(vectors), settings))
    for query, key, value in zip(*projected, strict=True):
        queries, asks = distinct(query)
        if (scores := scores + len(queries) * len(key)) > _SCORES:
            raise ExplosionError(f"a layer has over {_SCORES:,} pairs of a query and a key")
        order = [np.unique(row, return_inverse=True)[1] + 1 for row in queries @ key.T]
        ranks, alike = distinct(np.array(order))
        values, gives = distinct(np.concatenate([value, np.zeros_like(value[:1])]))
        heads.append(Head(alike[asks], ranks, gives[:-1], values, int(gives[-1])))
    return heads


def _attend(
    moves: Rows, shown: Rows, heads: list[Head], side: str, limit: int, subject: str
) -> tuple[Rows, Rows]:
    """The machine with the heads' memory, and its case [state, token, 1 + head]."""
    if not heads:
        return moves, shown[..., None]
    base = max(len(head.values) for head in heads)
    offers = np.concatenate([head.ranks * base + head.value for head in heads]).T  # [kind, query]
    first = np.cumsum([1, *(len(head.ranks) for head in heads)])
    wins = np.greater_equal if side == "rightmost" else np.greater

    def step(rows: Rows) -> Rows:
        state, held = rows[:, 0], rows[:, None, 1:]
        offered = offers[shown[state, :-1]]
        kept = np.where(wins(offered // base, held // base), offered, held)
        return np.concatenate([moves[state, :, None], kept], -1)

    start = np.concatenate([[0], *(np.full(len(head.ranks), head.nothing) for head in heads)])
    found = explore(start, step, limit, f"the automaton of {subject}")
    own = shown[found.rows[:, 0]]
    taken = [
        np.take_along_axis(found.rows, first[at] + head.query[own], 1) % base
        for at, head in enumerate(heads)
    ]
    return found.moves, np.stack([own, *taken], -1)


def _occurs(case: Rows) -> Flags:
    occurs = np.zeros((2, case.max() + 1), dtype=np.bool_)
    occurs[0, case[:, :-1]] = occurs[1, case[:, -1]] = True
    return occurs


def _merged(moves: Rows, shown: Rows) -> tuple[Rows, Rows]:
    """Merge the states that show the same kinds for ever, by Moore's refinement."""
    group, count = distinct(shown)[1], 0
    while count < (count := group.max() + 1):
        group = distinct(np.column_stack([group, group[moves]]))[1]
    kept = np.sort(np.unique(group, return_index=True)[1])  # state 0 stays first
    number = np.empty(count, dtype=np.int64)
    number[group[kept]] = np.arange(count)
    return number[group[moves[kept]]], shown[kept]
