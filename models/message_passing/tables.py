"""A narrow graph's tables under evidence, as arrays of one shape, and what follows from them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bpverify.models.message_passing.rewriting import NarrowGraph
from bpverify.models.networks.network import Floats, Integers

AXES = 3


@dataclass(frozen=True, slots=True, eq=False)
class Tables:
    """Each table has three axes, and is constant along those that it has no variable for."""

    variables: int
    scopes: Integers  # [factor, axis]; `variables` stands for no variable
    logs: Floats  # [case, factor, state, state, state]

    @classmethod
    def of(cls, graph: NarrowGraph) -> Self:
        """One case, with nothing observed."""
        variables, count = len(graph.copy_of), len(graph.factors)
        scopes, entries = np.full((count, AXES), variables), np.empty((1, count, 2, 2, 2))
        for index, each in enumerate(graph.factors):
            scopes[index, : len(each.scope)] = each.scope
            entries[0, index] = each.table[..., *[None] * (AXES - len(each.scope))]
        with np.errstate(divide="ignore"):
            return cls(variables, scopes, np.log(entries))

    @property
    def present(self) -> NDArray[np.bool_]:
        """[factor, axis]: the edges. Read row by row, they are in the order of the tokens."""
        return self.scopes < self.variables

    def given(self, seen: Integers) -> Self:
        """For states [case, variable], with -1 for unobserved: every table read at those states.

        An observed variable is then free and independent, and the others have their posteriors.
        """
        states = np.pad(seen, ((0, 0), (0, 1)), constant_values=-1)[:, self.scopes, None]
        index = np.where(states < 0, np.arange(2), states)  # [case, factor, axis, state]
        factor = np.arange(len(self.scopes))[:, None, None, None]
        chosen = (along(index[:, :, axis], axis) for axis in range(AXES))
        return type(self)(self.variables, self.scopes, self.logs[0][factor, *chosen])

    @property
    def log_scales(self) -> Floats:
        """[case, factor]: the log of each table's largest entry."""
        return np.asarray(self.logs.max((2, 3, 4)))

    def floored(self, log_floor: float) -> Self:
        """Each table scaled to at most 1, and then Lean's `floor`. None may be all zeros."""
        logs = np.maximum(self.logs - self.log_scales[..., None, None, None], log_floor)
        return type(self)(self.variables, self.scopes, logs)

    def refuted(self) -> NDArray[np.bool_]:
        """[case]: striking out states that no row supports leaves some table with no row.

        Then no assignment has weight. On a forest, that is the only way for none to have any.
        """
        rows = self.logs > -np.inf
        while True:
            dead = np.zeros((len(rows), self.variables + 1, 2), dtype=bool)
            for axis in range(AXES):
                unsupported = ~rows.any(tuple(2 + other for other in range(AXES) if other != axis))
                cases, factors, states = np.nonzero(unsupported)
                dead[cases, self.scopes[factors, axis], states] = True
            left = rows.copy()
            for axis in range(AXES):
                left &= ~along(dead[:, self.scopes[:, axis]], axis)
            empty = np.asarray((left.sum((2, 3, 4)) == 0).any(1))
            if (left == rows)[~empty].all():
                return empty
            rows = left

    def log_weight(self, messages: Floats) -> Floats:
        """[case]: Bethe's formula at log-odds [case, edge], which is exact on a settled forest.

        log Z = Σ_a log Z_a + Σ_v log Z_v − Σ_(a,v) log Z_av, and Z_av = Z_v with these scalings.
        """
        edge_variable = self.scopes[self.present]
        totals = np.zeros((self.variables + 1, len(messages)))
        np.add.at(totals, edge_variable, messages.T)
        received = np.zeros((len(messages), *self.scopes.shape, 2))
        received[:, self.present, 1] = totals[edge_variable].T - messages
        received[:, ~self.present, 1] = -np.inf
        rows = self.logs + sum(along(received[:, :, axis], axis) for axis in range(AXES))
        factors = np.logaddexp.reduce(rows.reshape(*rows.shape[:2], 2**AXES), axis=2).sum(1)
        counted = 1 - np.bincount(edge_variable, minlength=self.variables)
        return np.asarray(factors + counted @ np.logaddexp(0, totals[:-1]))


def along(values: NDArray[Any], axis: int) -> NDArray[Any]:
    """[case, factor, state], made to broadcast over the tables with the state on that axis."""
    return np.expand_dims(values, tuple(2 + other for other in range(AXES) if other != axis))
