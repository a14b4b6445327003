"""A gather-update layer as a certificate states it."""

from fractions import Fraction

import torch
from torch import Tensor

from bpverify.bridge.certificate import (
    ExactWeights,
    Integers,
)
from bpverify.checks.gather_update.tables import exact_weights, features
from bpverify.core.limits import Limit
from bpverify.models.gather_update.layer import GatherUpdate

TOKENS = Limit(16, "tokens")
PRODUCTS = Limit(100_000, "products for Lean's kernel to take in one step")


def integer_weights(layer: GatherUpdate) -> ExactWeights:
    """The weights as whole multiples of one power of two. Refuses what the kernel cannot hold."""
    weights = exact_weights(layer)
    n, (_, r, d) = layer.tokens, weights["attn.query"].shape
    TOKENS.check(n, "for a certificate, the layer")
    PRODUCTS.check(4 * d * (r * (3 * n + 1) + d), "for a certificate, the layer")
    tensors = {
        "embed": features(weights),
        **{name: weights[f"attn.{name}"] for name in ("query", "key", "value")},
        "read": weights["ffn.read"],
        "readBias": weights["ffn.read_bias"],
        "weight": weights["ffn.weight"],
        "bias": weights["ffn.bias"][0],
    }
    entries = torch.cat([each.flatten() for each in tensors.values()]).tolist()
    scale = max(entry.as_integer_ratio()[1] for entry in entries)

    def scaled(tensor: Tensor) -> Integers:
        return [*map(scaled, tensor)] if tensor.ndim else int(Fraction(tensor.item()) * scale)

    return ExactWeights((n, d, r), {"scale": scale} | {k: scaled(t) for k, t in tensors.items()})
