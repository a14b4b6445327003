"""Where an engine's shards run."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import torch

from bpverify.core.cluster import Cluster, Workers, connect
from bpverify.models.training.loop import one_thread


@contextmanager
def shard_workers(cluster: Cluster | None, device: torch.device) -> Iterator[Workers]:
    """The cluster, or else threads: a shard on each is faster than each operation on all."""
    with ExitStack() as stack:
        workers = stack.enter_context(connect(cluster))
        if workers is None:
            count = torch.get_num_threads() if device.type == "cpu" else 1
            stack.enter_context(one_thread())
            workers = Workers(stack.enter_context(ThreadPoolExecutor(count)), count)
        yield workers
