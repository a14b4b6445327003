"""The engine for a user's module that passes messages: cut it, bound each piece, and compose."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import groupby

from bpverify.bridge.specification import shipped_specification
from bpverify.checks.bounds.search import Search
from bpverify.checks.modules.engine import ModuleBounding, bound_module
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.checks.rounds.composition import Composition
from bpverify.checks.rounds.cuts import Cut
from bpverify.checks.rounds.cutting import Pieces, cut_up
from bpverify.checks.rounds.factors import Factors
from bpverify.checks.rounds.local import Local, Prover
from bpverify.checks.rounds.locating import message_picture, worst_messages
from bpverify.checks.rounds.pieces import CutError
from bpverify.checks.verify.engine import Engine, Evidence, Settings, Subject
from bpverify.checks.verify.explanation import rounded_up
from bpverify.checks.verify.outcome import Method, WeightMatch
from bpverify.checks.verify.searching import explore
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.core.progress import stage
from bpverify.core.result import Finding
from bpverify.models.capture.graph import CaptureError
from bpverify.models.message_passing.errors import CONSTRUCTION
from bpverify.models.tasks.likelihoods import Inferred
from bpverify.models.tasks.task_model import TaskModel
from bpverify.models.training.loop import one_thread

_FEW_REALS = 2
"""Up to so many inputs, bounding the whole model is quick, and tighter."""

_FIRST_SAMPLES, _FIRST_SECONDS, _LOCATING_SECONDS = 4096, 3.0, 20.0
_FIRST_SLACK, _ATTEMPTS = 0.1, 4
"""How loose each piece's bound may be at first, in log-odds, as a share of the tolerance."""

_MATCH = 4
"""A step matches BP's if it is within this many tolerances, in log-odds: alone, it could pass."""


class Composing(Engine):
    """Its time grows with the number of messages, and not exponentially with the inputs."""

    def misfit(self, subject: Subject) -> str | None:
        """It needs a network with soft evidence."""
        task = subject.model.task
        small = len(task.box) <= _FEW_REALS and task.expected.has_formulas
        return None if isinstance(task.expected, Inferred) and not small else ""

    def examine(self, subject: Subject, settings: Settings) -> Evidence:
        """A refuted model is cut too, to show where it goes wrong."""
        model, goal = subject.model, settings.goal
        reference = model.task.expected
        assert isinstance(reference, Inferred)
        if settings.mechanism:
            raise InputError("a network's task needs no --mechanism: its messages are matched")
        search, factors = Search(model=model, goal=goal, seed=settings.seed), Factors(reference)
        with stage("Searching for a counterexample"), search.for_at_most(_FIRST_SECONDS):
            search.at_random(_FIRST_SAMPLES)
        composed, obstacle = _attempt(subject, factors, search, settings)
        upper, method = composed.upper if composed else None, Method.COMPOSED
        if composed and upper is not None and upper > goal.tolerance:
            obstacle = composed.obstacle
        if reference.rounds is None and not reference.is_forest:
            upper, obstacle = None, "the network has a loop, so BP is not exact; give its --rounds"
        unsettled = search.worst.error <= goal.tolerance and (upper or math.inf) > _aim(search)
        if (is_small := ModuleBounding().misfit(subject) is None) and unsettled:
            bounds, _ = bound_module(search, settings)
            if bounds.upper is not None and bounds.upper < (upper or math.inf):
                upper, method = bounds.upper, Method.BOUNDED
        mean = None
        if composed is None and method == Method.COMPOSED:
            method, mean = Method.SEARCHED, explore(search)
        upper, obstacle = search.settle(upper, obstacle, rounds=2)
        evidence = Evidence(
            method=method,
            error_slice=search.error_slice() if is_small else None,
            region=search.region() if is_small else None,
            worst_case=search.worst,
            upper=upper,
            obstacle=obstacle,
            inputs_run=search.runs,
            mean_error=mean,
            findings=(Finding("Reference", _described(reference)),),
        )
        if composed is None and method == Method.BOUNDED:
            return evidence
        if composed is None:
            return replace(
                evidence,
                findings=(*evidence.findings, Finding("Not cut", obstacle or "time ran out")),
            )
        return _with_messages(
            evidence, composed, goal.tolerance if goal.tolerance < math.inf else 0.01
        )


@dataclass(frozen=True, slots=True)
class Composed:
    """The bound on a model's outputs, and what it was made of."""

    upper: float | None
    composition: Composition
    pieces: Pieces

    @property
    def obstacle(self) -> str:
        """Why the bound is no lower."""
        if self.composition.miswired:
            return self.composition.miswired[0]
        worst = worst_messages(self.composition)[:1]
        where = f", and the worst is {worst[0].edge} in round {worst[0].round}" if worst else ""
        return f"the errors of its steps add up to more{where}"


def compose(
    model: TaskModel, factors: Factors, pieces: Pieces, slack: float, deadline: Deadline
) -> Composed:
    """Raises UnsupportedError or TimeoutError."""
    box, inputs = model.task.domain.ranges().numpy(), factors.reference.likelihoods.inputs
    prover, found = Prover(box, inputs, model.dtype, slack, deadline), dict[Cut, Local]()
    with stage("Bounding each message") as advance, one_thread():
        for _, level in groupby(sorted(pieces.cuts, key=lambda c: c.level), lambda c: c.level):
            cuts = [*level]
            proved = prover.prove_cuts(cuts, [pieces.cuts[each] for each in cuts])
            found.update(zip(cuts, proved, strict=True))
            advance(len(found) / len(pieces.cuts), "")
        outputs = prover.prove([piece for _, piece in pieces.outputs])
        modest = all(each.worst < 1 for each in prover.prove(pieces.dropped))
    composition = Composition(factors, pieces.cuts, found, prover.ranges)
    beliefs = composition.beliefs([(variable, piece.inputs) for variable, piece in pieces.outputs])
    upper = max(local.worst + belief for local, belief in zip(outputs, beliefs, strict=True))
    finite = modest and all(math.isfinite(each.worst) for each in (*found.values(), *outputs))
    valid = factors.reference.rounds is not None or factors.reference.is_forest
    return Composed(
        upper * (1 + 1e-12) if finite and valid and upper < math.inf else None, composition, pieces
    )


def _aim(search: Search) -> float:
    """The bound that would certify the model."""
    goal = search.goal
    return min(goal.tolerance, goal.ratio * max(search.worst.error, 1e-12) or math.inf)


def _attempt(
    subject: Subject, factors: Factors, search: Search, settings: Settings
) -> tuple[Composed | None, str | None]:
    goal, lower, best = settings.goal, search.worst.error, None
    deadline, aim = goal.deadline, _aim(search)
    if refuted := lower > goal.tolerance:
        deadline, aim = Deadline.after(min(deadline.left, _LOCATING_SECONDS)), lower
    try:
        with stage("Finding the messages"):
            pieces = cut_up(subject.model, factors, subject.hint, deadline)
        slack = _FIRST_SLACK * aim
        for _ in range(_ATTEMPTS):
            before, best = best, compose(subject.model, factors, pieces, slack, deadline)
            upper = best.upper or math.inf
            stalled = before is not None and upper > 0.9 * (before.upper or math.inf)
            best = before if before and (before.upper or math.inf) < upper else best
            if refuted or upper <= aim or stalled or upper > 10 * aim:
                break
            slack *= min(max(0.7 * aim / upper, 0.1), 0.5)
    except (CaptureError, CutError) as error:
        return None, f"it cannot be cut at its messages, as {error}"
    except UnsupportedError as error:
        return None, f"no bound rule covers {error}"
    except TimeoutError:
        pass
    return best, best.obstacle if best and best.upper is None else None


def _described(reference: Inferred) -> str:
    if reference.rounds is None:
        return "the exact posteriors"
    loops = "" if reference.is_forest else "; with loops, these are not the exact posteriors"
    return f"BP's beliefs after {reference.rounds} rounds{loops}"


def _with_messages(evidence: Evidence, composed: Composed, tolerance: float) -> Evidence:
    composition = composed.composition
    used = {cut for cut, _ in composition.errors}
    worst = max((composition.locals[each].worst for each in used), default=0.0)
    match = worst <= _MATCH * tolerance and not composition.miswired
    count = sum(cut.factor is not None for cut in used)
    steps = (
        f"each of {count:,} is within {rounded_up(worst)} of BP's step, in log-odds, up to its "
        "code, before the error of summing its inputs"
    )
    faults = [Finding("Wiring", each, False) for each in [*dict.fromkeys(composition.miswired)][:3]]
    theorems = shipped_specification().constructions[CONSTRUCTION].theorems
    return replace(
        evidence,
        weights=WeightMatch(match=match),
        messages=worst_messages(composition),
        message_picture=message_picture(composition),
        findings=(*evidence.findings, Finding("Messages", steps, match), *faults),
        rests_on=theorems if evidence.method == Method.COMPOSED else (),
    )
