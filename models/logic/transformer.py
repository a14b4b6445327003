"""A finite-precision transformer with a strict future mask, no positions and a residual stream."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError, concerning
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.models.files.checkpoints import read_tensors
from bpverify.models.logic.formula import SIDES
from bpverify.models.logic.parser import check_alphabet

ATTENTIONS = (*SIDES, "softmax", "alibi", "rope")
RANGE, MOST_PRECISION = 256, 12
WIDTH = Limit(4096, "dimensions")
LAYERS = Limit(2048, "layers")
SYMBOLS = Limit(2_000_000, "symbols")
"""Within these limits every sum has under 53 bits, so float64 gives it exactly in any order."""

SCORES_AT_ONCE = 2**21

LAYER_SHAPES = {
    "query": "hrd",
    "key": "hrd",
    "value": "hvd",
    "output": "hdv",
    "up": "fd",
    "up_bias": "f",
    "down": "df",
    "down_bias": "d",
}
"""A layer's tensors, for h heads with keys of size r and values of size v, and f hidden units."""


@dataclass(frozen=True, slots=True)
class Settings:
    """`precision` counts the bits after the binary point; None is plain floating point.

    `names` labels the stream's dimensions for display, and has no effect.
    """

    alphabet: str
    attention: str = "rightmost"
    precision: int | None = 8
    names: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_alphabet(self.alphabet)
        if self.attention not in ATTENTIONS:
            raise InputError(f"attention is one of {', '.join(ATTENTIONS)}, not {self.attention!r}")
        if self.precision not in (None, *range(MOST_PRECISION + 1)):
            raise InputError(f"precision is 0 to {MOST_PRECISION} bits, not {self.precision!r}")

    def fix(self, values: Tensor) -> Tensor:
        """The nearest number of the format, saturated. Gradients pass straight through."""
        if self.precision is None:
            return values
        scale, plain = 2**self.precision, values.detach()
        rounded: Tensor = (plain.double().clamp(-RANGE, RANGE) * scale).round() / scale
        return rounded + (values - plain)


class Layer(nn.ParameterDict):
    """y = x + Σ_h output[h] a_h, and then y + down · relu(up · y + up_bias) + down_bias.

    Head h takes a_h = value[h] x_j from the j < i with the top (query[h] x_i) · (key[h] x_j).
    At position 0 it takes zero. Weights, projections, hidden units and the stream are rounded.
    """

    def project(self, x: Tensor, settings: Settings) -> list[Tensor]:
        """Queries, keys and values [..., head, position, size] of x [..., position, d]."""
        fix = settings.fix
        return [fix(x[..., None, :, :] @ fix(self[name]).mT) for name in ("query", "key", "value")]

    def advance(self, x: Tensor, taken: Tensor, settings: Settings) -> Tensor:
        """The new stream, once the heads have taken [..., head, position, v]."""
        fix = settings.fix
        y = fix(x + torch.einsum("...hnv,hdv->...nd", taken, fix(self["output"])))
        hidden = fix(y @ fix(self["up"]).T + fix(self["up_bias"])).relu()
        return fix(y + hidden @ fix(self["down"]).T + fix(self["down_bias"]))


class LogicTransformer(nn.Module):
    """`embed` has a row for each letter, and a last one for the end-of-string token.

    A string is accepted if readout · x + readout_bias is positive at that token.
    """

    def __init__(self, tensors: Mapping[str, Tensor], settings: Settings) -> None:
        super().__init__()
        depth = _check_tensors(tensors, settings)
        own = {name: nn.Parameter(each.detach().clone()) for name, each in tensors.items()}
        self.embed, self.readout = own["embed"], own["readout"]
        self.readout_bias = own["readout_bias"]
        self.stack = [
            Layer({name: own[f"layers.{at}.{name}"] for name in LAYER_SHAPES})
            for at in range(depth)
        ]
        self.layers = nn.ModuleList(self.stack)
        self.settings = settings
        text = bytearray(json.dumps(asdict(settings)), "utf-8")
        self.register_buffer("description", torch.frombuffer(text, dtype=torch.uint8))

    @classmethod
    def load(cls, path: StrPath, **given: Any) -> Self:
        """Read a checkpoint. Settings that are given replace its own, or stand in for them."""
        given = {name: value for name, value in given.items() if value is not None}
        with concerning(path):
            tensors = read_tensors(path)
            if "description" in tensors:
                settings = replace(_settings(tensors.pop("description")), **given)
            elif {"alphabet", "attention"} <= given.keys():
                settings = Settings(**given)
            else:
                raise InputError("it does not state its settings; give --alphabet and --attention")
            return cls(tensors, settings)

    @classmethod
    def random(
        cls, settings: Settings, depth: int, generator: torch.Generator, **sizes: int
    ) -> Self:
        """Random weights, for the sizes d, h, r, v and f."""

        def draw(axes: str) -> Tensor:
            shape = [sizes[axis] for axis in axes]
            return torch.randn(shape, generator=generator) / math.sqrt(shape[-1])

        tensors = {
            f"layers.{at}.{n}": draw(s) for at in range(depth) for n, s in LAYER_SHAPES.items()
        }
        embed = torch.randn(len(settings.alphabet) + 1, sizes["d"], generator=generator)
        ends = {"embed": embed, "readout": draw("d"), "readout_bias": torch.zeros(1)}
        return cls(tensors | ends, settings)

    def encode(self, string: str) -> Tensor:
        """The tokens of a string, with the end-of-string token."""
        SYMBOLS.check(len(string), "the string")
        alphabet = self.settings.alphabet
        tokens = [*map(alphabet.find, string), len(alphabet)]
        if -1 in tokens:
            at = tokens.index(-1)
            raise InputError(
                f"symbol {at + 1:,}, {string[at]!r}, is not in the alphabet {alphabet!r}"
            )
        return torch.tensor(tokens)

    def streams(self, tokens: Tensor) -> Iterator[Tensor]:
        """The stream [batch, position, d] after the embedding, and after each layer."""
        yield (x := self.settings.fix(self.embed)[tokens])
        for layer in self.stack:
            query, key, value = layer.project(x, self.settings)
            yield (x := layer.advance(x, _attend(query, key, value, self.settings), self.settings))

    def judge(self, x: Tensor) -> Tensor:
        """The logit of a stream [..., d]."""
        return x @ self.settings.fix(self.readout) + self.settings.fix(self.readout_bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """A logit for each position [batch, position]. Memory is linear in the length."""
        for x in self.streams(tokens):  # noqa: B007 - only the last is needed
            pass
        return self.judge(x)


def _attend(query: Tensor, key: Tensor, value: Tensor, settings: Settings) -> Tensor:
    """What each head takes, a block of positions at a time."""
    heads, length = query.shape[-3:-1]
    positions = torch.arange(length, device=query.device)
    if settings.attention == "rope":
        query, key = (settings.fix(_rotated(each, positions)) for each in (query, key))
    taken = torch.zeros_like(value)
    rows = max(1, SCORES_AT_ONCE // max(1, query[..., 0].numel()))
    for low in range(1, length if heads else 0, rows):
        high = min(low + rows, length)
        distance = positions[low:high, None] - positions[: high - 1]
        scores = query[..., low:high, :] @ key[..., : high - 1, :].mT
        if settings.attention == "alibi":
            slopes = 2 ** (-8 * torch.arange(1, heads + 1).to(scores) / heads)
            scores = scores - slopes[:, None, None] * distance
        scores, past = scores.masked_fill(distance < 1, -math.inf), value[..., : high - 1, :]
        mix = _hard if settings.attention in SIDES else _soft
        taken[..., low:high, :] = mix(scores, past, settings)
    return taken


def _hard(scores: Tensor, value: Tensor, settings: Settings) -> Tensor:
    """In training, the scores get the gradient of a softmax that leans the way that ties break."""
    last, rightmost = scores.shape[-1] - 1, settings.attention == "rightmost"
    chosen = last - scores.flip(-1).argmax(-1) if rightmost else scores.argmax(-1)
    taken = value.take_along_dim(chosen[..., None], -2)
    if not scores.requires_grad:
        return taken
    lean = torch.arange(last + 1).to(scores) * (0.5 if rightmost else -0.5)
    blend = (scores + lean).softmax(-1) @ value.detach()
    return taken + (blend - blend.detach())


def _soft(scores: Tensor, value: Tensor, settings: Settings) -> Tensor:
    """Each exponential is rounded, and each sum of terms of one sign saturates."""
    if settings.precision is None:
        return scores.softmax(-1) @ value
    fix = settings.fix
    weights = fix((scores - scores.detach().amax(-1, keepdim=True)).exp())
    total = fix(weights @ value.relu()) - fix(weights @ (-value).relu())
    return fix(total / fix(weights.sum(-1, keepdim=True)))


def _rotated(vectors: Tensor, positions: Tensor) -> Tensor:
    half = vectors.shape[-1] // 2
    angles = positions[:, None] * 10_000 ** (-torch.arange(half).to(vectors) / half)
    first, second, rest = vectors.split([half, half, vectors.shape[-1] % 2], -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos, rest], -1)


def _settings(description: Tensor) -> Settings:
    try:
        settings = Settings(**json.loads(description.numpy().tobytes()))
        return replace(settings, names=tuple(map(str, settings.names)))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"its description is damaged ({error})") from None


def _check_tensors(tensors: Mapping[str, Tensor], settings: Settings) -> int:
    """The number of layers, once every tensor is known to fit."""
    depth = len({name.split(".")[1] for name in tensors if name.startswith("layers.")})
    LAYERS.check(depth, "the model")
    groups = [{"embed": "ad", "readout": "d", "readout_bias": "1"}]
    groups += [
        {f"layers.{at}.{n}": axes for n, axes in LAYER_SHAPES.items()} for at in range(depth)
    ]
    sizes = {"a": len(settings.alphabet) + 1, "1": 1}
    for group in groups:
        sizes = {axis: size for axis, size in sizes.items() if axis in "a1d"}
        for name, axes in group.items():
            if name not in tensors:
                raise InputError(f"tensor {name} is missing")
            tensor = tensors[name]
            sizes = dict(zip(axes, tensor.shape, strict=False)) | sizes
            if list(tensor.shape) != (wanted := [sizes.get(axis, axis) for axis in axes]):
                raise InputError(f"tensor {name} has shape {list(tensor.shape)}, expected {wanted}")
            WIDTH.check(max(*tensor.shape, sizes.get("h", 0) * sizes.get("v", 0)), name)
            dense = tensor.is_floating_point() and tensor.layout == torch.strided
            if not dense or tensor.is_meta or not tensor.double().isfinite().all():
                raise InputError(f"tensor {name} does not hold finite floating-point numbers")
        if 0 in (sizes.get(axis) for axis in "drv"):
            raise InputError(f"the stream, keys and values of {name} need a size of 1 or more")
    if extra := tensors.keys() - {name for group in groups for name in group}:
        raise InputError(f"tensor {min(extra)} is not part of this architecture")
    return depth
