"""The generated tasks on which cells are compared."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from statistics import median_high

import torch
from torch import Generator, Tensor

Examples = tuple[Tensor, Tensor]
"""Sequences, and their classes [example, read] or their labels of 0 and 1 [example, 1, class]."""

DIGITS = 10
OPERATORS: tuple[Callable[[list[int]], int], ...] = (
    max,
    min,
    median_high,
    lambda values: sum(values) % DIGITS,
)
CLOSE, BLANK = DIGITS + len(OPERATORS), DIGITS + len(OPERATORS) + 1
"""In ListOps, token DIGITS + i opens operator i's bracket."""

_NEEDLES = 16
_PHASES = 8
_PITCHES, _SOUNDING, _SAMPLE_RATE = 16, 3, 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class SequenceTask:
    """Labelled sequences of `tokens` tokens below `symbols`, or of complex signals if that is 0.

    `draw` gives training examples. Where `held_out` is empty they are endless, and the validation
    and test examples are drawn too.
    """

    draw: Callable[[int, Generator], Examples]
    tokens: int
    classes: int
    symbols: int = 0
    channels: int = 1
    reads: int = 1
    held_out: Mapping[str, Examples] = field(default_factory=dict)


def copy_memory(delay: int) -> SequenceTask:
    """Ten digits, `delay` blanks and a delimiter. Then repeat the digits."""

    def draw(count: int, generator: Generator) -> Examples:
        digits = torch.randint(DIGITS, (count, DIGITS), generator=generator)
        rest = torch.tensor([DIGITS] * delay + [DIGITS + 1]).expand(count, -1)
        return torch.cat([digits, rest], 1), digits

    tokens = DIGITS + delay + 1
    return SequenceTask(draw=draw, tokens=tokens, classes=DIGITS, symbols=DIGITS + 2, reads=DIGITS)


def needle(length: int, fixed: bool) -> SequenceTask:
    """Among random tokens, name the one in the middle, or the one after a randomly placed mark."""
    tokens = length - 1

    def draw(count: int, generator: Generator) -> Examples:
        haystack = torch.randint(_NEEDLES, (count, tokens), generator=generator)
        if fixed:
            return haystack, haystack[:, [tokens // 2]]
        mark = torch.randint(tokens - 1, (count, 1), generator=generator)
        return haystack.scatter(1, mark, _NEEDLES), haystack.gather(1, mark + 1)

    return SequenceTask(draw=draw, tokens=tokens, classes=_NEEDLES, symbols=_NEEDLES + 1)


def listops(length: int) -> SequenceTask:
    """The value of maxima, minima, medians and sums modulo 10, nested two deep."""
    tokens = length - 1

    def expression(depth: int, source: random.Random) -> tuple[list[int], int]:
        if depth == 2 or (depth and source.random() < 0.3):
            digit = source.randrange(DIGITS)
            return [digit], digit
        operator = source.randrange(len(OPERATORS))
        parts = [expression(depth + 1, source) for _ in range(source.randint(2, 4))]
        inside = [token for text, _ in parts for token in text]
        return [DIGITS + operator, *inside, CLOSE], OPERATORS[operator]([v for _, v in parts])

    def draw(count: int, generator: Generator) -> Examples:
        source = random.Random(int(torch.randint(2**62, (), generator=generator)))
        rows: list[list[int]] = []
        values = []
        while len(rows) < count:
            text, value = expression(0, source)
            if len(text) <= tokens:
                rows.append(text + [BLANK] * (tokens - len(text)))
                values.append([value])
        return torch.tensor(rows), torch.tensor(values)

    return SequenceTask(draw=draw, tokens=tokens, classes=DIGITS, symbols=BLANK + 1)


def phase_memory(delay: int) -> SequenceTask:
    """Five unit signals, each at one of eight phases, then silence. Then repeat the phases."""
    reads = 5

    def draw(count: int, generator: Generator) -> Examples:
        phases = torch.randint(_PHASES, (count, reads), generator=generator)
        signal = torch.exp(phases * (2j * math.pi / _PHASES))
        return torch.nn.functional.pad(signal, (0, delay))[..., None], phases

    return SequenceTask(draw=draw, tokens=reads + delay, classes=_PHASES, reads=reads)


def multi_pitch(samples: int) -> SequenceTask:
    """From a spectrum, say for each of 16 pitches whether it is among the three that sound."""
    pitches = 100 * 8 ** (torch.arange(_PITCHES) / _PITCHES)
    angles = 2 * math.pi * pitches[:, None] * torch.arange(samples) / _SAMPLE_RATE

    def draw(count: int, generator: Generator) -> Examples:
        chosen = torch.rand(count, _PITCHES, generator=generator).topk(_SOUNDING).indices
        starts = 2 * math.pi * torch.rand(count, _SOUNDING, 1, generator=generator)
        spectrum = torch.fft.rfft((angles[chosen] + starts).cos().sum(1), norm="ortho")
        return spectrum[..., None], torch.zeros(count, _PITCHES).scatter(1, chosen, 1)[:, None]

    return SequenceTask(draw=draw, tokens=samples // 2 + 1, classes=_PITCHES)


GENERATED: dict[str, Callable[[int], SequenceTask]] = {
    "copy": copy_memory,
    "needle-fixed": partial(needle, fixed=True),
    "needle-random": partial(needle, fixed=False),
    "listops": listops,
    "phase-memory": phase_memory,
    "multi-pitch": multi_pitch,
}
