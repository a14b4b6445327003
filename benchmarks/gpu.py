"""`verify`, `infer` and `PhaseAttention` on a GPU, each beside what it has to beat there.

Run `python -m benchmarks.gpu [verify] [infer] [attention]` from the checkout.
"""

import statistics
import sys
import time
from functools import partial

import numpy as np
import torch

import bpverify
from benchmarks.networks import sample
from benchmarks.verify import SHARED
from bpverify.core.cores import usable_cores
from bpverify.models.networks.evidence import describe
from tests.phase import direct


def seconds(work):
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def verify() -> None:
    stock = {"model": f"{SHARED}/stock_encoder.py:Net", "task": "two-variable", "tolerance": 0.0566}
    for name, options in (("stock", stock), ("stock", stock), ("best", {"tolerance": 0.005})):
        torch.cuda.reset_peak_memory_stats()
        path = SHARED / f"{name}_encoder.safetensors"
        took, result = seconds(partial(bpverify.verify, path, device="cuda", **options))
        memory = torch.cuda.max_memory_reserved() / 2**30
        print(f"{name} encoder: {result.verdict} in {took:.2f} s, {memory:.1f} GB of the GPU's")


def infer() -> None:
    network = bpverify.read_network(SHARED.parent / "networks" / "pigs.bif")
    cases, tables = [describe(network, row) for row in sample(network, 10_000)], []
    for device in ("cpu", "cuda"):
        runs = [seconds(partial(bpverify.infer, network, cases, device=device)) for _ in range(3)]
        tables.append(np.hstack([*runs[-1][1].marginals.values()]))
        print(f"10,000 cases of pigs on {device}:", *(f"{took:.2f} s" for took, _ in runs))
    print(
        f"{usable_cores()} cores; the answers differ by {np.abs(tables[0] - tables[1]).max():.0e}"
    )


def attention() -> None:
    for batch, tokens in ((1, 2048), (8, 2048), (1, 4096), (1, 8192), (1, 16384)):
        module = bpverify.PhaseAttention(128, 4, tokens=tokens).cuda()
        x, slope = torch.randn(2, batch, tokens, 128, dtype=torch.complex64, device="cuda")
        leaves = [x.requires_grad_(), *module.parameters()]

        def step(forward, x=x, leaves=leaves, slope=slope):
            return torch.autograd.grad(forward(x), leaves, slope)

        ours, theirs = (
            statistics.median(seconds(partial(step, forward))[0] for _ in range(21))
            for forward in (module, partial(direct, module))
        )
        print(
            f"{batch} x {tokens} tokens: {1000 * ours:.2f} ms, direct {1000 * theirs:.2f} ms,",
            f"{theirs / ours:.1f}x",
        )


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for part in sys.argv[1:] or ("verify", "infer", "attention"):
        {"verify": verify, "infer": infer, "attention": attention}[part]()
