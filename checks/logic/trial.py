"""Looks for a difference by running strings, for when automata are too large. It only refutes."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from bpverify.models.logic.language import Language
from bpverify.models.logic.search import ExplosionError, Rows
from bpverify.models.logic.transformer import LogicTransformer

_WORK = 2**31  # multiplications for one length
_LONGEST_LISTED, _MOST_LISTED = 16, 4096
_SAMPLED_LENGTHS, _SAMPLES = (16, 32, 64, 128, 256, 512), 32


@dataclass(frozen=True, slots=True)
class Trial:
    """A model, and the language that it should have."""

    module: LogicTransformer
    language: Language

    def short_strings(self) -> tuple[str | None, int]:
        """The first difference if there is one, and the first length that was not cleared."""
        letters, length = len(self.language.alphabet), 0
        with suppress(ExplosionError):
            while length <= _LONGEST_LISTED and letters**length <= self._affordable(length):
                strings = np.array([*product(range(letters), repeat=length)], dtype=np.int64)
                for found in self._differing(strings)[:1]:
                    return self._word(found), length
                length += 1
        return None, length

    def long_strings(self, seed: int) -> str | None:
        """A difference among random strings, some of them nearly constant, cut down to size."""
        draw, letters = np.random.default_rng(seed), len(self.language.alphabet)
        with suppress(ExplosionError):
            for length in _SAMPLED_LENGTHS:
                mixes = draw.dirichlet([0.5] * letters, min(_SAMPLES, self._affordable(length)))
                strings = np.array([draw.choice(letters, length, p=mix) for mix in mixes])
                for found in self._differing(strings)[:1]:
                    return self._word(self._shrunk(found))
        return None

    def _shrunk(self, string: Rows) -> Rows:
        cut = len(string) // 2
        while cut:
            cuts = range(0, len(string) - cut + 1, cut)[: self._affordable(len(string))]
            shorter = self._differing(
                np.array([np.delete(string, slice(at, at + cut)) for at in cuts])
            )
            string = shorter[0] if len(shorter) else string
            cut = min(cut if len(shorter) else cut // 2, len(string))
        return string

    def _affordable(self, length: int) -> int:
        weights = sum(each.numel() for each in self.module.parameters())
        return max(1, min(_MOST_LISTED, _WORK // ((length + 1) * weights)))

    @torch.no_grad()
    def _differing(self, strings: Rows) -> Rows:
        ended = np.pad(strings, ((0, 0), (0, 1)), constant_values=len(self.language.alphabet))
        accepted = (self.module(torch.tensor(ended))[:, -1] > 0).numpy()
        differing: Rows = strings[accepted != self.language.judge(strings)]
        return differing

    def _word(self, string: Rows) -> str:
        return "".join(self.language.alphabet[each] for each in string)
