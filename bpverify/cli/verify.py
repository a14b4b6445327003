"""`verify` and `demo`."""

from pathlib import Path
from typing import Annotated

import typer

import bpverify
from bpverify.cli.common import JsonFlag, Seed, finish


def verify(
    checkpoint: Annotated[Path, typer.Argument(help="A safetensors or torch.save file.")],
    task: Annotated[str, typer.Option(help="What the model should compute.")] = "gather-update",
    tolerance: Annotated[float, typer.Option(help="The largest error allowed.")] = 0.01,
    time_limit: Annotated[float, typer.Option(help="Seconds before giving up.")] = 600,
    require_match: Annotated[
        bool, typer.Option("--require-match", help="Fail unless the weights are BP's too.")
    ] = False,
    key: Annotated[
        str | None, typer.Option(help="Which model, in a checkpoint that holds several.")
    ] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Certify a checkpoint's worst error, or refute it."""
    result = bpverify.verify(
        checkpoint,
        task=task,
        tolerance=tolerance,
        time_limit=time_limit,
        require_match=require_match,
        key=key,
        seed=seed,
    )
    finish(result, as_json)


def demo(seed: Seed = 0, as_json: JsonFlag = False) -> None:
    """Train a model, certify it, then refute a damaged copy."""
    from bpverify.report.terminal import show

    result = bpverify.demo(seed=seed)
    if not as_json:
        for step in (result.training, result.trained, result.damaged):
            show(step)
            print()
    finish(result, as_json)
