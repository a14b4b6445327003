"""Where an engine's shards run."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import cloudpickle
import psutil
import torch

from bpverify.core.cluster import Cluster, Workers, connect
from bpverify.core.cores import usable_cores
from bpverify.core.errors import InputError
from bpverify.models.training.loop import one_thread

Item = TypeVar("Item")
Result = TypeVar("Result")

_FORKS = sys.platform == "linux"

_SECONDS_ALONE = 0.15 if _FORKS else 3.0
"""Processes start only once a job has taken about as long as starting them does."""

_WATCH_SECONDS = 1.0

_resident: dict[str, Callable[[Any], Any]] = {}
"""The function that this process was last given, which keeps what it has learned."""


@contextmanager
def shard_workers(cluster: Cluster | None, device: torch.device) -> Iterator[Workers]:
    """The cluster, or else threads, for shards whose few operations release the interpreter."""
    with ExitStack() as stack:
        workers = stack.enter_context(connect(cluster))
        if workers is None:
            count = torch.get_num_threads() if device.type == "cpu" else 1
            stack.enter_context(one_thread())
            workers = Workers(stack.enter_context(ThreadPoolExecutor(count)), count)
        yield workers


@dataclass(frozen=True, slots=True)
class _Resident:
    """Stands for a function, which each worker unpickles once. A forked one has it already."""

    name: str
    pickled: bytes

    def __call__(self, item: Any) -> Any:
        function = _resident.get(self.name)
        if function is None:
            function = pickle.loads(self.pickled)
            _resident.clear()
            _resident[self.name] = function
        return function(item)


@dataclass
class Spread(Generic[Item, Result]):
    """A function, and where to run it."""

    function: Callable[[Item], Result]
    count: int
    _start: Callable[[], Executor] | None = None
    _executor: Executor | None = None
    _since: float = field(default_factory=time.monotonic)

    def executor(self, items: int) -> Executor | None:
        """For so many items. None if they are best run here."""
        is_long = items > self.count or time.monotonic() > self._since + _SECONDS_ALONE
        if self._start and not self._executor and items > 1 and is_long:
            self._executor = self._start()
        return self._executor


@contextmanager
def spread_over_cores(
    function: Callable[[Item], Result], cluster: Cluster | None, device: torch.device
) -> Iterator[Spread[Item, Result]]:
    """The cluster, or else a process for each of torch's threads.

    For shards of many small operations, on which threads would only wait for the interpreter.
    """
    may_start = device.type == "cpu" and not multiprocessing.current_process().daemon
    count = min(torch.get_num_threads(), usable_cores()) if may_start else 1
    with ExitStack() as stack:
        workers = stack.enter_context(connect(cluster))
        stack.enter_context(one_thread())
        if workers is None and count == 1:
            yield Spread(function, 1)
            return
        inherited = workers is None and _FORKS
        resident = _Resident(uuid.uuid4().hex, b"" if inherited else cloudpickle.dumps(function))
        _resident[resident.name] = function
        stack.callback(_resident.pop, resident.name, None)
        try:
            if workers:
                yield Spread(resident, workers.count, _executor=workers.executor)
            else:
                yield Spread(resident, count, lambda: stack.enter_context(_processes(count)))
        except BrokenProcessPool as error:
            raise InputError("a worker process died, perhaps out of memory") from error


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    """Forked where that is safe, as torch's data loaders are: a fresh one takes seconds."""
    options: dict[str, Any] = {"initializer": _serve, "initargs": (os.getpid(),)}
    if _FORKS:
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), **options)
    else:  # unlike the standard library's, these do not run the user's script again
        import loky

        pool = loky.ProcessPoolExecutor(count, **options)
    with pool:
        # Python warns of locks that other threads hold. A worker takes none: it only computes.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pool.submit(int)
        yield pool


def _serve(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)

    def watch() -> None:
        while os.getppid() == parent and psutil.pid_exists(parent):
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
