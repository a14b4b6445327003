"""Measures `verify` through the command line.

Run `python -m benchmarks.verify [tokens] [trained] [certificate] [encoder] [others]` from the
checkout. `encoder` needs ../shared.
"""

import sys
import tempfile
from pathlib import Path

import torch

import bpverify
from benchmarks.measure import command
from bpverify.models.encoder.recipes import RECIPES
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.tasks.builtin import two_variable
from bpverify.models.tasks.task_model import TaskModel
from tests import modules

SHARED = Path("../shared/checkpoints")


def report(title: str, *arguments: object) -> None:
    run = command("verify", *arguments)
    result = run.json
    lower, upper = result["error"].values()
    bounds = f"{lower:.3g} to {upper:.3g}" if upper else f"{lower:.3g}"
    print(f"{title}: {result['verdict']}, {bounds}, match {result['weights']['match']}; {run}")


def tokens(folder: Path) -> None:
    for count in (2, 8, 32, 64, 128):
        bpverify.construct(count, path := folder / "proven.safetensors")
        report(f"construct, {count} tokens", path, "--tolerance", 1e-4)


def trained(folder: Path) -> None:
    for count, seed in [*((8, seed) for seed in range(5)), *((32, seed) for seed in range(3))]:
        bpverify.train(output=(path := folder / "layer.safetensors"), tokens=count, seed=seed)
        report(f"trained, {count} tokens, seed {seed}", path, "--tolerance", 1e-3)


def certificate(folder: Path) -> None:
    bpverify.train(output=(path := folder / "layer.safetensors"))
    report("writing a certificate", path, "--certificate", folder / "Layer.lean")
    report("checking it", path, "--check-certificate", folder / "Layer.lean")


def encoder(folder: Path) -> None:
    stock = (SHARED / "stock_encoder.safetensors", "--model", f"{SHARED}/stock_encoder.py:Net")
    for tolerance in (0.0407, 0.0566):
        report(
            f"shared, at {tolerance}", *stock, "--task", "two-variable", "--tolerance", tolerance
        )


def others(folder: Path) -> None:
    path, (descend, steps) = folder / "encoder.safetensors", RECIPES["published"]
    model = TaskModel(modules.HandWritten(), two_variable())
    generator = torch.manual_seed(0)
    for part in model.modules():
        getattr(part, "reset_parameters", lambda: None)()
    descend(model, steps, generator)
    write_checkpoint(model.module, path)
    own = ("--task", "two-variable", "--model", f"{modules.__file__}:HandWritten")
    report("hand-written, post-norm, GELU", path, *own, "--tighten", 1.25)
    for seed in range(3):
        bpverify.train("two-variable", path, recipe="published", seed=seed)
        report(f"encoder, seed {seed}", path, "--tighten", 1.25)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (tokens, trained, certificate, encoder, others)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
