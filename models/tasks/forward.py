"""The forward algorithm, with the update that Lean exports.

It works in logarithms, so that no run of rare symbols underflows and passes for impossible.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import sympy
import torch
from torch import Tensor

from bpverify.bridge.specification import Formula, Specification
from bpverify.core.resumable import fingerprint
from bpverify.models.expressions import evaluate
from bpverify.models.tasks.process import Process
from bpverify.models.tasks.references import Reference

_TERMS_AT_ONCE = 2**22


@dataclass(frozen=True)
class _InLogs:
    """log f(exp x, exp y), for a formula f of positive numbers."""

    symbols: tuple[sympy.Symbol, ...]
    expression: sympy.Expr

    @staticmethod
    def of(formula: Formula) -> _InLogs:
        logs = tuple(sympy.Symbol(each.name, real=True) for each in formula.arguments)
        return _InLogs(logs, sympy.expand_log(sympy.log(formula(*map(sympy.exp, logs)))))

    def __call__(self, *logs: Tensor) -> Tensor:
        return evaluate(self.expression, dict(zip(self.symbols, logs, strict=True)))


@dataclass(frozen=True, eq=False)
class Forward(Reference):
    """Maps tokens [batch, position] to next-symbol probabilities [batch, position × symbol].

    A belief [batch, state] is the log of the posterior over the hidden state.
    """

    process: Process
    specification: Specification

    @cached_property
    def _formulas(self) -> tuple[_InLogs, _InLogs]:
        formulas = self.specification.formulas
        return _InLogs.of(formulas["forwardTerm"]), _InLogs.of(formulas["forwardBelief"])

    @cached_property
    def _moves(self) -> Tensor:
        return torch.tensor(self.process.transitions).log()

    @cached_property
    def _emissions(self) -> Tensor:
        return self._moves.logsumexp(2)

    def start(self, count: int) -> Tensor:
        """The belief before any symbol."""
        return torch.tensor(self.process.start).log().expand(count, -1)

    def next_symbol(self, belief: Tensor) -> Tensor:
        """Log-probabilities [batch, symbol]."""
        term, emissions = self._formulas[0], self._emissions.to(belief.device)
        parts = belief.split(max(_TERMS_AT_ONCE // emissions.numel(), 1))
        return torch.cat([term(each[:, None], emissions).logsumexp(2) for each in parts])

    def after(self, belief: Tensor, symbol: Tensor) -> tuple[Tensor, Tensor]:
        """The belief once `symbol` [batch] is seen, and that symbol's log-probability."""
        (term, normalised), moves = self._formulas, self._moves.to(belief.device)
        step = max(_TERMS_AT_ONCE // moves[0].numel(), 1)
        parts = zip(belief.split(step), symbol.split(step), strict=True)
        mass = torch.cat([term(each[:, :, None], moves[seen]).logsumexp(1) for each, seen in parts])
        total = mass.logsumexp(1)
        return normalised(mass, total.nan_to_num(neginf=0.0)[:, None]), total

    def along(self, tokens: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """`after` each position of `tokens`."""
        belief = self.start(len(tokens)).to(tokens.device)
        for symbol in tokens.T:
            belief, total = self.after(belief, symbol)
            yield belief, total

    def __call__(self, reals: Tensor, choices: Tensor) -> Tensor:
        return torch.cat([self.next_symbol(belief).exp() for belief, _ in self.along(choices)], 1)

    def fingerprint(self) -> str:
        """Of the process and the update."""
        tables = self.process.transitions, self.process.start
        return fingerprint(tables[0].shape, *(each.tobytes() for each in tables), self._formulas)
