"""Times every feature through the command line and Python, small and large, then beside its peer.

Run `python -m benchmarks [FEATURE | peers]…` from the checkout. docs/performance.md says how to
install the peers. This process imports nothing heavy, since a child's peak memory starts
from its parent's.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import command, python

NETWORKS = Path("../shared/networks")
PEERS = {
    "verify beside auto_LiRPA": ["-m", "benchmarks.lirpa", "0.5"],
    "verify beside version 0.1.0": ["-m", "benchmarks.bounds", "release"],
    "proofs beside lake build": ["benchmarks/proofs.py", "--runs", "1"],
    "derive beside SymPy": ["-m", "benchmarks.derive", "sympy"],
    "infer beside pyAgrum": ["benchmarks/networks.py", "batch", NETWORKS],
    "infer beside pgmpy": ["benchmarks/networks.py", "single", NETWORKS],
    "infer --loopy beside PGMax": [
        *("benchmarks/networks.py", "loopy", NETWORKS),
        *("--pgmax", os.environ.get("PGMAX_PYTHON", sys.executable)),
    ],
    "born beside Qiskit Aer and PennyLane": ["-m", "benchmarks.born", "speed"],
    "phase-coherent attention beside complex tensors": ["benchmarks/phase_speed.py"],
}


def row(name: str, size: str) -> str:
    with TemporaryDirectory() as scratch:
        call = python("-m", "benchmarks.features", name, scratch, size)
        if call.status:
            sys.exit(f"{name} failed; see `python -m benchmarks.features {name} FOLDER {size}`")
        with contextlib.chdir(Path(scratch, "command")):
            run = command(*call.json["command"])
    if run.status != call.json["status"]:
        sys.exit(
            f"{name}: the command gave status {run.status}, and the call {call.json['status']}"
        )
    cells = (
        name.replace("_", " "),
        call.json["size"] + " (undecided)" * (run.status == 3),
        f"{run.seconds:.1f} s",
        f"{run.megabytes:,.0f} MB",
        f"{call.json['seconds']:.2g} s",
        f"{call.megabytes:,.0f} MB",
    )
    return f"| {' | '.join(cells)} |"


def main(names: list[str]) -> None:
    print("| Feature | Size | Command | Its memory | Python | Its memory |\n" + "|---" * 6 + "|")
    for name in names:
        if name != "peers":
            print(row(name, "small"), row(name, "large"), sep="\n", flush=True)
    for title, arguments in PEERS.items() if "peers" in names else ():
        print(f"\n{title}", flush=True)
        if subprocess.run([sys.executable, *arguments], check=False).returncode:
            print("It did not run to the end, or missed its target.")


if __name__ == "__main__":
    main(sys.argv[1:] or [*python("-m", "benchmarks.features").json, "peers"])
