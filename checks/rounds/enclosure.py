"""Bounds how far a piece is from BP's step, on boxes of its inputs' log-odds and gauges."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.bounds.intervals import unit_roundoff
from bpverify.checks.modules import functions, rules
from bpverify.checks.modules.arithmetic import affine
from bpverify.checks.modules.forms import Basis, Form, degrees
from bpverify.checks.modules.message_rules import logaddexp
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.checks.rounds.circuit import MODEST
from bpverify.checks.rounds.codes import Kind
from bpverify.checks.rounds.cover import Enclosed
from bpverify.checks.rounds.evaluation import Evaluation
from bpverify.checks.rounds.pieces import Port, Shape

_CPU = torch.device("cpu")
_TERMS_AT_ONCE = 2**21

_LOG_ERROR = 1e-11
"""A table's number is a sum of up to 9 float64 logs, each below 745 and within 4 ulps."""


@dataclass(frozen=True, slots=True)
class Encloser:
    """For pieces of one shape. `numbers` is [case, number], in the order that `Piece` gives."""

    shape: Shape
    numbers: Tensor
    dtype: torch.dtype

    @property
    def batch(self) -> int:
        """How many boxes to enclose at once."""
        inputs = sum(each.width for each in self.shape.ports)
        terms = Basis(inputs, 1, self.dtype, _CPU).polynomial + min(len(self.shape.steps), 256)
        return max(min(_TERMS_AT_ONCE // (terms * (len(self.shape.steps) + 4)), 4096), 16)

    def __call__(self, boxes: Boxes) -> Enclosed:
        """Raises UnsupportedError where a rule does."""
        shape, (count, inputs) = self.shape, boxes.lo.shape
        exact, own = (Basis(inputs, count, kind, _CPU) for kind in (torch.float64, self.dtype))
        numbers = iter(self.numbers[boxes.case].T[..., None])
        variables, run = exact.variables(boxes.lo, boxes.hi), Evaluation(own, exact)
        columns = zip(variables.terms.split(1, -1), variables.slack.split(1, -1), strict=True)
        coordinates = (Form(exact, *each) for each in columns)
        odds = [_encode(run, port, coordinates, numbers) for port in shape.ports]
        for positive in shape.positive:
            run.add_constant(_constant(exact, next(numbers)), positive=positive)
        try:
            run.run(shape.steps)
        except (TypeError, AssertionError, AttributeError) as error:
            raise UnsupportedError(f"an operation in this use ({error!r})") from error
        outputs: list[Form] = []
        if shape.result:
            outputs = _decode(run, shape.result, shape.roots, numbers)
            wanted = self._reference(exact, odds, numbers)
            gaps = [rules.add(a, b, alpha=-1) for a, b in zip(outputs, wanted, strict=False)]
            errors = gaps + [rules.add(a, b, alpha=-1) for a, b in itertools.combinations(gaps, 2)]
        elif shape.state is not None:
            logs = [_constant(exact, 0), *self._reference(exact, odds, numbers)]
            belief = functions.exp(rules.add(logs[shape.state], reduce(logaddexp, logs), alpha=-1))
            errors = [rules.add(run.value(shape.roots[0]), belief, alpha=-1)]
        else:
            modest = run.value(shape.roots[0]).size < MODEST
            errors = [_constant(exact, torch.where(modest, 0.0, math.inf))]
        upper = torch.cat([each.size for each in errors], 1).amax(1) * (1 + exact.error(1))
        reached = [each.centre.abs() + each.linear - each.nonlinear for each in errors]
        ends = [each.range() for each in outputs]
        low, high = (torch.cat([boxes.lo[:, :0], *(each[k] for each in ends)], 1) for k in (0, 1))
        results = outputs[: shape.states - 1] or [run.value(shape.roots[0])]
        looseness = _looseness(boxes, shape, exact.influence + own.influence, results)
        lower = torch.cat(reached, 1).amax(1).clamp(min=0)
        return Enclosed(upper + 0 * (low + high).sum(1), lower, low, high, looseness)

    def _reference(
        self, exact: Basis, odds: list[list[Form]], numbers: Iterator[Tensor]
    ) -> list[Form]:
        """BP's log-odds. Sum-product's step is log Σ exp(log table + each sender's log-odds)."""
        shape = self.shape

        def total(constant: Tensor, states: Sequence[int]) -> Form:
            pairs = zip(shape.terms, states, strict=True)
            terms = [odds[port][state - 1] for ports, state in pairs if state for port in ports]
            start = _constant(exact, constant).widened(torch.tensor(_LOG_ERROR))
            return reduce(rules.add, terms, start)

        if shape.table is None:
            return [total(next(numbers), [state]) for state in range(1, shape.states)]
        if shape.is_check:  # the tanh rule, which is far tighter than 2^k terms
            product = _constant(exact, next(numbers)).widened(torch.tensor(_LOG_ERROR))
            for ports in shape.terms:
                incoming = reduce(rules.add, (odds[port][0] for port in ports), _constant(exact, 0))
                product = rules.multiply(product, functions.tanh(affine(incoming, -0.5)))
            return [affine(functions.atanh(product), -2.0)]
        sizes, live = shape.table
        scores: list[list[Form]] = [[] for _ in range(sizes[0])]
        for state, *row in itertools.compress(itertools.product(*map(range, sizes)), live):
            scores[state].append(total(next(numbers), row))
        first, *others = (reduce(logaddexp, each) for each in scores)
        return [rules.add(each, first, alpha=-1) for each in others]


def _looseness(boxes: Boxes, shape: Shape, influence: Tensor, results: Sequence[Form]) -> Tensor:
    """An axis matters if it moves some nonlinearity, and more if it moves the result."""
    basis, width = results[0].basis, boxes.hi - boxes.lo
    nonlinear = (influence / influence.sum(0).clamp(min=1e-30)).T
    involves = torch.tensor(degrees(basis.inputs, basis.order)).clamp(max=1).double()
    moved = torch.stack([each.terms[: basis.polynomial, :, 0].abs() for each in results]).sum(0)
    # Slack may come from any axis, but seldom from a gauge, which should cancel.
    unknown = torch.stack([each.slack for each in results]).sum(0) * torch.tensor(shape.is_odds)
    weighted = (moved.T @ involves + unknown) * width**2 * (nonlinear > 1e-3)
    weighted = weighted / weighted.sum(1, keepdim=True)
    looseness = weighted.where(weighted.isfinite().all(1, keepdim=True), nonlinear * width)
    return looseness + 0.1 * (width / width.sum(1, keepdim=True)) ** 2


def _constant(basis: Basis, value: Tensor | float) -> Form:
    """A number for each box."""
    terms = torch.zeros(basis.polynomial, basis.boxes, 1, dtype=basis.dtype)
    terms[0] = value
    return Form(basis, terms, torch.zeros_like(terms[0]))


def _encode(
    run: Evaluation, port: Port, coordinates: Iterator[Form], numbers: Iterator[Tensor]
) -> list[Form]:
    """Give `run` the nodes of a cut, and return its log-odds."""
    scale, shift = next(numbers), next(numbers)
    odds = [next(coordinates) for _ in range(port.states - 1)]
    plain = odds
    if port.kind == Kind.PROBABILITY:
        plain = [functions.sigmoid(affine(each, 1.0, -shift)) for each in odds]
    values = [affine(each, scale, next(numbers)) for each in plain]
    if port.kind.is_vector:
        gauge = next(coordinates)
        values = [gauge, *(rules.add(each, gauge) for each in values)]
    for each in values:  # a cast errs by a share u, and an input of the task is at most 1
        cast = torch.tensor(1.01 * unit_roundoff(run.own.dtype) * port.is_cast, dtype=torch.float64)
        run.add(each.widened(cast), is_log=port.kind == Kind.WEIGHTS)
    return odds


def _decode(
    run: Evaluation, port: Port, roots: Sequence[int], numbers: Iterator[Tensor]
) -> list[Form]:
    """The log-odds that a cut's nodes stand for, and then any gauge."""
    scale, shift = next(numbers), next(numbers)
    values = [*map(run.log if port.kind == Kind.WEIGHTS else run.value, roots)]
    gauge = values[:1] * port.kind.is_vector
    values = [rules.add(each, gauge[0], alpha=-1) for each in values[1:]] if gauge else values
    odds = [affine(affine(each, 1.0, -next(numbers)), 1 / scale) for each in values]
    if port.kind == Kind.PROBABILITY:
        odds = [affine(rules.RULES["aten.logit"](each), 1.0, shift) for each in odds]
    return [*odds, *gauge]
