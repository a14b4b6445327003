"""Reads a user's own sigmoid transformer as a gather-update layer, given its parts' names."""

from collections.abc import Mapping
from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bpverify.bridge.specification import shipped_specification
from bpverify.core.errors import InputError
from bpverify.models.files.user_code import blamed_on
from bpverify.models.gather_update.layer import GatherUpdate, GatherUpdateTask

_EMBEDDINGS = ("belief", "position", "pointer0", "pointer1")
_PROJECTIONS = ("query", "key", "value", "output")
_AGREEMENT, _SAMPLES = 1e-3, 256
_USAGE = (
    f"the parts are {', '.join(_EMBEDDINGS)}, read, ffn, and either attention "
    f"or {', '.join(_PROJECTIONS)}"
)


@torch.no_grad()
def as_gather_update(module: nn.Module, parts: Mapping[str, str]) -> GatherUpdate:
    """The same function as `module(beliefs, pointers)`, in one more dimension that holds 1.

    That dimension carries the biases. The scores are taken to be scaled by 1/√r, or else not at
    all, whichever reproduces the module. If neither does, the map is refused.
    """
    attention = ("attention",) if "attention" in parts else _PROJECTIONS
    if odd := parts.keys() ^ {*_EMBEDDINGS, *attention, "read", "ffn"}:
        raise InputError(
            f"part {min(odd)} is {'unknown' if min(odd) in parts else 'missing'}; {_USAGE}"
        )
    layers = _readings(module, parts)
    task = GatherUpdateTask(layers[0].tokens, shipped_specification())
    beliefs, pointers = task.sample(_SAMPLES, torch.Generator().manual_seed(0))
    with blamed_on("on beliefs and pointers, the model"):
        output = module(beliefs.to(layers[0].dtype), pointers).reshape(beliefs.shape)
    layers = _readings(module, parts)  # pruning and weight norm renew a weight on each call
    gaps = [(layer(beliefs, pointers) - output).abs().max().item() for layer in layers]
    if not min(gaps) <= _AGREEMENT:
        raise InputError(
            f"the named parts, wired as a gather-update layer, are {min(gaps):.2g} away from the "
            "module's output; a part is misnamed, or the module does more"
        )
    return layers[gaps.index(min(gaps))]


def _readings(module: nn.Module, parts: Mapping[str, str]) -> list[GatherUpdate]:
    """The layer with its scores scaled, and without."""
    with blamed_on("reading the module's parts"):
        tensors = _tensors({role: attrgetter(name)(module) for role, name in parts.items()})
    return [
        GatherUpdate.from_tensors(tensors | {"attn.query": tensors["attn.query"] * scale})
        for scale in (tensors["attn.query"].shape[1] ** -0.5, 1.0)
    ]


def _affine(part: nn.Module | Tensor) -> Tensor:
    """[out, in + 1]: the weight, then the bias."""
    weight = part if isinstance(part, Tensor) else attrgetter("weight")(part)
    bias = getattr(part, "bias", None)
    weight = torch.atleast_2d(weight)
    return pad(weight, (0, 1)) if bias is None else torch.cat([weight, bias[:, None]], 1)


def _tensors(found: Mapping[str, nn.Module | Tensor]) -> dict[str, Tensor]:
    if isinstance(stock := found.get("attention"), nn.MultiheadAttention):
        if stock.num_heads != 2:
            raise InputError(f"the attention has {stock.num_heads} heads, and the layer has 2")
        joined = pad(stock.in_proj_weight, (0, 1))
        if stock.in_proj_bias is not None:
            joined[:, -1] = stock.in_proj_bias
        query, key, value, output = *joined.chunk(3), _affine(stock.out_proj)
    elif stock is not None:
        raise InputError(f"attention must be an nn.MultiheadAttention; otherwise {_USAGE}")
    else:
        query, key, value, output = (_affine(found[role]) for role in _PROJECTIONS)
    heads = output[:, :-1].unflatten(1, (2, -1)).transpose(0, 1) @ value.unflatten(0, (2, -1))
    heads[0, :, -1] += output[:, -1]

    position, *pointers = (pad(_affine(found[role])[:, :-1], (0, 1)) for role in _EMBEDDINGS[1:])
    belief = found["belief"]
    belief, shift = _affine(belief.reshape(-1, 1) if isinstance(belief, Tensor) else belief).T
    read, ffn = _affine(found["read"]), _affine(found["ffn"])[0]
    return {
        "embed.belief": pad(belief, (0, 1)),
        "embed.position": position + pad(shift, (0, 1), value=1.0),
        "embed.pointer": torch.stack(pointers),
        "attn.query": query.unflatten(0, (2, -1)),
        "attn.key": key.unflatten(0, (2, -1)),
        "attn.value": pad(heads, (0, 0, 0, 1)),
        "ffn.read": read,
        "ffn.read_bias": read.new_zeros(2),
        "ffn.weight": ffn[:-1],
        "ffn.bias": ffn[-1:],
    }
