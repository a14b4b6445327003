"""Measures `derive`: the share of random statements that it settles, and its speed.

Run `python -m benchmarks.derive [rates] [whole] [inequalities] [speed] [rivals]` from the checkout.
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import bpverify
from benchmarks.identities import near_miss, true_statement
from benchmarks.inequalities import false_inequality, true_inequality

_FIRST, _COUNT = (int(os.environ.get(*each)) for each in (("FIRST_SEED", 9000), ("SEEDS", 200)))
SEEDS = range(_FIRST, _FIRST + _COUNT)
"""The prover was tuned on seeds below 8,000."""

SETS: dict[str, Callable[[int], str]] = {
    "true identities": true_statement,
    "false identities": near_miss,
    "true identities, whole language": partial(true_statement, whole_language=True),
    "true inequalities": true_inequality,
    "false inequalities": false_inequality,
}
_NEW = [*SETS][2:]


def _cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _rate(title: str) -> None:
    wall, cpu = time.perf_counter(), _cpu_seconds()
    results = bpverify.derive_all(map(SETS[title], SEEDS)).results
    verdicts = dict(Counter(str(result.verdict) for result in results))
    spent = f"{time.perf_counter() - wall:.0f} s, {_cpu_seconds() - cpu:.0f} s of CPU"
    print(f"{title}: {verdicts} in {spent}", flush=True)
    for seed, result in zip(SEEDS, results, strict=True):
        if result.verdict != ("proved" if title.startswith("true") else "refuted"):
            print(f"  seed {seed}, {result.verdict}: {result.findings[0].text[:150]}", flush=True)


def rates() -> None:
    _rate("true identities")
    _rate("false identities")


def whole() -> None:
    _rate("true identities, whole language")


def inequalities() -> None:
    _rate("true inequalities")
    _rate("false inequalities")


def _command(statement: str) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), _cpu_seconds()
    command = [sys.executable, "-m", "bpverify", "derive", statement]
    subprocess.run(command, check=False, capture_output=True)
    return time.perf_counter() - wall, _cpu_seconds() - cpu


def speed() -> None:
    """The whole command, with the start of Python and of Lean, on the first 11 of each set."""
    _command("a == a")  # builds the library, if it must
    for title in _NEW:
        wall, cpu = zip(*(_command(SETS[title](seed)) for seed in SEEDS[:11]), strict=True)
        medians = f"{statistics.median(wall):.1f} s, {statistics.median(cpu):.1f} s of CPU"
        print(f"{title}: median {medians}; worst {max(wall):.1f} s", flush=True)


def rivals() -> None:
    """SymPy and Z3 on the same statements. Neither gives a proof, or checks definedness."""
    from benchmarks.rivals import by_sympy, by_z3, within_limit

    for rival in (by_z3, by_sympy):
        for title in _NEW:
            verdicts = Counter(within_limit(rival, SETS[title](seed)) for seed in SEEDS)
            print(f"{rival.__name__}, {title}: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rates, whole, inequalities, speed, rivals)}
    for name in sys.argv[1:] or parts:
        parts[name]()
