"""A gap is not negative if it is not so at an anchor, and its slope points away from there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from bpverify.bridge.expressions.printing import lean_names
from bpverify.bridge.expressions.tree import (
    ONE,
    ZERO,
    Node,
    Relation,
    call,
    number,
    substitute,
    variable,
)
from bpverify.checks.derive.claims import as_claim, in_scope
from bpverify.checks.derive.clouds import sample
from bpverify.checks.derive.problem import CaseError, Domain, StuckError
from bpverify.checks.derive.script import Fact
from bpverify.checks.derive.steps import Step

if TYPE_CHECKING:
    from bpverify.checks.derive.lemmas import Book, Lemma

LAWS = ("le_of_deriv_nonneg", "ge_of_deriv_nonpos")
_HALF = ONE / number(2)


def by_slope(book: Book, domain: Domain, gap: Node) -> Lemma | None:
    """A lemma that `0 ≤ gap`, which is smooth. Asks for cases if the anchor's side is not known."""
    for x, anchor in _anchors(domain, gap):
        free = Domain(domain.variables, domain.real)
        free = free.assuming(*(h for h in domain.assumptions if x.name not in h.variables))
        slope = call("diff", gap, x)
        above = Relation(anchor, "<=", x), Relation(ZERO, "<=", slope), LAWS[0]
        below = Relation(x, "<=", anchor), Relation(slope, "<=", ZERO), LAWS[1]
        sides = [each for each in (above, below) if sample(domain).allows(each[0])]
        if all(
            sample(free.assuming(side)).allows(sign) for side, sign, _ in sides or (above, below)
        ):
            if not sides:
                raise CaseError(anchor, x)
            with suppress(StuckError):
                return _lemma(book, domain, free, gap, x, anchor, *sides[0])
    return None


def _anchors(domain: Domain, gap: Node) -> Iterator[tuple[Node, Node]]:
    """A variable, and a value for it at which the gap seems to vanish."""
    for name in sorted(gap.variables):
        real = name in domain.real
        others = [variable(n) for n in sorted(gap.variables - {name}) if (n in domain.real) == real]
        for anchor in (*others, *((ZERO, ONE) if real else (_HALF,))):
            if sample(domain).allows(Relation(substitute(gap, {name: anchor}), "=", ZERO)):
                yield variable(name), anchor


def _lemma(
    book: Book,
    domain: Domain,
    free: Domain,
    gap: Node,
    x: Node,
    anchor: Node,
    side: Relation,
    sign: Relation,
    law: str,
) -> Lemma:
    names, scope = lean_names(domain.variables), in_scope(domain)
    start = call("<=", ZERO, substitute(gap, {x.name: anchor}))
    kept = [scope[2][domain.assumptions.index(each)] for each in free.assumptions]
    at_anchor = book.prove(free, (start,)).at(scope[0], scope[1], kept)
    on_side = book.prove(domain, (as_claim(side),)).at(*scope)
    slopes = book.prove(free.assuming(side), (call("Differentiable", gap, x), as_claim(sign)))
    ends: list[Fact] = []
    if x.name not in domain.real:
        ends = [
            book.prove(domain, (call("Uncertain", e),)).at(*scope) for e in (side.left, side.right)
        ]
    inside = {**scope[1], x.name: Fact("inside")}
    moved = {**names, x.name: "between"}
    applied = slopes.inline(moved, inside, [*kept, Fact("low" if law == LAWS[0] else "high")])
    ranged = "have inside := uncertain_between {} {} low high; " * bool(ends)
    template = f"{law} (fun {{}} : K => {{}}) {{}} fun between low high => {ranged}{{}}"
    rise = Fact(template, x, gap, on_side, *ends, applied)
    steps = [Step.of("the gap is zero at one end, and its slope points away", side, sign)]
    proof = Fact("Std.le_trans {} {}", at_anchor, rise)
    return book.add(domain, (call("<=", ZERO, gap),), proof, steps)
