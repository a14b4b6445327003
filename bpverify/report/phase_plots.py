"""Phase noise against depth, and the accuracies of cells."""

from collections.abc import Iterator
from itertools import groupby

from matplotlib.figure import Figure

from bpverify.checks.phase.bench import Benchmark
from bpverify.checks.phase.outcome import Coherence
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.report.figures import Picture, as_text, new_figure, rendered, save_figure

_TITLE = 60


def plot_phase(result: Coherence | Benchmark, path: StrPath) -> None:
    """Write a check's noise, or a comparison's accuracies, as PNG, SVG or PDF."""
    save_figure(_noise(result) if isinstance(result, Coherence) else _accuracies(result), path)


def pictures(result: Coherence | Benchmark) -> Iterator[Picture]:
    """For the HTML report."""
    if isinstance(result, Benchmark):
        yield "Test accuracy, with a dot for each seed", rendered(_accuracies(result))
    elif result.noise:
        yield "Measured phase noise against depth", rendered(_noise(result))


def _noise(result: Coherence) -> Figure:
    if not (noise := result.noise):
        raise InputError(
            "there is no noise to plot: it was not asked for, or could not be measured"
        )
    axes = (figure := new_figure()).subplots()
    axes.axhline(1, color="0.5", linestyle=":", label="the noise put in")
    axes.plot(noise.depths, noise.phase, "o-", label="phase error")
    axes.plot(noise.depths, noise.distance, "s--", label="relative distance")
    axes.set(title=as_text(result.subject[:_TITLE]), xlabel="depth", xticks=noise.depths[::2])
    axes.set(ylabel="multiple of the input's noise", yscale="log")
    axes.legend(frameon=False)
    return figure


def _accuracies(result: Benchmark) -> Figure:
    studies = [[*group] for _, group in groupby(result.accuracies, lambda each: each.study)]
    panels = (figure := new_figure(11, 3.2 * len(studies))).subplots(len(studies), squeeze=False)
    for axes, study in zip(panels[:, 0], studies, strict=True):
        rows = [*dict.fromkeys(each.row for each in study)]
        cells = [*dict.fromkeys(each.cell for each in study)]
        width = 0.8 / len(cells)
        for each in study:
            row, column = rows.index(each.row), cells.index(each.cell)
            place, label = row - 0.4 + (column + 0.5) * width, None if row else each.cell
            axes.bar(place, each.mean, width, color=f"C{column}", label=label)
            axes.plot([place] * len(each.seeds), each.seeds, "k.", markersize=3)
            if not column:
                label = None if row else "chance"
                axes.hlines(each.chance, row - 0.45, row + 0.45, "k", ":", label=label)
        axes.set_xticks(range(len(rows)), [as_text(row).replace(", ", "\n") for row in rows])
        axes.set(title=study[0].study, ylabel="test accuracy", ylim=(0, 1.03))
        axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return figure
