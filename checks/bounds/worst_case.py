"""What runs of a model show: its worst input, and where its errors lie."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bpverify.core.errors import InputError

_GRID = 40


def output_errors(output: Tensor, expected: Tensor, failure: float = 1.0) -> Tensor:
    """|output − expected| in float64. One that is NaN or infinite is off by `failure`."""
    if output.shape != expected.shape:
        raise InputError(
            f"the model gives {output.shape[-1]} outputs for each input, "
            f"and the reference {expected.shape[-1]}"
        )
    gap = output.to(torch.promote_types(output.dtype, expected.dtype)) - expected
    return gap.abs().nan_to_num(failure, failure)


@dataclass(frozen=True, slots=True, kw_only=True)
class WorstCase:
    """An input, and one output of the model when it runs on that input alone.

    `token` is that output's index in the flattened outputs, and `name` is what it stands for.
    """

    inputs: Mapping[str, Any]
    token: int
    name: str
    output: float
    expected: float
    error: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Region:
    """Where a model fails, as far as runs of it show."""

    box: Mapping[str, tuple[float, float]]  # holds the failures found around the worst input
    share: float  # of uniform samples from the whole domain that fail
    samples: int


@dataclass(frozen=True, slots=True)
class ErrorSlice:
    """The error as one or two inputs vary, with all others as in the worst case."""

    names: tuple[str, ...]
    grids: list[list[float]]
    errors: list[list[float]]  # [second input, first input]
    worst: list[float]

    @staticmethod
    def through(
        point: Tensor,
        axes: Mapping[int, tuple[str, float, float]],
        errors: Callable[[Tensor], Tensor],
    ) -> ErrorSlice:
        """`axes` gives the name and range of the coordinates of `point` that vary."""
        grids = [
            torch.linspace(low, high, _GRID, dtype=torch.float64).clamp(low, high)
            for _, low, high in axes.values()
        ]
        points = point.repeat(_GRID ** len(axes), 1)
        points[:, [*axes][::-1]] = torch.cartesian_prod(*grids[::-1]).view(-1, len(axes))
        return ErrorSlice(
            tuple(name for name, _, _ in axes.values()),
            [grid.tolist() for grid in grids],
            errors(points).view(-1, _GRID).tolist(),
            point[[*axes]].tolist(),
        )
