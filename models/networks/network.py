"""A network: named variables with named states, and tables over them."""

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from bpverify.core.errors import InputError
from bpverify.core.resumable import fingerprint

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_LISTED = 8


def fold(name: str) -> str:
    """A name without its letter case, outer spaces and choice of Unicode composition."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


class Names:
    """Finds a name as it is written, or else ignoring letter case where that is unambiguous."""

    def __init__(self, names: Iterable[str], kind: str) -> None:
        self.exact = {name: index for index, name in enumerate(names)}
        self.kind = kind

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        folded: dict[str, list[str]] = {}
        for name in self.exact:
            folded.setdefault(fold(name), []).append(name)
        return folded

    def __contains__(self, name: str) -> bool:
        return name in self.exact or fold(name) in self._folded

    def index(self, name: str) -> int:
        """The position of `name`. An unknown one is refused with a suggestion."""
        for spelling in (name, name.strip()):
            if spelling in self.exact:
                return self.exact[spelling]
        matches = self._folded.get(fold(name), [])
        if len(matches) == 1:
            return self.exact[matches[0]]
        close = difflib.get_close_matches(fold(name)[:200], self._folded, n=1)
        if matches or close:
            hint = f"did you mean {' or '.join(map(repr, matches or self._folded[close[0]]))}?"
        else:
            more = ", ..." if len(self.exact) > _LISTED else ""
            hint = f"choose from {', '.join(list(self.exact)[:_LISTED])}{more}"
        raise InputError(f"{name[:200]!r} is not a {self.kind}; {hint}")


@dataclass(frozen=True, slots=True, eq=False)
class Factor:
    """A table with one axis for each variable of its scope. A conditional has its child last."""

    scope: tuple[int, ...]
    table: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """The distribution that is proportional to the product of the factors.

    `sizes` counts the states of the named variables, and then those of the unnamed ones that
    binarising gates adds. `normalised` says that the product is known to sum to 1.
    """

    states: dict[str, tuple[str, ...]]
    sizes: tuple[int, ...]
    factors: tuple[Factor, ...]
    normalised: bool

    def __repr__(self) -> str:
        return f"Network({len(self.states)} variables, {len(self.factors)} tables)"

    @cached_property
    def variables(self) -> Names:
        """The named variables."""
        return Names(self.states, "variable of the network")

    @cached_property
    def state_names(self) -> list[Names]:
        """The states of each named variable."""
        return [Names(states, f"state of {name}") for name, states in self.states.items()]

    @cached_property
    def offsets(self) -> list[int]:
        """Where each variable starts in a row that lists all states of all named variables."""
        return list(accumulate(self.sizes[: len(self.states) - 1], initial=0))

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each variable lies in that row."""
        placed = zip(self.states.items(), self.offsets, strict=True)
        return {name: slice(at, at + len(states)) for (name, states), at in placed}

    @cached_property
    def width(self) -> int:
        """The length of that row."""
        return sum(self.sizes[: len(self.states)])

    def fingerprint(self) -> str:
        """A hash of the names and the tables."""
        structure = self.states, self.sizes, [each.scope for each in self.factors]
        return fingerprint(structure, self.entries().tobytes())

    def entries(self) -> Floats:
        """All tables, flattened and joined."""
        return np.concatenate([np.empty(0), *(each.table.ravel() for each in self.factors)])
