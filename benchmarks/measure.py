"""Runs a command in a process of its own, for its time and peak memory."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    output: str
    status: int
    seconds: float
    cpu_seconds: float
    megabytes: float

    @property
    def json(self) -> dict:
        return json.loads(self.output)

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), {self.megabytes:.0f} MB"


def python(*arguments: object) -> Run:
    """Run this interpreter. The memory is that of its largest process."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Run(output, process.returncode, seconds, cpu, usage.ru_maxrss / 1024)


def command(*arguments: object) -> Run:
    """Run the command line, with `--json`."""
    return python("-m", "bpverify", *arguments, "--json")
