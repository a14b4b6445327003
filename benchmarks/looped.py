"""Our looped transformers under `verify`, through the command line.

Run `python -m benchmarks.looped [seeds | sizes | constructed | faults | lean]…` from the checkout.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import command, python

WRITE_TREE = """
import pathlib, sys
from bpverify.models.message_passing.recipe import random_tree
from tests.binary_networks import write_uai
write_uai(random_tree(int(sys.argv[1])), pathlib.Path(sys.argv[2]))
"""


def tree(folder, variables):
    """Written by another process, since a child's peak memory starts from its parent's."""
    if not (path := folder / f"{variables}.uai").exists():
        python("-c", WRITE_TREE, variables, path)
    return path


def trained(folder, seed=0):
    if not (path := folder / f"{seed}.safetensors").exists():
        print(
            f"training seed {seed}:",
            command("train", "message-passing", "-o", path, "--seed", seed),
        )
    return path


def proven(folder):
    command("construct", "--task", "message-passing", "-o", path := folder / "proven.safetensors")
    return path


def row(label, model, network, *options):
    run = command("verify", model, "--task", network, *options)
    found = run.json
    bound = "none" if found["error"]["upper"] is None else f"{found['error']['upper']:.2g}"
    cells = label, found["verdict"], f"{found['error']['lower']:.2g}", bound
    print("|", " | ".join(map(str, (*cells, found["weights"]["match"], run))), "|", flush=True)
    return found


def seeds(folder):
    for seed in range(5):
        row(f"seed {seed}, 1,000 variables", trained(folder, seed), tree(folder, 1000))


def sizes(folder):
    for variables in (100, 1000, 3000, 10_000):
        row(f"{variables:,} variables", trained(folder), tree(folder, variables))


def constructed(folder):
    model = proven(folder)
    for variables in (100, 1000):
        row(f"constructed, {variables:,}", model, tree(folder, variables), "--tolerance", 1e-3)


def faults(folder):
    from safetensors.torch import load_file, save_file

    from tests.looped_faults import CONSTRUCTED, TRAINED

    damaged = folder / "damaged.safetensors"
    for model, planted, size in (
        (trained(folder), TRAINED, 1000),
        (proven(folder), CONSTRUCTED, 100),
    ):
        for name, plant in planted.items():
            save_file(plant(load_file(model)), damaged)
            row(f"{name}, {size:,}", damaged, tree(folder, size))


def lean(folder):
    from safetensors.torch import load_file, save_file

    from tests.looped_faults import changed

    model, network, proof = trained(folder), tree(folder, 100), folder / "Looped.lean"
    found = row("write a certificate, 100", model, network, "--certificate", proof)
    print(found["certificate"]["detail"])
    damaged = folder / "damaged.safetensors"
    save_file(changed(load_file(model), "message.bias", 0, 0.05), damaged)
    found = row("check it, one weight damaged", damaged, network, "--check-certificate", proof)
    print(found["certificate"]["detail"])


PARTS = {each.__name__: each for each in (seeds, sizes, constructed, faults, lean)}

if __name__ == "__main__":
    print("| Case | Verdict | Worst found | Bound | Match | Cost |\n" + "|---" * 6 + "|")
    with TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(scratch))
