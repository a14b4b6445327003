"""`construct` and `train`."""

from pathlib import Path
from typing import Annotated

import typer

import bpverify
from bpverify.cli.common import JsonFlag, Seed, finish

Output = Annotated[Path, typer.Option("--output", "-o", help="The checkpoint to write.")]


def construct(
    output: Output,
    task: Annotated[str, typer.Option(help="gather-update or message-passing")] = "gather-update",
    tokens: Annotated[int | None, typer.Option(help="gather-update. Default: 8.")] = None,
    variables: Annotated[
        int | None, typer.Option(help="message-passing: the largest network. Default: 1000.")
    ] = None,
    sharpness: Annotated[
        float | None,
        typer.Option(help="Scales the scores. Default: enough to be exact in float32."),
    ] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Write the weights proved in Lean as a checkpoint."""
    result = bpverify.construct(tokens, output, task=task, variables=variables, sharpness=sharpness)
    finish(result, as_json)


def train(
    task: Annotated[str, typer.Argument(help="gather-update, message-passing or two-variable")],
    output: Output,
    steps: Annotated[int | None, typer.Option(help="Default: the recipe's own.")] = None,
    tokens: Annotated[int | None, typer.Option(help="gather-update. Default: 8.")] = None,
    width: Annotated[int | None, typer.Option(help="gather-update. Grows with tokens.")] = None,
    rank: Annotated[int | None, typer.Option(help="gather-update. Grows with tokens.")] = None,
    sharpen: Annotated[bool, typer.Option(help="gather-update: scale up the queries.")] = True,
    recipe: Annotated[str | None, typer.Option(help="two-variable: best, or published.")] = None,
    activation: Annotated[str | None, typer.Option(help="two-variable: relu, or sigmoid.")] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train a reference model from random weights."""
    result = bpverify.train(
        task,
        output,
        steps=steps,
        tokens=tokens,
        width=width,
        rank=rank,
        sharpen=sharpen,
        recipe=recipe,
        activation=activation,
        seed=seed,
    )
    finish(result, as_json)
