"""Certificates of gather-update layers: writing one, and checking one against a checkpoint."""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from bpverify.bridge.certificate import (
    FILE_SIZE,
    SOUNDNESS,
    ExactWeights,
    Integers,
    certificate_text,
    checker_bound,
    kernel_objection,
    stated_tolerance,
)
from bpverify.checks.gather_update.tables import exact_weights, features
from bpverify.checks.verify.engine import Claim
from bpverify.checks.verify.explanation import rounded_up
from bpverify.checks.verify.outcome import Certificate
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.core.files import write_atomically
from bpverify.core.limits import Limit
from bpverify.core.result import Verdict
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


@dataclass(frozen=True, slots=True)
class _Statement:
    path: Path
    weights: ExactWeights
    tolerance: Fraction | None  # None if the file is about other weights
    new: bool

    def claim(self) -> Claim:
        tolerance = None if self.tolerance is None else float(self.tolerance)
        return Claim(tolerance, self.new, partial(_settle, self), SOUNDNESS)


def claim_to_write(layer: GatherUpdate, path: Path, tolerance: float) -> Claim:
    """The claim that a new certificate makes. Its tolerance is the decimal that the user typed."""
    return _Statement(path, integer_weights(layer), Fraction(repr(tolerance)), new=True).claim()


def read_claim(layer: GatherUpdate, path: Path) -> Claim:
    """The claim in an existing certificate, as far as it is about this layer."""
    weights = integer_weights(layer)
    try:
        FILE_SIZE.check(path.stat().st_size, "the file")
        text = path.read_text(encoding="utf-8-sig")
        return _Statement(path, weights, stated_tolerance(text, weights), new=False).claim()
    except (InputError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _settle(claim: _Statement, deadline: Deadline) -> Certificate:
    """Have Lean's kernel check the claim. A new certificate is written only once it has passed."""

    def outcome(verdict: Verdict, detail: str) -> Certificate:
        tolerance = None if claim.tolerance is None else float(claim.tolerance)
        return Certificate(path=claim.path, verdict=verdict, tolerance=tolerance, detail=detail)

    if claim.tolerance is None:
        return outcome(Verdict.REFUTED, "it does not hold this checkpoint's weights")
    failure = Verdict.UNDECIDED if claim.new else Verdict.REFUTED
    try:
        objection = kernel_objection(claim.weights, claim.tolerance, deadline.left)
        if objection is None:
            if claim.new:
                write_atomically(claim.path, certificate_text(claim.weights, claim.tolerance))
            bound = f"{float(claim.tolerance):g}"
            return outcome(Verdict.PROVED, f"Lean's kernel confirms an error of at most {bound}")
        reach = checker_bound(claim.weights, deadline.left)
    except TimeoutError:
        return outcome(Verdict.UNDECIDED, "time ran out before Lean finished")
    if reach is None:
        return outcome(failure, "Lean rejects it: its checker needs each head sharp on one target")
    if reach > claim.tolerance:
        return outcome(failure, f"Lean rejects it: its checker reaches {rounded_up(float(reach))}")
    return outcome(Verdict.UNDECIDED, f"Lean did not finish: {objection}")
