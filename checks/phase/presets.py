"""Which trainings a comparison makes: the presets, their studies, and the article's figures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from bpverify.models.phase.cells import ABLATIONS, CELLS
from bpverify.models.phase.runs import Run

STUDIES = ("cells", "ablations", "rate", "batch", "depth", "long")

_Row = tuple[str, Run, tuple[float, ...]]

PUBLISHED = {
    task: dict(zip(CELLS, accuracies, strict=True))
    for task, accuracies in {
        "copy": (0.45, 0.94, 1, 0.10, 1, 0.45),
        "needle-fixed": (0, 0, 1, 0, 1, 1),
        "listops": (0.625, 0.594, 0.688, 0.637, 0.719, 0.715),
        "phase-memory": (0.98, 0.96, 1, 0.93, 0.99, 1),
        "multi-pitch": (0.81, 0.81, 0.85, 0.82, 0.87, 0.88),
        "fft-digits": (0.32, 0.31, 0.43, 0.39, 0.45, 0.45),
    }.items()
}
"""The article's accuracies: copy at delay 500, the needle at 2,048, ListOps at 128, and MNIST."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Setting:
    """One figure of a table. The best of `rates` on the first seed is used for the others."""

    study: str
    row: str
    run: Run
    rates: tuple[float, ...]
    seeds: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Preset:
    """Sizes. Ablations, rates and batches vary the run `sweep`, and depths vary `deep`."""

    tasks: Mapping[str, Run]
    own_data: Run
    rates: tuple[float, ...]
    sweep: Run
    swept_rates: tuple[float, ...]
    batches: tuple[int, ...]
    deep: Run
    depths: tuple[int, ...]
    long: tuple[Run, ...]

    def settings(self, study: str, cells: tuple[str, ...] | None, seeds: int) -> Iterator[Setting]:
        """The settings of one study, for `cells` or else for the study's own."""
        own = {"ablations": ("pct", *ABLATIONS), "depth": ("pct",), "long": ("pct",)}
        for row, run, rates in self._rows(study):
            for cell in cells or own.get(study, tuple(CELLS)):
                yield Setting(
                    study=study,
                    row=row,
                    run=replace(run, cell=cell),
                    rates=rates,
                    seeds=1 if study == "long" else seeds,
                )

    def with_steps(self, steps: int) -> "Preset":
        """The same, with this many steps in every training."""
        return replace(
            self,
            tasks={name: replace(run, steps=steps) for name, run in self.tasks.items()},
            sweep=replace(self.sweep, steps=steps),
            deep=replace(self.deep, steps=steps),
            long=tuple(replace(run, steps=steps) for run in self.long),
        )

    def _rows(self, study: str) -> list[_Row]:
        middle, sweep, deep = (self.rates[len(self.rates) // 2],), self.sweep, self.deep
        rows: dict[str, list[_Row]] = {
            "cells": [(run.title, run, self.rates) for run in self.tasks.values()],
            "ablations": [(sweep.title, sweep, self.rates)],
            "rate": [(f"{sweep.title}, rate {r:g}", sweep, (r,)) for r in self.swept_rates],
            "batch": [
                (f"{sweep.title}, batch {b}", replace(sweep, batch=b), middle) for b in self.batches
            ],
            "depth": [
                (f"{deep.title}, depth {d}", replace(deep, depth=d), self.rates)
                for d in self.depths
            ],
            "long": [(run.title, run, middle) for run in self.long],
        }
        return rows[study]


def _small(task: str, size: int, depth: int, steps: int) -> Run:
    return Run(
        task=task, size=size, width=32, heads=2, depth=depth, expansion=2, steps=steps, batch=16
    )


def _full(task: str, size: int) -> Run:
    return Run(
        task=task, size=size, width=128, heads=4, depth=4, expansion=4, steps=30_000, batch=32
    )


def _by_task(*runs: Run) -> dict[str, Run]:
    return {run.task: run for run in runs}


PRESETS = {
    "small": Preset(
        tasks=_by_task(
            _small("copy", 500, 1, 300),
            _small("needle-fixed", 128, 1, 1000),
            _small("needle-random", 32, 2, 1000),
            _small("listops", 32, 2, 800),
            _small("phase-memory", 30, 1, 200),
            _small("multi-pitch", 64, 1, 1500),
            _small("fft-digits", 8, 1, 800),
        ),
        own_data=_small("", 0, 2, 800),
        rates=(3e-3, 1e-2, 3e-2),
        sweep=_small("copy", 200, 1, 300),
        swept_rates=(1e-3, 3e-3, 1e-2, 3e-2, 1e-1),
        batches=(4, 16, 32),
        deep=_small("listops", 32, 2, 300),
        depths=(2, 6, 20),
        long=(_small("needle-fixed", 2048, 1, 1500),),
    ),
    "article": Preset(
        tasks=_by_task(
            _full("copy", 500),
            _full("needle-fixed", 2048),
            _full("needle-random", 2048),
            _full("listops", 128),
            _full("phase-memory", 30),
            _full("multi-pitch", 128),
            _full("fft-digits", 16),
        ),
        own_data=_full("", 0),
        rates=(3e-4, 1e-3, 3e-3),
        sweep=_full("copy", 1000),
        swept_rates=(1e-4, 3e-4, 1e-3, 3e-3, 1e-2),
        batches=(8, 32, 256),
        deep=_full("listops", 128),
        depths=(2, 4, 6, 10, 14, 20),
        long=(_full("copy", 2000), _full("copy", 5000)),
    ),
}
