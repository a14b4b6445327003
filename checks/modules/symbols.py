"""Noise symbols: unknown numbers that several elements share, so that their errors can cancel.

Symbols come in parts, and each part is a vector in the unit ball. Parts of one symbol each make a
zonotope, and one large part makes an ellipsoid. Every row of a tensor, such as a token, can have
its own copy of them. The copies then share the same terms, which saves a factor of the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Owners: TypeAlias = NDArray[np.int64]

ANY = -1
"""The owner of an element whose terms are all zero."""


@dataclass(frozen=True, slots=True, eq=False)
class Symbols:
    """Symbols that were made together. Two elements share them if number and owner agree."""

    number: int
    parts: int
    rank: int  # of each part
    owners: Owners  # which copy each element has. It broadcasts to the model's shape

    @property
    def many(self) -> int:
        """How many terms they take."""
        return self.parts * self.rank

    def rearranged(self, change: Callable[[Owners], Owners], shape: Sequence[int]) -> Symbols:
        """After the elements of a tensor of that shape have been moved."""
        return replace(self, owners=change(np.broadcast_to(self.owners, shape)))

    def is_shared_along(self, axes: tuple[int, ...]) -> bool:
        """Whether elements can be added along those axes, term by term."""
        owners = self.owners
        return bool(
            ((owners == owners.max(axes, keepdims=True, initial=ANY)) | (owners == ANY)).all()
        )

    def summed(self, axes: tuple[int, ...]) -> Symbols:
        """After such a sum, which keeps its axes."""
        return replace(self, owners=self.owners.max(axes, keepdims=True, initial=ANY))

    def agrees_with(self, other: Symbols) -> bool:
        """Whether their terms can be added element by element."""
        own, others = self.owners, other.owners
        return bool(((own == others) | (own == ANY) | (others == ANY)).all())


def united(*groups: Sequence[Symbols]) -> tuple[Symbols, ...]:
    """All those of several operands that agree, oldest first."""
    found: dict[int, Symbols] = {}
    for each in (each for group in groups for each in group):
        known = found.get(each.number, each)
        found[each.number] = replace(each, owners=np.maximum(each.owners, known.owners))
    return tuple(found[number] for number in sorted(found))


def extent(terms: Tensor, symbols: Sequence[Symbols]) -> Tensor:
    """The most that terms [term, ...] add, of which the last ones are those of `symbols`.

    Squares may underflow, and lose √tiny for each term. `Basis.rounded` has allowed for that.
    """
    totals, start = [], 0
    place = terms.shape[0] - sum(each.many for each in symbols)
    for each in symbols:
        if each.rank > 1:
            if start < place:
                totals.append(terms[start:place].abs().sum(0))
            start = place + each.many
            squares = terms[place:start].square()
            if each.parts == 1:
                totals.append(squares.sum(0).sqrt_())
            else:
                totals.append(squares.unflatten(0, (each.parts, each.rank)).sum(1).sqrt_().sum(0))
        place += each.many
    if start < place or not totals:
        totals.append(terms[start:].abs().sum(0))
    return sum(totals[1:], totals[0])
