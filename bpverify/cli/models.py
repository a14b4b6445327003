"""`construct` and `train`."""

from pathlib import Path
from typing import Annotated

import typer

import bpverify
from bpverify.cli.common import JsonFlag, Seed, finish

Output = Annotated[Path, typer.Option("--output", "-o", help="The checkpoint to write.")]
Tokens = Annotated[int, typer.Option(help="The number of tokens.")]


def construct(
    output: Output,
    tokens: Tokens = 8,
    sharpness: Annotated[
        float | None,
        typer.Option(help="Scales the scores. Default: enough to be exact in float32."),
    ] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Write the weights proved in Lean as a checkpoint."""
    finish(bpverify.construct(tokens, output, sharpness=sharpness), as_json)


def train(
    task: Annotated[str, typer.Argument(help="gather-update")],
    output: Output,
    tokens: Tokens = 8,
    width: Annotated[int | None, typer.Option(help="Default: grows with the tokens.")] = None,
    rank: Annotated[int | None, typer.Option(help="Default: grows with the tokens.")] = None,
    steps: Annotated[int, typer.Option(help="Optimiser steps.")] = 6000,
    sharpen: Annotated[bool, typer.Option(help="Scale up the queries afterwards.")] = True,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train a reference model from random weights."""
    result = bpverify.train(
        task, output, tokens=tokens, width=width, rank=rank, steps=steps, sharpen=sharpen, seed=seed
    )
    finish(result, as_json)
