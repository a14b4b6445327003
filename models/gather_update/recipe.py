"""How a gather-update layer is trained, and then sharpened."""

import torch
from torch import Tensor

from bpverify.models.gather_update.layer import GatherUpdate, GatherUpdateTask
from bpverify.models.training.loop import fit, one_cycle

STEPS = 6000

_SHARPENINGS = (1.0, 1.5, 2.0, 3.0)
_FEW_TOKENS = 8
_BATCH = 64


def descend(
    layer: GatherUpdate, data: GatherUpdateTask, steps: int, generator: torch.Generator
) -> None:
    """Fit the layer to fresh samples."""
    # With many tokens, scores that grow unchecked let rare wirings of the keys outscore a target.
    rate, decay = (1e-2, 0.0) if data.tokens <= _FEW_TOKENS else (5e-3, 0.1)
    parameters = dict(layer.named_parameters())
    groups = [
        {
            "params": [parameters.pop("attn.query"), parameters.pop("attn.key")],
            "weight_decay": decay,
        },
        {"params": list(parameters.values()), "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, rate, (0.9, 0.98), eps=1e-12, fused=True)

    def loss(done: float) -> Tensor:
        """Squared error, weighted more and more as an error in log-odds.

        In probabilities alone, faults of the two slots can hide where the sigmoid is flat.
        Where both pointers name one token, opposite faults even cancel to first order, so there
        the slots are also asked to agree.
        """
        beliefs, pointers = data.sample(_BATCH, generator, on_ends=1 / 3)
        expected = data.reference(beliefs, pointers).float()
        late = min(max(3 * done - 1, 0), 1)
        evidence = layer.evidence(beliefs, pointers)
        error: Tensor = (layer.pool(evidence) - expected) / (4 * expected * (1 - expected)) ** late
        disagreement = evidence.sigmoid().diff()[..., 0] * (pointers.diff()[..., 0] == 0)
        return error.square().mean() + late * disagreement.square().mean()

    fit("Training", optimiser, loss, steps, one_cycle(optimiser, steps))


@torch.no_grad()
def errors(
    layer: GatherUpdate, data: GatherUpdateTask, beliefs: Tensor, pointers: Tensor
) -> Tensor:
    """|output − reference| at each token."""
    output: Tensor = layer(beliefs, pointers)
    return (output - data.reference(beliefs, pointers)).abs()


@torch.no_grad()
def sharpen(
    layer: GatherUpdate, data: GatherUpdateTask, samples: int, generator: torch.Generator
) -> float:
    """Scale up the queries as far as it does no harm on fresh samples, and return the factor."""
    inputs = data.sample(samples, generator, on_ends=0.9)
    query = layer.attn["query"].clone()
    worst = {}
    for factor in _SHARPENINGS:
        layer.attn["query"].copy_(query * factor)
        worst[factor] = errors(layer, data, *inputs).max().item()
    best = min(worst.values())
    chosen = next((factor for factor in _SHARPENINGS[::-1] if worst[factor] <= 1.1 * best), 1.0)
    layer.attn["query"].copy_(query * chosen)
    return chosen
