"""The search for a point at which an inequality fails, by little or only by equality."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice

import numpy as np

from bpverify.bridge.expressions.tree import ZERO, Node, Relation, number, variable, walk
from bpverify.checks.derive.claims import as_claim
from bpverify.checks.derive.clouds import Cloud, Floats, sample
from bpverify.checks.derive.generalise import generalised, repeated
from bpverify.checks.derive.points import Point
from bpverify.checks.derive.polynomials import factored
from bpverify.checks.derive.problem import ContradictionError, Domain, StuckError
from bpverify.checks.derive.prover import Prover, attempt
from bpverify.checks.derive.readback import read_back
from bpverify.checks.derive.search import Refutation, lies_in, points, refute

_HALF = number(Fraction(1, 2))
_REACHES = (3, 12, 34)
_GENERATIONS, _MOST_TIES = 120, 6


def sampled(domain: Domain, goal: Relation) -> Iterator[Point]:
    """The point of no evidence, and the worst of the samples if the goal seems to fail there."""
    neutral = {name: ZERO if name in domain.real else _HALF for name in domain.variables}
    if lies_in(domain, Point(neutral)):
        yield Point(neutral)
    cloud = sample(domain)
    margin = np.nan_to_num(cloud.margin(goal), nan=-1e-7)
    for place in np.argsort(margin)[:3]:
        if margin[place] < 0:
            yield from _rounded(domain, {n: column[place] for n, column in cloud.columns.items()})


def descended(domain: Domain, goal: Relation, seed: int) -> Iterator[Point]:
    """Points near the least margin that differential evolution finds, in ever wider boxes."""
    from scipy.optimize import differential_evolution

    def margin(scores: Floats) -> Floats:
        cloud = Cloud.of_scores(domain, scores.reshape(len(domain.variables), -1))
        found = np.nan_to_num(cloud.margin(goal), nan=2)
        for each in domain.assumptions:
            slack = np.nan_to_num(cloud.margin(each), nan=-1)
            found = np.where(slack < 0, np.maximum(found, 2) - slack, found)
        return found

    for reach in _REACHES if domain.variables else ():
        best = differential_evolution(
            margin,
            [(-reach, reach)] * len(domain.variables),
            maxiter=_GENERATIONS,
            tol=0,
            seed=seed % 2**32,
            polish=False,
            updating="deferred",
            vectorized=True,
        )
        columns = Cloud.of_scores(domain, best.x[:, None]).columns
        yield from _rounded(domain, {name: column[0] for name, column in columns.items()})


def _rounded(domain: Domain, values: dict[str, float]) -> Iterator[Point]:
    """Exact points of the domain near some floats, the simplest first."""
    for places in (1, 2, 3, 5, 8, 12, 16, 20):
        decimals = {name: round(Fraction(value), places) for name, value in values.items()}
        point = Point({name: number(value) for name, value in decimals.items()})
        if lies_in(domain, point):
            yield point
    for largest in (10, 1000):
        ratios = {name: Fraction(v).limit_denominator(largest) for name, v in values.items()}
        point = Point({name: _ratio(value) for name, value in ratios.items()})
        if lies_in(domain, point):
            yield point


def _ratio(value: Fraction) -> Node:
    return number(value.numerator) / number(value.denominator)


def level_parts(domain: Domain, goal: Relation, seed: int) -> Iterator[Point]:
    """Points at which each repeated part carries no evidence: it is 1/2 if a belief, or else 0."""
    claim, cloud = as_claim(goal), sample(domain)
    outermost = generalised(claim, repeated(claim, ()), lambda part: None).values.values()
    for part in (each for each in outermost if each.args and goal.op != "<="):
        level = _HALF if np.all(np.abs(cloud.at(part) - 0.5) <= 0.5) else ZERO
        narrower = domain.assuming(Relation(part, "=", level))
        with suppress(ContradictionError):
            domain = narrower if next(points(narrower, seed), None) else domain
    yield from islice(points(domain, seed), 4)
    for name in sorted(domain.variables) if goal.op != "<=" else ():
        narrower = domain.assuming(
            Relation(variable(name), "=", ZERO if name in domain.real else _HALF)
        )
        with suppress(ContradictionError):
            if point := next(points(narrower, seed), None):
                domain = narrower
                yield point


def on_boundaries(domain: Domain, goal: Relation, seed: int) -> Iterator[Point]:
    """Points where a factor of the gap is zero, or where an assumption or two parts are level."""

    def factors(prover: Prover) -> list[Node]:
        found = factored(prover.forms.value(goal.right - goal.left).top)[1]
        return [read_back(prover.forms, f) for f, _ in found if not prover.forms.signs.sign(f)]

    levels = [Relation(h.left, "=", h.right) for h in domain.assumptions if h.op == "<="]
    with suppress(StuckError):
        levels += [Relation(factor, "=", ZERO) for factor in attempt(domain, factors)]
    for node in walk(goal.left, goal.right):
        if node.op in ("abs", "min", "max"):
            levels.append(Relation(node.args[0], "=", node.args[1] if node.args[1:] else ZERO))
    for level in levels[:12]:
        with suppress(ContradictionError):
            yield from islice(points(domain.assuming(level), seed), 3)


def first_failure(
    candidates: Iterator[Point],
    domain: Domain,
    expressions: list[Node],
    goals: tuple[Relation, ...],
) -> Refutation | None:
    """The first point at which a goal fails for certain.

    No ball shows that two irrational sides are equal. Their exact normal forms at the point do.
    """
    ties = _MOST_TIES
    for point in candidates:
        if found := refute(point, expressions, goals):
            return found
        for goal in goals:
            if ties and goal.op in ("<", "!=") and point.is_level(goal):
                ties -= 1
                if _are_equal(domain, point, goal):
                    return Refutation(point, f"left = right = {point.text(goal.left)}, exactly")
    return None


def _are_equal(domain: Domain, point: Point, goal: Relation) -> bool:
    fixed = tuple(Relation(variable(name), "=", value) for name, value in point.values.items())
    level = as_claim(Relation(goal.left, "=", goal.right))
    with suppress(StuckError, ContradictionError):
        there = Domain(domain.variables, domain.real, fixed)
        return bool(attempt(there, lambda prover: prover.show(level), (*point.values,)))
    return False
