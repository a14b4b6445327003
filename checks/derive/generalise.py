"""A claim with variables in place of some of its parts, which makes a smaller lemma."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import ZERO, Node, Relation, rewrite, variable, walk
from bpverify.checks.derive.claims import as_relations
from bpverify.checks.derive.clouds import sample
from bpverify.checks.derive.problem import Domain, sides
from bpverify.checks.derive.script import Fact
from bpverify.checks.derive.steps import Step

_MOST_OPENED = 16

Hypothesis = tuple[Relation, Fact]
Kind = Callable[[Node], tuple[str, Fact] | None]
"""Uncertain or Positive, with its proof, where a part is known to be either."""


@dataclass(frozen=True, slots=True)
class General:
    """A claim over new variables, and what gives the original claim back."""

    domain: Domain
    claim: Node
    values: dict[str, Node]
    ranges: dict[str, Fact]
    assumed: list[Fact]

    def seems_true(self) -> bool:
        """Whether the claim holds at the samples."""
        return all(map(sample(self.domain).allows, as_relations(self.claim)))

    def explained(self, steps: Sequence[Step]) -> list[Step]:
        """The lemma as steps: what its variables stand for, its claim, and its own steps."""
        named = [Relation(variable(u), "=", v) for u, v in self.values.items() if u != v.name]
        given = ", ".join(map(to_text, self.domain.assumptions))
        return [
            *[Step.of("name some parts", *named)] * bool(named),
            Step.of("a lemma" + f", given {given}" * bool(given), *as_relations(self.claim)),
            *(step for step in steps if step.rule != "to show"),
        ]


def generalised(
    claim: Node, cut: Callable[[Node], bool], kind: Kind, hypotheses: Sequence[Hypothesis] = ()
) -> General:
    """Put a variable for each outermost part that `cut` picks. Unrelated hypotheses are dropped."""
    new: dict[Node, Node] = {}

    def name(part: Node) -> Node:
        return new.setdefault(part, variable(f"u{len(new)}"))

    def replace(part: Node) -> Node:
        if part.op == "var" or (part.variables and cut(part)):
            return name(part)
        if part.op == "diff":
            return rewrite(part, lambda inner: name(inner) if inner.op == "var" else None)
        return part.with_args(map(replace, part.args))

    general = claim.with_args(map(replace, claim.args))
    pending, kept = [*hypotheses], []
    while related := [h for h in pending if new.keys() & {*walk(h[0].left, h[0].right)}]:
        kept += [(relation.mapped(replace), fact) for relation, fact in related]
        pending = [h for h in pending if h not in related]
    kinds = {u: found for part, u in new.items() if (found := kind(part))}
    ranges = {u.name: fact for u, (op, fact) in kinds.items() if op == "Uncertain"}
    kept[:0] = [(Relation(ZERO, "<", u), f) for u, (op, f) in kinds.items() if op == "Positive"]
    values = {u.name: part for part, u in new.items()}
    domain = Domain(frozenset(values), frozenset(values.keys() - ranges), tuple(h[0] for h in kept))
    return General(domain, general, values, ranges, [fact for _, fact in kept])


def repeated(claim: Node, hypotheses: Sequence[Hypothesis]) -> Callable[[Node], bool]:
    """Picks the parts that stand in more than one place."""
    roots = [*claim.args, *sides(tuple(relation for relation, _ in hypotheses))]
    counts = Counter(roots)
    for part in reversed([*walk(*roots)]):
        for arg in part.args:
            counts[arg] += counts[part]
    return lambda part: counts[part] > 1


def refinements(
    claim: Node, cut: Callable[[Node], bool], kind: Kind, hypotheses: Sequence[Hypothesis] = ()
) -> Iterator[General]:
    """The generalisations that seem true, as more and more of the parts are opened again."""
    opened: set[Node] = set()

    def without(*more: Node) -> General:
        return generalised(claim, lambda p: cut(p) and p not in {*opened, *more}, kind, hypotheses)

    for _ in range(_MOST_OPENED):
        if (general := without()).seems_true():
            yield general
        if not (parts := [part for part in general.values.values() if part.args]):
            return
        others = {*general.values.values()}
        parts.sort(key=lambda part: (not others & {*walk(*part.args)}, -part.size))
        opened.add(next((part for part in parts if without(part).seems_true()), parts[0]))
