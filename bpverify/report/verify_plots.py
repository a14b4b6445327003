"""Pictures of a verification: weights, routing, where the error lives, and bounds over time."""

import math
from collections.abc import Iterator

from matplotlib.figure import Figure

from bpverify.checks.bounds.worst_case import ErrorSlice
from bpverify.checks.gather_update.parts import LayerMatch
from bpverify.checks.verify.demo import Demo
from bpverify.checks.verify.outcome import Verification
from bpverify.checks.verify.sweep import Sweep
from bpverify.report import message_plots, sequence_plots
from bpverify.report.figures import FOUND, LIMIT, PROVEN, Picture, as_text, new_figure, rendered

_LABELLED, _WIDE_RANGE = 24, 100


def verification(result: Verification) -> Iterator[Picture]:
    """Each picture for which the run has data."""
    yield from sequence_plots.pictures(result)
    if result.message_picture:
        yield from message_plots.pictures(result.message_picture)
    if isinstance(result.weights, LayerMatch):
        yield (
            "Learned against proven weights, with the symmetries removed",
            rendered(_weights(result.weights)),
        )
        yield (
            "Attention on the worst input; dots mark the pointed-to tokens",
            rendered(_routing(result.weights, result.worst_case.inputs["pointers"])),
        )
    if result.error_slice:
        caption = "Where the error lives: a slice through the worst input"
        yield caption, rendered(_slice(result.error_slice, result.tolerance))
    if any(math.isfinite(upper) for _, _, upper in result.history):
        yield "The worst error found, and the proven bound, over time", rendered(_bounds(result))


def demo(result: Demo) -> Iterator[Picture]:
    """The trained model's pictures, and the damaged copy's weights."""
    yield from verification(result.trained)
    if isinstance(result.damaged.weights, LayerMatch):
        yield "The damaged copy's weights", rendered(_weights(result.damaged.weights))


def sweep(result: Sweep) -> Iterator[Picture]:
    """Each checkpoint's bracket on its worst error: a curve, if they are steps of training."""
    done = [each for each in result.checkpoints if isinstance(each, Verification)]
    steps = [each.step for each in done if each.step is not None]
    places, line = steps or [*range(len(done))], "-" * bool(steps)
    axes = (figure := new_figure(9)).subplots()
    axes.plot(places, [each.error.lower for each in done], "o" + line, c=FOUND, label="worst found")
    bounds = [each.error.upper or math.nan for each in done]
    axes.plot(places, bounds, "v", c=PROVEN, label="proven bound")
    if any(each.mean_error for each in done):
        means = [each.mean_error.value if each.mean_error else math.nan for each in done]
        axes.plot(places, means, "." + line, c="k", label="mean")
    limits = [each.tolerance for each in done]
    axes.plot(places, limits, "--" if steps else "_", ms=20, c=LIMIT, label="tolerance")
    if steps:
        axes.set_xlabel("training step")
        if (first := min(filter(None, steps), default=1)) * _WIDE_RANGE < max(steps):
            axes.set_xscale("symlog", linthresh=first)
    elif len(done) <= _LABELLED:
        names = [as_text(each.path and each.path.stem[-24:]) for each in done]
        axes.set_xticks(places, names, rotation=30, ha="right")
    axes.set(ylabel="error", yscale="log")
    axes.legend(frameon=False)
    yield (
        "The error over training" if steps else "The worst error of each checkpoint",
        rendered(figure),
    )


def _weights(weights: LayerMatch) -> Figure:
    rows = [(name, pair) for part in weights.parts for name, pair in part.compared.items()]
    axes = (figure := new_figure()).subplots()
    places = range(len(rows))
    axes.plot(
        [proven for _, (_, proven) in rows],
        places,
        "o",
        ms=11,
        mfc="none",
        c=PROVEN,
        label="proven",
    )
    axes.plot([learned for _, (learned, _) in rows], places, "o", ms=5, c=FOUND, label="learned")
    axes.set_yticks(places, [f"{name} = {learned:.4g}" for name, (learned, _) in rows])
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")
    axes.legend(frameon=False, loc="center")
    return figure


def _routing(weights: LayerMatch, pointers: list[list[int]]) -> Figure:
    figure = new_figure()
    both = figure.subplots(1, 2, sharey=True)
    for head, (axes, pattern) in enumerate(zip(both, weights.attention or (), strict=True)):
        image = axes.imshow(pattern, vmin=0, vmax=1, cmap="Blues")
        for side in zip(*pointers, strict=True):
            axes.plot(side, range(len(side)), ".", c=FOUND, ms=min(6, 96 / len(side)))
        axes.set(title=f"head {head}", xlabel="key", ylabel="" if head else "query")
        axes.locator_params(integer=True)
    figure.colorbar(image, ax=both, location="bottom", shrink=0.6, label="attention")
    return figure


def _slice(view: ErrorSlice, tolerance: float) -> Figure:
    axes = (figure := new_figure()).subplots()
    names = [*map(as_text, view.names)]
    if len(names) == 1:
        axes.plot(view.grids[0], view.errors[0], c=FOUND)
        axes.set(xlabel=names[0], ylabel="error")
        return figure
    mesh = axes.pcolormesh(*view.grids, view.errors, cmap="magma_r", vmin=0, rasterized=True)
    if min(map(min, view.errors)) < tolerance < max(map(max, view.errors)):
        axes.contour(*view.grids, view.errors, [tolerance], colors="c")
        axes.set_title("the line marks the tolerance", size=9)
    axes.plot(*view.worst, "X", c="c", mec="k", ms=9, clip_on=False)
    axes.set(xlabel=names[0], ylabel=names[1])
    figure.colorbar(mesh, label="error")
    return figure


def _bounds(result: Verification) -> Figure:
    axes = (figure := new_figure()).subplots()
    seconds, lower, upper = zip(*result.history, strict=True)
    axes.step(seconds, upper, ".-", where="post", c=PROVEN, label="proven bound")
    axes.step(seconds, lower, ".-", where="post", c=FOUND, label="found")
    axes.axhline(result.tolerance, ls="--", c=LIMIT, label="tolerance")
    axes.set(xlabel="seconds", ylabel="worst error", yscale="log", xlim=(0, None))
    axes.legend(frameon=False)
    return figure
