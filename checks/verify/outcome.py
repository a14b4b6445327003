"""The outcome of `verify`, for every task."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import ErrorBounds, Goal, History
from bpverify.core.errors import InputError
from bpverify.core.result import UNSERIALISED, Result, Verdict

_GRID = 40
_LAST_RESORT_ROUNDS, _LAST_RESORT_SAMPLES = 10, 100_000


def output_errors(output: Tensor, expected: Tensor, failure: float = 1.0) -> Tensor:
    """|output − expected| in float64. One that is NaN or infinite is off by `failure`."""
    if not isinstance(output, Tensor) or output.shape != expected.shape:
        found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"the model returned {found}, expected shape {list(expected.shape)}")
    return (output.to(expected) - expected).abs().nan_to_num(failure, failure)


@dataclass(frozen=True, slots=True, kw_only=True)
class WorstCase:
    """An input, and output number `token` of the model when it runs on that input alone."""

    inputs: Mapping[str, Any]
    token: int
    output: float
    expected: float
    error: float

    @staticmethod
    def among(
        inputs: Mapping[str, Any],
        output: Tensor,
        expected: Tensor,
        numbers: Sequence[int] | None = None,
        failure: float = 1.0,
    ) -> WorstCase:
        """The worst of the outputs on one input, which have these `numbers` or count from 0."""
        error, token = output_errors(output, expected, failure).max(0)
        return WorstCase(
            inputs=inputs,
            token=numbers[int(token)] if numbers else int(token),
            output=output[token].item(),
            expected=expected[token].item(),
            error=error.item(),
        )


class Searcher(Protocol):
    """Keeps the worst input found so far."""

    worst: WorstCase

    def at_random(self, count: int) -> float:
        """Try about `count` more inputs."""


def last_resort(
    search: Searcher, goal: Goal, upper: float | None, obstacle: str | None
) -> tuple[float | None, str | None]:
    """Search on while nothing is decided, and withdraw a bound that a run contradicts."""
    for _ in range(_LAST_RESORT_ROUNDS):
        verdict = ErrorBounds(lower=search.worst.error, upper=upper).verdict(goal.tolerance)
        if verdict != Verdict.UNDECIDED or time.monotonic() > goal.deadline:
            break
        search.at_random(_LAST_RESORT_SAMPLES)
    if upper is not None and not search.worst.error <= upper < math.inf:
        return None, "a run of the model contradicts the bound; please report this"
    return upper, obstacle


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
            torch.linspace(low, high, _GRID).double().clamp(low, high)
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Measure:
    """A score of at most 1 at its best place, and the best score with random weights."""

    subject: str
    place: str
    score: float
    control: float


@dataclass(frozen=True, slots=True, kw_only=True)
class MechanismEvidence:
    """Measured on samples, so it proves nothing and never changes a verdict."""

    routing: tuple[Measure, ...]  # the share of attention on neighbours in the graph
    probe: tuple[Measure, ...]  # R² of a linear probe for each of BP's quantities
    interchange: tuple[Measure, ...]  # the share of BP's effect that swapping it has


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """How far one part of a layer is from the proven one, with the symmetries removed."""

    match: bool
    deviation: float
    threshold: float
    theorems: tuple[str, ...]
    compared: Mapping[str, tuple[float, float]] = field(metadata=UNSERIALISED)  # learned, proven


@dataclass(frozen=True, slots=True, kw_only=True)
class Routing(Part):
    """The deviation bounds the attention that a head can put off its target, on any input."""

    token: int  # a query at which that bound is highest
    pointers: tuple[int, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Transport(Part):
    """Per read slot: the gain on its head's belief, on any other belief, and the rest at worst."""

    head: tuple[int, ...]
    gain: tuple[float, ...]
    cross: tuple[float, ...]
    offset: tuple[float, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Ffn(Part):
    """The FFN's weights, with the sign of a slot that holds a complement turned back."""

    weight: tuple[float, ...]
    bias: float


@dataclass(frozen=True, slots=True, kw_only=True)
class WeightMatch:
    """Whether the weights are BP's. All is None for an architecture with no such reading."""

    match: bool | None = None
    routing: Routing | None = None
    transport: Transport | None = None
    ffn: Ffn | None = None

    @property
    def parts(self) -> list[Part]:
        """Those that were read."""
        return [each for each in (self.routing, self.transport, self.ffn) if each]


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """What a task's check found. `obstacle` says why there is no bound, if one was needed."""

    worst_case: WorstCase
    upper: float | None
    obstacle: str | None
    weights: WeightMatch
    dtype: torch.dtype
    domain: str
    rests_on: tuple[str, ...]
    history: History = ()
    error_slice: ErrorSlice | None = None
    attention: list[list[list[float]]] | None = None  # [head, query, key] on the worst input
    region: Region | None = None
    mechanism: MechanismEvidence | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Certificate:
    """Lean's word on a certificate file. Refuted means that the file proves nothing."""

    path: Path
    verdict: Verdict
    tolerance: float | None  # the one that the file states
    detail: str


@dataclass(frozen=True, kw_only=True)
class Verification(Result):
    """A certified error, a counterexample, or the best bounds found."""

    path: Path | None
    task: str
    tolerance: float
    precision: str  # the floating-point type whose rounding is covered
    error: ErrorBounds
    counterexample: WorstCase | None
    worst_case: WorstCase
    weights: WeightMatch
    require_match: bool
    region: Region | None = None
    mechanism: MechanismEvidence | None = None
    certificate: Certificate | None = None
    history: History = field(default=(), metadata=UNSERIALISED, repr=False)
    error_slice: ErrorSlice | None = field(default=None, metadata=UNSERIALISED, repr=False)
    attention: list[list[list[float]]] | None = field(
        default=None, metadata=UNSERIALISED, repr=False
    )

    def replay(self, arguments: Sequence[str]) -> list[str]:
        """A counterexample is run alone."""
        alone = self.counterexample and ["--at", json.dumps(self.counterexample.inputs)]
        return [*arguments, *(alone or ())]

    @property
    def exit_status(self) -> int:
        """The verdict's status, or 1 if a required match or a given certificate fails."""
        unmatched = self.require_match and self.weights.match is not True
        invalid = self.certificate is not None and self.certificate.verdict == Verdict.REFUTED
        return 1 if unmatched or invalid else self.verdict.exit_status
