"""The engine for our own looped transformers: bound each step, compose the bounds, and search."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from bpverify.checks.bounds.intervals import LIBRARY_ULPS, compounded
from bpverify.checks.bounds.search import Search
from bpverify.checks.bounds.worst_case import WorstCase
from bpverify.checks.rounds.looped_attack import aimed
from bpverify.checks.rounds.looped_certificate import exact_model
from bpverify.checks.rounds.looped_proven import proven_steps
from bpverify.checks.rounds.looped_steps import Computed, Steps, evidence_range
from bpverify.checks.rounds.looped_trained import EdgeBounds, trained_steps
from bpverify.checks.verify.certificates import claim_about
from bpverify.checks.verify.engine import Claim, Engine, Evidence, Settings, Subject
from bpverify.checks.verify.explanation import rounded_up
from bpverify.checks.verify.outcome import MessageError, MessagePicture, Method, WeightMatch
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.core.progress import stage
from bpverify.core.result import Finding
from bpverify.models.message_passing.errors import CONSTRUCTION, ErrorRecursion, probability_error
from bpverify.models.message_passing.module import TASK
from bpverify.models.message_passing.posteriors import (
    Posteriors,
    ProvenPosteriors,
    TrainedPosteriors,
)
from bpverify.models.networks.network import Floats

_LISTED, _AIMED = 10, 8
_MATCHED_AT = 0.01
_TIGHT, _SHARE_OF_TOLERANCE = 1e-4, 0.03
"""An edge's bound is tightened to within the lesser of this, and this share of the tolerance."""

_SEARCH_WORK, _BATCH_WORK, _MOST_SAMPLES, _CLIMB_RUNS = 4e6, 2e6, 512, 10_000
_PERSISTENCE = 16
"""A search gets so much `Posteriors.work`, and that many times more if the bound falls short."""


@dataclass(frozen=True, kw_only=True)
class LoopedMatch(WeightMatch):
    """Proven bounds in log-odds, over this network's edges and all that can reach them."""

    attention: float  # how far what is fetched can be from the sum that BP reads
    mlp: float  # how far the MLP can be from BP's step
    threshold: float  # an error that could move a probability by the tolerance


class LoopedComposing(Engine):
    """Their architecture is known, so no graph is captured and no message is looked for."""

    def misfit(self, subject: Subject) -> str | None:
        """It takes what `on_network` has wrapped."""
        ours = type(subject.model.module) in (TrainedPosteriors, ProvenPosteriors)
        return None if ours else ""

    def claim(self, subject: Subject, path: Path, tolerance: float | None) -> Claim:
        """The constructed block needs none: Lean's theorems are about its weights."""
        if not isinstance(model := subject.model.module, TrainedPosteriors):
            return super().claim(subject, path, tolerance)
        return claim_about(exact_model(model, subject.model.task.domain), path, tolerance)

    def examine(self, subject: Subject, settings: Settings) -> Evidence:
        """The steps are bounded even if the model is wrong, to show where."""
        model, goal = subject.model.module, settings.goal
        assert isinstance(model, Posteriors)
        if settings.mechanism:
            raise InputError("a looped transformer needs no --mechanism: its weights are matched")
        model.deadline = goal.deadline
        unrun = WorstCase(inputs={}, token=0, name="no output yet", output=0, expected=0, error=0)
        found, search = Evidence(method=Method.COMPOSED, worst_case=unrun, inputs_run=0), None
        with suppress(TimeoutError):
            with stage("Running the model"):
                search = Search(model=subject.model, goal=goal, seed=settings.seed)
            search.batch = min(search.batch, math.ceil(_BATCH_WORK / max(model.work, 1)))
            with stage("Bounding each edge's step"):
                steps, bounds = _steps(model, search, settings)
                found = (
                    replace(found, obstacle=steps)
                    if isinstance(steps, str)
                    else _composed(found, model, steps, settings)
                )
            with stage("Searching for a counterexample"):
                _search(model, search, bounds, _SEARCH_WORK)
                if search.worst.error <= goal.tolerance < (found.upper or math.inf):
                    _search(model, search, bounds, _PERSISTENCE * _SEARCH_WORK)
        if search is None:
            return found
        upper, obstacle = search.checked(found.upper, found.obstacle)
        return replace(
            found, worst_case=search.worst, inputs_run=search.runs, upper=upper, obstacle=obstacle
        )


def _steps(
    model: Posteriors, search: Search, settings: Settings
) -> tuple[Steps | str, EdgeBounds | None]:
    goal = settings.goal
    if (ranges := evidence_range(model, search.domain)) is None:
        return "the evidence comes too close to certainty for log-odds", None
    if isinstance(model, TrainedPosteriors):
        slack = _SHARE_OF_TOLERANCE * (_TIGHT if goal.ratio else goal.tolerance)
        return trained_steps(model, Computed(*ranges), min(_TIGHT, slack), goal.deadline)
    assert isinstance(model, ProvenPosteriors)
    return proven_steps(model, Computed(*ranges), settings.specification, goal.deadline), None


def _search(model: Posteriors, search: Search, bounds: EdgeBounds | None, work: float) -> None:
    """Aim at the worst edges, and then sample as much as `work` allows."""
    runs = int(work // max(model.work, 1))
    ranges = evidence_range(model, search.domain)
    if isinstance(model, TrainedPosteriors) and bounds is not None and ranges is not None:
        soft, (low, high) = [*model.reference.likelihoods.inputs], search.domain.ranges()
        worst = (bounds.mlp + bounds.attention).argsort(descending=True)
        for edges in worst[: int(_AIMED * work / _SEARCH_WORK)].split(_AIMED) if len(worst) else ():
            chosen = edges[:, None] == torch.arange(model.tokens.count)
            reals, choices = search.sample(len(edges))
            start = model.evidence(model.reference.likelihoods(reals))
            evidence = aimed(model.block, model.tokens, bounds, chosen, start, ranges[0])
            search.errors((evidence - model.prior)[:, soft].sigmoid().clamp(low, high), choices)
    if runs > _CLIMB_RUNS:
        search.at_random(_MOST_SAMPLES)
    elif count := min(runs, _MOST_SAMPLES):
        reals = search.domain.sample_reals(count, search.generator, on_faces=0.5)
        search.errors(reals, search.domain.sample_choices(count, search.generator))


def _composed(found: Evidence, model: Posteriors, steps: Steps, settings: Settings) -> Evidence:
    """Lean's recursion. What attention gets wrong passes through BP's step, and so its slope."""
    recursion = ErrorRecursion(len(steps.names), steps.factors)
    own = steps.mlp.numpy() + recursion.slopes * steps.attention.numpy()
    own *= 1 + compounded(8, torch.float64)
    primed = isinstance(model, ProvenPosteriors) and model.primed  # so it starts with an error
    errors, worst = np.zeros_like(own), [0.0]
    for errors in _rounds(recursion, own, model.rounds + primed, settings.goal.deadline):
        worst.append(float(errors.max(initial=0)))
    totals = recursion.totals(errors)[steps.judged.numpy()] + steps.read_out.numpy()
    # A sigmoid is an exponential, a sum and a quotient, and is at most 1.
    sigmoid = compounded(2 * LIBRARY_ULPS + 8, model.block.key.weight.dtype)
    upper = float(probability_error(totals * (1 + compounded(2, torch.float64))).max()) + sigmoid

    ends = [
        (", ".join(steps.names[u] for u in each.scope if u != v) or "evidence", steps.names[v])
        for each in steps.factors
        for v in each.scope
    ]
    step, constructions = float(own.max(initial=0)), settings.specification.constructions
    match = _match(steps, settings.goal.tolerance)
    theorems = constructions[CONSTRUCTION].theorems
    if isinstance(model, ProvenPosteriors):
        theorems = (*theorems, *constructions[TASK].theorems)
    return replace(
        found,
        upper=None if steps.obstacle else upper,
        obstacle=steps.obstacle,
        weights=match,
        messages=tuple(
            MessageError(edge=" → ".join(ends[edge]), round=1, error=float(own[edge]))
            for edge in np.argsort(-own)[:_LISTED]
            if math.isfinite(own[edge])
        ),
        message_picture=MessagePicture(
            links=[(*pair, error) for pair, error in zip(ends, own.tolist(), strict=True)],
            by_round=[(t, step, error) for t, error in enumerate(worst[primed:]) if t],
            rule=steps.rule,
        ),
        findings=tuple(_described(model, steps, match)),
        rests_on=() if steps.obstacle else theorems,
    )


def _rounds(
    recursion: ErrorRecursion, own: Floats, rounds: int, deadline: Deadline
) -> Iterator[Floats]:
    """The messages' errors after each round, until a round leaves them as they are."""
    errors = np.zeros_like(own)
    for _ in range(rounds):
        deadline.check()
        errors, before = recursion.step(errors, own, recursion.slopes), errors
        yield errors
        if np.array_equal(errors, before):
            return


def _match(steps: Steps, tolerance: float) -> LoopedMatch:
    """A probability moves by at most a quarter of its log-odds."""
    threshold = 4 * min(tolerance, _MATCHED_AT)
    attention, mlp = (float(each.numpy().max(initial=0)) for each in (steps.attention, steps.mlp))
    match = steps.obstacle is None and max(attention, mlp) <= threshold
    return LoopedMatch(match=match, attention=attention, mlp=mlp, threshold=threshold)


def _described(model: Posteriors, steps: Steps, match: LoopedMatch) -> Iterator[Finding]:
    exact = model.reference.rounds is None
    reference = "the exact posteriors" if exact else "as many rounds of BP, not exact posteriors"
    yield Finding("Rounds", f"{model.rounds:,} on {len(steps.mlp):,} messages, against {reference}")
    for label, error, text in (
        ("Attention", match.attention, "fetches the messages that BP reads"),
        ("MLP", match.mlp, "is BP's step"),
    ):
        within = f"to within {rounded_up(error)} in log-odds" if error < math.inf else "by no bound"
        yield Finding(label, f"{text} {within}", error <= match.threshold)
