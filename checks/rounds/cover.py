"""Covers the inputs of many small pieces with boxes, until each box's error is known closely.

Unlike branch and bound, it keeps every box, since composing needs the error and the range of a
piece on any part of its inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.core.deadline import Deadline

_RATIO, _FLOOR_MARGIN = 0.05, 1.3
_DEEPEST, _MOST_BOXES, _FLOOR_EVERY = 80, 1_000_000, 3


@dataclass(frozen=True, slots=True)
class Enclosed:
    """What is proven of a piece on each box. NaN stands for nothing."""

    upper: Tensor  # [box]: bounds its error
    lower: Tensor  # [box]: about the least that its worst error can be, which only guides cuts
    low: Tensor  # [box, output]: with `high`, the range of its outputs
    high: Tensor
    looseness: Tensor  # [box, input]: how much a cut on each axis would help

    def __getitem__(self, index: Tensor) -> Enclosed:
        return Enclosed(*(getattr(self, each.name)[index] for each in fields(self)))

    @staticmethod
    def join(parts: list[Enclosed]) -> Enclosed:
        """All the boxes of `parts`, in order."""
        names = (each.name for each in fields(Enclosed))
        return Enclosed(*(torch.cat([getattr(part, name) for part in parts]) for name in names))


def cover(
    enclose: Callable[[Boxes], Enclosed], roots: Boxes, slack: float, batch: int, deadline: Deadline
) -> tuple[Boxes, Enclosed]:
    """Boxes that together make up `roots`, whose cases count from 0. Raises TimeoutError.

    A box is left alone once its bound is within `slack` of what it reaches, plus a twentieth of its
    case's worst error, plus what rounding costs at its centre. That only decides when to stop.
    """

    def on(boxes: Boxes) -> Enclosed:
        parts = []
        for first in range(0, len(boxes), batch):
            deadline.check()
            parts.append(enclose(boxes[first : first + batch]))
        return Enclosed.join(parts)

    worst = torch.zeros(len(roots), dtype=torch.float64)
    boxes, floor, done, count = roots, torch.zeros_like(worst), [], 0
    for depth in range(_DEEPEST + 1):
        found = on(boxes)
        worst.scatter_reduce_(0, boxes.case, found.lower.nan_to_num(0, 0, 0), "amax")
        gap = (found.upper - found.lower).nan_to_num(math.inf, math.inf)
        gap -= slack + _RATIO * worst[boxes.case]
        loose = gap > _FLOOR_MARGIN * floor
        if depth % _FLOOR_EVERY == _FLOOR_EVERY - 1 and loose.any():
            centres = on(boxes[loose].centres())
            floor[loose] = (centres.upper - centres.lower).nan_to_num(math.inf, math.inf)
            loose &= gap > _FLOOR_MARGIN * floor
        count += len(boxes)
        if depth == _DEEPEST or count + 2 * int(loose.sum()) > _MOST_BOXES + 64 * len(roots):
            loose[:] = False
        done.append((boxes[~loose], found[~loose]))
        if not loose.any():
            break
        axis = found.looseness[loose].nan_to_num(0.0).argmax(1, keepdim=True)
        boxes, floor = boxes[loose], floor[loose].repeat(2)
        boxes = boxes.cut(torch.arange(boxes.lo.shape[1]) == axis, boxes.centres().lo)
    return Boxes.join([each for each, _ in done]), Enclosed.join([each for _, each in done])
