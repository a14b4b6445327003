"""The inputs on which a model is judged: how to count, sample, split and name them.

An input is a row of reals and a row of whole numbers, its choices. The choices form a tree, with a
level for each, in which a domain may rule some branches out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from bpverify.core.errors import InputError

Groups = Mapping[str, Sequence[str | Sequence[str]]]

_NAMED_IN_FULL = 12


def in_round_numbers(count: int) -> str:
    """59,049, or 4.3e+09."""
    if count < 10**9:
        return f"{count:,}"
    power = math.floor(math.log10(count))
    return f"{count / 10**power:.2g}e+{power:02}"


@dataclass(frozen=True, kw_only=True)
class Domain:
    """A box of real inputs, times every combination of discrete ones, all equally likely."""

    box: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    choices: Mapping[str, Sequence[int]] = field(default_factory=dict)
    groups: Groups = field(default_factory=dict)

    @cached_property
    def options(self) -> list[Tensor]:
        """The values of each discrete input."""
        return [torch.tensor([*dict.fromkeys(each)]) for each in self.choices.values()]

    @property
    def has_impossible(self) -> bool:
        """Whether some combinations may be ruled out."""
        return False

    @cached_property
    def count(self) -> int:
        """At least the number of possible combinations."""
        return math.prod(map(len, self.options))

    def ranges(self) -> Tensor:
        """The low and the high end [2, real input], in float64."""
        return torch.tensor([*self.box.values()], dtype=torch.float64).view(-1, 2).T.contiguous()

    def log_weight(self, prefixes: Tensor) -> Tensor:
        """The log of the probability of the first choices [batch, k]; −∞ if they are impossible."""
        size = math.fsum(math.log(len(each)) for each in self.options[: prefixes.shape[1]])
        return torch.full((len(prefixes),), -size, dtype=torch.float64)

    def children(self, prefixes: Tensor) -> Tensor:
        """Each possible way to add the next choice to each prefix, in order."""
        options = self.options[prefixes.shape[1]]
        parents = prefixes.repeat_interleave(len(options), 0)
        longer = torch.cat([parents, options.repeat(len(prefixes))[:, None]], 1)
        return longer[self.log_weight(longer) > -math.inf] if self.has_impossible else longer

    def roots(self, least: int) -> Tensor:
        """All possible prefixes of the first length that has `least` of them, or of full length."""
        prefixes = torch.zeros(1, 0, dtype=torch.long)
        while len(prefixes) < least and prefixes.shape[1] < len(self.options):
            prefixes = self.children(prefixes)
        return prefixes

    def below(self, roots: Tensor, batch: int) -> Iterator[Tensor]:
        """The possible combinations that start with one of `roots`, `batch` at most at a time."""
        pending = [*roots.split(batch)][::-1]
        while pending:
            prefixes = pending.pop()
            if prefixes.shape[1] < len(self.options):
                pending += self.children(prefixes).split(batch)[::-1]
            elif len(prefixes):
                yield prefixes

    def cases(self) -> Tensor:
        """Every possible combination [case, discrete input]."""
        return self.roots(self.count + 1)

    def sample_reals(self, count: int, generator: torch.Generator, on_faces: float = 0.0) -> Tensor:
        """Uniform reals [count, input], but the share `on_faces` of them on or near an end."""
        low, high = self.ranges()
        unit, side, kind = torch.rand(3, count, len(low), generator=generator, dtype=torch.float64)
        near = (2 * unit - 1).clamp(min=0) ** 3 / 2
        unit = unit.where(kind >= on_faces, near.where(side < 0.5, 1 - near))
        return torch.clamp(low + (high - low) * unit, low, high)

    def any_choices(self, count: int, generator: torch.Generator) -> Tensor:
        """Uniform choices [count, input], whether or not they are possible together."""
        columns = [o[torch.randint(len(o), (count,), generator=generator)] for o in self.options]
        return torch.stack(columns, 1) if columns else torch.zeros(count, 0, dtype=torch.long)

    def sample_choices(self, count: int, generator: torch.Generator) -> Tensor:
        """Choices [count, input], each as often as its probability says."""
        return self.any_choices(count, generator)

    def made_possible(self, choices: Tensor, generator: torch.Generator) -> Tensor:
        """`choices`, with each that its predecessors rule out drawn again."""
        return choices

    def in_words(self) -> str:
        """The whole domain, to follow "over"."""
        names: dict[str, list[str]] = {}
        for name, (low, high) in self.box.items():
            names.setdefault(f"[{low:g}, {high:g}]", []).append(name)
        parts = [f"{self._together(each)} in {span}" for span, each in names.items()]
        cases = f"all {in_round_numbers(self.count)} cases of {self._together([*self.choices])}"
        return " and ".join(parts + [cases] * bool(self.choices)) or "its one input"

    def _together(self, names: list[str]) -> str:
        group = next((each for each in self.groups if self.members(each) == names), None)
        return group or (
            ", ".join(names) if len(names) <= _NAMED_IN_FULL else f"{len(names)} inputs"
        )

    def describe(self, reals: Tensor, choices: Tensor) -> dict[str, Any]:
        """One input, by name."""
        values = [*reals.tolist(), *choices.tolist()]
        named: dict[str, object] = dict(zip([*self.box, *self.choices], values, strict=True))
        grouped = {group: tree_map(named.pop, [*names]) for group, names in self.groups.items()}
        return {**grouped, **named}

    def locate(self, described: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """The reals [1, input] and choices [1, input] of an input that `describe` gave."""
        named: dict[str, Any] = {}
        for label, value in described.items():
            names, values = self.members(label), tree_leaves(value)
            if len(names) != len(values):
                raise InputError(f"{label} needs {len(names)} values")
            named.update(zip(names, values, strict=True))
        for name, (low, high) in self.box.items():
            if type(named.get(name)) not in (int, float) or not low <= named[name] <= high:
                raise InputError(f"{self._label(name)} needs a number in [{low:g}, {high:g}]")
        for name, allowed in self.choices.items():
            if type(named.get(name)) not in (int, float) or named[name] not in allowed:
                raise InputError(f"{self._label(name)} needs one of its whole numbers")
        reals = torch.tensor([[named[name] for name in self.box]], dtype=torch.float64)
        choices = torch.tensor([[int(named[name]) for name in self.choices]], dtype=torch.long)
        return reals, self._checked(choices)

    def members(self, label: str) -> list[str]:
        """The inputs of a group, or else the input of that name."""
        return tree_leaves([*self.groups.get(label, [label])])

    def _label(self, name: str) -> str:
        group = next((each for each in self.groups if name in self.members(each)), None)
        return f"{name}, among the {group}," if group else name

    def _checked(self, choices: Tensor) -> Tensor:
        if self.log_weight(choices).isneginf().any():
            raise InputError("that input is impossible, so it has no right answer")
        return choices


@dataclass(frozen=True, kw_only=True)
class WeightedDomain(Domain):
    """Choices that count from 0, and that have a joint distribution."""

    def _next_weights(self, prefixes: Tensor, memo: Any) -> tuple[Tensor, Any]:
        """Probabilities [batch, option] for the next choice. `memo` is from the call before."""
        raise NotImplementedError

    def sample_choices(self, count: int, generator: torch.Generator) -> Tensor:
        """One after another, each given those before it."""
        return self._drawn(torch.full((count, len(self.options)), -1), generator)

    def made_possible(self, choices: Tensor, generator: torch.Generator) -> Tensor:
        """Rows that are possible stay as they are."""
        if not self.has_impossible or not (bad := self.log_weight(choices).isneginf()).any():
            return choices
        return choices.index_put((bad,), self._drawn(choices[bad], generator))

    def _drawn(self, choices: Tensor, generator: torch.Generator) -> Tensor:
        memo = None
        for k, column in enumerate(choices.T):
            weights, memo = self._next_weights(choices[:, :k], memo)
            kept = (column >= 0) & (weights.gather(1, column.clamp(min=0)[:, None])[:, 0] > 0)
            drawn = torch.multinomial(weights, 1, generator=generator)[:, 0]
            choices[:, k] = column.where(kept, drawn)
        return choices
