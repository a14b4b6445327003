"""Binary networks for the transformer: random trees, loops and gates."""

import itertools
import math

import numpy as np

import bpverify

GATES = {"and": all, "or": any, "xor": lambda inputs: sum(inputs) % 2}


def gate_table(kind, inputs, noise=0.0):
    """[input, ..., output], where the output is wrong with probability `noise`."""
    true = np.array([GATES[kind](row) for row in itertools.product((0, 1), repeat=inputs)], float)
    true = abs(true - noise)
    return np.stack([1 - true, true], 1).reshape((2,) * (inputs + 1))


def from_scopes(variables, scopes, draw, low=0.05):
    builder = bpverify.NetworkBuilder()
    for v in range(variables):
        builder.variable(f"v{v}")
    for scope in scopes:
        builder.factor([f"v{v}" for v in scope], draw.uniform(low, 1, 2 ** len(scope)))
    return builder.build()


def random_tree(variables, seed):
    """Evidence on every variable. The seed also picks the shape: bushy, deep, or with hubs."""
    draw, ends = np.random.default_rng(seed), [0]
    for v in range(1, variables):
        parents = draw.integers(v), draw.integers(max(0, v - 20), v), draw.choice(ends)
        ends += [v, parents[seed % 3]]
    pairs = np.reshape(ends[1:], (-1, 2))
    return from_scopes(variables, [*pairs, *np.arange(variables)[:, None]], draw)


def ring(variables, seed, low=0.05):
    """A loop with evidence on every variable, which the block takes as it is."""
    pairs = [(v, (v + 1) % variables) for v in range(variables)]
    scopes = [*pairs, *np.arange(variables)[:, None]]
    return from_scopes(variables, scopes, np.random.default_rng(seed), low)


def gate_network(arity, seed):
    """An AND, an OR and a parity, each of `arity` inputs, whose outputs feed a noisy parity."""
    draw, builder = np.random.default_rng(seed), bpverify.NetworkBuilder()
    ranges = {"and": (0.7, 0.98), "or": (0.02, 0.3), "xor": (0.02, 0.2)}
    for kind, (low, high) in ranges.items():
        inputs = [f"{kind}{i}" for i in range(arity)]
        for name in inputs:
            builder.prior(name, draw.uniform(low, high))
        builder.variable(kind).conditional(kind, inputs, gate_table(kind, arity))
    return builder.variable("top").conditional("top", [*ranges], gate_table("xor", 3, 0.1)).build()


def mixed_forest(seed):
    """Up to 10 variables, with hubs, zeros, three-way tables, gates in any order, and constants."""
    draw, builder, count = np.random.default_rng(seed), bpverify.NetworkBuilder(), 1
    builder.variable("v0").factor([], 3.0)
    while count < 7:
        added = draw.integers(5)
        scope = [draw.integers(min(count, 2)), *range(count, count + added)]
        for v in scope[1:]:
            builder.variable(f"v{v}")
        count, shape = count + added, (2,) * len(scope)
        if added > 2:
            table = gate_table(draw.choice([*GATES]), added, draw.choice([0, 0.2]))
            table = table.transpose(draw.permutation(len(scope)))
        else:
            table = draw.uniform(0.1, 2, math.prod(shape))
            table[1:] *= draw.random(len(table) - 1) > 0.2
        builder.factor([f"v{v}" for v in draw.permutation(scope)], table.reshape(shape))
    return builder.variable(f"v{count}").build()


def write_uai(network, path):
    """Its tables as a Markov network, with every digit."""
    factors = network.factors
    lines = ["MARKOV", len(network.sizes), " ".join(map(str, network.sizes)), len(factors)]
    lines += [" ".join(map(str, [len(each.scope), *each.scope])) for each in factors]
    lines += [
        " ".join(map(str, [each.table.size, *each.table.ravel().tolist()])) for each in factors
    ]
    path.write_text("".join(f"{line}\n" for line in lines))
    return path
