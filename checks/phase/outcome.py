"""What `phase check` returns."""

from dataclasses import dataclass, field

from bpverify.core.result import Pictures, Result

CONDITIONS = {
    "C1": "real",
    "C2": "bounded",
    "C3": "smooth, gradient not zero",
    "C4": "element-independent",
}

Witness = dict[str, float | list[float]]


@dataclass(frozen=True, slots=True)
class Decision:
    """True by proof, False with a witness, or None."""

    holds: bool | None
    reason: str
    witness: Witness | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RangeBound:
    """The greatest |gate| for scores from `low` to `high` is at most `upper`, at least `lower`."""

    low: float
    high: float
    lower: float
    upper: float


@dataclass(frozen=True, slots=True, kw_only=True)
class PhaseNoise:
    """What a stack makes of small random phases on its tokens, as multiples of their size.

    `phase` is the angle between the clean and the noisy output. `distance` is their relative
    distance. `global_phase` is the relative error of commuting with one phase, for one layer.
    """

    depths: list[int]
    phase: list[float]
    distance: list[float]
    global_phase: float


@dataclass(frozen=True, kw_only=True)
class Coherence(Result):
    """`level` is 2 under C1 to C4, 1 under C1 and C4 alone, else 0; None if that is not settled."""

    pictures = Pictures.PHASE

    subject: str
    conditions: dict[str, bool | None]
    witnesses: dict[str, Witness]
    level: int | None
    operating_range: RangeBound | None
    noise: PhaseNoise | None = field(repr=False)
