"""Turns a normal form back into the shortest expression that we can find."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from math import prod

from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import ONE, ZERO, Node, call, number, product, signed_sum
from bpverify.checks.derive.normal_form import NormalForms
from bpverify.checks.derive.polynomials import (
    RING,
    UNITY,
    Poly,
    bounded,
    coefficients,
    degrees,
    factored,
    generator,
    slot,
    terms,
)

Reading = Callable[[int], tuple[int, Node]]
"""What a variable of the ring stands for: a sign and an expression."""


def shortest(candidates: Iterator[Node] | list[Node]) -> Node:
    """The first of the expressions with the fewest operations."""
    return min(candidates, key=lambda node: node.size)


def read_back(forms: NormalForms, top: Poly, bottom: Poly = UNITY) -> Node:
    """An expression for `top / bottom` in the user's variables."""
    if not top:
        return ZERO
    atoms = forms.atoms

    @cache
    def in_odds(index: int) -> tuple[int, Node]:
        atom = atoms[index // 2]
        if atom.op == "logit":
            return 1, atom if index % 2 else call("odds", *atom.args)
        if atom.op == "log":
            inside = forms.value(atom.args[0])
            argument = read_back(forms, inside.top)
            flipped = shortest([argument, read_back(forms, UNITY, inside.top)])
            return (1 if flipped is argument else -1), call("log", flipped)
        if atom.op != "var":
            value = forms.value(atom)
            atom = read_back(forms, value.top, value.bottom)
        return 1, atom if index % 2 else call("exp", atom)

    used = degrees(top) | degrees(bottom)
    beliefs = [i for i in used if i % 2 == 0 and atoms[i // 2].op == "logit"]
    scores = [i for i in used if i % 2 == 0 and atoms[i // 2].op == "var"]
    # log p = logit p − log(1 + odds p)
    logs = [j for j in used if j % 2 and atoms[j // 2].op == "log"]
    pairs = {
        i + 1: j
        for j, inside in ((j, forms.value(atoms[j // 2].args[0]).top) for j in logs)
        for i in degrees(inside)
        if i % 2 == 0 and inside == 1 + generator(i) and atoms[i // 2].op in ("logit", "var")
    }

    def belief(index: int) -> Node:
        atom = atoms[index // 2]
        return atom.args[0] if atom.op == "logit" else call("sigmoid", atom)

    def candidate(changed: list[int], logs: dict[int, int]) -> Node:
        n, d = top, bottom
        if logs:
            images = [*RING.gens()]
            for own, other in logs.items():
                images[slot(own)] += generator(other)
            n, d = n.compose(*images), d.compose(*images)
        for index in changed:
            n, d = _odds_to_belief(n, d, index)

        def reading(index: int) -> tuple[int, Node]:
            if index in changed:
                return 1, belief(index)
            return (1, call("log", belief(index))) if index in logs else in_odds(index)

        return _quotient(n, d, reading)

    choices = [beliefs, *([[]] if beliefs else []), *([beliefs + scores] if scores else [])]
    bases = [{}, pairs] if pairs else [{}]
    return shortest([candidate(changed, basis) for basis in bases for changed in choices])


def _odds_to_belief(top: Poly, bottom: Poly, index: int) -> tuple[Poly, Poly]:
    """Put p / (1 − p) for a variable, and let the variable stand for p."""
    p = generator(index)
    rows = [coefficients(poly, index) for poly in (top, bottom)]
    degree = max(map(len, rows)) - 1
    n, d = (
        bounded(sum((c * p**k * (1 - p) ** (degree - k) for k, c in enumerate(row)), 0 * UNITY))
        for row in rows
    )
    return n, d


def _quotient(top: Poly, bottom: Poly, reading: Reading) -> Node:
    common = top.gcd(bottom)
    top, bottom = top / common, bottom / common
    (scale, above), (divisor, below) = _factored(top, reading), _factored(bottom, reading)
    ratio = Fraction(scale, divisor)
    if not above and not below and 10**6 % ratio.denominator == 0 and ratio.denominator > 8:
        return number(ratio)
    above[:0] = [number(abs(ratio.numerator))] * (abs(ratio.numerator) > 1)
    below[:0] = [number(ratio.denominator)] * (ratio.denominator > 1)
    if ratio < 0:
        above = [-(above or [ONE])[0], *above[1:]]
    factored = product(above) / product(below) if below else product(above)
    return shortest([factored, _sum(top * bottom, reading)]) if (bottom**2).is_one() else factored


def _factored(poly: Poly, reading: Reading) -> tuple[int, list[Node]]:
    content, factors = factored(poly)
    scale, nodes = int(content), []
    for factor, k in sorted(factors, key=lambda each: (len(each[0]), each[0].degrees())):
        last, c = [*terms(factor)][-1]
        sign = (1 if c > 0 else -1) * prod(reading(index)[0] ** j for index, j in last)
        node = _sum(sign * factor, reading)
        scale *= sign**k
        nodes.append(node ** int(k) if k > 1 else node)
    sums = [i for i, node in enumerate(nodes) if node.op == "sub" and node.args[0] != ONE]
    if scale < 0 and sums and nodes[sums[0]].args[0].op not in ("add", "sub"):
        left, right = nodes[sums[0]].args
        scale, nodes[sums[0]] = -scale, right - left
    return scale, sorted(nodes, key=lambda node: (node.size, to_text(node)))


def _sum(poly: Poly, reading: Reading) -> Node:
    parts = []
    for powers, c in reversed([*terms(poly)]):
        factors = [number(abs(c))] * (abs(c) > 1)
        for index, k in reversed(powers):
            sign, node = reading(index)
            c *= sign**k
            factors.append(node**k if k > 1 else node)
        parts.append((c > 0, product(factors)))
    return signed_sum(parts)
