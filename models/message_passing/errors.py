"""Lean's error recursion on a factor graph, from its exported formulas, rounded upwards.

    e(a → v) = ε(a → v) + κ(a → v) · Σ e(b → u)      over the messages that a → v reads

Errors are in log-odds, between the two states that differ most. Arrays have an edge on their first
axis, in the order of the factors and of their scopes. It needs no torch.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
import sympy

from bpverify.bridge.specification import shipped_specification
from bpverify.models.networks.network import Factor, Floats, Integers

CONSTRUCTION = "errors"
EPS = float(np.finfo(np.float64).eps)

_TANH_SLACK = 16 * EPS
"""For (1 − s)/(1 + s) with s = exp(−x/2) in [0, 1]: s is off by at most 4 ulps, the quotient moves
by at most twice that, and three roundings of numbers up to 2 add 3 more."""

_SPREAD_SLACK = 32 * EPS
"""Times the largest |log entry|. Four logs of 4 ulps give 16; two differences of up to 2 and one of
up to 4 times that size round by 4 in all."""

_SPREAD_WORK = 2**26
"""Past this many states times entries, a table's spread is bounded by twice its range."""


@cache
def formula(part: str) -> Callable[..., Floats]:
    """The recursion's `slope`, `step`, `belief` or `fixed_point`, on arrays."""
    specification = shipped_specification()
    each = specification.formulas[
        specification.constructions[CONSTRUCTION].parts["recursion"][part]
    ]
    return sympy.lambdify(each.arguments, each.expression, "numpy")  # type: ignore[no-any-return]


class ErrorRecursion:
    """The bounds hold where no table rules out a state by itself: Lean's `Live`."""

    def __init__(self, variables: int, factors: Sequence[Factor]) -> None:
        self.factors = factors
        arities = [len(each.scope) for each in factors]
        self.edge_factor: Integers = np.repeat(np.arange(len(factors)), arities)
        self.edge_variable = np.array([v for each in factors for v in each.scope], dtype=np.int64)
        self._by_variable = _Groups(self.edge_variable, variables)
        self._by_factor = _Groups(self.edge_factor, len(factors))

    @cached_property
    def slopes(self) -> Floats:
        """κ by `slopes_of_spread`: Birkhoff's coefficient, or 1 for a table with a zero."""
        first = np.searchsorted(self.edge_factor, np.arange(len(self.factors)))
        alike = defaultdict(list)
        for index, each in enumerate(self.factors):
            if each.table.all():
                alike[each.table.shape].append(index)
        spreads = np.full(len(self.edge_factor), np.inf)
        for shape, indices in alike.items():
            logs = np.log([self.factors[index].table for index in indices])
            for axis in range(len(shape)):
                spreads[first[indices] + axis] = _spread(np.moveaxis(logs, 1 + axis, 1))
        return np.minimum(formula("slope")(spreads) + _TANH_SLACK, 1)

    def incoming(self, errors: Floats) -> Floats:
        """For each edge, at least the total of non-negative `errors` on the edges that it reads."""
        return self._by_factor.others(self._by_variable.others(errors))

    def step(self, errors: Floats, own: Floats | float, slopes: Floats | float) -> Floats:
        """The errors one round later. The factor covers the step's two roundings, and its own."""
        with np.errstate(over="ignore", invalid="ignore"):
            later = formula("step")(own, slopes, self.incoming(errors)) * (1 + 4 * EPS)
        return np.where(np.isnan(later), np.inf, later)

    def message_errors(
        self, own: Floats | float, rounds: int, slopes: Floats | float | None = None
    ) -> Floats:
        """Lean's `errorBound` after that many rounds, for a step error `own` on each edge."""
        errors = np.zeros(len(self.edge_variable))
        for _ in range(rounds):
            errors = self.step(errors, own, self.slopes if slopes is None else slopes)
        return errors

    def totals(self, errors: Floats) -> Floats:
        """For each variable, at least the total of its messages' errors."""
        return self._by_variable.totals(errors)

    def belief_errors(self, errors: Floats) -> Floats:
        """For each variable, the most that a probability of its belief can be off."""
        return probability_error(self.totals(errors))


def probability_error(total: Floats) -> Floats:
    """The most that a probability moves when the log-odds move by `total`."""
    return np.minimum(formula("belief")(total) + _TANH_SLACK, 1)


class _Groups:
    """Sums of non-negative numbers over the edges of each owner, never below the true sums."""

    def __init__(self, owner: Integers, owners: int) -> None:
        from scipy.sparse import csr_array  # slow to import, and every `verify` loads this file

        self._owner = owner
        entries = np.ones(len(owner)), (owner, np.arange(len(owner)))
        self._members = csr_array(entries, shape=(owners, len(owner)))
        # A sum of n terms is low by under n half-ulps. The rest covers this product and `others`.
        self._margin = 1 + (np.bincount(owner, minlength=1).max() + 4) * EPS

    def totals(self, values: Floats) -> Floats:
        return np.asarray(self._members @ values * self._margin)

    def others(self, values: Floats) -> Floats:
        return self.totals(values)[self._owner] - values


def _spread(logs: Floats) -> Floats:
    """For [table, state, ...]: the most that the other axes move the log-odds of two states."""
    rows = logs.reshape(*logs.shape[:2], -1)
    if rows.shape[1] * math.prod(rows.shape[1:]) > _SPREAD_WORK:
        spread = 2 * np.ptp(rows, axis=(1, 2))
    else:
        odds = (rows - rows[:, [state]] for state in range(rows.shape[1]))
        spread = np.max([np.ptp(each, axis=2).max(1) for each in odds], axis=0)
    return np.asarray(spread + _SPREAD_SLACK * abs(rows).max((1, 2)))
