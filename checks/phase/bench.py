"""`phase bench`: trains cells side by side. A comparison that is interrupted resumes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import torch

from bpverify.checks.phase.presets import PRESETS, STUDIES, Preset, Setting
from bpverify.checks.phase.tuning import Accuracy, tune
from bpverify.core.cluster import Cluster, connect
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.core.progress import displaying, silent, stage
from bpverify.core.result import Finding, Pictures, Result, Verdict
from bpverify.core.resumable import file_fingerprint, fingerprint, resumable
from bpverify.models.devices import resolve_device
from bpverify.models.phase.cells import resolve_cell
from bpverify.models.phase.datasets import TOKENS
from bpverify.models.phase.runs import Run, Score, load_task, train
from bpverify.models.training.loop import one_thread

SEEDS = Limit(100, "seeds")
STEPS = Limit(10**7, "steps")

_LEAST_SIZE = 5
_LARGEST_SIDE = 256


@dataclass(frozen=True, kw_only=True)
class Benchmark(Result):
    """Measured accuracies. Nothing is claimed, so the verdict is always that it holds."""

    pictures = Pictures.PHASE

    accuracies: tuple[Accuracy, ...]

    @property
    def heading(self) -> str:
        """The first word of a report."""
        return "MEASURED"


def phase_bench(
    preset: str = "small",
    *,
    studies: Sequence[str] = (),
    tasks: Sequence[str] = (),
    cells: Sequence[str] = (),
    data: StrPath | None = None,
    size: int | None = None,
    steps: int | None = None,
    rates: Sequence[float] = (),
    seeds: int = 3,
    seed: int = 0,
    checkpoints: StrPath | None = None,
    device: str = "cpu",
    cluster: Cluster | None = None,
) -> Benchmark:
    """Train each cell on each task, with the same search for its learning rate.

    With `tasks` or `data`, an .npz file, the default study is `cells` alone; otherwise it is all of
    `STUDIES`. Any other study is then run on the first task given.
    """
    _check(preset, studies, cells, size, steps, rates, seeds)
    chosen = _adjusted(PRESETS[preset], tasks, data, size, steps, rates)
    names = dict.fromkeys(studies or (STUDIES[:1] if tasks or data else STUDIES))
    picked = tuple(dict.fromkeys(cells)) or None
    settings = [each for study in names for each in chosen.settings(study, picked, seeds)]
    for run in {(each.run.task, each.run.size): each.run for each in settings}.values():
        load_task(run)  # refuses bad data before any training
    place, folder = resolve_device(device), None
    if checkpoints is not None:
        (folder := Path(checkpoints).resolve()).mkdir(parents=True, exist_ok=True)
    accuracies = _train(settings, seed, place, folder, cluster, data)
    count = f"{len(accuracies)} setting{'s' * (len(accuracies) > 1)}"
    return Benchmark(
        verdict=Verdict.HOLDS,
        summary=f"Test accuracy in {count}: mean ± standard deviation over seeds.",
        findings=tuple(_findings(accuracies)),
        accuracies=tuple(accuracies),
    )


def _check(
    preset: str,
    studies: Sequence[str],
    cells: Sequence[str],
    size: int | None,
    steps: int | None,
    rates: Sequence[float],
    seeds: int,
) -> None:
    _among("preset", [preset], [*PRESETS])
    _among("study", studies, STUDIES)
    for cell in cells:
        resolve_cell(cell)
    if seeds < 1 or (steps is not None and steps < 1):
        raise InputError("the seeds and the steps must each be at least 1")
    if size is not None and size < _LEAST_SIZE:
        raise InputError(f"a task's size must be at least {_LEAST_SIZE}")
    if not all(0 < rate < math.inf for rate in rates):
        raise InputError("a learning rate must be positive and finite")
    SEEDS.check(seeds, "the comparison")
    STEPS.check(steps or 0, "a training")
    TOKENS.check(size or 0, "the task")


def _among(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"unknown {kind} {unknown[0]!r}; use one of {', '.join(known)}")


def _adjusted(
    preset: Preset,
    tasks: Sequence[str],
    data: StrPath | None,
    size: int | None,
    steps: int | None,
    rates: Sequence[float],
) -> Preset:
    _among("task", tasks, [*preset.tasks])
    if size is not None and not tasks:
        raise InputError("--size needs --task")
    if "fft-digits" in tasks and (size or 0) > _LARGEST_SIDE:
        raise InputError(f"the size of fft-digits is an image's side; the limit is {_LARGEST_SIDE}")
    runs = [replace(preset.tasks[name], size=size or preset.tasks[name].size) for name in tasks]
    runs += [replace(preset.own_data, task=str(Path(data).resolve()))] if data is not None else []
    if runs:
        first, by_task = runs[0], {run.task: run for run in runs}
        preset = replace(preset, tasks=by_task, sweep=first, deep=first, long=(first,))
    if rates:
        preset = replace(preset, rates=tuple(rates), swept_rates=tuple(rates))
    return preset.with_steps(steps) if steps else preset


def _train(
    settings: list[Setting],
    seed: int,
    device: torch.device,
    folder: Path | None,
    cluster: Cluster | None,
    data: StrPath | None,
) -> list[Accuracy]:
    name = fingerprint(settings, seed, device, folder, data and file_fingerprint(data))
    with connect(cluster) as workers, resumable(name) as journal:

        def train_all(runs: list[Run]) -> list[Score]:
            with stage(f"Training {len(runs)} models") if runs else silent("") as advance:
                return journal.map(
                    partial(_quietly, device, folder),
                    runs,
                    repr,
                    workers.executor if workers else None,
                    on_progress=lambda done: advance(done / len(runs), f"{done} done"),
                )

        return tune(settings, train_all, seed)


def _quietly(device: torch.device, folder: Path | None, run: Run) -> Score:
    """A narrow model takes one thread, on which its seed repeats whatever the core count."""
    narrow = run.width <= PRESETS["small"].own_data.width
    with displaying(silent), one_thread() if narrow else nullcontext():
        return train(run, device, folder)


def _findings(accuracies: list[Accuracy]) -> Iterator[Finding]:
    for (_, row), group in groupby(accuracies, lambda each: (each.study, each.row)):
        cells = [*group]
        lines = [
            f"{each.cell:<17}{each!s:<13}rate {each.run.rate:<7g}"
            + ("" if each.published is None else f"article {each.published:.2f}")
            for each in cells
        ]
        yield Finding(row, "\n".join([*lines, f"{'chance':<17}{cells[0].chance:.2f}"]))
