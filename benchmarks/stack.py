"""One constructed checkpoint, in float32, on random trees and on gate networks.

Run `python -m benchmarks.stack [--trees N]` from the checkout. The reference is the junction tree
in float64. The status is 1 if any marginal is off by more than 1e-5.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import bpverify
from tests.binary_networks import gate_network, random_tree

TARGET, VARIABLES = 1e-5, 1000
GATE_CASES = [{}, {"top": "true"}, {"and": "true"}, {"and": "false", "or": "true", "xor": "true"}]


def measure(model, network, cases):
    """The worst error, the tokens, the blocks and the seconds."""
    exact = np.hstack([*bpverify.infer(network, cases).marginals.values()])
    start, tokens = time.perf_counter(), bpverify.NetworkTokens(network)
    with torch.no_grad():
        found = tokens.read_out(model(tokens.encode(cases), tokens.depth), cases).numpy()
    return abs(found - exact).max(), tokens.count, tokens.depth, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=100)
    sizes = np.linspace(VARIABLES, 10, parser.parse_args().trees).round().astype(int)
    with TemporaryDirectory() as folder:
        path = Path(folder, "stack.safetensors")
        bpverify.construct(output=path, task="message-passing", variables=VARIABLES)
        model = bpverify.MessagePassing.load(path)
    families = {
        f"{len(sizes)} trees of {sizes.min()} to {VARIABLES:,} variables": (
            (random_tree(size, seed), [{}]) for seed, size in enumerate(sizes)
        ),
        "20 networks of AND, OR and parity gates of 8 inputs, 4 cases each": (
            (gate_network(8, seed), GATE_CASES) for seed in range(20)
        ),
    }
    print("| Networks | Worst error | Most tokens | Most blocks | Slowest |\n" + "|---" * 5 + "|")
    errors = []
    for name, networks in families.items():
        error, tokens, blocks, seconds = np.max([measure(model, *each) for each in networks], 0)
        print(f"| {name} | {error:.2g} | {tokens:,.0f} | {blocks:.0f} | {seconds:.2g} s |")
        errors.append(error)
    return int(not np.max(errors) <= TARGET)


if __name__ == "__main__":
    sys.exit(main())
