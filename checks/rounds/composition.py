"""Adds the pieces' errors up along the edges, by the recursion that Lean exports.

A cut is compared with BP's value in the round that its readers need it for: each message reads the
round before. On a tree held to its posteriors there are no rounds, only BP's fixed point. A message
that BP has and the model lacks counts as an error of its whole size, and so does the reverse.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bpverify.checks.rounds.cuts import Cut
from bpverify.checks.rounds.factors import EVIDENCE, Factors, parity_bias
from bpverify.checks.rounds.local import Local
from bpverify.checks.rounds.pieces import Piece, Shape
from bpverify.models.message_passing.errors import formula, probability_error
from bpverify.models.networks.network import Floats

_MARGIN = 1 + 1e-12
"""Each error is a sum of fewer than a thousand float64 terms, none negative."""

_SLOPE_SLACK = 1e-9
"""Far above what two sigmoids, and logs of a table's entries of up to 745, round by."""


@dataclass
class Composition:
    """`errors` are in log-odds, between the two states that differ most."""

    factors: Factors
    pieces: Mapping[Cut, Piece]
    locals: Mapping[Cut, Local]
    ranges: Mapping[Cut, Floats]
    errors: dict[tuple[Cut, float], float] = field(default_factory=dict)
    miswired: list[str] = field(default_factory=list)

    def beliefs(self, outputs: Sequence[tuple[int, Sequence[Cut]]]) -> list[float]:
        """For each variable and the cuts that it sums, how far their belief can be from BP's."""
        last = self.factors.reference.rounds or math.inf
        needed: dict[Cut, set[float]] = defaultdict(set)
        for _, cuts in outputs:
            for cut in cuts:
                needed[cut].add(last)
        order = sorted(self.locals, key=lambda each: each.level)
        for cut in reversed(order):
            rounds = {each - (cut.factor is not None) for each in needed[cut]} - {-1}
            for term in (term for own in cut.terms for term in own):
                needed[term] |= rounds
        for cut in order:
            for round_ in needed[cut]:
                self.errors[cut, round_] = self._error(cut, round_) * _MARGIN
        totals = [self._incoming(variable, cuts, last, None) for variable, cuts in outputs]
        return [*map(float, probability_error(np.array(totals)))]

    def _total(self, cuts: Iterable[Cut], round_: float) -> float:
        return sum(self.errors[each, round_] for each in cuts if each.inputs)

    def _error(self, cut: Cut, round_: float) -> float:
        local = self.locals[cut]
        if cut.factor is None:
            return local.worst + self._total(cut.terms[0], round_) + self._repeats(cut.terms[0])
        if round_ == 0:
            self._note(f"{self.factors.edge_name(cut.factor, cut.variable)} comes a round early")
            low, high = self.ranges[cut][:, : cut.odds.shape[1]]
            return float(np.append(np.abs([low, high]), np.subtract.outer(high, low)).max())
        senders = self.factors.senders(cut.factor, cut.variable)
        pairs = zip(senders, cut.terms, strict=True)
        incoming = [self._incoming(sender, own, round_ - 1, cut.factor) for sender, own in pairs]
        if not math.isfinite(total := sum(incoming)):
            return math.inf
        logs = self.factors.log_table(cut.factor, cut.variable)
        slope: Floats | float = self.factors.slopes[cut.factor, cut.variable]
        if logs.shape == (2, 2) and np.isfinite(logs).all():
            slope = np.minimum(slope, _slopes_on_boxes(self.pieces[cut].shape, local, logs, total))
        elif parity_bias(logs) is not None:
            # The sizes of a check's slopes add up to at most 1, so only its worst sender counts.
            # With t = tanh(x / 2), two give (|t₁| + |t₂|) / (1 + |t₁t₂|). More are a chain.
            total = max(incoming)
        return float(
            np.nan_to_num(
                formula("step")(local.error, slope, total), nan=np.inf, posinf=np.inf
            ).max()
        )

    def _incoming(self, variable: int, cuts: Sequence[Cut], round_: float, to: int | None) -> float:
        """How far the sum of `cuts` is from all that BP sends a variable, but for factor `to`."""
        factors, held = self.factors, {source for each in cuts for source in each.sources}
        if to in held or any(each.variable != variable for each in cuts):
            return math.inf
        total = self._total(cuts, round_) + self._repeats(cuts)
        if variable in factors.has_evidence and EVIDENCE not in held:
            self._note(f"{factors.name(variable)}'s evidence is left out")
            return math.inf
        for factor in set(factors.around[variable]) - held - {to} if round_ else ():
            self._note(f"{factors.edge_name(factor, variable)} is missing where BP reads it")
            total += _largest_message(factors.log_table(factor, variable))
        return total * _MARGIN

    def _repeats(self, cuts: Sequence[Cut]) -> float:
        times = Counter(source for each in cuts for source in each.sources)
        return math.inf if max(times.values(), default=0) > 1 else 0.0

    def _note(self, fault: str) -> None:
        self.miswired.append(fault)


def _largest_message(logs: Floats) -> float:
    """A ratio of sums is at most the largest ratio of their terms."""
    rows = logs.reshape(len(logs), -1)
    return float(np.ptp(rows, axis=0).max()) + _SLOPE_SLACK if np.isfinite(rows).all() else math.inf


def _slopes_on_boxes(shape: Shape, local: Local, logs: Floats, incoming: float) -> Floats:
    """The step's steepest slope between a box of the model's sum and any sum that BP can have.

    The step is softplus(x + a) − softplus(x + b) + c. Its slope σ(x + a) − σ(x + b) has one peak in
    size, at x = −(a + b) / 2, so it is greatest at the nearest x to that.
    """
    starts = np.cumsum([0, *(each.width for each in shape.ports)])
    columns = starts[[*shape.terms[0]]]
    b, a = logs[:, 1] - logs[:, 0]
    low, high = local.lo[:, columns].sum(1) - incoming, local.hi[:, columns].sum(1) + incoming
    x = np.clip(-(a + b) / 2, low, high)
    return np.asarray(abs(np.tanh((x + a) / 2) - np.tanh((x + b) / 2)) / 2 + _SLOPE_SLACK)
