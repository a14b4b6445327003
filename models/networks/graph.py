"""A factor graph that lists only the non-zero rows of its tables: the transformer's wiring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bpverify.core.errors import InputError
from bpverify.models.networks.network import Integers, Network


class Wiring(NamedTuple):
    """Each `_start` array gives where an owner's items begin, and ends with their total.

    States are numbered across all variables, and the network's own come first. A factor's cells
    are a block [row, edge] that holds the state which the row gives to the edge's variable.
    """

    state_start: Integers  # by variable
    edge_start: Integers  # by factor
    row_start: Integers  # by factor
    cell_start: Integers  # by factor
    slot_start: Integers  # by edge: a message has a slot for each state of its variable
    edge_variable: Integers
    cells: NDArray[np.uint32]


@dataclass(frozen=True, slots=True)
class Rows:
    """One factor: `states[edge][row]`, and `sources[table][row]` in the network's entries."""

    variables: list[int]
    states: list[Integers]
    sources: list[Integers]


@dataclass(frozen=True, slots=True, eq=False)
class SparseGraph:
    """The entry of a row is the product of the network's entries that it has for sources.

    In a tree, each factor's first edge leads to its parent, and factors come in `levels`, each
    after all its children. A loopy graph has no levels.
    """

    wiring: Wiring
    source_row: Integers
    source_entry: Integers
    levels: tuple[int, ...] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Schedule:
    """Parallel rounds, until no message's logarithm changes by `tolerance` or more.

    `damping` is the share of its old value that a message keeps.
    """

    damping: float = 0.5
    iterations: int = 1000
    tolerance: float = 1e-8

    def __post_init__(self) -> None:
        if not 0 <= self.damping < 1:
            raise InputError(f"the damping must be from 0 to below 1, not {self.damping}")
        if not 1 <= self.iterations <= 10**9:
            raise InputError(f"the iterations must be from 1 to 10^9, not {self.iterations}")
        if not 0 <= self.tolerance < 1:
            raise InputError(f"the tolerance must be from 0 to below 1, not {self.tolerance}")


def starts(counts: ArrayLike) -> Integers:
    """Where each of several runs of these lengths begins, and where the last ends."""
    return np.concatenate(([0], np.cumsum(counts, dtype=np.int64)))


def assemble(
    sizes: Sequence[int], factors: Sequence[Rows], levels: tuple[int, ...] | None
) -> SparseGraph:
    """Pack factors over variables with these numbers of states."""
    arities = np.array([len(each.variables) for each in factors], dtype=np.int64)
    counts = np.array([len(each.states[0]) for each in factors], dtype=np.int64)
    edge_variable = np.array([v for each in factors for v in each.variables], dtype=np.int64)
    state_start, row_start, cell_start = starts(sizes), starts(counts), starts(arities * counts)
    cells = np.empty(cell_start[-1], dtype=np.uint32)
    source_row, source_entry = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for index, each in enumerate(factors):
        block = cells[cell_start[index] : cell_start[index + 1]].reshape(-1, len(each.variables))
        for edge, variable in enumerate(each.variables):
            block[:, edge] = each.states[edge] + state_start[variable]
        for source in each.sources:
            source_row.append(np.arange(row_start[index], row_start[index + 1]))
            source_entry.append(source)
    slot_start = starts(np.asarray(sizes)[edge_variable])
    wiring = Wiring(
        state_start, starts(arities), row_start, cell_start, slot_start, edge_variable, cells
    )
    return SparseGraph(wiring, np.concatenate(source_row), np.concatenate(source_entry), levels)


def declared_graph(network: Network) -> SparseGraph:
    """The network's own factor graph. A constant is a factor of one more variable, of one state."""
    offsets = starts([each.table.size for each in network.factors])
    factors = []
    for offset, each in zip(offsets, network.factors, strict=False):
        states = list(np.nonzero(np.atleast_1d(each.table)))
        variables = list(each.scope or [len(network.sizes)])
        factors.append(Rows(variables, states, [offset + np.flatnonzero(each.table)]))
    return assemble([*network.sizes, 1], factors, None)
