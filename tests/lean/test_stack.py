"""Lean's stack, rewriting, tokens and error recursion against Python's, on the same inputs."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import bpverify
from bpverify.models.message_passing.errors import ErrorRecursion
from bpverify.models.message_passing.rewriting import connectives
from tests.binary_networks import gate_table
from tests.networks import random_network

WIDTH, RANK, FIRST, SECOND = 4, 2, 3, 2


def exact(values):
    return np.vectorize(Fraction, [object])(np.asarray(values, dtype=float)).tolist()


def floats(texts):
    return np.vectorize(lambda text: float(Fraction(text)))(texts)


def as_graph(network, question):
    return {
        "question": question,
        "sizes": [len(network.sizes), len(network.factors)],
        "states": network.sizes,
        "scopes": [each.scope for each in network.factors],
        "tables": [exact(each.table.ravel()) for each in network.factors],
    }


def random_stack(seed):
    """Two different blocks and their input, in eighths."""
    draw = torch.Generator().manual_seed(seed)
    blocks = [bpverify.MessagePassing(WIDTH, RANK, FIRST, SECOND).double() for _ in range(2)]
    for weight in (each for block in blocks for each in block.parameters()):
        weight.requires_grad_(False).copy_(torch.randint(-8, 9, weight.shape, generator=draw) / 8)
    return blocks, torch.randint(-8, 9, (1, 2 + seed % 3, WIDTH), generator=draw).double() / 8


def as_stack(blocks, tokens):
    def weights(block):
        named = dict(block.state_dict())
        for name in ("query", "key", "value"):
            named[name] = named.pop(f"{name}.weight").view(2, RANK, WIDTH)
        named["output"] = named.pop("output.weight").view(WIDTH, 2, RANK).transpose(0, 1)
        return {name: exact(each) for name, each in named.items()}

    sizes = [tokens.shape[1], WIDTH, RANK, FIRST, SECOND]
    return {"sizes": sizes, "tokens": exact(tokens[0]), "blocks": [*map(weights, blocks)]}


def test_the_stacks_agree_on_random_weights_under_softmax(evaluate):
    stacks = [random_stack(seed) for seed in range(12)]
    results = evaluate([as_stack(*each) for each in stacks])
    for ((first, second), tokens), result in zip(stacks, results, strict=True):
        np.testing.assert_allclose(second(first(tokens))[0], floats(result), rtol=0, atol=1e-11)
        first.query.weight.div_(math.sqrt(RANK))  # the usual scaling is another function
        assert abs(second(first(tokens))[0].numpy() - floats(result)).max() > 1e-6


@pytest.mark.parametrize(("kind", "inputs", "degree"), [("and", 4, 4), ("or", 3, 6), ("xor", 6, 2)])
def test_the_rewriting_and_the_tokens_are_leans(evaluate, kind, inputs, degree):
    draw, builder = np.random.default_rng(inputs), bpverify.NetworkBuilder()
    names = [f"v{v}" for v in range(inputs + 2)]  # the last one has no factor
    for name in names:
        builder.variable(name)
    builder.factor(names[-2::-1], np.moveaxis(gate_table(kind, inputs), -1, 0))
    for index in range(degree):
        scope = draw.permutation([names[1], *names[2 : 2 + index % 3]]).tolist()
        table = draw.integers(1, 9, 2 ** len(scope))
        builder.factor(scope, table / table.max())
    tokens = bpverify.NetworkTokens(network := builder.build())
    case = as_graph(network, "rewriting") | {"connectives": [kind] * len(network.factors)}
    (result,) = evaluate([case | {"floor": Fraction(math.exp(tokens.log_floor(torch.float32)))}])
    assert result["scopes"] == [list(each.scope) for each in tokens.graph.factors]
    assert result["renamed"] == tokens.graph.renamed.tolist()
    assert tokens.count > 32, "so that the indices have two digits"
    np.testing.assert_allclose(tokens.encode()[0], floats(result["tokens"]), rtol=1e-7, atol=1e-12)


def test_the_exported_connectives_are_and_or_and_parity():
    for kind, connective in connectives().items():
        assert connective.fold(5).tolist() == gate_table(kind, 5).argmax(-1).ravel().tolist()


def test_the_error_recursion_is_leans_rounded_upwards(evaluate):
    cases, expected = [], []
    for seed in range(10):
        network, draw = random_network(seed), np.random.default_rng(seed)
        recursion = ErrorRecursion(len(network.sizes), network.factors)
        own, slopes = draw.random((2, len(recursion.edge_variable))) / [[50], [2]]
        settings = {"own": exact(own), "slopes": exact(slopes), "rounds": 3}
        cases.append(as_graph(network, "errors") | settings)
        errors = recursion.message_errors(own, 3, slopes)
        expected.append((errors, recursion.belief_errors(errors)))
    for (errors, beliefs), result in zip(expected, evaluate(cases), strict=True):
        assert all(map(Fraction.__le__, map(Fraction, result["messages"]), exact(errors)))
        np.testing.assert_allclose(errors, floats(result["messages"]), rtol=1e-12)
        np.testing.assert_allclose(beliefs, floats(result["beliefs"]), atol=1e-13)
