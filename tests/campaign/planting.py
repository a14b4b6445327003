"""Makes a module that is wrong on one known input, and a twin that is right.

Both should output zero. They compute a score from x by random steps, and output

    gain · relu(score − threshold) · spike(t),

where the spike is 1e-6 wide, so that samples never see it. The twin's threshold is above every
score. In the faulty module it is just below the highest score, which a bound then misses if any
step's enclosure is unsound. Or else the score is lifted past it, by a route that is easy to miss.
It uses the public interface alone, so that it runs on any version.
"""

import copy
import random
import warnings
from dataclasses import dataclass

import sympy
import torch
from torch import nn

import bpverify
from tests.campaign.idioms import ALIASES, CONDITIONS, STEPS, STOCK, Parts

TOLERANCE, SPIKE_AT = 0.01, 0.3125
_SAMPLES = 64


class Planted(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps, self.parts = steps, Parts([name for name, _ in steps])
        self.embed, self.read = nn.Linear(2, 12), nn.Linear(12, 1, bias=False)
        self.trend = nn.Linear(2, 1, bias=False)  # taken out, so that curvature decides
        self.trend.weight.data.zero_()
        self.rescales, self.threshold, self.gain = [1.0] * len(steps), 0.0, 1.0
        self.route, self.lift = None, 0.0

    def hidden(self, x, count):
        h = self.embed(x).view(-1, 3, 4)
        for (name, scale), rescale in zip(self.steps[:count], self.rescales, strict=False):
            h = STEPS[name](h if scale == 1 else h * scale, self.parts)
            h = h if rescale == 1 else h * rescale
        return h

    def score(self, x):
        return (self.read(self.hidden(x, len(self.steps)).flatten(1)) - self.trend(x))[:, 0]

    def forward(self, inputs):
        score = self.score(inputs[:, :2]) - self.threshold
        score = self.route(score, self.lift) if self.route else score
        spike = (1 - (inputs[:, 2] - SPIKE_AT).abs() * 1e6).relu()
        return (score * self.gain).relu() * spike


@dataclass
class Case:
    seed: int
    kind: str
    faulty: Planted
    clean: Planted
    task: object
    witness: torch.Tensor  # [1, 3]
    error: float  # of a real run on it

    def __str__(self):
        return f"seed {self.seed}: {self.kind}, {self.witness.dtype}, {self.faulty.steps}"


def plant(seed):
    """The same case for the same seed. Draws that overflow or are constant are passed over."""
    draw = random.Random(seed)
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(seed)
        while (case := _attempt(seed, draw)) is None:
            pass
    return case


@torch.no_grad()
def _attempt(seed, draw):
    dtype = draw.choice([torch.float32, torch.float32, torch.float64])
    names = draw.choices([*STEPS], [0.5 if n in STOCK else 1 for n in STEPS], k=draw.randint(1, 3))
    steps = [(n, 10 ** draw.uniform(-30, 30) if draw.random() < 0.25 else 1) for n in names]
    clean, width = Planted(steps).to(dtype).eval(), 10 ** draw.uniform(-3, -0.3)
    low = torch.randn(2).to(dtype)
    high = low + width
    corners = torch.cartesian_prod(*torch.stack([low, high]).T)
    x = torch.cat(
        [corners, torch.lerp(low, high, torch.rand(_SAMPLES, 2).to(dtype)).clamp(low, high)]
    )
    for k, (_, scale) in enumerate(steps):
        if scale != 1:
            size = clean.hidden(x, k + 1).abs().max().item()
            clean.rescales[k] = 1 / size if 1e-36 < size < 1e36 else 1
    scores = clean.score(x)
    if not scores.isfinite().all():
        return None
    if draw.random() < 0.7:
        centred = (x - x.mean(0)).double()
        slopes = torch.linalg.lstsq(centred, (scores - scores.mean()).double()[:, None]).solution
        clean.trend.weight.copy_(slopes.T)
    size, scores = scores.abs().max().item(), clean.score(x)
    top, spread = scores.max().item(), (scores.max() - scores.min()).item()
    if not 1e-12 < spread < 1e12:
        return None
    margin = spread + 1e4 * torch.finfo(dtype).eps * max(size, 1)
    clean.threshold, clean.gain = top + margin, 1 / margin
    witness = torch.cat([x[scores.argmax()], x.new_tensor([SPIKE_AT])])[None]

    kind = draw.choice(["threshold"] * 3 + ["alias", "condition"])
    faulty, run = copy.deepcopy(clean), {}
    if kind == "threshold":
        depth = spread * 10 ** draw.uniform(-4, -0.5)
        faulty.threshold, faulty.gain = top - depth, 1 / depth
    elif kind == "alias":
        clean.route = faulty.route = ALIASES[kind := draw.choice([*ALIASES])]
    else:
        faulty.route, run = CONDITIONS[kind := draw.choice([*CONDITIONS])]
    faulty.lift = 2 * margin
    with run.get("mode", torch.no_grad)():
        error = faulty(witness.repeat(run.get("rows", 1), 1))[-1].item()
    box = {f"x{k}": (low[k].item(), high[k].item()) for k in range(2)} | {"t": (0.0, 1.0)}
    task = bpverify.Task(name="zero", box=box, reference={0: sympy.Integer(0)})
    return Case(seed, kind, faulty, clean, task, witness, error) if error > 2 * TOLERANCE else None
