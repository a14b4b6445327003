"""A polynomial as a positive combination of squares and of products of assumptions.

A linear program in floats picks the terms, and their weights are then solved for exactly.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations, combinations_with_replacement, islice
from math import gcd

import numpy as np
from flint import fmpq, fmpq_mat

from bpverify.checks.derive.polynomials import UNITY, Poly, degrees, monomial, terms
from bpverify.checks.derive.problem import Effort
from bpverify.checks.derive.signed import Signed

_MOST_TERMS, _MOST_COLUMNS, _MOST_SQUARES, _MOST_PRODUCTS = 250, 4000, 400, 120
_MOST_SHIFTS = 40_000

Exponents = tuple[int, ...]
Table = dict[Exponents, int]


def combination(target: Poly, known: Sequence[Signed], strict: bool) -> Signed | None:
    """A proof that `target` is not negative, or is positive if `strict`."""
    used = sorted(degrees(target))
    if len(target) > _MOST_TERMS:
        return None

    def table(poly: Poly) -> Table:
        return {tuple(dict(m).get(i, 0) for i in used): c for m, c in terms(poly)}

    def power(exponents: Exponents) -> Poly:
        return monomial([*zip(used, exponents, strict=True)])

    wanted = table(target)
    known = [each for each in known if degrees(each.poly).keys() <= {*used}]
    known = [each for each in known if len(each.poly) <= _MOST_TERMS // 4]
    products = (p for k in (1, 2, 3, 4) for p in combinations_with_replacement(known, k))
    parts = [Signed.evident(UNITY)]
    fitting = (p for p in islice(products, 10 * _MOST_PRODUCTS) if _fits(p, target))
    parts += [reduce(Signed.__mul__, each) for each in islice(fitting, _MOST_PRODUCTS)]
    squares = dict.fromkeys(_binomials(wanted))
    for c, m, d, n in islice(squares, _MOST_SQUARES):
        square = Signed.square(c * power(m) + d * power(n))
        parts += [square, *(square * each for each in known[:3])]
    highest = [max(column) for column in zip(*wanted, strict=True)]
    columns: list[tuple[Signed, Exponents, Table]] = []
    work = Effort(_MOST_SHIFTS)
    for part in parts:
        if not work.spend(len(part.poly) * len(wanted)):
            break
        own = table(part.poly)
        room = [h - max(column) for h, column in zip(highest, zip(*own, strict=True), strict=True)]
        shifts = (
            {tuple(map(int.__sub__, m, n)) for m in wanted for n in own} if min(room) >= 0 else ()
        )
        for shift in sorted(shifts):
            if all(
                0 <= k <= r and not k * i % 2 for k, r, i in zip(shift, room, used, strict=True)
            ):
                moved = {tuple(map(int.__add__, m, shift)): c for m, c in own.items()}
                columns.append((part, shift, moved))
        if len(columns) > _MOST_COLUMNS:
            break
    gains = [strict and p.strict and Signed.evident(power(s)).strict for p, s, _ in columns]
    if not (weights := _weights([each[2] for each in columns], wanted, gains)):
        return None
    scale = reduce(
        lambda common, w: common * int(w.q) // gcd(common, int(w.q)), weights.values(), 1
    )
    multipliers: dict[Signed, Poly] = {}
    for place, weight in weights.items():
        part, shift, _ = columns[place]
        multipliers[part] = multipliers.get(part, 0 * UNITY) + (weight * scale).p * power(shift)
    total = reduce(Signed.__add__, (p * Signed.evident(m) for p, m in multipliers.items()))
    return total.over(Signed.evident(scale * UNITY)) if total.strict or not strict else None


def _fits(factors: Sequence[Signed], target: Poly) -> bool:
    return bool(sum(each.poly.total_degree() for each in factors) <= target.total_degree())


def _binomials(target: Table) -> Iterator[tuple[int, Exponents, int, Exponents]]:
    """Squares of c·m + d·n that, times a monomial, have terms in common with the target."""
    positive = [m for m, c in target.items() if c > 0]
    for first, second in combinations(positive, 2):
        step = [*map(int.__sub__, first, second)]
        size = gcd(*step)
        for k in {1, size // 2} - {0}:
            m = tuple(max(each, 0) // size * k for each in step)
            n = tuple(max(-each, 0) // size * k for each in step)
            middle = target.get(tuple(f - i + j for f, i, j in zip(first, m, n, strict=True)), 0)
            if size > 1 or middle:
                yield 1, m, -1, n
            for c, d in ((2 * target[first], middle), (middle, 2 * target[second])) * bool(middle):
                yield c // gcd(c, d), m, d // gcd(c, d), n


def _weights(columns: list[Table], target: Table, gains: list[bool]) -> dict[int, fmpq] | None:
    """Exact positive weights of some columns that add up to the target."""
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    rows = {key: row for row, key in enumerate(sorted(set(target).union(*columns)))}
    sizes = [max(map(abs, column.values())) for column in (*columns, target)]
    entries = [(c / sizes[j], rows[m], j) for j, col in enumerate(columns) for m, c in col.items()]
    if not entries:
        return None
    values, *places = zip(*entries, strict=True)
    matrix = coo_array((values, places), shape=(len(rows), len(columns)))
    wanted = [target.get(key, 0) / sizes[-1] for key in rows]
    found = linprog(-np.array(gains, float), A_eq=matrix, b_eq=wanted, method="highs-ds")
    if not found.success:
        return None
    chosen = [int(j) for j in np.flatnonzero(found.x > 1e-13)]
    system = [[*(columns[j].get(key, 0) for j in chosen), target.get(key, 0)] for key in rows]
    solved, rank = fmpq_mat(system).rref()
    pivots = [next(j for j in range(len(chosen) + 1) if solved[i, j]) for i in range(rank)]
    exact = [solved[i, len(chosen)] for i in range(rank)]
    if len(chosen) in pivots or any(weight < 0 for weight in exact):
        return None
    return {chosen[j]: weight for j, weight in zip(pivots, exact, strict=True) if weight}
