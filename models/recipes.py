"""`train`: reference models, from random weights."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from bpverify.bridge.specification import shipped_specification
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable
from bpverify.core.result import Finding
from bpverify.models.built import Built
from bpverify.models.checkpoints import write_checkpoint
from bpverify.models.gather_update import TASK, GatherUpdate, GatherUpdateTask, check_sizes
from bpverify.models.training import fit, one_cycle, one_thread

_SHARPENINGS = (1.0, 1.5, 2.0, 3.0)
_FEW_TOKENS = 8
_BATCH = 64
_HELD_OUT = 20_000


@dataclass(frozen=True, kw_only=True)
class Trained(Built):
    """`mae` is measured on fresh uniform samples, after the query matrices were sharpened."""

    task: str
    steps: int
    mae: float
    sharpening: float


def train(
    task: str = TASK,
    output: StrPath | None = None,
    *,
    tokens: int = 8,
    width: int | None = None,
    rank: int | None = None,
    steps: int = 6000,
    sharpen: bool = True,
    seed: int = 0,
) -> Trained:
    """Train a model for `task` from random weights, and write it to `output`.

    Gradients fade as attention sharpens, which leaves a few wirings soft. So unless `sharpen` is
    off, the query matrices are then scaled up, as far as it does no harm on held-out data.
    """
    if task != TASK:
        raise InputError(f"unknown task {task!r}; the tasks are: {TASK}")
    width = max(32, 3 * tokens // 2) if width is None else width
    rank = max(8, min(tokens, 64)) if rank is None else rank
    check_sizes(tokens, width, rank, "the layer")
    if steps < 10:
        raise InputError(f"training needs at least 10 steps, not {steps}")
    if output is not None:
        check_writable(output)

    generator = torch.Generator().manual_seed(seed)
    layer = GatherUpdate(tokens, width, rank, generator=generator)
    data = GatherUpdateTask(tokens, shipped_specification())
    with one_thread():
        _descend(layer, data, steps, generator)
        sharpening = _sharpen(layer, data, generator) if sharpen else 1.0
        mae = _errors(layer, data, *data.sample(_HELD_OUT // tokens, generator)).mean().item()
    if output is not None:
        write_checkpoint(layer, output)
    scaled = f"the query matrices were multiplied by {sharpening:g} after training"
    return Trained(
        summary=f"Trained {task} on {tokens} tokens" + (f" into {output}" if output else ""),
        findings=(
            Finding("Model", f"width {width}, rank {rank}, {steps:,} steps from random weights"),
            Finding("Sharpening", "none" if sharpening == 1 else scaled),
            Finding("Mean error", f"{mae:.2g} on samples; `verify` finds the worst case"),
        ),
        module=layer,
        path=None if output is None else Path(output),
        task=task,
        steps=steps,
        mae=mae,
        sharpening=sharpening,
    )


def _descend(
    layer: GatherUpdate, data: GatherUpdateTask, steps: int, generator: torch.Generator
) -> None:
    # With many tokens, scores that grow unchecked let rare wirings of the keys outscore a target.
    rate, decay = (1e-2, 0.0) if data.tokens <= _FEW_TOKENS else (5e-3, 0.1)
    parameters = dict(layer.named_parameters())
    groups = [
        {
            "params": [parameters.pop("attn.query"), parameters.pop("attn.key")],
            "weight_decay": decay,
        },
        {"params": list(parameters.values()), "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, rate, (0.9, 0.98), eps=1e-12, fused=True)

    def loss(done: float) -> Tensor:
        """Squared error, weighted more and more as an error in log-odds.

        In probabilities alone, faults of the two slots can hide where the sigmoid is flat.
        Where both pointers name one token, opposite faults even cancel to first order, so there
        the slots are also asked to agree.
        """
        beliefs, pointers = data.sample(_BATCH, generator, on_ends=1 / 3)
        expected = data.reference(beliefs, pointers).float()
        late = min(max(3 * done - 1, 0), 1)
        evidence = layer.evidence(beliefs, pointers)
        error: Tensor = (layer.pool(evidence) - expected) / (4 * expected * (1 - expected)) ** late
        disagreement = evidence.sigmoid().diff()[..., 0] * (pointers.diff()[..., 0] == 0)
        return error.square().mean() + late * disagreement.square().mean()

    fit("Training", optimiser, loss, steps, one_cycle(optimiser, steps))


@torch.no_grad()
def _errors(
    layer: GatherUpdate, data: GatherUpdateTask, beliefs: Tensor, pointers: Tensor
) -> Tensor:
    output: Tensor = layer(beliefs, pointers)
    return (output - data.reference(beliefs, pointers)).abs()


@torch.no_grad()
def _sharpen(layer: GatherUpdate, data: GatherUpdateTask, generator: torch.Generator) -> float:
    inputs = data.sample(_HELD_OUT // data.tokens, generator, on_ends=0.9)
    query = layer.attn["query"].clone()
    worst = {}
    for factor in _SHARPENINGS:
        layer.attn["query"].copy_(query * factor)
        worst[factor] = _errors(layer, data, *inputs).max().item()
    best = min(worst.values())
    chosen = next((factor for factor in _SHARPENINGS[::-1] if worst[factor] <= 1.1 * best), 1.0)
    layer.attn["query"].copy_(query * chosen)
    return chosen
