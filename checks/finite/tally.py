"""Sums up the errors of batches, in memory that does not grow with their number."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.checks.bounds.worst_case import output_errors
from bpverify.checks.finite.walks import Batch, Shard, Walk
from bpverify.models.tasks.logits import LogitTask
from bpverify.models.tasks.sequences import SequenceTask
from bpverify.models.tasks.task import Task


@dataclass
class Tally:
    """Tensors are [position]. All but `upper` is of the model's own precision."""

    worst: Tensor
    sums: Tensor  # [3, position]: of the inputs' probabilities, and of those times error and KL
    inputs: int = 0
    highest: float = 0.0  # the worst error in either precision
    gap: float = 0.0  # the largest difference between the two
    at: Tensor | None = None  # the choices of the worst input
    complete: bool = True

    @staticmethod
    def empty(positions: int) -> Tally:
        """Of no inputs."""
        zeros = torch.zeros(4, positions, dtype=torch.float64)
        return Tally(zeros[0], zeros[1:])

    @property
    def upper(self) -> float:
        """What enumeration certifies."""
        return self.highest + self.gap

    def add(self, other: Tally, first_position: int = 0) -> None:
        """Count another's inputs too."""
        if other.at is not None and (self.at is None or other.worst.max() > self.worst.max()):
            self.at = other.at
        span = slice(first_position, first_position + len(other.worst))
        self.worst[span] = self.worst[span].maximum(other.worst)
        self.sums[:, span] += other.sums
        self.inputs += other.inputs
        self.highest, self.gap = max(self.highest, other.highest), max(self.gap, other.gap)
        self.complete &= other.complete


@dataclass(frozen=True, kw_only=True)
class Judge:
    """All that a worker needs for a shard. An output that is not finite is off by `failure`."""

    walk: Walk
    task: Task
    failure: float

    @property
    def positions(self) -> int:
        """How many the errors are listed by."""
        return len(self.task.choices) if isinstance(self.task, SequenceTask) else 1

    @torch.no_grad()
    def __call__(self, shard: Shard) -> Tally:
        """As much of the shard as time allows."""
        total = Tally.empty(self.positions)
        try:
            for batch in self.walk.batches(shard):
                position = 0 if batch.belief is None else batch.choices.shape[1] - 1
                total.add(self.tally(batch), position)
        except TimeoutError:
            total.complete = False
        return total

    def tally(self, batch: Batch) -> Tally:
        """Of one batch."""
        task, choices = self.task, batch.choices
        if batch.belief is not None and isinstance(task, SequenceTask):
            expected = task.forward.next_symbol(batch.belief).exp()
        else:
            expected = task.defined(torch.zeros(len(choices), 0, dtype=torch.float64), choices)
        *own, wide = map(task.decoded, batch.outputs)
        errors = [task.by_position(output_errors(o, expected, self.failure)).amax(2) for o in own]
        worst, rows = torch.stack(errors).amax(0).max(0)
        divergence = torch.zeros_like(errors[0])
        if isinstance(task, LogitTask):
            ratio = expected.log() - task.log_decoded(batch.outputs[0])
            divergence = task.by_position((expected * ratio).where(expected > 0, 0)).sum(2)
        weights = batch.log_weight.exp()[:, None].expand_as(divergence)
        sums = torch.stack([weights, weights * errors[0], weights * divergence]).sum(1)
        return Tally(
            worst=worst.cpu(),
            sums=sums.cpu(),
            inputs=len(choices),
            highest=max(
                worst.max().item(), output_errors(wide, expected, self.failure).max().item()
            ),
            gap=max(output_errors(each, wide, self.failure).max().item() for each in own),
            at=choices[rows[worst.argmax()]].cpu().clone(),
        )
