"""What running a module can show: witnesses against a condition, and how phase noise grows."""

from collections.abc import Callable, Iterable
from itertools import islice

import torch
from torch import Generator, Tensor

from bpverify.checks.phase.outcome import Decision, PhaseNoise
from bpverify.core.errors import InputError
from bpverify.models.phase.fields import as_complex

Map = Callable[[Tensor], Tensor]

DEPTHS = range(2, 21)
NOISE = 1e-6
"""The standard deviation of each token's phase error, in radians: small, so that growth shows."""

ROUNDING = 1e-5
"""Relative changes below this are put down to rounding, which may be that of single precision."""

_SEQUENCES = 4
_SAMPLED = 8.0


def checked(module: Map, x: Tensor) -> Tensor:
    """The module's output, which must be shaped like its input."""
    output = module(x.clone())
    if not isinstance(output, Tensor) or output.shape != x.shape:
        found = [*output.shape] if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(f"for an input of shape {[*x.shape]}, the module returned {found}")
    return output


def probe_gate(gate: Map, scores: Tensor) -> dict[str, Decision]:
    """The conditions that rows like `scores` [1, 1, token] refute, in floating point."""
    found: dict[str, Decision] = {}
    grid = torch.linspace(-_SAMPLED, _SAMPLED, scores.numel(), dtype=scores.dtype).view_as(scores)
    with torch.enable_grad():
        weights = checked(gate, grid.requires_grad_())
        unreal = weights.isnan() | (weights.imag != 0 if weights.is_complex() else False)
        if unreal.any():
            s = grid[unreal][0].item()
            reason = f"at s = {s:g} it gives {weights[unreal][0].item():.4g}"
            found["C1"] = Decision(False, reason, {"s": s, "scores": grid.flatten().tolist()})
        elif weights.requires_grad:
            for place, weight in enumerate(weights.real.flatten()):
                (gradient,) = torch.autograd.grad(weight, grid, None, True, materialize_grads=True)
                if gradient.flatten()[place] == 0:
                    s = grid.flatten()[place].item()
                    reason = f"at s = {s:g} its computed gradient is 0"
                    found["C3"] = Decision(
                        False, reason, {"s": s, "scores": grid.flatten().tolist()}
                    )
                    break
    before = checked(gate, scores)
    if not torch.equal(before.nan_to_num(), checked(gate, scores).nan_to_num()):
        raise InputError("the module gives two different outputs for one input")
    for place in range(scores.numel()):
        moved = scores.clone()
        moved[..., place] += _SAMPLED
        change = (checked(gate, moved) - before).abs().flatten().nan_to_num()
        change[place] = 0
        if change.max() > ROUNDING * before.abs().max():
            other = int(change.argmax())
            reason = f"raising score {place} moves weight {other} by {change.max():.3g}"
            witness = {"scores": scores.flatten().tolist(), "moved": moved.flatten().tolist()}
            return found | {"C4": Decision(False, reason, {**witness, "weight": other})}
    return found


def probe_layer(layer: Map, x: Tensor, generator: Generator) -> dict[str, Decision]:
    """Under C4, the changes that two tokens make to a third token's output add up."""
    x, fresh = x[:1], torch.randn(2, x.shape[-1], dtype=x.dtype, generator=generator)
    first, second, both = x.clone(), x.clone(), x.clone()
    first[0, 0], second[0, 1], both[0, :2] = fresh[0], fresh[1], fresh
    a, b, c, d = (checked(layer, each)[0, -1] for each in (x, first, second, both))
    if not (gap := float((a - b - c + d).norm() / a.norm())) > ROUNDING:
        return {}
    reason = (
        f"the effects of tokens 0 and 1 on the last token fail to add, by {gap:.3g} of its size"
    )
    flat = (torch.view_as_real(t) if t.is_complex() else t for t in (x, fresh))
    tokens, replacements = (each.flatten().tolist() for each in flat)
    return {"C4": Decision(False, reason, {"tokens": tokens, "replacements": replacements})}


def random_tokens(tokens: int, width: int, dtype: torch.dtype, generator: Generator) -> Tensor:
    """[sequence, token, width], of unit power."""
    return torch.randn(_SEQUENCES, tokens, width, dtype=dtype, generator=generator)


def measure_noise(layers: Iterable[Map], x: Tensor, generator: Generator) -> PhaseNoise | None:
    """Run clean and noisy tokens through the layers. None if they overflow.

    Real features count as complex in pairs.
    """

    def paired(z: Tensor) -> Tensor:
        return z if z.is_complex() else as_complex(z)

    def turned(z: Tensor, angles: Tensor) -> Tensor:
        result = paired(z) * torch.exp(1j * angles.to(z.device))
        return result if z.is_complex() else torch.view_as_real(result).flatten(-2)

    errors = NOISE * torch.randn(*x.shape[:2], 1, dtype=torch.float64, generator=generator)
    size, radian = float(errors.square().mean().sqrt()), errors.new_ones(())
    clean, noisy, phase, distance, mismatch = x, turned(x, errors), [], [], 0.0
    for depth, layer in enumerate(islice(layers, DEPTHS[-1]), 1):
        clean, noisy = checked(layer, clean), checked(layer, noisy)
        if not (clean.norm() + noisy.norm()).isfinite():
            return None
        if depth == 1:
            gap = checked(layer, turned(x, radian)) - turned(clean, radian)
            mismatch = float(gap.norm() / clean.norm())
        else:
            angles = torch.linalg.vecdot(paired(clean), paired(noisy)).angle()
            phase.append(float(angles.square().mean().sqrt()) / size)
            distance.append(float((noisy - clean).norm() / clean.norm()) / size)
    return PhaseNoise(depths=[*DEPTHS], phase=phase, distance=distance, global_phase=mismatch)
