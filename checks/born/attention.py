"""The attention weights that a Hugging Face model reports, each with the scores behind it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.born.scores import check_logits
from bpverify.models.files.hugging_face import evaluating, quiet
from bpverify.models.files.user_code import blamed_on

TOKENS = Limit(1024, "tokens")
_SOFTMAX = (torch.softmax, Tensor.softmax, torch.nn.functional.softmax)
_KINDS = ("attentions", "encoder_attentions", "decoder_attentions", "cross_attentions")


@dataclass(frozen=True, slots=True)
class Layer:
    """One attention layer. Both tensors are [head, query, key], and a masked score is −inf."""

    name: str
    scores: Tensor
    weights: Tensor


class _Recorder(TorchFunctionMode):
    """Keeps the input of every softmax."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in _SOFTMAX:
            self.inputs.append((args[0] if args else (kwargs or {})["input"]).clone())
        return func(*args, **(kwargs or {}))


def attention_layers(model: Any, tokens: Tensor) -> list[Layer]:
    """Run the model on tokens [1, position]. An encoder-decoder gets them on both sides."""
    TOKENS.check(tokens.shape[1], "the text")
    tokens = tokens.to(model.device)
    decoder = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    before = model.config._attn_implementation
    with quiet(), blamed_on("the model"), evaluating(model), torch.no_grad():
        model.set_attn_implementation("eager")  # fused kernels never form the weights
        try:
            with _Recorder() as recorder:
                output = model(tokens, output_attentions=True, return_dict=True, **decoder)
        finally:
            model.set_attn_implementation(before)
    reported = {kind: output.get(kind) or () for kind in _KINDS}
    order = [(kind, i) for kind in _KINDS[:2] for i in range(len(reported[kind]))]
    depths = range(len(reported["decoder_attentions"]))
    order += [(kind, i) for i in depths for kind in _KINDS[2:]]
    if not order:
        raise InputError("the model reports no attention weights")
    weights = [reported[kind][i][0].cpu() for kind, i in order]
    sizes = {each.numel() for each in weights}
    scores = [each for each in recorder.inputs if each.ndim > 2 and each.numel() in sizes]
    if len(scores) != len(weights):
        raise InputError(
            f"the model has {len(weights)} attention layers and takes {len(scores)} softmaxes of "
            "their shape; only one plain softmax a layer can be checked"
        )
    return [
        _layer(f"{kind.removesuffix('attentions').replace('_', ' ')}layer {i}", z.cpu(), w)
        for (kind, i), z, w in zip(order, scores, weights, strict=True)
    ]


def _layer(name: str, scores: Tensor, weights: Tensor) -> Layer:
    scores = scores.reshape(weights.shape)
    scores.masked_fill_(scores < torch.finfo(scores.dtype).min / 2, -torch.inf)
    check_logits(scores, f"the scores of {name}")
    return Layer(name, scores, weights)
