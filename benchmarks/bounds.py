"""The bound engine beside an earlier release, and on more and more cores.

Run `python -m benchmarks.bounds PART...` from the checkout, where a part is one of:

    release   the shared stock encoder and two fresh models, beside version 0.1.0 from git
    best      the shared best encoder at 0.005, with the memory of all its processes
    cores     that encoder at 0.015, on 1, 2, 4... cores; `cores=1,16=0.03` chooses both
    cluster   the same job on two local Dask workers
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

import bpverify
from benchmarks.verify import SHARED
from bpverify.core.cores import usable_cores
from bpverify.models.encoder.recipes import RECIPES
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.tasks.builtin import two_variable
from bpverify.models.tasks.task_model import TaskModel
from tests import modules

RELEASE = "7c8b9e4"
BEST = SHARED.resolve() / "best_encoder.safetensors"
JOB = """
import time, torch, bpverify
verify, start = bpverify.verify, time.perf_counter()
result = verify({path!r}, time_limit=900, **{options!r})
print(result.verdict, result.error.upper, time.perf_counter() - start)
"""


def run(
    title: str, path: Path, code: Path = Path(), cores: int = 0, **options
) -> tuple[float, float]:
    """The seconds of the call, and of its whole process."""
    script = JOB.format(path=str(path), options=options)
    with tempfile.TemporaryDirectory() as cache:  # so that nothing is resumed
        given = {"BPVERIFY_CACHE": cache, "OMP_NUM_THREADS": str(cores or usable_cores())}
        start, megabytes = time.perf_counter(), 0.0
        process = psutil.Popen(
            [sys.executable, "-c", script], cwd=code, env=os.environ | given, stdout=subprocess.PIPE
        )
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                megabytes = max(megabytes, sum(p.memory_full_info().pss for p in family) / 2**20)
                process.wait(2)
            except psutil.Error:
                continue
        whole = time.perf_counter() - start
    verdict, upper, seconds = process.stdout.read().decode().split()
    figures = f"{float(seconds):.1f} s, {whole:.1f} s with start-up, {megabytes:.0f} MB"
    print(f"{title}: {verdict} at {upper[:8]} in {figures}", flush=True)
    return float(seconds), whole


def fresh_models(folder: Path):
    bpverify.train("two-variable", path := folder / "seed.safetensors", recipe="published", seed=7)
    yield "an encoder of another seed", path, {"tighten": 1.25}
    model, (descend, steps) = TaskModel(modules.HandWritten(), two_variable()), RECIPES["published"]
    descend(model, steps, torch.manual_seed(7))
    write_checkpoint(model.module, path := folder / "hand.safetensors")
    own = {"task": "two-variable", "model": f"{modules.__file__}:HandWritten", "tighten": 1.25}
    yield "hand-written, post-norm, GELU", path, own


def release() -> None:
    shared = SHARED.resolve()
    stock = {"task": "two-variable", "model": f"{shared}/stock_encoder.py:Net", "tolerance": 0.0566}
    with tempfile.TemporaryDirectory() as scratch:
        old, jobs = Path(scratch), [("stock encoder", shared / "stock_encoder.safetensors", stock)]
        archive = subprocess.run(["git", "archive", RELEASE], capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
        for title, path, options in [*jobs, *fresh_models(old)]:
            now, before = run(title, path, **options), run("  0.1.0", path, old, **options)
            print(f"  {before[0] / now[0]:.1f}x, and {before[1] / now[1]:.1f}x with start-up")


def on_cores(counts: str = "", tolerance: str = "0.015") -> None:
    for count in map(int, counts.split(",")) if counts else (1, 2, 4, 8, 16, 32, 64):
        if count <= usable_cores():
            run(f"{count} cores", BEST, cores=count, tolerance=float(tolerance))


if __name__ == "__main__":
    parts = {
        "release": release,
        "best": lambda: run("best encoder", BEST, tolerance=0.005),
        "cores": on_cores,
        "cluster": lambda: run("two Dask workers", BEST, tolerance=0.015, cluster=2),
    }
    for name, *arguments in (each.split("=") for each in sys.argv[1:]):
        parts[name](*arguments)
