"""`verify` and `demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import bpverify
from bpverify.cli.common import JsonFlag, Seed, finish


def verify(
    checkpoints: Annotated[list[Path], typer.Argument(help="safetensors or torch.save files.")],
    task: Annotated[str, typer.Option(help="What the model should compute.")] = "gather-update",
    tolerance: Annotated[
        float | None, typer.Option(help="The largest error allowed. Default: 0.01.")
    ] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds before giving up.")] = 600,
    require_match: Annotated[
        bool, typer.Option("--require-match", help="Fail unless the weights are BP's too.")
    ] = False,
    certificate: Annotated[
        Path | None, typer.Option(help="Write a Lean proof of the bound to this file.")
    ] = None,
    check_certificate: Annotated[
        Path | None, typer.Option(help="Have Lean check this certificate against the checkpoint.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(help="Which model, in a checkpoint that holds several.")
    ] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Certify a checkpoint's worst error, or refute it."""
    options: dict[str, Any] = dict(  # noqa: C408
        task=task,
        tolerance=tolerance,
        time_limit=time_limit,
        require_match=require_match,
        certificate=certificate,
        check_certificate=check_certificate,
        key=key,
        seed=seed,
    )
    if len(checkpoints) > 1:
        finish(bpverify.verify_all(checkpoints, **options), as_json)
    finish(bpverify.verify(checkpoints[0], **options), as_json)


def demo(seed: Seed = 0, as_json: JsonFlag = False) -> None:
    """Train a model, certify it, then refute a damaged copy."""
    from bpverify.report.terminal import show

    result = bpverify.demo(seed=seed)
    if not as_json:
        for step in (result.training, result.trained, result.damaged):
            show(step)
            print()
    finish(result, as_json)
