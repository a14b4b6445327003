"""The engine for tasks with no real input: it runs each, or says how long that would take."""

import time
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from bpverify.checks.bounds.search import CONTRADICTED, Search
from bpverify.checks.bounds.workers import shard_workers
from bpverify.checks.finite.causality import NotCausalError
from bpverify.checks.finite.planning import OnChoices, Plan, plan_for
from bpverify.checks.finite.probes import probe_beliefs
from bpverify.checks.finite.tally import Judge, Tally
from bpverify.checks.finite.walks import Shard, SharedPrefixes, Walk
from bpverify.checks.modules.mechanism import mechanism_evidence
from bpverify.checks.verify.engine import Engine, Evidence, Settings, Subject
from bpverify.checks.verify.outcome import AtLength, MeanError, Method
from bpverify.checks.verify.searching import explore
from bpverify.core.deadline import Deadline
from bpverify.core.progress import stage
from bpverify.core.result import Finding
from bpverify.core.resumable import fingerprint, resumable
from bpverify.models.tasks.domain import in_round_numbers
from bpverify.models.tasks.logits import LogitTask
from bpverify.models.tasks.sequences import SequenceTask
from bpverify.models.training.loop import one_thread

_TIMED, _TIMED_BATCHES, _PACE_SECONDS = 256, 4, 0.25
_ALONE, _ALONE_SECONDS = 16, 20.0
_BOTH_PRECISIONS = 3.5
"""Float64 takes about 2.5 times as long as float32."""

_WORTH_STARTING = 20
"""A run that would take up to so many time limits is started, since repeating it resumes it."""

_HOPELESS = 10
"""A rough estimate that is this far past that is not worth refining."""

_NOISE = 1e-5
"""Runs in other shapes of batch round otherwise: by this, and by ten times the gap to float64."""


class Enumerating(Engine):
    """Runs each possible input, in the model's own precision and in float64."""

    def misfit(self, subject: Subject) -> str | None:
        """Real inputs cannot be listed."""
        return "" if subject.model.task.box else None

    def fingerprint(self, subject: Subject) -> str | None:
        """The user's code counts by its graph."""
        model = subject.model
        return _name(subject, plan_for(OnChoices(model.untouched()), model.task.domain, Deadline()))

    def examine(self, subject: Subject, settings: Settings) -> Evidence:
        """The probes come last, as they do not bear on the verdict."""
        model, seed, deadline = subject.model, settings.seed, settings.goal.deadline
        search = Search(model=model, goal=settings.goal, seed=seed)
        evidence = _Examination(subject, settings, search).run()
        if not settings.mechanism:
            return evidence
        if isinstance(model.task, LogitTask):
            inside = probe_beliefs(search, settings, evidence.method == Method.ENUMERATED)
        else:
            inside = mechanism_evidence(model, seed, deadline)
        return replace(evidence, mechanism=inside)


def _name(subject: Subject, plan: Plan) -> str | None:
    task = subject.model.task
    reference = task.expected.fingerprint()
    domain = task.forward.fingerprint() if isinstance(task, SequenceTask) else task.choices
    if plan.captured is None or reference is None:
        return None
    return fingerprint(plan.captured.signature, reference, domain)


@dataclass
class _Examination:
    subject: Subject
    settings: Settings
    search: Search
    explored: bool = False
    mean: MeanError | None = None  # as measured, once it has explored

    def run(self) -> Evidence:
        search, deadline = self.search, self.settings.goal.deadline
        task, domain = search.model.task, search.domain
        length = len(domain.choices) if isinstance(task, SequenceTask) else 1
        each = _BOTH_PRECISIONS * self._seconds_each()
        whole = each * _as_float(domain.count)
        if whole / length > _HOPELESS * self._seconds_worth_starting():
            return self._searched(whole, domain.count)
        try:
            with stage("Capturing the graph"):
                plan = plan_for(OnChoices(search.model.untouched()), domain, deadline)
        except TimeoutError:
            return self._searched(whole, domain.count)
        if plan.inconstant:
            obstacle = f"no runs can vouch for the module, as {plan.uncaptured}"
            return replace(self._searched(None, domain.count), obstacle=obstacle, findings=())
        reason = plan.uncaptured and f"no one graph stands for it, as {plan.uncaptured}"
        if isinstance(task, SequenceTask) and task.expected is task.forward and plan.captured:
            try:
                walk = plan.shared(self.settings.device)
                how = "prefixes, each once, as its graph is causal"
                return self._enumerate(plan, walk, each * _as_float(walk.size) / length, how)
            except NotCausalError as error:
                reason = f"no prefixes were shared, as {error}"
        alone = plan.captured is None and self._can_run_alone()
        how = "inputs" if plan.captured else f"inputs, in batches of up to {search.batch:,}"
        how += " and alone" * alone + (f"; {reason}" if reason else "")
        walk = plan.whole(self.settings.device, search.batch, alone=alone)
        return self._enumerate(plan, walk, whole, how)

    def _seconds_each(self) -> float:
        """For one input of a batch. These runs also count against the bound."""
        search, each = self.search, self._seconds_for(1)
        with suppress(TimeoutError):
            rows = max(min(_TIMED, search.batch, int(_PACE_SECONDS / each)), 1)
            search.errors(*search.sample(rows))
            each = self._seconds_for(rows) / rows
        return each

    def _seconds_for(self, rows: int) -> float:
        sample, start = self.search.sample(rows), time.perf_counter()
        self.search.model.run(*sample)
        return time.perf_counter() - start

    def _can_run_alone(self) -> bool:
        seconds = self._seconds_for(1) * _as_float(self.search.domain.count)
        return seconds < min(_ALONE_SECONDS, self.settings.goal.deadline.left / 2)

    def _seconds_worth_starting(self) -> float:
        """Of this machine's time. A cluster's size is not known until it is used."""
        refuted = self.search.worst.error > self.search.goal.tolerance
        limits = 1 if refuted and self.explored else _WORTH_STARTING
        return self.settings.goal.deadline.left * limits * (100 if self.settings.cluster else 1)

    def _explore(self) -> None:
        if not self.explored:
            self.mean, self.explored = explore(self.search), True

    def _enumerate(self, plan: Plan, walk: Walk, seconds: float, how: str) -> Evidence:
        """`seconds` is a rough estimate."""
        search, deadline = self.search, self.settings.goal.deadline
        judge = Judge(walk=walk, task=search.model.task, failure=search.failure)
        if seconds > deadline.left / 2:
            seconds = self._timed(judge) or seconds
        if seconds > deadline.left / 2:  # it may not finish, so there must be something to report
            self._explore()
        if seconds > self._seconds_worth_starting():
            return self._searched(seconds, walk.size)
        tally = self._tally(plan, judge)
        if tally.at is not None:
            replayed = self._replay(tally.at, isinstance(walk, SharedPrefixes))
        if not tally.complete:
            resumes = _name(self.subject, plan) is not None
            advice = "the same command carries on from there" if resumes else "raise it"
            obstacle = f"{tally.inputs:,} inputs were run within the time limit; {advice}"
            evidence = self._searched(seconds, walk.size)
            return replace(evidence, obstacle=obstacle, inputs_run=search.runs + tally.inputs)
        if plan.captured is None:
            self._try_other_batches()
        noise = _NOISE * max(tally.highest, 1) + 10 * tally.gap
        if search.highest > tally.upper + noise or replayed < tally.worst.max() - noise:
            unlike = "its output on an input depends on the batch, or on the gradient mode"
            return self._enumerated(tally, CONTRADICTED if plan.captured else unlike, how)
        return self._enumerated(tally, None, how)

    def _timed(self, judge: Judge) -> float | None:
        """The seconds for a full run, from the fastest of a few batches in some subtrees."""
        walk, depth = judge.walk, len(self.search.domain.choices)
        roots = self.search.sample(self.search.batch)[1][:, : depth - min(depth // 2, 3)]
        shared, paces = isinstance(walk, SharedPrefixes), []
        workers, start = torch.get_num_threads() if shared else 1, time.perf_counter()
        with suppress(TimeoutError), one_thread() if shared else nullcontext():
            for batch in islice(walk.batches(Shard(roots, depth)), _TIMED_BATCHES):
                rows, now = judge.tally(batch).inputs, time.perf_counter()
                paces.append(rows / (now - start))
                start = now
        return _as_float(walk.size) / max(paces) / workers if paces else None

    def _tally(self, plan: Plan, judge: Judge) -> Tally:
        shards, total = judge.walk.shards(), Tally.empty(judge.positions)
        cluster, name = self.settings.cluster, _name(self.subject, plan)
        with ExitStack() as stack:
            executor = None
            # The user's own code runs on one thread, as it may not be safe on several.
            if cluster is not None or isinstance(judge.walk, SharedPrefixes):
                executor = stack.enter_context(
                    shard_workers(cluster, self.settings.device)
                ).executor
            kind = type(judge.walk).__name__, judge.failure, self.settings.device.type
            journal = stack.enter_context(resumable(name and fingerprint(name, kind)))
            advance = stack.enter_context(stage("Running every input"))
            tallies = journal.map(
                judge,
                shards,
                lambda shard: fingerprint(shard.roots.tolist(), shard.depth),
                executor,
                final=lambda tally: tally.complete,
                on_progress=lambda done: advance(done / len(shards), ""),
            )
            for tally in tallies:
                total.add(tally)
            journal.keep = not total.complete
        return total

    def _replay(self, choices: Tensor, causal: bool) -> float:
        """The error of the model itself on the worst input, which becomes the worst case."""
        search, reals = self.search, torch.zeros(1, 0, dtype=torch.float64)
        missing = len(search.domain.choices) - len(choices)
        padded = torch.cat([choices, choices.new_zeros(missing)])[None]
        whole = search.consider(reals, search.domain.made_possible(padded, search.generator))
        if causal:
            search.shorten()
        return whole.error

    def _try_other_batches(self) -> None:
        search = self.search
        with suppress(TimeoutError):
            for size in (*[1] * _ALONE, 2, 3, 4 * search.batch):
                search.goal.deadline.check()
                search.in_one_batch(*search.sample(size))

    def _enumerated(self, tally: Tally, obstacle: str | None, how: str) -> Evidence:
        search, task = self.search, self.search.model.task
        means, divergences = (tally.sums[1:] / tally.sums[0]).tolist()
        rows = zip(tally.worst.tolist(), means, divergences, strict=True)
        by_length = tuple(
            AtLength(length=k, worst=worst, mean=mean, kl=max(kl, 0.0))
            for k, (worst, mean, kl) in enumerate(rows, 1)
        )
        kl = sum(each.kl for each in by_length) / len(by_length)
        upper = None if obstacle else max(tally.upper, search.highest)
        if upper is not None and search.worst.error <= search.goal.tolerance < upper:
            obstacle = f"its runs in {search.model.precision} and float64 differ by {tally.gap:.3g}"
            if tally.worst.max() > search.goal.tolerance:
                obstacle = (
                    "it is past the tolerance in a batch or another gradient mode, but not alone"
                )
        return Evidence(
            method=Method.ENUMERATED,
            worst_case=search.worst,
            upper=upper,
            obstacle=obstacle,
            inputs_run=tally.inputs,
            by_length=by_length if isinstance(task, SequenceTask) else None,
            mean_error=MeanError(
                value=sum(means) / len(means), kl=kl if isinstance(task, LogitTask) else None
            ),
            findings=(Finding("Enumerated", f"{tally.inputs:,} {how}"),),
        )

    def _searched(self, seconds: float | None, size: int) -> Evidence:
        search = self.search
        self._explore()
        needed = "" if seconds is None else f" would take about {_duration(seconds)}"
        most = "up to " * search.domain.has_impossible
        whole = f"a full run of {most}{in_round_numbers(size)} inputs{needed}"
        return Evidence(
            method=Method.SEARCHED,
            worst_case=search.worst,
            obstacle=whole if needed else None,
            inputs_run=search.runs,
            mean_error=self.mean,
            full_run_seconds=seconds,
            findings=(Finding("Searched", f"{search.runs:,} inputs; {whole}"),),
        )


def _as_float(count: int) -> float:
    return float(min(count, 10**300))


_UNITS = (("years", 365.25 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60))


def _duration(seconds: float) -> str:
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("seconds", 1))
    return f"{float(f'{seconds / size:.2g}'):,g} {unit}"
