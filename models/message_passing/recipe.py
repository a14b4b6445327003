"""Trains the looped transformer on small random trees, from their exact posteriors alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from bpverify.core.progress import stage
from bpverify.models.message_passing.edges import PORTS, EdgeTokens
from bpverify.models.message_passing.looped import LoopedTransformer
from bpverify.models.networks.network import Factor, Network
from bpverify.models.networks.transformer import compile_network
from bpverify.models.tasks.likelihoods import BELIEF

STEPS, MOST_VARIABLES, ENTRIES = 120, 16, (0.3, 1.0)

EVIDENCE_REACH = float(np.log(BELIEF[1] / BELIEF[0] * ENTRIES[1] / ENTRIES[0]))
"""The log-odds that a likelihood and a table on one variable can give together."""

_LESSONS = ((0.7, 5, 100), (0.1, MOST_VARIABLES, 40))
"""A share of the steps, the size of the largest tree, and the number of trees."""

_REVIEWS, _REVIEW_SHARE, _REVIEWED_TREES = 2, 0.1, 100
_DECAY, _NUDGE, _TRIES = 1e-9, 1e-7, 12


@dataclass(frozen=True, slots=True)
class Example:
    """Tables over pairs, and each variable's evidence in log-odds."""

    factors: Sequence[Factor]
    evidence: Tensor


Critic = Callable[[LoopedTransformer, Sequence[Example]], list[Example]]
"""Given a model and some trees, the trees and evidence on which the model is worst."""


def random_pairs(variables: int, draw: np.random.Generator) -> list[Factor]:
    """A tree in which each variable joins an earlier one that has a port free."""
    free, factors = [0] * PORTS, []
    for v in range(1, variables):
        parent = free.pop(draw.integers(len(free)))
        factors.append(Factor((parent, v), draw.uniform(*ENTRIES, (2, 2))))
        free += [v] * (PORTS - 1)
    return [factors[k] for k in draw.permutation(len(factors))]


def binary_network(variables: int, factors: Sequence[Factor]) -> Network:
    """Those tables, on variables named as a UAI file names them."""
    states: dict[str, tuple[str, ...]] = dict.fromkeys(map(str, range(variables)), ("0", "1"))
    return Network(states, (2,) * variables, tuple(factors), normalised=False)


def random_tree(variables: int, seed: int = 0) -> Network:
    """A network of the kind that training draws, with a table on each variable too."""
    draw = np.random.default_rng(seed)
    priors = [Factor((v,), draw.uniform(*ENTRIES, 2)) for v in range(variables)]
    return binary_network(variables, [*random_pairs(variables, draw), *priors])


def random_examples(count: int, most: int, draw: np.random.Generator) -> list[Example]:
    """Trees of up to `most` variables, with evidence that is uniform in log-odds."""
    reach = EVIDENCE_REACH
    return [
        Example(random_pairs(size, draw), torch.from_numpy(draw.uniform(-reach, reach, size)))
        for size in draw.integers(2, most + 1, count).tolist()
    ]


class Forest:
    """Examples side by side, as one network."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.evidence = torch.cat([each.evidence for each in examples])[None]
        self.sizes = [len(each.evidence) for each in examples]
        factors = [
            Factor(tuple(first + v for v in factor.scope), factor.table)
            for each, first in zip(examples, np.cumsum([0, *self.sizes]).tolist(), strict=False)
            for factor in each.factors
        ]
        self.network = binary_network(sum(self.sizes), factors)
        self.tokens = EdgeTokens([*self.network.states], factors)
        self.rounds = self.tokens.depth or 0

    def exact(self) -> Tensor:
        """[1, variable]: the posteriors, by the junction tree."""
        likelihoods = torch.stack([-self.evidence, self.evidence], 2).sigmoid().flatten(1)
        beliefs: Tensor = compile_network(self.network)(likelihoods).beliefs
        return beliefs[:, 1::2]


@torch.no_grad()
def teach(model: LoopedTransformer, steps: int, critic: Critic, draw: np.random.Generator) -> int:
    """Fit tiny trees, then larger ones, then the critic's too. Returns how many it gave."""
    model.double()
    with stage("Training the looped transformer") as advance:
        for share, most, count in _LESSONS:
            examples = random_examples(count, most, draw)
            loss = _descend(model, Forest(examples), round(share * steps))
            advance(share, f"loss {loss:.1e}")
        own = len(examples)
        for _ in range(_REVIEWS):
            examples += critic(model, random_examples(_REVIEWED_TREES, MOST_VARIABLES, draw))
            _descend(model, Forest(examples), round(_REVIEW_SHARE * steps))
    model.float().eval()
    return len(examples) - own


def _descend(model: LoopedTransformer, forest: Forest, steps: int) -> float:
    """Levenberg and Marquardt's method on the errors in log-odds. Returns their mean square.

    With under a hundred weights, the whole Jacobian is cheap, by differences in float64.
    """
    target, shapes = forest.exact().logit(), {n: p.shape for n, p in model.named_parameters()}

    def residuals(weights: Tensor) -> Tensor:
        parts = weights.split([shape.numel() for shape in shapes.values()])
        named = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        found = functional_call(model, named, (forest.tokens, forest.evidence, forest.rounds))
        return torch.cat([(found - target)[0] / target.numel() ** 0.5, weights * _DECAY**0.5])

    weights = parameters_to_vector(model.parameters())
    now, identity, damping = residuals(weights), torch.eye(len(weights)).double(), 1e-2
    for _ in range(steps):
        jacobian = (vmap(residuals, chunk_size=16)(weights + _NUDGE * identity) - now) / _NUDGE
        curvature, slope = jacobian @ jacobian.T, jacobian @ now
        for _ in range(_TRIES):
            moved = weights - torch.linalg.solve(curvature + damping * identity, slope)
            if (then := residuals(moved)).norm() < now.norm():
                weights, now, damping = moved, then, damping / 5
                break
            damping *= 3
    vector_to_parameters(weights, model.parameters())
    return now.square().sum().item()
