"""Times enumeration and search beside the plain PyTorch that a researcher would write.

Run `python -m benchmarks.sequences [shared] [long] [tree]` from the checkout. `shared` needs
../shared. Each side runs in a process of its own, so that its memory is its own.
"""

import json
import runpy
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import command, python

SHARED = Path("../shared/sequences")


def long_model():
    from tests.sequences import Gpt

    return Gpt(context=14, width=32, layers=2, heads=2)


def thinning(length: int) -> int:
    """A long plain loop runs one batch in so many, and its time is multiplied by that."""
    return 20 if length > 12 else 1


def plain_loop(model, process, length: int, batch: int = 256) -> float:
    """Every sequence in float32 and in float64, in batches of the size that was fastest."""
    import copy

    import torch

    moves, wide = torch.tensor(process.transitions), copy.deepcopy(model).double()
    symbols, worst = len(moves), 0.0
    places = symbols ** torch.arange(length - 1, -1, -1)
    for first in range(0, symbols**length, batch * thinning(length)):
        tokens = (
            torch.arange(first, min(first + batch, symbols**length))[:, None] // places % symbols
        )
        belief, right = torch.tensor(process.start).expand(len(tokens), -1), []
        for symbol in tokens.T:
            belief = (belief[:, None] @ moves[symbol])[:, 0]
            belief = belief / belief.sum(1, keepdim=True)
            right.append(belief @ moves.sum(2).T)
        for each in (model, wide):
            logits = each(tokens, tokens)[0] if hasattr(each, "config") else each(tokens)
            worst = max(worst, (logits.softmax(-1) - torch.stack(right, 1)).abs().max().item())
    return worst


def one_side(side: str, checkpoint: str, maker: str, process: str, length: str) -> None:
    import torch

    import bpverify

    file, _, name = maker.rpartition(":")
    model = runpy.run_path(file)[name]().eval()
    model.load_state_dict(torch.load(checkpoint, map_location="cpu"))
    task, verify = bpverify.sequence_task(process, int(length)), bpverify.verify
    start = time.perf_counter()
    if side == "ours":
        worst = verify(model, task=task).error.lower
    else:
        with torch.no_grad():
            worst = plain_loop(model, task.forward.process, int(length))
    seconds = (time.perf_counter() - start) * (1 if side == "ours" else thinning(int(length)))
    print(json.dumps({"seconds": seconds, "worst": worst}))


def side_by_side(checkpoint: Path, maker: str, process: Path, length: int) -> None:
    arguments = checkpoint, maker, process, length
    ours, plain = (python("-m", __spec__.name, "side", s, *arguments) for s in ("ours", "plain"))
    for title, run in (("verify", ours), ("plain loop", plain)):
        print(f"length {length}, {title}: {run.json}; the whole process {run}")
    print(f"  {plain.json['seconds'] / ours.json['seconds']:.1f}x")
    if thinning(length) > 1:
        return
    options = "--model", maker, "--task", process, "--length", length
    print(f"  command line: {command('verify', checkpoint, *options)}")
    print(f"  with --mechanism: {command('verify', checkpoint, *options, '--mechanism')}")


def shared(folder: Path) -> None:
    side_by_side(SHARED / "adamw_1000000.pt", f"{SHARED}/decoder.py:Net", SHARED / "mess3.json", 10)


def long(folder: Path) -> None:
    python("-m", __spec__.name, "train_long", folder)
    side_by_side(folder / "long.pt", f"{__file__}:long_model", folder / "mess3.json", 14)


def _fit(model, loss, steps: int) -> None:
    import torch

    from bpverify.models.training.loop import fit, one_cycle

    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    fit("Training", optimiser, lambda done: loss(), steps, one_cycle(optimiser, steps))
    model.eval()


def train_long(folder: str) -> None:
    import torch

    import bpverify
    from tests.sequences import mess3

    Path(folder, "mess3.json").write_text(json.dumps(mess3()))
    generator, domain = torch.manual_seed(0), bpverify.sequence_task(mess3(), 15).domain
    model = long_model()

    def loss():
        tokens = domain.sample_choices(128, generator)
        return model(tokens[:, :-1], tokens[:, 1:].contiguous())[1]

    _fit(model, loss, 400)
    torch.save(model.state_dict(), Path(folder, "long.pt"))


def tree(folder: Path) -> None:
    import torch

    import bpverify
    from tests.sequences import TreeEncoder, grammar, root_posterior

    for depth, seed in ((3, 0), (4, 1)):
        generator, (network, leaves, rules) = torch.manual_seed(seed), grammar(depth, seed=seed)
        task = bpverify.network_task(network, observed=leaves, query=["root"])
        model, data = (
            TreeEncoder(len(leaves), layers=depth),
            task.domain.sample_choices(2**16, generator),
        )

        def loss(model=model, data=data, rules=rules):
            some = data[torch.randint(len(data), (128,))]
            return torch.nn.functional.cross_entropy(
                model(some), root_posterior(rules, some).float()
            )

        _fit(model, loss, 600)
        start = time.perf_counter()
        result = bpverify.verify(model, task=task)
        ours = time.perf_counter() - start
        print(f"{len(leaves)} leaves: {result.method}, {result.inputs_run:,} inputs, {ours:.1f} s")
        print(f"  {result.error}, {result.mean_error}")
        if result.method == "searched":
            start, worst = time.perf_counter(), 0.0
            with torch.no_grad():
                for some in torch.randint(4, (10**6, len(leaves))).split(512):
                    errors = model(some).softmax(-1) - root_posterior(rules, some)
                    worst = max(worst, errors.abs().max().item())
            theirs = time.perf_counter() - start
            print(f"  a million samples: {worst:.4g} in {theirs:.0f} s, or {theirs / ours:.0f}x")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    if inner := {"side": one_side, "train_long": train_long}.get("".join(sys.argv[1:2])):
        inner(*sys.argv[2:])
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("shared", "long", "tree"):
            {"shared": shared, "long": long, "tree": tree}[part](Path(scratch))
