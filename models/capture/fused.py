"""The fused kernels of stock attention in eval mode and of weight norm, as plain operations.

Each follows its kernel, and not the module that calls it. So the kernels ignore a replaced
activation or sublayer, and take any entry of a mask that is not zero to mean "hidden".
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_PADDING, _MERGED = 1, 2
"""The kernels' `mask_type` for [batch, key], and for [batch, head, query, key]."""


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if mask is not None:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(mask.bool(), -math.inf)
        mask = mask.flatten(0, 1) if mask_type == _MERGED else mask
    turned = {id(each): each.transpose(1, 0) for each in (query, key, value)}
    output, weights = functional.multi_head_attention_forward(
        *(turned[id(query)], turned[id(key)], turned[id(value)], width, heads, in_weight, in_bias),
        *(None, None, False, 0.0, out_weight, out_bias),
        training=False,
        key_padding_mask=mask if mask_type == _PADDING else None,
        need_weights=need_weights,
        attn_mask=None if mask_type == _PADDING else mask,
        average_attn_weights=average_attn_weights,
    )
    return output.transpose(1, 0).contiguous(), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    first_norm, second_norm, up, down = rest[7:9], rest[9:11], rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        options: Any = (*projections, mask, False, True, mask_type)
        return _attention(x, x, x, width, heads, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, *up)
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), *down)

    for sublayer, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + sublayer(functional.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + sublayer(x), (width,), weight, bias, eps)
    return x


def _weight_norm(direction: Tensor, length: Tensor, dim: int = 0) -> Tensor:
    """`dim` is kept apart, or none if it is −1. The GPU's kernel multiplies by a reciprocal."""
    others = [axis for axis in range(direction.ndim) if dim == -1 or axis != dim % direction.ndim]
    squares = direction.abs().square() if direction.is_complex() else direction * direction
    total = squares.sum(others, keepdim=True) if others else squares
    return direction * (length * total.sqrt().reciprocal())


FUSED: Mapping[str, Callable[..., Any]] = {
    "aten._native_multi_head_attention": _attention,
    "aten._transformer_encoder_layer_fwd": _encoder_layer,
    "aten._weight_norm": _weight_norm,
}
