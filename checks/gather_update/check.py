"""The stages of verifying a gather-update layer: search, match, then bound."""

from dataclasses import dataclass

import torch
from torch import nn

from bpverify.bridge.specification import Specification
from bpverify.checks.bounds.branch_and_bound import ErrorBounds, Goal, bracket
from bpverify.checks.bounds.intervals import Interval
from bpverify.checks.gather_update.bound import GatherUpdateProblem
from bpverify.checks.gather_update.matching import match_weights
from bpverify.checks.gather_update.reference import log_odds_form
from bpverify.checks.gather_update.rounding import bound_rounding
from bpverify.checks.gather_update.search import Search
from bpverify.checks.gather_update.tables import Tables
from bpverify.checks.verify.outcome import Evidence, last_resort
from bpverify.models.gather_update.layer import GatherUpdate, GatherUpdateTask, read_inputs

_SAMPLES = 20_000


@dataclass(frozen=True, slots=True)
class Subject:
    """Weights, the function that stands for them, and why the two might differ."""

    layer: GatherUpdate
    run: nn.Module
    doubt: str | None = None


def build_search(subject: Subject, specification: Specification, seed: int) -> Search:
    """A search for the subject's worst input."""
    layer = subject.layer
    return Search(
        model=subject.run,
        dtype=layer.dtype,
        width=len(layer.embed["belief"]),
        tables=Tables.of(layer),
        task=GatherUpdateTask(layer.tokens, specification),
        generator=torch.Generator().manual_seed(seed),
    )


def belief_domain(search: Search) -> Interval:
    """The real range of beliefs, whose ends float64 does not hold exactly."""
    return Interval.outward(*search.tables.weight.new_tensor(search.task.belief_range))


def build_problem(
    layer: GatherUpdate, search: Search, deadline: float
) -> GatherUpdateProblem | str:
    """The bounding problem, or the reason why there is none."""
    domain = belief_domain(search)
    reference = log_odds_form(search.task.specification.formulas["updateBelief"])
    if reference is None:
        return "the specification's reference is not a weighted sum of log-odds"
    if not 1e-4 < domain.lo < domain.hi < 1 - 1e-4:
        return "the specification's beliefs come too close to 0 or 1"
    try:
        rounding = bound_rounding(layer, (domain.lo.item(), domain.hi.item()), deadline)
    except TimeoutError:
        return "time ran out"
    if rounding is None:
        return "the weights are so large that the layer could overflow"
    return GatherUpdateProblem(
        tables=search.tables,
        rounding=rounding,
        reference=reference,
        domain=domain,
        clamp=layer.clamp,
        search=search,
    )


@torch.no_grad()
def examine(
    subject: Subject, specification: Specification, goal: Goal, epsilon: float, seed: int
) -> Evidence:
    """Bracket the subject's worst error, and match its weights at the tolerance `epsilon`."""
    search = build_search(subject, specification, seed)
    domain = belief_domain(search)
    lower = search.at_random(_SAMPLES)
    weights = match_weights(search.tables, domain, specification.invariants, epsilon)

    bounds, obstacle = ErrorBounds(lower=lower, upper=None), subject.doubt
    if lower <= goal.tolerance:
        problem = build_problem(subject.layer, search, goal.deadline)
        if isinstance(problem, str):
            obstacle = obstacle or problem
        else:  # under a doubt this only guides the search
            bounds = bracket(problem, goal, lower)

    upper, obstacle = last_resort(search, goal, None if subject.doubt else bounds.upper, obstacle)
    x = subject.layer.embedded(*read_inputs(search.worst.inputs, subject.layer.tokens))
    return Evidence(
        worst_case=search.worst,
        upper=upper,
        obstacle=obstacle,
        weights=weights,
        dtype=subject.layer.dtype,
        domain=f"every belief in [{search.task.belief_range[0]:g}, {search.task.belief_range[1]:g}]"
        f" and every wiring of {subject.layer.tokens} tokens",
        rests_on=(specification.formulas["updateBelief"].theorem,),
        history=bounds.history if upper else (),
        error_slice=search.error_slice(),
        attention=[each.softmax(-1).tolist() for each in subject.layer.scores(x)],
    )
