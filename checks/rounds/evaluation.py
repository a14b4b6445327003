"""Runs the steps of a piece on Taylor forms, with the model's rounding.

A positive number is kept as the form of its logarithm for as long as it is only multiplied, divided
and added to others. Products of probabilities are then linear, and need no small boxes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import torch

from bpverify.checks.bounds.intervals import LIBRARY_ULPS, compounded
from bpverify.checks.modules import arithmetic, functions, layers, rules
from bpverify.checks.modules.forms import Basis, Form
from bpverify.checks.modules.message_rules import log_sum_rounding, logaddexp
from bpverify.checks.modules.movement import gather
from bpverify.checks.modules.rules import FUSED_EXP_ULPS, RULES
from bpverify.checks.rounds.circuit import SLOT, Apply, Dot, LogSum, Normalised

_LONGEST_LOG_SUM = 8
_POWERS = {"aten.sqrt": 0.5, "aten.rsqrt": -0.5, "aten.reciprocal": -1.0, "aten.abs": 1.0}

Steps = Sequence[tuple[Hashable, tuple[int, ...]]]


def to_exact(x: Form, exact: Basis) -> Form:
    """The same enclosure in float64, for arithmetic that is ours and not the model's."""
    x = x.without_symbols()
    return Form(exact, x.terms.double(), x.slack.double())


def unless(valid: torch.Tensor, x: Form) -> Form:
    """x, but with no bound where it is not `valid`."""
    return Form(x.basis, x.terms, x.slack.where(valid, math.inf), x.symbols)


@dataclass
class Evaluation:
    """Values are counted from 0. Each is a form [1] of itself, of its logarithm, or of both."""

    own: Basis  # rounds as the model does
    exact: Basis
    count: int = 0
    _sources: list[Form] = field(default_factory=list)
    _places: dict[int, tuple[int, int]] = field(default_factory=dict)  # source, and element
    _logs: dict[int, Form] = field(default_factory=dict)

    def add(self, x: Form, *, is_log: bool = False) -> None:
        """A value that is given by an exact form."""
        if is_log:
            self._logs[self.count] = self._rounded(x, 0)
        else:
            self._store([self.count], self._narrowed(x))
        self.count += 1

    def add_constant(self, x: Form, *, positive: bool) -> None:
        """Its logarithm serves only beside other logarithms."""
        if positive:
            logs = Form(x.basis, torch.cat([x.centre.log()[None], x.terms[1:]]), x.slack)
            self._logs[self.count] = self._rounded(logs.widened(logs.size * x.basis.error(8)), 1)
        self.add(x)

    def value(self, number: int) -> Form:
        """In float64."""
        if number not in self._places:
            return functions.exp(self._logs[number])
        return to_exact(self._plain([number]), self.exact)

    def log(self, number: int) -> Form:
        """In float64."""
        return self._logs.get(number) or functions.log(self.value(number))

    def run(self, steps: Steps) -> None:
        """Steps of one depth and kind run together."""
        depths = [0] * self.count
        by_depth: dict[int, list[int]] = defaultdict(list)
        for number, (_, operands) in enumerate(steps, self.count):
            depths.append(1 + max(depths[each] for each in operands))
            by_depth[depths[-1]].append(number)
        for depth in sorted(by_depth):
            groups: dict[Hashable, list[int]] = defaultdict(list)
            for number in by_depth[depth]:
                kind, operands = steps[number - self.count]
                if not self._in_logs(number, kind, operands):
                    shared = (
                        (kind._replace(place=0), operands) if isinstance(kind, Normalised) else kind
                    )
                    alone = isinstance(kind, LogSum)
                    groups[Dot if isinstance(kind, Dot) else number if alone else shared].append(
                        number
                    )
            for numbers in groups.values():
                self._store(numbers, self._together([steps[each - self.count] for each in numbers]))

    def _together(self, steps: Steps) -> Form:
        kind, operands = steps[0]
        if isinstance(kind, Apply):
            columns = [self._plain(each) for each in zip(*(own for _, own in steps), strict=True)]
            result: Form = RULES[kind.name](*kind.arguments(columns), **dict(kind.kwargs))
            return result
        if isinstance(kind, Normalised):
            row = layers.normalise(
                self._plain(operands), kind.eps, subtract_mean=kind.subtract_mean
            )
            places = [each.place for each, _ in steps if isinstance(each, Normalised)]
            return gather([row], torch.tensor(places) + 1)
        if isinstance(kind, LogSum):
            terms = [self._plain([each]) for each in operands]
            total = log_sum_rounding(reduce(logaddexp, terms), terms)
            total = total.widened(torch.tensor(self.own.error(2 * FUSED_EXP_ULPS)))
            return unless(total.centre - total.radius > kind.floor, total)
        used = [*dict.fromkeys(each for _, own in steps for each in own)]
        dots = [(each, own) for each, own in steps if isinstance(each, Dot)]
        if any(len({*own}) < len(own) for _, own in dots):  # adding their weights would round
            used = [each for _, own in dots for each in own]
            weights = torch.block_diag(*(self._tensor(each.weights)[:, None] for each, _ in dots))
        else:
            rows = [dict(zip(own, each.weights, strict=True)) for each, own in dots]
            weights = self._tensor([[row.get(each, 0.0) for row in rows] for each in used])
        return arithmetic.linear(
            self._plain(used), weights, self._tensor([d.bias for d, _ in dots])
        )

    def _in_logs(self, number: int, kind: Hashable, operands: tuple[int, ...]) -> bool:
        """Take a step on logarithms, if it can be."""
        if isinstance(kind, Apply) and kind.name == "aten.exp":
            exponent = to_exact(self._plain(operands), self.exact)
            self._logs[number] = self._rounded(exponent, 2 * LIBRARY_ULPS)
            return True
        if not all(each in self._logs for each in operands):
            return False
        logs = [self._logs[each] for each in operands]
        if isinstance(kind, Dot):
            if len(logs) > _LONGEST_LOG_SUM or min(kind.weights) <= 0 or kind.bias:
                return False
            terms = [
                self._rounded(rules.add(x, math.log(w)), 1)
                for x, w in zip(logs, kind.weights, strict=True)
            ]
            self._logs[number] = self._rounded(reduce(logaddexp, terms), len(terms))
            return True
        if not isinstance(kind, Apply) or kind.kwargs:
            return False
        if kind.name == "aten.log":
            size = logs[0].size * compounded(2 * LIBRARY_ULPS, self.own.dtype)
            self._store([number], self._narrowed(logs[0].widened(size)))
            return True
        result = self._of_logs(kind, logs)
        if result is not None:
            self._logs[number] = result
        return result is not None

    def _of_logs(self, kind: Apply, logs: list[Form]) -> Form | None:
        """A scalar is rounded to the model's type, and a division may multiply by a reciprocal."""
        if kind.name in _POWERS:
            return self._rounded(rules.multiply(logs[0], _POWERS[kind.name]), 2 * LIBRARY_ULPS)
        kind_of = torch.finfo(self.own.dtype)
        scalars = [each for each in kind.args if each is not SLOT]
        if len(kind.args) != 2 or not all(
            isinstance(each, int | float) and kind_of.tiny < each < 1 / kind_of.tiny
            for each in scalars
        ):
            return None
        a, b = (each if isinstance(each, Form) else math.log(each) for each in kind.arguments(logs))
        if kind.name in ("aten.mul", "aten.div"):
            return self._rounded(rules.add(a, b, alpha=1 if kind.name == "aten.mul" else -1), 3)
        if kind.name == "aten.add":
            return self._rounded(logaddexp(a, b), 2)
        if kind.name in ("aten.clamp_min", "aten.clamp", "aten.maximum"):
            return self._rounded(rules.maximum(a, b), 1)
        return None

    def _rounded(self, log: Form, roundings: int) -> Form:
        """Each rounding is a factor within 1 ± u, while the number and its reciprocal are normal.

        One more covers log(1 − u) < −u, and the float64 logarithms of constants.
        """
        spare = 2**-20 + 1000 * (self.own.dtype == torch.float64)
        result = log.widened(torch.tensor(compounded(roundings + spare, self.own.dtype)).double())
        return unless(result.size < -math.log(torch.finfo(self.own.dtype).tiny) - 3, result)

    def _narrowed(self, x: Form) -> Form:
        x = x.without_symbols()
        terms, slack, size = (each.to(self.own.dtype) for each in (x.terms, x.slack, x.size))
        return self.own.rounded(terms, size, 0, carried=slack)

    def _tensor(self, numbers: Sequence[object]) -> torch.Tensor:
        return torch.tensor(numbers, dtype=self.own.dtype)

    def _store(self, numbers: Sequence[int], x: Form) -> None:
        self._places.update({n: (len(self._sources), k) for k, n in enumerate(numbers)})
        self._sources.append(x)

    def _plain(self, numbers: Sequence[int]) -> Form:
        for number in numbers:
            if number not in self._places:
                self._store([number], self._narrowed(functions.exp(self._logs[number])))
        places = [self._places[each] for each in numbers]
        starts, size = {}, 1
        for source in dict.fromkeys(source for source, _ in places):
            starts[source], size = size, size + self._sources[source].shape[0]
        plan = torch.tensor([starts[source] + element for source, element in places])
        return gather([self._sources[each] for each in starts], plan)
