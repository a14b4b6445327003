"""Pictures of a model that passes messages: its edges, its rule, and its error by round."""

import math
from collections.abc import Iterator, Sequence

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from bpverify.checks.verify.outcome import MessagePicture, RuleSample
from bpverify.core.drawing import Drawing
from bpverify.report.figures import FOUND, LIMIT, PROVEN, Picture, as_text, new_figure, rendered

_DRAWN_LINKS = 60


def pictures(data: MessagePicture) -> Iterator[Picture]:
    """Those for which there is data."""
    if data.links:
        some = f"The {_DRAWN_LINKS} worst edges" if len(data.links) > _DRAWN_LINKS else "Each edge"
        yield f"{some}, with a bound on its step's error in log-odds", _graph(data.links)
    if data.rule:
        yield "The learned message rule, over BP's", rendered(_rule(data.rule))
    if data.by_round:
        yield "The error by round, in log-odds", rendered(_by_round(data.by_round))


def _graph(links: Sequence[tuple[str, str, float]]) -> bytes:
    drawn = sorted(links, key=lambda each: -each[2])[:_DRAWN_LINKS]
    worst = max((error for _, _, error in drawn if math.isfinite(error)), default=1.0) or 1.0
    drawing, numbers = Drawing(), dict[str, str]()
    for sender, receiver, error in drawn:
        for name in (sender, receiver):
            style = {"label": name, "fontname": "sans-serif", "margin": "0.03", "width": "0.4"}
            drawing.nodes[numbers.setdefault(name, str(len(numbers)))] = style
        share = min(error / worst, 1.0)
        colour = to_hex(colormaps["Reds"](0.35 + 0.65 * share))
        style = {"label": f"{error:.2g}", "color": colour, "penwidth": f"{1 + 2 * share:.2f}"}
        drawing.edges.append(
            (numbers[sender], numbers[receiver], style | {"fontsize": "10", "len": "1.5"})
        )
    return drawing.rendered("svg", layout="neato")


def _rule(rule: RuleSample) -> Figure:
    figure = new_figure()
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    above.plot(rule.incoming, rule.exact, c=PROVEN, lw=3, alpha=0.4, label="BP")
    above.plot(rule.incoming, rule.learned, ".", c=FOUND, ms=2, label="learned")
    above.set(title=as_text(rule.edge), ylabel="message")
    above.legend(frameon=False)
    gaps = [a - b for a, b in zip(rule.learned, rule.exact, strict=True)]
    below.axhline(0, c=LIMIT, lw=0.6)
    below.plot(rule.incoming, gaps, ".", c=FOUND, ms=2)
    below.set(xlabel="the sender's log-odds", ylabel="difference")
    return figure


def _by_round(rows: Sequence[tuple[int, float, float]]) -> Figure:
    axes, (rounds, own, inherited) = (figure := new_figure()).subplots(), zip(*rows, strict=True)
    axes.plot(rounds, inherited, ".-", c=PROVEN, label="with what it inherits")
    axes.plot(rounds, own, ".-", c=FOUND, label="one step")
    axes.locator_params("x", integer=True)
    axes.set(xlabel="round", ylabel="bound on the worst message", ylim=(0, None))
    axes.legend(frameon=False)
    return figure
