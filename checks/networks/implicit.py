"""`implicit`: draw a checkpoint's factor graph, and hold one round on it to the forward pass."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bpverify.bridge.claims import load_evidence
from bpverify.bridge.specification import shipped_specification
from bpverify.core.drawing import Drawing, check_drawable
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.result import UNSERIALISED, Finding, Pictures, Result, Verdict
from bpverify.models.files.checkpoints import read_tensors
from bpverify.models.files.copying import faithful_copy
from bpverify.models.files.selection import select_weights
from bpverify.models.gather_update.layer import SHAPES, GatherUpdate, GatherUpdateTask, read_inputs
from bpverify.models.gather_update.tampering import tampering
from bpverify.models.networks.implicit import ImplicitGraph, implicit_graph
from bpverify.models.networks.reading import naming, read_bytes

ROUNDING = 1e-9
"""The two computations run in float64, and count as equal within this."""

_CLAIM = "bp.general"


@dataclass(frozen=True, kw_only=True)
class Implicit(Result):
    """`difference` is the largest gap between `round` and `forward`. See `ImplicitGraph`."""

    pictures = Pictures.IMPLICIT

    inputs: dict[str, Any]
    forward: list[float]
    round: list[float]
    difference: float
    offset: list[list[float]]
    coupling: list[list[list[float]]]
    exponent: list[float]
    prior_log_odds: float
    output: Path | None
    graph: ImplicitGraph = field(metadata=UNSERIALISED, repr=False)
    drawing: Drawing = field(metadata=UNSERIALISED, repr=False)


def implicit(
    source: StrPath | GatherUpdate,
    inputs: StrPath | Mapping[str, Any] | None = None,
    *,
    output: StrPath | None = None,
    threshold: float = 0.01,
    key: str | None = None,
    seed: int = 0,
) -> Implicit:
    """The factor graph of a gather-update checkpoint on one input.

    `inputs` holds `beliefs` and `pointers`; a JSON file may also be a report of `verify`, whose
    worst case is then taken. The default is a random input. The picture in `output` leaves out
    couplings below `threshold`, but the check uses them all.
    """
    if not threshold >= 0:
        raise InputError(f"the threshold must not be negative, unlike {threshold}")
    if output is not None:
        check_drawable(output)
    judged = []
    if not isinstance(source, GatherUpdate):
        with naming(source):
            selection = select_weights(read_tensors(source), SHAPES, key)
            source = GatherUpdate.from_tensors(selection.weights)
        judged.append(Finding("Judged", str(selection)))
    layer = faithful_copy(source).cpu().double().requires_grad_(False)
    if inputs is None:
        task = GatherUpdateTask(layer.tokens, shipped_specification())
        beliefs, pointers = (v[0] for v in task.sample(1, torch.Generator().manual_seed(seed)))
    elif isinstance(inputs, str | os.PathLike):
        with naming(inputs):
            beliefs, pointers = read_inputs(read_bytes(inputs), layer.tokens)
    else:
        beliefs, pointers = read_inputs(inputs, layer.tokens)
    graph = implicit_graph(layer, beliefs, pointers)
    forward = layer(beliefs[None], pointers[None])[0]
    propagated = graph.round(beliefs)
    difference = float((propagated - forward).abs().max())
    strong = graph.coupling.abs() >= threshold
    drawing = _drawing(graph, strong, beliefs, propagated)
    if output is not None:
        drawing.write(output)
    verdict, outcome = Verdict.HOLDS, "equals the forward pass within"
    if not difference <= ROUNDING:  # the theorem leaves only rounding, or another forward, to blame
        verdict = Verdict.REFUTED if tampering(layer) and difference > 0 else Verdict.UNDECIDED
        outcome = "differs from the forward pass by"
    findings = [
        Finding(f"Token {i}", "; ".join(_factor(graph, strong, i, k) for k in range(2)))
        for i in range(layer.tokens)
    ]
    powers = ", ".join(f"{each:.4g}" for each in graph.exponent)
    findings.append(
        Finding("Update", f"powers {powers}; prior log-odds {graph.prior_log_odds:.3g}")
    )
    if output is not None:
        findings.append(Finding("Drawing", str(output)))
    return Implicit(
        verdict=verdict,
        summary=f"One round on this input's implicit graph {outcome} {difference:.2g}",
        findings=(*findings, *judged),
        rests_on=tuple(tag.theorem for tag in load_evidence().tags if tag.claim == _CLAIM),
        inputs={"beliefs": beliefs.tolist(), "pointers": pointers.tolist()},
        forward=forward.tolist(),
        round=propagated.tolist(),
        difference=difference,
        offset=graph.offset.tolist(),
        coupling=graph.coupling.tolist(),
        exponent=graph.exponent.tolist(),
        prior_log_odds=graph.prior_log_odds,
        output=None if output is None else Path(output),
        graph=graph,
        drawing=drawing,
    )


def _factor(graph: ImplicitGraph, strong: Tensor, i: int, k: int) -> str:
    terms = (f" {graph.coupling[i, k, j]:+.3f}·x{j}" for j in strong[i, k].nonzero()[:, 0].tolist())
    return f"f{k} = {graph.offset[i, k]:.3f}{''.join(terms)}"


def _drawing(graph: ImplicitGraph, strong: Tensor, before: Tensor, after: Tensor) -> Drawing:
    drawing = Drawing()
    for i in range(len(before)):
        drawing.nodes[f"x{i}"] = {"label": f"x{i}\n{before[i]:.3f}", "shape": "circle"}
        drawing.nodes[f"y{i}"] = {"label": f"y{i}\n{after[i]:.3f}", "shape": "circle"}
        for k in range(2):
            drawing.nodes[f"f{i}_{k}"] = {"label": _factor(graph, strong, i, k), "shape": "box"}
            drawing.edges.append((f"f{i}_{k}", f"y{i}", {"label": f"^{graph.exponent[k]:.3f}"}))
    for i, k, j in strong.nonzero().tolist():
        width = 0.3 + 1.5 * min(abs(float(graph.coupling[i, k, j])), 1)
        drawing.edges.append((f"x{j}", f"f{i}_{k}", {"penwidth": f"{width:.2f}"}))
    return drawing
