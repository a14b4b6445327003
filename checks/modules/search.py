"""Looks for the input on which any module is worst. It needs no graph and no gradient."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.verify.outcome import ErrorSlice, Region, WorstCase, output_errors
from bpverify.core.errors import InputError
from bpverify.models.files.loading import Posed

_BATCH = 1024
_CLIMBERS, _MOVES, _ROUNDS = 16, 24, 24
_RAYS, _RAY_STEPS = 128, 24


@dataclass(kw_only=True)
class Search:
    """Keeps the worst input found so far. An output that is not finite is off by `failure`."""

    model: Posed
    generator: torch.Generator
    failure: float
    worst: WorstCase = field(init=False)
    cases: Tensor = field(init=False)
    _at: tuple[Tensor, Tensor] = field(init=False)

    def __post_init__(self) -> None:
        self.cases = self.model.task.cases()
        reals, case = self.sample(1)
        self.worst, self._at = self._replay(reals, case), (reals, case)

    def sample(self, count: int, *, on_faces: float = 0.0) -> tuple[Tensor, Tensor]:
        """Reals [count, input] and case numbers [count]."""
        case = torch.randint(len(self.cases), (count,), generator=self.generator)
        return self.model.task.sample(count, self.generator, on_faces=on_faces), case

    def at_random(self, count: int) -> float:
        """Try `count` inputs, half of them near the box's faces, then climb from the worst."""
        halves = (self.sample(count // 2, on_faces=share) for share in (0.0, 0.6))
        reals, case = map(torch.cat, zip(*halves, strict=True))
        best = self._errors(reals, case).argsort(descending=True)[:_CLIMBERS]
        low, high = self.model.task.ranges()
        return self._climb(reals[best], case[best], (high - low) / 8)

    def from_boxes(self, boxes: Boxes) -> float:
        """Try the boxes' centres and some corners, and climb if one beats the worst so far."""
        before = self.worst.error
        corners = torch.randint(2, (3, *boxes.lo.shape), generator=self.generator) > 0
        reals = torch.cat([boxes.centres().lo, *boxes.lo.where(corners, boxes.hi)])
        best = self._errors(reals, boxes.case.repeat(4)).argmax(0, keepdim=True)
        if self.worst.error > before:
            box = boxes[best % len(boxes)]
            self._climb(reals[best], box.case, box.hi - box.lo)
        return self.worst.error

    def region(self, tolerance: float, samples: int) -> Region:
        """Where the model fails: the hull of rays from the worst input, as far as they fail."""
        task, (centre, case) = self.model.task, self._at
        low, high = task.ranges()
        lengths = torch.logspace(-6, 0, _RAY_STEPS, dtype=torch.float64)[:, None, None]
        directions = self._noise(_RAYS, len(low)) * (high - low)
        rays = (centre + lengths * directions).clamp(low, high)
        errors = self._errors(rays.flatten(0, 1), case.expand(_RAY_STEPS * _RAYS), keep=False)
        failing = (errors.view(_RAY_STEPS, _RAYS) > tolerance).cummin(0).values
        points = torch.cat([centre, rays[failing]])
        ends = zip(points.amin(0).tolist(), points.amax(0).tolist(), strict=True)
        share = (self._errors(*self.sample(samples), keep=False) > tolerance).double().mean()
        return Region(
            box=dict(zip(task.box, ends, strict=True)), share=share.item(), samples=samples
        )

    def error_slice(self) -> ErrorSlice | None:
        """The error as two inputs vary: first those whose worst value is not at an end."""
        (point,), case = self._at
        free = [
            (k, (name, *span))
            for k, (name, span) in enumerate(self.model.task.box.items())
            if span[0] < span[1]
        ]
        axes = dict(sorted(free, key=lambda each: point[each[0]].item() in each[1])[:2])

        def errors(reals: Tensor) -> Tensor:
            return self._errors(reals, case.expand(len(reals)), keep=False)

        return ErrorSlice.through(point, axes, errors) if axes else None

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=torch.float64)

    def _climb(self, reals: Tensor, case: Tensor, reach: Tensor) -> float:
        """Random moves of a few coordinates each, which shrink until they reach float32's grain."""
        low, high = self.model.task.ranges()
        for turn in range(_ROUNDS if len(low) else 0):
            shape = (len(reals), _MOVES, len(low))
            moves = self._noise(*shape) * (self._noise(*shape) > 0) * reach * 0.7**turn
            moves[:, 0] = 0
            tried = (reals[:, None] + moves).clamp(low, high)
            errors = self._errors(tried.flatten(0, 1), case.repeat_interleave(_MOVES))
            reals = tried[torch.arange(len(reals)), errors.view(shape[:2]).argmax(1)]
        return self.worst.error

    def _errors(self, reals: Tensor, case: Tensor, *, keep: bool = True) -> Tensor:
        """Each input's worst output. Only a run on one input alone counts, so that it replays."""
        parts = zip(reals.split(_BATCH), self.cases[case].split(_BATCH), strict=True)
        errors = torch.cat(
            [output_errors(*self._run(*part), self.failure).amax(1) for part in parts]
        )
        best = errors.argmax(0, keepdim=True)
        if keep and errors[best] > self.worst.error:
            found = self._replay(reals[best], case[best])
            if found.error > self.worst.error:
                self.worst, self._at = found, (reals[best], case[best])
        return errors

    def _run(self, reals: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        task = self.model.task
        expected = task.expected(reals, choices)
        if not (defined := expected.isfinite().all(1)).all():
            place = task.describe(reals[~defined][0], choices[~defined][0])
            raise InputError(f"the reference of task {task.name} is undefined at {place}")
        return self.model.run(reals, choices), expected

    def _replay(self, reals: Tensor, case: Tensor) -> WorstCase:
        task, choices = self.model.task, self.cases[case]
        output, expected = (each[0] for each in self._run(reals, choices))
        inputs = task.describe(reals[0], choices[0])
        return WorstCase.among(inputs, output, expected, [*task.reference], self.failure)
