"""Posteriors of a network, given soft evidence: exact ones, or those after some rounds of BP."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import sympy
import torch
from torch import Tensor

from bpverify.core.errors import InputError
from bpverify.core.resumable import fingerprint
from bpverify.models.networks.graph import Schedule
from bpverify.models.networks.network import Factor, Floats, Network
from bpverify.models.networks.transformer import NetworkTransformer, compile_network
from bpverify.models.tasks.references import Formulas, Reference

BELIEF = (0.05, 0.95)
WEIGHT = (0.05, 1.0)

MOST_JOINT_STATES = 1024
"""Of the variables with evidence, for the posteriors to be written as formulas."""

_CELLS_AT_ONCE = 2**21


class Likelihoods:
    """Encodes real inputs as likelihoods [batch, state], for every state in the network's order.

    A variable of two states has one input e, under its own name, and the likelihoods (1 − e, e).
    Any other has an input `VARIABLE=STATE` for each state. One with no evidence has likelihood 1.
    """

    def __init__(self, network: Network, soft: Sequence[int]) -> None:
        self.box: dict[str, tuple[float, float]] = {}
        self.inputs: dict[int, range] = {}  # by variable
        source = np.zeros(network.width, dtype=np.int64)
        slopes, offsets, names = np.zeros(network.width), np.ones(network.width), [*network.states]
        for variable in soft:
            name, first = names[variable], len(self.box)
            states, columns = network.states[name], network.columns[name]
            own = [name] if len(states) == 2 else [f"{name}={state}" for state in states]
            if not self.box.keys().isdisjoint(own):
                raise InputError(f"two inputs would share a name, through {name}")
            self.box.update(dict.fromkeys(own, BELIEF if len(own) == 1 else WEIGHT))
            self.inputs[variable] = range(first, len(self.box))
            source[columns] = self.inputs[variable]
            slopes[columns], offsets[columns] = ((-1, 1), (1, 0)) if len(own) == 1 else (1, 0)
        self._source, self._slopes, self._offsets = map(torch.from_numpy, (source, slopes, offsets))

    def __call__(self, reals: Tensor, choices: Tensor | None = None) -> Tensor:
        picked = reals[:, self._source.to(reals.device)]
        return picked * self._slopes.to(reals) + self._offsets.to(reals)


@dataclass(frozen=True, eq=False)
class Inferred(Reference):
    """The exact posteriors, or the beliefs after `rounds` parallel, undamped rounds of BP.

    Those rounds start from uniform messages. A table on one variable counts as evidence, and so is
    there from the start.
    """

    network: Network
    likelihoods: Likelihoods
    rounds: int | None = None

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """Those that join variables."""
        return tuple(each for each in self.network.factors if len(each.scope) > 1)

    @cached_property
    def priors(self) -> list[Floats]:
        """For each variable, the product of the tables on it alone."""
        priors = [np.ones(size) for size in self.network.sizes]
        for each in self.network.factors:
            if len(each.scope) == 1:
                priors[each.scope[0]] = priors[each.scope[0]] * each.table / each.table.max()
        return priors

    @cached_property
    def is_forest(self) -> bool:
        """Whether the factor graph has no loop, so that enough rounds are exact."""
        from scipy.cluster.hierarchy import DisjointSet

        joined = DisjointSet(range(len(self.network.sizes)))
        return all(joined.merge(f.scope[0], v) for f in self.factors for v in f.scope[1:])

    @cached_property
    def _module(self) -> tuple[NetworkTransformer, Tensor | float]:
        """With what the likelihoods are multiplied by."""
        if self.rounds is None:
            return compile_network(self.network), 1.0
        named = len(self.network.states)
        hidden = [Factor((v,), prior) for v, prior in enumerate(self.priors) if v >= named]
        network = replace(self.network, factors=(*self.factors, *hidden), normalised=False)
        schedule = Schedule(damping=0.0, iterations=self.rounds, tolerance=0.0)
        priors = torch.from_numpy(np.concatenate(self.priors[:named]))
        return compile_network(network, loopy=schedule), priors

    @torch.no_grad()
    def __call__(self, reals: Tensor, choices: Tensor) -> Tensor:
        module, priors = self._module
        parts = (self.likelihoods(reals) * priors).split(
            max(_CELLS_AT_ONCE // module.widest_block, 1)
        )
        return torch.cat([module(part).beliefs for part in parts])

    def fingerprint(self) -> str:
        """Of the tables, the evidence and the rounds."""
        return fingerprint(self.network.fingerprint(), self.likelihoods.inputs, self.rounds)

    @property
    def has_formulas(self) -> bool:
        """Only exact posteriors, of few joint states."""
        states = math.prod(self.network.sizes[v] for v in self.likelihoods.inputs)
        return self.rounds is None and states <= MOST_JOINT_STATES

    def as_formulas(self) -> Formulas:
        """Soft evidence is a mixture of the hard cases, which exact inference answers."""
        from bpverify.models.networks.engine import Engine  # numba is slow to import

        network, inputs = self.network, self.likelihoods.inputs
        sizes, symbols = (
            [network.sizes[v] for v in inputs],
            [*map(sympy.Symbol, self.likelihoods.box)],
        )
        own = [symbols[each.start : each.stop] for each in inputs.values()]
        likelihoods = [[1 - each[0], each[0]] if len(each) == 1 else each for each in own]
        observed = np.full((math.prod(sizes), len(network.states)), -1)
        observed[:, [*inputs]] = list(product(*map(range, sizes)))
        found = Engine(network).run(observed)
        weights = np.exp(found.log_weight - found.log_weight.max())
        total = _mixture(weights.reshape(sizes), likelihoods)
        joint = (weights[:, None] * found.beliefs).T.reshape(-1, *sizes)
        posteriors = {k: _mixture(each, likelihoods) / total for k, each in enumerate(joint)}
        return Formulas([*self.likelihoods.box], posteriors)


def _mixture(table: Floats, likelihoods: list[list[sympy.Expr]]) -> sympy.Expr:
    """The table summed against one likelihood for each axis, in nested form."""
    if not likelihoods or not table.any():
        return sympy.Rational(float(table.max()))
    pairs = zip(likelihoods[0], table, strict=True)
    return sympy.Add(*(weight * _mixture(part, likelihoods[1:]) for weight, part in pairs))
