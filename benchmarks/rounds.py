"""Times the composing engine on users' modules, and auto_LiRPA on the whole of one.

Run `python -m benchmarks.rounds [shared] [large] [lirpa]` from the checkout. `shared` and `large`
need ../shared, and `lirpa` needs auto_LiRPA.
"""

import runpy
import sys
import time
from pathlib import Path

import torch
from torch import nn

import bpverify
from tests.passing import Learned, LogOdds, chain, grid, pairwise, symmetric

SHARED = Path("../shared/rounds")


def report(title: str, *arguments: object, **options: object) -> None:
    start, cpu = time.perf_counter(), time.process_time()
    result = bpverify.verify(*arguments, **options)
    seconds = f"{time.perf_counter() - start:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"
    print(f"{title}: {result.verdict}, {result.method}, {result.error}; {seconds}", flush=True)


def shared() -> None:
    models, weights = runpy.run_path(SHARED / "models.py"), SHARED / "chain_gnn.safetensors"
    on_chain, on_code = (
        {"task": SHARED / "chain.uai"},
        {"task": SHARED / "hamming.uai", "rounds": 5},
    )
    for tolerance in (0.015, 0.007):
        report("ChainGNN", weights, model=models["ChainGNN"], tolerance=tolerance, **on_chain)
    report("ForwardBackward", models["ForwardBackward"](), tolerance=1e-4, **on_chain)
    report("WeightedDecoder", decoder := models["WeightedDecoder"](), **on_code)
    optimiser, generator = torch.optim.Adam(decoder.parameters(), 0.01), torch.manual_seed(0)
    for _ in range(100):  # on the zero codeword, through Gaussian noise
        one = (-2 * (1 + torch.randn(128, 7, generator=generator))).sigmoid().clamp(0.05, 0.95)
        optimiser.zero_grad()
        (-decoder(torch.stack([1 - one, one], -1).flatten(1))[:, ::2].log().mean()).backward()
        optimiser.step()
    report("WeightedDecoder, trained", decoder, **on_code)


def large() -> None:
    kind = runpy.run_path(SHARED / "models.py")["ForwardBackward"]
    kind.forward.__globals__["VARIABLES"] = 200
    task = bpverify.network_task(symmetric(chain(200), 0.8))
    report("ForwardBackward, 200 variables", kind(), task=task, tolerance=1e-4)
    network = pairwise(grid(10), least=0.6, priors=True)
    report(
        "A grid of 100, 6 rounds",
        LogOdds(network, 6),
        task=bpverify.network_task(network, rounds=6),
    )


class _Difference(nn.Module):
    """A learned chain minus forward-backward, in the operations that auto_LiRPA can load."""

    def __init__(self, model: Learned, count: int) -> None:
        super().__init__()
        self.message, self.count = model.message, count

    def forward(self, e: torch.Tensor) -> torch.Tensor:
        def exact(x: torch.Tensor) -> torch.Tensor:
            p = 0.3 + 0.4 * x.sigmoid()
            return p.log() - (1 - p).log()

        odds = e.log() - (1 - e).log()
        local, beliefs = [odds[:, k : k + 1] for k in range(self.count)], []
        for rule in (self.message, exact):
            totals = [*local]
            for order in (range(self.count), range(self.count)[::-1]):
                cavity = local[order[0]]
                for k in order[1:]:
                    message = rule(cavity)
                    totals[k], cavity = totals[k] + message, local[k] + message
            beliefs.append(torch.cat(totals, 1).sigmoid())
        return beliefs[0] - beliefs[1]


def lirpa() -> None:
    from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm

    for count in (4, 8, 64):
        torch.manual_seed(0)
        model = Learned(network := symmetric(chain(count)), min(count - 1, 12))
        report(f"{count} variables, ours", model, task=bpverify.network_task(network))
        start, middle = time.process_time(), torch.full((1, count), 0.5)
        box = PerturbationLpNorm(x_L=middle - 0.45, x_U=middle + 0.45)
        with torch.no_grad():
            whole = BoundedModule(_Difference(model, count), middle)
            lower, upper = whole.compute_bounds(x=(BoundedTensor(middle, box),), method="CROWN")
        bound = upper.maximum(-lower).max().item()
        print(
            f"  CROWN, one pass: {bound:.3g}; {time.process_time() - start:.1f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("shared", "large", "lirpa"):
        {"shared": shared, "large": large, "lirpa": lirpa}[name]()
