"""Models that pass messages, in the many ways that researchers write them, and their networks."""

import itertools
import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import bpverify


def pairwise(edges, states=2, seed=0, least=0.3, priors=False, same=False):
    """A network with a random table on each edge."""
    random, builder = np.random.default_rng(seed), bpverify.NetworkBuilder()
    count = 1 + max(map(max, edges))
    for v in range(count):
        builder.variable(f"v{v}", "abcd"[:states])
    tables = random.uniform(least, 1, (len(edges), states, states)) * (1 + np.eye(states))
    for k, (a, b) in enumerate(edges):
        builder.factor([f"v{a}", f"v{b}"], tables[0 if same else k])
    for v in range(count * priors):
        builder.factor([f"v{v}"], random.uniform(0.3, 1, states))
    return builder.build()


def chain(count):
    return [(v, v + 1) for v in range(count - 1)]


def tree(count):
    return [((v - 1) // 2, v) for v in range(1, count)]


def grid(side):
    places = itertools.product(range(side), range(side - 1))
    return [
        e
        for r, c in places
        for e in ((r * side + c, r * side + c + 1), (c * side + r, (c + 1) * side + r))
    ]


class Wired(nn.Module):
    """Holds a network's directed edges, their log tables [edge, sender, receiver], and priors."""

    def __init__(self, network, rounds):
        super().__init__()
        pairs = [each for each in network.factors if len(each.scope) == 2]
        ends, logs = (
            torch.tensor([f.scope for f in pairs]),
            torch.tensor(np.log([f.table for f in pairs])),
        )
        priors = torch.zeros(len(network.sizes), network.sizes[0])
        for each in network.factors:
            priors[each.scope[0]] += torch.tensor(each.table).log() if len(each.scope) == 1 else 0
        self.rounds, self.states = rounds, network.sizes[0]
        self.source, self.target = torch.cat([ends, ends.flip(1)]).T
        self.reverse = torch.arange(2 * len(ends)).roll(len(ends))
        self.register_buffer("logs", torch.cat([logs, logs.mT]).float())
        self.register_buffer("priors", priors)


class LogOdds(Wired):
    """Binary BP. A message is scale·λ + offset. `fault` may change the messages of each round."""

    def __init__(self, network, rounds, wiring="index_add", scale=1.0, offset=0.0, fault=None):
        super().__init__(network, rounds)
        self.wiring, self.scale, self.offset, self.fault = wiring, scale, offset, fault

    def summed(self, evidence, messages):
        index, into = (
            self.target.expand(messages.shape),
            self.target == torch.arange(len(self.priors))[:, None],
        )
        if (
            self.wiring == "attention"
        ):  # equal scores over the edges that arrive, times their number
            scores = (
                (0 * messages[:, None, :1]).expand(-1, *into.shape).masked_fill(~into, -math.inf)
            )
            return evidence + (scores.softmax(-1) @ messages[..., None])[..., 0] * into.sum(1)
        return {
            "index_add": lambda: evidence.index_add(1, self.target, messages),
            "scatter_add": lambda: (
                evidence + torch.zeros_like(evidence).scatter_add_(1, index, messages)
            ),
            "scatter_reduce": lambda: evidence.scatter_reduce(1, index, messages, "sum"),
            "adjacency": lambda: evidence + messages @ into.T.to(messages),
        }[self.wiring]()

    def rule(self, cavity):
        (f00, f01), (f10, f11) = self.logs.permute(1, 2, 0)
        return (
            f01
            - f00
            + functional.softplus(cavity + (f11 - f01))
            - functional.softplus(cavity + (f10 - f00))
        )

    def forward(self, likelihoods):
        logs = likelihoods.view(len(likelihoods), -1, 2).log() + self.priors
        evidence = logs[..., 1] - logs[..., 0]
        plain = evidence.new_zeros(len(evidence), len(self.source))
        for round_ in range(self.rounds):
            cavity = self.summed(evidence, plain)[:, self.source] - plain[:, self.reverse]
            messages = self.scale * self.rule(cavity) + self.offset
            messages = self.fault(messages, cavity, evidence, round_) if self.fault else messages
            plain = (messages - self.offset) / self.scale
        odds = self.summed(evidence, plain)
        return torch.stack([-odds, odds], -1).sigmoid().flatten(1)


class LogVectors(Wired):
    """BP for any number of states, in log-probabilities."""

    def forward(self, likelihoods):
        evidence = likelihoods.unflatten(1, (-1, self.states)).log() + self.priors
        messages = evidence.new_zeros(len(evidence), len(self.source), self.states)
        for _ in range(self.rounds):
            cavity = (
                evidence.index_add(1, self.target, messages)[:, self.source]
                - messages[:, self.reverse]
            )
            messages = (cavity[..., None] + self.logs).logsumexp(2).log_softmax(-1)
        return evidence.index_add(1, self.target, messages).softmax(-1).flatten(1)


class Sweeps(Wired):
    """Forward-backward on a chain, in probabilities."""

    def forward(self, likelihoods):
        local, steps = likelihoods.unflatten(1, (-1, self.states)).unbind(1), self.logs.exp()
        count = len(local) - 1
        before, after = [torch.ones_like(local[0])], [torch.ones_like(local[0])]
        for k in range(count):
            for sent, at, step in ((before, k, k), (after, count - k, 2 * count - 1 - k)):
                message = (sent[-1] * local[at]) @ steps[step]
                sent.append(message / message.sum(1, keepdim=True))
        joint = torch.stack(before, 1) * torch.stack(local, 1) * torch.stack(after[::-1], 1)
        return functional.normalize(joint, p=1, dim=2).flatten(1)


class Learned(LogOdds):
    """A small network, fitted to the rule of a network whose edges all have one symmetric table."""

    def __init__(self, network, rounds, steps=400):
        super().__init__(network, rounds)
        self.message = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
        x = torch.linspace(-6, 6, 200)[:, None]
        wanted = super().rule(x.expand(-1, len(self.source)))[:, :1]
        optimiser = torch.optim.LBFGS(
            self.message.parameters(), max_iter=steps, line_search_fn="strong_wolfe"
        )

        def loss():
            optimiser.zero_grad()
            (value := 1e4 * (self.message(x) - wanted).square().mean()).backward()
            return value

        with torch.enable_grad():
            optimiser.step(loss)

    def rule(self, cavity):
        return self.message(cavity[..., None])[..., 0]


def symmetric(edges, same=0.7):
    builder = bpverify.NetworkBuilder()
    for v in range(1 + max(map(max, edges))):
        builder.variable(f"v{v}", "ab")
    for a, b in edges:
        builder.factor([f"v{a}", f"v{b}"], [[same, 1 - same], [1 - same, same]])
    return builder.build()
