"""`phase`: the conditions of phase-coherent attention, and its comparison with other cells."""

from pathlib import Path
from typing import Annotated, Any

import typer

import bpverify
from bpverify.cli.common import Cluster, Device, JsonFlag, Report, Seed, finish

phase = typer.Typer(
    help="Phase-coherent attention: check a gate, or compare cells.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _plottable(path: Path | None) -> Path | None:
    if path:
        from bpverify.report.figures import check_plottable

        check_plottable(path)
    return path


Plot = Annotated[
    Path | None, typer.Option(metavar="F", callback=_plottable, help="Plot as PNG, SVG or PDF.")
]

_CELLS = "pct, real-softmax, real-sigmoid, real-screen, complex-softmax, complex-screen"
_TASKS = "copy, needle-fixed, needle-random, listops, phase-memory, multi-pitch, fft-digits"


def _text(text: str) -> Any:
    return typer.Option(help=text)


@phase.command()
def check(
    gate: Annotated[
        str | None, _text("A formula in s, or sigmoid, softmax, screen, relu, clamped or cubic.")
    ] = None,
    cell: Annotated[str | None, _text(f"{_CELLS}, or an ablation such as pct-relu.")] = None,
    model: Annotated[str | None, _text("FILE.py:NAME of a module from scores to weights.")] = None,
    checkpoint: Annotated[Path | None, _text("The module's weights.")] = None,
    width: Annotated[int | None, _text("The module is attention on tokens this wide.")] = None,
    head_size: Annotated[int, _text("d, for the operating range [-√d, √d].")] = 32,
    tokens: Annotated[int, _text("N, for the bias -log N and the measured noise.")] = 32,
    noise: Annotated[bool, _text("Measure phase noise at depths 2 to 20.")] = True,
    plot: Plot = None,
    report: Report = None,
    device: Device = "cpu",
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Is a gate real (C1), bounded (C2), smooth and never flat (C3), element-independent (C4)?

    For example: bpverify phase check --gate "s + s^3/6"
    """
    result = bpverify.phase_check(
        gate,
        cell=cell,
        model=model,
        checkpoint=checkpoint,
        width=width,
        head_size=head_size,
        tokens=tokens,
        noise=noise or plot is not None,
        seed=seed,
        device=device,
    )
    if plot and result.noise:
        bpverify.plot_phase(result, plot)
    elif plot:
        typer.echo("no plot: the gate fails C1, or the layers overflow", err=True)
    finish(result, as_json, report)


@phase.command()
def bench(
    preset: Annotated[str, _text("small, for 2 cores; or article, for a GPU.")] = "small",
    study: Annotated[
        list[str] | None, _text("cells, ablations, rate, batch, depth or long. Repeatable.")
    ] = None,
    task: Annotated[list[str] | None, _text(f"{_TASKS}. Repeatable.")] = None,
    cell: Annotated[list[str] | None, _text(f"{_CELLS}, or an ablation. Repeatable.")] = None,
    data: Annotated[Path | None, _text("Your own task: an .npz of signals x, labels y.")] = None,
    size: Annotated[int | None, _text("The task's delay, length or side.")] = None,
    steps: Annotated[int | None, _text("Of each training.")] = None,
    rate: Annotated[list[float] | None, _text("A learning rate to try. Repeatable.")] = None,
    seeds: Annotated[int, _text("How many seeds each setting is trained with.")] = 3,
    checkpoints: Annotated[Path | None, _text("A folder for every trained model.")] = None,
    plot: Plot = None,
    report: Report = None,
    device: Device = "cpu",
    cluster: Cluster = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Train the cells side by side. With no options this takes about half an hour.

    For example: bpverify phase bench --task phase-memory
    """
    result = bpverify.phase_bench(
        preset,
        studies=study or (),
        tasks=task or (),
        cells=cell or (),
        data=data,
        size=size,
        steps=steps,
        rates=rate or (),
        seeds=seeds,
        seed=seed,
        checkpoints=checkpoints,
        device=device,
        cluster=cluster,
    )
    if plot:
        bpverify.plot_phase(result, plot)
    finish(result, as_json, report)
