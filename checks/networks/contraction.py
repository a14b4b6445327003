"""A proven distance from the beliefs of a loopy run to those of its one fixed point.

Lean's `belief_near_fixedPoint` needs weights w that the error recursion shrinks by a rate below 1,
and a bound on how far one round moves the messages. The run's last change gives that bound.

Evidence is taken as reading the tables at the observed states. The messages to the other variables
are then the run's own, and no table's spread grows.
"""

import math
from functools import cached_property

import numpy as np

from bpverify.bridge.specification import shipped_specification
from bpverify.models.message_passing.errors import (
    CONSTRUCTION,
    EPS,
    ErrorRecursion,
    formula,
    probability_error,
)
from bpverify.models.networks.engine import Beliefs
from bpverify.models.networks.network import Floats, Integers, Network

_ROUNDS = 1000
"""The search for weights gives up after this many steps."""

_HOPELESS = 1e9
"""Weights this large would give a useless bound, even if they came to contract."""

_LARGEST_LOG = 1e4
"""The torch module clamps log messages at -1e5, and is then no longer running BP."""

_NUMBERS_AT_ONCE = 2**20


def theorems() -> tuple[str, ...]:
    """The theorems on which the distance rests."""
    return tuple(shipped_specification().constructions[CONSTRUCTION].parts["fixed_point_theorems"])


class FixedPointDistance:
    """The worst distance over the cases so far. If one has none, `obstacle` says why."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._recursion = ErrorRecursion(len(network.sizes), network.factors)
        self._with_zeros = np.array([not each.table.all() for each in network.factors], dtype=bool)
        self._worst = 0.0
        self.obstacle: str | None = None

    @property
    def bound(self) -> float | None:
        """No probability of any case is further than this from the fixed point's."""
        return None if self.obstacle else self._worst

    def add(self, observed: Integers, found: Beliefs) -> None:
        """Take in a batch, whose states are [case, named variable] with -1 for unobserved."""
        if self.obstacle:
            return
        unnamed = len(self._network.sizes) - observed.shape[1]
        states = np.pad(observed, ((0, 0), (0, unnamed)), constant_values=-1)
        figures = self._without_evidence
        if figures is None:
            figures = self._by_case(states < 0)
        if figures is None:
            self.obstacle = "the rounds are not shown to contract"
        elif not self._live(states):
            self.obstacle = "a table, with the evidence, rules out a state by itself"
        else:
            gain, rounding = figures
            # Each state's log message moved by at most `change`, so log-odds by twice that.
            residual = 2 * (found.change + rounding)
            distance = probability_error(residual * gain * (1 + 8 * EPS)) + rounding
            self._worst = max(self._worst, float(np.nan_to_num(distance, nan=1).clip(max=1).max()))

    @cached_property
    def _without_evidence(self) -> Floats | None:
        """Evidence only takes edges away, so these figures serve every case."""
        return self._figures(np.ones((len(self._network.sizes), 1), dtype=bool))

    def _by_case(self, free: np.ndarray) -> Floats | None:
        patterns, pattern_of = np.unique(free, axis=0, return_inverse=True)
        if patterns.all(1).any():
            return None
        size = max(1, _NUMBERS_AT_ONCE // len(self._recursion.edge_variable))
        parts = []
        for part in np.split(patterns, range(1, len(patterns), size)):  # one first, to fail early
            if (figures := self._figures(part.T)) is None:
                return None
            parts.append(figures)
        return np.concatenate(parts, axis=1)[:, pattern_of.ravel()]

    def _figures(self, free: np.ndarray) -> Floats | None:
        """For unobserved [variable, pattern]: the gain from residual to belief, and rounding."""
        recursion = self._recursion
        counted = free[recursion.edge_variable]
        slopes = recursion.slopes[:, None] * counted
        weights = counted.astype(np.float64)
        for _ in range(_ROUNDS):  # w = Σ Aᵏ·1, until the next term is below ½, so that A·w < w
            inherited = recursion.step(weights, 0.0, slopes)
            if (inherited <= weights - 0.5)[counted].all():
                break
            weights = counted + inherited
            if weights.max() > _HOPELESS:
                return None
        else:
            return None
        rate = (inherited / np.maximum(weights, 1)).max(0, initial=0) * (1 + 2 * EPS)
        # Every weight is at least 1, so a residual R is at most R·w, as the theorem asks. The last
        # round's damped update moved each message by at most R more.
        messages = formula("fixed_point")(weights, rate) * (1 + 4 * EPS) + counted
        gain = recursion.totals(messages)[: len(self._network.states)].max(0)
        largest = self._largest_log(counted)
        return np.array([gain, self._rounding * largest]) if largest.max() < _LARGEST_LOG else None

    def _largest_log(self, counted: np.ndarray) -> Floats:
        """[pattern]: at least 1, and at least the size of any log entry and finite log message.

        A message's ratio between two states is at most its table's size times its range. If the
        table has zeros, the ratios of what it reads come on top. Those edges have slope 1, so in a
        contraction they form no cycle, and this recursion ends.
        """
        recursion = self._recursion
        own = self._log_ranges[recursion.edge_factor, None]
        inherits = self._with_zeros[recursion.edge_factor, None]
        ratios = own * counted
        for _ in range(_ROUNDS + 2):
            ratios, before = own + inherits * recursion.incoming(ratios * counted), ratios
            if np.allclose(ratios, before, rtol=1e-9):
                least = self._log_ranges.max(initial=0) + math.log(max(self._network.sizes))
                return np.asarray(1 + least + ratios.max(0, initial=0))
        return np.full(counted.shape[1], np.inf)

    @cached_property
    def _log_ranges(self) -> Floats:
        """[factor]: the log of its size, plus the sizes of its least and greatest log entries."""
        positive = (each.table[each.table > 0] for each in self._network.factors)
        extremes = np.array([(each.size, each.min(), each.max()) for each in positive])
        return np.asarray(abs(np.log(extremes.reshape(-1, 3))).sum(1))

    @cached_property
    def _rounding(self) -> float:
        """Times the largest log: how far one computed round, or belief, is from the exact one.

        A log message is made from `terms` logs, so nothing on the way is over `terms` times the
        largest. Each operation adds at most 4 ulps of that, whether it works on logs or, without
        underflow, on probabilities. A term is used at most four times, and each sum over rows or
        states takes an operation for each. The factor 2 is for errors of second order.
        """
        network, recursion = self._network, self._recursion
        degree = int(np.bincount(recursion.edge_variable, minlength=1).max())
        arity = max((len(each.scope) for each in network.factors), default=0)
        rows = max((each.table.size for each in network.factors), default=0)
        terms = (arity + 1) * (degree + 1)
        return 2 * 4 * EPS * terms * (4 * terms + rows + (arity + 2) * max(network.sizes) + 16)

    def _live(self, states: Integers) -> bool:
        """Lean's `Live`: each table leaves a row for each state of each unobserved variable."""
        for index in np.flatnonzero(self._with_zeros):
            factor = self._network.factors[index]
            for row in np.unique(states[:, factor.scope], axis=0):
                rows = factor.table[tuple(slice(None) if s < 0 else s for s in row)] > 0
                for axis in range(rows.ndim):
                    if not rows.any(tuple(set(range(rows.ndim)) - {axis})).all():
                        return False
        return True
