"""The lemmas of one proof, each shown by normal forms, by cases, or after a change of variables."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import ONE, ZERO, Node, Relation, call, number, variable
from bpverify.checks.derive.claims import conjunction, in_scope, theorem_text
from bpverify.checks.derive.clouds import sample
from bpverify.checks.derive.mean_value import LAWS, by_slope
from bpverify.checks.derive.order import EFFORT
from bpverify.checks.derive.problem import CaseError, ContradictionError, Domain, Effort, StuckError
from bpverify.checks.derive.prover import Prover, attempt
from bpverify.checks.derive.script import Fact
from bpverify.checks.derive.steps import Step

_LEMMA_COST, _MOST_CASES, _MOST_SLOPES = 60, 64, 2

Claims = tuple[Node, ...]
Narrator = Callable[[Prover], list[Step]]


@dataclass(frozen=True, slots=True)
class Lemma:
    """A theorem of the book, by name, with the steps that explain it."""

    name: str
    domain: Domain
    steps: tuple[Step, ...] = ()

    def at(
        self, values: Mapping[str, Node | str], ranges: Mapping[str, Fact], assumed: Sequence[Fact]
    ) -> Fact:
        """The lemma for some values, given that they are in range and meet its assumptions."""
        ordered = sorted(self.domain.variables)
        inside = [ranges[name] for name in ordered if name not in self.domain.real]
        parts = [*(values[name] for name in ordered), *inside, *assumed]
        return Fact(f"({self.name} (K := K)" + " {}" * len(parts) + ")", *parts)

    def inline(
        self, names: Mapping[str, str], ranges: Mapping[str, Fact], assumed: Sequence[Fact]
    ) -> str:
        """The same as Lean text, for use under a binder. The facts must be plain terms."""
        fact = self.at(names, ranges, assumed)
        parts = (part.template if isinstance(part, Fact) else part for part in fact.parts)
        return fact.template.format(*parts)


class Book:
    """Proves lemmas once each, within one budget, and writes out those that a theorem uses."""

    def __init__(self, name: str, *, patient: bool = True) -> None:
        """A book that is not `patient` gives up early on the search for a certificate."""
        self._share = EFFORT if patient else EFFORT // 6
        self.name = name
        self._slopes = 0
        self._texts: dict[str, str] = {}
        self._tried: dict[tuple[Domain, Claims], Lemma | StuckError] = {}
        self._effort, self._cases = Effort(4 * self._share), _MOST_CASES

    @property
    def is_spent(self) -> bool:
        """Whether a search may have stopped for want of effort."""
        return self._effort.left < 3 * self._share

    def add(
        self,
        domain: Domain,
        claims: Claims,
        proof: Fact,
        steps: Sequence[Step] = (),
        atoms: Sequence[Node] = (),
    ) -> Lemma:
        """Enter a lemma with its proof."""
        name = f"{self.name}_lemma{len(self._texts) + 1}"
        self._texts[name] = theorem_text(name, domain, claims, proof, [*atoms])
        return Lemma(name, domain, (*steps,))

    def source(self, theorem: str) -> str:
        """The source of a theorem, after that of the lemmas which it needs."""
        texts, needed = [theorem], {*re.findall(r"\w+_lemma\d+", theorem)}
        for name in reversed(self._texts):
            if name in needed:
                texts.append(self._texts[name])
                needed.update(re.findall(r"\w+_lemma\d+", texts[-1]))
        text = "\n\n".join(reversed(texts))
        complete = any(f":= {law} " in text for law in LAWS)
        return text.replace("[ExpField K]", "[ExpField K] [Complete K]") if complete else text

    def headline(self, lemma: Lemma) -> str:
        """The source of a lemma as the book's own theorem."""
        text = self._texts[lemma.name]
        return self.source(text.replace(f"theorem {lemma.name} ", f"theorem {self.name} ", 1))

    def prove(
        self,
        domain: Domain,
        claims: Claims,
        narrator: Narrator | None = None,
        replaced: tuple[str, ...] = (),
    ) -> Lemma:
        """Prove the claims. The first assumptions define the variables that are `replaced`."""
        if (key := (domain, claims)) not in self._tried:
            try:
                self._tried[key] = self._prove(domain, claims, narrator, replaced)
            except StuckError as error:
                self._tried[key] = error
            except ContradictionError:
                self._tried[key] = StuckError("one of its cases could not be ruled out")
        if isinstance(found := self._tried[key], StuckError):
            raise found
        return found

    def _prove(
        self, domain: Domain, claims: Claims, narrator: Narrator | None, replaced: tuple[str, ...]
    ) -> Lemma:
        if not self._effort.spend(_LEMMA_COST):
            raise StuckError("it needs too many lemmas")
        roots: dict[Node, int] = {}

        def work(prover: Prover) -> Lemma:
            for claim in claims:
                if "<" in claim.op and not replaced:
                    prover.forms.value(claim.args[1] - claim.args[0])
                    if any(_changes(domain, roots)):
                        raise StuckError("no certificate was found for the roots in it")
            prover.order.effort.left = self._share
            try:
                proof = conjunction([*map(prover.show, claims)])
            finally:
                self._effort.spend(self._share - prover.order.effort.left)
            atoms = [*prover.forms.atoms]
            return self.add(domain, claims, proof, narrator(prover) if narrator else (), atoms)

        try:
            try:
                return attempt(domain, work, replaced, roots)
            except CaseError:
                raise
            except StuckError:
                if not replaced and (changes := [*_changes(domain, roots)]):
                    with suppress(StuckError):
                        return self._changed(domain, claims, narrator, changes)
                if not replaced and (lemma := self._by_slope(domain, claims)):
                    return lemma
                raise
        except CaseError as error:
            cases = Relation(error.left, "<=", error.right), Relation(error.right, "<", error.left)
            self._cases -= 1
            if self._cases < 0 or {*cases} & {*domain.assumptions}:
                raise StuckError(str(error)) from None
        both = [self.prove(domain.assuming(case), claims, narrator, replaced) for case in cases]
        facts = [lemma.at(*in_scope(domain)) for lemma in both]
        proof = Fact("(le_or_gt {} {}).elim {} {}", cases[0].left, cases[0].right, *facts)
        steps = [
            Step.of("case", cases[0]),
            *both[0].steps,
            Step.of("case", cases[1]),
            *both[1].steps,
        ]
        return self.add(domain, claims, proof, steps)

    def _by_slope(self, domain: Domain, claims: Claims) -> Lemma | None:
        """The last claim by the mean value theorem, once its gap is written with no corners."""
        if claims[-1].op != "<=" or self._slopes == _MOST_SLOPES or not sample(domain).size:
            return None
        left, right = claims[-1].args
        gap = attempt(domain, lambda prover: prover.simplest(right - left))
        self._slopes += 1
        try:
            lemma = by_slope(self, domain, gap)
        finally:
            self._slopes -= 1
        if not lemma:
            return None
        scope = in_scope(domain)
        same = self.prove(domain, (call("=", right - left, gap),)).at(*scope)
        facts = [self.prove(domain, (claim,)).at(*scope) for claim in claims[:-1]]
        facts.append(Fact("le_of_gap_eq {} {}", same, lemma.at(*scope)))
        return self.add(domain, claims, conjunction(facts), lemma.steps)

    def _changed(
        self, domain: Domain, claims: Claims, narrator: Narrator | None, changes: list["_Change"]
    ) -> Lemma:
        values, ranges, assumed = in_scope(domain)
        definitions, laws = [], []
        for change in changes:
            old, new = variable(change.name), f"{change.name}′"
            values[new] = change.inverse / number(change.order)
            definitions.append(
                Relation(old, "=", change.form(number(change.order) * variable(new)))
            )
            laws.append(Fact(f"{change.law} {change.order - 1} {{}}", change.premise(self, domain)))
        real = domain.real | (values.keys() - domain.variables)
        wider = Domain(frozenset(values), real, (*definitions, *domain.assumptions))
        lemma = self.prove(wider, claims, narrator, tuple(change.name for change in changes))
        steps = [Step.of("change variables, to remove roots", *definitions), *lemma.steps]
        return self.add(domain, claims, lemma.at(values, ranges, [*laws, *assumed]), steps)


@dataclass(frozen=True, slots=True)
class _Change:
    """`name` is `form(order · u)`, where u is `inverse / order`, by a `law` of `Order.lean`."""

    name: str
    order: int
    law: str
    form: Callable[[Node], Node]
    inverse: Node

    def premise(self, book: Book, domain: Domain) -> Fact | Node:
        scope = in_scope(domain)
        if self.law == "eq_exp_scaled":
            return book.prove(domain, (call("<", ZERO, variable(self.name)),)).at(*scope)
        return variable(self.name) if self.law == "eq_scaled" else scope[1][self.name]


def _changes(domain: Domain, roots: dict[Node, int]) -> Iterator[_Change]:
    """For each variable of which a root was taken, a new one in which that is a whole power."""
    orders = {to_text(atom): order for atom, order in roots.items()}
    for name in sorted(domain.variables):
        x = variable(name)
        own, odds = orders.get(name), orders.get(f"logit({name})")
        log, rest = orders.get(f"log({name})"), orders.get(f"log(exp(logit({name})) + 1)")
        if own:
            yield _Change(name, own, "eq_scaled", lambda u: u, x)
        elif order := log or (odds and rest and max(odds, rest)):
            yield _Change(name, order, "eq_exp_scaled", lambda u: call("exp", u), call("log", x))
        elif odds:
            law = "eq_sigmoid_scaled"
            yield _Change(name, odds, law, lambda u: call("sigmoid", u), call("logit", x))
        elif rest:
            law = "eq_one_sub_exp_scaled"
            yield _Change(name, rest, law, lambda u: ONE - call("exp", u), call("log", ONE - x))
