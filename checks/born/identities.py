"""The Born identities on tensors: the error of each, for every row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.models.born.circuits import prepare
from bpverify.models.born.scores import tempered
from bpverify.models.expressions import lean_formula

EXACT = 1e-10
"""The error allowed where everything is computed in float64."""

_DENSITY_BLOCK = 8


@dataclass(frozen=True, slots=True)
class Identity:
    """What is compared, and the theorem that says the two are equal."""

    statement: str
    theorem: str | None
    uses_weights: bool = False  # so it inherits the rounding of whoever computed them


IDENTITIES = {
    "simplex": Identity(
        "the weights are non-negative and sum to 1", "isDistribution_softmax", True
    ),
    "born": Identity("|amplitude|², under random phases, is the weight", "Born.born_softmax", True),
    "mask": Identity(
        "masked positions have no weight and no amplitude", "Born.encode_masked", True
    ),
    "shift": Identity("adding a constant to the scores changes nothing", "softmax_add_const"),
    "global_phase": Identity("a global phase changes nothing", "Born.born_global_phase"),
    "density": Identity("Tr(ρP) is the Born probability", "Born.trace_density_projector"),
    "hot": Identity("softmax is within spread/T of uniform", "Born.softmax_hot"),
    "cold": Identity("the top score lacks at most (n − 1)·exp(−gap/T)", "Born.softmax_cold"),
    "sigmoid": Identity("softmax of the top two scores is a sigmoid", "Born.softmax_two"),
    "update": Identity("the product of two such states gives updateBelief", "Born.born_product"),
    "interference": Identity("after a Hadamard gate, their phases matter", "Born.interference"),
    "circuit": Identity("the simulated circuit has the Born probabilities", None),
}


def amplitudes(scores: Tensor) -> Tensor:
    """√softmax, from halved scores, so that it survives where its square underflows."""
    roots = (tempered(scores, 1.0) / 2).exp()
    return roots / roots.square().sum(-1, keepdim=True).sqrt()


def total_variation(p: Tensor, q: Tensor) -> Tensor:
    """Half the L1 distance, along the last axis."""
    return (p - q).abs().sum(-1) / 2


def divergence(p: Tensor, q: Tensor) -> Tensor:
    """KL(p ‖ q) in nats. Terms in which p has underflowed count as zero."""
    terms = (p * (p.log() - q.log())).where(p >= torch.finfo(p.dtype).tiny, 0)
    return terms.sum(-1).clamp(min=0)


def errors(scores: Tensor, weights: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
    """Each identity's error on each row of float64 scores, whose softmax should be `weights`."""
    scores, masked = tempered(scores, 1.0), scores.isneginf()
    roots, softmax = amplitudes(scores), scores.softmax(-1)
    angles = 2 * math.pi * torch.rand(scores.shape, generator=generator, dtype=torch.float64)
    state = torch.polar(roots, angles)
    born = _squared(state)
    turned = state * torch.polar(torch.ones_like(roots[:, :1]), angles[:, :1] + 1)
    prepared = prepare(roots).simulate().square()
    padded = torch.nn.functional.pad(born, (0, prepared.shape[1] - born.shape[1]))
    return {
        "simplex": (weights.sum(-1) - 1).abs() + (-weights).clamp(min=0).sum(-1),
        "born": total_variation(born, weights),
        "mask": ((weights.abs() + roots) * masked).sum(-1),
        "shift": total_variation((scores + 100 * angles[:, :1]).softmax(-1), softmax),
        "global_phase": total_variation(_squared(turned), born),
        "density": _density_error(state, born),
        **_temperature_errors(scores, softmax, ~masked),
        **_two_state_errors(scores, generator),
        "circuit": (prepared - padded).abs().amax(-1),
    }


def _two_state_errors(scores: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
    """The identities of one qubit, on each row's two top scores and their gap halved."""
    top = torch.nn.functional.pad(scores, (0, 1), value=-math.inf).topk(2).values
    angles = 2 * math.pi * torch.rand(2, *top.shape, generator=generator, dtype=torch.float64)
    first, second = torch.polar(torch.stack([amplitudes(top), amplitudes(top / 2)]), angles)
    p, q, product = _squared(first)[:, 0], _squared(second)[:, 0], _squared(first * second)
    mixed = _squared(first.sum(-1)) / 2  # outcome 0 after a Hadamard gate
    cross = amplitudes(top).prod(-1) * angles[0].diff()[:, 0].cos()
    return {
        "sigmoid": (p - lean_formula("sigmoid", -top[:, 1])).abs(),
        "update": (product[:, 0] / product.sum(-1) - lean_formula("updateBelief", p, q)).abs(),
        "interference": (mixed - 0.5 - cross).abs(),
    }


def _squared(state: Tensor) -> Tensor:
    return state.real.square() + state.imag.square()


def _density_error(state: Tensor, born: Tensor) -> Tensor:
    """P touches one entry of ρ, so the block of the likeliest outcomes is enough for theirs."""
    top = born.topk(min(_DENSITY_BLOCK, born.shape[1]))
    block = state.gather(1, top.indices)
    density = block[:, :, None] * block[:, None, :].conj()
    projectors = torch.eye(block.shape[1], dtype=block.dtype).diag_embed()
    return (torch.einsum("rij,kji->rk", density, projectors) - top.values).abs().amax(-1)


def _temperature_errors(scores: Tensor, softmax: Tensor, live: Tensor) -> dict[str, Tensor]:
    """By how much each bound is exceeded. The scores are tempered already, with their top at 0."""
    count = live.sum(-1).double()
    spread = -scores.where(live, 0).amin(-1)
    gap = -torch.nn.functional.pad(scores, (0, 1), value=-math.inf).topk(2).values[:, 1]
    off_uniform = ((softmax - 1 / count[:, None]).abs() * live).amax(-1)
    off_top = 1 - softmax.amax(-1)
    return {
        "hot": (off_uniform - lean_formula("hotBound", spread, 1)).clamp(min=0),
        "cold": (off_top - lean_formula("coldBound", count, gap, 1)).clamp(min=0),
    }
