"""Next-symbol prediction on a hidden Markov model, where BP is the forward algorithm."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.files.user_code import blamed_on
from bpverify.models.tasks.domain import WeightedDomain, in_round_numbers
from bpverify.models.tasks.forward import Forward
from bpverify.models.tasks.logits import ForLogits, LogitTask, choices_alone, takes
from bpverify.models.tasks.process import read_process
from bpverify.models.tasks.task import Call

LENGTH = Limit(4096, "tokens")

_SUPPORTS = 2000
_STATED_CONTEXT = ("n_ctx", "max_position_embeddings", "n_positions", "block_size")


@dataclass(frozen=True, kw_only=True)
class Sequences(WeightedDomain):
    """The sequences of one length that a process can emit."""

    forward: Forward

    @cached_property
    def has_impossible(self) -> bool:
        """Not if every state can emit every symbol."""
        return not self.forward.process.transitions.any(2).all()

    @cached_property
    def counts(self) -> list[int]:
        """At least the number of possible prefixes of each length from 1.

        What can follow a prefix depends only on which states it leaves possible, so prefixes are
        counted by that set. If there are too many sets, every continuation is counted.
        """
        moves, counts = self.forward.process.transitions > 0, list[int]()
        level = Counter({(self.forward.process.start > 0).tobytes(): 1})
        while len(counts) < len(self.choices) and self.has_impossible:
            if len(level) * len(moves) > _SUPPORTS:
                break
            before, level = level, Counter()
            for support, times in before.items():
                for reached in np.asarray(moves[:, np.frombuffer(support, bool)].any(1)):
                    level.update({reached.tobytes(): times} if reached.any() else {})
            counts.append(level.total())
        while len(counts) < len(self.choices):
            counts.append((counts[-1] if counts else 1) * len(moves))
        return counts

    @cached_property
    def count(self) -> int:
        """Of full length."""
        return self.counts[-1]

    def log_weight(self, prefixes: Tensor) -> Tensor:
        """Under the process."""
        zero = torch.zeros(len(prefixes), dtype=torch.float64)
        return sum((total for _, total in self.forward.along(prefixes)), zero)

    def _next_weights(self, prefixes: Tensor, memo: Any) -> tuple[Tensor, Any]:
        if memo is None:
            belief = self.forward.start(len(prefixes))
        else:
            belief = self.forward.after(memo, prefixes[:, -1])[0]
        return self.forward.next_symbol(belief).exp(), belief

    def in_words(self) -> str:
        """Names the length."""
        which = "the possible" if self.has_impossible else f"all {in_round_numbers(self.count)}"
        return f"every position of {which} sequences of length {len(self.choices)}"

    def describe(self, reals: Tensor, choices: Tensor) -> dict[str, Any]:
        """A prefix is an input too."""
        return {"tokens": choices.tolist()}

    def locate(self, described: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """`tokens` lists the symbols' numbers, or their names."""
        symbols, tokens = self.forward.process.symbols, described.get("tokens")
        numbers: dict[Any, int] = {name: k for k, name in enumerate(symbols)}
        numbers |= {k: k for k in range(len(symbols))}
        if not isinstance(tokens, list | tuple | str) or not 0 < len(tokens) <= len(self.choices):
            raise InputError(f"tokens needs a list of 1 to {len(self.choices)} symbols")
        if not all(isinstance(each, int | str) and each in numbers for each in tokens):
            raise InputError(f"a token is a symbol, or its number from 0 to {len(symbols) - 1}")
        choices = torch.tensor([[numbers[each] for each in tokens]])
        return torch.zeros(1, 0, dtype=torch.float64), self._checked(choices)


@dataclass(frozen=True, kw_only=True)
class SequenceTask(LogitTask):
    """The model maps tokens [batch, position] to logits [batch, position, symbol]."""

    forward: Forward

    @property
    def symbols(self) -> tuple[str, ...]:
        """Their names."""
        return self.forward.process.symbols

    @cached_property
    def domain(self) -> Sequences:
        """What the process can emit."""
        return Sequences(choices=self.choices, forward=self.forward)

    def by_position(self, values: Tensor) -> Tensor:
        """Each position has an output for each symbol."""
        return values.reshape(len(values), -1, len(self.symbols))

    def distributions(self, values: Tensor) -> list[Tensor]:
        """One for each position."""
        return [self.by_position(values)]

    def beliefs(self, choices: Tensor) -> Tensor:
        """The posterior over the hidden state, after each position."""
        return torch.stack([belief for belief, _ in self.forward.along(choices)], 1).exp()

    def output_name(self, index: int, choices: Tensor) -> str:
        """Such as: symbol B after AAC."""
        position, symbol = divmod(index, len(self.symbols))
        gap = "" if max(map(len, self.symbols)) == 1 else " "
        prefix = gap.join(self.symbols[each] for each in choices[: position + 1].tolist())
        return f"symbol {self.symbols[symbol]} after {prefix}"

    def judged(self, output: Any, choices: Tensor) -> Tensor:
        """All the logits."""
        if output.ndim != 3 or output.shape[:2] != choices.shape:
            raise InputError(
                f"on tokens {[*choices.shape]} the model returned shape {[*output.shape]}, "
                "and not logits [batch, position, symbol]"
            )
        if output.shape[2] != len(self.symbols):
            raise InputError(self._wrong_vocabulary(output.shape[2]))
        logits: Tensor = output
        return logits

    @torch.no_grad()
    def call_for(self, module: nn.Module) -> Call:
        """Tries the model on a few tokens, to name a misfit in the user's terms."""
        length, call = len(self.choices), ForLogits()
        settings = [getattr(module, name, None) for name in ("cfg", "config")]
        stated = (getattr(each, name, None) for each in settings for name in _STATED_CONTEXT)
        if (context := next((n for n in stated if type(n) is int and n > 0), length)) < length:
            raise InputError(self._past(context))
        zeros = torch.zeros(2, length, dtype=torch.long)
        try:
            with blamed_on(f"on the inputs of task {self.name}, the model"):
                logits = call(module, zeros.clone())
        except InputError:
            if context := _longest_input(call, module, length):
                raise InputError(self._past(context)) from None
            raise
        if logits.ndim == 3 and logits.shape[1] == 1 < length and takes(module, "targets"):
            call = ForLogits(with_targets=True)
        if logits.ndim == 3 and logits.shape[2] != len(self.symbols):
            raise InputError(self._wrong_vocabulary(logits.shape[2]))
        self.check_gives_logits(call, module)
        return call

    def _past(self, context: int) -> str:
        return f"the length {len(self.choices)} is past the model's context of {context} tokens"

    def _wrong_vocabulary(self, size: int) -> str:
        symbols = len(self.symbols)
        return f"the model's vocabulary has {size:,} tokens, and the process has {symbols} symbols"


def _longest_input(call: ForLogits, module: nn.Module, failing: int) -> int:
    """The most tokens that the module runs on, given a number that it fails on. 0 if none."""
    working = 0
    while failing - working > 1:
        middle = (working + failing) // 2
        try:
            with blamed_on("the model"):
                call(module, torch.zeros(2, middle, dtype=torch.long))
            working = middle
        except InputError:
            failing = middle
    return working


def sequence_task(
    process: Any,
    length: int = 10,
    *,
    reference: Callable[[Tensor], Tensor] | None = None,
    specification: Specification | None = None,
) -> SequenceTask:
    """Predict the next symbol, after every prefix of up to `length` symbols that can be emitted.

    `process` is a hidden Markov model: a JSON file or its fields, an array of transitions
    [symbol, from, to], an hmmlearn model, or its (startprob, transmat, emissionprob).
    `reference` maps tokens to the right probabilities, in place of the forward algorithm.
    """
    name = Path(process).name if isinstance(process, str | os.PathLike) else "process"
    if not isinstance(length, int | np.integer) or length < 1:
        raise InputError(f"the length must be a whole number of at least 1, not {length!r}")
    LENGTH.check(length, f"task {name}")
    specification = specification or shipped_specification()
    forward = Forward(read_process(process), specification)
    return SequenceTask(
        name=name,
        forward=forward,
        choices={f"t{k}": range(len(forward.process.symbols)) for k in range(length)},
        encode=choices_alone,
        reference=forward if reference is None else reference,
        theorems=specification.constructions["forward"].theorems if reference is None else (),
    )
