"""A gather-update layer over the reals, with its matrices multiplied out.

A token's vector is a sum of features: its belief times one, its position, and its two pointers.
So scores, and what a read slot gets, are sums of table entries. Features are numbered 0 for the
belief, then n positions, then n values of each pointer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from bpverify.models.gather_update.layer import GatherUpdate


@dataclass(frozen=True, slots=True)
class Tables:
    """All tensors are float64."""

    score: Tensor  # [query feature, head, key feature]
    value: Tensor  # [slot, head, key feature]: what a slot reads through a head
    direct: Tensor  # [slot, query feature]: what a slot reads from the token itself
    read_bias: Tensor  # [slot]
    weight: Tensor  # [slot], not negative
    bias: Tensor  # []

    @classmethod
    def of(cls, layer: GatherUpdate) -> Self:
        """Multiply out a layer."""
        weights = exact_weights(layer)
        plain, read = features(weights), weights["ffn.read"]
        return cls.of_parts(
            queries=[*plain @ weights["attn.query"].mT],
            keys=[*plain @ weights["attn.key"].mT],
            value=(read @ weights["attn.value"] @ plain.T).transpose(0, 1),
            direct=read @ plain.T,
            read_bias=weights["ffn.read_bias"],
            weight=weights["ffn.weight"],
            bias=weights["ffn.bias"][0],
        )

    @classmethod
    def of_parts(
        cls,
        *,
        queries: Sequence[Tensor],
        keys: Sequence[Tensor],
        value: Tensor,
        direct: Tensor,
        read_bias: Tensor,
        weight: Tensor,
        bias: Tensor,
    ) -> Self:
        """From each head's queries and keys [feature, rank], up to two exact symmetries.

        Keys are centred, which shifts each query's scores alike, and a slot whose FFN weight is
        negative is replaced by its complement.
        """
        scores = []
        for query, key in zip(queries, keys, strict=True):
            groups = by_group(key.T)
            centred = (groups - groups.mean(-1, keepdim=True)).flatten(1)
            scores.append(query @ torch.cat([key[:1].T, centred], 1))
        sign = torch.ones_like(weight).copysign(weight)
        return cls(
            score=torch.stack(scores, 1),
            value=(sign[:, None, None] * value).contiguous(),
            direct=sign[:, None] * direct,
            read_bias=sign * read_bias + (1 - sign) / 2,
            weight=weight.abs(),
            bias=bias,
        )

    @property
    def tokens(self) -> int:
        """The number of tokens, n."""
        return len(self.score) // 3

    def feature_numbers(self, states: Tensor) -> Tensor:
        """The features of token states [..., 3], each a position and two pointers."""
        return states + 1 + self.tokens * torch.arange(3, device=states.device)

    def states(self, cases: Tensor) -> Tensor:
        """The token states [case, 3] with these numbers, from 0 to n³ − 1."""
        n = self.tokens
        return torch.stack([cases // n**2, cases // n % n, cases % n], -1)


def exact_weights(layer: GatherUpdate) -> dict[str, Tensor]:
    """The layer's tensors in float64, which holds each of them exactly."""
    return {name: tensor.double() for name, tensor in layer.state_dict().items()}


def features(weights: dict[str, Tensor]) -> Tensor:
    """The vector of each feature, [1 + 3n, d]."""
    return torch.cat(
        [weights["embed.belief"][None], weights["embed.position"], *weights["embed.pointer"]]
    )


def by_group(table: Tensor) -> Tensor:
    """View [..., feature] as [..., 3, n]: positions and the two pointers, without the belief."""
    return table[..., 1:].unflatten(-1, (3, -1))  # type: ignore[no-any-return]
