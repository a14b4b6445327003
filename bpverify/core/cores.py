"""How much of the machine this process may use. It needs no package, since `proofs` has few."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
"""A quota and its period, in versions 2 and 1. With no quota, the first is `max` or −1."""


def usable_cores() -> int:
    """The processors that its affinity and its container's quota allow, and at least 1."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((_CGROUP / n).read_text() for n in names).split())
            if quota > 0 and period > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1
