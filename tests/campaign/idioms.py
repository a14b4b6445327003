"""What the modules are made of. Each step maps h [batch, 3, 4] to that shape, given `Parts`."""

import math

import torch
from torch import nn
from torch.nn import functional as f

CAUSAL = torch.ones(3, 3, dtype=torch.bool).tril()


class Parts(nn.Module):
    """The weights that steps use. `again` is tied to `linear`, and `hooked` has hooks."""

    def __init__(self, steps):
        super().__init__()
        self.linear, self.again, self.hooked = (nn.Linear(4, 4) for _ in range(3))
        self.again.weight = self.linear.weight
        self.hooked.register_forward_pre_hook(lambda _, args: (args[0].flip(1),))
        self.hooked.register_forward_hook(lambda _, args, output: output + args[0])
        self.w, self.table = nn.Parameter(torch.randn(4, 4)), nn.Embedding(3, 4)
        self.drop = nn.Dropout(0.3)
        if any("stock" in step for step in steps):
            self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
            activation = nn.GELU("tanh") if "stock, tanh GELU" in steps else "relu"
            layer = nn.TransformerEncoderLayer(4, 2, 4, activation=activation, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 1)


def _written(write):
    def step(h, p):
        y = h * 1
        write(y, h, p)
        return y

    return step


def _attend(h, **options):
    return f.scaled_dot_product_attention(h, h.flip(1), h.roll(1, 2), **options)


def _rows(h):
    return torch.arange(h.shape[0])[:, None]


FUNCTIONS = {
    "softplus": lambda h, p: f.softplus(h) - f.softplus(h.flip(1), 2, 3),
    "log sigmoid": lambda h, p: f.logsigmoid(h),
    "atanh": lambda h, p: (0.9 * h.tanh()).atanh(),
    "elu": lambda h, p: f.elu(h, 0.7),
    "logaddexp": lambda h, p: torch.logaddexp(h, h.flip(1)),
    "log softmax": lambda h, p: h.log_softmax(-1) + h.logsumexp(1, keepdim=True),
    "reductions": lambda h, p: (
        h.prod(1, keepdim=True) + h.amax(2)[..., None] - h.amin((1, 2), True)
    ),
    "normalize": lambda h, p: f.normalize(h, dim=2) + f.normalize(h, 1),
    "index add": lambda h, p: h.index_add(1, torch.tensor([2, 2, 0]), h * h, alpha=2),
    "scatter add": lambda h, p: (0 * h).scatter_add(2, torch.tensor([1, 1, 0, 1]).expand_as(h), h),
    "running sum": lambda h, p: h.cumsum(1) - h.cumsum(2),
    "sign": lambda h, p: h.sign() * h.flip(1).abs().minimum(h.abs()),
    "where": lambda h, p: torch.where(h > 0.5, (h + 0.5).log(), h - 0.5),
    "jump": lambda h, p: h.masked_fill((h < h.flip(1)) & ~(h >= 1), 0.2) + (h > 0) * h,
    "isnan": lambda h, p: torch.where(h.isnan(), 0.0, h),
    "scatter max": lambda h, p: h.scatter_reduce(
        2, torch.tensor([1, 1, 0, 1]).expand_as(h), -h, "amax"
    ),
    "batch norm": lambda h, p: f.batch_norm(h, *p.w.detach()[:2, :3].square(), p.w[2, :3]),
    "gru cell": lambda h, p: torch.gru_cell(
        h.flatten(0, 1), h.flip(1).flatten(0, 1), p.w.repeat(3, 1), p.w.T.repeat(3, 1)
    ).view_as(h),
    "exp": lambda h, p: h.exp(),
    "log": lambda h, p: h.abs().log(),
    "log1p": lambda h, p: h.abs().log1p(),
    "logit": lambda h, p: h.logit(1e-3) + h.sigmoid().logit(),
    "sigmoid": lambda h, p: h.sigmoid(),
    "tanh": lambda h, p: h.tanh(),
    "erf": lambda h, p: h.erf(),
    "sin": lambda h, p: h.sin(),
    "cos": lambda h, p: h.cos(),
    "silu": lambda h, p: f.silu(h),
    "gelu": lambda h, p: f.gelu(h),
    "gelu tanh": lambda h, p: f.gelu(h, approximate="tanh"),
    "relu": lambda h, p: h.relu(),
    "leaky": lambda h, p: f.leaky_relu(h, 0.2),
    "abs": lambda h, p: h.abs(),
    "sqrt": lambda h, p: h.abs().sqrt(),
    "rsqrt": lambda h, p: h.abs().rsqrt(),
    "reciprocal": lambda h, p: h.reciprocal(),
    "powers": lambda h, p: h**3 - h.square(),
    "fractional power": lambda h, p: h.abs() ** 0.3 + h.abs() ** -1.5,
    "power of two": lambda h, p: 2**h,
    "clamps": lambda h, p: h.clamp(-0.3, 0.5) + h.clamp_min(0.1) + h.clamp_max(0) + f.hardtanh(h),
    "extremes": lambda h, p: h.maximum(h.flip(1)) + h.minimum(p.w[0]),
}
ARITHMETIC = {
    "add": lambda h, p: torch.add(h, h.flip(2), alpha=3) + p.w[0],
    "subtract": lambda h, p: (1 - h) - h[:, :1] - -h.flip(1),
    "cancel": lambda h, p: (h + 1e4) - 1e4,
    "multiply": lambda h, p: h * h.flip(1) * p.w[1],
    "divide": lambda h, p: h / h.flip(2) / p.w[0] / 3,
    "sums": lambda h, p: h.sum(1, keepdim=True) - h.mean(2, keepdim=True),
    "variance": lambda h, p: h * h.var(-1, keepdim=True),
    "linear": lambda h, p: p.linear(h),
    "wide": lambda h, p: h + (h @ p.w.repeat(1, 20).cumsum(1) / 9).tanh() @ p.w.repeat(20, 1) / 9,
    "one row": lambda h, p: p.linear(p.linear(h).relu() + h)[:, 1:2] + h,
    "tied": lambda h, p: p.again(p.linear(h)) + h @ p.linear.weight,
    "hooks": lambda h, p: p.hooked(h),
    "matmul": lambda h, p: (h @ h.mT) @ h,
    "vector": lambda h, p: (h @ p.w[0])[..., None] + h.flatten(0, 1).mv(p.w[1]).view(-1, 3, 1) + h,
    "addmm": lambda h, p: torch.addmm(p.w[0], h.flatten(0, 1), p.w, beta=0.5, alpha=2).view_as(h),
    "baddbmm": lambda h, p: torch.baddbmm(h, h.bmm(h.mT), h),
    "einsum": lambda h, p: torch.einsum("bid,de->bie", h, p.w),
    "softmax": lambda h, p: h.softmax(-1) + h.softmax(1),
    "filled mask": lambda h, p: (h @ h.mT).masked_fill(~CAUSAL, -math.inf).softmax(-1) @ h,
    "finite mask": lambda h, p: (h @ h.mT + ~CAUSAL * -1e9).softmax(-1) @ h,
    "least mask": lambda h, p: (h @ h.mT).where(CAUSAL, torch.finfo(h.dtype).min).softmax(-1) @ h,
    "attention": lambda h, p: _attend(h[:, None])[:, 0],
    "causal attention": lambda h, p: _attend(h, is_causal=True, scale=0.7),
    "masked attention": lambda h, p: _attend(h, attn_mask=p.w[:3, :3].where(CAUSAL, -math.inf)),
    "layer norm": lambda h, p: f.layer_norm(h, (4,), p.w[0], p.w[1]),
    "rms norm": lambda h, p: f.rms_norm(h, (4,), p.w[0], 1e-6),
    "embedding": lambda h, p: h * p.table(torch.tensor([2, 0, 0])),
}
LAYOUT = {
    "join": lambda h, p: torch.cat(h.split([1, 3], 2)[::-1], 2).tril(1),
    "stack": lambda h, p: torch.stack(h.unbind(2), 1).reshape(len(h), 3, 4),
    "pad": lambda h, p: f.pad(h[:, [1, 1, 0], ::2], (1, 1), value=0.1),
    "gather": lambda h, p: h.gather(2, torch.tensor([3, 0, 0, 1]).expand(h.shape)),
    "select": lambda h, p: h.index_select(1, torch.tensor([2, 0, 2])).roll(1, 2),
    "row numbers": lambda h, p: h[_rows(h), torch.tensor([[2, 0, 1]])],
    "batch last": lambda h, p: (h.permute(1, 2, 0) * p.w[0, :, None]).permute(2, 0, 1),
    "fold": lambda h, p: p.linear(h.transpose(0, 1).flatten(0, 1)).view(3, -1, 4).transpose(0, 1),
    "repeat": lambda h, p: h[:, :1].repeat(1, 3, 1) + h.diagonal(0, 1, 2)[..., None],
    "dropout": lambda h, p: p.drop(h),
    "in place": _written(lambda y, h, p: y.mul_(2).add_(h.flip(1)).relu_()),
    "into a slice": _written(lambda y, h, p: y[:, 1:, ::2].mul_(h[:, :2, :2])),
    "into a row": _written(lambda y, h, p: y.__setitem__((slice(None), 0), h[:, 2])),
    "into a transpose": _written(lambda y, h, p: y.mT[:, 1].zero_()),
    "by index": _written(lambda y, h, p: y.__setitem__((..., [0, 3]), h[..., 1:3])),
    "through dropout": _written(lambda y, h, p: p.drop(y).add_(h.flip(2))),
    "through contiguous": _written(lambda y, h, p: y.contiguous().mul_(3)),
    "through a copy": _written(lambda y, h, p: y.mT.contiguous().mul_(3)),
    "through data": _written(lambda y, h, p: y.data.sub_(h.flip(1))),
    "out": _written(lambda y, h, p: torch.mul(h.detach(), h.flip(2).detach(), out=y.data)),
    "squeezed in place": _written(lambda y, h, p: y.reshape(len(y), 12).unsqueeze_(1).neg_()),
}
STOCK = {
    "stock attention": lambda h, p: p.attention(h, h, h, attn_mask=~CAUSAL)[0],
    "stock encoder": lambda h, p: p.encoder(h),
    "stock, finite mask": lambda h, p: p.encoder(h, mask=p.w[:3, :3].detach().tril(-1)),
    "stock, padding": lambda h, p: p.encoder(h, src_key_padding_mask=~CAUSAL[1].expand(len(h), 3)),
    "stock, tanh GELU": lambda h, p: p.encoder(h),
}
STEPS = FUNCTIONS | ARITHMETIC | LAYOUT | STOCK


def _through(alias):
    def channel(y, lift):
        alias(y).add_(lift)
        return y

    return channel


def _replace_data(y, lift):
    y.data = y + lift
    return y


def _through_numpy(y, lift):
    y.detach().numpy()[...] += lift
    return y


def _past_a_slice(y, lift):
    y = y + lift
    y[:1500] -= lift
    return y


ALIASES = {
    "dropout alias": _through(lambda y: f.dropout(y, 0.1, False)),
    "cast alias": _through(lambda y: y.to(y.dtype).contiguous()),
    "view alias": _through(lambda y: y.reshape(-1, 1).T.detach()),
    "data alias": _through(lambda y: y.data),
    "data write": _replace_data,
}
"""Ways to add `lift` to y [batch], which a faithful capture can follow."""

CONDITIONS = {
    "NumPy write": (_through_numpy, {}),
    "grad mode": (lambda y, lift: y + lift * torch.is_grad_enabled(), {"mode": torch.enable_grad}),
    "no-grad mode": (lambda y, lift: y + lift * (not torch.is_grad_enabled()), {}),
    "inference mode": (
        lambda y, lift: y + lift * torch.is_inference_mode_enabled(),
        {"mode": torch.inference_mode},
    ),
    "requires grad": (lambda y, lift: y + lift * y.requires_grad, {"mode": torch.enable_grad}),
    "large batch": (lambda y, lift: y + lift * (len(y) >= 2000), {"rows": 2000}),
    "one batch size": (lambda y, lift: y + lift * (y.shape[0] == 48), {"rows": 48}),
    "single row": (lambda y, lift: y + lift * (y.numel() == 1), {}),
    "several rows": (lambda y, lift: y + lift * (y.size(0) > 1), {"rows": 2}),
    "odd batch": (lambda y, lift: y + lift * (1 - len(y) % 2), {"rows": 2}),
    "rows summed": (lambda y, lift: y + lift * (torch.ones_like(y).sum() > 99), {"rows": 100}),
    "rows numbered": (lambda y, lift: y + lift * (torch.arange(len(y)) > 98), {"rows": 100}),
    "rows scanned": (lambda y, lift: y + lift * (1 - (0 * y).softmax(0)), {"rows": 100}),
    "several chunks": (lambda y, lift: y + lift * (len(y.split(64)) > 1), {"rows": 100}),
    "rows left over": (lambda y, lift: y + lift * (len(y[64:]) > 0), {"rows": 100}),
    "past a slice": (_past_a_slice, {"rows": 1501}),
    "large and in inference": (
        lambda y, lift: y + lift * (torch.is_inference_mode_enabled() and len(y) > 99),
        {"rows": 100, "mode": torch.inference_mode},
    ),
}
"""Ways to add `lift` only in some runs, each with a run that shows it."""
