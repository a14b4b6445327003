"""A network compiled into a torch module, whose steps are those extracted from Lean."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import sympy
import torch
from torch import Tensor, nn

from bpverify.bridge.specification import Specification
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, write_atomically
from bpverify.models.capture.modes import is_watched
from bpverify.models.devices import resolve_device
from bpverify.models.expressions import evaluate
from bpverify.models.networks.evidence import encode_cases
from bpverify.models.networks.graph import Schedule, SparseGraph, declared_graph
from bpverify.models.networks.junction import junction_tree, memory_budget
from bpverify.models.networks.network import Factor, Integers, Network
from bpverify.models.networks.reading import naming, read_bytes, read_network
from bpverify.models.networks.saved import parse_saved, serialise
from bpverify.models.networks.steps import Steps, X, shipped_steps, steps_of

_LEAST_LOG = -1e5
"""Around a loop, the log of a message can fall without bound. It is held here, short of zero."""


class Output(NamedTuple):
    """Where the evidence is impossible, `beliefs` are 0 and `log_weight` is -inf."""

    beliefs: Tensor  # [batch, state], laid out as `network.columns`
    log_weight: Tensor  # [batch]: log P(evidence), if the tables are conditional probabilities
    change: Tensor  # [batch]: the largest change of a log message in the last loopy round
    rounds: int


class NetworkTransformer(nn.Module):
    """Sum-product as blocks of a feed-forward step and sparse attention.

        ν[v→a] = softmax_s(Σ_{b≠a} log μ[b→v](s))
        μ[a→v] = Σ_row softmax_row(log f_a(row) + Σ_{u≠v} log ν[u→a](row_u)) · onehot(row_v)

    The only parameter is `tables`: all of the network's entries, joined. Those that are zero at
    compilation are masked for good. On a tree each head runs only in the blocks that settle it.
    """

    cell_row: Tensor
    cell_slot: Tensor
    slot_edge: Tensor
    slot_state: Tensor
    state_variable: Tensor
    first_edge: Tensor
    counted: Tensor
    source_row: Tensor
    source_entry: Tensor

    def __init__(
        self,
        network: Network,
        graph: SparseGraph,
        schedule: Schedule | None = None,
        steps: Steps | None = None,
    ) -> None:
        super().__init__()
        self.declared, self.graph, self.schedule = network, graph, schedule
        self.steps = steps or shipped_steps()
        self.tables = nn.Parameter(torch.from_numpy(network.entries()))
        wiring = graph.wiring
        row_factor, slot_edge = _owners(wiring.row_start), _owners(wiring.slot_start)
        arity = np.diff(wiring.edge_start)
        cell_row = np.repeat(np.arange(len(row_factor)), arity[row_factor])
        factor = row_factor[cell_row]
        within = np.arange(len(factor)) - wiring.cell_start[factor]
        cell_edge = wiring.edge_start[factor] + within % arity[factor]
        shift = wiring.slot_start[:-1] - wiring.state_start[wiring.edge_variable]
        others = np.delete(wiring.edge_variable, wiring.edge_start[:-1])
        buffers = {
            "cell_row": cell_row,
            "cell_slot": wiring.cells + shift[cell_edge],
            "slot_edge": slot_edge,
            "slot_state": np.arange(len(slot_edge)) - shift[slot_edge],
            "state_variable": _owners(wiring.state_start),
            "first_edge": wiring.edge_start[:-1],
            "counted": 1 - np.bincount(others, minlength=len(wiring.state_start) - 1),
            "source_row": graph.source_row,
            "source_entry": graph.source_entry,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    @property
    def network(self) -> Network:
        """The network with the module's present tables."""
        factors: list[Factor] = []
        for each, table in zip(self.declared.factors, self.split(self.tables), strict=True):
            live = each.table > 0
            values = np.where(live, table.detach().cpu().double().numpy(), 0.0)
            if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
                raise InputError(f"table {len(factors)} is negative, not finite or all zeros")
            factors.append(Factor(each.scope, values))
        return replace(self.declared, factors=tuple(factors), normalised=False)

    @property
    def widest_block(self) -> int:
        """The most numbers that one case needs in one tensor."""
        wiring = self.graph.wiring
        cells = np.diff(wiring.cell_start[list(self.graph.levels or (0, -1))]).max()
        return int(max(cells, wiring.slot_start[-1], wiring.state_start[-1]))

    def split(self, entries: Tensor) -> list[Tensor]:
        """View `tables`, or its gradient, as one tensor for each of the network's factors."""
        shapes = [each.table.shape for each in self.declared.factors]
        parts = entries.split(list(map(math.prod, shapes)))
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def likelihoods(self, cases: Iterable[Mapping[str, object]] | Integers) -> Tensor:
        """The input [case, state] for evidence dictionaries, or for state numbers with -1."""
        observed = cases if isinstance(cases, np.ndarray) else encode_cases(self.declared, cases)
        start = self.graph.wiring.state_start[: len(self.declared.states) + 1]
        variable = _owners(start)
        seen, own = observed[:, variable], np.arange(len(variable)) - start[variable]
        return torch.from_numpy((seen < 0) | (seen == own)).to(self.tables)

    def forward(self, likelihoods: Tensor) -> Output:
        """Posteriors, given a non-negative weight [batch, state] for each named state."""
        width, wiring = self.declared.width, self.graph.wiring
        if likelihoods.ndim != 2 or likelihoods.shape[1] != width:
            raise InputError(
                f"likelihoods have shape {list(likelihoods.shape)}, not [batch, {width}]"
            )
        # A graph cannot hold this check, and needs none: such likelihoods get no finite bound.
        given = {} if is_watched() else {"likelihoods": likelihoods}
        for name, values in (given | {"tables": self.tables}).items():
            if not (values.isfinite() & (values >= 0)).all():
                raise InputError(f"the {name} must be finite and not negative")
        batch, unit = len(likelihoods), self.steps.unit
        padding = (0, 0, 0, len(self.state_variable) - width)
        evidence = nn.functional.pad(_log(likelihoods.to(self.tables)).T, padding)
        evidence = _terms(unit.message, evidence)
        entries = _terms(self.steps.entry, _log(self.tables)[self.source_entry, None])
        rows = entries.new_zeros(int(wiring.row_start[-1]), 1, 2)
        rows = rows.index_add(0, self.source_row, entries)
        messages = self.tables.new_zeros(len(self.slot_edge), batch)
        messages = _log_softmax(messages, self.slot_edge, len(wiring.edge_variable))[0]
        sent = messages.new_zeros(len(self.first_edge), batch)
        change, rounds = messages.new_zeros(batch), 0

        def gather() -> Tensor:
            return evidence.index_add(0, self.slot_state, _terms(unit.message, messages))

        scores = gather()
        if self.graph.levels is not None:
            rising = list(pairwise(self.graph.levels))
            for index, (low, high) in enumerate([*rising, *reversed(rising)]):
                slots, new, totals = self._block(low, high, rows, scores, messages)
                if index < len(rising):
                    sent[low:high] = totals
                moved = _terms(unit.message, new) - _terms(unit.message, messages[slots].clone())
                scores.index_add_(0, self.slot_state[slots], moved)
                messages[slots] = new
        elif schedule := self.schedule:
            while rounds < schedule.iterations:
                _, new, sent = self._block(0, len(self.first_edge), rows, scores, messages)
                change = _log_distance(new.detach(), messages.detach()).amax(0)
                messages = self._damped(messages, new, schedule.damping)
                scores, rounds = gather(), rounds + 1
                if schedule.tolerance and (change < schedule.tolerance).all():
                    break
        beliefs, totals = _log_softmax(
            _weights(unit.weight, scores), self.state_variable, len(self.counted)
        )
        # Bethe's formula, which is exact on a tree
        impossible = totals.isneginf().any(0) | sent.isneginf().any(0)
        log_weight = _finite(sent).sum(0) + (self.counted[:, None] * _finite(totals)).sum(0)
        return Output(
            beliefs[:width].exp().masked_fill(impossible, 0).T,
            log_weight.masked_fill(impossible, -math.inf),
            change,
            rounds,
        )

    def _block(
        self, low: int, high: int, rows: Tensor, scores: Tensor, messages: Tensor
    ) -> tuple[slice, Tensor, Tensor]:
        """The slots of factors `low:high`, their new log messages, and each first head's log sum.

        The feed-forward step's normaliser is left out, since it cancels in the attention.
        """
        wiring, head, unit = self.graph.wiring, self.steps.head, self.steps.unit
        edge, edge_end = wiring.edge_start[[low, high]].tolist()
        slots = slice(*wiring.slot_start[[edge, edge_end]].tolist())
        cells = slice(*wiring.cell_start[[low, high]].tolist())
        own = slice(*wiring.row_start[[low, high]].tolist())
        others = scores[self.slot_state[slots]] - _terms(unit.message, messages[slots].clone())
        query = _terms(head.message, _weights(unit.weight, others))
        row, slot = self.cell_row[cells] - own.start, self.cell_slot[cells] - slots.start
        selected = query[slot]
        whole = rows[own].expand(-1, query.shape[1], -1).index_add(0, row, selected)
        by_state = _log_sum(_weights(head.weight, whole[row] - selected), slot, len(query))
        new, totals = _log_softmax(by_state, self.slot_edge[slots] - edge, edge_end - edge)
        return slots, new, totals[self.first_edge[low:high] - edge]

    def _damped(self, old: Tensor, new: Tensor, damping: float) -> Tensor:
        """Mix the probabilities. A state that has been ruled out stays so."""
        mixed = _finite(new).clamp(min=_LEAST_LOG)
        if damping:
            mixed = torch.logaddexp(_finite(old) + math.log(damping), mixed + math.log1p(-damping))
        mixed = mixed.masked_fill(new.isneginf(), -math.inf)
        return _log_softmax(mixed, self.slot_edge, len(self.graph.wiring.edge_variable))[0]

    def save(self, path: StrPath) -> None:
        """Write the structure and the present tables as one safetensors file."""
        write_atomically(path, serialise(self.network, self.schedule))

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read what `save` wrote. The wiring is compiled afresh, and never taken from a file."""
        with naming(path):
            network, schedule = parse_saved(read_bytes(path))
        return cls(network, _graph(network, schedule, None), schedule)


def compile_network(
    source: object,
    *,
    loopy: Schedule | None = None,
    device: str = "cpu",
    memory: int | None = None,
    specification: Specification | None = None,
) -> NetworkTransformer:
    """The transformer of a network's junction tree, or with `loopy` that of its own graph."""
    target, network = resolve_device(device), read_network(source)
    steps = steps_of(specification) if specification else None
    return NetworkTransformer(network, _graph(network, loopy, memory), loopy, steps).to(target)


def _graph(network: Network, loopy: Schedule | None, memory: int | None) -> SparseGraph:
    return declared_graph(network) if loopy else junction_tree(network, memory or memory_budget())


def _owners(start: Integers) -> Integers:
    return np.repeat(np.arange(len(start) - 1), np.diff(start))


def _log(values: Tensor) -> Tensor:
    """A logarithm whose gradient at zero is 0, not NaN."""
    zero = values == 0
    return values.masked_fill(zero, 1).log().masked_fill(zero, -math.inf)


def _finite(logs: Tensor) -> Tensor:
    return logs.masked_fill(logs.isneginf(), 0)


def _log_distance(new: Tensor, old: Tensor) -> Tensor:
    """A tiny probability can still decide a posterior, so messages are compared in logarithms."""
    distance = (new.clamp(min=_LEAST_LOG) - old.clamp(min=_LEAST_LOG)).abs()
    return distance.masked_fill(new.isneginf() != old.isneginf(), math.inf)


def _terms(formula: sympy.Expr, logs: Tensor) -> Tensor:
    """[..., 2]: what each log adds to a score, and whether it masks it. Both can be taken back."""
    masked = logs.isneginf()
    added = evaluate(formula, {X: logs.masked_fill(masked, 0)}).masked_fill(masked, 0)
    return torch.stack([added, masked.to(logs)], -1)


def _weights(formula: sympy.Expr, terms: Tensor) -> Tensor:
    """The log weight of summed terms."""
    score, masks = terms.unbind(-1)
    return evaluate(formula, {X: score}).masked_fill(masks > 0.5, -math.inf)


def _log_sum(logs: Tensor, group: Tensor, groups: int) -> Tensor:
    """log Σ exp over the rows of each group."""
    top = logs.new_full((groups, logs.shape[1]), -math.inf)
    top = _finite(top.scatter_reduce(0, group[:, None].expand_as(logs), logs.detach(), "amax"))
    return top + _log(torch.zeros_like(top).index_add(0, group, (logs - top[group]).exp()))


def _log_softmax(logs: Tensor, group: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    totals = _log_sum(logs, group, groups)
    return logs - _finite(totals)[group], totals
