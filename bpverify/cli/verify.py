"""`verify` and `demo`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import bpverify
from bpverify.cli.common import (
    Cluster,
    Device,
    JsonFlag,
    Report,
    Seed,
    assignments,
    finish,
    printing,
)
from bpverify.core.errors import InputError


def verify(
    checkpoints: Annotated[
        list[Path], typer.Argument(help="safetensors or torch.save files, or Hugging Face folders.")
    ],
    task: Annotated[
        str | None,
        typer.Option(
            help="gather-update (the default), two-variable, update-belief, FILE.py:NAME, "
            "a hidden Markov model's JSON file, or a Bayesian network's file."
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Makes the module to load into.")
    ] = None,
    length: Annotated[
        int | None, typer.Option(help="For a hidden Markov model: the number of tokens.")
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(help="For a network: hold the model to so many rounds of BP.")
    ] = None,
    observe: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,...", help="For a network: the variables that the model is given."
        ),
    ] = None,
    query: Annotated[
        list[str] | None,
        typer.Option(metavar="C,...", help="Those that it gives logits for. Default: all others."),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The largest error allowed. Default: 0.01.")
    ] = None,
    tighten: Annotated[
        float | None, typer.Option(help="Find the worst error to within this factor, as 1.25.")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="NAME=LOW:HIGH", help="Narrow an input; NAME=X fixes it."),
    ] = None,
    parts: Annotated[
        list[str] | None,
        typer.Option("--part", metavar="ROLE=SUBMODULE", help="Name a part, to match its weights."),
    ] = None,
    mechanism: Annotated[
        bool, typer.Option("--mechanism", help="Gather evidence on whether the inside does BP.")
    ] = False,
    at: Annotated[
        str | None, typer.Option(metavar="JSON", help="Try only this input, as a report gives it.")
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
    device: Device = "cpu",
    cluster: Cluster = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Certify a checkpoint's worst error, or refute it."""
    options: dict[str, Any] = dict(  # noqa: C408
        task=task,
        model=model,
        length=length,
        rounds=rounds,
        observe=observe,
        query=query,
        tolerance=tolerance,
        tighten=tighten,
        ranges={name: _span(name, text) for name, text in assignments("--range", ranges).items()},
        parts=assignments("--part", parts),
        mechanism=mechanism,
        at=None if at is None else _inputs(at),
        device=device,
        cluster=cluster,
        time_limit=time_limit,
        require_match=require_match,
        certificate=certificate,
        check_certificate=check_certificate,
        key=key,
        seed=seed,
    )
    if len(checkpoints) > 1:
        finish(bpverify.verify_all(checkpoints, **options), as_json, report)
    finish(bpverify.verify(checkpoints[0], **options), as_json, report)


def _inputs(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"--at needs a JSON object of the inputs by name ({error})") from error


def _span(name: str, text: str) -> tuple[float, float]:
    low, colon, high = text.partition(":")
    try:
        return float(low), float(high if colon else low)
    except ValueError as error:
        raise InputError(f"--range {name} needs LOW:HIGH or one number, not {text!r}") from error


def demo(seed: Seed = 0, report: Report = None, as_json: JsonFlag = False) -> None:
    """Train a model, certify it, then refute a damaged copy."""
    from bpverify.report.terminal import show

    result = bpverify.demo(seed=seed)
    if not as_json:
        with printing():
            for step in (result.training, result.trained, result.damaged):
                show(step)
                print()
    finish(result, as_json, report)
