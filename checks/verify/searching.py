"""The engine of last resort. It refutes or it measures, and never certifies."""

import math
from contextlib import suppress
from statistics import NormalDist

import torch

from bpverify.checks.bounds.search import Search
from bpverify.checks.modules.mechanism import mechanism_evidence
from bpverify.checks.verify.engine import Engine, Evidence, Settings, Subject
from bpverify.checks.verify.outcome import MeanError, Method
from bpverify.core.progress import stage

_MEASURED, _TRIED = 4096, 8192
_CONFIDENCE = 0.95


class Searching(Engine):
    """For whatever is out of the other engines' reach."""

    def misfit(self, subject: Subject) -> None:
        """It takes anything."""

    def examine(self, subject: Subject, settings: Settings) -> Evidence:
        """The worst input that a search finds, and the mean error on samples."""
        model, seed, goal = subject.model, settings.seed, settings.goal
        inside = mechanism_evidence(model, seed, goal.deadline) if settings.mechanism else None
        search = Search(model=model, goal=goal, seed=seed)
        mean = explore(search)
        return Evidence(
            method=Method.SEARCHED,
            error_slice=search.error_slice(),
            region=search.region(),
            worst_case=search.worst,
            obstacle=settings.passed_over,
            inputs_run=search.runs,
            mean_error=mean,
            mechanism=inside,
        )


def explore(search: Search) -> MeanError | None:
    """Measure the mean error, and then search for the worst."""
    with stage("Searching for a counterexample"):
        parts = []
        with suppress(TimeoutError):
            for size in map(len, torch.arange(_MEASURED).split(search.batch)):
                errors = search.errors(*search.sample(size))
                parts.append(search.model.task.by_position(errors).amax(2).mean(1))
        search.at_random(_TRIED)
    if not parts or len(samples := torch.cat(parts)) < 2:
        return None
    mean = samples.mean().item()
    spread = NormalDist().inv_cdf((1 + _CONFIDENCE) / 2) * samples.std().item()
    spread /= math.sqrt(len(samples))
    interval = max(mean - spread, 0.0), mean + spread
    return MeanError(value=mean, interval=interval, confidence=_CONFIDENCE, samples=len(samples))
