"""What `born` returns, and the data of its plots."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from bpverify.checks.born.identities import total_variation
from bpverify.checks.born.measurement import Measurement, error_scale
from bpverify.core.result import UNSERIALISED, Pictures, Result, Verdict
from bpverify.models.born.circuits import Circuits, Cost
from bpverify.models.born.sampled_attention import draw_counts

_REPEATS = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """One identity's greatest error over all rows, and the row at which it occurs."""

    name: str
    verdict: Verdict
    error: float
    tolerance: float
    where: str | None


@dataclass(frozen=True, kw_only=True)
class Born(Result):
    """`checks` cover all `rows`. The other fields are about one row, which `row` names.

    `tv` and `kl` compare softmax with the estimate from the shots, or else with `born`.
    """

    pictures = Pictures.BORN

    rows: int
    row: str | None
    checks: tuple[Comparison, ...]
    softmax: list[float] = field(repr=False)
    born: list[float] = field(repr=False)
    tv: float
    kl: float
    circuit: Cost
    noise_tv: float | None
    measurement: Measurement | None = field(repr=False)
    shots_needed: int | None
    scores: Tensor = field(metadata=UNSERIALISED, repr=False)
    gates: Circuits = field(metadata=UNSERIALISED, repr=False)

    def qasm(self) -> str:
        """The circuit that prepares the state, as OpenQASM 2."""
        return self.gates.qasm()

    def temperature_path(self, factors: Tensor) -> tuple[list[int], Tensor]:
        """The three likeliest outcomes, and their shares as the temperature is multiplied."""
        padded = torch.nn.functional.pad(self.scores, (0, 2), value=-torch.inf)
        top = padded.argsort(descending=True, stable=True)[:3]
        return top.tolist(), (padded[top] / factors[:, None]).softmax(-1)

    def shot_errors(self, shots: list[int], seed: int = 0) -> tuple[list[float], list[float]]:
        """The mean total variation of noiseless runs of each length, and its 1/√N bound."""
        p, generator = self.scores.softmax(-1), torch.Generator().manual_seed(seed)
        runs = p.expand(max(1, min(_REPEATS, 2**20 // len(p))), -1)
        means = (total_variation(draw_counts(runs, n, generator) / n, p).mean() for n in shots)
        return [*map(float, means)], [error_scale(p) / n**0.5 for n in shots]
