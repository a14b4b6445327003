"""A network as the transformer's tokens, laid out by Lean's exported terms, and the read-out."""

import itertools
import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import sympy
import torch
from numpy.typing import NDArray
from torch import Tensor

from bpverify.bridge.specification import shipped_specification
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.expressions import evaluate, lean_formula
from bpverify.models.message_passing.edges import settling_time
from bpverify.models.message_passing.module import TASK
from bpverify.models.message_passing.rewriting import narrow_graph
from bpverify.models.message_passing.tables import AXES, Tables
from bpverify.models.networks.evidence import encode_cases
from bpverify.models.networks.network import Floats, Integers
from bpverify.models.networks.reading import read_network

TOKENS = Limit(2**16, "tokens")
"""Every token attends to every token, so a block's time grows as the square of their number."""

_FLOOR_ERROR = 1e-13
"""What the floor under zeros may add to a marginal in float64, by `floor_marginal_error`."""

_FLOAT32_LOG_FLOOR = -24.0
"""A gate's step adds and cancels numbers of the floor's size, so in float32 a lower one costs more
in rounding than it saves. Lean's bound is then of no use on a large graph: evidence of probability
p can be off by about exp(-24) / p for each zero."""

_DIGITS = 3


class NetworkTokens:
    """Encodes a binary network for `MessagePassing`, and reads posteriors from what it returns.

    There is a token for each edge of the narrow graph, and a last one that holds zero.
    """

    def __init__(self, source: object) -> None:
        self.network = read_network(source)
        self.graph = narrow_graph(self.network)
        self.tables = Tables.of(self.graph)
        self.edge_factor, self.edge_axis = np.nonzero(self.tables.present)
        self.edge_variable = self.tables.scopes[self.tables.present]
        self.count = len(self.edge_variable) + 1
        TOKENS.check(self.count, "for the transformer, the network")
        self._construction = shipped_specification().constructions[TASK]

    @cached_property
    def sources(self) -> Integers:
        """[token, head]: whose message each head fetches, as in Lean's `instruction`."""
        arriving: list[list[int]] = [[] for _ in self.graph.copy_of]
        for edge, variable in enumerate(self.edge_variable):
            arriving[variable].append(edge)
        sources = np.full((self.count, 2), self.count - 1)
        for edge, (factor, axis) in enumerate(zip(self.edge_factor, self.edge_axis, strict=True)):
            first, arity = edge - axis, len(self.graph.factors[factor].scope)
            siblings = [each for each in range(first, first + arity) if each != edge]
            for head, sibling in enumerate(siblings):
                read = [each for each in arriving[self.edge_variable[sibling]] if each != sibling]
                sources[edge, head : head + len(read)] = read
        return sources

    @cached_property
    def depth(self) -> int | None:
        """The blocks after which no message changes, or None if the graph has a loop."""
        return settling_time(self.sources[:-1])

    @cached_property
    def log_least_weight(self) -> float:
        """With each table scaled to at most 1, any assignment that has weight has this much."""
        logs = self.tables.logs[0].reshape(-1, 2**AXES)
        return float((np.where(logs > -np.inf, logs, np.inf).min(1) - logs.max(1)).sum())

    def log_floor(self, dtype: torch.dtype) -> float:
        """The log of what takes the place of a zero, in a table that is scaled to at most 1."""
        if dtype != torch.float64:
            return _FLOAT32_LOG_FLOOR
        return self.log_least_weight + math.log(_FLOOR_ERROR) - self.tables.variables * math.log(2)

    def seen(self, observed: Integers) -> Integers:
        """Observed states [case, named variable], for every variable of the narrow graph."""
        named = np.where(self.graph.copy_of < observed.shape[1], self.graph.copy_of, -1)
        return np.where(named >= 0, observed[:, named], -1)

    def encode(
        self,
        cases: Iterable[Mapping[str, object]] = ({},),
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Tokens [case, token, width] with flat messages, for evidence dictionaries."""
        tables = self.tables.given(self.seen(encode_cases(self.network, cases)))
        for case in np.flatnonzero(tables.refuted())[:1]:
            raise InputError(f"case {case + 1}: the evidence has probability zero")
        return self.embed(tables.floored(self.log_floor(dtype))).to(dtype)

    def oriented(self, tables: Tables) -> Floats:
        """Each token's log table [case, token, state, state, state], with its receiver last."""
        logs = np.zeros((len(tables.logs), self.count, 2, 2, 2))
        for axis in range(AXES):
            edges = np.flatnonzero(self.edge_axis == axis)
            logs[:, edges] = np.moveaxis(tables.logs[:, self.edge_factor[edges]], 2 + axis, -1)
        return logs

    @cached_property
    def ternary(self) -> NDArray[np.bool_]:
        """[token]: whether its two sources are about two variables, and not one."""
        return np.append(self.tables.present[self.edge_factor, AXES - 1], False)

    def embed(self, tables: Tables) -> Tensor:
        """Tokens in float64, for tables with no zeros."""
        logs, ternary = self.oriented(tables), self.ternary
        fields = {}
        for r, s, o in itertools.product(range(2), repeat=AXES):
            fields[f"triple_{r}_{s}_{o}"] = np.where(ternary, logs[..., r, s, o], 0)
            fields[f"pair_{r}_{o}"] = np.where(ternary, 0, logs[..., r, 0, o])
        indices = {"index": np.arange(self.count)}
        indices |= {f"source_{head}": each for head, each in enumerate(self.sources.T)}
        for name, rest in indices.items():
            for place in reversed(range(1, _DIGITS)):
                rest, fields[f"{name}_{place}"] = np.divmod(rest, self._construction.parts["base"])
            fields[f"{name}_0"] = rest
        values = {sympy.Symbol(n): torch.from_numpy(each).double() for n, each in fields.items()}
        return torch.stack([evaluate(t, values) for t in self._construction.tensors["token"]], -1)

    def messages(self, tokens: Tensor) -> Tensor:
        """[case, edge]: the log-odds that the tokens hold."""
        dimension: int = self._construction.parts["message_dimension"]
        return tokens[:, :-1, dimension]

    def read_out(
        self, tokens: Tensor, cases: Iterable[Mapping[str, object]] | Integers = ({},)
    ) -> Tensor:
        """Posteriors [case, state], laid out as `network.columns`, for the cases encoded."""
        observed = cases if isinstance(cases, np.ndarray) else encode_cases(self.network, cases)
        if tokens.shape[:2] != (len(observed), self.count):
            shapes = f"{list(tokens.shape)}, not [{len(observed)}, {self.count}, width]"
            raise InputError(f"the tokens have shape {shapes}")
        variable, named, states = (
            torch.from_numpy(each).to(tokens.device)
            for each in (self.edge_variable, self.graph.renamed[: observed.shape[1]], observed)
        )
        totals = tokens.new_zeros(len(tokens), self.tables.variables)
        odds = totals.index_add(1, variable, self.messages(tokens))[:, named]
        beliefs = lean_formula(self._construction.parts["read_out"], torch.stack([-odds, odds], 2))
        certain = torch.stack([1 - states, states], 2).to(beliefs)
        return beliefs.where(states[..., None] < 0, certain).flatten(1)
