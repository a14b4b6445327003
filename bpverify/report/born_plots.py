"""The simplex under temperature, and error against shots."""

from collections.abc import Iterator
from typing import Any

import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from bpverify.checks.born.outcome import Born
from bpverify.core.files import StrPath
from bpverify.report.figures import Picture, new_figure, rendered, save_figure

_CORNERS = torch.tensor([[0.5, 0.75**0.5], [0, 0], [1, 0]], dtype=torch.float64)


def plot_born(result: Born, path: StrPath, seed: int = 0) -> None:
    """Write both plots, side by side, as PNG, SVG or PDF."""
    save_figure(_figure(result, seed), path)


def _figure(result: Born, seed: int = 0) -> Figure:
    left, right = (figure := new_figure(11, 4.5)).subplots(1, 2)
    _simplex(left, result)
    _shots(right, result, seed)
    return figure


def pictures(result: Born) -> Iterator[Picture]:
    """For the HTML report."""
    yield "The simplex under temperature, and error against shots", rendered(_figure(result))


def _simplex(axes: Any, result: Born) -> None:
    factors = torch.logspace(-2, 2, 201, dtype=torch.float64)
    outcomes, shares = result.temperature_path(factors)
    path = shares @ _CORNERS
    axes.fill(*_CORNERS.T, facecolor="0.97", edgecolor="0.4")
    dots = axes.scatter(*path.T, c=factors, norm=LogNorm(), cmap="coolwarm", s=14, zorder=2)
    axes.plot(*path[len(path) // 2], "ko", fillstyle="none", markersize=10, label="as given")
    axes.plot(*_CORNERS.mean(0), "k+", label="uniform")
    for outcome, (x, y) in zip(outcomes, _CORNERS.tolist(), strict=True):
        name = f"outcome {outcome}" if outcome < len(result.softmax) else "none"
        axes.text(x, y + 0.03 if y else -0.06, name, ha="center")
    axes.figure.colorbar(dots, ax=axes, label="temperature, as a multiple of the given one")
    axes.set(title="Shares of the three likeliest outcomes", aspect="equal", ylim=(-0.1, 0.97))
    axes.set_axis_off()
    axes.legend(loc="upper left", frameon=False)


def _shots(axes: Any, result: Born, seed: int) -> None:
    shots = [round(10 ** (k / 2)) for k in range(2, 13)]
    measured, bound = result.shot_errors(shots, seed)
    axes.plot(shots, measured, "o", label="measured, without noise")
    axes.plot(shots, bound, "k--", label=f"bound on the mean, {bound[2] * 10:.2g}/√N")
    axes.plot(shots, [n**-0.5 for n in shots], ":", color="0.5", label="1/√N")
    if run := result.measurement:
        axes.plot(run.shots, run.tv, "r*", markersize=12, label="this run")
    axes.set(title="Error against shots", xlabel="shots N", ylabel="total variation from softmax")
    axes.set(xscale="log", yscale="log")
    axes.legend(frameon=False)
