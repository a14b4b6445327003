"""The outcome of `verify`, for every task and engine."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from bpverify.checks.bounds.branch_and_bound import ErrorBounds, History
from bpverify.checks.bounds.worst_case import ErrorSlice, Region, WorstCase
from bpverify.core.result import UNSERIALISED, Pictures, Result, Verdict


class Method(StrEnum):
    """How the inputs were covered."""

    BOUNDED = "bounded"
    ENUMERATED = "enumerated"
    COMPOSED = "composed"
    SEARCHED = "searched"


@dataclass(frozen=True, slots=True, kw_only=True)
class AtLength:
    """The error after so many symbols. The mean and the KL divergence are under the process."""

    length: int
    worst: float
    mean: float
    kl: float  # from the reference to the model, in nats


@dataclass(frozen=True, slots=True, kw_only=True)
class MeanError:
    """The mean over inputs, and over positions, of the largest error among the outputs.

    It is a measurement on `samples` inputs, or exact if that is None.
    """

    value: float
    kl: float | None = None
    interval: tuple[float, float] | None = None
    confidence: float | None = None
    samples: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Measure:
    """A score of at most 1 at its best place, and the best score with random weights."""

    subject: str
    place: str
    score: float
    control: float


@dataclass(frozen=True, slots=True, kw_only=True)
class BeliefProbe:
    """A linear map from one layer to BP's belief, beside the same on shuffled weights."""

    place: str
    r2: float  # on inputs that it was not fitted to
    worst: float  # the largest miss in any probability, on any input that was run
    control_r2: float
    control_worst: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Geometry:
    """Some beliefs [input, state], and what the best probe decodes for them."""

    place: str
    states: Sequence[str]
    true: list[list[float]]
    decoded: list[list[float]]


@dataclass(frozen=True, slots=True, kw_only=True)
class MechanismEvidence:
    """It proves nothing, and never changes a verdict."""

    routing: tuple[Measure, ...] = ()  # the share of attention on neighbours in the graph
    probe: tuple[Measure, ...] = ()  # R² of a linear probe for each of BP's quantities
    interchange: tuple[Measure, ...] = ()  # the share of BP's effect that swapping it has
    beliefs: tuple[BeliefProbe, ...] = ()
    on_every_input: bool = False
    geometry: Geometry | None = field(default=None, metadata=UNSERIALISED, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class MessageError:
    """A proven bound, in log-odds, on how far one message is from BP's step on the same inputs."""

    edge: str  # such as "a → b", or "a, b → c" from a factor of three
    round: int
    error: float


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleSample:
    """The message on one edge, in log-odds, as its sender's log-odds vary."""

    edge: str
    incoming: list[float]
    learned: list[float]
    exact: list[float]


@dataclass(frozen=True, slots=True, kw_only=True)
class MessagePicture:
    """Where the error of a model that passes messages arises, and how it grows."""

    links: Sequence[tuple[str, str, float]]  # sender, receiver, and the worst step's error
    by_round: Sequence[tuple[int, float, float]]  # the worst step's error, and the worst so far
    rule: RuleSample | None


@dataclass(frozen=True, kw_only=True)
class WeightMatch:
    """Whether the weights are BP's; None if they have no such reading. Engines add the parts."""

    match: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Certificate:
    """Lean's word on a certificate file. Refuted means that the file proves nothing."""

    path: Path
    verdict: Verdict
    tolerance: float | None  # the one that the file states
    detail: str


@dataclass(frozen=True, kw_only=True)
class Observed:
    """What goes unchanged from an engine into the outcome."""

    method: Method
    worst_case: WorstCase
    inputs_run: int
    weights: WeightMatch = field(default_factory=WeightMatch)
    by_length: tuple[AtLength, ...] | None = None
    mean_error: MeanError | None = None
    full_run_seconds: float | None = None  # an estimate, where not every input was run
    messages: tuple[MessageError, ...] | None = None  # the worst ones
    region: Region | None = None
    mechanism: MechanismEvidence | None = None
    history: History = field(default=(), metadata=UNSERIALISED, repr=False)
    message_picture: MessagePicture | None = field(default=None, metadata=UNSERIALISED, repr=False)
    error_slice: ErrorSlice | None = field(default=None, metadata=UNSERIALISED, repr=False)

    @property
    def observations(self) -> Mapping[str, Any]:
        """These fields, by name."""
        return {name: getattr(self, name) for name in Observed.__dataclass_fields__}


@dataclass(frozen=True, kw_only=True)
class Verification(Observed, Result):
    """A certified error, a counterexample, or the best bounds found."""

    pictures = Pictures.VERIFICATION

    path: Path | None
    judged: str | None  # which of a file's weights
    task: str
    tolerance: float
    precision: str  # the floating-point type whose rounding is covered
    error: ErrorBounds
    counterexample: WorstCase | None
    require_match: bool
    certificate: Certificate | None = None
    step: int | None = None  # of training, in a sweep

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
