"""Layers over the real or the complex numbers. Each commutes with a global phase.

A complex weight is stored as its two real parts, so that `module.double()`, safetensors and
fused optimisers treat it like any other.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_EPSILON = 1e-8


def as_real(x: Tensor) -> Tensor:
    """[..., d] complex as [..., 2d] real, in which the dot product is Re⟨x, y⟩."""
    return torch.view_as_real(x.resolve_conj()).flatten(-2) if x.is_complex() else x


def as_complex(x: Tensor) -> Tensor:
    """[..., 2d] real as [..., d] complex."""
    return torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())


def length(x: Tensor) -> Tensor:
    """The norm of real vectors [..., d], as [..., 1]. It is smooth and positive at zero too."""
    return (x.square().sum(-1, keepdim=True) + _EPSILON).sqrt()


def modulus(z: Tensor) -> Tensor:
    """|z|, smooth and positive at zero too."""
    return (z.real.square() + z.imag.square() + _EPSILON).sqrt()


class Linear(nn.Module):
    """x ↦ Wx, with no bias."""

    def __init__(self, inputs: int, outputs: int, is_complex: bool) -> None:
        super().__init__()
        self.is_complex = is_complex
        weight = torch.empty(outputs, inputs, 2) if is_complex else torch.empty(outputs, inputs)
        bound = weight[0].numel() ** -0.5
        self.weight = nn.Parameter(weight.uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        """[..., inputs] to [..., outputs]."""
        if not self.is_complex:
            return functional.linear(x, self.weight)
        if x.is_cuda and self.weight.dtype == torch.float32 and not torch.is_autocast_enabled():
            return functional.linear(x, torch.view_as_complex(self.weight))  # fewer launches
        re, im = self.weight.unbind(-1)  # elsewhere a real product is faster than a complex one
        rows = torch.stack([re, -im], -1), torch.stack([im, re], -1)
        matrix = torch.stack(rows, 1).flatten(2).flatten(0, 1)
        return as_complex(functional.linear(as_real(x), matrix).to(matrix.dtype))


class Norm(nn.Module):
    """RMS normalisation, with a real gain for each feature."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        """[..., width] to the same."""
        flat, gain = as_real(x), self.gain * math.sqrt(len(self.gain))
        if x.is_complex():
            return as_complex(flat / length(flat) * gain.repeat_interleave(2))
        return flat / length(flat) * gain


class ModRelu(nn.Module):
    """z ↦ relu(|z| + b)^power · z/|z|."""

    def __init__(self, power: int = 1) -> None:
        super().__init__()
        self.power = power
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, z: Tensor) -> Tensor:
        """Any shape to the same."""
        size = modulus(z)
        return z * ((size + self.bias).relu() ** self.power / size)


def feed_forward(width: int, hidden: int, is_complex: bool) -> nn.Module:
    """Two linear maps, around a squared modReLU if complex and a SiLU if real."""
    return nn.Sequential(
        Linear(width, hidden, is_complex),
        ModRelu(2) if is_complex else nn.SiLU(),
        Linear(hidden, width, is_complex),
    )
