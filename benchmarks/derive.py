"""Measures `derive`: the share of random identities that it settles, and its speed.

Run `python -m benchmarks.derive [rates] [whole] [speed] [sympy]` from the checkout.
"""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import bpverify
from benchmarks.identities import identity, near_miss, true_statement

COUNT = 200


def _rate(title: str, statements: list[str]) -> None:
    start = time.perf_counter()
    results = bpverify.derive_all(statements).results
    verdicts = Counter(str(result.verdict) for result in results)
    print(f"{title}: {dict(verdicts)} in {time.perf_counter() - start:.1f} s", flush=True)
    for seed, result in enumerate(results):
        if result.verdict == "undecided":
            print(f"  seed {seed}: {result.findings[0].text[:150]}")


def rates() -> None:
    _rate("true identities", [true_statement(seed) for seed in range(COUNT)])
    _rate("near misses", [near_miss(seed) for seed in range(COUNT)])


def whole() -> None:
    _rate("whole language", [true_statement(seed, None, True) for seed in range(COUNT)])


def _command(*arguments: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "bpverify", "derive", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def speed() -> None:
    statements = [true_statement(seed, 6) for seed in range(100)]
    _command("a == a")  # builds the library, if it must
    times = [_command(statement) for statement in statements[:10]]
    print(f"one identity: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "identities.txt")
        path.write_text("\n".join(statements))
        print(f"a file of 100: {_command('--file', str(path)):.1f} s", flush=True)


def sympy() -> None:
    """SymPy's `simplify`, which gives no proof, on the same identities, with 5 s for each."""
    from sympy import Symbol, simplify

    from bpverify.bridge.expressions.parser import parse_expression
    from bpverify.bridge.expressions.symbolic import to_sympy

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    odds = {name: Symbol(name, positive=True) for name in "abcdef"}
    beliefs = {name: t / (1 + t) for name, t in odds.items()}
    settled, start = 0, time.perf_counter()
    for seed in range(20):
        both = identity(seed, 6)
        signal.alarm(5)
        try:
            settled += (
                simplify(to_sympy(parse_expression(f"{both.left} - {both.right}"), beliefs)) == 0
            )
        except TimeoutError:
            continue
        finally:
            signal.alarm(0)
    print(f"SymPy: {settled} of 20 simplified to 0 in {time.perf_counter() - start:.1f} s")
    _rate("the same 20", [true_statement(seed, 6) for seed in range(20)])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rates, whole, speed, sympy)}
    for name in sys.argv[1:] or parts:
        parts[name]()
