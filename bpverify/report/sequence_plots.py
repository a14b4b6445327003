"""Pictures of a token model: its error by position, and its beliefs on the simplex."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from bpverify.checks.verify.outcome import AtLength, Geometry, Verification
from bpverify.report.figures import FOUND, LIMIT, PROVEN, Picture, as_text, new_figure, rendered

_LABELLED_CORNERS = 12


def pictures(result: Verification) -> Iterator[Picture]:
    """Those for which the run has data."""
    if result.by_length:
        figure = _by_length(result.by_length, result.tolerance)
        yield "The error after each number of symbols", rendered(figure)
    if result.mechanism and (geometry := result.mechanism.geometry):
        caption = "True beliefs on the simplex, and what the best linear probe decodes"
        yield caption, rendered(_simplex(geometry))


def _by_length(rows: Sequence[AtLength], tolerance: float) -> Figure:
    axes, lengths = (figure := new_figure()).subplots(), [each.length for each in rows]
    axes.plot(lengths, [each.worst for each in rows], "o-", c=FOUND, label="worst error")
    axes.plot(lengths, [each.mean for each in rows], ".-", c="k", label="mean error")
    axes.plot(lengths, [each.kl for each in rows], ".:", c=PROVEN, label="KL, in nats")
    axes.axhline(tolerance, ls="--", c=LIMIT, label="tolerance")
    axes.locator_params("x", integer=True)
    axes.set(xlabel="length", yscale="log")
    axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def _simplex(geometry: Geometry) -> Figure:
    """Each state is a corner of a regular polygon, and a point's colour is its true belief."""
    true, decoded = np.array(geometry.true), np.array(geometry.decoded)
    angles = np.pi / 2 + 2 * np.pi * np.arange(true.shape[1]) / true.shape[1]
    corners = np.stack([np.cos(angles), np.sin(angles)], 1)
    hues = (1 + 2 * np.cos(angles[:, None] - np.pi / 2 - 2 * np.pi * np.arange(3) / 3)) / 3
    colours = 0.9 * (true @ hues.clip(0, 1) / true.sum(1, keepdims=True)).clip(0, 1)
    figure, titles = new_figure(6.4, 3.4), ("true", f"decoded at {as_text(geometry.place)}")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, beliefs, title in zip(panels, (true, decoded), titles, strict=True):
        axes.fill(*corners.T, fc="none", ec=LIMIT, lw=0.8)
        points = beliefs @ corners / true.sum(1, keepdims=True)
        axes.scatter(*points.T, s=2, c=colours, lw=0, rasterized=True)
        for name, corner in zip(geometry.states[:_LABELLED_CORNERS], 1.1 * corners, strict=False):
            axes.text(*corner, as_text(name), ha="center", va="center", size=8)
        axes.set_title(title, size=10, pad=14)
        axes.set_aspect("equal")
        axes.set_axis_off()
    return figure
