"""The gather-update layer and its task: each token pools the beliefs of the two it points to."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.expressions import evaluate

TASK = "gather-update"
TOKENS = Limit(256, "tokens")
WIDTH = Limit(2048, "dimensions")

SHAPES: Mapping[str, tuple[int | str, ...]] = {
    "embed.belief": ("d",),
    "embed.position": ("n", "d"),
    "embed.pointer": (2, "n", "d"),
    "attn.query": (2, "r", "d"),
    "attn.key": (2, "r", "d"),
    "attn.value": (2, "d", "d"),
    "ffn.read": (2, "d"),
    "ffn.read_bias": (2,),
    "ffn.weight": (2,),
    "ffn.bias": (1,),
}
"""A checkpoint's tensors, for n tokens, width d and head rank r."""


class GatherUpdate(nn.Module):
    """Two attention heads and a sigmoid FFN.

        x_i = m_i·belief + position[i] + pointer[0, p0_i] + pointer[1, p1_i]
        a_h = softmax_j((query[h] x_i) · (key[h] x_j))
        y_i = x_i + Σ_h value[h] Σ_j a_hj x_j
        out = σ(weight · logit(clamp(read y_i + read_bias)) + bias)

    A new layer has random weights, drawn from `generator` or else from torch's global one.
    """

    def __init__(
        self,
        tokens: int = 8,
        width: int = 32,
        rank: int = 8,
        *,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        check_sizes(tokens, width, rank, "the layer")
        sizes = {"n": tokens, "d": width, "r": rank}
        mean_and_deviation = {
            "attn.query": (0.0, width**-0.5),
            "attn.key": (0.0, width**-0.5),
            "attn.value": (0.0, 0.1 * width**-0.5),
            "ffn.read": (0.0, 0.02),
            "ffn.read_bias": (0.5, 0.0),
            "ffn.weight": (0.5, 0.1),
            "ffn.bias": (0.0, 0.0),
        }
        self.embed = nn.ParameterDict()
        self.attn = nn.ParameterDict()
        self.ffn = nn.ParameterDict()
        for name, axes in SHAPES.items():
            mean, deviation = mean_and_deviation.get(name, (0.0, 0.3))
            noise = torch.randn(_resolve(axes, sizes), generator=generator)
            part, key = name.split(".")
            getattr(self, part)[key] = nn.Parameter(mean + deviation * noise)
        self.clamp = float(shipped_specification().constants["clamp"])

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """A layer with a copy of these weights: in float64 if any of them is, else in float32."""
        sizes = _check_tensors(tensors)
        double = any(tensors[name].dtype == torch.float64 for name in SHAPES)
        layer = cls(sizes["n"], sizes["d"], sizes["r"], generator=torch.Generator())
        layer.to(torch.float64 if double else torch.float32)
        layer.load_state_dict({name: tensors[name] for name in SHAPES})
        for name, weights in layer.named_parameters():
            if not weights.isfinite().all():
                raise InputError(f"tensor {name} holds NaN or infinite values")
        return layer

    @property
    def tokens(self) -> int:
        """The number of tokens, n."""
        return len(self.embed["position"])

    @property
    def dtype(self) -> torch.dtype:
        """The floating-point type in which the layer computes."""
        weights: Tensor = self.embed["belief"]
        return weights.dtype

    def forward(self, beliefs: Tensor, pointers: Tensor, *, hard: bool = False) -> Tensor:
        """Map beliefs [batch, n] and pointers [batch, n, 2] to new beliefs [batch, n].

        `hard` takes hardmax for softmax, with ties going to the lowest index.
        """
        return self.pool(self.evidence(beliefs, pointers, hard=hard))

    def pool(self, evidence: Tensor) -> Tensor:
        """The belief that the two slots' weighted log-odds [..., 2] add up to."""
        return torch.sigmoid(evidence.sum(-1) + self.ffn["bias"])

    def embedded(self, beliefs: Tensor, pointers: Tensor) -> Tensor:
        """The tokens x, [batch, n, d]."""
        embed = self.embed
        x: Tensor = beliefs.to(self.dtype)[..., None] * embed["belief"] + embed["position"]
        for slot in range(2):
            x = x + nn.functional.embedding(pointers[..., slot], embed["pointer"][slot])
        return x

    def scores(self, x: Tensor) -> list[Tensor]:
        """Each head's scores, [batch, query, key]."""
        heads = zip(self.attn["query"], self.attn["key"], strict=True)
        return [(x @ query.T) @ (x @ key.T).mT for query, key in heads]

    def evidence(self, beliefs: Tensor, pointers: Tensor, *, hard: bool = False) -> Tensor:
        """Each slot's weighted log-odds, [batch, n, 2]."""
        ffn = self.ffn
        y = x = self.embedded(beliefs, pointers)
        for scores, value in zip(self.scores(x), self.attn["value"], strict=True):
            if hard:
                attention = nn.functional.one_hot(scores.argmax(-1), self.tokens).to(x.dtype)
            else:
                attention = scores.softmax(-1)
            y = y + (attention @ x) @ value.T
        slots = (y @ ffn["read"].T + ffn["read_bias"]).clamp(self.clamp, 1 - self.clamp)
        weighted: Tensor = slots.logit() * ffn["weight"]
        return weighted


def check_sizes(tokens: int, width: int, rank: int, subject: str) -> None:
    """Refuse an empty layer, or one past the limits."""
    if min(tokens, width, rank) < 1:
        raise InputError(f"{subject} needs at least one token, one dimension and rank one")
    TOKENS.check(tokens, subject)
    WIDTH.check(max(width, rank), subject)


def read_inputs(given: bytes | Mapping[str, Any], tokens: int) -> tuple[Tensor, Tensor]:
    """Beliefs [n] and pointers [n, 2] from JSON, which may also be a whole report of `verify`."""
    needed = f"the input needs {tokens} `beliefs` in [0, 1], and as many pairs of `pointers`"
    try:
        document = json.loads(given) if isinstance(given, bytes) else given
        for wrapper in ("worst_case", "inputs"):
            document = document.get(wrapper, document)
        beliefs = torch.as_tensor(document["beliefs"], dtype=torch.float64)
        pointers = torch.as_tensor(document["pointers"], dtype=torch.float64)
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError):
        raise InputError(needed) from None
    shaped = beliefs.shape == (tokens,) and pointers.shape == (tokens, 2)
    if not shaped or not ((beliefs >= 0) & (beliefs <= 1)).all():
        raise InputError(needed)
    if not torch.isin(pointers, torch.arange(tokens)).all():
        raise InputError(f"a pointer is a whole number from 0 to {tokens - 1}")
    return beliefs, pointers.long()


def _resolve(axes: tuple[int | str, ...], sizes: Mapping[str, int]) -> list[int]:
    return [sizes[axis] if isinstance(axis, str) else axis for axis in axes]


def _check_tensors(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    """The sizes n, d and r, on which all shapes must agree."""
    sizes: dict[str, int] = {}
    for name, axes in SHAPES.items():
        if name not in tensors:
            raise InputError(f"tensor {name} is missing")
        tensor = tensors[name]
        if not tensor.is_floating_point() or tensor.layout != torch.strided or tensor.is_meta:
            raise InputError(f"tensor {name} does not hold dense floating-point numbers")
        if tensor.ndim == len(axes):
            for axis, size in zip(axes, tensor.shape, strict=True):
                if isinstance(axis, str):
                    sizes.setdefault(axis, size)
        if tensor.ndim != len(axes) or list(tensor.shape) != _resolve(axes, sizes):
            wanted = ", ".join(f"{a}={sizes[str(a)]}" if a in sizes else str(a) for a in axes)
            raise InputError(f"tensor {name} has shape {list(tensor.shape)}, expected [{wanted}]")
    check_sizes(sizes["n"], sizes["d"], sizes["r"], "the layer")
    return sizes


@dataclass(frozen=True, slots=True)
class GatherUpdateTask:
    """The domain and the reference, as the specification states them."""

    tokens: int
    specification: Specification

    @property
    def belief_range(self) -> tuple[float, float]:
        """The least and the greatest belief, each as the nearest float64."""
        constants = self.specification.constants
        return float(constants["beliefLow"]), float(constants["beliefHigh"])

    def pool(self, first: Tensor, second: Tensor) -> Tensor:
        """updateBelief, elementwise."""
        formula = self.specification.formulas["updateBelief"]
        values = dict(zip(formula.arguments, (first, second), strict=True))
        return evaluate(formula.expression, values)

    def reference(self, beliefs: Tensor, pointers: Tensor) -> Tensor:
        """The right output [batch, n] for beliefs [batch, n] and pointers [batch, n, 2]."""
        return self.pool(*(beliefs.gather(1, each) for each in pointers.unbind(-1)))

    def sample(
        self, count: int, generator: torch.Generator, *, on_ends: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Uniform inputs in float64, with the share `on_ends` of beliefs on the range's ends."""
        low, high = self.belief_range
        unit = torch.rand(count, self.tokens, generator=generator, dtype=torch.float64)
        stretched = 0.5 + (unit - 0.5) / (1 - on_ends)
        beliefs = (low + (high - low) * stretched).clamp(low, high)
        return beliefs, torch.randint(self.tokens, (count, self.tokens, 2), generator=generator)
