"""Two ways to run a model on every input below some roots, in batches of bounded size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from bpverify.checks.finite.stepping import Past, Stepper
from bpverify.core.deadline import Deadline
from bpverify.models.capture.modes import GRADIENT_MODES, InFloat64
from bpverify.models.files.copying import faithful_copy
from bpverify.models.files.user_code import blamed_on
from bpverify.models.tasks.domain import Domain
from bpverify.models.tasks.sequences import Sequences

_TILE_NUMBERS, _TILE_ROWS, _HISTORY_NUMBERS, _GPU_FACTOR = 2**19, 4096, 2**24, 32
"""A batch's widest value should stay in the processor's cache, and all histories in 128 MB."""

_SHARD_INPUTS = (2**14, 2**18)
_ROOTS_EACH, _MOST_SHARDS = 8, 2048


@dataclass(frozen=True, slots=True)
class Shard:
    """The inputs of at most `depth` choices that start with one of `roots` [root, choice]."""

    roots: Tensor
    depth: int


@dataclass(frozen=True, slots=True)
class Batch:
    """Some inputs, and the model's outputs in each of the walk's runs.

    If prefixes are shared, each row is a prefix, with outputs for its last position alone.
    """

    choices: Tensor
    log_weight: Tensor
    outputs: Sequence[Tensor]
    belief: Tensor | None = None  # the forward algorithm's, if prefixes are shared


class Walk(Protocol):
    """Its runs are in the model's own precision, apart from the last if it has one in float64."""

    @property
    def size(self) -> int:
        """At least the number of rows in all its batches."""

    def shards(self) -> list[Shard]:
        """Every input lies in exactly one."""

    def batches(self, shard: Shard) -> Iterator[Batch]:
        """Those of one shard. Raises TimeoutError past its deadline."""


def _split(domain: Domain, size: int) -> list[Shard]:
    """The same shards whatever the machine, so that any run can resume them."""
    least, most = _SHARD_INPUTS
    count = min(math.ceil(size / min(max(size / 2, least), most)), _MOST_SHARDS)
    roots = domain.roots(count * _ROOTS_EACH if count > 1 else 1)
    return [Shard(each, len(domain.choices)) for each in roots.tensor_split(min(count, len(roots)))]


@dataclass(frozen=True, slots=True)
class Run:
    """One way to call a module."""

    mode: str = "no_grad"
    alone: bool = False  # each input in a batch of one
    in_float64: bool = False


@dataclass(frozen=True, kw_only=True)
class WholeInputs:
    """Calls the module itself, which maps choices to outputs, on each input."""

    module: nn.Module
    domain: Domain
    runs: Sequence[Run]
    batch: int
    device: torch.device
    deadline: Deadline

    @property
    def size(self) -> int:
        """The inputs."""
        return self.domain.count

    def shards(self) -> list[Shard]:
        """Subtrees of about equal size."""
        return _split(self.domain, self.size)

    def batches(self, shard: Shard) -> Iterator[Batch]:
        """The module is copied, so that workers share no state."""
        self.deadline.check()
        own = faithful_copy(self.module).to(self.device)
        wide = faithful_copy(own).double() if self.runs[-1].in_float64 else own
        batch = self.batch * (1 if self.device.type == "cpu" else _GPU_FACTOR)
        for choices in self.domain.below(shard.roots, batch):
            outputs = [self._call(wide if r.in_float64 else own, r, choices) for r in self.runs]
            yield Batch(choices, self.domain.log_weight(choices), outputs)

    def _call(self, module: nn.Module, run: Run, choices: Tensor) -> Tensor:
        parts = choices.to(self.device).split(1 if run.alone else len(choices))
        with (
            blamed_on("in float64, the model" if run.in_float64 else "the model"),
            GRADIENT_MODES[run.mode](),
            InFloat64() if run.in_float64 else nullcontext(),
        ):
            outputs = [module(part.clone()).detach() for part in parts if not self.deadline.passed]
        self.deadline.check()
        return torch.cat(outputs).cpu()


@dataclass(frozen=True, slots=True)
class _Prefixes:
    tokens: Tensor
    log_weight: Tensor
    belief: Tensor
    pasts: Sequence[Past]


@dataclass(frozen=True, kw_only=True)
class SharedPrefixes:
    """Runs a causal graph once on each prefix, depth first, a batch of prefixes at a time."""

    steppers: Sequence[Stepper]
    domain: Sequences
    deadline: Deadline

    @property
    def size(self) -> int:
        """The prefixes."""
        return sum(self.domain.counts)

    def shards(self) -> list[Shard]:
        """One for the prefixes down to the roots, and the others for what lies below those."""
        below = _split(self.domain, self.size)
        depth = below[0].roots.shape[1]
        return [*below, Shard(below[0].roots[:1, :0], depth)] if depth else below

    def batches(self, shard: Shard) -> Iterator[Batch]:
        """The roots themselves are run, but belong to another shard."""
        first, forward = self.steppers[0], self.domain.forward
        levels = min(first.length, 32)
        fitting = min(_TILE_NUMBERS // first.widest, _TILE_ROWS)
        fitting *= 1 if first.device.type == "cpu" else _GPU_FACTOR
        tile = max(min(fitting, _HISTORY_NUMBERS // max(first.kept * levels // 4, 1)), 1)
        for roots in shard.roots.to(first.device).split(tile):
            belief = forward.start(len(roots)).to(first.device)
            pasts = [Past() for _ in self.steppers]
            node = _Prefixes(roots[:, :0], belief.new_zeros(len(roots)), belief, pasts)
            for symbols in roots.T:
                node, _ = self._extended(node, None, symbols)
            pending = [self._children(node, tile)] if roots.shape[1] < shard.depth else []
            while pending:
                if (child := next(pending[-1], None)) is None:
                    pending.pop()
                    continue
                node, outputs = child
                yield Batch(node.tokens, node.log_weight, outputs, node.belief)
                if node.tokens.shape[1] < shard.depth:
                    pending.append(self._children(node, tile))

    def _children(self, node: _Prefixes, tile: int) -> Iterator[tuple[_Prefixes, list[Tensor]]]:
        """A full batch takes each symbol in turn, so that its histories need no copying."""
        possible = self.domain.forward.next_symbol(node.belief) > -math.inf
        count, first = len(possible), 0
        for group in possible.split(max(tile // count, 1), 1):
            rows, symbols = group.nonzero().T
            if len(rows):
                same = group.shape[1] == 1 and len(rows) == count
                yield self._extended(node, None if same else rows, symbols + first)
            first += group.shape[1]

    def _extended(
        self, node: _Prefixes, rows: Tensor | None, symbols: Tensor
    ) -> tuple[_Prefixes, list[Tensor]]:
        self.deadline.check()
        count, position = node.tokens.shape
        some = slice(None) if rows is None else rows
        outputs, pasts = [], []
        for stepper, past in zip(self.steppers, node.pasts, strict=True):
            own = past if rows is None else stepper.rows_of(past, count, rows)
            output, own = stepper.advance(own, symbols, position)
            outputs.append(output)
            pasts.append(own)
        belief, likelihood = self.domain.forward.after(node.belief[some], symbols)
        tokens = torch.cat([node.tokens[some], symbols[:, None]], 1)
        return _Prefixes(tokens, node.log_weight[some] + likelihood, belief, pasts), outputs
