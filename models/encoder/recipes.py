"""Two ways to train the encoder of Experiment 1: as published, and for a low worst case."""

import math
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from bpverify.models.tasks.task_model import TaskModel
from bpverify.models.training.loop import fit, one_cycle

_BATCH = 256
_TRAINING, _VALIDATION, _EPOCHS = 18_000, 2_000, 50
_STEPS_AN_EPOCH = math.ceil(_TRAINING / _BATCH)


def errors(model: TaskModel, tables: Tensor) -> Tensor:
    """Output minus reference [batch, judged output], on factor tables [batch, 4]."""
    choices = tables.new_zeros(len(tables), 0)
    output: Tensor = model(tables.float(), choices)
    return output - model.task.expected(tables, choices).float()


def _published(model: TaskModel, steps: int, generator: torch.Generator) -> None:
    """A fixed uniform data set, and a learning rate that halves when validation stalls."""
    data = model.task.domain.sample_reals(_TRAINING + _VALIDATION, generator)
    training, validation = data.split(_TRAINING)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    plateau = ReduceLROnPlateau(optimiser, patience=5, factor=0.5, min_lr=1e-5)

    def epochs() -> Iterator[Tensor]:
        while True:
            yield from training[torch.randperm(_TRAINING, generator=generator)].split(_BATCH)
            with torch.no_grad():
                plateau.step(errors(model, validation).abs().mean().item())

    batches = epochs()
    fit("Training", optimiser, lambda _: errors(model, next(batches)).square().mean(), steps)


def _best(model: TaskModel, steps: int, generator: torch.Generator) -> None:
    """Fresh samples, half of them where the reference is steep: small entries, and the faces."""
    task = model.task
    low, high = task.domain.ranges()
    optimiser = torch.optim.Adam(model.parameters(), 3e-3, (0.9, 0.99), eps=1e-12, fused=True)

    def loss(done: float) -> Tensor:
        uniform = task.domain.sample_reals(_BATCH // 2, generator)
        unit = (task.domain.sample_reals(_BATCH // 2, generator, on_faces=0.4) - low) / (high - low)
        return errors(model, torch.cat([uniform, low * (high / low) ** unit])).square().mean()

    fit("Training", optimiser, loss, steps, one_cycle(optimiser, steps))


RECIPES: Mapping[str, tuple[Callable[[TaskModel, int, torch.Generator], None], int]] = {
    "best": (_best, 12_000),
    "published": (_published, _EPOCHS * _STEPS_AN_EPOCH),
}
"""Each recipe, and its usual number of steps."""
