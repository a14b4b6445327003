"""A network as a task for `verify`: evidence in, posteriors out."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from os import PathLike
from pathlib import Path

import numpy as np
import sympy
import torch
from torch import Tensor

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.networks.engine import Engine
from bpverify.models.networks.network import Floats, Network
from bpverify.models.networks.reading import read_network
from bpverify.models.tasks.evidence import evidence_task, state_names
from bpverify.models.tasks.task import Task

JOINT_STATES = Limit(1024, "joint states of the variables with evidence")
BELIEF = (0.05, 0.95)
WEIGHT = (0.05, 1.0)


def network_task(
    path: object,
    evidence: Sequence[str] | None = None,
    *,
    observed: Sequence[str] | None = None,
    query: Sequence[str] | None = None,
    reference: Callable[..., Tensor] | None = None,
) -> Task:
    """Compute a network's posteriors, from soft evidence or from the states of `observed`.

    With `observed`, the model maps their state indices [batch, observed] to logits for the states
    of `query`, in order. Otherwise it maps likelihoods [batch, state] to posteriors [batch, state],
    and `evidence` (default: all) names the variables whose likelihoods vary.
    `reference` maps the model's input to the right posteriors, in place of exact inference.
    """
    network = read_network(path)
    label = Path(path).name if isinstance(path, str | PathLike) else "network"
    if observed is None and query is None:
        return _soft_evidence_task(label, network, evidence, reference)
    if observed is None or evidence is not None:
        raise InputError("a query needs observed variables, and then there is no soft evidence")
    return evidence_task(label, network, observed, query, reference)


def _soft_evidence_task(
    label: str,
    network: Network,
    evidence: Sequence[str] | None,
    reference: Callable[..., Tensor] | None,
) -> Task:
    """Likelihoods and posteriors list every state of every variable, in the network's order.

    A variable of two states has one input e, under its own name, and the likelihoods (1 − e, e).
    Any other has an input `VARIABLE=STATE` for each state. One with no evidence has likelihood 1.
    """
    names = list(network.states)
    chosen = range(len(names)) if evidence is None else map(network.variables.index, evidence)
    soft = sorted({v for v in chosen if network.sizes[v] > 1})
    if not soft:
        raise InputError(f"task {label} needs a variable with soft evidence")

    box: dict[str, tuple[float, float]] = {}
    likelihoods: list[list[sympy.Expr]] = []
    layout: list[tuple[int, int, float, float]] = []  # input, column, slope, offset
    for name in (names[v] for v in soft):
        states, first, at = network.states[name], network.columns[name].start, len(box)
        own = [name] if len(states) == 2 else [f"{name}={state}" for state in states]
        if not box.keys().isdisjoint(own):
            raise InputError(f"task {label}: two inputs would share a name, through {name}")
        box.update(dict.fromkeys(own, BELIEF if len(own) == 1 else WEIGHT))
        symbols = list(map(sympy.Symbol, own))
        if len(own) == 1:
            likelihoods.append([1 - symbols[0], symbols[0]])
            layout += [(at, first, -1, 1), (at, first + 1, 1, 0)]
        else:
            likelihoods.append(symbols)
            layout += [(at + s, first + s, 1, 0) for s in range(len(own))]
    slopes, offsets = torch.zeros(len(box), network.width), torch.ones(network.width)
    for at, column, slope, offset in layout:
        slopes[at, column], offsets[column] = slope, offset

    def encode(reals: Tensor, choices: Tensor) -> Tensor:
        return reals @ slopes.to(reals) + offsets.to(reals)

    return Task(
        name=label,
        box=box,
        reference=_formulas(label, network, soft, likelihoods) if reference is None else reference,
        encode=encode,
        outputs=state_names(network, names),
    )


def _formulas(
    label: str, network: Network, soft: list[int], likelihoods: list[list[sympy.Expr]]
) -> dict[int, sympy.Expr]:
    """Soft evidence is a mixture of the hard cases, which exact inference answers."""
    sizes = [network.sizes[v] for v in soft]
    JOINT_STATES.check(min(math.prod(sizes), 10**18), f"task {label}")
    observed = np.full((math.prod(sizes), len(network.states)), -1)
    observed[:, soft] = list(product(*map(range, sizes)))
    found = Engine(network).run(observed)
    weights = np.exp(found.log_weight - found.log_weight.max())
    total = _mixture(weights.reshape(sizes), likelihoods)
    joint = (weights[:, None] * found.beliefs).T.reshape(-1, *sizes)
    return {column: _mixture(each, likelihoods) / total for column, each in enumerate(joint)}


def _mixture(table: Floats, likelihoods: list[list[sympy.Expr]]) -> sympy.Expr:
    """The table summed against one likelihood for each axis, in nested form."""
    if not likelihoods or not table.any():
        return sympy.Rational(float(table.max()))
    pairs = zip(likelihoods[0], table, strict=True)
    return sympy.Add(*(weight * _mixture(part, likelihoods[1:]) for weight, part in pairs))
