"""Measures `verify` on gather-update layers.

Run `python -m benchmarks.verify [tokens] [trained] [certificate] [own]` from the checkout.
"""

import sys
import tempfile
import time
from pathlib import Path

import bpverify
from benchmarks.measure import command
from tests import modules

SHARED = Path("../shared/checkpoints")


def report(title: str, *arguments: object) -> None:
    run = command("verify", *arguments)
    result = run.json
    lower, upper = result["error"].values()
    bounds = f"{lower:.3g} to {upper:.3g}" if upper else f"{lower:.3g}"
    print(f"{title}: {result['verdict']}, {bounds}, match {result['weights']['match']}; {run}")


def tokens(folder: Path) -> None:
    for count in (2, 8, 32, 64, 128):
        bpverify.construct(count, path := folder / "proven.safetensors")
        report(f"construct, {count} tokens", path, "--tolerance", 1e-4)


def trained(folder: Path) -> None:
    for count, seed in [*((8, seed) for seed in range(5)), *((32, seed) for seed in range(3))]:
        bpverify.train(output=(path := folder / "layer.safetensors"), tokens=count, seed=seed)
        report(f"trained, {count} tokens, seed {seed}", path, "--tolerance", 1e-3)


def certificate(folder: Path) -> None:
    bpverify.train(output=(path := folder / "layer.safetensors"))
    report("writing a certificate", path, "--certificate", folder / "Layer.lean")
    report("checking it", path, "--check-certificate", folder / "Layer.lean")


def own(folder: Path) -> None:
    for count in (8, 32, 64, 128):
        start = time.perf_counter()
        result = bpverify.verify(modules.StockLayer(count), parts=modules.StockLayer.PARTS)
        bounds = f"{result.error.lower:.2g} to {result.error.upper:.2g}"
        seconds = time.perf_counter() - start
        print(f"MultiheadAttention, {count} tokens: {result.verdict}, {bounds}; {seconds:.1f} s")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (tokens, trained, certificate, own)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
