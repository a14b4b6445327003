"""Tensors whose elements are affine in one token's features, whatever the wiring and the beliefs.

An element is constant + column·features ± error. The features come in blocks: the token's own
belief and pointers; the same, and the position, averaged under each head's attention; and the
logarithms of each slot and of its complement. Elements that share a column are the same function
of their tokens, which is what lets one table stand for every token.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import compounded, unit_roundoff
from bpverify.checks.gather_update.tables import by_group

OWN, HEADS, LOGS = 0, slice(1, 3), 3
"""The blocks of a column."""

NOBODY = -1
"""The token of a constant."""

_MOST_NUMBERS = 2**27

Fields = TypeVar("Fields", bound=tuple[Tensor, ...])


class UnlikeError(Exception):
    """The graph is not that of a gather-update layer. The message is a clause on why."""


def require(condition: Tensor | bool, why: str) -> None:
    """Raises UnlikeError unless it holds everywhere."""
    if not torch.as_tensor(condition).all():
        raise UnlikeError(why)


def each_field(x: Fields, change: Callable[[Tensor], Tensor]) -> Fields:
    """The same kind of value, with its elements rearranged."""
    return type(x)(*map(change, x))


class Affine(NamedTuple):
    """Each field has the tensor's shape. The errors in sums are those of `Rounding.mixed`."""

    column: Tensor
    token: Tensor
    constant: Tensor
    error: Tensor
    first_sums: Tensor  # per unit of relative error in the first head's sums over keys
    second_sums: Tensor
    logs: Tensor  # zero unless a logarithm went into it

    @staticmethod
    def of(constant: Tensor) -> Affine:
        """Exact numbers."""
        zero, column = torch.zeros_like(constant, dtype=torch.float64), torch.zeros(constant.shape)
        return Affine(column.long(), column.long() + NOBODY, constant.double(), *[zero] * 4)


def common_token(tokens: Tensor) -> Tensor:
    """That of the elements along the last axis, which are about to be added."""
    token = tokens.amax(-1, keepdim=True)
    require((tokens == token) | (tokens == NOBODY), "it mixes tokens outside its attention")
    return token


@dataclass
class Columns:
    """The table [column, block, feature] behind all of a graph's affine values. Column 0 is zero.

    Every feature is at most 1. A logarithm counts as 1, so later errors are per unit of its size.
    """

    tokens: int
    dtype: torch.dtype
    table: Tensor = field(init=False)
    _masses: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.table, self._masses = self.blank(1), torch.zeros(1, dtype=torch.float64)

    def blank(self, count: int) -> Tensor:
        """Zeros for new columns."""
        return torch.zeros(count, 4, 1 + 3 * self.tokens, dtype=torch.float64)

    def appended(self, new: Tensor) -> Tensor:
        """The numbers of the new columns."""
        self._check_room(len(new))
        sizes = new.abs()
        masses = sizes[:, :LOGS, 0].sum(1) + by_group(sizes[:, :LOGS]).amax(-1).sum((1, 2))
        self.table = torch.cat([self.table, new])
        self._masses = torch.cat([self._masses, masses + sizes[:, LOGS].sum(1)])
        return torch.arange(len(self.table) - len(new), len(self.table))

    def _check_room(self, more: int) -> None:
        room = _MOST_NUMBERS // self.table[0].numel() - len(self.table)
        require(more <= room, "it is too wide, or its tokens do not share their weights")

    def error(self, x: Affine) -> Tensor:
        """All of it, with the sums over keys at their worst."""
        return x.error + (x.first_sums + x.second_sums) * compounded(self.tokens, self.dtype)

    def size(self, x: Affine) -> Tensor:
        """No value of the model is larger, nor any part of one. Raises UnlikeError on overflow.

        It is raised by tiny / u, so that a rounding of it also covers a flush to zero.
        """
        kind = torch.finfo(self.dtype)
        size = x.constant.abs() + self._masses[x.column] + self.error(x)
        # A logarithm is at most 745, and the partial sums behind a size were charged to its error.
        require(size < kind.max * unit_roundoff(self.dtype) / 2**12, "a step could overflow")
        return size + kind.tiny / unit_roundoff(self.dtype)

    def rounding(self, count: Tensor | int) -> Tensor | float:
        """The relative error of so many roundings in the model, with one spare, and of our own."""
        total = (count + 1) * (unit_roundoff(self.dtype) + 4 * unit_roundoff(torch.float64))
        return total / (1 - total)

    def _magnitude(self, factor: Tensor) -> Tensor:
        require(factor.abs() < torch.finfo(self.dtype).max, "a factor overflows")
        return factor.abs() + torch.finfo(self.dtype).tiny / unit_roundoff(self.dtype)

    def mapped(self, x: Affine, weight: Tensor, roundings: int = 0) -> Affine:
        """x [row, in] @ weight [in, out], in any order. Products with zero add no rounding."""
        weight, (kinds, kind) = weight.double(), x.column.unique(dim=0, return_inverse=True)
        self._check_room(len(kinds) * weight.shape[1])
        new = torch.einsum("kibf,io->kobf", self.table[kinds], weight)
        column = self.appended(new.flatten(0, 1)).view(len(kinds), -1)[kind]
        error, *carried = (each @ weight.abs() for each in x[3:])
        count = weight.count_nonzero(0).double() + roundings
        error += self.rounding(count) * (self.size(x) @ self._magnitude(weight))
        error += len(weight) * torch.finfo(self.dtype).tiny
        token = common_token(x.token).expand_as(column)
        return Affine(column, token, x.constant @ weight, error, *carried)

    def combined(self, parts: Sequence[tuple[Affine, Tensor | float]], roundings: int) -> Affine:
        """Σ factor·x, elementwise. The factors are exact, and broadcast as the values do."""
        factors = [torch.as_tensor(factor, dtype=torch.float64) for _, factor in parts]
        shape = torch.broadcast_shapes(
            *(x.token.shape for x, _ in parts), *(f.shape for f in factors)
        )
        values = [each_field(x, lambda each: each.expand(shape)) for x, _ in parts]
        pairs = [(x, factor.expand(shape)) for x, factor in zip(values, factors, strict=True)]
        keys = [each for x, f in pairs for each in (x.column.double(), f * (x.column > 0))]
        kinds, kind = (
            torch.stack(keys, -1).reshape(-1, len(keys)).unique(dim=0, return_inverse=True)
        )
        self._check_room(len(kinds))
        new = (self.table[kinds[:, ::2].long()] * kinds[:, 1::2, None, None]).sum(1)
        error, *carried = (
            torch.stack([x[k] * factor.abs() for x, factor in pairs]).sum(0) for k in range(3, 7)
        )
        sizes = torch.stack([self.size(x) * self._magnitude(factor) for x, factor in pairs])
        rounded = self.rounding(roundings) * sizes.sum(0)
        if len(pairs) == 2 and roundings == 1:  # a plain sum loses no more than its lesser term
            ours = 8 * unit_roundoff(torch.float64) * sizes.sum(0)
            rounded = rounded.minimum(2 * sizes.amin(0) + ours)
        return Affine(
            self.appended(new)[kind].view(shape),
            common_token(torch.stack([x.token for x in values], -1))[..., 0],
            torch.stack([x.constant * factor for x, factor in pairs]).sum(0),
            error + rounded + 2 * torch.finfo(self.dtype).tiny,
            *carried,
        )

    def by_token(self, x: Affine, part: str) -> Tensor:
        """[column, block, feature] for x [token, column], with its constants as positions."""
        order = torch.arange(self.tokens)[:, None]
        require(part == "outputs" or (x.logs == 0), f"its {part} come after a logarithm")
        require(len(x.token) == self.tokens, f"its {part} are not one for each token")
        require(
            (x.token == order) | (x.token == NOBODY), f"its {part} are not in the tokens' order"
        )
        require(x.column == x.column[0], f"the tokens do not share the weights of its {part}")
        found = self.table[x.column[0]]
        found[:, OWN, 1 : 1 + self.tokens] += x.constant.T  # where the table holds zeros
        return found
