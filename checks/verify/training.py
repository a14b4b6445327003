"""`train`: reference models, from random weights."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from bpverify.bridge.specification import shipped_specification
from bpverify.checks.rounds.looped_attack import counterexamples
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable
from bpverify.core.result import Finding
from bpverify.models.encoder import recipes as encoder_recipes
from bpverify.models.encoder.module import ACTIVATIONS, Encoder
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.gather_update import recipe as layer_recipe
from bpverify.models.gather_update.layer import TASK, GatherUpdate, GatherUpdateTask, check_sizes
from bpverify.models.message_passing import recipe as looped_recipe
from bpverify.models.message_passing.looped import MODEL, LoopedTransformer
from bpverify.models.message_passing.module import TASK as MESSAGE_PASSING
from bpverify.models.tasks.builtin import two_variable
from bpverify.models.tasks.task_model import TaskModel
from bpverify.models.training.loop import one_thread
from bpverify.models.training.outcome import NewModel

_HELD_OUT, _HELD_OUT_TREES = 20_000, 200


@dataclass(frozen=True, kw_only=True)
class Trained(NewModel):
    """`mae` is measured on fresh uniform samples, after any sharpening of the query matrices."""

    task: str
    steps: int
    mae: float
    sharpening: float


@dataclass(frozen=True, slots=True)
class _Fitted:
    module: nn.Module
    name: str | None  # as `--model` takes it
    steps: int
    mae: float
    sharpening: float
    findings: tuple[Finding, ...]


def train(
    task: str = TASK,
    output: StrPath | None = None,
    *,
    steps: int | None = None,
    tokens: int | None = None,
    width: int | None = None,
    rank: int | None = None,
    sharpen: bool = True,
    recipe: str | None = None,
    activation: str | None = None,
    seed: int = 0,
) -> Trained:
    """Train a model for `task` from random weights, and write it to `output`.

    gather-update takes `tokens` (default 8), `width` and `rank`. Gradients fade as attention
    sharpens, which leaves a few wirings soft. So unless `sharpen` is off, the query matrices are
    then scaled up, as far as it does no harm on held-out data.

    two-variable takes a `recipe`, best or published, and an `activation`, relu or sigmoid.

    message-passing is a looped transformer, fitted to small random trees and then to the
    verifier's counterexamples.
    """
    foreign: dict[str, dict[str, object]] = {
        TASK: {"recipe": recipe, "activation": activation},
        "two-variable": {"tokens": tokens, "width": width, "rank": rank},
    }
    foreign[MESSAGE_PASSING] = foreign[TASK] | foreign["two-variable"]
    if task not in foreign:
        raise InputError(f"unknown task {task!r}; the tasks to train are: {', '.join(foreign)}")
    if given := [name for name, value in foreign[task].items() if value is not None]:
        raise InputError(f"task {task} has no {given[0]} to choose")
    if steps is not None and not 10 <= steps <= 10**9:
        raise InputError(f"training needs at least 10 steps, and at most a billion, not {steps}")
    if output is not None:
        check_writable(output)

    generator = torch.Generator().manual_seed(seed)
    with one_thread():
        if task == TASK:
            tokens = 8 if tokens is None else tokens
            fitted = _layer(tokens, width, rank, steps or layer_recipe.STEPS, sharpen, generator)
        elif task == MESSAGE_PASSING:
            fitted = _looped(steps or looped_recipe.STEPS, generator)
        else:
            fitted = _encoder(recipe or "best", activation or "relu", steps, generator)
    if output is not None:
        write_checkpoint(fitted.module, output, fitted.name)
    error = Finding("Mean error", f"{fitted.mae:.2g} on samples; `verify` finds the worst case")
    return Trained(
        summary=f"Trained {task} for {fitted.steps:,} steps from random weights"
        + (f", into {output}" if output else ""),
        findings=(*fitted.findings, error),
        module=fitted.module,
        path=None if output is None else Path(output),
        task=task,
        steps=fitted.steps,
        mae=fitted.mae,
        sharpening=fitted.sharpening,
    )


def _layer(
    tokens: int,
    width: int | None,
    rank: int | None,
    steps: int,
    sharpen: bool,
    generator: torch.Generator,
) -> _Fitted:
    width = max(32, 3 * tokens // 2) if width is None else width
    rank = max(8, min(tokens, 64)) if rank is None else rank
    check_sizes(tokens, width, rank, "the layer")
    layer = GatherUpdate(tokens, width, rank, generator=generator)
    data = GatherUpdateTask(tokens, shipped_specification())
    layer_recipe.descend(layer, data, steps, generator)
    held_out = _HELD_OUT // tokens
    sharpening = layer_recipe.sharpen(layer, data, held_out, generator) if sharpen else 1.0
    mae = layer_recipe.errors(layer, data, *data.sample(held_out, generator)).mean().item()
    scaled = f"the query matrices were multiplied by {sharpening:g} after training"
    findings = (
        Finding("Model", f"{tokens} tokens, width {width}, rank {rank}"),
        Finding("Sharpening", "none" if sharpening == 1 else scaled),
    )
    return _Fitted(layer, None, steps, mae, sharpening, findings)


def _looped(steps: int, generator: torch.Generator) -> _Fitted:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(generator.initial_seed())
        block = LoopedTransformer()
    draw, most = np.random.default_rng(generator.initial_seed()), looped_recipe.MOST_VARIABLES
    fed_back = looped_recipe.teach(block, steps, counterexamples, draw)
    fresh = looped_recipe.Forest(looped_recipe.random_examples(_HELD_OUT_TREES, most, draw))
    with torch.no_grad():
        found = block(fresh.tokens, fresh.evidence.float(), fresh.rounds).sigmoid()
        mae = (found - fresh.exact()).abs().mean().item()
    size = sum(each.numel() for each in block.parameters())
    findings = (
        Finding("Model", f"{MODEL}, {size} parameters"),
        Finding("Data", f"trees of up to {most} variables, {fed_back} chosen by the verifier"),
    )
    return _Fitted(block, MODEL, steps, mae, 1.0, findings)


def _encoder(
    recipe: str, activation: str, steps: int | None, generator: torch.Generator
) -> _Fitted:
    for value, known in ((recipe, encoder_recipes.RECIPES), (activation, ACTIVATIONS)):
        if value not in known:
            raise InputError(f"expected {' or '.join(known)}, not {value!r}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(generator.initial_seed())
        model = TaskModel(Encoder(activation), two_variable())
    descend, usual = encoder_recipes.RECIPES[recipe]
    descend(model, steps or usual, generator)
    with torch.no_grad():
        tables = model.task.domain.sample_reals(_HELD_OUT, generator)
        mae = encoder_recipes.errors(model.eval(), tables).abs().mean().item()
    name, size = f"{activation}-encoder", sum(each.numel() for each in model.parameters())
    findings = (Finding("Model", f"{name}, {size:,} parameters, by the {recipe} recipe"),)
    return _Fitted(model.module, name, steps or usual, mae, 1.0, findings)
