"""Runs sum-product on a network with hard evidence, in whichever equal form is fastest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bpverify.core.cores import usable_cores
from bpverify.core.errors import InputError
from bpverify.models.networks import kernels
from bpverify.models.networks.graph import Schedule, declared_graph, starts
from bpverify.models.networks.junction import junction_tree, memory_budget
from bpverify.models.networks.kernel_cache import intact
from bpverify.models.networks.network import Floats, Integers, Network
from bpverify.models.networks.steps import shipped_steps

if TYPE_CHECKING:
    from bpverify.models.networks.on_device import DeviceSweep
    from bpverify.models.networks.transformer import NetworkTransformer

_LANES = 32
_LOOPY_LANES = 64
_WORTH_A_THREAD = 2_000_000  # cells times cases
_TORCH_BYTES_A_CELL = 128


@dataclass(frozen=True, slots=True)
class Beliefs:
    """The answers to a batch. `log_weight` is -inf where the evidence is impossible."""

    beliefs: Floats  # [case, state]
    log_weight: Floats  # [case]: the log of the summed weight of what agrees with the evidence
    change: Floats  # [case]: the largest change of a log message in the last round
    rounds: Integers  # [case]


class Solver(ABC):
    """Answers cases on a network: exactly, or by loopy rounds if it has a `schedule`."""

    network: Network
    schedule: Schedule | None
    cells: int  # in proportion to the work for one case

    @abstractmethod
    def run(self, observed: Integers) -> Beliefs:
        """Answer the cases [case, variable], each a state's number or -1 for unobserved."""

    @cached_property
    def log_partition(self) -> float:
        """The log of the summed weight of all assignments; NaN if loopy rounds do not settle."""
        if self.network.normalised:
            return 0.0
        found = self.run(np.full((1, len(self.network.states)), -1))
        if found.log_weight[0] == -np.inf:
            raise InputError("the network's tables give every assignment the weight zero")
        return float(found.log_weight[0]) if self.settled(found)[0] else np.nan

    def settled(self, found: Beliefs) -> kernels.Flags:
        """Which cases reached a fixed point."""
        return found.change < (self.schedule.tolerance if self.schedule else np.inf)


class Engine(Solver):
    """Exact on the junction tree, or loopy on the declared graph if given a `schedule`."""

    def __init__(
        self,
        network: Network,
        schedule: Schedule | None = None,
        *,
        device: str = "cpu",
        memory: int | None = None,
    ) -> None:
        self.network, self.schedule, self.device = network, schedule, device
        self.memory = memory or memory_budget()
        self.graph = declared_graph(network) if schedule else junction_tree(network, self.memory)
        row_start, self.cells = self.graph.wiring.row_start, len(self.graph.wiring.cells)
        logs = np.log(network.entries()[self.graph.source_entry])
        scores = np.bincount(self.graph.source_row, logs, row_start[-1])
        top = np.maximum.reduceat(scores, row_start[:-1])
        self._entries = np.exp(scores - np.repeat(top, np.diff(row_start)))
        self._least = np.minimum.reduceat(self._entries, row_start[:-1])
        self._log_scale = float(top.sum())
        if device != "cpu":
            from bpverify.models.devices import resolve_device

            resolve_device(device)  # refuses a missing one before any work

    @cached_property
    def transformer(self) -> "NetworkTransformer":
        """The torch module, which works in logs and so cannot underflow."""
        from bpverify.models.devices import resolve_device
        from bpverify.models.networks.transformer import NetworkTransformer

        module = NetworkTransformer(self.network, self.graph, self.schedule)
        return module.to(resolve_device(self.device))

    @cached_property
    def _on_device(self) -> "DeviceSweep":
        from bpverify.models.devices import resolve_device
        from bpverify.models.networks.on_device import DeviceSweep

        return DeviceSweep(self.graph, self._entries, resolve_device(self.device))

    def run(self, observed: Integers) -> Beliefs:
        """By products, and in logarithms for the cases that could underflow."""
        count = len(observed)
        found = Beliefs(
            np.empty((count, self.network.width)),
            np.full(count, self._log_scale),
            np.zeros(count),
            np.zeros(count, dtype=np.int64),
        )
        on_cpu = self.device == "cpu"
        by_products = shipped_steps().multiplies and (on_cpu or self.schedule is None)
        pending = np.full(count, not by_products)
        if by_products and not on_cpu:
            self._on_device(observed, (found.beliefs, found.log_weight), pending)
        elif by_products:
            with intact(kernels.iterate if self.schedule else kernels.sweep):
                self._multiply(observed, found, pending)
        if pending.any():
            self._attend(observed, found, np.flatnonzero(pending))
        return found

    def _multiply(self, observed: Integers, found: Beliefs, unsafe: kernels.Flags) -> None:
        wiring, tables, count = self.graph.wiring, (self._entries, self._least), len(observed)
        a_lane = 32 * int(wiring.slot_start[-1] + wiring.state_start[-1])
        fitting = max(1, self.memory // 2 // a_lane)
        lanes = min(_LOOPY_LANES if self.schedule else _LANES, count, fitting)
        wanted = min(fitting // lanes, 1 + len(wiring.cells) * count // _WORTH_A_THREAD)
        threads = min(usable_cores(), wanted) if wanted > 1 else wanted
        if self.schedule is None:

            def sweep(part: slice) -> None:
                outputs = found.beliefs[part], found.log_weight[part]
                kernels.sweep(wiring, *tables, observed[part], lanes, outputs, unsafe[part])

            _in_parts(sweep, count, lanes * -(-count // (lanes * threads)), threads)
            return
        schedule = self.schedule
        settings = float(schedule.damping), int(schedule.iterations), float(schedule.tolerance)
        by_variable = np.argsort(wiring.edge_variable, kind="stable")
        runs = starts(np.bincount(wiring.edge_variable, minlength=len(wiring.state_start) - 1))

        def iterate(part: slice) -> None:
            outputs = found.beliefs[part], found.log_weight[part], found.change[part]
            found.rounds[part] = kernels.iterate(
                wiring, by_variable, runs, *tables, observed[part], settings, outputs, unsafe[part]
            )

        cores = usable_cores() if count > lanes else 1
        _in_parts(iterate, count, lanes, cores if fitting >= lanes * cores else 1)

    def _attend(self, observed: Integers, found: Beliefs, cases: Integers) -> None:
        import torch

        on = self.transformer.tables.device
        memory = (
            min(self.memory, torch.cuda.mem_get_info(on)[0]) if on.type == "cuda" else self.memory
        )
        size = max(1, memory // 2 // (_TORCH_BYTES_A_CELL * self.transformer.widest_block))
        for part in np.split(cases, range(size, len(cases), size)):
            with torch.no_grad():
                output = self.transformer(self.transformer.likelihoods(observed[part]))
            found.beliefs[part] = output.beliefs.cpu().numpy()
            found.log_weight[part] = output.log_weight.cpu().numpy()
            found.change[part] = output.change.cpu().numpy()
            found.rounds[part] = output.rounds


def _in_parts(work: Callable[[slice], None], count: int, size: int, threads: int) -> None:
    parts = [slice(first, first + size) for first in range(0, count, size)]
    if min(threads, len(parts)) == 1:
        for part in parts:
            work(part)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, parts))
