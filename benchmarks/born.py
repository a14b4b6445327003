"""Times our circuits beside their peers, and enters the Born claims in the ledger.

Run `python -m benchmarks.born [speed] [large] [sampled] [ledger]` from the checkout.
`PEERS_PYTHON` can name another Python that has qiskit-aer and pennylane.
"""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy.special import softmax

import bpverify
from benchmarks.ledger import record_figure
from bpverify.checks.born.attention import attention_layers
from bpverify.checks.born.identities import amplitudes, divergence
from bpverify.models.born.circuits import prepare
from bpverify.models.files.hugging_face import DEFAULT_TEXT, load

MODEL = "distilbert/distilgpt2"


def speed() -> None:
    loaded = load(MODEL, head=False)
    layers = attention_layers(loaded.model, loaded.encode(" ".join([DEFAULT_TEXT] * 4))[:, :64])
    rows = amplitudes(torch.stack([layer.scores for layer in layers]).double().reshape(-1, 64))
    ours = min(timeit.repeat(lambda: prepare(rows).simulate().square(), number=1, repeat=5))
    error = (prepare(rows).simulate().square() - rows.square()).abs().max()
    print(f"bpverify: {len(rows):,} rows in {ours:.4f} s, error {error:.0e}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "rows.npy"), rows.numpy())
        script = Path(__file__).with_name("born_peers.py")
        command = [os.environ.get("PEERS_PYTHON", sys.executable), "-P", script, path]
        figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    for name, (seconds, error) in figures.items():
        print(f"{name}: {seconds:.2f} s, {seconds / ours:.0f}x ours, error {error:.0e}")


def large() -> None:
    loaded = load(MODEL, head=True)
    logits = loaded.model(loaded.encode(DEFAULT_TEXT)).logits[0, -1]
    start = timeit.default_timer()
    result = bpverify.born(logits, shots=10**6)
    size, seconds = len(result.qasm()), timeit.default_timer() - start
    print(f"{result.summary} {result.circuit}, {size:,} bytes of OpenQASM, {seconds:.1f} s")
    print(result.checks[-1])


@torch.no_grad()
def sampled() -> None:
    """How far distilgpt2's predictions move when all of its attention is sampled."""
    loaded = load(MODEL, head=True)
    model, tokens = loaded.model, loaded.encode(DEFAULT_TEXT)
    model.set_attn_implementation("sdpa")
    exact = model(tokens).logits.double().softmax(-1)
    for shots in (10, 1000, 100_000):
        attention = bpverify.SampledAttention(shots, torch.Generator().manual_seed(0))
        with patch("torch.nn.functional.scaled_dot_product_attention", attention):
            p = model(tokens).logits.double().softmax(-1)
        print(f"{shots:,} shots: mean KL of the next token {divergence(exact, p).mean():.2g}")


def _record(claim: str, figure: str, agrees: bool | None) -> None:
    print(f"{claim}: {figure} (agrees: {agrees})")
    command = "python -m benchmarks.born ledger"
    record_figure(f"born.{claim}", command=command, figure=figure, agrees=agrees)


def ledger() -> None:
    scores = np.random.RandomState(42).randn(2, 4, 4)[0, 0]
    row = softmax(scores)
    printed = [0.23238374, 0.12646893, 0.46853402, 0.17261331]
    _record("printed_row", f"The article's scores give {row.round(8)}.", np.allclose(row, printed))
    error = np.abs(np.sqrt(row) ** 2 - row).max()
    _record("numeric_match", f"In float64 the greatest error is {error:.1e}.", error == 0)
    draw = np.random.default_rng(0)
    depths = {q: bpverify.born(draw.normal(size=2**q)).circuit.depth for q in (4, 8, 12, 16)}
    text = ", ".join(f"{depth:,} on {q}" for q, depth in depths.items())
    text = f"Our circuits for random states have depth {text} qubits. This is no lower bound."
    _record("preparation_cost", text, None)
    logits, shots = draw.normal(size=8), 10**8
    levels = {"preparation": 0.05, "decoherence": 0.01, "readout": 0.05}
    runs = {
        name: bpverify.born(logits, shots=shots, noise=bpverify.Noise(**{name: level})).measurement
        for name, level in levels.items()
    }
    clean = bpverify.born(logits, shots=shots).tv
    text = ", ".join(f"{runs[name].raw_tv:.2g} with {name} noise {levels[name]}" for name in runs)
    text = f"On 8 logits and 1e8 simulated shots, TV is {clean:.1g} without noise, {text}. "
    text += f"Readout correction brings the last to {runs['readout'].tv:.1g}."
    moved = all(run.raw_tv > 10 * clean for run in runs.values())
    _record("noise", text, moved and runs["readout"].tv < 10 * clean)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, large, sampled, ledger)}
    for name in sys.argv[1:] or parts:
        parts[name]()
