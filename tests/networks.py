"""Random small networks, and answers by brute force that share no code with the product."""

import itertools
import math

import numpy as np

import bpverify

RAIN = """
network garden {}
variable Rain { type discrete [ 2 ] { yes, no }; }
variable Hose { type discrete [ 3 ] { None, NA, TRUE }; }
variable Wet { type discrete [ 2 ] { yes, no }; }
probability ( Rain ) { table 0.2, 0.8; }
probability ( Hose | Rain ) { (yes) 0.7, 0.2, 0.1; (no) 0.3, 0.3, 0.4; }
probability ( Wet | Rain, Hose ) {
  (yes, None) 0.8, 0.2; (yes, NA) 0.9, 0.1; (yes, TRUE) 1, 0;
  (no, None) 0, 1; (no, NA) 0.5, 0.5; (no, TRUE) 0.6, 0.4;
}
"""


def write(folder, text=RAIN, name="rain.bif"):
    (path := folder / name).write_text(text, encoding="utf-8")
    return path


def random_network(seed, *, tree=False, zeros=0.25, spread=1.0):
    """A factor graph of up to 6 variables in which the all-zero assignment is possible."""
    draw, builder = np.random.default_rng(seed), bpverify.NetworkBuilder()
    sizes = draw.integers(1, 4, draw.integers(1, 7))
    for v, size in enumerate(sizes):
        builder.variable(f"v{v}", map(str, range(size)))
    if tree:
        scopes = [[0], *([draw.integers(v), v] for v in range(1, len(sizes)))]
    else:
        scopes = [draw.permutation(len(sizes))[: draw.integers(4)] for _ in range(7)]
    for scope in scopes:
        count = math.prod(sizes[v] for v in scope)
        table = draw.uniform(0.1, 2, count) ** spread
        table[1:] *= draw.random(count - 1) >= zeros
        builder.factor([f"v{v}" for v in scope], table)
    return builder.build()


def random_cases(network, seed, count=4):
    draw = np.random.default_rng(seed)
    sizes = np.array(network.sizes)
    shape = (count, len(sizes))
    return np.where(draw.random(shape) < 0.3, draw.integers(sizes, size=shape), -1)


def brute_force(network, observed):
    """The posteriors in one row, and the log of the total weight, from every assignment."""
    rows = [
        row
        for row in itertools.product(*map(range, network.sizes))
        if all(seen in (-1, state) for seen, state in zip(observed, row, strict=False))
    ]
    with np.errstate(divide="ignore"):
        logs = sum(
            np.log([each.table[tuple(row[v] for v in each.scope)] for row in rows])
            for each in network.factors
        )
    if (total := np.logaddexp.reduce(logs)) == -np.inf:
        return None, total
    named = zip(np.array(rows).T, network.states.values(), strict=False)
    weights = np.exp(logs - total)
    return np.concatenate([np.bincount(s, weights, len(names)) for s, names in named]), total
