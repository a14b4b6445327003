"""Modules as users write them."""

import torch
from torch import nn
from torch.nn import functional

import bpverify


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def pooled(beliefs):
    return beliefs.logit().sum(-1).sigmoid()


class Block(nn.Module):
    """Post-norm attention and a GELU FFN, written out."""

    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first, self.second, self.drop = nn.LayerNorm(width), nn.LayerNorm(width), nn.Dropout(0)

    def forward(self, x):
        q, k, v = (each.unflatten(-1, (2, -1)) for each in self.qkv(x).chunk(3, -1))
        weights = (torch.einsum("bihd,bjhd->bhij", q, k) / q.shape[-1] ** 0.5).softmax(-1)
        x = self.first(x + self.out(torch.einsum("bhij,bjhd->bihd", weights, v).flatten(2)))
        return self.second(x + self.drop(self.down(functional.gelu(self.up(x)))))


class HandWritten(nn.Module):
    """A model for the two-variable task."""

    def __init__(self, width=32):
        super().__init__()
        self.embed, self.head = nn.Linear(8, width), nn.Linear(width, 1)
        self.blocks = nn.ModuleList([Block(width), Block(width)])

    def forward(self, x):
        x = self.embed(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x).squeeze(-1).sigmoid()


class Pool(nn.Module):
    """updateBelief with a learned weight, and optionally a spike 1e-4 wide."""

    def __init__(self, weight=1.001, spike=0.0):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([weight, 1.0]))
        self.spike, self.drop = nn.Parameter(torch.tensor(spike)), nn.Dropout(0.5)

    def forward(self, beliefs):
        distance = (beliefs - beliefs.new_tensor([0.3137, 0.7211])).abs().sum(-1)
        pooled = (self.drop(beliefs.logit()) @ self.weight).sigmoid()
        return pooled + self.spike * (1 - distance / 5e-5).relu()


class StockLayer(nn.Module):
    """A gather-update layer on nn.MultiheadAttention, holding the proven weights."""

    PARTS = {  # noqa: RUF012
        "belief": "belief",
        "position": "position",
        "pointer0": "pointers.0",
        "pointer1": "pointers.1",
        "attention": "mix",
        "read": "read",
        "ffn": "pool",
    }

    def __init__(self, tokens=2):
        super().__init__()
        self.belief, self.position = nn.Linear(1, 16), nn.Embedding(tokens, 16)
        self.pointers = nn.ModuleList([nn.Embedding(tokens, 16) for _ in range(2)])
        self.mix = nn.MultiheadAttention(16, 2, batch_first=True)
        self.read, self.pool = nn.Linear(16, 2), nn.Linear(2, 1)
        proven = bpverify.construct(tokens, sharpness=14).module.state_dict()
        query, key = (
            functional.pad(proven[f"attn.{n}"], (0, 0, 0, 8))[:, :8] for n in ("query", "key")
        )
        weights = {
            "belief.weight": proven["embed.belief"][:, None],
            "position.weight": proven["embed.position"],
            "pointers.0.weight": proven["embed.pointer"][0],
            "pointers.1.weight": proven["embed.pointer"][1],
            "mix.in_proj_weight": torch.cat([*query * 8**0.5, *key, torch.eye(8).repeat(2, 1)]),
            "mix.out_proj.weight": torch.cat([*proven["attn.value"]], 1),
            "read.weight": proven["ffn.read"],
            "read.bias": proven["ffn.read_bias"],
            "pool.weight": proven["ffn.weight"][None],
        }
        for name, parameter in self.named_parameters():
            parameter.data.zero_()
            if name in weights:
                parameter.data[tuple(map(slice, weights[name].shape))] = weights[name]
        # Biases that cancel: a shift of every token, which the output bias takes out again.
        self.belief.bias.data[15], self.read.weight.data[:, 15] = 0.5, 1.0
        self.mix.out_proj.bias.data[15] = -0.5

    def forward(self, beliefs, pointers):
        x = self.belief(beliefs[..., None]) + self.position.weight
        x = x + self.pointers[0](pointers[..., 0]) + self.pointers[1](pointers[..., 1])
        slots = self.read(x + self.mix(x, x, x, need_weights=False)[0])
        return self.pool(slots.logit(1e-6))[..., 0].sigmoid()
