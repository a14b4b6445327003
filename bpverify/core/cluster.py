"""Where parallel work runs: a Dask cluster, local or the user's own."""

from __future__ import annotations

import logging
import re
import signal
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, TypeAlias, Union

from bpverify.core.cores import usable_cores
from bpverify.core.errors import InputError, missing_extra
from bpverify.core.limits import Limit

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

Cluster: TypeAlias = Union[int, str, "Client"]
"""A number of local Dask workers, a scheduler's address, or a Dask client."""

LOCAL_WORKERS = Limit(256, "workers")
_CONNECT_SECONDS = 10
_SETTINGS = {
    # By default a worker returns freed memory at once, and spends much of its time in page faults.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # The sampling profiler holds other threads' frames, which makes `torch.export` see a leak.
    "distributed.worker.profile.enabled": False,
}


@dataclass(frozen=True, slots=True)
class Workers:
    """An executor, and how many items it works on at once."""

    executor: Executor
    count: int


def _block_ctrl_c() -> None:
    """Threads and processes that this thread starts never see it, and leave their ending to us."""
    if hasattr(signal, "pthread_sigmask"):
        resource_tracker.ensure_running()  # its start would unblock the signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


@contextmanager
def _local_cluster(count: int) -> Iterator[LocalCluster]:
    """It starts in a thread of its own, so that Ctrl-C meanwhile ends it whole."""
    from dask import config
    from distributed import LocalCluster

    with config.set(_SETTINGS), ThreadPoolExecutor(1, initializer=_block_ctrl_c) as thread:
        starting = thread.submit(
            LocalCluster,
            n_workers=count,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
            env={"OMP_NUM_THREADS": str(max(usable_cores() // count, 1))},
        )
        try:
            yield starting.result()
        finally:
            if not starting.exception():
                starting.result().close()


@contextmanager
def connect(cluster: Cluster | None) -> Iterator[Workers | None]:
    """The cluster's workers. A local one listens on loopback only, and has no dashboard."""
    if cluster is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise missing_extra("Dask", "cluster") from error
    with ExitStack() as stack:
        if isinstance(cluster, Client):
            client = cluster
        elif re.fullmatch(r"-?\d+", str(cluster)):
            count = int(str(cluster)[:18])
            if count < 1:
                raise InputError("a cluster needs at least one worker")
            LOCAL_WORKERS.check(count, "the local cluster")
            local = stack.enter_context(_local_cluster(count))
            client = stack.enter_context(Client(local, set_as_default=False))
        else:
            try:
                client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"cannot reach a Dask scheduler at {cluster}: {error}") from error
            stack.enter_context(client)
        try:
            yield Workers(client.get_executor(pure=False), max(sum(client.nthreads().values()), 1))
        except KilledWorker as error:
            raise InputError("the cluster's workers keep dying, perhaps out of memory") from error
