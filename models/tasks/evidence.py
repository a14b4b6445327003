"""Posteriors of a network, given the states of some variables. A tree grammar is one such task."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.core.resumable import fingerprint
from bpverify.models.networks.engine import Beliefs, Engine
from bpverify.models.networks.network import Network
from bpverify.models.tasks.domain import WeightedDomain, in_round_numbers
from bpverify.models.tasks.logits import ForLogits, LogitTask, choices_alone
from bpverify.models.tasks.references import Reference
from bpverify.models.tasks.task import Call


@dataclass(frozen=True, eq=False)
class Posterior(Reference):
    """Maps the states of `observed` to the exact posteriors of `query`, one after another."""

    network: Network
    observed: tuple[str, ...]
    query: tuple[str, ...]

    @cached_property
    def engine(self) -> Engine:
        """The junction tree."""
        return Engine(self.network)

    def given(self, states: Tensor) -> Beliefs:
        """Inference on the states [batch, k] of the first k observed variables."""
        cases = np.full((len(states), len(self.network.states)), -1)
        columns = [*map(self.network.variables.index, self.observed[: states.shape[1]])]
        cases[:, columns] = states.numpy()
        return self.engine.run(cases)

    def marginals(self, states: Tensor, names: Sequence[str]) -> Tensor:
        """The posteriors of `names`, given those states."""
        beliefs = torch.from_numpy(self.given(states).beliefs)
        return torch.cat([beliefs[:, self.network.columns[name]] for name in names], 1)

    def __call__(self, reals: Tensor, choices: Tensor) -> Tensor:
        return self.marginals(choices, self.query)

    def fingerprint(self) -> str:
        """Of the tables, and the roles of the variables."""
        return fingerprint(self.network.fingerprint(), self.observed, self.query)


@dataclass(frozen=True, kw_only=True)
class Observations(WeightedDomain):
    """The states that the observed variables can have together."""

    posterior: Posterior

    @cached_property
    def has_impossible(self) -> bool:
        """Only a zero in a table rules anything out."""
        return not self.posterior.network.entries().all()

    def log_weight(self, prefixes: Tensor) -> Tensor:
        """Under the network."""
        if not len(prefixes):
            return torch.zeros(0, dtype=torch.float64)
        found = self.posterior.given(prefixes).log_weight
        return torch.from_numpy(found - self.posterior.engine.log_partition)

    def _next_weights(self, prefixes: Tensor, memo: Any) -> tuple[Tensor, Any]:
        distinct, place = _distinct(prefixes)
        name = self.posterior.observed[prefixes.shape[1]]
        return self.posterior.marginals(distinct, [name])[place], None

    def in_words(self) -> str:
        """Counts the observations."""
        which = "all possible" if self.has_impossible else f"all {in_round_numbers(self.count)}"
        return f"{which} joint states of the {len(self.choices)} observed variables"


def _distinct(prefixes: Tensor) -> tuple[Tensor, Tensor]:
    if not prefixes.shape[1]:
        return prefixes[:1], torch.zeros(len(prefixes), dtype=torch.long)
    rows, place = np.unique(prefixes.numpy(), axis=0, return_inverse=True)
    return torch.from_numpy(rows), torch.from_numpy(place.ravel())


@dataclass(frozen=True, kw_only=True)
class EvidenceTask(LogitTask):
    """The model maps state indices [batch, observed] to logits for the states of the query."""

    posterior: Posterior

    @cached_property
    def domain(self) -> Observations:
        """All evidence that is possible."""
        return Observations(choices=self.choices, groups=self.groups, posterior=self.posterior)

    def distributions(self, values: Tensor) -> list[Tensor]:
        """One for each variable of the query."""
        states = self.posterior.network.states
        return [*values.split([len(states[name]) for name in self.posterior.query], 1)]

    def beliefs(self, choices: Tensor) -> Tensor:
        """The query's posteriors, as one position."""
        return self.posterior.marginals(choices, self.posterior.query)[:, None]

    def judged(self, output: Any, choices: Tensor) -> Tensor:
        """All the logits."""
        flat = super().judged(output, choices)
        if flat.shape[1] != len(self.outputs):
            raise InputError(
                f"the model gives {flat.shape[1]:,} logits for each input, and the query "
                f"({', '.join(self.posterior.query)}) has {len(self.outputs)} states"
            )
        return flat

    @torch.no_grad()
    def call_for(self, module: nn.Module) -> Call:
        """Tries the model on a few inputs."""
        self.check_gives_logits(call := ForLogits(), module)
        return call


def state_names(network: Network, variables: Sequence[str]) -> list[str]:
    """Such as P(rain=yes), for each state of each variable."""
    return [f"P({name}={state})" for name in variables for state in network.states[name]]


def evidence_task(
    name: str,
    network: Network,
    observed: Sequence[str],
    query: Sequence[str] | None,
    reference: Callable[..., Tensor] | None,
) -> EvidenceTask:
    """The query is by default every variable that is not observed."""
    seen = _variables(network, observed)
    rest = tuple(each for each in network.states if each not in seen)
    posterior = Posterior(network, seen, rest if query is None else _variables(network, query))
    if not seen or not posterior.query:
        raise InputError(f"task {name} needs a variable to observe, and one to query")
    posterior.engine.log_partition  # noqa: B018 - refuses a network that rules everything out
    return EvidenceTask(
        name=name,
        posterior=posterior,
        choices={each: range(len(network.states[each])) for each in seen},
        groups={"states": seen},
        encode=choices_alone,
        reference=posterior if reference is None else reference,
        outputs=state_names(network, posterior.query),
    )


def _variables(network: Network, given: Sequence[str]) -> tuple[str, ...]:
    """Names, lists of them with commas, and patterns such as leaf*, in the network's order."""
    known, found = [*network.states], list[str]()
    for text in map(str, [given] if isinstance(given, str) else given):
        for each in [text] if text in network.variables else filter(str.strip, text.split(",")):
            matches = [] if each in network.variables else fnmatch.filter(known, each.strip())
            found += matches or [known[network.variables.index(each)]]
    if len({*found}) < len(found):
        raise InputError(f"{max(found, key=found.count)} is named twice")
    return tuple(found)
