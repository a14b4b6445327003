"""A network's junction tree, as a factor graph without loops.

Each variable gets a clique: itself, and its neighbours when it is summed out. The clique is a
factor, and its separator is a variable whose states are the joint states that can occur.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from bpverify.core.errors import InputError
from bpverify.models.networks.elimination import HOPELESS, eliminate
from bpverify.models.networks.graph import Rows, SparseGraph, assemble
from bpverify.models.networks.network import Integers, Network

_BYTES_AN_ENTRY = 6  # a mask, and a separator's numbering
_BYTES_A_CELL = 32  # a cell, its copy while packing, and its share of entries and messages
_MOST_BYTES = 2**36  # keeps state numbers within 32 bits


@dataclass(slots=True)
class _Clique:
    """`scope` has the clique's own variable last. `tables` hold entry numbers, or -1 for a zero."""

    scope: list[int]
    tables: list[Integers] = field(default_factory=list)
    children: list["_Clique"] = field(default_factory=list)
    live: NDArray[np.bool_] = field(init=False)
    numbering: Integers = field(init=False)  # of the separator's live states; -1 for the others


def memory_budget() -> int:
    """The bytes that one computation may take by default: half of what is free."""
    return int(psutil.virtual_memory().available) // 2


def junction_tree(network: Network, memory: int) -> SparseGraph:
    """The tree, whose marginals are the network's. It is refused if it needs over `memory`."""
    sizes = network.sizes
    scopes = [[v for v in each.scope if sizes[v] > 1] for each in network.factors]
    elimination = eliminate(sizes, scopes)
    _check_size(elimination.entries, elimination.entries * _BYTES_AN_ENTRY, memory)
    height = dict.fromkeys(elimination.neighbours, 0)
    for v, around in elimination.neighbours.items():
        for u in around:
            height[u] = max(height[u], height[v] + 1)
    order = sorted(height, key=height.__getitem__)
    rank = {v: -index for index, v in enumerate(order)}.__getitem__
    cliques = {v: _Clique([*sorted(elimination.neighbours[v], key=rank), v]) for v in order}

    def spread(values: NDArray[Any], scope: list[int], clique: _Clique) -> NDArray[Any]:
        return values.reshape([sizes[v] if v in scope else 1 for v in clique.scope])

    offset = 0
    for scope, factor in zip(scopes, network.factors, strict=True):
        table = factor.table.reshape([sizes[v] for v in scope])
        numbers = np.where(
            table > 0, np.arange(offset, offset + table.size).reshape(table.shape), -1
        )
        offset += table.size
        ordered = sorted(scope, key=rank)
        home = cliques[ordered[-1] if scope else order[0]]
        home.tables.append(spread(numbers.transpose(list(map(scope.index, ordered))), scope, home))

    needed = elimination.entries * _BYTES_AN_ENTRY
    for clique in cliques.values():
        clique.live = np.ones([sizes[v] for v in clique.scope], dtype=np.bool_)
        for numbers in (*clique.tables, *(child.numbering for child in clique.children)):
            clique.live &= numbers >= 0
        rows = int(np.count_nonzero(clique.live))
        if not rows:
            raise InputError("the network's tables give every assignment the weight zero")
        needed += rows * (2 + len(clique.children) + len(clique.tables)) * _BYTES_A_CELL
        _check_size(elimination.entries, needed, memory)
        reached = clique.live.any(-1).ravel()
        clique.numbering = np.where(reached, reached.cumsum() - 1, -1)
        if separator := clique.scope[:-1]:
            parent = cliques[separator[-1]]
            clique.numbering = spread(clique.numbering, separator, parent)
            parent.children.append(clique)

    factors = [_rows(clique, len(sizes)) for clique in cliques.values()]
    separators = [int(cliques[v].numbering.max()) + 1 for v in range(len(sizes))]
    levels = accumulate(Counter(height[v] for v in order).values(), initial=0)
    return assemble([*sizes, *separators], factors, tuple(levels))


def _rows(clique: _Clique, variables: int) -> Rows:
    """The separator above variable v is variable `variables + v`."""
    own, shape = clique.scope[-1], clique.live.shape
    flat = np.flatnonzero(clique.live)
    above, states = np.divmod(flat, shape[-1])
    scratch = np.empty(shape, dtype=np.int64)

    def pick(numbers: Integers) -> Integers:
        scratch[...] = numbers
        return scratch.take(flat)

    return Rows(
        [variables + own, own, *(variables + child.scope[-1] for child in clique.children)],
        [clique.numbering.take(above), states, *(pick(each.numbering) for each in clique.children)],
        list(map(pick, clique.tables)),
    )


def _check_size(entries: int, needed: int, memory: int) -> None:
    if needed > (allowed := min(memory, _MOST_BYTES)):
        count = f"over 10^{math.log10(HOPELESS):.0f}" if entries >= HOPELESS else f"{entries:,}"
        raise InputError(
            f"exact inference would not fit in memory: the junction tree has {count} entries and "
            f"needs at least {min(needed, 10**30) / 2**30:,.3g} GiB, but {allowed / 2**30:.3g} GiB "
            "may be used; pass --loopy for approximate posteriors"
        )
