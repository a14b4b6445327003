"""Times `bpverify proofs` beside a cold `lake build`, on a copy of a Lake project.

    python benchmarks/proofs.py [DIR] [--runs N]

The default project is our Lean library. Each run starts with no build and an empty bpverify cache.
The exit status is 1 if the median misses a target, or if the cache hides an edit.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from bpverify.bridge.audit.lean import project_toolchain
from bpverify.bridge.library import copy_sources

MOST_ADDED = 0.5  # of the cold build's time
MOST_UNCHANGED = 15.0  # seconds


def processor_seconds() -> float:
    """The processor time of all finished child processes."""
    times = os.times()
    return times.children_user + times.children_system


def measure(source: Path | None, scratch: Path) -> dict[str, float]:
    """Seconds for the build, the first audit after it, and an audit with nothing changed."""
    project = scratch / "project"
    if source:
        shutil.copytree(source, project, ignore=shutil.ignore_patterns(".*", "proofs.lock"))
    else:
        copy_sources(project)
    toolchain, _ = project_toolchain(project)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(toolchain.folder), os.environ["PATH"]]),
        "BPVERIFY_CACHE": str(scratch / "cache"),
    }

    def run(*command: str, status: int = 0) -> tuple[float, str]:
        start = time.perf_counter()
        outcome = subprocess.run(
            command, cwd=project, env=environment, capture_output=True, text=True, check=False
        )
        if outcome.returncode != status:
            sys.exit(f"{' '.join(command)} gave status {outcome.returncode}:\n{outcome.stdout}")
        return time.perf_counter() - start, outcome.stdout

    audit = (sys.executable, "-m", "bpverify", "proofs", "--json")
    start = processor_seconds()
    build, _ = run("lake", "build")
    built = processor_seconds()
    first, report = run(*audit)
    audited = processor_seconds()
    unchanged, _ = run(*audit)

    theorems = json.loads(report)["theorems"]
    edited = project / theorems[-1]["file"]
    before = edited.stat()
    with edited.open("a", encoding="utf-8") as stream:
        stream.write("\nprivate theorem planted : False := sorry\n")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    run(*audit, status=1)

    files = [file for file in project.rglob("*.lean") if ".lake" not in file.parts]
    return {
        "lines": sum(file.read_bytes().count(b"\n") for file in files),
        "theorems": len(theorems),
        "cold build, s": build,
        "first audit, empty cache, s": first,
        "unchanged, s": unchanged,
        "first audit / build": first / build,
        "first audit / build, in processor time": (audited - built) / (built - start),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("project", nargs="?", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    runs = []
    for _ in range(options.runs):
        with TemporaryDirectory() as scratch:
            runs.append(measure(options.project, Path(scratch)))
    median = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    for name, value in median.items():
        print(f"{name:45}{value:10.2f}   ({', '.join(f'{run[name]:.2f}' for run in runs)})")
    print("A sorry added with the file's mtime kept was caught on every run.")
    return int(
        median["first audit / build"] > MOST_ADDED or median["unchanged, s"] >= MOST_UNCHANGED
    )


if __name__ == "__main__":
    sys.exit(main())
