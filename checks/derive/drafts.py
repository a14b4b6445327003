"""Everything up to Lean: a request becomes a refutation, or theorems with their steps."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from bpverify.bridge.expressions.definitions import conditions
from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import ONE, Node, Relation, variable
from bpverify.checks.derive.points import Point
from bpverify.checks.derive.problem import ConditionError, ContradictionError, Domain, StuckError
from bpverify.checks.derive.prover import Prover, attempt
from bpverify.checks.derive.request import Request
from bpverify.checks.derive.search import Refutation, find_undefined, points, refute
from bpverify.checks.derive.steps import Step, closed_form, explain, rearrange, simplify
from bpverify.core.errors import InputError

_FIRST_POINTS = 2
_MOST_PROVISOS = 8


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
        return f"could not show that {to_text(error.condition)}, which it needs to be defined"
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


def _first_refutation(request: Request, sample: Iterable[Point]) -> Refutation | None:
    found = (refute(point, request.expressions, request.goals) for point in sample)
    return next(filter(None, found), None)


def _decide(request: Request, name: str, seed: int) -> Draft:
    """Prove equations, or simplify an expression."""
    sample = points(request.domain, seed)
    first = [*islice(sample, _FIRST_POINTS)]
    if not first:
        return Draft(stuck="found no point that meets the assumptions, so they may be impossible")
    if refutation := _first_refutation(request, first):
        return Draft(refutation=refutation)

    def prove(prover: Prover) -> Draft:
        if isinstance(request.subject, Node):
            best, steps = simplify(prover, request.subject)
            theorem = prover.theorem(name, (Relation(request.subject, "=", best),))
            derived = {"simplified": best}
        else:
            theorem = prover.theorem(name, request.goals)
            steps = [step for goal in request.goals for step in explain(prover, goal)]
            derived = {to_text(goal.left): goal.right for goal in request.goals}
        return Draft(
            theorems={name: theorem}, steps=tuple(steps), derived=derived, witness=first[0]
        )

    try:
        return attempt(request.domain, prove)
    except StuckError as error:
        if isinstance(error, ConditionError):
            refutation = find_undefined(request.domain, request.expressions, error.condition, seed)
        if refutation := refutation or _first_refutation(request, sample):
            return Draft(refutation=refutation)
        return Draft(stuck=f"{_reason(error)}; no counterexample was found either")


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
