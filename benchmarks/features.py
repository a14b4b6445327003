"""Each feature, small and large, as a command and as a call. Inputs go in the current folder."""

import json
import random
import runpy
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

import bpverify
from benchmarks.formulas import random_formula, text
from benchmarks.identities import true_statement
from bpverify.models.files.checkpoints import write_checkpoint
from tests import modules

FEATURES: dict[str, Callable[[bool], "Work"]] = {}
LAYER, NETWORK, WEIGHTS = "layer.safetensors", "network.bif", "logic.safetensors"
ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Work:
    size: str
    command: list[object]
    call: Callable[[], bpverify.Result]


def feature(prepare: Callable[[bool], Work]) -> Callable[[bool], Work]:
    FEATURES[prepare.__name__] = prepare
    return prepare


def work(size: str, name: str, /, *arguments: object, **options: object) -> Work:
    """For a function whose arguments and options are spelt as its command's."""
    flags = [each for k, v in options.items() for each in (f"--{k.replace('_', '-')}", v)]
    call = partial(getattr(bpverify, name), *arguments, **options)
    return Work(size, [*name.split("_"), *arguments, *flags], call)


def _layer(tokens: int) -> str:
    bpverify.construct(tokens, LAYER)
    return f"{tokens} tokens"


@feature
def construct(large):
    return work(f"{(n := 80 if large else 8)} tokens", "construct", tokens=n, output=LAYER)


@feature
def train(large):
    n = 80 if large else 8
    return work(
        f"{n} tokens, 500 steps", "train", "gather-update", tokens=n, steps=500, output=LAYER
    )


@feature
def verify(large):
    return work(_layer(80 if large else 8), "verify", LAYER, tolerance=1e-4)


@feature
def verify_refuted(large):
    layer = bpverify.construct(n := 80 if large else 8).module
    layer.ffn["bias"].data += 0.1
    write_checkpoint(layer, LAYER)
    return work(f"{n} tokens", "verify", LAYER)


@feature
def verify_module(large):
    write_checkpoint(modules.Pool(1.01), LAYER)
    options = {"model": f"{modules.__file__}:Pool", "task": "update-belief"}
    factor = 1.025 if large else 1.25
    return work(f"2 inputs, to {factor}x", "verify", LAYER, tighten=factor, **options)


@feature
def verify_tokens(large):
    """The example's transformer, untrained. Two more symbols are nine times the sequences."""
    length, folder = 12 if large else 10, ROOT / "examples" / "verify_sequences"
    net = runpy.run_path(folder / "model.py")["Net"]
    source = (folder / "model.py").read_text().replace("context: int = 8", "context: int = 12")
    Path("model.py").write_text(source)
    write_checkpoint(net(context=12), LAYER)
    options = {"model": "model.py:Net", "task": str(folder / "weather.json"), "length": length}
    return work(f"{3**length:,} sequences", "verify", LAYER, tolerance=1, **options)


def _tree(variables: int) -> str:
    """Each variable's parent is half its number."""
    draw, lines = random.Random(0), ["network n {}"]
    for v in range(1, variables + 1):
        odds = [draw.randint(30, 70) for _ in range(2 if v > 1 else 1)]
        table = ", ".join(str(p / 100) for p in (*odds, *(100 - p for p in odds)))
        lines.append(f"variable v{v} {{ type discrete [2] {{a, b}}; }}")
        lines.append(f"probability (v{v}{f' | v{v // 2}' * (v > 1)}) {{ table {table}; }}")
    Path(NETWORK).write_text("\n".join(lines))
    return f"{variables:,} variables"


@feature
def verify_stack(large):
    bpverify.construct(task="message-passing", output=LAYER)
    return work(_tree(1000 if large else 100), "verify", LAYER, task=NETWORK)


@feature
def verify_rounds(large):
    variables = 120 if large else 12
    model = ROOT / "examples" / "verify_rounds" / "model.py"
    write_checkpoint(runpy.run_path(model)["Chain"](), LAYER)
    tables = [f"2 {v} {v + 1}" for v in range(variables - 1)] + ["4 2 1 1 2"] * (variables - 1)
    header = f"MARKOV {variables} {'2 ' * variables}{variables - 1}"
    Path("chain.uai").write_text("\n".join([header, *tables]))
    options = {"model": f"{model}:Chain", "task": "chain.uai"}
    return work(f"a chain of {variables}", "verify", LAYER, **options)


@feature
def verify_checkpoint(large):
    """Weights beside a log and an optimiser's state, in pickle protocol 4."""
    count = 1_000_000 if large else 100_000
    moments = {k: {"exp_avg": torch.zeros(10_000)} for k in range(count // 1000)}
    saved = {
        "model": bpverify.construct(8).module.state_dict(),
        "optimizer": {"state": moments, "param_groups": []},
        "log": deque({"step": k, "loss": 1 / (k + 1)} for k in range(count // 4)),
    }
    torch.save(saved, "run.pt", pickle_protocol=4)
    return work(f"a log of {count // 4:,} steps", "verify", "run.pt")


@feature
def certificate(large):
    return work(_layer(8 if large else 2), "verify", LAYER, certificate="Layer.lean")


@feature
def proofs(large):
    count = 3000 if large else 10
    Path("lakefile.toml").write_text('name = "p"\ndefaultTargets = ["P"]\n[[lean_lib]]\nname = "P"')
    lines = (f"theorem t{k} (n : Nat) : n + {k} = {k} + n := Nat.add_comm .." for k in range(count))
    Path("P.lean").write_text("\n".join(lines))
    return work(f"{count:,} theorems, cold", "proofs", ".")


@feature
def claims(large):
    return work("all" if large else "one article", "claims", "*" if large else "bp.*")


@feature
def derive(large):
    if not large:
        return work("1 identity", "derive", true_statement(1000, 6))
    Path("laws.txt").write_text("\n".join(true_statement(1000 + k, 6) for k in range(100)))
    call = partial(bpverify.derive_all, Path("laws.txt"))
    return Work("100 identities", ["derive", "--file", "laws.txt"], call)


@feature
def derive_inequalities(large):
    laws = [f"update(a, 1/{k}) < a" for k in range(3, 13 if large else 4)]
    Path("laws.txt").write_text("\n".join(laws))
    call = partial(bpverify.derive_all, Path("laws.txt"))
    return Work(f"{len(laws)} in a file", ["derive", "--file", "laws.txt"], call)


def _network(large: bool) -> str:
    """Binary variables with two parents among the last six, and a fifth of them observed."""
    variables, cases, draw = *((400, 10_000) if large else (40, 1)), random.Random(0)
    lines = ["network n {}"]
    for v in range(variables):
        lines.append(f"variable v{v} {{ type discrete [2] {{a, b}}; }}")
        parents = draw.sample(range(max(v - 6, 0), v), min(v, 2))
        odds = [draw.randint(1, 99) for _ in range(2 ** len(parents))]
        table = ", ".join(str(p / 100) for p in (*odds, *(100 - p for p in odds)))
        given = " | " + ", ".join(f"v{p}" for p in parents) if parents else ""
        lines.append(f"probability (v{v}{given}) {{ table {table}; }}")
    Path(NETWORK).write_text("\n".join(lines))
    names = [f"v{v}" for v in range(0, variables, 5)]
    rows = [names, *(draw.choices("ab", k=len(names)) for _ in range(cases))]
    Path("cases.csv").write_text("\n".join(map(",".join, rows)))
    return f"{variables} variables, {cases:,} case" + "s" * large


@feature
def infer(large):
    return work(_network(large), "infer", NETWORK, evidence_file="cases.csv", output="found.csv")


@feature
def infer_transformer(large):
    return work(_tree(1000 if large else 100), "infer", NETWORK, engine="transformer")


@feature
def hallucinations(large):
    size, options = _network(large), {"evidence_file": "cases.csv"}
    bpverify.infer(NETWORK, output="found.csv", **options)
    return work(size, "hallucinations", NETWORK, "found.csv", **options)


@feature
def implicit(large):
    return work(_layer(80 if large else 8), "implicit", LAYER)


@feature
def born(large):
    logits = np.random.default_rng(0).normal(size=500_000 if large else 8)
    np.save("logits.npy", logits)
    command = ["born", "--file", "logits.npy", "--shots", 10_000]
    return Work(f"{len(logits):,} logits", command, partial(bpverify.born, logits, shots=10_000))


@feature
def head(large):
    name = "openai-community/gpt2" if large else "distilbert/distilgpt2"
    return work(name.partition("/")[2], "head", name)


def _formula(large: bool) -> tuple[str, str]:
    size = 200 if large else 20
    return f"{size} operators", text(random_formula(1000, size))


@feature
def logic_compile(large):
    size, formula = _formula(large)
    return work(size, "logic_compile", formula, alphabet="abc", output=WEIGHTS)


@feature
def logic_equiv(large):
    size, formula = _formula(large)
    bpverify.logic_compile(formula, WEIGHTS, alphabet="abc")
    return work(size, "logic_equiv", WEIGHTS, formula)


@feature
def logic_extract(large):
    size, formula = _formula(large)
    bpverify.logic_compile(formula, WEIGHTS, alphabet="abc")
    return work(size, "logic_extract", WEIGHTS)


@feature
def logic_classify(large):
    size, formula = _formula(large)
    return work(size, "logic_classify", formula, alphabet="abc")


@feature
def logic_run(large):
    bpverify.logic_compile(_formula(False)[1], WEIGHTS, alphabet="abc")
    string = "".join(random.Random(0).choices("abc", k=1_000_000 if large else 100))
    Path("string.txt").write_text(string)
    command = ["logic", "run", WEIGHTS, "--file", "string.txt"]
    return Work(f"{len(string):,} symbols", command, partial(bpverify.logic_run, WEIGHTS, string))


@feature
def phase_check(large):
    gate = " + ".join(f"sigmoid({k} * s)" for k in range(1, 11 if large else 2))
    return work("10 sigmoids" if large else "1 sigmoid", "phase_check", gate=gate)


@feature
def report(large):
    size = _layer(40 if large else 4)

    def call():
        bpverify.write_report(result := bpverify.verify(LAYER), "report.html")
        return result

    return Work(size, ["verify", LAYER, "--report", "report.html"], call)


if __name__ == "__main__":  # one step of `python -m benchmarks`, in a process of its own
    import contextlib
    import sys
    import time

    def prepared(folder: str, large: bool) -> Work:
        Path(folder).mkdir()
        with contextlib.chdir(folder):
            return FEATURES[sys.argv[1]](large)

    if len(sys.argv) == 1:
        print(json.dumps([*FEATURES]))
        sys.exit()
    scratch, large = sys.argv[2], sys.argv[3] == "large"
    warm, timed = prepared(f"{scratch}/warm", False), prepared(f"{scratch}/call", large)
    prepared(f"{scratch}/command", large)
    with contextlib.chdir(f"{scratch}/warm"):
        warm.call()
    with contextlib.chdir(f"{scratch}/call"):
        start = time.perf_counter()
        status = timed.call().exit_status
    seconds = time.perf_counter() - start
    print(
        json.dumps(
            {"size": timed.size, "command": timed.command, "seconds": seconds, "status": status}
        )
    )
