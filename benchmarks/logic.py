"""Holds the logic commands to direct evaluation, and times them. Imports are excluded.

    python benchmarks/logic.py [--formulas N]

The exit status is 1 if any answer is wrong or undecided, or if a target is missed.
"""

import argparse
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from formulas import all_strings, random_formula, text, truth

import bpverify

LETTERS, LONGEST = "abc", 8
_RUN = """
import sys, time, bpverify
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])  # Linux
string = open(sys.argv[2]).read()
bpverify.logic_run(sys.argv[1], "a")
before, start = peak(), time.perf_counter()
bpverify.logic_run(sys.argv[1], string)
print(time.perf_counter() - start, peak() - before)
"""


@torch.no_grad()
def round_trip(seed: int) -> tuple[bool, float]:
    """Whether all agree, and the length of the extracted formula over that of the source."""
    tree = random_formula(seed, 1 + seed % 20, LETTERS)
    compiled = bpverify.logic_compile(text(tree), alphabet=LETTERS)
    right = True
    for length in range(LONGEST + 1):
        tokens = all_strings(LETTERS, length)
        found = torch.cat([compiled.module(each) for each in torch.tensor(tokens).split(256)])
        right &= ((found > 0).numpy() == truth(tree, tokens, LETTERS)).all()
    formula = bpverify.logic_extract(compiled.module).formula
    again = bpverify.logic_compile(formula, alphabet=LETTERS).module
    return right and bool(bpverify.logic_equiv(again, text(tree))), len(formula) / len(
        compiled.formula
    )


def decide(seed: int, path: Path) -> float:
    """Seconds to compile 20 operators to a file, and to decide the file against the formula."""
    formula, start = text(random_formula(seed, 20, LETTERS)), time.perf_counter()
    bpverify.logic_compile(formula, path, alphabet=LETTERS)
    assert bpverify.logic_equiv(path, formula), formula
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formulas", type=int, default=500)
    trips = [round_trip(seed) for seed in range(parser.parse_args().formulas)]
    right, ratios = sum(each[0] for each in trips), [each[1] for each in trips]
    print(f"{right} of {len(trips)} formulas are right up to length {LONGEST}, and round-trip")
    print(f"extracted length: median {statistics.median(ratios):.2f}x, worst {max(ratios):.1f}x")
    with TemporaryDirectory() as scratch:
        path, string = Path(scratch, "model.safetensors"), Path(scratch, "string.txt")
        times = [decide(seed, path) for seed in range(101)]
        median = statistics.median(times)
        print(
            f"20 operators, compiled and decided: median {median:.3f} s, worst {max(times):.3f} s"
        )
        for length in (100_000, 200_000, 400_000, 800_000):
            string.write_text("".join(random.Random(0).choices(LETTERS, k=length)))
            output = subprocess.check_output([sys.executable, "-c", _RUN, path, string])
            seconds, kibibytes = map(float, output.split())
            print(f"{length:,} symbols: {seconds:.2f} s and {kibibytes / 1024:.0f} MiB more")
    return int(right < len(trips) or median > 2)


if __name__ == "__main__":
    sys.exit(main())
