"""Points of the domain: one to show that it is not empty, and those that refute a claim."""

import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice, product

from bpverify.bridge.expressions.definitions import conditions
from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import ONE, ZERO, Node, Relation, number, variable
from bpverify.checks.derive.clouds import sample
from bpverify.checks.derive.points import Point, UndefinedError
from bpverify.checks.derive.problem import ContradictionError, Domain, StuckError
from bpverify.checks.derive.prover import attempt

_SIMPLE = [
    Fraction(n, d) for d in (2, 4, 5) for n in range(1, d) if Fraction(n, d).denominator == d
]
_SIMPLE_REAL = [Fraction(n) for n in (0, 1, -1, 2, -2, 3, 4)]
_ROUNDS = 400


@dataclass(frozen=True, slots=True)
class Refutation:
    """A point of the domain, and what goes wrong there."""

    point: Point
    cause: str
    undefined: Node | None = None


def points(
    domain: Domain, seed: int, unknowns: tuple[str, ...] = (), *, generic: bool = False
) -> Iterator[Point]:
    """Points that meet every assumption for certain, the simplest first unless `generic`.

    An equation that was solved for a variable holds by construction, and its ball must agree.
    Every other assumption, and every range, is decided by the balls alone.
    """
    solved: dict[str, Node] = {}
    built: list[Relation] = []
    if any(each.op == "=" for each in domain.assumptions):
        with suppress(StuckError):
            solved, built = attempt(
                domain,
                lambda prover: (
                    {name: prover.simplest(variable(name)) for name in prover.solved},
                    prover.used,
                ),
                unknowns,
            )
    ranges = [*_ranges(domain.variables - domain.real)]
    free = sorted(domain.variables - solved.keys())
    simple = _samples([name in domain.real for name in free], seed)
    for values in chain(() if generic else simple, _from_cloud(domain, free), simple):
        point = Point({**dict(zip(free, map(number, values), strict=True)), **solved})
        with suppress(UndefinedError):
            if all(point.sign(value * ZERO) == 0 for value in solved.values()) and all(
                each in built if (holds := point.satisfies(each)) is None else holds
                for each in (*ranges, *domain.assumptions)
            ):
                yield point


def lies_in(domain: Domain, point: Point) -> bool:
    """Whether the balls show that a point meets the ranges and the assumptions."""
    with suppress(UndefinedError):
        return all(
            map(point.satisfies, (*_ranges(domain.variables - domain.real), *domain.assumptions))
        )
    return False


def _ranges(beliefs: Iterable[str]) -> Iterator[Relation]:
    for belief in map(variable, beliefs):
        yield from (Relation(ZERO, "<", belief), Relation(belief, "<", ONE))


def _from_cloud(domain: Domain, free: list[str]) -> Iterator[tuple[Fraction, ...]]:
    """Some of the many samples in floats, which find narrower domains than the decimals do."""
    cloud = sample(domain)
    for place in range(min(cloud.size, 8) if free else 0):
        yield tuple(Fraction(f"{cloud.columns[name][place]:.6g}") for name in free)


def _samples(real: list[bool], seed: int) -> Iterator[tuple[Fraction, ...]]:
    """Decimals, so that a counterexample prints exactly: ordinary, then simple, then extreme."""
    draw = random.Random(seed)

    def decimal(is_real: bool, places: int, reach: int) -> Fraction:
        share = Fraction(draw.randrange(1, 10**places), 10**places)
        if is_real:
            return (2 * share - 1) * 5 * Fraction(10) ** draw.randint(-reach, reach)
        share /= Fraction(10) ** draw.randint(0, reach)
        return draw.choice([share, 1 - share])

    if not real:
        yield ()
        return
    for places in (1, 1, 2, 2):
        yield tuple(decimal(each, places, 0) for each in real)
    grid = product(*(_SIMPLE_REAL + _SIMPLE if each else _SIMPLE for each in real))
    yield from islice(grid, _ROUNDS // 2)
    for turn in range(_ROUNDS):
        yield tuple(decimal(each, 2 + turn % 2, turn % 3 * turn // 100) for each in real)


def refute(point: Point, expressions: list[Node], goals: tuple[Relation, ...]) -> Refutation | None:
    """What is certainly undefined or false at `point`, if anything."""
    try:
        for expression in expressions:
            point.at(expression)
    except UndefinedError as error:
        return Refutation(point, f"{to_text(error.node)} {error.cause}", error.node)
    for goal in goals:
        if point.satisfies(goal) is False:
            first, _, second = goal.typed
            left, right, gap = point.text(first), point.text(second), point.text(first - second, 3)
            return Refutation(point, f"left = {left}, right = {right}, left - right = {gap}")
    return None


def find_undefined(
    domain: Domain, expressions: list[Node], condition: Relation, seed: int
) -> Refutation | None:
    """Look for a pole or a bad logarithm where an open side condition fails."""
    boundary = domain.assuming(Relation(condition.left, "=", condition.right))
    with suppress(ContradictionError):
        for point in islice(points(boundary, seed), 20):
            if found := refute(point, expressions, ()):
                return found
    if domain.assumptions or condition.op != "!=" or condition not in conditions(*expressions):
        return None
    # The domain is a box, so a denominator that changes sign is zero or undefined on the way.
    ends: dict[int | None, Point] = {}
    for point in points(domain, seed):
        with suppress(UndefinedError):
            ends.setdefault(point.sign(condition.left), point)
        if 1 in ends and -1 in ends:
            return _bisect(ends[-1], ends[1], condition.left)
    return None


def _bisect(below: Point, above: Point, denominator: Node) -> Refutation:
    for _ in range(64):
        middle = Point(
            {
                name: number(Fraction(str(below.at((value + above.values[name]) / number(2)))))
                for name, value in below.values.items()
            }
        )
        try:
            sign = middle.sign(denominator)
        except UndefinedError:
            break
        if not sign:
            break
        below, above = (middle, above) if sign < 0 else (below, middle)
    cause = f"the denominator {to_text(denominator)} changes sign next to this point"
    return Refutation(middle, cause, denominator)
