"""A theorem about lists: each fold is a variable of a scalar lemma, and the rest is induction."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bpverify.bridge.expressions.definitions import spell_out
from bpverify.bridge.expressions.printing import lean_names, to_lean, to_text
from bpverify.bridge.expressions.tree import (
    DOTS,
    ONE,
    ZERO,
    Node,
    Relation,
    call,
    rewrite,
    substitute,
    variable,
)
from bpverify.checks.derive.claims import (
    as_relations,
    binders,
    claim_text,
    side_conditions,
    with_conditions,
)
from bpverify.checks.derive.clouds import sample
from bpverify.checks.derive.lemmas import Book
from bpverify.checks.derive.lists import Fold, Folded
from bpverify.checks.derive.parts import establish
from bpverify.checks.derive.problem import Domain, StuckError
from bpverify.checks.derive.script import Fact
from bpverify.checks.derive.steps import Step

_LEAN_FOLDS = {"update": "pooled", "sum": "sum", "prod": "prod"}


@dataclass(frozen=True, slots=True)
class _Known:
    """Proofs, as Lean text, that variables are beliefs and that relations hold."""

    ranges: dict[str, str]
    relations: tuple[tuple[Relation, str], ...]

    def assuming(self, *more: tuple[Relation, str]) -> "_Known":
        return _Known(self.ranges, self.relations + more)


class Induction:
    """Writes the theorem for a statement with folds."""

    def __init__(self, book: Book, statement: Folded) -> None:
        self.steps: list[Step] = []
        self._book, self._statement = book, statement
        self._folds = dict(statement.folds)
        self._plain = lean_names(statement.scalars | {*statement.sources})
        self._names = dict(self._plain)
        for source in filter(lambda name: name.endswith(DOTS), statement.sources):
            self._names[source] = f"member_{self._plain[source]}"
        for fold in statement.folds.values():
            for each in (fold, replace(fold, order="")):
                self._folds[each.variable.name] = each
                self._names[each.variable.name] = self._term(each)
        self._scalars = Domain(statement.scalars, statement.domain.real)

    def theorem(self) -> str:
        """The Lean source: every term is defined, and so are the goals, and they hold."""
        statement, names = self._statement, self._names
        assumed = [(each, f"assumption{n}") for n, each in enumerate(statement.assumptions, 1)]
        beliefs = statement.scalars - statement.domain.real
        given = _Known({name: f"range_{names[name]}" for name in beliefs}, tuple(assumed))
        proofs = {}
        for fold in dict.fromkeys(replace(each, order="") for each in self._folds.values()):
            for claim in _conditions(fold):
                text = f"(∀ {names[fold.source] if _is_list(fold) else '_'} ∈ {self._items(fold)}, "
                proofs[f"{text}{claim_text(claim, names)})"] = self._for_all(fold, claim, given)
        known = self._with_folds(given)
        for claim in with_conditions(statement.goals):
            proofs[claim_text(claim, names)] = self._in_order(claim, known)
        arguments = binders(self._scalars, names)
        for source in statement.sources:
            arguments += self._binders(source)
        arguments += [f"({label} : {to_lean(each, names)})" for each, label in assumed]
        terms = ",\n    ".join(proofs.values())
        lines = [
            *(f"-- {to_text(goal)}" for goal in statement.goals),
            *(f"-- {new} is {old}" for old, new in self._plain.items() if new != old),
            f"theorem {self._book.name} {{K : Type}} [ExpField K] {' '.join(arguments)} :",
            "    " + " ∧\n    ".join(proofs) + " :=",
            f"  ⟨{terms}⟩" if len(proofs) > 1 else f"  {terms}",
        ]
        return self._book.source("\n".join(lines))

    def _items(self, fold: Fold) -> str:
        name = self._plain[fold.source]
        if not _is_list(fold):
            return f"(List.replicate {name} ())"
        return {"": name, "reverse": f"{name}.reverse", "shuffle": f"shuffled_{name}"}[fold.order]

    def _function(self, fold: Fold) -> str:
        bound = f"{self._names[fold.source]} : K" if _is_list(fold) else "_ : Unit"
        return f"(fun {bound} => {to_lean(fold.body, self._names)})"

    def _term(self, fold: Fold) -> str:
        if fold.variable.name == fold.source:
            return f"(count {self._plain[fold.source]} : K)"
        return f"({_LEAN_FOLDS[fold.op]} {self._items(fold)} {self._function(fold)})"

    def _binders(self, source: str) -> list[str]:
        name, member = self._plain[source], self._names[source]
        if not source.endswith(DOTS):
            return [f"({name} : Nat)"]
        each = [f"Uncertain {member}"] * (source not in self._statement.domain.real)
        each += [
            to_lean(h, self._names) for h in self._statement.assumed_of(source, variable(source))
        ]
        found = [f"({name} : List K)"]
        found.append(f"(each_{name} : ∀ {member} ∈ {name}, {' ∧ '.join([*each, 'True'])})")
        if any((f.source, f.order) == (source, "shuffle") for f in self._folds.values()):
            found.append(f"(shuffled_{name} : List K) (order_{name} : shuffled_{name}.Perm {name})")
        return found

    def _with_member(self, source: str, proof: str, known: _Known) -> _Known:
        """Add what `proof`, an instance of the list's hypothesis, says of one member."""
        if not source.endswith(DOTS):
            return known
        if source not in self._statement.domain.real:
            known, proof = (
                _Known({**known.ranges, source: f"{proof}.1"}, known.relations),
                f"{proof}.2",
            )
        for relation in self._statement.assumed_of(source, variable(source)):
            known, proof = known.assuming((relation, f"{proof}.1")), f"{proof}.2"
        return known

    def _for_all(self, fold: Fold, claim: Node, known: _Known) -> str:
        """A proof that every term of a fold meets a claim."""
        member = self._names[fold.source] if _is_list(fold) else "_"
        plain = tuple(h for h in known.relations if not h[0].variables & self._folds.keys())
        each = f"(each_{self._plain[fold.source]} _ inside)"
        known = self._with_member(fold.source, each, _Known(known.ranges, plain))
        return f"(fun {member} inside => {self._directly(claim, known)})"

    def _with_folds(self, given: _Known) -> _Known:
        """Add the bounds that each fold has from those of its terms."""
        ranges, bounds = dict(given.ranges), []
        for name, fold in self._folds.items():
            if fold.order:
                continue
            u, over = variable(name), f"(l := {self._items(fold)}) (f := {self._function(fold)})"
            if fold.op == "update":
                each = self._for_all(fold, call("Uncertain", fold.body), given)
                ranges[name] = f"(pooled_uncertain {over} {each})"
            for relation, law, claim in {
                "sum": [(Relation(ZERO, "<=", u), "sum_nonneg", call("<=", ZERO, fold.body))],
                "prod": [
                    (Relation(ZERO, "<", u), "prod_pos", call("Positive", fold.body)),
                    (Relation(u, "<=", ONE), "prod_le_one", call("Uncertain", fold.body)),
                ],
            }.get(fold.op, []):
                with suppress(StuckError):
                    bounds.append((relation, f"({law} {over} {self._for_all(fold, claim, given)})"))
        relations = [h for h in given.relations if not any(self._moved(n) for n in h[0].variables)]
        return _Known(ranges, (*bounds, *relations))

    def _moved(self, name: str) -> bool:
        return name in self._folds and bool(self._folds[name].order)

    def _in_order(self, claim: Node, known: _Known) -> str:
        """First put each reordered list back in its own order."""
        if not (name := next(filter(self._moved, sorted(claim.variables)), None)):
            return self._by_induction(claim, known, self._statement.sources)
        fold = self._folds[name]
        plain, own = replace(fold, order=""), self._plain[fold.source]
        order = f"order_{own}" if fold.order == "shuffle" else f"(List.reverse_perm {own})"
        same = f"{fold.op}_reordered {self._function(fold)} {order}"
        if fold.op == "update":
            each = self._for_all(plain, call("Uncertain", fold.body), known)
            same = f"pooled_perm (f := {self._function(fold)}) {order} {each}"
        step = Step.of("order does not matter", Relation(variable(name), "=", plain.variable))
        self.steps += [step] * (step not in self.steps)
        context = claim_text(claim, {**self._names, name: "hole"})
        rest = self._in_order(substitute(claim, {name: plain.variable}), known)
        return f"((congrArg (fun hole : K => {context}) ({same})).mpr {rest})"

    def _by_induction(self, claim: Node, known: _Known, sources: Sequence[str]) -> str:
        try:
            return self._directly(claim, known)
        except StuckError:
            for source in sources:
                if any(
                    self._folds[n].source == source for n in claim.variables & self._folds.keys()
                ):
                    with suppress(StuckError):
                        return self._induct(
                            claim, known, source, [s for s in sources if s != source]
                        )
            raise

    def _induct(self, claim: Node, known: _Known, source: str, others: Sequence[str]) -> str:
        folds = {name: fold for name, fold in self._folds.items() if fold.source == source}
        own = self._plain[source]
        kept = (
            (h, proof)
            for h, proof in known.relations
            if not (h.variables & folds.keys() and proof.startswith("assumption"))
        )
        known = _Known(known.ranges, tuple(kept))
        # An exponent that becomes 0 must not turn into a repeated product.
        claim = rewrite(claim, lambda node: spell_out(node) if node.op == "pow" else None)
        empty = substitute(claim, {name: fold.empty for name, fold in folds.items()})
        longer = substitute(claim, {n: f.join(f.body, variable(n)) for n, f in folds.items()})
        base = self._by_induction(empty, known, others)
        shorter = as_relations(claim)
        labels = [f"shorter_{own}.1", f"shorter_{own}.2"] if shorter[1:] else [f"shorter_{own}"]
        stronger = self._with_member(source, f"first_{own}", known)
        step = self._directly(longer, stronger.assuming(*zip(shorter, labels, strict=False)))
        newest = {source: variable(source.replace(DOTS, "_new"))} if source.endswith(DOTS) else {}
        shown = substitute(longer, newest)
        self.steps += [
            Step.of(f"induction on {source}: no terms", *as_relations(empty)),
            Step.of("one more term, given the claim for the rest", *as_relations(shown)),
        ]
        motive = f"(fun {own} => {claim_text(claim, self._names)})"
        if not source.endswith(DOTS):
            return (
                f"(Nat.rec (motive := {motive}) {base} (fun {own} shorter_{own} => {step}) {own})"
            )
        bound = f"{self._names[source]} {own} first_{own} each_{own} shorter_{own}"
        return f"(members_induction {motive} each_{own} {base} (fun {bound} => {step}))"

    def _directly(self, claim: Node, known: _Known) -> str:
        """An instance of a scalar lemma, under the relations that bear on its variables."""
        variables, used = {*claim.variables}, []
        for _ in known.relations:
            used = [h for h in known.relations if h[0].variables & variables]
            variables = variables.union(*(relation.variables for relation, _ in used))
        real = frozenset(variables - known.ranges.keys())
        domain = Domain(frozenset(variables), real, tuple(relation for relation, _ in used))
        if not all(map(sample(domain).allows, as_relations(claim))):
            shown = ", ".join(map(to_text, as_relations(claim)))
            raise StuckError(f"induction does not reach {shown}")
        ranges = {name: Fact(proof) for name, proof in known.ranges.items()}
        lemma = establish(self._book, domain, (claim,))
        return lemma.inline(self._names, ranges, [Fact(proof) for _, proof in used])


def _is_list(fold: Fold) -> bool:
    return fold.source.endswith(DOTS)


def _conditions(fold: Fold) -> list[Node]:
    """What makes each term defined, and for `update` each denominator positive."""
    return [*side_conditions(fold.body), *[call("Uncertain", fold.body)] * (fold.op == "update")]
