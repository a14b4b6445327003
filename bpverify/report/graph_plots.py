"""Pictures of networks with their posteriors, of implicit graphs and of automata."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bpverify.core.drawing import Drawing

if TYPE_CHECKING:
    from bpverify.checks.logic.classify import Classification
    from bpverify.checks.logic.extract import Extracted
    from bpverify.checks.networks.implicit import Implicit
    from bpverify.checks.networks.infer import Inference
    from bpverify.report.figures import Picture

_LEGIBLE_EDGES, _SHOWN_STATES = 300, 4


def _drawn(caption: str, drawing: Drawing | None) -> Iterator[Picture]:
    if drawing and max(len(drawing.edges), len(drawing.nodes)) <= _LEGIBLE_EDGES:
        yield caption, drawing.rendered("svg")


def posteriors(result: Inference) -> Iterator[Picture]:
    """Each variable with its likeliest states. An edge joins variables that share a table."""
    if not result.marginals:
        return
    network, drawing = result.network, Drawing()
    for number, (name, states) in enumerate(result.posteriors().items()):
        likeliest = sorted(states, key=states.__getitem__, reverse=True)[:_SHOWN_STATES]
        lines = [name, *(f"{state}  {states[state]:.3g}" for state in likeliest)]
        colour = "#d0d7de" if states[likeliest[0]] == 1 else "#ddf4ff"
        style = {"shape": "box", "style": "rounded,filled", "fontname": "sans-serif"}
        drawing.nodes[str(number)] = style | {"label": "\n".join(lines), "fillcolor": colour}
    for number in range(len(network.states), len(network.sizes)):
        drawing.nodes[str(number)] = {"shape": "point"}
    arrows = {"dir": "forward" if network.normalised else "none"}
    pairs = {(str(v), str(each.scope[-1])) for each in network.factors for v in each.scope[:-1]}
    drawing.edges.extend((*pair, arrows) for pair in sorted(pairs))
    yield from _drawn("The first case's posteriors; grey variables are certain", drawing)


def implicit(result: Implicit) -> Iterator[Picture]:
    """The factor graph."""
    yield from _drawn("The factor graph on which the layer runs one round", result.drawing)


def automaton(result: Classification | Extracted) -> Iterator[Picture]:
    """The minimal automaton."""
    yield from _drawn("The minimal automaton", result.drawing)
