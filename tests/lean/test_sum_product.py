"""Lean's sum-product and marginals over the rationals against enumeration in Python."""

import itertools
import math
import random
from fractions import Fraction

import numpy as np
import pytest


def random_tree(seed):
    """A tree with factors of one to three variables, one to three states, and zeros."""
    rng = random.Random(seed)
    size, count, scopes = rng.randint(2, 5), 1, []
    while count < size:
        added = min(rng.randint(1, 2), size - count)
        scopes.append([rng.randrange(count), *range(count, count + added)])
        count += added
    scopes += [[rng.randrange(size)] for _ in range(rng.randint(0, 2))]
    for scope in scopes:
        rng.shuffle(scope)
    states = [rng.choice([1, 2, 2, 3, 3]) for _ in range(size)]
    possible = [rng.randrange(k) for k in states]
    tables = []
    for scope in scopes:
        shape = [states[v] for v in scope]
        table = np.reshape([rng.randint(0, 4) for _ in range(math.prod(shape))], shape)
        table[tuple(possible[v] for v in scope)] += 1  # keeps the partition function positive
        tables.append(table)
    return states, scopes, tables


def brute_force(states, scopes, tables):
    mass = [[0] * k for k in states]
    for joint in itertools.product(*map(range, states)):
        entries = (t[tuple(joint[v] for v in s)] for s, t in zip(scopes, tables, strict=True))
        weight = int(math.prod(entries))
        for variable, state in enumerate(joint):
            mass[variable][state] += weight
    return [[str(Fraction(each, sum(row))) for each in row] for row in mass]


def diameter(states, scopes, _):
    """The greatest distance between nodes of the bipartite graph, by Floyd and Warshall."""
    nodes = len(states) + len(scopes)
    distance = nodes * (1 - np.eye(nodes, dtype=int))
    for factor, scope in enumerate(scopes, len(states)):
        distance[factor, scope] = distance[scope, factor] = 1
    for via in range(nodes):
        distance = np.minimum(distance, distance[:, [via]] + distance[[via]])
    return int(distance.max())


def as_case(graph, bound):
    states, scopes, tables = graph
    return {
        "sizes": [len(states), len(scopes)],
        "states": states,
        "scopes": scopes,
        "tables": [[Fraction(int(entry), 3) for entry in table.flat] for table in tables],
        "diameter": bound,
        "rounds": math.ceil(bound / 2),
    }


@pytest.fixture(scope="module")
def trees():
    return [random_tree(seed) for seed in range(40)]


def test_beliefs_equal_brute_force_after_half_the_diameter(evaluate, trees):
    assert any((table == 0).any() and table.ndim == 3 for *_, tables in trees for table in tables)
    results = evaluate([as_case(tree, diameter(*tree)) for tree in trees])
    for tree, result in zip(trees, results, strict=True):
        exact = brute_force(*tree)
        expected = {"forest": True, "within_diameter": True, "beliefs": exact, "marginals": exact}
        assert result == expected


def test_the_theorem_needs_its_diameter(evaluate, trees):
    results = evaluate([as_case(tree, diameter(*tree) - 1) for tree in trees])
    assert not any(result["within_diameter"] for result in results)
    assert any(result["beliefs"] != result["marginals"] for result in results)


def test_a_loop_is_no_forest_and_its_beliefs_are_off(evaluate):
    link, evidence = np.array([[3, 1], [1, 3]]), np.array([1, 2])
    triangle = [2, 2, 2], [[0, 1], [1, 2], [2, 0], [0]], [link, link, link, evidence]
    (result,) = evaluate([as_case(triangle, 12)])
    assert not result["forest"]
    assert result["marginals"] == brute_force(*triangle)
    assert result["beliefs"] != result["marginals"]
