"""Faults planted in models that pass messages, each with an input that shows it."""

import random

import torch

import bpverify
from tests.passing import LogOdds, pairwise

TOLERANCE = 0.01
KINDS = ("miswired edge", "spike in a message", "message out of range", "side channel")


def _spike(x, at):
    return (1 - (x - at).abs() * 1e4).relu()


@torch.no_grad()
def plant_in_messages(seed):
    """A kind of fault, the faulty model, its clean twin, their task, and the error at one input."""
    draw = random.Random(seed)
    while True:
        count = draw.randint(5, 7)
        edges = [(draw.randrange(max(v - 2, 0), v), v) for v in range(1, count)]
        network = pairwise(edges, seed=draw.randrange(10**6), priors=draw.random() < 0.5)
        wiring = draw.choice(["index_add", "scatter_add", "scatter_reduce", "adjacency"])
        code = draw.choice([(1.0, 0.0), (-1.0, 0.0), (draw.uniform(-4, 4), draw.uniform(-1, 1))])
        clean, faulty = (LogOdds(network, count - 1, wiring, *code) for _ in range(2))
        task, kind = bpverify.network_task(network), KINDS[seed % len(KINDS)]
        at = torch.tensor([[draw.uniform(0.05, 0.95) for _ in range(count)]], dtype=torch.float64)
        if kind == "message out of range":  # past all that samples reach, as evidence piles up
            at = torch.full_like(at, 0.95)
        _break(faulty, kind, task.encode(at.float()), draw)
        error = (faulty(task.encode(at.float())) - task.expected(at, None)).abs().max().item()
        if error > 1.5 * TOLERANCE:
            return kind, faulty, clean, task, error


def _break(model, kind, likelihoods, draw):
    edges, last = len(model.source), model.rounds - 1
    edge, seen = draw.randrange(edges), {}
    if kind == "miswired edge":
        name = draw.choice(["source", "target", "reverse"])
        wires = getattr(model, name).clone()
        wires[edge] = (wires[edge] + 1) % (wires.max() + 1)
        setattr(model, name, wires)
        return
    model.fault = lambda messages, *rest: seen.update(last=rest) or messages
    model(likelihoods)
    cavity, evidence, _ = seen["last"]
    chosen, far = model.scale * (torch.arange(edges) == edge), draw.randrange(evidence.shape[1])
    change = {
        "spike in a message": lambda x, e: _spike(x, cavity[0, edge].item()),
        "message out of range": lambda x, e: (1e3 * (x - cavity[0, edge].item() + 2e-3)).relu(),
        "side channel": lambda x, e: _spike(e[:, far, None], evidence[0, far].item()),
    }[kind]
    model.fault = lambda m, x, e, round_: m + chosen * change(x, e) if round_ == last else m
