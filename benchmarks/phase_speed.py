"""Speed and memory of phase-coherent attention, and the time of `phase check`.

Forward and backward of one layer at the article's width, on one thread, in CPU time.
"""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import torch
from ledger import record_figure
from measure import command, python

from bpverify import PhaseAttention, PhaseClassifier, phase_check

sys.path.append(str(Path(__file__).parents[1]))
from tests.phase import direct, results

WIDTH, HEADS = 128, 4


def layer(tokens, batch=1):
    torch.manual_seed(0)
    x = torch.randn(batch, tokens, WIDTH, dtype=torch.complex64)
    return PhaseAttention(WIDTH, HEADS, tokens=tokens), x


def speed(tokens, batch, repeats):
    module, x = layer(tokens, batch)
    versions = {"ours": module, "direct": partial(direct, module)}
    ours, theirs = (results(module, each, x) for each in versions.values())
    gap = max((a - b).abs().max() / b.abs().max() for a, b in zip(ours, theirs, strict=True))
    seconds = {name: [] for name in versions}
    for _ in range(repeats):
        for name, forward in versions.items():
            start = time.process_time()
            results(module, forward, x)
            seconds[name].append(time.process_time() - start)
    fast, slow = map(statistics.median, seconds.values())
    print(
        f"{batch} x {tokens} tokens: {fast:.3f} s, direct {slow:.3f} s, {slow / fast:.1f}x; "
        f"outputs and gradients differ by at most {gap:.1e} of their largest entry"
    )


def one_pass(tokens, version):
    """Print the megabytes in use before a pass, so that the parent can subtract them."""
    small, few = layer(512)
    results(small, small, few)
    module, x = layer(tokens)
    print(psutil.Process().memory_info().rss / 2**20)
    results(module, module if version == "ours" else partial(direct, module), x)


def memory():
    for version, lengths in (("ours", (2048, 4096, 8192, 16384)), ("direct", (2048, 4096))):
        for tokens in lengths:
            run = python(__file__, tokens, version)
            print(f"{version}, {tokens} tokens: {run.megabytes - float(run.output):.0f} MB")


def parameters():
    counts = {
        cell: sum(
            each.numel()
            for each in PhaseClassifier(cell, classes=10, tokens=128).stack.parameters()
        )
        for cell in ("pct", "real-softmax")
    }
    ratio = counts["real-softmax"] / counts["pct"]
    figure = (
        f"Four blocks of width 128 complex have {counts['pct']:,} parameters, and of width 184 "
        f"real {counts['real-softmax']:,}: {ratio:.3f} times as many, with 1.41 × 128 rounded to "
        "fit the heads."
    )
    print(figure)
    record_figure(
        "phase.parameter_fair",
        command="python benchmarks/phase_speed.py",
        figure=figure,
        agrees=abs(ratio - 1) < 0.05,
    )


def checker():
    print("phase check:", command("phase", "check", "--gate", "sigmoid(s)"))
    for gate in ("sigmoid", "softmax", "relu", "clamped", "cubic"):
        start = time.process_time()
        result = phase_check(gate)
        print(
            f"{gate}: {result.conditions}, {time.process_time() - start:.2f} s, bound "
            f"{result.operating_range.upper:.3g}, noise at depths 2 and 20 "
            f"{result.noise.phase[0]:.3g} and {result.noise.phase[-1]:.3g}"
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:]:
        one_pass(int(sys.argv[1]), sys.argv[2])
    else:
        memory()  # first, since a child's peak memory starts from its parent's
        speed(128, 32, 7)
        speed(2048, 1, 7)
        parameters()
        checker()
