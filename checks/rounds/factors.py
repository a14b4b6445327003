"""A task's network, as composing sees it: evidence on variables, and factors between them."""

from functools import cached_property

import numpy as np

from bpverify.models.message_passing.errors import ErrorRecursion
from bpverify.models.networks.network import Floats
from bpverify.models.tasks.likelihoods import Inferred

EVIDENCE = -1
"""Among a variable's factors, stands for its own evidence, with any table on it alone."""


class Factors:
    """The prior of a variable that has no evidence goes into each table that reads it."""

    def __init__(self, reference: Inferred) -> None:
        self.reference, self.sizes = reference, reference.network.sizes
        self.scopes = [each.scope for each in reference.factors]
        self.has_evidence = reference.likelihoods.inputs.keys()
        self.around: list[list[int]] = [[] for _ in self.sizes]
        for factor, scope in enumerate(self.scopes):
            for variable in scope:
                self.around[variable].append(factor)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.priors = [np.log(each[1:] / each[0]) for each in reference.priors]
        self._tables: dict[tuple[int, int], Floats] = {}

    def senders(self, factor: int, receiver: int) -> list[int]:
        """The factor's other variables."""
        return [each for each in self.scopes[factor] if each != receiver]

    def log_table(self, factor: int, receiver: int) -> Floats:
        """[the receiver's state, each sender's]."""
        if (factor, receiver) not in self._tables:
            scope, table = self.scopes[factor], self.reference.factors[factor].table
            with np.errstate(divide="ignore"):
                logs = np.log(np.moveaxis(table, scope.index(receiver), 0))
            for axis, sender in enumerate(self.senders(factor, receiver), 1):
                if sender not in self.has_evidence:
                    logs = logs + _along(np.append(0, self.priors[sender]), axis, logs.ndim)
            self._tables[factor, receiver] = logs
        return self._tables[factor, receiver]

    def step(self, factor: int, receiver: int, incoming: list[Floats]) -> Floats:
        """BP's message in log-odds, from each sender's [sample, state − 1]. It only proposes."""
        scores = self.log_table(factor, receiver)[None]
        for axis, odds in enumerate(incoming, 2):
            shape = [len(odds)] + [1] * (scores.ndim - 1)
            shape[axis] = -1
            scores = scores + np.pad(odds, ((0, 0), (1, 0))).reshape(shape)
        logs = np.logaddexp.reduce(scores.reshape(*scores.shape[:2], -1), 2)
        return np.asarray(logs[:, 1:] - logs[:, :1])

    @cached_property
    def slopes(self) -> dict[tuple[int, int], float]:
        """Lean's κ for each factor and receiver."""
        recursion = ErrorRecursion(len(self.sizes), self.reference.factors)
        edges = zip(recursion.edge_factor.tolist(), recursion.edge_variable.tolist(), strict=True)
        return dict(zip(edges, recursion.slopes.tolist(), strict=True))

    def name(self, variable: int) -> str:
        """As the network has it."""
        names = self._names
        return names[variable] if variable < len(names) else f"gate {variable - len(names)}"

    def edge_name(self, factor: int, receiver: int) -> str:
        """Such as: a → b."""
        return (
            f"{', '.join(map(self.name, self.senders(factor, receiver)))} → {self.name(receiver)}"
        )

    @cached_property
    def _names(self) -> list[str]:
        return [*self.reference.network.states]


def parity_bias(logs: Floats) -> float | None:
    """(even − odd) / (even + odd), for a table that sees only the parity of 3 or more bits."""
    if set(logs.shape) != {2} or logs.ndim < 3:
        return None
    odd = np.indices(logs.shape).sum(0) % 2 == 1
    if len({*logs[odd].tolist()}) > 1 or len({*logs[~odd].tolist()}) > 1:
        return None
    return float(np.tanh((logs[~odd][0] - logs[odd][0]) / 2))


def _along(vector: Floats, axis: int, ndim: int) -> Floats:
    return vector.reshape(-1, *[1] * (ndim - axis - 1))
