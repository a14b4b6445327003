"""The part of a circuit between some cuts and the next. Those of a shape are bounded together."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpverify.checks.rounds.circuit import INPUT, Circuit
from bpverify.checks.rounds.codes import Kind
from bpverify.checks.rounds.cuts import Cut
from bpverify.checks.rounds.factors import Factors, parity_bias

_LARGEST_PIECE = 20_000


class CutError(Exception):
    """The model cannot be cut into small pieces. The message is a clause on why."""


class Port(NamedTuple):
    """The code of a cut, without its numbers."""

    kind: Kind
    states: int
    is_cast: bool = False  # it is an input of the task, and is rounded on its way in

    @property
    def width(self) -> int:
        """Its coordinates: the log-odds, and then any gauge."""
        return self.states - 1 + self.kind.is_vector


class Shape(NamedTuple):
    """All of a piece but its numbers.

    Its values are counted from 0: the nodes of `ports`, then its constants, and then `steps`.
    With a `table` it is held to that factor's step on `terms`, and otherwise to their sum. That is
    compared with its `roots` in the code `result`, or with the probability of `state`. With
    neither, its root need only be modest.
    """

    ports: tuple[Port, ...]
    positive: tuple[bool, ...]  # for each constant
    steps: tuple[tuple[Hashable, tuple[int, ...]], ...]
    roots: tuple[int, ...]
    terms: tuple[tuple[int, ...], ...] = ()  # ports
    result: Port | None = None
    state: int | None = None
    states: int = 0  # of the variable that it is about
    table: tuple[tuple[int, ...], tuple[bool, ...]] | None = None  # its shape, and what is not zero
    is_check: bool = False  # the table sees only parity, and is given by its bias

    @property
    def is_odds(self) -> list[bool]:
        """For each coordinate of the ports, whether it is log-odds, and not a gauge."""
        return [k < port.states - 1 for port in self.ports for k in range(port.width)]


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """`numbers` has the ports' codes, the constants, the result's code, and a table or prior."""

    shape: Shape
    numbers: tuple[float, ...]
    inputs: tuple[Cut, ...]


def _port(cut: Cut) -> Port:
    return Port(cut.code.kind, cut.odds.shape[1] + 1, is_cast=not cut.inputs)


def bare_piece(circuit: Circuit, roots: Sequence[int], inputs: Sequence[Cut]) -> Piece:
    """What `roots` are computed by, read from the circuit's own wiring. Raises CutError."""
    seen, inner = {node for cut in inputs for node in cut.nodes}, list[int]()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, finished = pending.pop()
        if finished:
            inner.append(node)
        elif node in circuit.constants:
            continue
        elif node not in seen:
            seen.add(node)
            if circuit.kinds[node] == INPUT or len(seen) > _LARGEST_PIECE:
                raise CutError("one of its steps is too large, or reads past its messages")
            pending.append((node, True))
            pending += [
                (each, False) for each in reversed(circuit.operands[node]) if each not in seen
            ]
    # Each use of a constant gets a place, so that equal constants do not change the shape.
    uses = [*(each for node in inner for each in circuit.operands[node]), *roots]
    constants = [each for each in uses if each in circuit.constants]
    first_use = {node: place for place, node in reversed([*enumerate(uses)])}
    inputs = sorted(inputs, key=lambda cut: first_use.get(cut.nodes[0], len(uses)))
    leaves = [node for cut in inputs for node in cut.nodes]
    places = {node: k for k, node in enumerate(leaves)}
    places |= {node: k for k, node in enumerate(inner, len(leaves) + len(constants))}
    slots = iter(range(len(leaves), len(leaves) + len(constants)))

    def local(nodes: Sequence[int]) -> tuple[int, ...]:
        return tuple(places[each] if each in places else next(slots) for each in nodes)

    values = [circuit.constants[each] for each in constants]
    steps = tuple((circuit.kinds[node], local(circuit.operands[node])) for node in inner)
    shape = Shape(tuple(map(_port, inputs)), tuple(v > 0 for v in values), steps, local(roots))
    return Piece(shape, (*(n for cut in inputs for n in cut.code.numbers), *values), tuple(inputs))


def cut_piece(circuit: Circuit, factors: Factors, cut: Cut) -> Piece:
    """The step that makes a cut, held to BP's."""
    piece = bare_piece(circuit, cut.nodes, cut.inputs)
    terms = tuple(tuple(map(piece.inputs.index, own)) for own in cut.terms)
    shape = piece.shape._replace(terms=terms, result=_port(cut), states=_port(cut).states)
    numbers = [0.0] * (shape.states - 1)
    if cut.factor is not None:
        logs = factors.log_table(cut.factor, cut.variable)
        live = np.isfinite(logs)
        if not live.reshape(len(live), -1).any(1).all():
            raise CutError("a table rules a state out, so a message has no log-odds")
        shape = shape._replace(table=(logs.shape, tuple(live.ravel().tolist())))
        numbers = logs[live].tolist()
        if (bias := parity_bias(logs)) is not None:
            shape, numbers = shape._replace(is_check=True), [bias]
    return Piece(shape, (*piece.numbers, *cut.code.numbers, *numbers), piece.inputs)


def output_piece(
    circuit: Circuit, factors: Factors, node: int, inputs: Sequence[Cut], variable: int, state: int
) -> Piece:
    """An output, held to the belief that the sum of its inputs gives."""
    piece = bare_piece(circuit, [node], inputs)
    terms, states = (tuple(range(len(inputs))),), factors.sizes[variable]
    prior = factors.priors[variable] * (variable not in factors.has_evidence)
    shape = piece.shape._replace(terms=terms, state=state, states=states)
    return Piece(shape, (*piece.numbers, *prior.tolist()), piece.inputs)
