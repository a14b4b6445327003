"""Several checkpoints, such as a training run or a sweep of seeds, as one result."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bpverify.checks.verify.engines import choose
from bpverify.checks.verify.explanation import rounded_up
from bpverify.checks.verify.job import ONE_AT_A_TIME, Job
from bpverify.checks.verify.outcome import Verification
from bpverify.checks.verify.request import resolve
from bpverify.checks.verify.steps import training_steps
from bpverify.core.cluster import Cluster, connect
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.progress import stage
from bpverify.core.result import Finding, Pictures, Result, Verdict, worst_status
from bpverify.core.resumable import file_fingerprint, fingerprint, resumable
from bpverify.models.devices import resolve_device


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A checkpoint that got no verdict, and why."""

    path: Path
    problem: str
    exit_status: int = 2


@dataclass(frozen=True, kw_only=True)
class Sweep(Result):
    """Certified only if every checkpoint is."""

    pictures = Pictures.SWEEP

    checkpoints: tuple[Verification | Unreadable, ...]

    @property
    def exit_status(self) -> int:
        """The status of the worst checkpoint."""
        return worst_status(each.exit_status for each in self.checkpoints)


def verify_all(
    paths: Iterable[StrPath], *, device: str = "cpu", cluster: Cluster | None = None, **options: Any
) -> Sweep:
    """`verify` each file with the same options, on the cluster's workers if there is one.

    The outcomes are in order of training step, if each file's name or content gives one. A file
    that cannot be read does not stop the rest. The time limit is for each file, and a sweep that is
    interrupted resumes.
    """
    if any([options.pop("certificate", None), options.pop("check_certificate", None)]):
        raise InputError("a certificate is for one checkpoint at a time")
    files = [*map(Path, paths)]
    steps = dict(zip(files, training_steps(files) or (), strict=False))
    files.sort(key=lambda file: steps.get(file, 0))
    asked = {
        key: options.pop(key) for key in inspect.signature(resolve).parameters & options.keys()
    }
    with ONE_AT_A_TIME:
        job = Job(request=resolve(**asked), device=resolve_device(device), **options)
        name = _name(job, files)
    with (
        connect(cluster) as workers,
        resumable(name) as journal,
        stage(f"Verifying {len(files)} checkpoints") as advance,
    ):
        outcomes = journal.map(
            partial(_attempt, job),
            files,
            _key,
            workers.executor if workers else None,
            final=lambda outcome: outcome.exit_status in (0, 1),
            on_progress=lambda done: advance(done / len(files), f"{done} done"),
        )
    outcomes = [
        replace(each, step=steps.get(file)) if isinstance(each, Verification) else each
        for file, each in zip(files, outcomes, strict=True)
    ]
    verdicts = [each.verdict if isinstance(each, Verification) else None for each in outcomes]
    verdict = Verdict.CERTIFIED if set(verdicts) == {Verdict.CERTIFIED} else Verdict.UNDECIDED
    return Sweep(
        verdict=Verdict.REFUTED if Verdict.REFUTED in verdicts else verdict,
        summary=f"{verdicts.count(Verdict.CERTIFIED)} of {len(outcomes)} checkpoints certified.",
        findings=tuple(Finding(str(o.path), _row(o), o.exit_status == 0) for o in outcomes),
        checkpoints=tuple(outcomes),
    )


def _name(job: Job, files: list[Path]) -> str | None:
    """All that the verdicts depend on, beside the files. A user's code counts by its graph."""
    request = job.request
    bare = replace(request, task=None, module=None)
    options = fingerprint({**vars(job), "request": bare, "time_limit": None}, files)
    if request.module is None and request.task is None:
        return options
    for file in files:
        with suppress(InputError, OSError):
            subject = request.subject(file)
            task, graph = subject.model.task, choose(subject)[0].fingerprint(subject)
            return graph and fingerprint(options, graph, task.name, task.outputs, task.groups)
    return None


def _key(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            return file_fingerprint(path)
    return None


def _attempt(job: Job, path: Path) -> Verification | Unreadable:
    try:
        return job.run(path)
    except (InputError, OSError) as error:
        return Unreadable(path, str(error).removeprefix(f"{path}: "))


def _row(outcome: Verification | Unreadable) -> str:
    if isinstance(outcome, Unreadable):
        return outcome.problem
    upper = (
        "?" if outcome.error.upper is None else rounded_up(outcome.error.upper, outcome.tolerance)
    )
    match = {True: "weights match", False: "weights differ", None: ""}[outcome.weights.match]
    mean = f"mean {outcome.mean_error.value:.3g}" if outcome.mean_error else ""
    return f"{outcome.verdict:9}  error {outcome.error.lower:<8.3g} to {upper:8}  {match}{mean}"
