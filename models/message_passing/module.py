"""Lean's `Block`, from stock torch layers, and the transformer that applies one block in a loop."""

from collections.abc import Mapping
from typing import Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.models.files.checkpoints import read_tensors
from bpverify.models.files.selection import select_weights

TASK = "message-passing"

LINEAR_FROM = 40
"""Past this, softplus(x) is taken as x. That is off by exp(-40) = 4e-18, below float64's rounding;
torch's default of 20 is off by 2e-9."""

NAMES = (
    *(f"{layer}.weight" for layer in ("query", "key", "value", "output")),
    *(f"{layer}.{part}" for layer in ("first", "second", "third") for part in ("weight", "bias")),
)
_HEADS = 2
_Module = TypeVar("_Module", bound=nn.Module)


class MessagePassing(nn.Module):
    """One block, applied `blocks` times to tokens [batch, token, width].

        x ← x + Σ_h O_h softmax((Q_h x)(K_h x)ᵀ) V_h x
        x ← x + third(softplus(second(softplus(first(x)))))

    It has two heads. Every token sees every token, and scores are not scaled by the rank.
    """

    def __init__(self, width: int, rank: int, first: int, second: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, _HEADS * rank, bias=False)
        self.key = nn.Linear(width, _HEADS * rank, bias=False)
        self.value = nn.Linear(width, _HEADS * rank, bias=False)
        self.output = nn.Linear(_HEADS * rank, width, bias=False)
        self.first = nn.Linear(width, first)
        self.second = nn.Linear(first, second)
        self.third = nn.Linear(second, width)
        self.activation = nn.Softplus(threshold=LINEAR_FROM)

    def forward(self, tokens: Tensor, blocks: int = 1) -> Tensor:
        """The residual stream after that many blocks."""
        if tokens.ndim != 3 or tokens.shape[2] != self.query.in_features:
            expected = f"[batch, token, {self.query.in_features}]"
            raise InputError(f"the tokens have shape {list(tokens.shape)}, not {expected}")
        for _ in range(blocks):
            query, key, value = (
                layer(tokens).unflatten(2, (_HEADS, -1)).transpose(1, 2)
                for layer in (self.query, self.key, self.value)
            )
            fetched = scaled_dot_product_attention(query, key, value, scale=1.0)
            tokens = tokens + self.output(fetched.transpose(1, 2).flatten(2))
            tokens = self.feed_forward(tokens)
        return tokens

    def feed_forward(self, tokens: Tensor) -> Tensor:
        """The residual stream after the MLP."""
        hidden = self.activation(self.second(self.activation(self.first(tokens))))
        written: Tensor = self.third(hidden)
        return tokens + written

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """The module with this state dict, whose shapes give its sizes."""
        check_arrays(tensors)
        (ranks, width), (second, first) = (tensors[f"{n}.weight"].shape for n in ("key", "second"))
        with torch.device("meta"):
            return filled(cls(width, max(1, ranks // _HEADS), first, second), tensors)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a checkpoint, such as `construct` writes."""
        try:
            return cls.from_tensors(select_weights(read_tensors(path), NAMES).weights)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def check_arrays(tensors: Mapping[str, Tensor]) -> None:
    """Refuse all but finite matrices, and vectors for the biases."""
    for name, tensor in tensors.items():
        axes = 1 if name.endswith("bias") else 2
        if tensor.ndim != axes or not tensor.is_floating_point() or not tensor.numel():
            raise InputError(f"tensor {name} is not an array of reals with {axes} axes")
        if not tensor.isfinite().all():
            raise InputError(f"tensor {name} is not finite")


def filled(module: _Module, tensors: Mapping[str, Tensor]) -> _Module:
    """The module with those weights, in float64 if any is, and otherwise in float32."""
    for name, expected in module.state_dict().items():
        if tensors[name].shape != expected.shape:
            shapes = f"{list(tensors[name].shape)}, expected {list(expected.shape)}"
            raise InputError(f"tensor {name} has shape {shapes}")
    double = any(each.dtype == torch.float64 for each in tensors.values())
    module.load_state_dict(tensors, assign=True)
    return (module.double() if double else module.float()).eval()
