"""A language model and its loss, behind one way of calling them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.models.files.hugging_face import Family, is_pretrained
from bpverify.models.files.user_code import blamed_on

Loss = Callable[[Tensor, Tensor], Tensor]
"""Takes the model's output [batch, position, token] and the labels [batch, position]."""


@dataclass(frozen=True, slots=True)
class Batch:
    """Token ids [batch, position], and where they are real and not padding."""

    tokens: Tensor
    real: Tensor


@dataclass(frozen=True, slots=True)
class Run:
    """`read` is the ids that the positions of `output` were given."""

    output: Tensor
    loss: Tensor | None
    read: Tensor


@dataclass(frozen=True, slots=True, kw_only=True)
class Subject:
    """`loss` is the user's own. A Hugging Face model without one uses its built-in loss."""

    module: Any
    family: Family
    vocabulary: int
    pad_id: int
    loss: Loss | None

    @property
    def pretrained(self) -> bool:
        """Whether this is a Hugging Face model."""
        return is_pretrained(self.module)

    @property
    def built_in_loss(self) -> bool:
        """Whether the model is given the labels."""
        return self.pretrained and self.loss is None

    @property
    def unmodified(self) -> bool:
        """Whether the loss is computed by the code of `transformers` alone."""
        module = self.module
        patched = {"forward", "_loss_function", "loss_function"} & vars(module).keys()
        hooked = module._forward_hooks or module._forward_pre_hooks
        stock = type(module).__module__.startswith("transformers.")
        return self.built_in_loss and stock and not patched and not hooked

    def batch(self, tokens: Tensor, padding: int = 0) -> Batch:
        """The tokens on the model's device, with the end of the last row made padding."""
        tokens = tokens.to(next(self.module.parameters(), tokens).device)
        real = torch.ones_like(tokens, dtype=torch.bool)
        real[-1, tokens.shape[1] - padding :] = False
        return Batch(tokens.where(real, self.pad_id), real)

    def run(self, batch: Batch, labels: Tensor | None = None, source: Batch | None = None) -> Run:
        """One forward pass. An encoder reads `source`, or else the batch as the decoder does."""
        given = labels is not None and self.built_in_loss
        options: dict[str, Any] = {"labels": labels} if given else {}
        read, inputs = [batch.tokens], batch
        with blamed_on("the model"), self._noting_decoder_input(read):
            if self.family is Family.SEQ2SEQ:
                inputs = source or batch
                if not given:
                    options["decoder_input_ids"] = batch.tokens
            if self.pretrained:
                options |= {"attention_mask": inputs.real.long(), "return_dict": True}
            elif "attention_mask" in signature(self.module.forward).parameters:
                options["attention_mask"] = inputs.real.long()
            result = self.module(inputs.tokens, **options)
        return Run(_scores(result), result.get("loss") if given else None, read[-1])

    @contextmanager
    def _noting_decoder_input(self, read: list[Tensor]) -> Iterator[None]:
        def note(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            read.append(args[0] if args else kwargs["input_ids"])

        if self.family is not Family.SEQ2SEQ:
            yield
            return
        with self.module.get_decoder().register_forward_pre_hook(note, with_kwargs=True):
            yield

    def embedding(self) -> nn.Module | None:
        """The table that the tokens are looked up in."""
        if self.pretrained:
            return self.module.get_input_embeddings()  # type: ignore[no-any-return]
        return next(
            (each for each in self.module.modules() if isinstance(each, nn.Embedding)), None
        )


@dataclass(frozen=True, slots=True)
class Projection:
    """The linear layer that makes the logits, with what it read and gave in one run."""

    layer: nn.Linear
    hidden: Tensor
    logits: Tensor


def observe(subject: Subject, batch: Batch) -> tuple[Tensor, Projection | None]:
    """The model's output, and its projection: the last linear layer run, if it has that shape."""
    calls: list[Projection] = []

    def note(layer: nn.Linear, args: tuple[Tensor, ...], result: Tensor) -> None:
        calls[:] = [Projection(layer, args[0], result.clone())] if args else []

    layers = [each for each in subject.module.modules() if isinstance(each, nn.Linear)]
    hooks = [layer.register_forward_hook(note, prepend=True) for layer in layers]
    try:
        with torch.no_grad():
            output = subject.run(batch).output
    finally:
        for hook in hooks:
            hook.remove()
    return output, next((call for call in calls if call.logits.shape == output.shape), None)


def _scores(result: Any) -> Tensor:
    if isinstance(result, Mapping):
        result = result.get("logits")
    elif isinstance(result, tuple | list) and result:
        result = result[0]
    scores = getattr(result, "logits", result)
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        raise InputError(
            "the model must return its scores: alone, first in a tuple, or as `logits`"
        )
    return scores
