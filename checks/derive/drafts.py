"""Everything up to Lean: a request becomes a refutation, or theorems with their steps."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, product

from bpverify.bridge.expressions.definitions import conditions
from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import ONE, Node, Relation, variable
from bpverify.checks.derive.claims import with_conditions
from bpverify.checks.derive.induction import Induction
from bpverify.checks.derive.lemmas import Book
from bpverify.checks.derive.lists import Folded
from bpverify.checks.derive.parts import establish
from bpverify.checks.derive.points import Point
from bpverify.checks.derive.problem import (
    CaseError,
    ConditionError,
    ContradictionError,
    Domain,
    StuckError,
)
from bpverify.checks.derive.prover import Prover, attempt
from bpverify.checks.derive.request import Request
from bpverify.checks.derive.search import Refutation, find_undefined, points
from bpverify.checks.derive.steps import Step, closed_form, narrate, rearrange, simplify
from bpverify.checks.derive.violations import (
    descended,
    first_failure,
    level_parts,
    on_boundaries,
    sampled,
)
from bpverify.core.errors import InputError

_FIRST_POINTS = 2
_MOST_PROVISOS = 8
_SHORT_LENGTHS = (0, 3, 2, 1)
_NO_POINT = "found no point that meets the assumptions, so they may be impossible"


@dataclass(frozen=True, slots=True, kw_only=True)
class Draft:
    """Theorems that still need checking, or a refutation, or the reason for having neither."""

    theorems: dict[str, str] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    derived: dict[str, Node] = field(default_factory=dict)
    provided: tuple[Relation, ...] = ()
    witness: Point | None = None
    unbounded: tuple[str, ...] = ()
    refutation: Refutation | None = None
    stuck: str | None = None


def draft(request: Request, name: str, seed: int) -> Draft:
    """Work on a request. Its theorems' names begin with `name`."""
    try:
        if request.has_lists:
            return _decide_lists(request, name, seed)
        request = replace(request, domain=_with_own_conditions(request.domain))
        return (_solve if request.unknowns else _decide)(request, name, seed)
    except ContradictionError as error:
        raise InputError(
            f"the assumptions cannot be satisfied: {to_text(error.relation)} is impossible "
            "(variables lie between 0 and 1 unless they are declared real)"
        ) from None
    except StuckError as error:
        return Draft(stuck=_reason(error))
    except RecursionError:
        return Draft(stuck="the expressions nest too deeply")


def _reason(error: StuckError) -> str:
    if isinstance(error, ConditionError):
        return f"could not show that {to_text(error.condition)}, which the proof needs"
    return f"no proof was found, as {error}"


def _with_own_conditions(domain: Domain) -> Domain:
    """To assume a relation is to assume that its sides are defined, so spell that out."""
    done = replace(domain, assumptions=())
    for relation in domain.assumptions:
        with suppress(StuckError):
            implied = conditions(relation.left, relation.right)
            done = done.assuming(*(c for c in _provisos(done, (relation,), ()) if c in implied))
        done = done.assuming(relation)
    return done


def _provisos(
    domain: Domain, relations: tuple[Relation, ...], unknowns: tuple[str, ...]
) -> tuple[Relation, ...]:
    """The conditions under which the relations are defined, and can be solved for `unknowns`."""
    found: tuple[Relation, ...] = ()
    while True:
        try:
            attempt(domain.assuming(*found, *relations), lambda prover: None, unknowns)
            return found
        except ConditionError as error:
            if error.condition in found or len(found) == _MOST_PROVISOS:
                raise
            found += (error.condition,)


def _decide(request: Request, name: str, seed: int) -> Draft:
    """Prove or refute relations, or simplify an expression."""
    domain, goals = request.domain, request.goals
    if not (witness := next(points(domain, seed), None)):
        return Draft(stuck=_NO_POINT)
    if refutation := _quick_refutation(request, seed):
        return Draft(refutation=refutation)
    book = Book(name, patient=all(goal.op == "=" for goal in goals))
    try:
        if isinstance(request.subject, Node):
            return replace(_simplified(request.subject, domain, name), witness=witness)
        return replace(_proved(book, domain, goals), witness=witness)
    except StuckError as error:
        if (refutation := _late_refutation(request, error, seed)) or not book.is_spent:
            return _unproved(error, refutation)
    try:
        return replace(_proved(Book(name), domain, goals), witness=witness)
    except StuckError as error:
        return _unproved(error, None)


def _proved(book: Book, domain: Domain, goals: tuple[Relation, ...]) -> Draft:
    lemma = establish(book, domain, with_conditions(goals), partial(narrate, goals=goals))
    steps = lemma.steps
    if not steps or steps[0].rule != "to show":
        steps = (Step.of("to show", *goals), *(step for step in steps if step.rule != "to show"))
    derived = {to_text(goal.left): goal.right for goal in goals if goal.op == "="}
    return Draft(theorems={book.name: book.headline(lemma)}, steps=steps, derived=derived)


def _simplified(subject: Node, domain: Domain, name: str) -> Draft:
    def prove(prover: Prover) -> Draft:
        best, steps = simplify(prover, subject)
        theorem = prover.theorem(name, (Relation(subject, "=", best),))
        return Draft(theorems={name: theorem}, steps=tuple(steps), derived={"simplified": best})

    try:
        return attempt(domain, prove)
    except CaseError:  # a corner that the assumptions do not remove stays as it is
        book = Book(name)
        lemma = establish(book, domain, with_conditions((Relation(subject, "=", subject),)))
        steps = (Step.of("to simplify", subject),)
        return Draft(
            theorems={name: book.headline(lemma)}, steps=steps, derived={"simplified": subject}
        )


def _unproved(error: StuckError, refutation: Refutation | None) -> Draft:
    if refutation:
        return Draft(refutation=refutation)
    return Draft(stuck=f"{_reason(error)}; no counterexample was found either")


def _first_failure(request: Request, *groups: Iterable[Point]) -> Refutation | None:
    return first_failure(chain(*groups), request.domain, request.expressions, request.goals)


def _quick_refutation(request: Request, seed: int) -> Refutation | None:
    domain = request.domain
    worst = (sampled(domain, goal) for goal in request.goals if "<" in goal.op)
    return _first_failure(request, islice(points(domain, seed), _FIRST_POINTS), *worst)


def _late_refutation(request: Request, error: StuckError, seed: int) -> Refutation | None:
    """The searches that are worth their time only once no proof has been found."""
    domain = request.domain
    if isinstance(error, ConditionError) and error.condition.variables <= domain.variables:
        with suppress(StuckError):
            if found := find_undefined(domain, request.expressions, error.condition, seed):
                return found
    unequal = [goal for goal in request.goals if goal.op != "="]
    searches = [
        search(domain, goal, seed)
        for search in (level_parts, descended, on_boundaries)
        for goal in unequal
    ]
    failures = (_first_failure(request, each) for each in (*searches, points(domain, seed)))
    return next(filter(None, failures), None)


def _decide_lists(request: Request, name: str, seed: int) -> Draft:
    """Refute a statement on short lists, or prove it for all by induction."""
    statement = Folded(request.domain, request.goals)
    short, witness = [], None
    for lengths in sorted(product(_SHORT_LENGTHS, repeat=len(statement.sources)), key=all)[::-1]:
        domain, goals = statement.written_out(lengths)
        with suppress(ContradictionError):
            if point := next(points(domain, seed), None):
                short.append(replace(request, subject=goals, domain=domain))
                witness = witness or (point if all(lengths) else None)
    if not witness:  # empty lists would meet any assumption on their members
        return Draft(stuck=f"with lists of up to {max(_SHORT_LENGTHS)} members, {_NO_POINT}")
    if refutation := next(filter(None, (_quick_refutation(r, seed) for r in short)), None):
        return Draft(refutation=refutation)
    induction = Induction(Book(name), statement)
    try:
        theorem = induction.theorem()
    except StuckError as error:
        found = (_late_refutation(each, StuckError(), seed) for each in short[:4])
        return _unproved(error, next(filter(None, found), None))
    steps = Step.of("to show", *request.goals), *induction.steps
    return Draft(theorems={name: theorem}, steps=steps, witness=witness)


def _solve(request: Request, name: str, seed: int) -> Draft:
    """Two theorems: the equations force the solution, and the solution meets the equations."""
    unknowns = request.unknowns
    try:
        provided = _provisos(request.domain, request.goals, unknowns)
    except ContradictionError as error:
        raise InputError(
            f"there is no solution: {to_text(error.relation)} is impossible "
            "(variables lie between 0 and 1 unless they are declared real)"
        ) from None
    domain = request.domain.assuming(*provided)

    def forward(prover: Prover) -> tuple[tuple[Relation, ...], str]:
        if missing := [each for each in unknowns if each not in prover.solved]:
            raise StuckError(f"the equations give no single formula for {', '.join(missing)}")
        found = tuple(
            Relation(variable(each), "=", closed_form(prover, variable(each))) for each in unknowns
        )
        if any(each.right.variables & {*unknowns} for each in found):
            raise StuckError("the unknowns depend on each other")
        return found, prover.theorem(f"{name}_necessary", found)

    solution, necessary = attempt(domain.assuming(*request.goals), forward, unknowns)

    solved = domain.assuming(*solution)
    sufficient = attempt(
        solved, lambda prover: prover.theorem(f"{name}_sufficient", request.goals), unknowns
    )
    if not (witness := next(points(solved, seed, unknowns), None)):
        raise StuckError("no point was found at which the solution lies in the domain")
    steps = [
        Step.of("to solve", *request.goals),
        *attempt(domain, lambda prover: rearrange(prover, request.goals)),
        Step.of(f"isolate {', '.join(unknowns)}", *solution),
    ]
    return Draft(
        theorems={f"{name}_necessary": necessary, f"{name}_sufficient": sufficient},
        steps=tuple(steps),
        derived={each.left.name: each.right for each in solution},
        provided=provided,
        witness=witness,
        unbounded=tuple(each.left.name for each in solution if _may_leave_range(domain, each)),
    )


def _may_leave_range(domain: Domain, solution: Relation) -> bool:
    if solution.left.name in domain.real:
        return False
    try:
        ends = (solution.right, ONE - solution.right)
        attempt(domain, lambda prover: [prover.forms.positive(end) for end in ends])
    except StuckError:
        return True
    return False
