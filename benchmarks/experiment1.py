"""Experiment 1: does an encoder trained on two-variable factor graphs do BP?

Run `python -m benchmarks.experiment1 FOLDER [SECONDS]` from the checkout. Models are kept in
FOLDER, and trained only if absent. SECONDS is the time to spend on each model's bound.
"""

import sys
from pathlib import Path

import torch

import bpverify
from benchmarks.ledger import record_figure
from bpverify.checks.verify.request import Request
from bpverify.models.encoder.recipes import errors
from bpverify.models.tasks.task_model import TaskModel

COMMAND = "python -m benchmarks.experiment1 FOLDER"
PUBLISHED_MAE, PUBLISHED_SIZE = 0.000752, 5000
OUTSIDE = {"below": (0.01, 0.05), "above": (1.0, 2.0)}


@torch.no_grad()
def mean_error(model: TaskModel, span: tuple[float, float]) -> float:
    tables = model.task.within({"table": span}).domain.sample_reals(
        100_000, torch.Generator().manual_seed(1)
    )
    return errors(model, tables).abs().mean().item()


def main(folder: Path, seconds: float) -> None:
    for recipe in ("published", "best"):
        for activation in ("relu", "sigmoid"):
            path = folder / f"{recipe}-{activation}-0.safetensors"
            if not path.exists():
                bpverify.train("two-variable", path, recipe=recipe, activation=activation)
            model = Request().subject(path).model
            mae = mean_error(model, (0.05, 1.0))
            result = bpverify.verify(path, tighten=1.25, mechanism=True, time_limit=seconds)
            print(f"{recipe}, {activation}: MAE {mae:.3g}, {result.error}")
            print(f"  bounded for {result.history[-1][0]:.0f} s")
            print("  outside:", {k: f"{mean_error(model, v):.3g}" for k, v in OUTSIDE.items()})
            for kind in ("routing", "probe", "interchange"):
                pairs = [(m.score, m.control) for m in getattr(result.mechanism, kind)]
                print(f"  {kind}:", ", ".join(f"{a:.3f} ({b:.3f})" for a, b in pairs), flush=True)
            if (recipe, activation) == ("published", "relu"):
                record(model, mae, result)


def record(model: TaskModel, mae: float, result: bpverify.Verification) -> None:
    size, inside = sum(each.numel() for each in model.parameters()), result.mechanism
    routing, swap = inside.routing[0], min(inside.interchange, key=lambda each: each.score)
    for claim, figure, agrees in (
        (
            "bp.learned_accuracy",
            f"The published recipe gives MAE {mae:.2g}; its worst error is at least "
            f"{result.error.lower:.2g}.",
            mae < 1.5 * PUBLISHED_MAE,
        ),
        (
            "bp.learned_weights",
            f"A ReLU encoder has no reading as BP's weights. Its best head puts "
            f"{routing.score:.0%} of its attention on the graph's edges ({routing.control:.0%} "
            "with random weights), "
            f"and its weakest interchange gives {swap.score:.0%} of BP's effect.",
            min(routing.score, swap.score) > 0.95,
        ),
        ("bp.learned_size", f"It has {size:,} parameters.", size < 1.5 * PUBLISHED_SIZE),
    ):
        record_figure(claim, command=COMMAND, figure=figure, agrees=agrees)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) > 2 else 600)
