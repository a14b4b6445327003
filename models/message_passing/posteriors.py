"""Our two looped transformers on one network, as modules from likelihoods to posteriors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.models.files.selection import Selection, select_weights
from bpverify.models.gather_update.tampering import interception
from bpverify.models.message_passing import looped, module
from bpverify.models.message_passing.edges import EdgeTokens
from bpverify.models.message_passing.looped import LoopedTransformer, pooled
from bpverify.models.message_passing.module import MessagePassing
from bpverify.models.message_passing.tables import Tables
from bpverify.models.message_passing.tokens import NetworkTokens
from bpverify.models.networks.network import Factor
from bpverify.models.tasks.likelihoods import Inferred
from bpverify.models.tasks.task import Task

Looped = LoopedTransformer | MessagePassing

_KINDS: dict[str, tuple[type[Looped], tuple[str, ...]]] = {
    looped.MODEL: (LoopedTransformer, looped.NAMES),
    module.TASK: (MessagePassing, module.NAMES),
}


class Posteriors(nn.Module, ABC):
    """Runs a block for `rounds`. Once `deadline` has passed, a run raises TimeoutError."""

    block: Looped
    rounds: int

    def __init__(self, reference: Inferred) -> None:
        super().__init__()
        self.reference, self.deadline, network = reference, Deadline(), reference.network
        unnamed = range(len(network.states), len(network.sizes))
        self.names = [*network.states, *(f"gate {v}" for v in unnamed)]
        for name, prior in zip(self.names, reference.priors, strict=True):
            if len(prior) != 2 or not prior.all():
                raise InputError(
                    f"a looped transformer takes variables with two possible states, unlike {name}"
                )
        self.prior = torch.from_numpy(np.diff(np.log(reference.priors))[:, 0])

    def evidence(self, likelihoods: Tensor) -> Tensor:
        """[batch, variable] in float64: the log-odds of its likelihoods and its own tables."""
        odds = likelihoods.double().log().unflatten(1, (-1, 2)).diff()[..., 0]
        return self.prior + nn.functional.pad(odds, (0, len(self.prior) - odds.shape[1]))

    def _rounds(self, depth: int | None) -> int:
        if self.reference.rounds is not None:
            return self.reference.rounds
        if depth is None:
            raise InputError(
                "the network has a loop, so no number of rounds is exact; give --rounds"
            )
        return depth

    @property
    @abstractmethod
    def work(self) -> float:
        """The cost of one input, in about the time that a small MLP takes for one token."""


class TrainedPosteriors(Posteriors):
    """A token for each directed edge, with each variable's evidence added to its slots."""

    block: LoopedTransformer

    def __init__(self, block: LoopedTransformer, reference: Inferred) -> None:
        super().__init__(reference)
        self.block, self.tokens = block, EdgeTokens(self.names, reference.factors)
        self.rounds = self._rounds(self.tokens.depth)

    @property
    def work(self) -> float:
        """Linear in the edges."""
        return self.tokens.count * self.rounds

    def messages(self, evidence: Tensor) -> Tensor:
        """[batch, token], after the last round. Messages that a round keeps are final."""
        messages = evidence.new_zeros(len(evidence), self.tokens.count)
        for _ in range(self.rounds):
            self.deadline.check()
            messages, before = self.block.step(self.tokens, evidence, messages), messages
            if messages.equal(before):
                break
        return messages

    def forward(self, likelihoods: Tensor) -> Tensor:
        """Posteriors [batch, state]."""
        evidence = self.evidence(likelihoods).to(likelihoods)
        odds = pooled(self.tokens, evidence, self.messages(evidence))
        return torch.stack([-odds, odds], 2).sigmoid().flatten(1)[:, : likelihoods.shape[1]]


class ProvenPosteriors(Posteriors):
    """Lean's tokens, with one table for each variable's evidence.

    Against some rounds of BP, those tables' tokens start with their messages, as BP's do.
    """

    block: MessagePassing

    def __init__(self, block: MessagePassing, reference: Inferred) -> None:
        super().__init__(reference)
        flat = [Factor((v,), np.ones(2)) for v in range(len(self.names))]
        network = replace(reference.network, factors=(*flat, *reference.factors), normalised=False)
        self.block, self.tokens = block, NetworkTokens(network)
        self.rounds = self._rounds(self.tokens.depth)
        self.primed = reference.rounds is not None
        if self.primed and self.tokens.graph.rewritten:
            raise InputError(
                "this network is rewritten for the constructed block, so a block is not a round "
                "of its BP; leave out --rounds, or use a network of chains and rings"
            )
        width = self.tokens.embed(self.tables(self.prior[None])).shape[2]
        if block.key.in_features != width:
            raise InputError(f"the block has width {block.key.in_features}, and tokens {width}")

    @property
    def work(self) -> float:
        """Every token attends to every token."""
        return self.tokens.count * (5 + self.tokens.count / 30) * self.rounds

    def tables(self, evidence: Tensor) -> Tables:
        """With a floor under their zeros. The evidence has the first tables, and tokens."""
        floored = self.tokens.tables.floored(self.tokens.log_floor(self.block.key.weight.dtype))
        logs = floored.logs.repeat(len(evidence), 0)
        logs[:, : len(self.names), 1] = evidence.numpy()[..., None, None]
        return replace(floored, logs=logs)

    def forward(self, likelihoods: Tensor) -> Tensor:
        """Posteriors [batch, state]."""
        evidence = self.evidence(likelihoods)
        stream = self.tokens.embed(self.tables(evidence)).to(likelihoods)
        if self.primed:
            self.tokens.messages(stream)[:, : len(self.names)] = evidence
        for _ in range(self.rounds):
            self.deadline.check()
            stream = self.block(stream)
        unseen = np.full((len(stream), likelihoods.shape[1] // 2), -1)
        return self.tokens.read_out(stream, unseen)


def stored_block(
    tensors: Mapping[str, Tensor], recorded: str | None, key: str | None
) -> tuple[Looped, Selection] | None:
    """The block that a checkpoint records, or whose tensors it names. None for any other model."""
    for model, (kind, names) in _KINDS.items():
        if model == recorded or all(any(each.endswith(n) for each in tensors) for n in names):
            selection = select_weights(tensors, names, key)
            weights = {
                name: each.detach().cpu().clone() for name, each in selection.weights.items()
            }
            return kind.from_tensors(weights), selection
    return None


def on_network(block: nn.Module, task: Task) -> nn.Module:
    """One of our blocks, ready for the task's likelihoods. Any other module is left as it is."""
    if type(block) not in (LoopedTransformer, MessagePassing):
        return block
    if not isinstance(task.expected, Inferred) or task.encode is not task.expected.likelihoods:
        raise InputError("a looped transformer needs a network as its task, with soft evidence")
    rebuilt = (
        None if (cause := interception(block)) else stored_block(block.state_dict(), None, None)
    )
    if rebuilt is None or _make(rebuilt[0]) != _make(block):
        cause = cause or "its layers or its precision were changed"
        raise InputError(f"the module may not compute what its weights say, as {cause}")
    if isinstance(rebuilt[0], LoopedTransformer):
        return TrainedPosteriors(rebuilt[0], task.expected)
    return ProvenPosteriors(rebuilt[0], task.expected)


def _make(block: nn.Module) -> object:
    """All that sets a block's function apart, other than its weights' values."""
    weights = [(type(each), each.dtype) for each in block.parameters()]
    return repr(block), [*map(type, block.modules())], weights
