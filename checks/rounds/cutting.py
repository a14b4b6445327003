"""Cuts a module into pieces: capture, lower, propose the messages, and read each piece's wiring."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bpverify.checks.modules.bound import check_precision, sampler
from bpverify.checks.modules.rules import RULES
from bpverify.checks.rounds.cuts import MOST_STATES, Cut, Cutter, mark
from bpverify.checks.rounds.factors import Factors
from bpverify.checks.rounds.lowering import Lowering
from bpverify.checks.rounds.pieces import CutError, Piece, bare_piece, cut_piece, output_piece
from bpverify.core.deadline import Deadline
from bpverify.models.capture.capture import capture
from bpverify.models.capture.graph import Graph, Value, kernel, leaves, substituted
from bpverify.models.files.user_code import blamed_on
from bpverify.models.tasks.domain import Domain
from bpverify.models.tasks.task_model import TaskModel

_SAMPLES = 48


@dataclass(frozen=True, slots=True, kw_only=True)
class Pieces:
    """All of a model. Each of its outputs is computed by these pieces alone."""

    cuts: dict[Cut, Piece]
    outputs: list[tuple[int, Piece]]  # each with its variable
    dropped: list[Piece]  # numbers that are masked or multiplied by zero, and must be modest
    signature: str


def cut_up(model: TaskModel, factors: Factors, hint: str | None, deadline: Deadline) -> Pieces:
    """Raises CaptureError, UnsupportedError, CutError or TimeoutError."""
    check_precision(model)
    if max(factors.sizes) > MOST_STATES or min(factors.sizes) < 2:
        raise CutError(f"a variable does not have from 2 to {MOST_STATES} states")
    if not all(np.isfinite(each).all() for each in factors.priors):
        raise CutError("a table rules a state out, so it has no log-odds")
    sample = sampler(model.task.domain, model.dtype)
    captured = capture(model.untouched(), sample, RULES.keys(), deadline)
    # Messages show only if all evidence varies, whatever the task has fixed.
    usual = Domain(box=factors.reference.likelihoods.box)
    graph, (reals, choices) = captured.single.folded(), sampler(usual, model.dtype)(_SAMPLES)
    lowering, values = Lowering(graph, deadline), _on_samples(graph, reals)
    circuit = lowering.circuit
    cutter = Cutter(circuit, factors, _hinted(model, hint, reals, choices) if hint else ())
    cutter.start(lowering.inputs, reals.double().numpy())
    with np.errstate(all="ignore"):
        for result, first in lowering.steps():
            nodes = lowering.nodes_of(result).flatten()
            new = (nodes >= first).nonzero()[:, 0]
            cutter.visit(
                nodes[new].tolist(), values.pop(result).flatten(1)[:, new].double().numpy()
            )

    states = [
        (v, s)
        for v in range(len(factors.reference.network.states))
        for s in range(factors.sizes[v])
    ]
    outputs = []
    for node, (variable, state) in zip(
        lowering.nodes_of(graph.output).flatten().tolist(), states, strict=True
    ):
        if not (inputs := cutter.cuts_under(node, variable)):
            raise CutError(
                f"its belief in {factors.name(variable)} does not come from a few numbers that act "
                "as BP's messages: its hidden state may be wide, or something may bypass them"
                + ", or a message may be constant"
                * (len(factors.has_evidence) < len(factors.sizes))
            )
        outputs.append((variable, output_piece(circuit, factors, node, inputs, variable, state)))
    dropped = []
    for node in sorted(circuit.dropped):
        if (inputs := cutter.cuts_under(node)) is None or not abs(
            circuit.constants.get(node, 0)
        ) < np.inf:
            raise CutError("a number that it masks, or multiplies by zero, cannot be shown finite")
        if node not in circuit.constants:  # a piece needs some input, even if it reads none
            some = inputs or cutter.cuts_under(lowering.inputs[0]) or ()
            dropped.append(bare_piece(circuit, [node], some))
    cuts: dict[Cut, Piece] = {}
    pending = [cut for piece in (*(each for _, each in outputs), *dropped) for cut in piece.inputs]
    while pending:
        deadline.check()
        if (cut := pending.pop()).inputs and cut not in cuts:
            cuts[cut] = cut_piece(circuit, factors, cut)
            pending += cut.inputs
    return Pieces(cuts=cuts, outputs=outputs, dropped=dropped, signature=captured.signature)


def _on_samples(graph: Graph, reals: Tensor) -> dict[Value, Tensor]:
    """Each step's first result [sample, ...], for a graph of one row."""

    def run(row: Tensor) -> list[Tensor]:
        values: dict[Value, Any] = {**graph.known, graph.inputs[0]: row[None]}
        values[graph.inputs[1]] = torch.zeros(1, 0, dtype=torch.long)
        for step in graph.steps:
            args, kwargs = substituted((step.args, step.kwargs), Value, values.__getitem__)
            results = leaves(kernel(step.operation)(*args, **kwargs), Tensor)
            values.update(zip(step.results, results, strict=True))
        return [values[step.results[0]].reshape(-1) for step in graph.steps]

    with warnings.catch_warnings(action="ignore"):  # of operations that it has to loop over
        found = torch.vmap(run)(reals)
    return {step.results[0]: each for step, each in zip(graph.steps, found, strict=True)}


def _hinted(model: TaskModel, name: str, reals: Tensor, choices: Tensor) -> set[bytes]:
    """The marks of the numbers that a submodule gives."""
    marks: set[bytes] = set()

    def note(module: object, inputs: object, output: object) -> None:
        for each in leaves(output, Tensor):
            if each.shape[:1] == reals.shape[:1]:
                marks.update(map(mark, each.double().reshape(len(each), -1).T.numpy()))

    with blamed_on(f"finding the part {name}"):
        part = model.module.get_submodule(name)
    with part.register_forward_hook(note):
        model.run(reals, choices)
    return marks
