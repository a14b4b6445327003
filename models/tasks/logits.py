"""Tasks on whole numbers, whose models give logits. Those models are taken as they are."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.models.files.hugging_face import is_pretrained
from bpverify.models.files.user_code import blamed_on
from bpverify.models.tasks.task import Task

_SUMS_TO_ONE = 0.02
"""Probabilities in bfloat16 sum to 1 within this."""

_TRIED = 16


def choices_alone(reals: Tensor, choices: Tensor) -> Tensor:
    """The encoding of these tasks."""
    return choices


def logits_in(output: Any) -> Tensor:
    """A tensor, something's `logits`, or a tuple's first tensor after any loss."""
    found = (
        output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    )
    if isinstance(found, tuple | list):
        found = next((each for each in found if isinstance(each, Tensor) and each.ndim), None)
    if not isinstance(found, Tensor) or not found.is_floating_point():
        kind = found.dtype if isinstance(found, Tensor) else f"a {type(output).__name__}"
        raise InputError(f"the model returned {kind}, and not logits")
    return found


@dataclass(frozen=True, kw_only=True)
class ForLogits:
    """Calls a module. nanoGPT gives the logits of all positions only if it has `targets`."""

    with_targets: bool = False

    def __call__(self, module: nn.Module, tokens: Tensor) -> Tensor:
        options: dict[str, Any] = {"targets": tokens} if self.with_targets else {}
        if is_pretrained(module) and takes(module, "use_cache"):
            options["use_cache"] = False
        return logits_in(module(tokens, **options))


def takes(module: nn.Module, argument: str) -> bool:
    """Whether its forward has a parameter of that name."""
    return argument in inspect.signature(module.forward).parameters


@dataclass(frozen=True, kw_only=True)
class LogitTask(Task):
    """The outputs fall into distributions, each a softmax of the model's logits."""

    def distributions(self, values: Tensor) -> list[Tensor]:
        """Views of values [batch, output], each with whole distributions on its last axis."""
        raise NotImplementedError

    def beliefs(self, choices: Tensor) -> Tensor:
        """What BP believes [batch, position, state], for a probe to look for."""
        raise NotImplementedError

    def log_decoded(self, judged: Tensor) -> Tensor:
        """Log-probabilities [batch, output], in float64."""
        parts = self.distributions(judged.flatten(1).double())
        return torch.cat([each.log_softmax(-1).flatten(1) for each in parts], 1)

    def decoded(self, judged: Tensor) -> Tensor:
        """Probabilities, in float64."""
        return self.log_decoded(judged).exp()

    def within(self, ranges: Mapping[str, tuple[float, float]]) -> Task:
        """Its inputs have a distribution, which narrowing them would change."""
        if ranges:
            raise InputError(f"task {self.name} has no ranges to narrow")
        return self

    def check_gives_logits(self, call: ForLogits, module: nn.Module) -> None:
        """Refuse a model that has taken the softmax itself."""
        choices = self.domain.any_choices(_TRIED, torch.Generator().manual_seed(0))
        with blamed_on(f"on the inputs of task {self.name}, the model"):
            outputs = self.judged(call(module, choices.clone()), choices).flatten(1).double()
        sums = torch.cat([each.sum(-1).flatten() for each in self.distributions(outputs)])
        if (outputs >= 0).all() and ((sums - 1).abs() < _SUMS_TO_ONE).all():
            raise InputError(
                "the model returns probabilities, and the task needs logits: "
                "leave out its softmax, or take the log"
            )
