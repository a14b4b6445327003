"""Keeps numba from loading damaged machine code, which it would run or fail on for good."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bpverify.core.seals import Seal


@contextmanager
def intact(kernel: Any) -> Iterator[None]:
    """Around calls of a cached kernel: check its module's cache first, and seal what is added."""
    module = kernel.__module__.rpartition(".")[2]
    seal = Seal(Path(kernel.stats.cache_path, f"{module}.seal"), (f"{module}.*.nb[ic]",))
    if not kernel.signatures:
        seal.discard_if_broken()
    compiled = kernel.stats.cache_misses.total()
    try:
        yield
    finally:
        if kernel.stats.cache_misses.total() > compiled:
            seal.write()
