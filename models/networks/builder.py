"""Builds a network and checks it. Every reader goes through here."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bpverify.bridge.specification import shipped_specification
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.networks.network import Factor, Floats, Names, Network

VARIABLES = Limit(1_000_000, "variables")
STATES = Limit(10_000_000, "states")
SCOPE = Limit(60, "variables")
ENTRIES = Limit(2**27, "table entries")
ROW_SLACK = 0.01
"""A conditional row whose sum is this close to 1 is scaled to sum to 1."""

BOOLEAN = ("false", "true")

_Key = str | int  # a variable's name, or the number of an unnamed one


@dataclass(frozen=True, slots=True)
class _Table:
    scope: tuple[_Key, ...]
    values: ArrayLike
    conditional: bool
    subject: str


class NetworkBuilder:
    """Collects variables, tables and gates in any order; `build` checks them.

    The variables of `prior` and of gates have the states false and true. `place` is put before
    any message about a table.
    """

    def __init__(self) -> None:
        self.states: dict[str, tuple[str, ...]] = {}
        self._tables: list[_Table] = []
        self._unnamed = 0
        self._gate_inputs: dict[str, str] = {}

    def variable(self, name: str, states: Iterable[str] = BOOLEAN) -> Self:
        """Declare a variable and its states."""
        listed = tuple(map(str, states))
        if not isinstance(name, str) or not name:
            raise InputError(f"a variable needs text for its name, not {name!r}")
        if name in self.states:
            raise InputError(f"variable {name} is declared twice")
        if not listed or "" in listed:
            raise InputError(f"variable {name} has no states, or one without a name")
        if len(set(listed)) < len(listed):
            raise InputError(f"variable {name} has the state {_repeated(listed)!r} twice")
        self.states[name] = listed
        return self

    def conditional(
        self, child: str, parents: Sequence[str], rows: ArrayLike, *, place: str = ""
    ) -> Self:
        """P(child | parents): a row for each state of the parents, the last changing fastest."""
        self._tables.append(_Table((*parents, child), rows, True, f"{place}the table of {child}"))
        return self

    def factor(self, scope: Sequence[str], table: ArrayLike, *, place: str = "") -> Self:
        """Any non-negative table, the last variable changing fastest."""
        subject = f"{place}the table over {', '.join(scope) or 'no variables'}"
        self._tables.append(_Table(tuple(scope), table, False, subject))
        return self

    def prior(self, name: str, probability: float) -> Self:
        """A proposition that is true with this probability."""
        return self.variable(name).conditional(name, (), _bernoulli(probability, name))

    def and_gate(self, name: str, inputs: Sequence[str]) -> Self:
        """A proposition that is true when all inputs are."""
        return self._gate("and", name, self._inputs(name, inputs))

    def or_gate(self, name: str, inputs: Sequence[str]) -> Self:
        """A proposition that is true when any input is."""
        return self._gate("or", name, self._inputs(name, inputs))

    def noisy_or(self, name: str, causes: Mapping[str, float], leak: float = 0.0) -> Self:
        """Each true cause makes `name` true with its probability, and so does the leak."""
        links = [
            self._hidden((cause,), [_bernoulli(0, name), _bernoulli(causes[cause], name)], name)
            for cause in self._inputs(name, list(causes))
        ]
        return self._gate("or", name, [*links, self._hidden((), _bernoulli(leak, name), name)])

    def _inputs(self, name: str, inputs: Sequence[str]) -> list[str]:
        if isinstance(inputs, str) or not inputs:
            raise InputError(f"gate {name} needs a list of one or more inputs")
        self._gate_inputs.update(dict.fromkeys(inputs, name))
        return list(dict.fromkeys(inputs))

    def _hidden(self, parents: tuple[_Key, ...], rows: ArrayLike, gate: str) -> int:
        self._tables.append(_Table((*parents, self._unnamed), rows, True, f"gate {gate}"))
        self._unnamed += 1
        return self._unnamed - 1

    def _gate(self, kind: str, name: str, inputs: Sequence[_Key]) -> Self:
        """Join the inputs by Lean's two-input table, in the shape of Lean's splits."""
        construction = shipped_specification().constructions["sum-product"]
        table = np.array(construction.tensors[f"gate.{kind}"].tolist(), dtype=np.float64)
        splits = construction.parts["splits"]

        def join(shape: Any, parts: Sequence[_Key]) -> _Key:
            if isinstance(shape, int):
                return parts[shape]
            return self._hidden(tuple(join(side, parts) for side in shape), table, name)

        self.variable(name)
        while len(inputs) > 1:
            groups = [inputs[at : at + len(splits)] for at in range(0, len(inputs), len(splits))]
            inputs = [join(splits[len(group) - 1], group) for group in groups]
        self._tables.append(_Table((inputs[0], name), np.eye(2), True, f"gate {name}"))
        return self

    def build(self) -> Network:
        """The network. Without any `factor`, each variable needs its conditional table."""
        if not self.states:
            raise InputError("the network has no variables")
        VARIABLES.check(len(self.states), "the network")
        keys: list[_Key] = [*self.states, *range(self._unnamed)]
        number = {key: index for index, key in enumerate(keys)}
        sizes = (*map(len, self.states.values()), *[2] * self._unnamed)
        STATES.check(sum(sizes), "the network")
        names = Names(self.states, "declared variable")
        for name, gate in self._gate_inputs.items():
            if name in names and (size := sizes[names.index(name)]) != 2:
                raise InputError(f"gate {gate}: its input {name} has {size} states, not 2")
        factors = []
        parents: dict[int, tuple[int, ...]] = {}
        for each in self._tables:
            try:
                scope = tuple(number[k] if k in number else names.index(str(k)) for k in each.scope)
            except InputError as error:
                raise InputError(f"{each.subject}: {error}") from None
            if len(set(scope)) < len(scope):
                again = keys[_repeated(scope)]
                loop = (
                    ", which makes a cycle" if each.conditional and scope[-1] in scope[:-1] else ""
                )
                raise InputError(f"{each.subject} names {again} twice{loop}")
            table = _checked(each, tuple(sizes[v] for v in scope))
            if each.conditional:
                if scope[-1] in parents:
                    raise InputError(f"{each.subject} is given twice")
                parents[scope[-1]] = scope[:-1]
                table = self._scaled(table, each.subject, [keys[v] for v in scope[:-1]])
            table.flags.writeable = False
            factors.append(Factor(scope, table))
        normalised = len(parents) == len(factors)
        if normalised and (bare := [key for key in keys if number[key] not in parents]):
            raise InputError(f"variable {bare[0]} has no table")
        try:
            TopologicalSorter(parents).prepare()
        except CycleError as error:
            cycle = [str(keys[v]) for v in error.args[1][:-1] if v < len(self.states)]
            raise InputError(
                f"the network has a cycle: {' -> '.join([*cycle, cycle[0]])}"
            ) from None
        return Network(dict(self.states), sizes, tuple(factors), normalised)

    def _scaled(self, table: Floats, subject: str, parents: list[_Key]) -> Floats:
        sums = table.sum(-1, keepdims=True)
        far = abs(sums - 1) > ROW_SLACK + 1e-12
        if far.any():
            row = tuple(np.argwhere(far)[0])
            given = [f"{p}={self.states[str(p)][s]}" for p, s in zip(parents, row, strict=False)]
            which = f"the row for {', '.join(given)}" if given else "its row"
            raise InputError(f"{subject}: {which} sums to {sums[row]:.6g}, not 1")
        scaled: Floats = table / sums
        return scaled


def _checked(table: _Table, shape: tuple[int, ...]) -> Floats:
    SCOPE.check(len(shape), table.subject)
    try:
        values = np.array(table.values, dtype=np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"{table.subject} is not a table of numbers: {error}") from None
    size = math.prod(shape)
    if values.size != size:
        axes = " x ".join(map(str, shape))
        raise InputError(
            f"{table.subject} has {values.size:,} entries, but needs {size:,} ({axes})"
        )
    if values.ndim > 1 and values.shape != shape and values.shape[1:] != shape[-1:]:
        raise InputError(f"{table.subject} has the shape {values.shape}, but needs {shape}")
    least, most = values.min(), values.max()
    if not 0 <= least <= most < math.inf:
        wrong = most if least >= 0 else least
        raise InputError(f"{table.subject} holds {wrong}; entries must be finite and not negative")
    if most == 0 and not table.conditional:
        raise InputError(f"{table.subject} holds only zeros")
    return values.reshape(shape)


def _bernoulli(probability: float, name: str) -> list[float]:
    if not 0 <= probability <= 1:
        raise InputError(f"{name}: {probability} is not a probability")
    return [1 - probability, probability]


def _repeated(items: Iterable[Any]) -> Any:
    return Counter(items).most_common(1)[0][0]
