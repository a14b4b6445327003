"""The engine for a gather-update layer: search, match, then bound."""

import math
from dataclasses import replace
from pathlib import Path

from bpverify.checks.bounds.branch_and_bound import ErrorBounds, bracket
from bpverify.checks.bounds.intervals import Interval
from bpverify.checks.bounds.search import SAMPLES
from bpverify.checks.gather_update.affine import UnlikeError
from bpverify.checks.gather_update.bound import GatherUpdateProblem
from bpverify.checks.gather_update.certificate import integer_weights
from bpverify.checks.gather_update.matching import match_weights
from bpverify.checks.gather_update.parts import described
from bpverify.checks.gather_update.reading import read_layer
from bpverify.checks.gather_update.reference import log_odds_form
from bpverify.checks.gather_update.rounding import bound_rounding
from bpverify.checks.gather_update.search import LayerSearch
from bpverify.checks.gather_update.stages import Reading
from bpverify.checks.modules.engine import bound_module
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.checks.verify.certificates import claim_about
from bpverify.checks.verify.engine import Claim, Engine, Evidence, Settings, Subject
from bpverify.checks.verify.outcome import Method
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.models.capture.graph import CaptureError
from bpverify.models.gather_update.layer import TASK, GatherUpdate, read_inputs

_RATIO, _SLACK = 1.22, 8e-5
"""By default the bound is tightened until it is at most ratio × the worst error found + slack."""

_SLOT_GAIN, _SHARE_OF_TOLERANCE = 8.0, 0.25
"""A graph's rounding is bounded more loosely, so its slack is wider: about what its slots' rounding
costs at the output, or a share of the tolerance."""

_MATCHED_AT = 0.01
"""The tolerance at which weights are matched, where `--tighten` stands in for one."""

_LEAST_MATCHING_SECONDS = 0.5

_LISTED_TOKENS = 3
"""Up to this size, a user's module that is not quite a layer is bounded wiring by wiring."""


class LayerBounding(Engine):
    """Bounds all wirings at once, from tables of the weights."""

    def misfit(self, subject: Subject) -> str | None:
        """It needs the weights to read as the layer's."""
        return "" if subject.layer is None else None

    def fingerprint(self, subject: Subject) -> str | None:
        """The layer's own code is all that runs, unless the module is another."""
        return None if subject.unlike_layer else TASK

    def claim(self, subject: Subject, path: Path, tolerance: float | None) -> Claim:
        """A certificate speaks of the weights, so the module must be the layer itself."""
        if subject.layer is None or subject.unlike_layer:
            return super().claim(subject, path, tolerance)
        return claim_about(integer_weights(subject.layer), path, tolerance)

    def examine(self, subject: Subject, settings: Settings) -> Evidence:
        """Bracket the worst error, and match the weights."""
        layer, goal, specification = subject.layer, settings.goal, settings.specification
        assert layer is not None
        if settings.mechanism:
            raise InputError(f"a {TASK} layer needs no --mechanism: its weights are matched")
        search = LayerSearch.of(subject, goal, specification, settings.seed)
        lower = search.at_random(SAMPLES)
        weights = match_weights(
            search.tables,
            _belief_domain(search),
            specification.invariants,
            goal.tolerance if goal.tolerance < math.inf else _MATCHED_AT,
            Deadline.after(max(goal.deadline.left, _LEAST_MATCHING_SECONDS)),
        )
        bounds, obstacle = ErrorBounds(lower=lower, upper=None), None
        if lower <= goal.tolerance and subject.unlike_layer:
            bounds, obstacle = _bound_own_layer(subject, search, settings)
        elif lower <= goal.tolerance:
            bounds, obstacle = _bracketed(build_problem(layer, search, goal.deadline), search)
        upper, obstacle = search.settle(bounds.upper, obstacle)
        x = layer.embedded(*read_inputs(search.worst.inputs, layer.tokens))
        attention = [each.softmax(-1).tolist() for each in layer.scores(x)]
        return Evidence(
            method=Method.BOUNDED,
            worst_case=search.worst,
            upper=upper,
            obstacle=obstacle,
            inputs_run=search.runs,
            weights=replace(weights, attention=attention),
            findings=tuple(described(weights)),
            rests_on=tuple(name for part in weights.parts for name in part.theorems),
            history=bounds.history if upper else (),
            error_slice=search.error_slice(),
        )


def _belief_domain(search: LayerSearch) -> Interval:
    """The real range of beliefs, whose ends float64 does not hold exactly."""
    return Interval.outward(*search.tables.weight.new_tensor(search.task.belief_range))


def _bracketed(
    problem: GatherUpdateProblem | str, search: LayerSearch, slack: float = _SLACK
) -> tuple[ErrorBounds, str | None]:
    goal, lower = search.goal, search.worst.error
    if isinstance(problem, str):
        return ErrorBounds(lower=lower, upper=None), problem
    tight = goal if goal.ratio else replace(goal, ratio=_RATIO, slack=slack)
    return bracket(problem, tight, lower), None


def _bound_own_layer(
    subject: Subject, search: LayerSearch, settings: Settings
) -> tuple[ErrorBounds, str | None]:
    """The weights say nothing of the module's forward, so the bound comes from its graph."""
    layer, deadline = subject.layer, settings.goal.deadline
    assert layer is not None
    try:
        reading = read_layer(subject.model, layer.tokens, deadline)
    except TimeoutError:
        return _bracketed("time ran out", search)
    except (CaptureError, UnsupportedError, UnlikeError) as error:
        _bracketed(build_problem(layer, search, deadline), search)  # which guides the search
        small = subject.mapped and layer.tokens <= _LISTED_TOKENS
        if small and search.worst.error <= settings.goal.tolerance:
            return bound_module(search, settings)
        return _bracketed(
            f"{subject.unlike_layer}, and its graph is no such layer's: {error}", search
        )
    at_worst = reading.rounding.slots(reading.tables.weight.new_ones(2, 1))
    rounding = _SLOT_GAIN * (reading.tables.weight @ at_worst).item()
    slack = max(_SLACK + rounding, _SHARE_OF_TOLERANCE * settings.goal.tolerance)
    return _bracketed(_problem(reading, search), search, slack)


def build_problem(
    layer: GatherUpdate, search: LayerSearch, deadline: Deadline
) -> GatherUpdateProblem | str:
    """The bounding problem of the layer itself, or the reason why there is none."""
    domain = _belief_domain(search)
    try:
        rounding = bound_rounding(layer, (domain.lo.item(), domain.hi.item()), deadline)
    except TimeoutError:
        return "time ran out"
    if rounding is None:
        return "the weights are so large that the layer could overflow"
    return _problem(Reading(tables=search.tables, rounding=rounding, clamp=layer.clamp), search)


def _problem(reading: Reading, search: LayerSearch) -> GatherUpdateProblem | str:
    domain = _belief_domain(search)
    reference = log_odds_form(search.task.specification.formulas["updateBelief"])
    if reference is None:
        return "the specification's reference is not a weighted sum of log-odds"
    if not 1e-4 < domain.lo < domain.hi < 1 - 1e-4:
        return "the specification's beliefs come too close to 0 or 1"
    return GatherUpdateProblem(
        tables=reading.tables,
        rounding=reading.rounding,
        reference=reference,
        domain=domain,
        clamp=reading.clamp,
        search=search,
    )
