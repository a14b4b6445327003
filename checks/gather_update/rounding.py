"""How far floating point can take a gather-update layer from its real-number function.

Each stage's rounding is bounded to first order in the unit roundoff u, and carried to the scores
or the read slots. What remains is at most γ² times the layer evaluated on absolute values, where
γ compounds all the roundings on a path. The same evaluation covers underflow, and the float64
rounding of `Tables` and of the sums that the bound takes over them.

A dot product of k non-zero terms t, in any order and with or without fused multiply-add, rounds
each product and k − 1 partial sums. No partial sum exceeds the total of the terms of one sign,
(Σ|t| + |Σt|) / 2, so its error is at most u·((k + 1)·Σ|t| + (k − 1)·|Σt|) / 2.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import LIBRARY_ULPS, compounded, unit_roundoff
from bpverify.checks.gather_update.tables import by_group, exact_weights, features
from bpverify.core.deadline import Deadline
from bpverify.models.gather_update.layer import GatherUpdate

_CHUNK = 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Rounding:
    """Bounds that hold on every input. See `slots` for how `fixed` and `mixed` combine."""

    dtype: torch.dtype
    score: Tensor  # [head]: on each score, the error of its exponential included
    fixed: Tensor  # [slot]
    mixed: Tensor  # [slot, head]: per unit of relative error in the head's two sums over keys
    key_sum: float  # the most that this relative error can be
    readout: float = 0.0  # more error in the log-odds, per unit of the largest logarithm in them

    def slots(self, stray: Tensor) -> Tensor:
        """The error [slot, box], if each head puts at most `stray` [head, box] off its top key.

        Adding b to a float errs by at most |b|, so the additions on the top key's path err by no
        more than the other keys' total, and those off the path by far less.
        """
        return self.fixed[:, None] + self.mixed @ (2 * stray).clamp(max=self.key_sum)

    def log_odds(self, weight: Tensor, bias: Tensor, logit_size: Tensor) -> Tensor:
        """The error [box] of weight·logit(u) + bias, where |logit u| ≤ `logit_size` [slot, box].

        A logit may be taken as log(u / (1 − u)) or as a difference of logarithms, whose sizes add
        up to at most |logit u| + 2 log 2.
        """
        terms = weight.abs() @ (logit_size + 2) + bias.abs() + 1
        more = self.readout * (logit_size.amax(0) + 2)
        return compounded(2 * LIBRARY_ULPS + 6, self.dtype) * terms + more

    @property
    def output(self) -> float:
        """The error of the sigmoid, and of the float64 sigmoids that bound it."""
        return sum(
            compounded(k * (2 * LIBRARY_ULPS + 2), t)
            for k, t in ((1, self.dtype), (4, torch.float64))
        )


def bound_rounding(
    layer: GatherUpdate, beliefs: tuple[float, float], deadline: Deadline
) -> Rounding | None:
    """The layer's rounding for beliefs in a range within [0, 1]. None if it could overflow.

    Raises TimeoutError past `deadline`.
    """
    deadline.check()
    weights, dtype = exact_weights(layer), layer.dtype
    query, key, value = (weights[f"attn.{name}"] for name in ("query", "key", "value"))
    read, read_bias = weights["ffn.read"], weights["ffn.read_bias"].abs()
    n, (_, rank, width) = layer.tokens, query.shape
    u = unit_roundoff(dtype)
    x = features(weights)

    sizes = _absolute_evaluation(weights, dtype)
    if not max(each.max() for each in sizes.values()) < torch.finfo(dtype).max / 64:
        return None
    path = 3 * width + rank + 2 * n + 8 * LIBRARY_ULPS + 32
    remainder = 4 * compounded(path, dtype) ** 2 + 16 * compounded(path, torch.float64)

    def largest(table: Tensor, mix: Tensor) -> Tensor:
        return _largest(table, mix, beliefs, deadline)

    # A belief is rounded, then multiplied; the other features are added to it.
    groups = by_group(x.T).abs().amax(-1)
    additions = (groups.count_nonzero(-1) + x[0].ne(0) - 1).clamp(min=0)
    x_error = u * (2 * x[0].abs() + additions * (x[0].abs() + groups.sum(-1)))

    projection = torch.stack([query, key]).flatten(0, 2)
    projected = _extent(x @ projection.T, beliefs)
    projection_error = projection.abs() @ x_error + u * _dot_error(
        projection.count_nonzero(-1), largest(x, projection.abs().T), projected
    )
    (q_size, k_size), (q_error, k_error) = (
        each.view(2, 2, rank) for each in (projected, projection_error)
    )
    score = torch.cat(
        [
            largest(x @ query[head].T, (k_error + rank * u * k_size)[head, :, None])
            + largest(x @ key[head].T, q_error[head, :, None])
            for head in range(2)
        ]
    )
    # Subtracting the top score rounds too, but a difference past log(tiny) gives no weight.
    span = (2 * (q_size * k_size).sum(-1)).clamp(max=40 - math.log(torch.finfo(dtype).tiny))
    score += u * (span + 2 * LIBRARY_ULPS) + remainder * (sizes["score"] + 1)

    through = read @ value  # [head, slot, d]
    mixed = largest(x, through.abs().flatten(0, 1).T).view(2, 2).T
    mixed += _extent(x @ through.flatten(0, 1).T, beliefs).view(2, 2).T
    carried = (read.abs() + through.abs().sum(0)) @ x_error + 3 * u * mixed.sum(-1)

    # y adds three parts: the token's own vector, and a matrix product for each head.
    parts = [x, *(x @ value.mT)]
    read_sizes = sum(largest(part, read.abs().T) for part in parts)
    y_error = 2 * read_sizes
    for matrix, part in zip(value, parts[1:], strict=True):
        terms = matrix.count_nonzero(-1)
        y_error += largest(x, matrix.abs().T @ (read.abs() * (terms + 1) / 2).T)
        y_error += largest(part, (read.abs() * (terms - 1).clamp(min=0) / 2).T)
    # A partial sum errs by at most u times the power of two below it.
    read_sizes += read_bias
    total = sum(_extent(part @ read.T, beliefs) for part in parts) + read_bias
    partial = (read_sizes + total) / 2 + 2 * compounded(path, dtype) * sizes["slot"]
    read_error = read_sizes + read.count_nonzero(-1) * partial / partial.frexp().mantissa / 2
    return Rounding(
        dtype=dtype,
        score=score,
        fixed=carried + u * (y_error + read_error) + remainder * (sizes["slot"] + 1),
        mixed=mixed,
        key_sum=compounded(n - 1, dtype),
    )


def _dot_error(terms: Tensor, absolute_sum: Tensor, total: Tensor) -> Tensor:
    """The module's bound on a dot product's error, in units of u."""
    return ((terms + 1) * absolute_sum + (terms - 1).clamp(min=0) * total) / 2


def _extent(table: Tensor, beliefs: tuple[float, float]) -> Tensor:
    """The largest absolute value [c] of each column of `table` [feature, c] on any token."""
    groups = by_group(table.T)
    ends = [
        belief * table[0] + side.sum(-1) for belief in beliefs for side in groups.aminmax(dim=-1)
    ]
    return torch.stack(ends).abs().amax(0)


def _largest(
    table: Tensor, mix: Tensor, beliefs: tuple[float, float], deadline: Deadline
) -> Tensor:
    """The most [k] that |t| @ `mix` [c, k] can be, where t sums a token's rows of `table`.

    `mix` is not negative, so this is convex in t: it peaks with the belief at an end, and it
    also bounds any average of tokens.
    """
    position, first, second = table[1:].chunk(3)
    starts = torch.cat([position + belief * table[0] for belief in beliefs])
    most = mix.new_zeros(mix.shape[1])
    for some_first in first.split(max(_CHUNK // second.numel(), 1)):
        some_pairs = (some_first[:, None] + second).flatten(0, 1)
        for some_starts in starts.split(max(_CHUNK // some_pairs.numel(), 1)):
            deadline.check()
            most = most.maximum(((some_starts[:, None] + some_pairs).abs_() @ mix).amax((0, 1)))
    return most


def _absolute_evaluation(weights: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """Bounds on each stage of the layer and on all its partial sums, whatever cancels.

    Every weight and stage is raised by tiny / u², so that γ² times a stage also exceeds what
    underflow or flushing to zero can lose on the way to it.
    """
    lift = torch.finfo(dtype).tiny / unit_roundoff(dtype) ** 2
    size = {name: tensor.abs() + lift for name, tensor in weights.items()}
    x = size["embed.belief"] + size["embed.position"].amax(0) + size["embed.pointer"].amax(1).sum(0)
    query, key = (size[name] @ x + lift for name in ("attn.query", "attn.key"))
    y = x + (size["attn.value"] @ x).sum(0) + lift
    return {
        "query": query,
        "key": key,
        "score": (query * key).sum(-1),
        "y": y,
        "slot": size["ffn.read"] @ y + size["ffn.read_bias"],
        "log-odds": size["ffn.weight"].sum() * -math.log(lift) + size["ffn.bias"],
    }
