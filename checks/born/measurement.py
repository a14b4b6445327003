"""Shots on a noisy device, and the estimate of softmax that they give."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.checks.born.identities import divergence, total_variation
from bpverify.core.errors import InputError
from bpverify.models.born.circuits import Circuits
from bpverify.models.born.sampled_attention import draw_counts
from bpverify.models.expressions import lean_formula


@dataclass(frozen=True, slots=True, kw_only=True)
class Noise:
    """A device's errors, in the order in which they act.

    `preparation` is the standard deviation, in radians, of a fixed error on each rotation.
    `decoherence` is the chance, in each layer of gates, that the whole state is depolarised.
    `damping` is the chance that a qubit decays from 1 to 0 before it is read.
    `readout` is the chance that a qubit is read as its opposite.
    """

    preparation: float = 0.0
    decoherence: float = 0.0
    damping: float = 0.0
    readout: float = 0.0

    def __post_init__(self) -> None:
        limits = {"preparation": math.pi, "decoherence": 1, "damping": 1, "readout": 0.5}
        for name, limit in limits.items():
            if not 0 <= (level := getattr(self, name)) < limit:
                raise InputError(f"{name} noise must be from 0 to below {limit:.3g}, not {level}")

    def __bool__(self) -> bool:
        return self != Noise()

    def confusion(self) -> Tensor:
        """For one qubit, the chance of each reading [row] given each value [column]."""
        flip, decay = self.readout, self.damping
        steps = [[[1 - flip, flip], [flip, 1 - flip]], [[1, decay], [0, 1 - decay]]]
        return torch.matmul(*torch.tensor(steps, dtype=torch.float64))

    def distribution(self, circuit: Circuits, generator: torch.Generator) -> Tensor:
        """The exact chance of each reading of the register."""
        p = circuit.miscalibrated(self.preparation, generator).simulate()[0].square()
        if self.decoherence:
            intact = (1 - self.decoherence) ** circuit.cost().depth
            p = intact * p + (1 - intact) / len(p)
        return on_each_qubit(self.confusion(), p)


@dataclass(frozen=True, slots=True, kw_only=True)
class Measurement:
    """What the shots gave. Readings of masked or padding outcomes are `discarded`.

    `intervals` hold the device's chance of each outcome, all at once, with probability at least
    `confidence`. Without noise those chances are softmax. `estimate` is the counts after readout
    correction and smoothing, `tv` and `kl` compare it with softmax, and `raw_tv` the plain counts.
    """

    shots: int
    counts: list[int]
    discarded: int
    confidence: float
    intervals: list[list[float]]
    estimate: list[float]
    raw_tv: float
    tv: float
    kl: float


def on_each_qubit(matrix: Tensor, p: Tensor) -> Tensor:
    """Apply a 2 × 2 matrix to every bit of the index."""
    for _ in range(len(p).bit_length() - 1):
        p = (matrix @ p.reshape(-1, 2).T).flatten()
    return p


def nearest_distribution(x: Tensor) -> Tensor:
    """The Euclidean projection onto the simplex."""
    shifts = (x.sort(descending=True).values.cumsum(0) - 1) / torch.arange(1, len(x) + 1)
    return (x - shifts.max()).clamp(min=0)


def intervals(counts: Tensor, shots: int, risk: float) -> Tensor:
    """Clopper–Pearson intervals [outcome, 2], each of which misses with chance at most `risk`."""
    from scipy.special import betainccinv, betaincinv

    distinct, places = counts.unique(return_inverse=True)
    k = distinct.numpy()
    low = torch.tensor(betaincinv(k, shots - k + 1, risk / 2)).where(distinct > 0, 0)
    high = torch.tensor(betainccinv(k + 1, shots - k, risk / 2)).where(distinct < shots, 1)
    return torch.stack([low, high], 1)[places]


def error_scale(p: Tensor) -> float:
    """The mean total variation after N noiseless shots is at most this over √N, by Jensen."""
    return float(lean_formula("shotVariance", p, 1).clamp(min=0).sqrt().sum() / 2)


def shots_needed(p: Tensor, error: float, confidence: float) -> int:
    """Noiseless shots that are enough for a total variation within `error`, at that confidence.

    One shot moves it by at most 1/N, so McDiarmid's inequality bounds its excess over the mean.
    """
    if not 1e-9 <= error < 1:
        raise InputError(f"the target error must be from 1e-9 to below 1, not {error}")
    return math.ceil(((error_scale(p) + math.sqrt(-math.log1p(-confidence) / 2)) / error) ** 2)


def measure(
    readings: Tensor,
    softmax: Tensor,
    live: Tensor,
    *,
    shots: int,
    confidence: float,
    correct: Noise,
    smoothing: float | None,
    generator: torch.Generator,
) -> Measurement:
    """Draw shots from `readings`, undo the readout and damping of `correct`, and smooth.

    By default smoothing adds one count in all, which moves the estimate by under 1/shots.
    """
    size, outcomes = len(softmax), int(live.sum())
    everything = draw_counts(readings, shots, generator)
    counts = everything[:size] * live
    kept = int(counts.sum())
    undone = on_each_qubit(correct.confusion().inverse(), everything)[:size][live]
    if not kept or undone.sum() <= 0:
        raise InputError("noise sent the shots to masked outcomes: take more, or lower the noise")
    corrected = nearest_distribution(undone / undone.sum()) * kept if correct else undone
    extra = 1 / outcomes if smoothing is None else smoothing
    estimate = torch.zeros_like(softmax)
    estimate[live] = lean_formula("smoothed", corrected, kept, outcomes, extra)
    return Measurement(
        shots=shots,
        counts=counts.long().tolist(),
        discarded=shots - kept,
        confidence=confidence,
        intervals=(intervals(counts, kept, (1 - confidence) / outcomes) * live[:, None]).tolist(),
        estimate=estimate.tolist(),
        raw_tv=float(total_variation(softmax, counts / kept)),
        tv=float(total_variation(softmax, estimate)),
        kl=float(divergence(softmax, estimate)),
    )
