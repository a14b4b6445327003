"""Answers `infer` by running the proven block on a network's tokens, in float64."""

import math

import numpy as np
import sympy
import torch

from bpverify.bridge.specification import shipped_specification
from bpverify.core.errors import InputError
from bpverify.models.devices import resolve_device
from bpverify.models.message_passing.construction import construct_stack
from bpverify.models.message_passing.errors import ErrorRecursion
from bpverify.models.message_passing.module import TASK
from bpverify.models.message_passing.tables import Tables
from bpverify.models.message_passing.tokens import NetworkTokens
from bpverify.models.networks.engine import Beliefs, Solver
from bpverify.models.networks.graph import Schedule
from bpverify.models.networks.junction import memory_budget
from bpverify.models.networks.network import Floats, Integers, Network

_BYTES_A_TOKEN = 2048
_TOKENS_AT_ONCE = 2**16


class TransformerEngine(Solver):
    """As many blocks as a forest needs, or with a `schedule`, until the messages settle."""

    def __init__(
        self,
        network: Network,
        schedule: Schedule | None = None,
        *,
        device: str = "cpu",
        memory: int | None = None,
    ) -> None:
        self.network, self.schedule, self.device = network, schedule, resolve_device(device)
        if schedule and schedule.damping:
            raise InputError("the transformer's rounds are not damped; leave the damping at 0")
        self.tokens = NetworkTokens(network)
        if schedule is None and self.tokens.depth is None:
            raise InputError(
                "the network has a loop, so the transformer does not give its marginals; "
                "add --loopy for an approximation, or use the default engine"
            )
        self.cells = self.tokens.count
        # On a GPU, attention in float64 holds the scores and the weights of both heads.
        a_token = _BYTES_A_TOKEN + (4 * 8 * self.cells if self.device.type == "cuda" else 0)
        fitting = (memory or memory_budget()) // (a_token * self.cells)
        if not fitting:
            needed = a_token * self.cells / 2**30
            raise InputError(f"the transformer needs {needed:.2g} GiB, more than --memory allows")
        self._cases_at_once = max(1, min(fitting, _TOKENS_AT_ONCE // self.cells))
        built = construct_stack(self.tokens.tables.variables)
        self.module, self.sharpness = built.module.double().to(self.device), built.sharpness
        self._log_floor = self.tokens.log_floor(torch.float64)

    @property
    def theorems(self) -> tuple[str, ...]:
        """Those that apply to this run."""
        construction = shipped_specification().constructions[TASK]
        return (
            *construction.theorems,
            *([] if self.schedule else construction.parts["tree_theorems"]),
        )

    def proven_error(self) -> float:
        """On a forest: what softmax and the floor under zeros add to a marginal, over the reals."""
        formulas, tokens = shipped_specification().formulas, self.tokens
        leak = float(formulas["leakError"](tokens.count, -self._log_floor, self.sharpness))
        recursion = ErrorRecursion(tokens.tables.variables, tokens.graph.factors)
        softmax = recursion.belief_errors(recursion.message_errors(leak, tokens.depth or 0, 1.0))
        logs = self._log_floor, tokens.tables.variables * math.log(2), tokens.log_least_weight
        return float(softmax.max() + formulas["floorError"](*map(sympy.exp, logs)))

    def run(self, observed: Integers) -> Beliefs:
        """The tables' zeros tell which cases are impossible, since a floor hides them."""
        count = len(observed)
        found = Beliefs(
            np.zeros((count, self.network.width)),
            np.full(count, -np.inf),
            np.zeros(count),
            np.zeros(count, dtype=np.int64),
        )
        for start in range(0, count, self._cases_at_once):
            part = np.arange(start, min(count, start + self._cases_at_once))
            possible = part[~self.tokens.tables.given(self.tokens.seen(observed[part])).refuted()]
            if len(possible):
                self._answer(observed[possible], found, possible)
        return found

    def _answer(self, observed: Integers, found: Beliefs, cases: Integers) -> None:
        seen = self.tokens.seen(observed)
        given = self.tokens.tables.given(seen)
        tables = given.floored(self._log_floor)
        with torch.no_grad():
            stream, found.change[cases], found.rounds[cases] = self._settle(tables)
        found.beliefs[cases] = self.tokens.read_out(stream, observed).numpy()
        freed = (seen >= 0).sum(1) * math.log(2)  # an observed variable now has both its states
        log_weight = tables.log_weight(self.tokens.messages(stream).numpy())
        found.log_weight[cases] = log_weight + given.log_scales.sum(1) - freed

    def _settle(self, tables: Tables) -> tuple[torch.Tensor, Floats, int]:
        """The last tokens, the last change of a log message, and the number of blocks."""
        stream, change = self.tokens.embed(tables).to(self.device), np.zeros(len(tables.logs))
        if self.schedule is None:
            blocks = self.tokens.depth or 0
            return self.module(stream, blocks).cpu(), change, blocks
        blocks, after = 0, self._log_messages(stream)
        while blocks < self.schedule.iterations:
            stream, blocks = self.module(stream), blocks + 1
            before, after = after, self._log_messages(stream)
            change = abs(after - before).max((0, 2), initial=0)
            if (change < self.schedule.tolerance).all():
                break
        return stream.cpu(), change, blocks

    def _log_messages(self, stream: torch.Tensor) -> Floats:
        odds = self.tokens.messages(stream).cpu().numpy()
        return np.asarray(-np.logaddexp(0, [odds, -odds]))
