"""Looks for the input on which any model is worst. It needs no graph and no gradient."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes, ErrorBounds, Goal
from bpverify.checks.bounds.worst_case import ErrorSlice, Region, WorstCase, output_errors
from bpverify.core.errors import InputError
from bpverify.core.result import Verdict
from bpverify.models.tasks.domain import Domain
from bpverify.models.tasks.task_model import TaskModel

SAMPLES = 20_000
CONTRADICTED = "a run of the model contradicts the bound, which is withdrawn; please report this"

_MOST_ROWS, _MOST_NUMBERS, _BATCH_SECONDS = 1024, 2**14, 0.4
_REAL_CLIMB = ((16, 24, 24),)
_DISCRETE_CLIMB = ((256, 8, 4), (64, 24, 5), (16, 64, 5))
"""Stages of a climb: how many of the best inputs go on, their moves a round, and the rounds."""

_RAYS, _RAY_STEPS = 128, 24
_LAST_RESORT_ROUNDS, _LAST_RESORT_SAMPLES = 10, 100_000
_GRACE = 0.5
"""Seconds past the deadline for describing what was found."""


@dataclass(kw_only=True)
class Search:
    """Keeps the worst input so far. Once time has run out, its methods return what they have.

    Only a run on one input alone counts as the `worst`, so that it replays. `highest` is the
    largest error of any run at all, which no bound may be below.
    """

    model: TaskModel
    goal: Goal
    seed: int
    first: tuple[Tensor, Tensor] | None = None  # the input to start from, by default a random one
    worst: WorstCase = field(init=False)
    highest: float = field(init=False, default=0.0)
    runs: int = field(init=False, default=0)
    batch: int = field(init=False)

    def __post_init__(self) -> None:
        self.generator = torch.Generator().manual_seed(self.seed)
        self._stop = self.goal.deadline.at
        self._at = self.first or self.sample(1)
        width = len(self.domain.box) // 8 + len(self.domain.choices)  # a token takes more room
        self.batch = max(min(_MOST_ROWS, _MOST_NUMBERS // max(width, 1)), 1)
        self._rows = 8  # grows to `batch`, unless the model is too slow for that
        start = time.time()
        self.worst = self.replay(*self._at)
        self._overhead = min(time.time() - start, _BATCH_SECONDS / 2)

    @property
    def domain(self) -> Domain:
        """The task's."""
        return self.model.task.domain

    @property
    def failure(self) -> float:
        """The error of an output that is not finite, which must refute."""
        return max(1.0, 2 * self.goal.tolerance) if self.goal.tolerance < math.inf else 1.0

    @contextmanager
    def for_at_most(self, seconds: float) -> Iterator[None]:
        """Stop sooner than the deadline, to leave time for other work."""
        self._stop = min(self.goal.deadline.at, time.time() + seconds)
        try:
            yield
        finally:
            self._stop = self.goal.deadline.at

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Reals and choices, each as often as the domain has it."""
        reals = self.domain.sample_reals(count, self.generator)
        return reals, self.domain.sample_choices(count, self.generator)

    def replay(self, reals: Tensor, choices: Tensor) -> WorstCase:
        """The worst output on one input [1, ...], run alone."""
        task, (output, expected) = self.model.task, self._run(reals, choices)
        error, place = output_errors(output, expected, self.failure)[0].max(0)
        index = task.expected.judged[int(place)] if task.expected.judged else int(place)
        self.highest = max(self.highest, error.item())
        return WorstCase(
            inputs=self.domain.describe(reals[0], choices[0]),
            token=index,
            name=task.output_name(index, choices[0]),
            output=output[0, place].real.item(),
            expected=expected[0, place].item(),
            error=error.item(),
        )

    def consider(self, reals: Tensor, choices: Tensor) -> WorstCase:
        """Replay one input, and keep it if it is the worst."""
        found = self.replay(reals, choices)
        if found.error > self.worst.error:
            self.worst, self._at = found, (reals, choices)
        return found

    def errors(self, reals: Tensor, choices: Tensor) -> Tensor:
        """[input, judged output]. Raises TimeoutError past the deadline."""
        parts, done = [], 0
        while done < len(reals):
            if (start := time.time()) > self._stop:
                raise TimeoutError
            some = reals[done : done + self._rows], choices[done : done + self._rows]
            parts.append(self.in_one_batch(*some))
            done += len(parts[-1])
            # Four times the rows take at most four times what is not the cost of any call at all.
            seconds = time.time() - start
            self._overhead = min(self._overhead, seconds)
            if seconds - self._overhead < _BATCH_SECONDS / 4 and len(parts[-1]) == self._rows:
                self._rows = min(4 * self._rows, self.batch)
        return torch.cat(parts)

    def in_one_batch(self, reals: Tensor, choices: Tensor) -> Tensor:
        """[input, judged output]. A new worst input is then run alone."""
        errors = output_errors(*self._run(reals, choices), self.failure)
        error, row = errors.amax(1).max(0, keepdim=True)
        self.highest = max(self.highest, error.item())
        if error > self.worst.error:
            self.consider(reals[row], choices[row])
        return errors

    def shorten(self) -> None:
        """Cut the worst sequence after its worst position, if that alone is as wrong."""
        reals, choices = self._at
        outputs = self.model.task.expected(reals, choices).shape[1] // choices.shape[1]
        with suppress(InputError):  # it may take one length only
            found = self.replay(reals, choices[:, : self.worst.token // outputs + 1])
            refutes = [each.error > self.goal.tolerance for each in (found, self.worst)]
            if (
                math.isclose(found.error, self.worst.error, rel_tol=1e-3, abs_tol=1e-6)
                and refutes[0] == refutes[1]
            ):
                self.worst = found

    def at_random(self, count: int) -> float:
        """Try `count` inputs, half of them near faces or rare, then climb from the worst."""
        domain, generator, half = self.domain, self.generator, count // 2
        low, high = domain.ranges()
        with suppress(TimeoutError):
            kept = []
            for size in map(len, torch.arange(half).split(4 * self.batch)):
                if time.time() > self._stop:
                    raise TimeoutError
                rare = domain.made_possible(domain.any_choices(size, generator), generator)
                usual = self.sample(size)
                reals = torch.cat([usual[0], domain.sample_reals(size, generator, on_faces=0.6)])
                choices = torch.cat([usual[1], rare])
                errors = self.errors(reals, choices).amax(1)
                best = errors.argsort(descending=True)[: _DISCRETE_CLIMB[0][0]]
                kept.append((reals[best], choices[best], errors[best]))
            reals, choices, errors = map(torch.cat, zip(*kept, strict=True))
            self._climb(reals, choices, errors, (high - low) / 8)
        return self.worst.error

    def from_boxes(self, boxes: Boxes, choices: Tensor) -> float:
        """Try the boxes' centres and some corners, and climb if one beats the worst so far."""
        before = self.worst.error
        corners = torch.randint(2, (3, *boxes.lo.shape), generator=self.generator) > 0
        reals = torch.cat([boxes.centres().lo, *boxes.lo.where(corners, boxes.hi)])
        with suppress(TimeoutError):
            error, best = self.errors(reals, choices.repeat(4, 1)).amax(1).max(0, keepdim=True)
            if self.worst.error > before:
                box = best % len(boxes)
                self._climb(reals[best], choices[box], error, (boxes.hi - boxes.lo)[box])
        return self.worst.error

    def settle(
        self, upper: float | None, obstacle: str | None, rounds: int = _LAST_RESORT_ROUNDS
    ) -> tuple[float | None, str | None]:
        """Search on while nothing is decided, and withdraw a bound that any run contradicts."""
        for _ in range(rounds):
            verdict = ErrorBounds(lower=self.worst.error, upper=upper).verdict(self.goal.tolerance)
            if verdict != Verdict.UNDECIDED or self.goal.deadline.passed:
                break
            self.at_random(_LAST_RESORT_SAMPLES)
        return self.checked(upper, obstacle)

    def checked(self, upper: float | None, obstacle: str | None) -> tuple[float | None, str | None]:
        """The bound and its obstacle, or no bound if a run has passed it."""
        if upper is not None and not self.highest <= upper < math.inf:
            return None, CONTRADICTED
        return upper, obstacle

    def region(self) -> Region | None:
        """Where a refuted model fails: the hull of rays from its worst input, while they fail."""
        (centre, choices), tolerance = self._at, self.goal.tolerance
        if self.worst.error <= tolerance or not self.domain.box:
            return None
        low, high = self.domain.ranges()
        lengths = torch.logspace(-6, 0, _RAY_STEPS, dtype=torch.float64)[:, None, None]
        rays = (centre + lengths * self._noise(_RAYS, len(low)) * (high - low)).clamp(low, high)
        self._stop = self.goal.deadline.at + _GRACE
        try:
            errors = self.errors(rays.flatten(0, 1), choices.expand(_RAY_STEPS * _RAYS, -1))
            share = (self.errors(*self.sample(SAMPLES)).amax(1) > tolerance).double().mean()
        except TimeoutError:
            return None
        failing = (errors.amax(1).view(_RAY_STEPS, _RAYS) > tolerance).cummin(0).values
        points = torch.cat([centre, rays[failing], *[self._at[0]] * (self._at[0] is not centre)])
        ends = zip(points.amin(0).tolist(), points.amax(0).tolist(), strict=True)
        box = dict(zip(self.domain.box, ends, strict=True))
        return Region(box=box, share=share.item(), samples=SAMPLES)

    def error_slice(self) -> ErrorSlice | None:
        """The error as two inputs vary: first those whose worst value is not at an end."""
        (point,), choices = self._at
        spans = enumerate(self.domain.box.items())
        free = [(k, (name, *span)) for k, (name, span) in spans if span[0] < span[1]]
        axes = dict(sorted(free, key=lambda each: point[each[0]].item() in each[1])[:2])

        def errors(reals: Tensor) -> Tensor:
            return self.errors(reals, choices.expand(len(reals), -1)).amax(1)

        self._stop = self.goal.deadline.at + _GRACE
        try:
            return ErrorSlice.through(point, axes, errors) if axes else None
        except TimeoutError:
            return None
        finally:
            self._stop = self.goal.deadline.at

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=torch.float64)

    def _climb(self, reals: Tensor, choices: Tensor, errors: Tensor, reach: Tensor) -> None:
        """Each input takes its best of some random moves, which shrink to float32's grain."""
        low, high = self.domain.ranges()
        many = self.domain.count > _MOST_ROWS
        for stages, discrete in (
            (_DISCRETE_CLIMB * many, True),
            (_REAL_CLIMB * bool(len(low)), False),
        ):
            for climbers, moves, rounds in stages:
                best = errors.argsort(descending=True)[:climbers]
                reals, choices, errors = reals[best], choices[best], errors[best]
                for turn in range(rounds):
                    at, among = (each.repeat_interleave(moves, 0) for each in (reals, choices))
                    if discrete:
                        among = self._mutated(among)
                    else:
                        step = self._noise(*at.shape) * (self._noise(*at.shape) > 0)
                        at = (at + step * reach * 0.7**turn).clamp(low, high)
                    found, move = self.errors(at, among).amax(1).view(-1, moves).max(1)
                    move += moves * torch.arange(len(move))
                    better = (found >= errors)[:, None]
                    reals, choices = (
                        at[move].where(better, reals),
                        among[move].where(better, choices),
                    )
                    errors = errors.maximum(found)

    def _mutated(self, choices: Tensor) -> Tensor:
        """A few choices are drawn again, or a run of them is taken from another input."""
        (count, width), generator = choices.shape, self.generator
        places = torch.arange(width)
        start, other = torch.randint(width, (2, count, 1), generator=generator)
        kind, span = torch.rand(2, count, 1, generator=generator)
        run = (places >= start) & (places <= start + span**3 * width / 2)
        scattered = (places == start) | ((places == other) & (span < 0.3))
        fresh = self.domain.any_choices(count, generator)
        borrowed = choices[torch.randperm(count, generator=generator)]
        changed = borrowed.where((kind > 0.8) & (borrowed != choices), fresh)
        mutated = changed.where(run.where(kind > 0.5, scattered), choices)
        return self.domain.made_possible(mutated, generator)

    def _run(self, reals: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        self.runs += len(reals)
        return self.model.run(reals, choices), self.model.task.defined(reals, choices)
