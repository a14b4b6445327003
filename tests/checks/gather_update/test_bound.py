"""The bound against brute force, box by box, at every effort."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bpverify
from bpverify.bridge.specification import shipped_specification
from bpverify.checks.bounds.branch_and_bound import Boxes, Goal, bracket
from bpverify.checks.gather_update.attention import Effort
from bpverify.checks.gather_update.engine import build_problem
from bpverify.checks.gather_update.search import LayerSearch
from bpverify.core.deadline import Deadline
from tests import layers
from tests.layers import load_subject


def problem_of(weights):
    subject = load_subject(weights)
    goal = Goal(tolerance=1, ratio=0, slack=math.inf, deadline=Deadline())
    search = LayerSearch.of(subject, goal, shipped_specification(), seed=0)
    return build_problem(subject.layer, search, goal.deadline)


@st.composite
def tiny_layers(draw, tokens=(1, 3)):
    """From nearly exact to wholly random, since only a tight bound can be caught out."""
    n, seed = draw(st.integers(*tokens)), draw(st.integers(0, 10**6))
    sharpness = draw(st.sampled_from([0.0, 2.0, 5.0, 9.0, 30.0]))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    mixed = sharpness == 30 and draw(st.booleans())
    weights = layers.mixed_head(n, dtype) if mixed else layers.one_hot(n, sharpness, dtype)
    if draw(st.booleans()):
        weights["ffn.read"][0] *= -1
        weights["ffn.read_bias"][0], weights["ffn.weight"][0] = 1, -1
    noisy = layers.perturbed(weights, draw(st.sampled_from([1e-5, 1e-3, 1e-2, 0.1, 1.0])), seed)
    scores = layers.perturbed(weights, draw(st.sampled_from([0.0, 0.03, 0.3])), seed + 1)
    return noisy | {name: scores[name] for name in ("attn.query", "attn.key")}


@settings(max_examples=25)
@given(tiny_layers())
def test_bound_is_never_below_the_worst_of_all_wirings_on_a_grid(weights):
    n = len(weights["embed.position"])
    worst = layers.numpy_errors(weights, *layers.every_input(n, {1: 501, 2: 31, 3: 4}[n])).max()
    problem = problem_of(weights)
    goal = Goal(tolerance=math.inf, ratio=3, slack=0.05, deadline=Deadline())
    assert bracket(problem, goal, 0.0).upper >= worst
    assert max(problem.bound(boxes, 0.0)[0].max() for boxes in problem.roots()) >= worst


@settings(max_examples=80)
@given(tiny_layers((2, 4)), st.sampled_from([0, 0.003, 0.1, 0.9]), st.integers(0, 999))
def test_no_point_of_a_box_is_above_its_bound(weights, width, seed):
    n, random = len(weights["embed.position"]), np.random.default_rng(seed)
    problem, count, points = problem_of(weights), 8, 400
    cases = torch.from_numpy(random.integers(n**3, size=count))
    lo = 0.05 + (0.9 - width) * random.uniform(-0.2, 1.2, (count, 3)).clip(0, 1)
    boxes = Boxes(torch.from_numpy(lo), torch.from_numpy(lo + width), cases)

    worst = []
    for corner, (token, *targets) in zip(lo, problem.tables.states(cases).tolist(), strict=True):
        beliefs = random.uniform(-1, 2, (points, n)).clip(0.05, 0.95)
        for axis, position in reversed(list(enumerate([token, *targets]))):
            beliefs[:, position] = corner[axis] + width * random.uniform(-1, 2, points).clip(0, 1)
        pointers = random.integers(n, size=(points, n, 2))
        pointers[:, token] = targets
        worst.append(layers.numpy_errors(weights, beliefs, pointers)[:, token].max())
    for effort in Effort:
        assert (problem._bound(boxes, effort)[0].numpy() >= worst).all()


@pytest.mark.parametrize("part", ["scores", "values", "read"])
def test_rounding_is_covered_where_large_terms_cancel(part):
    """Each layer is exact over the reals, so all of its error is rounding."""
    n, big = 3, 3000.1
    weights = layers.mixed_head(n) if part == "scores" else layers.one_hot(n)
    position, scratch = slice(0, n), 3 * n + 1
    if part == "scores":
        for name in ("attn.query", "attn.key"):
            weights[name] = torch.nn.functional.pad(weights[name], (0, 0, 0, 2))
        weights["attn.query"] *= 1.01
        weights["attn.query"][0, n:, 3 * n] = torch.tensor([big, -big])
        weights["attn.key"][0, n:, position] = torch.arange(n) * 13.3
    elif part == "values":
        weights["attn.value"][0, scratch, position] = big
        weights["attn.value"][1, scratch, position] = -big
    else:
        weights["ffn.read"][0, position] = big
        weights["ffn.read_bias"][0] = -big
    beliefs, pointers = layers.every_input(n, 4)
    layer = bpverify.GatherUpdate.from_tensors(weights)
    with torch.no_grad():
        output = layer(torch.from_numpy(beliefs), torch.from_numpy(pointers)).numpy()
    in_float32 = np.abs(output - layers.numpy_reference(beliefs, pointers)).max()
    assert in_float32 > 100 * layers.numpy_errors(weights, beliefs, pointers).max()
    assert in_float32 > 1e-4

    problem = problem_of(weights)
    assert problem.bound(next(problem.roots()), 0.0)[0].max() >= in_float32
