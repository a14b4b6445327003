"""`kernels.sweep` for a GPU: each level of the junction tree is a few sparse matrix products."""

import math
import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from bpverify.models.networks.graph import SparseGraph
from bpverify.models.networks.kernels import TINY, Flags
from bpverify.models.networks.network import Floats, Integers

_BYTES_A_ROW, _BYTES_A_STATE = 16, 24
"""For each case: a row's weight is kept for the way back, and a level needs room to work in."""


@dataclass(frozen=True, slots=True)
class _Level:
    """Factors that wait for none of each other. Matrices are [target, source], of ones."""

    log_entries: Tensor  # [row, 1]
    above: Tensor  # the states of the factors' separators towards the root
    below: Tensor  # those of their other variables
    parent: Tensor  # for each row, its place in `above`
    factor: Tensor  # for each of `above`
    row_from_state: Tensor
    above_from_row: Tensor
    below_from_row: Tensor
    factor_from_above: Tensor


def _ones_at(targets: Tensor, sources: Tensor, shape: tuple[int, int]) -> Tensor:
    places, ones = torch.stack([targets, sources]), torch.ones_like(targets, dtype=torch.float64)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that CSR is in beta
        return torch.sparse_coo_tensor(places, ones, shape).to_sparse_csr()


class DeviceSweep:
    """Exact answers by products, with the cases marked in which those could underflow."""

    def __init__(self, graph: SparseGraph, entries: Floats, device: torch.device) -> None:
        assert graph.levels is not None
        self.wiring, self.device = graph.wiring, device
        self.states = int(self.wiring.state_start[-1])
        logs = self._moved(entries).log()[:, None]
        cells = self._moved(self.wiring.cells.astype(np.int64))
        self.levels = [self._level(*ends, logs, cells) for ends in pairwise(graph.levels)]

    def _moved(self, array: Floats | Integers) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _level(self, low: int, high: int, logs: Tensor, all_cells: Tensor) -> _Level:
        wiring, own = self.wiring, slice(low, high + 1)
        rows, arity = (self._moved(np.diff(x[own])) for x in (wiring.row_start, wiring.edge_start))
        factor = torch.repeat_interleave(rows)
        row = torch.repeat_interleave(arity[factor])
        cells = all_cells[wiring.cell_start[low] : wiring.cell_start[high]]
        is_first = row.diff(prepend=row[:1] - 1) > 0
        above, parent = cells[is_first].unique(return_inverse=True)
        row, cells = row[~is_first], cells[~is_first]
        below, child = cells.unique(return_inverse=True)
        owner = torch.empty_like(above).scatter_(0, parent, factor)
        count, places = len(factor), torch.arange(len(factor), device=self.device)
        return _Level(
            logs[wiring.row_start[low] : wiring.row_start[high]],
            above,
            below,
            parent,
            owner,
            _ones_at(row, cells, (count, self.states)),
            _ones_at(parent, places, (len(above), count)),
            _ones_at(child, row, (len(below), count)),
            _ones_at(owner, places[: len(above)], (high - low, len(above))),
        )

    def __call__(self, observed: Integers, outputs: tuple[Floats, Floats], unsafe: Flags) -> None:
        """Fills in the beliefs and `unsafe`, and adds to the log weights."""
        a_case = _BYTES_A_ROW * int(self.wiring.row_start[-1]) + _BYTES_A_STATE * self.states
        free = torch.cuda.mem_get_info(self.device)[0] if self.device.type == "cuda" else 2**30
        size = max(min(free // 2, 2**34) // a_case, 1)
        for part in (slice(first, first + size) for first in range(0, len(observed), size)):
            beliefs, log_weight, least = self._sweep(self._moved(observed[part]).T)
            torch.from_numpy(outputs[0][part]).copy_(beliefs.T.contiguous())
            outputs[1][part] += log_weight.cpu().numpy()
            unsafe[part] |= (least < math.log(TINY)).cpu().numpy()

    def _sweep(self, observed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Beliefs [state, case], log weights, and the least log weight of any possible row."""
        starts, (named, cases) = self._moved(self.wiring.state_start).long(), observed.shape
        variable = torch.repeat_interleave(starts[: named + 1].diff())
        own = torch.arange(len(variable), device=self.device) - starts[variable]
        up = torch.full((self.states, cases), -math.inf, dtype=torch.float64, device=self.device)
        up[: self.wiring.state_start[len(self.wiring.edge_start) - 1]] = 0
        seen = observed[variable]
        up[: len(variable)].masked_fill_((seen >= 0) & (seen != own[:, None]), -math.inf)
        log_weight, least, kept = up.new_zeros(cases), up.new_zeros(cases), []
        for level in self.levels:
            logs = (level.row_from_state @ up).add_(level.log_entries)
            least = least.minimum(logs.nan_to_num(neginf=0.0).amin(0))
            weights = logs.exp_()
            sums = level.above_from_row @ weights
            totals = level.factor_from_above @ sums
            up[level.above] = (sums / totals.clamp(min=1e-300)[level.factor]).log_()
            log_weight += totals.log().sum(0)
            kept.append((weights, sums))
        posterior = up.zero_()
        posterior[starts[:-1][starts.diff() == 1]] = 1  # as a root's separator has one state
        for level in reversed(self.levels):
            weights, sums = kept.pop()
            weights *= (posterior[level.above] / sums.clamp_(min=1e-300))[level.parent]
            posterior[level.below] = level.below_from_row @ weights
        beliefs = posterior[: len(variable)]
        totals = beliefs.new_zeros(named, cases).index_add_(0, variable, beliefs)
        return beliefs / totals.clamp_(min=1e-300)[variable], log_weight, least
