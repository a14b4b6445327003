"""Does maximum-likelihood training of a network's transformer recover its tables?

    python benchmarks/likelihood.py [observed] [hidden] [undirected]

Each setting draws 100,000 cases from known tables, and trains the compiled module on them from
five random starts. With no setting named, all three run.
"""

import itertools
import sys

import numpy as np
import torch
from ledger import record_figure

import bpverify
from bpverify.models.training.loop import fit, one_cycle, one_thread

SCOPES = ("a", "ab", "bc", "bd")
SAMPLES, STARTS, STEPS = 100_000, 5, 400
SETTINGS = {  # the variables seen, the axes over which a table sums to 1, and a description
    "observed": ("abcd", (-1,), "conditional tables, with every variable observed"),
    "hidden": ("acd", (-1,), "conditional tables, with one variable hidden"),
    "undirected": ("abcd", (0, -1), "free potentials, each scaled to sum to 1"),
}


def run(setting: str) -> None:
    seen, axes, description = SETTINGS[setting]
    draw = np.random.default_rng(0)
    builder = bpverify.NetworkBuilder()
    for scope in SCOPES:
        builder.variable(scope[-1]).factor(list(scope), draw.uniform(0.1, 1, 2 ** len(scope)))
    module = bpverify.compile_network(builder)
    states = itertools.product(("false", "true"), repeat=len(seen))
    inputs = module.likelihoods([{}, *(dict(zip(seen, each, strict=True)) for each in states)])

    def tables(logs: torch.Tensor) -> torch.Tensor:
        parts = module.split(logs.exp())
        return torch.cat([(t / t.sum(axes[-t.ndim :], keepdim=True)).flatten() for t in parts])

    def log_probabilities(logs: torch.Tensor) -> torch.Tensor:
        weights = torch.func.functional_call(module, {"tables": tables(logs)}, inputs).log_weight
        return weights[1:] - weights[0]

    truth = module.tables.detach().log()
    shares = torch.tensor(draw.multinomial(SAMPLES, log_probabilities(truth).exp())) / SAMPLES

    def trained(seed: int) -> torch.Tensor:
        logs = torch.tensor(np.random.default_rng(seed).normal(size=len(truth)), requires_grad=True)
        optimiser = torch.optim.Adam([logs], lr=0.1)
        schedule = one_cycle(optimiser, STEPS)
        fit(
            setting, optimiser, lambda _: -(shares * log_probabilities(logs)).sum(), STEPS, schedule
        )
        return logs.detach()

    found = [trained(seed) for seed in range(1, STARTS + 1)]
    off = [float((tables(each) - tables(truth)).abs().max()) for each in found]
    fitted = max(
        float((log_probabilities(each).exp() - log_probabilities(truth).exp()).abs().max())
        for each in found
    )
    figure = (
        f"For {description}, {STARTS} random starts fit the distribution of the data within "
        f"{fitted:.4f}; their worst table entries are off by {min(off):.3f} to {max(off):.3f}."
    )
    print(figure)
    command = f"python benchmarks/likelihood.py {setting}"
    record_figure("bp.likelihood_potentials", command=command, figure=figure, agrees=None)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SETTINGS):
        sys.exit(__doc__)
    with one_thread():
        for name in sys.argv[1:] or SETTINGS:
            run(name)
