"""How some numbers of a model stand for a message.

A message is its log-odds λ: those of each state against the first. A code is only a proposal, found
on samples. It is one to one, so whatever the model computes has some λ, and a bad code only makes
the proven errors large.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from bpverify.models.networks.network import Floats

_ROUND_SCALES = (1.0, -1.0, 2.0, -2.0, 0.5, -0.5)
_NEARLY_AS_GOOD, _NOISE = 5, 1e-5
_REMEMBERED = 8
_FAINT = 0.03  # in log-odds


class Kind(IntEnum):
    """From the least convenient to bound. A vector also has a gauge g, which means nothing."""

    PROBABILITY = 0  # y = scale·σ(λ − shift) + offset
    WEIGHTS = 1  # log y_0 = g, and log y_s = g + scale·λ_s + offset_s
    LOGS = 2  # the same, without the logs
    LOG_ODDS = 3  # y = scale·λ + offset

    @property
    def is_vector(self) -> bool:
        """Whether it has a number for each state."""
        return self in (Kind.WEIGHTS, Kind.LOGS)

    @property
    def rank(self) -> int:
        """Vectors are as convenient as each other."""
        return Kind.WEIGHTS if self.is_vector else self


@dataclass(frozen=True, slots=True)
class Code:
    """A kind, with its numbers."""

    kind: Kind
    scale: float
    offsets: tuple[float, ...]
    shift: float = 0.0

    @property
    def numbers(self) -> tuple[float, ...]:
        """The scale, the shift, and then the offsets."""
        return self.scale, self.shift, *self.offsets

    def decoded(self, values: Floats) -> Floats:
        """λ [sample, state − 1], from the model's numbers [sample, node]."""
        plain = (_features(self.kind, values) - self.offsets) / self.scale
        if self.kind == Kind.PROBABILITY:
            plain = plain.clip(1e-15, 1 - 1e-15)
            return np.asarray(np.log(plain / (1 - plain)) + self.shift)
        return np.asarray(plain)


def _features(kind: Kind, values: Floats) -> Floats:
    values = np.log(values) if kind == Kind.WEIGHTS else values
    return values[:, 1:] - values[:, :1] if kind.is_vector else values


@dataclass
class Fitter:
    """Prefers round numbers, and those that it has used before, so that pieces come out alike."""

    scales: list[float] = field(default_factory=lambda: [*_ROUND_SCALES])
    offsets: list[tuple[float, ...]] = field(default_factory=list)
    scale_in_use: float = 1.0  # that of the last sum in log-odds

    def fit(self, values: Floats, odds: Floats, prior: float) -> tuple[Code, float] | None:
        """The code in which `values` best give `odds`, and the share of their spread it misses."""
        if values.shape[1] > 1:
            kinds = [(Kind.LOGS, 0.0), *[(Kind.WEIGHTS, 0.0)] * bool((values > 0).all())]
        else:
            kinds = [(Kind.LOG_ODDS, 0.0), *((Kind.PROBABILITY, shift) for shift in {0.0, prior})]
        best: tuple[float, Kind, float, Floats, Floats, float] | None = None
        for kind, shift in kinds:
            y = _features(kind, values)
            x = 1 / (1 + np.exp(shift - odds)) if kind == Kind.PROBABILITY else odds
            dx, dy = x - x.mean(0), y - y.mean(0)
            xx, xy, yy = float(np.vdot(dx, dx)), float(np.vdot(dx, dy)), float(np.vdot(dy, dy))
            if xx > 0 and 0 < yy < np.inf and xy:
                missed = max(1 - xy * xy / xx / yy, 0) ** 0.5
                if best is None or missed < best[0] / 2:
                    best = missed, kind, shift, x, y, xy / xx
        found = None
        if best is not None:
            missed, kind, shift, x, y, scale = best
            found = Code(kind, scale, tuple((y - scale * x).mean(0)), shift), missed
        if values.shape[1] == 1 and not (found and found[1] < _FAINT / 10):
            # A weak coupling's message hardly varies, so a small error is most of its spread.
            for scale in (self.scale_in_use, 1.0, -1.0):
                if (off := float(np.sqrt(np.square(values / scale - odds).mean()))) < _FAINT:
                    return Code(Kind.LOG_ODDS, scale, (0.0,)), off
        return found

    def tidied(self, code: Code, missed: float, values: Floats, odds: Floats) -> Code:
        """A code that is nearly as good, and is likely to be the one that the model means."""
        y = _features(code.kind, values)
        x = 1 / (1 + np.exp(code.shift - odds)) if code.kind == Kind.PROBABILITY else odds
        allowed = (_NEARLY_AS_GOOD * missed + _NOISE) * (y - y.mean(0)).std()
        scales = sorted(self.scales, key=lambda each: abs(each - code.scale))[:1]
        if (y - scales[0] * x).std(0).max() > allowed or abs(scales[0] / code.scale - 1) > 0.1:
            self.scales.append(float(f"{code.scale:.7g}"))
            scales = self.scales[-1:]
        left = y - scales[0] * x
        for offsets in ((0.0,) * len(code.offsets), *self.offsets[-_REMEMBERED:]):
            if len(offsets) == left.shape[1] and np.abs(left.mean(0) - offsets).max() <= allowed:
                return Code(code.kind, scales[0], offsets, code.shift)
        self.offsets.append(tuple(float(f"{each:.7g}") for each in left.mean(0)))
        return Code(code.kind, scales[0], self.offsets[-1], code.shift)
