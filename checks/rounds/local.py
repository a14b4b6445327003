"""Proves each piece's error, on a range that holds all that can reach it.

No range is assumed. Those of the task's inputs are given, and each cut's is the enclosure of its
piece's result on the ranges before it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.rounds.codes import Kind
from bpverify.checks.rounds.cover import cover
from bpverify.checks.rounds.cuts import Cut
from bpverify.checks.rounds.enclosure import Encloser
from bpverify.checks.rounds.pieces import Piece, Shape
from bpverify.core.deadline import Deadline
from bpverify.models.networks.network import Floats

_GRID = 1024
"""Ranges are rounded outward to a multiple of one over this, so that many come out equal."""

_ROOM = 0.1
"""A message's step is covered on a range this share wider, as later rounds' are a little wider."""


@dataclass(frozen=True, slots=True)
class Local:
    """A piece's error on each of the boxes [box, coordinate] that cover its inputs."""

    lo: Floats
    hi: Floats
    error: Floats
    low: Floats  # with `high`, the range of its result's coordinates on each box
    high: Floats

    @property
    def worst(self) -> float:
        """On any box."""
        return float(self.error.max())

    def within(self, span: Floats) -> Local:
        """Only the boxes that meet a range [2, coordinate]."""
        met = ((self.hi >= span[0]) & (self.lo <= span[1])).all(1)
        lo, hi = (each[met].clip(*span) for each in (self.lo, self.hi))
        return Local(lo, hi, self.error[met], self.low[met], self.high[met])


def _outward(low: Floats, high: Floats) -> Floats:
    ends = np.stack([np.floor(low * _GRID - 1e-6), np.ceil(high * _GRID + 1e-6)])
    return np.asarray(ends / _GRID)


@dataclass
class Prover:
    """`slack` is how loose an error in log-odds may be left. Raises TimeoutError."""

    box: Floats  # [2, input of the task]
    inputs: Mapping[int, range]  # those of each variable
    dtype: torch.dtype
    slack: float
    deadline: Deadline
    ranges: dict[Cut, Floats] = field(default_factory=dict)  # [2, coordinate]
    _covers: dict[tuple[int, tuple[float, ...]], tuple[Floats, Local]] = field(default_factory=dict)
    _shapes: dict[Shape, int] = field(default_factory=dict)

    def range_of(self, cut: Cut) -> Floats:
        """Of a cut that has been proved, or of an input of the task."""
        if cut not in self.ranges:
            assert not cut.inputs
            ends = self.box[:, self.inputs[cut.variable]]
            with np.errstate(all="ignore"):  # a range that reaches 0 or 1 has no finite log-odds
                if cut.code.kind == Kind.PROBABILITY:
                    low, high = np.log(ends / (1 - ends)) + cut.code.shift
                else:
                    logs = np.log(ends)
                    odds = logs[:, 1:] - logs[::-1, :1] - cut.code.offsets
                    low, high = np.hstack([odds, logs[:, :1]])
            self.ranges[cut] = _outward(low, high)
        return self.ranges[cut]

    def prove_cuts(self, cuts: Sequence[Cut], pieces: Sequence[Piece]) -> list[Local]:
        """For cuts whose inputs have been proved."""
        found = self.prove(pieces)
        for cut, local in zip(cuts, found, strict=True):
            self.ranges[cut] = _outward(local.low.min(0), local.high.max(0))
        return found

    def prove(self, pieces: Sequence[Piece]) -> list[Local]:
        """A cover is used again by any piece with the same numbers whose range it holds."""
        spans = [np.hstack([np.zeros((2, 0)), *map(self.range_of, p.inputs)]) for p in pieces]
        keys = [(self._shapes.setdefault(p.shape, len(self._shapes)), p.numbers) for p in pieces]
        wanted: dict[Shape, dict[tuple[int, tuple[float, ...]], Floats]] = defaultdict(dict)
        for place, (piece, span) in enumerate(zip(pieces, spans, strict=True)):
            if not np.isfinite(span).all():
                continue
            if piece.shape.table is None and piece.shape.result:  # one box, so it must fit closely
                keys[place] = keys[place][0], (*piece.numbers, *span.ravel().tolist())
            held = self._covers.get(key := keys[place], (None,))[0]
            if held is None or (span[0] < held[0]).any() or (span[1] > held[1]).any():
                others = [each for each in (wanted[piece.shape].get(key), held) if each is not None]
                hull = np.stack([_roomy(piece.shape, span), *others])
                wanted[piece.shape][key] = np.stack([hull[:, 0].min(0), hull[:, 1].max(0)])
        for shape, cases in wanted.items():
            self._cover(shape, cases)
        return [
            self._covers[key][1].within(span)
            if np.isfinite(span).all()
            else _unbounded(piece, span)
            for piece, key, span in zip(pieces, keys, spans, strict=True)
        ]

    def _cover(self, shape: Shape, cases: dict[tuple[int, tuple[float, ...]], Floats]) -> None:
        numbers = torch.tensor([numbers for _, numbers in cases], dtype=torch.float64)
        lo, hi = torch.from_numpy(np.stack([*cases.values()], 1))
        encloser = Encloser(shape, numbers, self.dtype)
        slack = self.slack / (1 if shape.result else 4)  # a probability moves a quarter as far
        roots = Boxes(lo, hi, torch.arange(len(cases)))
        boxes, found = cover(encloser, roots, slack, encloser.batch, self.deadline)
        parts = boxes.case.argsort(stable=True).split(boxes.case.bincount().tolist())
        columns = (
            boxes.lo,
            boxes.hi,
            found.upper.nan_to_num(math.inf, math.inf),
            found.low,
            found.high,
        )
        for (key, span), part in zip(cases.items(), parts, strict=True):
            self._covers[key] = span, Local(*(each[part].numpy() for each in columns))


def _roomy(shape: Shape, span: Floats) -> Floats:
    """A gauge gets no room, since it passes on to the result undiminished."""
    room = _ROOM * (span[1] - span[0]) / 2 * np.array(shape.is_odds) * (shape.table is not None)
    return np.stack([span[0] - room, span[1] + room])


def _unbounded(piece: Piece, span: Floats) -> Local:
    unknown = np.full((1, piece.shape.result.width if piece.shape.result else 0), np.nan)
    return Local(span[:1], span[1:], np.array([np.inf]), unknown, unknown)
