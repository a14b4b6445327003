"""Lean's `FactorGraph.rewritten`: a binary network, as a graph whose messages read two at most.

Each variable becomes a heap of equal copies, and each wide factor a heap of two-input gates. The
order of variables and factors is Lean's, and a test compares the two.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bpverify.bridge.specification import shipped_specification
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.message_passing.module import TASK
from bpverify.models.networks.network import Factor, Floats, Integers, Network

GATE = Limit(22, "variables")

_EQUAL = np.eye(2)
_LISTED = 6


@dataclass(frozen=True, slots=True, eq=False)
class NarrowGraph:
    """Binary variables and tables of at most three, which `Narrow` in Lean describes."""

    factors: tuple[Factor, ...]
    copy_of: Integers  # by variable: the network's variable that it equals, or -1 for a wire
    renamed: Integers  # by the network's variable: its first copy
    rewritten: bool


@dataclass(frozen=True, slots=True, eq=False)
class Connective:
    """AND, OR or parity of two inputs, as a table [output, input, input]."""

    table: Floats
    unit: int

    def fold(self, inputs: int) -> Integers:
        """The output on each row of that many inputs, the last changing fastest."""
        outputs, values = self.table.argmax(0).astype(np.int8), np.array([self.unit])
        for _ in range(inputs):
            values = outputs[values].ravel()
        return values


@cache
def connectives() -> dict[str, Connective]:
    """Those that Lean exports, by name."""
    construction = shipped_specification().constructions[TASK]
    return {
        name: Connective(np.array(construction.tensors[f"gate.{name}"].tolist(), float), unit)
        for name, unit in construction.parts["units"].items()
    }


def narrow_graph(network: Network) -> NarrowGraph:
    """The network as it is if that is narrow, and otherwise rewritten."""
    for name, states in network.states.items():
        if len(states) != 2:
            raise InputError(
                f"the transformer takes only variables of two states, and {name} has {len(states)}"
            )
    degrees = Counter(v for each in network.factors for v in each.scope)
    if all(
        len(each.scope) <= 3 and all(degrees[v] <= 3 - (len(each.scope) == 3) for v in each.scope)
        for each in network.factors
    ):
        same = np.arange(len(network.sizes))
        return NarrowGraph(network.factors, same, same, rewritten=False)
    return rewrite(len(network.sizes), [_as_gate(each, network) for each in network.factors])


def rewrite(variables: int, gates: Sequence[tuple[Factor, Connective]]) -> NarrowGraph:
    """Rewrite factors of which each wide one reads all but its first variable by its connective."""
    degrees = Counter(v for factor, _ in gates for v in factor.scope)
    copies = np.array([_cells(degrees[v]) for v in range(variables)], dtype=np.int64)
    first_copy, wires = copies.cumsum() - copies, int(copies.sum())
    met: Counter[int] = Counter()

    def copy(v: int, position: int) -> int:
        return int(first_copy[v]) + position - 1

    def plug(v: int) -> int:
        """The copy that the next factor of `v` meets."""
        met[v] += 1
        return copy(v, max(1, _position(degrees[v], met[v] - 1) // 2))

    roots, cells, relays = [], [], []
    for factor, connective in gates:
        plugs, arity = tuple(map(plug, factor.scope)), len(factor.scope)
        if arity < 3:
            roots.append(Factor(plugs, factor.table))
            continue
        before, count = wires - 1, _cells(arity)
        scopes = [(before + i, before + 2 * i, before + 2 * i + 1) for i in range(1, count + 1)]
        units = np.ravel_multi_index((0, *[connective.unit] * (arity - 3)), factor.table.shape[2:])
        roots.append(Factor(scopes[0], factor.table.reshape(2, 2, 2, -1)[..., units]))
        cells += [Factor(scope, connective.table) for scope in scopes[1:]]
        relays += [Factor((to, before + _position(arity, j)), _EQUAL) for j, to in enumerate(plugs)]
        wires += 2 * count + 1
    links = [
        Factor((copy(v, i // 2), copy(v, i)), _EQUAL)
        for v in range(variables)
        for i in range(2, copies[v] + 1)
    ]
    copy_of = np.full(wires, -1)
    copy_of[: copies.sum()] = np.repeat(np.arange(variables), copies)
    return NarrowGraph((*roots, *cells, *links, *relays), copy_of, first_copy, rewritten=True)


def _cells(neighbours: int) -> int:
    return max(1, neighbours - 2)


def _position(neighbours: int, index: int) -> int:
    return _cells(neighbours) + index if index else 1


def _as_gate(factor: Factor, network: Network) -> tuple[Factor, Connective]:
    """The factor with its output first, and a connective that meets Lean's `Splits` exactly."""
    scope = factor.scope
    if len(scope) <= 3:
        return factor, connectives()["and"]  # any would do: the root keeps the whole table
    names = [*network.states]
    shown = ", ".join(names[v] for v in scope[:_LISTED]) + ", ..." * (len(scope) > _LISTED)
    GATE.check(len(scope), f"for the transformer, the table over {shown}")
    for connective in connectives().values():
        folded = connective.fold(len(scope) - 1)
        examples = np.array([(folded == value).argmax() for value in (0, 1)])[folded]
        for axis in range(len(scope)):
            table = np.moveaxis(factor.table, axis, 0)
            rows = table.reshape(2, -1)
            if np.array_equal(rows, rows[:, examples]):
                return Factor((scope[axis], *scope[:axis], *scope[axis + 1 :]), table), connective
    raise InputError(
        f"the transformer cannot take the table over {shown}: one of more than three variables "
        "must be an AND, OR or parity gate"
    )
