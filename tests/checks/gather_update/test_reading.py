"""A user's own layer is read from its graph: the right function, or none."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as f

import bpverify
from bpverify.bridge.specification import shipped_specification
from bpverify.checks.gather_update.affine import UnlikeError
from bpverify.checks.gather_update.reading import read_layer
from bpverify.core.deadline import Deadline
from bpverify.models.tasks.builtin import gather_update
from bpverify.models.tasks.task_model import TaskModel
from tests.modules import StockLayer

TOKENS, WIDTH = 5, 12

ATTENTIONS = {
    "written out": lambda q, k, v: (q @ k.mT / 3).softmax(-1) @ v,
    "fused": f.scaled_dot_product_attention,
    "einsum": lambda q, k, v: torch.einsum(
        "bhji,bhjd->bhid", torch.einsum("bhid,bhjd->bhji", q * 0.2, k).softmax(2), v
    ),
    "a head at a time": lambda q, k, v: torch.stack(
        [torch.bmm(torch.bmm(q[:, h], k[:, h].mT).softmax(-1), v[:, h]) for h in (1, 0)], 1
    ),
}
LOG_ODDS = {
    "logit": lambda u: u.logit(1e-4),
    "no clamp": torch.logit,
    "ratio": lambda u: (u / (1 - u)).log(),
    "difference": lambda u: (c := u.clamp(1e-6, 1 - 1e-6)).log() - (1 - c).log(),
    "log1p": lambda u: (c := u.clamp(1e-3, 0.999)).log() - torch.log1p(-c),
    "complement first": lambda u: -((1 - u).log() - u.log()),
}


class Own(nn.Module):
    def __init__(self, attention="fused", log_odds="logit", change=lambda x, pointers: x):
        super().__init__()
        torch.manual_seed(0)
        self.belief, self.position = nn.Linear(1, WIDTH), nn.Embedding(TOKENS, WIDTH)
        self.first, self.second = nn.Parameter(torch.randn(TOKENS, WIDTH)), nn.Linear(TOKENS, WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.read, self.weight = nn.Linear(WIDTH, 2), nn.Parameter(torch.tensor([0.9, -1.2]))
        self.attend = ATTENTIONS.get(attention, attention)
        self.log_odds, self.change = LOG_ODDS.get(log_odds, log_odds), change

    def forward(self, beliefs, pointers):
        x = self.belief(beliefs[..., None]) + self.position(torch.arange(TOKENS))
        x = x + self.first[pointers[..., 0]]
        x = x + self.second(f.one_hot(pointers[..., 1], TOKENS).to(x.dtype))
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(self.attend(q, k, v).transpose(1, 2).flatten(2))
        slots = 0.5 + self.read(self.change(x, pointers)) / 40
        return ((self.log_odds(slots) * self.weight).sum(-1) + 0.1).sigmoid()


def read(module):
    task = gather_update(TOKENS, shipped_specification())
    return read_layer(TaskModel(module.eval(), task), TOKENS, Deadline())


def from_tables(tables, beliefs, pointers):
    position = torch.eye(TOKENS).expand(len(beliefs), -1, -1)
    x = torch.cat([beliefs[..., None], position, f.one_hot(pointers, TOKENS).flatten(2)], -1)
    shares = torch.einsum("biq,qhf,bjf->bhij", x, tables.score, x).softmax(-1)
    slots = torch.einsum("bhij,shf,bjf->bis", shares, tables.value, x) + x @ tables.direct.T
    return ((slots + tables.read_bias).logit() @ tables.weight + tables.bias).sigmoid()


@pytest.mark.parametrize(
    ("attention", "log_odds"),
    [*((each, "logit") for each in ATTENTIONS), *(("fused", each) for each in [*LOG_ODDS][1:])],
)
@torch.no_grad()
def test_the_tables_compute_what_the_module_does(attention, log_odds):
    module = Own(attention, log_odds)
    reading = read(module)
    beliefs, pointers = torch.rand(64, TOKENS).double(), torch.randint(TOKENS, (64, TOKENS, 2))
    expected = module.double()(beliefs, pointers)
    torch.testing.assert_close(
        from_tables(reading.tables, beliefs, pointers), expected, atol=1e-12, rtol=0
    )
    assert 0 < reading.rounding.fixed.max() < 1e-4


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"change": lambda x, p: x.relu()}, "relu"),
        ({"change": lambda x, p: x + 1e-9 * x.roll(1, 1)}, "mixes tokens"),
        ({"change": lambda x, p: x.flip(1)}, "order"),
        ({"change": lambda x, p: x * torch.linspace(1, 1.001, TOKENS)[:, None]}, "slots"),
        ({"change": lambda x, p: x + 1e-9 * x.gather(1, p[..., :1].expand_as(x))}, "gathers"),
        ({"change": lambda x, p: x + (p[..., :1] == 3)}, "aten.eq"),
        ({"change": lambda x, p: x + 1e-9 * (x @ x.mT).softmax(-1) @ x}, "more than"),
        ({"attention": lambda *x: f.scaled_dot_product_attention(*x, is_causal=True)}, "mask"),
        ({"attention": lambda q, k, v: (q @ k.mT).softmax(-1).flip(-1) @ v}, "shuffles"),
        ({"attention": lambda q, k, v: (q @ k.mT).softmax(-1) @ v.flip(2)}, "order"),
        ({"attention": lambda q, k, v: (q @ k.mT).softmax(-2) @ v}, "one query"),
        (
            {"attention": lambda q, k, v: (q @ k.mT)[..., 1:].softmax(-1) @ v[:, :, 1:]},
            "each token",
        ),
        ({"log_odds": lambda u: u.log() - 0.999 * (1 - u).log()}, "add log-odds"),
        ({"log_odds": lambda u: u.log() - (1.001 - u).log()}, "more than two"),
        ({"log_odds": lambda u: 31 * (u + 64 - 64).logit() - 30 * u.logit()}, "from itself"),
        ({"log_odds": lambda u: u.clamp(1e-3, 0.9).logit()}, "clamp"),
        ({"log_odds": lambda u: u.clamp(0.2, 0.8).log() - (1 - u).log()}, "clamped alike"),
    ],
)
def test_a_graph_that_does_anything_else_is_not_read(options, why):
    with pytest.raises(UnlikeError, match=why):
        read(Own(**options))


def test_the_graphs_own_rounding_is_counted():
    """In exact arithmetic the detour changes nothing. In float32 it costs half the digits."""

    class Detour(StockLayer):
        def forward(self, beliefs, pointers):
            return super().forward((beliefs + 2.0**11) - 2.0**11, pointers)

    result = bpverify.verify(Detour(4), parts=StockLayer.PARTS, tolerance=0.1)
    assert result.verdict == "certified"
    assert 4e-4 < result.error.lower <= result.error.upper < math.inf


@pytest.mark.parametrize("tokens", [5, 16])
def test_multihead_attention_is_certified_at_any_size(tokens):
    result = bpverify.verify(StockLayer(tokens), parts=StockLayer.PARTS, tolerance=1e-3)
    assert (result.verdict, result.weights.match) == ("certified", True)
