"""Token models as researchers write them, processes, and brute force to hold them to."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def mess3(x=0.05, alpha=0.85):
    moves = np.full((3, 3), x) + (1 - 3 * x) * np.eye(3)
    emissions = np.full((3, 3), (1 - alpha) / 2) + (alpha - (1 - alpha) / 2) * np.eye(3)
    return {"symbols": ["A", "B", "C"], "transitions": (moves * emissions[:, None]).tolist()}


ZERO_ONE_RANDOM = {
    "transitions": [[[0, 1, 0], [0, 0, 0], [0.5, 0, 0]], [[0, 0, 0], [0, 0, 1], [0.5, 0, 0]]]
}


def joint(process, tokens):
    """The probability of a string, as a product of matrices."""
    vector = process.start
    for symbol in tokens:
        vector = vector @ process.transitions[symbol]
    return vector.sum()


@torch.no_grad()
def brute_force(logits_of, process, length):
    """[position, (worst, mean, KL)], from every possible sequence."""
    symbols = range(len(process.symbols))
    sequences = [s for s in itertools.product(symbols, repeat=length) if joint(process, s) > 0]
    found = logits_of(torch.tensor(sequences)).double().softmax(-1).numpy()
    right = np.array(
        [
            [[joint(process, (*s[:k], y)) / joint(process, s[:k]) for y in symbols]]
            for s in sequences
            for k in range(1, length + 1)
        ]
    ).reshape(found.shape)
    weights, errors = np.array([joint(process, s) for s in sequences]), abs(found - right).max(2)
    kl = (right * np.log(np.where(right > 0, right, 1) / found)).sum(2)
    return np.stack([errors.max(0), weights @ errors, weights @ kl], 1)


def masked(scores, kind):
    later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return {
        "fill": lambda: scores.masked_fill(later, -math.inf),
        "fill -1e9": lambda: scores.masked_fill(later, -1e9),
        "where": lambda: torch.where(~later, scores, -1e5),
        "add": lambda: scores + torch.zeros(later.shape).masked_fill(later, -math.inf),
        "add least": lambda: scores + later * torch.finfo(torch.float32).min,
        "none": lambda: scores,
        "one ahead": lambda: scores.masked_fill(later.triu(2), -math.inf),
        "one entry": lambda: scores.masked_fill(
            later & (later.cumsum(0) + later.cumsum(1) != 4), -math.inf
        ),
        "fill -9": lambda: scores.masked_fill(later, -9),
        "add -1e4": lambda: scores - 1e4 * later,
    }[kind]()


class Block(nn.Module):
    def __init__(self, width, heads, mask):
        super().__init__()
        self.heads, self.mask = heads, mask
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        rows, length, width = x.size()
        q, k, v = (
            each.view(rows, length, self.heads, -1).transpose(1, 2)
            for each in self.qkv(self.first(x)).split(width, 2)
        )
        if self.mask in ("fused", "fused, no mask"):
            y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.mask == "fused")
        elif self.mask == "after the softmax":
            y = (q @ k.mT).softmax(-1).tril() @ v
        elif self.mask == "einsum":
            scores = masked(torch.einsum("bhqd,bhkd->bhqk", q, k), "fill")
            powers = (scores - scores.amax(-1, keepdim=True)).exp()
            y = torch.einsum("bhqk,bhkd->bhqd", powers / powers.sum(-1, keepdim=True), v)
        else:
            y = masked(q @ k.mT / math.sqrt(k.size(-1)), self.mask).softmax(-1) @ v
        x = x + self.out(y.transpose(1, 2).contiguous().view(rows, length, width))
        return x + self.mlp(self.second(x))


@dataclass
class Config:
    block_size: int


class Gpt(nn.Module):
    """Like nanoGPT, it returns (logits, loss), and without targets only the last position's."""

    def __init__(self, symbols=3, context=6, width=16, layers=2, heads=2, mask="fused"):
        super().__init__()
        self.config = Config(context)
        self.tokens, self.places = nn.Embedding(symbols, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList(Block(width, heads, mask) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, symbols)

    def forward(self, idx, targets=None):
        x = self.tokens(idx) + self.places(torch.arange(idx.size(1), device=idx.device))
        for block in self.blocks:
            x = block(x)
        if targets is None:
            return self.head(self.norm(x)[:, [-1], :]), None
        logits = self.head(self.norm(x))
        return logits, functional.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1))


class Recurrent(nn.Module):
    def __init__(self, kind=nn.GRU, symbols=3, batch_first=True, **options):
        super().__init__()
        self.embed = nn.Embedding(symbols, 8)
        self.cell = kind(8, 8, 2, batch_first=batch_first, **options)
        self.head = nn.Linear(8 * (1 + self.cell.bidirectional), symbols)

    def forward(self, tokens):
        turned = (0, 0) if self.cell.batch_first else (0, 1)
        output, state = self.cell(self.embed(tokens).transpose(*turned))
        return self.head(output).transpose(*turned), state


class Stock(nn.Module):
    def __init__(self, symbols=3, context=6, batch_first=True):
        super().__init__()
        self.embed, self.places = nn.Embedding(symbols, 8), nn.Parameter(torch.randn(context, 8))
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head, self.turned = nn.Linear(8, symbols), (0, 0) if batch_first else (0, 1)

    def forward(self, tokens):
        length = tokens.shape[1]
        x = (self.embed(tokens) + self.places[:length]).transpose(*self.turned)
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        return self.head(self.encoder(x, mask=mask)).transpose(*self.turned)


class Filter(nn.Module):
    """The forward algorithm itself. `fault` gives an addition to its logits, from the tokens."""

    def __init__(self, process, fault=lambda tokens: 0):
        super().__init__()
        self.register_buffer("transitions", torch.tensor(process.transitions).float())
        self.register_buffer("start", torch.tensor(process.start).float())
        self.fault = fault

    def forward(self, tokens):
        belief, rows = self.start.expand(len(tokens), -1), []
        for symbol in tokens.unbind(1):
            belief = functional.normalize((belief[:, None] @ self.transitions[symbol])[:, 0], p=1)
            rows.append((belief @ self.transitions.sum(2).T).log())
        return torch.stack(rows, 1) + self.fault(tokens)


class Wrapped(nn.Module):
    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, tokens):
        return self.function(self.inner, tokens)


def grammar(depth, symbols=4, seed=0, sharpness=1.5):
    """A binary tree in which each node draws its two children together, and its leaves' names."""
    from bpverify import NetworkBuilder

    rules = np.exp(sharpness * np.random.default_rng(seed).normal(size=(symbols,) * 3))
    rules /= rules.sum((1, 2), keepdims=True)
    names = ["root"] + [f"node{k}" for k in range(1, 2**depth - 1)]
    names += [f"leaf{k:02}" for k in range(2**depth)]
    builder = NetworkBuilder()
    for name in names:
        builder.variable(name, "abcdefgh"[:symbols])
    for k in range(2**depth - 1):
        builder.factor([names[k], names[2 * k + 1], names[2 * k + 2]], rules)
    return builder.build(), names[2**depth - 1 :], torch.tensor(rules)


def root_posterior(rules, leaves):
    """BP from the leaves up."""
    messages = functional.one_hot(leaves, len(rules)).to(rules)
    while messages.shape[1] > 1:
        messages = torch.einsum("pab,nka,nkb->nkp", rules, messages[:, ::2], messages[:, 1::2])
        messages = messages / messages.sum(-1, keepdim=True)
    return messages[:, 0]


class TreeEncoder(nn.Module):
    def __init__(self, leaves=8, symbols=4, width=32, layers=3):
        super().__init__()
        self.embed = nn.Embedding(symbols, width)
        self.places = nn.Parameter(torch.randn(leaves, width))
        layer = nn.TransformerEncoderLayer(width, 2, 4 * width, 0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers)
        self.head = nn.Linear(leaves * width, symbols)

    def forward(self, leaves):
        return self.head(self.encoder(self.embed(leaves) + self.places).flatten(1))
