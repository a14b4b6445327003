"""Trains settings. Every cell gets the same search for its learning rate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from bpverify.checks.phase.presets import PUBLISHED, Setting
from bpverify.models.phase.runs import Run, Score


@dataclass(frozen=True, slots=True, kw_only=True)
class Accuracy:
    """A setting's test accuracy for each seed. `spread` is their standard deviation."""

    study: str
    row: str
    cell: str
    mean: float
    spread: float | None
    seeds: tuple[float, ...]
    chance: float
    published: float | None
    parameters: int
    run: Run  # of the first seed, at the chosen rate

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.spread is None else f" ± {self.spread:.2f}")


def tune(
    settings: Sequence[Setting], train_all: Callable[[list[Run]], list[Score]], seed: int = 0
) -> list[Accuracy]:
    """Choose each rate on validation examples, then repeat it on further seeds."""
    scores: dict[Run, Score] = {}

    def complete(groups: list[list[Run]]) -> None:
        new = [*dict.fromkeys(run for group in groups for run in group if run not in scores)]
        scores.update(zip(new, train_all(new), strict=True))

    def merit(run: Run) -> tuple[float, float]:
        return scores[run].validation, -scores[run].validation_loss

    trials = [[replace(each.run, rate=rate, seed=seed) for rate in each.rates] for each in settings]
    complete(trials)
    repeats = [
        [replace(max(tried, key=merit), seed=seed + later) for later in range(each.seeds)]
        for each, tried in zip(settings, trials, strict=True)
    ]
    complete(repeats)
    return [
        _accuracy(each, runs[0], [scores[run] for run in runs])
        for each, runs in zip(settings, repeats, strict=True)
    ]


def _accuracy(setting: Setting, run: Run, scores: list[Score]) -> Accuracy:
    tests = tuple(score.test for score in scores)
    return Accuracy(
        study=setting.study,
        row=setting.row,
        cell=run.cell,
        mean=fmean(tests),
        spread=stdev(tests) if len(tests) > 1 else None,
        seeds=tests,
        chance=scores[0].chance,
        published=PUBLISHED.get(run.task, {}).get(run.cell) if setting.study == "cells" else None,
        parameters=scores[0].parameters,
        run=run,
    )
