"""Faults to plant in a causal language model, each with the check that must name it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, nll_loss

from bpverify.checks.head.audit import head
from bpverify.checks.head.outcome import Audit


def shifted(logits: Tensor, labels: Tensor, by: int = 1, **options: Any) -> Tensor:
    """The usual loss, in float32."""
    kept = logits[:, : logits.shape[1] - by].float()
    return cross_entropy(kept.flatten(0, 1), labels[:, by:].flatten(), **options)


def _loss(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Any], Any]:
    """Replace the model's built-in loss."""

    def own(logits: Tensor, labels: Tensor, **_: object) -> Tensor:
        return function(logits.float(), labels)

    return lambda model: patch.dict(vars(model), _loss_function=own)


def _output(function: Callable[[Tensor], Tensor]) -> Callable[[Any], Any]:
    """Alter what the projection gives."""
    return lambda model: model.lm_head.register_forward_hook(lambda _, __, z: function(z))


@contextmanager
def _no_mask_in_one_layer(model: Any) -> Iterator[None]:
    def unmask(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        return args, kwargs | {"attention_mask": None}

    with model.transformer.h[-1].attn.register_forward_pre_hook(unmask, with_kwargs=True):
        yield


def _untied(model: Any) -> Any:
    return patch.dict(model.lm_head._parameters, weight=nn.Parameter(model.lm_head.weight.clone()))


def _over_positions(z: Tensor, labels: Tensor) -> Tensor:
    return nll_loss(z[:, :-1].log_softmax(1).flatten(0, 1), labels[:, 1:].flatten())


FAULTS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "transposed output": ("shapes", _output(lambda z: z.mT)),
    "too few scores": ("shapes", _output(lambda z: z[..., :-7])),
    "output over positions": ("softmax_axis", _output(lambda z: z.softmax(1))),
    "loss over positions": ("softmax_axis", _loss(_over_positions)),
    "half the probability": ("simplex", _output(lambda z: z.softmax(-1) / 2)),
    "NaN": ("simplex", _output(lambda z: z.sqrt() + (-z).sqrt())),
    "no softmax": ("simplex", _loss(lambda z, y: nll_loss(z[:, :-1].mT, y[:, 1:]))),
    "softmax in the model": ("double_softmax", _output(lambda z: z.softmax(-1))),
    "softmax in the loss": ("double_softmax", _loss(lambda z, y: shifted(z.softmax(-1), y))),
    "no shift": ("label_shift", _loss(lambda z, y: shifted(z, y, 0))),
    "two shifts": ("label_shift", _loss(lambda z, y: shifted(z, y, 2))),
    "last position only": ("label_shift", _loss(lambda z, y: cross_entropy(z[:, -2], y[:, -1]))),
    "padding as a target": ("padding", _loss(lambda z, y: shifted(z, y.clamp(min=0)))),
    "padding in the mean": ("padding", _loss(lambda z, y: shifted(z, y, reduction="none").mean())),
    "no mask in one layer": ("causal_leakage", _no_mask_in_one_layer),
    "untied copy": ("tied_embeddings", _untied),
    "smoothing": ("label_smoothing", _loss(lambda z, y: shifted(z, y, label_smoothing=0.01))),
    "scaled logits": ("cross_entropy_gradient", _loss(lambda z, y: shifted(z / 1.1, y))),
    "detached": ("cross_entropy_gradient", _loss(lambda z, y: shifted(z.detach(), y))),
}


def audit_with(model: Any, fault: str) -> Audit:
    """Plant a fault in a GPT-2 model, audit it, and take the fault out again."""
    with FAULTS[fault][1](model):
        return head(model)
