"""A network as a task for `verify`: soft evidence in, posteriors out."""

import math
from collections.abc import Sequence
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
from bpverify.models.networks.network import Floats
from bpverify.models.networks.reading import read_network
from bpverify.models.tasks.task import REAL_INPUTS, Task

JOINT_STATES = Limit(1024, "joint states of the variables with evidence")
BELIEF = (0.05, 0.95)
WEIGHT = (0.05, 1.0)


def network_task(path: object, evidence: Sequence[str] | None = None) -> Task:
    """The model maps likelihoods [batch, state] to posteriors [batch, state].

    Both list every state of every variable, in the network's order. A variable of two states has
    one input e, under its own name, and the likelihoods (1 − e, e). Any other has an input
    `VARIABLE=STATE` for each state. Variables outside `evidence` (default: all) have likelihood 1.
    """
    network = read_network(path)
    label = Path(path).name if isinstance(path, str | PathLike) else "network"
    names = list(network.states)
    chosen = range(len(names)) if evidence is None else map(network.variables.index, evidence)
    soft = sorted({v for v in chosen if network.sizes[v] > 1})
    if not soft:
        raise InputError(f"task {label} needs a variable with soft evidence")
    sizes = [network.sizes[v] for v in soft]
    JOINT_STATES.check(min(math.prod(sizes), 10**18), f"task {label}")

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
    REAL_INPUTS.check(len(box), f"task {label}")
    slopes, offsets = torch.zeros(len(box), network.width), torch.ones(network.width)
    for at, column, slope, offset in layout:
        slopes[at, column], offsets[column] = slope, offset

    def encode(reals: Tensor, choices: Tensor) -> Tensor:
        return reals @ slopes.to(reals) + offsets.to(reals)

    # Soft evidence is a mixture of the hard cases, which exact inference answers.
    observed = np.full((math.prod(sizes), len(names)), -1)
    observed[:, soft] = list(product(*map(range, sizes)))
    found = Engine(network).run(observed)
    weights = np.exp(found.log_weight - found.log_weight.max())
    total = _mixture(weights.reshape(sizes), likelihoods)
    joint = (weights[:, None] * found.beliefs).T.reshape(-1, *sizes)
    reference = {column: _mixture(each, likelihoods) / total for column, each in enumerate(joint)}
    return Task(name=label, box=box, reference=reference, encode=encode)


def _mixture(table: Floats, likelihoods: list[list[sympy.Expr]]) -> sympy.Expr:
    """The table summed against one likelihood for each axis, in nested form."""
    if not likelihoods or not table.any():
        return sympy.Rational(float(table.max()))
    pairs = zip(likelihoods[0], table, strict=True)
    return sympy.Add(*(weight * _mixture(part, likelihoods[1:]) for weight, part in pairs))
