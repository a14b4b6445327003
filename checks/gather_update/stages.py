"""The nonlinear stages of a layer, as a graph takes them: attention, and then two log-odds."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import LIBRARY_ULPS, compounded, unit_roundoff
from bpverify.checks.gather_update.affine import (
    HEADS,
    LOGS,
    NOBODY,
    OWN,
    Affine,
    Columns,
    common_token,
    each_field,
    require,
)
from bpverify.checks.gather_update.rounding import Rounding
from bpverify.checks.gather_update.tables import Tables
from bpverify.checks.modules.rules import FUSED_EXP_ULPS

_NEGLIGIBLE = 1e-12

_FUSED_ROUNDINGS = 16
"""Beside its sums, attention rounds a product, a quotient, and a rescaling for each key block."""


class Scores(NamedTuple):
    """scale·⟨query, key⟩ ± error, for rows of one of `Stages.products`."""

    product: Tensor
    query: Tensor
    key: Tensor
    scale: Tensor
    size: Tensor
    error: Tensor


class Shares(NamedTuple):
    """The attention that a token gives to a key."""

    head: Tensor
    token: Tensor
    key: Tensor


@dataclass(frozen=True, slots=True)
class _Head:
    queries: Tensor  # [feature, rank]
    keys: Tensor
    error: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """A graph's own function, in the terms of the layer's bound."""

    tables: Tables
    rounding: Rounding
    clamp: float


@dataclass
class Stages:
    """What a graph has done so far. Each method raises UnlikeError."""

    columns: Columns
    products: list[tuple[Affine, Affine]] = field(default_factory=list)  # each [row, rank]
    heads: list[_Head] = field(default_factory=list)
    slots: list[Tensor] = field(default_factory=list)  # each [block, feature]
    slot_errors: Tensor = field(default_factory=lambda: torch.zeros(2, 3, dtype=torch.float64))
    clamps: set[float] = field(default_factory=set)

    def scores(self, queries: Affine, keys: Affine) -> Scores:
        """[query, key], for rows [query, rank] and [key, rank]."""
        columns, (height, rank), width = self.columns, queries.token.shape, len(keys.token)
        size = columns.size(queries) @ columns.size(keys).T
        error = (
            columns.error(queries) @ columns.size(keys).T
            + columns.size(queries) @ columns.error(keys).T
        )
        # A negligible product costs at most itself at each addition. Four more are for a scale.
        products = columns.size(queries).amax(0) * columns.size(keys).amax(0)
        counted = products > _NEGLIGIBLE
        error += 2 * rank * products[~counted].sum()
        error += (
            columns.rounding(int(counted.sum()) + 4) * size + rank * torch.finfo(columns.dtype).tiny
        )
        self.products.append((queries, keys))
        labels = (
            torch.tensor(len(self.products) - 1),
            torch.arange(height)[:, None],
            torch.arange(width),
        )
        return Scores(*torch.broadcast_tensors(*labels, size.new_ones(()), size, error))

    def scaled(self, x: Scores, factor: Tensor) -> Scores:
        """A kernel may scale the queries and the keys instead, which the product has room for."""
        require((factor.abs() > 2**-20) & (factor.abs() < 2**20), "its scores' scale is extreme")
        size = x.size * factor.abs()
        error = x.error * factor.abs() + self.columns.rounding(3) * size
        return Scores(*torch.broadcast_tensors(*x[:3], x.scale * factor, size, error))

    def softmax(self, x: Scores) -> Shares:
        """Of rows [row, key]. Rows with the same weights and the same keys are one head."""
        for each in (x.product, x.query, x.scale):
            require(each == each[:, :1], "a softmax is not over the keys of one query")
        keys = torch.cat([x.product[:, :1], x.key, x.scale[:, :1].contiguous().view(torch.long)], 1)
        head, token = torch.empty_like(x.key), torch.empty_like(x.key)
        kinds, kind = keys.unique(dim=0, return_inverse=True)
        for number in range(len(kinds)):
            rows = (kind == number).nonzero()[:, 0]
            head[rows] = len(self.heads)
            token[rows] = self._new_head(each_field(x, lambda each, rows=rows: each[rows]))  # type: ignore[misc]
        return Shares(head, token, torch.arange(x.key.shape[1]).expand_as(head))

    def _new_head(self, x: Scores) -> Tensor:
        """The token [row, 1] of each query."""
        require(len(self.heads) < 2, "it has more than two heads")
        columns, (queries, keys) = self.columns, self.products[int(x.product[0, 0])]
        token = common_token(queries.token[x.query[:, 0]])
        order = x.query[token[:, 0].argsort(), 0]
        require(token[:, 0].sort().values == torch.arange(len(token)), "a query is not a token's")
        tables = (
            columns.by_token(each_field(queries, lambda each: each[order]), "queries"),
            columns.by_token(each_field(keys, lambda each: each[x.key[0]]), "keys"),
        )
        require(not any(each[:, 1:].any() for each in tables), "it has more than one layer")
        size, u = x.size.max().item(), unit_roundoff(columns.dtype)
        require(size < torch.finfo(columns.dtype).max * 2**-26, "a score could overflow")
        # Subtracting the top score rounds too, but a difference past log(tiny) gives no weight.
        span = min(2 * size, 40 - math.log(torch.finfo(columns.dtype).tiny))
        error = x.error.max().item() + 2 * u * (span + 2 * FUSED_EXP_ULPS)
        error += self._table_error(tables[0].shape[0]) * (size + 1)
        self.heads.append(_Head(tables[0][:, OWN].T * x.scale[0, 0], tables[1][:, OWN].T, error))
        return token

    def _table_error(self, rank: int) -> float:
        """Of `Tables` and of the sums that the bound takes over them, as in `bound_rounding`."""
        return 16 * compounded(
            rank + 2 * self.columns.tokens + 8 * LIBRARY_ULPS + 32, torch.float64
        )

    def attended(self, shares: Shares, values: Affine) -> Affine:
        """shares [row, key] @ values [key, column]."""
        columns, (head, token) = self.columns, (each[:, :1] for each in shares[:2])
        require(shares.key.shape[1] == columns.tokens, "its attention leaves out some keys")
        in_order = shares.key == torch.arange(columns.tokens)
        require(
            in_order & (shares.head == head) & (shares.token == token), "it shuffles its attention"
        )
        found = columns.by_token(values, "values")
        require(not found[:, 1:].any(), "it has more than one layer")
        heads, which = head[:, 0].unique(return_inverse=True)
        new = columns.blank(len(heads) * len(found)).unflatten(0, (len(heads), -1))
        new[torch.arange(len(heads)), :, 1 + heads] = found[:, OWN]
        column = columns.appended(new.flatten(0, 1)).view(len(heads), -1)[which]
        size = columns.size(values).amax(0)
        error = columns.error(values).amax(0) + columns.rounding(_FUSED_ROUNDINGS) * size
        # Weights that underflow lose `tiny` each. The two sums are the weights' and the values'.
        error += columns.tokens * torch.finfo(columns.dtype).tiny * (size + 1)
        zero = size.new_zeros(())
        sums = (2.01 * size * (head == each) for each in range(2))
        return Affine(*torch.broadcast_tensors(column, token, zero, error, *sums, zero))

    def log(self, x: Affine, clamp: float) -> Affine:
        """log x, where x is a slot or 1 minus one, and was clamped to [clamp, 1 − clamp].

        The two may have rounded apart. Log-odds rise with the one and fall with the other, so they
        are still those of a slot that is within the larger error.
        """
        columns, atoms = self.columns, torch.empty_like(x.column)
        self.clamps.add(clamp)
        require(x.token != NOBODY, "it takes the logarithm of a constant")
        for column in x.column.unique():
            places = x.column == column
            order = x.token[places].argsort()
            own = each_field(x, lambda each, p=places, o=order: each[p][o, None])  # type: ignore[misc]
            atoms[places] = self._atom(columns.by_token(own, "slots")[0], own)
        new = columns.blank(4)
        new[:, LOGS, :4] = torch.eye(4)
        error = torch.full_like(x.error, float(columns.rounding(2 * LIBRARY_ULPS + 4)))
        zero = torch.zeros_like(error)
        return Affine(columns.appended(new)[atoms], x.token, zero, error, zero, zero, zero + 1)

    def _atom(self, table: Tensor, x: Affine) -> int:
        """Twice the slot's number, and 1 more for its complement."""
        complement, size = -table, self.columns.size(x).max()
        complement[OWN, 1 : 1 + self.columns.tokens] += 1
        errors = torch.stack([each.max() for each in (x.error, x.first_sums, x.second_sums)])
        errors[0] += self._table_error(0) * (size + 1)
        for number, slot in enumerate(self.slots):
            for flipped, candidate in enumerate((table, complement)):
                if (apart := (candidate - slot).abs().sum()) <= 1e-12:
                    errors[0] += 2 * apart
                    self.slot_errors[number] = self.slot_errors[number].maximum(errors)
                    return 2 * number + flipped
        require(len(self.slots) < 2, "it takes the log-odds of more than two numbers")
        self.slot_errors[len(self.slots)] = errors
        self.slots.append(table)
        return 2 * len(self.slots) - 2

    def reading(self, x: Affine) -> Reading:
        """Given the argument [token] of the last sigmoid."""
        columns = self.columns
        require(len(self.heads) == len(self.slots) == 2, "it does not have two heads and two slots")
        require(len(self.clamps) == 1, "its slots are not clamped alike")
        columns.size(x)
        (found,) = columns.by_token(
            each_field(x._replace(constant=0 * x.error), lambda f: f[:, None]), "outputs"
        )
        weight, against = found[LOGS, :4].view(2, 2).T
        require(not found[:LOGS].any() and (weight == -against).all(), "it does not add log-odds")
        # Copies of one logarithm may have rounded apart, so their difference need not be zero.
        cancelled = (x.logs - found[LOGS].abs().sum()).abs()
        require(cancelled <= 1e-12 * x.logs, "it subtracts a slot's logarithm from itself")
        slots, bias = torch.stack(self.slots), x.constant[0]
        tables = Tables.of_parts(
            queries=[each.queries for each in self.heads],
            keys=[each.keys for each in self.heads],
            value=slots[:, HEADS],
            direct=slots[:, OWN],
            read_bias=weight.new_zeros(2),
            weight=weight,
            bias=bias,
        )
        rounding = Rounding(
            dtype=columns.dtype,
            score=weight.new_tensor([each.error for each in self.heads]),
            fixed=self.slot_errors[:, 0],
            mixed=self.slot_errors[:, 1:],
            key_sum=compounded(columns.tokens, columns.dtype),
            readout=(columns.error(x) + 2 * (cancelled + (x.constant - bias).abs())).max().item(),
        )
        return Reading(tables=tables, rounding=rounding, clamp=self.clamps.pop())
