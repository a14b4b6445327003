"""Experiment 3: loopy belief propagation beside the exact posteriors.

    python benchmarks/loopy.py

Five published graphs of binary variables, 100 random tables each, and two strongly coupled
graphs. The exit status is 1 if a published mean error is not reproduced.
"""

import sys
from itertools import combinations

import numpy as np
from ledger import record_figure

import bpverify

TRIALS, TOLERANCE = 100, 1e-6  # the published test of convergence, not of closeness
PUBLISHED = {  # edges, and the mean absolute error in gregorycoppola/loopy
    "triangle": ("01 12 02", 0.002091),
    "square": ("01 12 23 03", 0.000382),
    "two loops": ("01 02 12 13 23", 0.003111),
    "dating": ("02 12 24 34 31", 0.003590),
    "QBBN chain": ("02 03 12 24 35 41", 0.001055),
}


def published_graph(name: str, seed: int) -> bpverify.NetworkBuilder:
    """One trial, with the same draws in the same order as the published code."""
    draw, edges = np.random.default_rng(seed), PUBLISHED[name][0].split()
    if name == "dating":
        draw.random()  # drawn there, and not used
    tables = {}
    for edge in edges:
        if name == "dating" and edge[1] == "4":  # its AND tables favour agreement
            tables[edge] = draw.uniform([0.7, 0.1, 0.1, 0.7], [1, 0.3, 0.3, 1])
        else:
            tables[edge] = draw.uniform(0.1, 1, 4)
            if name == "QBBN chain" and edge != "41":  # its OR tables favour a true parent
                tables[edge][2:] *= draw.uniform(1.5, 3)
    return _graph(tables)


def clique(agreement: float) -> bpverify.NetworkBuilder:
    """Four variables, all joined. Each has a slight bias of its own."""
    pairs = {a + b: [agreement, 1, 1, agreement] for a, b in combinations("0123", 2)}
    return _graph({**pairs, **dict.fromkeys("0123", (1, 1.05))})


def _graph(tables: dict) -> bpverify.NetworkBuilder:
    builder = bpverify.NetworkBuilder()
    for variable in sorted(set("".join(tables))):
        builder.variable(variable)
    for scope, table in tables.items():
        builder.factor(list(scope), table)
    return builder


def compare(graph: bpverify.NetworkBuilder) -> tuple[bool, np.ndarray]:
    """Whether undamped parallel rounds converge, and the error of each variable."""
    exact = bpverify.infer(graph).marginals
    loopy = bpverify.infer(graph, loopy=True, damping=0, tolerance=TOLERANCE)
    return loopy.converged, np.array([abs(loopy.marginals[v] - exact[v]).max() for v in exact])


def main() -> int:
    converged, worst, means = 0, 0.0, []
    print(f"{'graph':12} {'converged':>9} {'mean error':>11} {'published':>10} {'worst':>7}")
    for name, (_, published) in PUBLISHED.items():
        trials = [compare(published_graph(name, seed)) for seed in range(TRIALS)]
        settled, errors = sum(t[0] for t in trials), np.array([t[1] for t in trials])
        print(f"{name:12} {settled:9} {errors.mean():11.6f} {published:10.6f} {errors.max():7.4f}")
        converged, worst = converged + settled, max(worst, errors.max())
        means.append((errors.mean(), published))
    strong = []
    for name, agreement in (("attracting", 10), ("repelling", 0.1)):
        settled, errors = compare(clique(agreement))
        state = "converges" if settled else "does not converge"
        strong.append(f"on a strongly {name} 4-clique it {state} and is off by {errors.max():.2f}")
    total = TRIALS * len(PUBLISHED)
    reproduced = sum(abs(found - published) <= 2e-6 for found, published in means)
    figure = (
        f"{converged} of {total} trials converge. Mean errors run from {min(means)[0]:.6f} to "
        f"{max(means)[0]:.6f}, and {reproduced} of {len(means)} are the published ones. The worst "
        f"error is {worst:.3f}. Outside the article's graphs: {'; '.join(strong)}."
    )
    print(figure)
    command = "python benchmarks/loopy.py"
    record_figure("bp.loopy_experiment", command=command, figure=figure, agrees=None)
    return int(reproduced < len(means))


if __name__ == "__main__":
    sys.exit(main())
