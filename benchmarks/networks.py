"""Times `infer` beside pyAgrum, pgmpy and PGMax, and compares their answers. Imports are excluded.

    python benchmarks/networks.py batch|single|loopy FOLDER [--only NAME...] [--pgmax PYTHON]

FOLDER holds bnlearn's asia, alarm, hepar2, andes and pigs as BIF. Each case observes a fifth of
the variables, at the states of one sample. Both sides have all cores. Needs the `bench` extra, and
for `loopy` the Python of `networks_pgmax.py`. The exit status is 1 if a target is missed.
"""

import argparse
import json
import logging
import statistics
import subprocess
import sys
import time
from graphlib import TopologicalSorter
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import bpverify
from bpverify.core.cores import usable_cores
from bpverify.models.networks.evidence import describe

NAMES = ("asia", "alarm", "hepar2", "andes", "pigs")
ITERATIONS = 100


def sparse_network(path: Path) -> None:
    """Four 24-state roots, and each triple's sum modulo 24: tables of 331,776 entries, 96% zero."""
    draw, states = np.random.default_rng(0), [f"s{s}" for s in range(24)]
    sums = {"w": "abc", "x": "bcd", "y": "acd", "z": "abd"}
    lines = ["network sparse {\n}"]
    for v in [*"abcd", *sums]:
        lines.append(f"variable {v} {{\n type discrete [ 24 ] {{ {', '.join(states)} }};\n}}")
    for v in "abcd":
        prior = ", ".join(map(str, draw.multinomial(1000, [1 / 24] * 24) / 1000))
        lines.append(f"probability ( {v} ) {{\n table {prior};\n}}")
    for v, parents in sums.items():
        lines.append(f"probability ( {v} | {', '.join(parents)} ) {{")
        for row in product(range(24), repeat=3):
            values = ", ".join("1" if s == sum(row) % 24 else "0" for s in range(24))
            lines.append(f" ({', '.join(states[s] for s in row)}) {values};")
        lines.append("}")
    path.write_text("\n".join(lines) + "\n")


def sample(network, count: int) -> np.ndarray:
    """Observations [case, variable], with -1 where there is none."""
    draw, tables = np.random.default_rng(0), {each.scope[-1]: each for each in network.factors}
    states = np.zeros((count, len(tables)), dtype=np.int64)
    for v in TopologicalSorter({v: each.scope[:-1] for v, each in tables.items()}).static_order():
        rows = tables[v].table[tuple(states[:, list(tables[v].scope[:-1])].T)]
        states[:, v] = (rows.cumsum(-1)[..., :-1] <= draw.random((count, 1))).sum(-1)
    ranks = draw.random(states.shape).argsort(1)
    return np.where(ranks < round(len(tables) / 5), states, -1)


def timed(work, budget: float = 2.0):
    """The best seconds of up to 20 runs, or of one if it is very slow, and the last answer."""
    times: list[float] = []
    while len(times) < 20 and sum(times) < (budget if len(times) > 1 else 5 * budget):
        start = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - start)
    return min(times), answer


def ours(source, cases, **options):
    seconds, result = timed(lambda: bpverify.infer(source, cases, **options))
    return seconds, np.hstack(list(result.marginals.values()))


def batch(path: Path, arguments):
    """1,000 cases, from a loaded network: building the junction tree counts on both sides."""
    import pyagrum

    pyagrum.setNumberOfThreads(usable_cores())
    network, model = bpverify.read_network(path), pyagrum.loadBN(str(path))
    cases = [describe(network, row) for row in sample(network, 1000)]

    def peer():
        engine, rows = pyagrum.LazyPropagation(model), []
        for case in cases:
            engine.setEvidence(case)
            engine.makeInference()
            rows.append(np.concatenate([engine.posterior(v).toarray() for v in network.states]))
        return np.array(rows)

    return ours(network, cases), timed(peer)


def single(path: Path, arguments):
    """From the file to all marginals of one case."""
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    logging.disable(logging.WARNING)
    network = bpverify.read_network(path)
    case = describe(network, sample(network, 1)[0])

    def peer():
        engine = VariableElimination(BIFReader(str(path)).get_model())
        rows = [
            [float(state == case[v]) for state in states]
            if v in case
            else engine.query([v], case, show_progress=False).values
            for v, states in network.states.items()
        ]
        return np.concatenate(rows)[None]

    return ours(path, [case]), timed(peer)


def loopy(path: Path, arguments):
    """100 cases. PGMax's building and compiling are left out, and it computes in float32."""
    network = bpverify.read_network(path)
    observed = sample(network, 100)
    cases = [describe(network, row) for row in observed]
    job = {
        "sizes": network.sizes,
        "factors": [(each.scope, each.table.tolist()) for each in network.factors],
        "observed": observed.tolist(),
        "iterations": ITERATIONS,
    }
    command = [arguments.pgmax, Path(__file__).with_name("networks_pgmax.py")]
    run = subprocess.run(command, input=json.dumps(job), stdout=-1, text=True, check=True)
    peer = json.loads(run.stdout)
    own = ours(network, cases, loopy=True, iterations=ITERATIONS, tolerance=0)
    return own, (peer["seconds"], np.array(peer["marginals"]))


def main() -> int:
    parts = {"batch": (batch, 2, 30), "single": (single, 10, 10), "loopy": (loopy, 2, 2)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=(*NAMES, "sparse"))
    parser.add_argument("--pgmax", default=sys.executable)
    arguments = parser.parse_args()
    measure, on_each, in_the_mean = parts[arguments.part]
    for options in ({}, {"loopy": True}):  # loads the compiled kernels
        bpverify.infer(arguments.folder / "asia.bif", **options)
    ratios = {}
    with TemporaryDirectory() as scratch:
        for name in arguments.only or (*NAMES, *["sparse"] * (measure is batch)):
            path = arguments.folder / f"{name}.bif"
            if name == "sparse":
                sparse_network(path := Path(scratch, "sparse.bif"))
            (own, found), (other, expected) = measure(path, arguments)
            ratios[name], gaps = other / own, abs(found - expected)
            print(
                f"{name:7} ours {own:8.4f} s  peer {other:8.3f} s  {ratios[name]:6.1f}x  "
                f"difference: mean {gaps.mean():.0e}, worst {gaps.max():.0e}",
                flush=True,
            )
    missed = min(ratios.values()) < on_each
    if set(NAMES) <= ratios.keys():
        mean = statistics.geometric_mean(ratios[name] for name in NAMES)
        print(f"geometric mean over the five: {mean:.1f}x")
        missed |= mean < in_the_mean
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
