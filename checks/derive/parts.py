"""Proves a large statement part by part, as equivalence checking of circuits does.

Parts that agree at two points are proved equal, from the leaves up, and are then written alike.
Each step is a small lemma about any beliefs, so its polynomials stay small and free of roots.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice

import numpy as np

from bpverify.bridge.expressions.definitions import CORNERS, spell_out, unfold
from bpverify.bridge.expressions.printing import lean_names, to_lean
from bpverify.bridge.expressions.tree import ONE, ZERO, Node, Relation, call, variable, walk
from bpverify.checks.derive.claims import as_claim, as_relations, claim_text, conjunction, in_scope
from bpverify.checks.derive.clouds import sample
from bpverify.checks.derive.generalise import (
    General,
    Hypothesis,
    generalised,
    refinements,
    repeated,
)
from bpverify.checks.derive.lemmas import Book, Claims, Lemma, Narrator
from bpverify.checks.derive.points import UndefinedError
from bpverify.checks.derive.problem import Domain, StuckError
from bpverify.checks.derive.prover import differentiated
from bpverify.checks.derive.script import Fact
from bpverify.checks.derive.search import points
from bpverify.checks.derive.steps import Step, narrate

_SMALL, _SMALL_EQUATION, _TRIES = 9, 40, 2
_ARITHMETIC = ("var", "num", "add", "sub", "mul", "div", "neg")
_RATIONAL = (*_ARITHMETIC, "update", "odds", "logit", "sigmoid")
_HOLE = variable("?")

Slope = tuple[Node, Fact]


def establish(
    book: Book, domain: Domain, claims: Claims, narrator: Narrator | None = None
) -> Lemma:
    """Prove claims at one go if they are small or rational, and else part by part first."""
    routes: list[Callable[[], Lemma]] = [
        lambda: book.prove(domain, claims, narrator),
        lambda: _Parts(book, domain, claims).lemma(),
    ]
    rational = claims[-1].op == "=" and all(n.op in _RATIONAL for n in walk(*claims[-1].args))
    small = _SMALL_EQUATION if claims[-1].op == "=" else _SMALL
    if max(claim.size for claim in claims) > small and not rational:
        routes.reverse()
    try:
        return routes[0]()
    except StuckError:
        with suppress(StuckError):
            return routes[1]()
        with suppress(StuckError):
            if lemma := _over_reals(book, domain, claims, narrator):
                return lemma
        raise


def _over_reals(
    book: Book, domain: Domain, claims: Claims, narrator: Narrator | None
) -> Lemma | None:
    """An inequality that does not need the ranges. Written in odds, it has a higher degree."""
    goal, wider = claims[-1], Domain(domain.variables, domain.variables, domain.assumptions)
    plain = all(node.op in (*_ARITHMETIC, "pow") for node in walk(*goal.args))
    if not plain or "<" not in goal.op or domain.variables <= domain.real:
        return None
    if not all(map(sample(wider).allows, as_relations(goal))):
        return None
    lemma = book.prove(wider, claims, narrator)
    return book.add(domain, claims, lemma.at(*in_scope(domain)), lemma.steps)


class _Parts:
    """Facts about the parts of some claims, in the scope of one theorem."""

    def __init__(self, book: Book, domain: Domain, claims: Claims) -> None:
        self._book, self._domain, self._claims = book, domain, claims
        self._scope = in_scope(domain)
        self._names = lean_names(domain.variables) | {_HOLE.name: "hole"}
        self._points = [*islice(points(domain, 1, generic=True), 2)]
        self._steps: list[Step] = []
        self._classes: dict[tuple[str, ...], Node] = {}
        self._merged, self._kind = cache(self._merge), cache(self._find_kind)
        self._derivative, self._shown = cache(self._differentiate), cache(self._show_merged)
        self._hypotheses: list[Hypothesis] = []
        for relation, fact in zip(domain.assumptions, self._scope[2], strict=True):
            claim, same = self._with_merged_args(as_claim(relation))
            moved = Fact("{}.mp {}", same, fact) if same else fact
            self._hypotheses.append((as_relations(claim)[0], moved))

    def lemma(self) -> Lemma:
        """All the claims. The goals, which come last, are tried first."""
        facts = [*map(self.show, reversed(self._claims))][::-1]
        return self._book.add(self._domain, self._claims, conjunction(facts), self._steps)

    def show(self, claim: Node) -> Fact:
        """A proof of one claim."""
        if claim.op == "Differentiable":
            return Fact("{}.differentiable", self._derivative(call("diff", *claim.args))[1])
        merged, same = self._with_merged_args(claim)
        return Fact("{}.mpr {}", same, self._shown(merged)) if same else self._shown(merged)

    def _show_merged(self, claim: Node) -> Fact:
        x, y = claim.args[0], claim.args[-1]
        if claim.op in ("=", "<=") and x == y:
            return Fact("Eq.refl {}" if claim.op == "=" else "Std.le_refl {}", x)
        if given := [fact for h, fact in self._hypotheses if as_claim(h) == claim]:
            return given[0]
        if claim.op == "Uncertain" and (kind := self._kind(x)) and kind[0] == claim.op:
            return kind[1]
        if claim.op in ("<", "<="):
            fact = self._by_monotony(claim) or self._first(self._most_general(claim))
        else:
            fact = None if claim.op == "=" else self._first(self._over_beliefs(claim), 1)
        fact = fact or self._first(self._over_repeats(claim))
        if fact:
            return fact
        lemma = self._book.prove(self._domain, (claim,), _narrator(claim))
        self._steps += lemma.steps
        return lemma.at(*self._scope)

    def _first(self, candidates: Iterable[General], tries: int = _TRIES) -> Fact | None:
        for general in islice(candidates, tries):
            if self._is_goal(general):
                return None
            with suppress(StuckError):
                lemma = self._book.prove(general.domain, (general.claim,), _narrator(general.claim))
                if "<" in general.claim.op:
                    self._steps += general.explained(lemma.steps)
                return lemma.at(general.values, general.ranges, general.assumed)
        return None

    def _is_goal(self, general: General) -> bool:
        """An inequality in all the user's variables and assumptions, which keeps their names."""
        plain = {*general.values.values()} == {*self._scope[0].values()}
        given = {*general.assumed} == {fact for _, fact in self._hypotheses}
        return "<" in general.claim.op and plain and given

    def _is_belief(self, part: Node) -> bool:
        return bool((kind := self._kind(part)) and kind[0] == "Uncertain")

    def _over_beliefs(self, claim: Node, inside: Node | None = None) -> Iterator[General]:
        """The claim for any beliefs in place of those that it holds."""
        general = generalised(claim, lambda p: p != inside and self._is_belief(p), self._kind)
        if general.seems_true():
            yield general

    def _over_repeats(self, claim: Node) -> Iterator[General]:
        cut = repeated(claim, self._hypotheses)
        return refinements(claim, cut, self._kind, self._hypotheses)

    def _most_general(self, claim: Node) -> Iterator[General]:
        """Cut the repeated parts, and then every other part without which it still seems true."""
        for general in islice(self._over_repeats(claim), 1):
            cut = {*general.values.values()}
            for part in reversed([*walk(*claim.args)]):
                if part.variables and part not in cut and part not in claim.args:
                    wider = generalised(
                        claim, {*cut, part}.__contains__, self._kind, self._hypotheses
                    )
                    if wider.claim != general.claim and wider.seems_true():
                        general, cut = wider, {*cut, part}
            yield general

    def _by_monotony(self, claim: Node) -> Fact | None:
        """f(x, …) against f(y, …), from an inequality between each x and its y."""
        left, right = claim.args
        same = (left.op, len(left.args), left.value) == (right.op, len(right.args), right.value)
        if not same or left.op in ("var", "num", "diff"):
            return None
        cloud, wanted = sample(self._domain), []
        for x, y in zip(left.args, right.args, strict=True):
            orders = Relation(x, "<=", y), Relation(y, "<=", x)
            if x != y and (found := next(filter(cloud.allows, orders), None)):
                wanted.append(found)
        cut = {*left.args, *right.args}.__contains__
        for signs in dict.fromkeys([claim.op, "<="]):
            needed = [Relation(each.left, signs, each.right) for each in wanted]
            for known in ([], self._hypotheses):
                unproved = [*known, *((each, Fact("")) for each in needed)]
                if needed and generalised(claim, cut, self._kind, unproved).seems_true():
                    with suppress(StuckError):
                        proved = [*known, *((each, self._shown(as_claim(each))) for each in needed)]
                        if fact := self._first([generalised(claim, cut, self._kind, proved)]):
                            return fact
        return None

    def _find_kind(self, part: Node) -> tuple[str, Fact] | None:
        if part.op == "var":
            return (
                None if part.name in self._domain.real else ("Uncertain", self._scope[1][part.name])
            )
        values = sample(Domain(self._domain.variables, self._domain.real)).at(part)
        for op, fits in (("Uncertain", not np.any(values > 1)), ("Positive", True)):
            if fits and part.op != "diff" and not np.any(values < 0):
                claim = call(op, part)
                if fact := self._first(self._over_beliefs(claim, part)):
                    return op, fact
                general = generalised(claim, part.args.__contains__, self._kind)
                if general.seems_true() and (fact := self._first([general])):
                    return op, fact
        return None

    def _signature(self, part: Node) -> tuple[str, ...] | None:
        with suppress(UndefinedError):
            return tuple(point.fingerprint(part) for point in self._points) or None
        return None

    def _merge(self, part: Node) -> tuple[Node, Fact | None]:
        """The first part that is equal to this one, and a proof of that if it is another."""
        if part.op != "num" and (spelt := spell_out(part)):
            return self._merged(spelt)
        rebuilt, same = part, None
        if part.op == "diff":
            slope, rule = self._derivative(part)
            if slope != part:
                rebuilt, inner = self._merged(slope)
                same = _chain(Fact("{}.deriv_eq", rule), inner)
        elif part.variables and part.args:
            rebuilt, same = self._with_merged_args(part)
        if not (signature := self._signature(part)):
            return rebuilt, same
        first = self._classes.setdefault(signature, rebuilt)
        if first == rebuilt or not rebuilt.variables or not rebuilt.args:
            return rebuilt, same
        if not (fact := self._first(self._over_repeats(call("=", rebuilt, first)))):
            return rebuilt, same
        self._steps.append(Step.of("a lemma: these parts are equal", Relation(rebuilt, "=", first)))
        return first, _chain(same, fact)

    def _with_merged_args(self, node: Node) -> tuple[Node, Fact | None]:
        """An operation or a claim on merged operands, and a proof that it is the same."""
        args, same = [*node.args], None
        for place, arg in enumerate(node.args):
            merged, fact = self._merged(arg)
            if fact:
                args[place] = _HOLE
                write = claim_text if node.op[0] in "=!<PU" else to_lean
                context = write(node.with_args(args), self._names)
                same = _chain(same, Fact("congrArg (fun hole : K => {}) {}", context, fact))
            args[place] = merged
        return node.with_args(args), same

    def _differentiate(self, node: Node) -> Slope:
        """The chain rule, down to parts that equal the body of a derivative in the claims."""
        body, by = node.args
        twins = self._opaque_bodies(by)

        def stop(part: Node) -> Slope | None:
            if not (twin := twins.get(self._signature(part))):
                return None
            found = self._slope(twin, by, None)
            if twin == part:
                return found
            free = Domain(self._domain.variables, self._domain.real)
            same = establish(self._book, free, (call("=", part, twin),))
            applied = same.inline(self._names, self._scope[1], ())
            name, inside = self._names[by.name], self._scope[1][by.name].template
            real = by.name in self._domain.real
            head, bound = (
                ("of_real", name) if real else (f"of_uncertain {inside}", f"{name} {inside}")
            )
            template = "HasDeriv.{} (g := fun {} : K => {}) (p := {}) fun {} => {}"
            return found[0], Fact(template, head, name, part, found[1], bound, applied)

        return self._slope(body, by, stop)

    def _opaque_bodies(self, by: Node) -> dict[tuple[str, ...] | None, Node]:
        """The bodies whose slope is left as `diff`. A body that holds one of these is not one."""
        bodies = [n.args[0] for n in walk(*self._claims[-1:]) if n.op == "diff" and n.args[1] == by]
        twins = {self._signature(each): each for each in reversed(bodies)}
        twins.pop(None, None)
        held: set[tuple[str, ...] | None] = set()
        for own, body in [(self._signature(each), each) for each in bodies]:
            inner = {*map(self._signature, walk(*body.args))} & twins.keys() - {own}
            if inner and own not in held:
                held |= inner
                twins.pop(own, None)
        return twins

    def _slope(self, body: Node, by: Node, stop: Callable[[Node], Slope | None] | None) -> Slope:
        """Without `stop`, only that the derivative exists: each part's slope is left as `diff`."""
        written = {*walk(body)}

        @cache
        def rule(part: Node) -> Slope:
            if by.name not in part.variables:
                return ZERO, Fact("HasDeriv.const {} {}", part, by)
            if part == by:
                return ONE, Fact("HasDeriv.id {}", by)
            if stop and (found := stop(part)):
                return found
            if part.op in (*CORNERS, "diff"):
                raise StuckError("a derivative of a corner or of a derivative was not split up")
            meaning = unfold(part)
            slope, fact = rule(meaning) if meaning else differentiated(part, rule, self.show)
            if stop or part not in written:
                return slope, fact
            named = Fact("HasDeriv.named (fun {} : K => {}) {}", by, part, fact)
            return call("diff", part, by), named

        return rule(body)


def _narrator(claim: Node) -> Narrator | None:
    return partial(narrate, goals=as_relations(claim)) if "<" in claim.op else None


def _chain(first: Fact | None, second: Fact | None) -> Fact | None:
    return Fact("{}.trans {}", first, second) if first and second else first or second
