"""A network of pairs as the looped transformer's tokens: one for each directed edge."""

from collections.abc import Sequence

import numpy as np
import torch

from bpverify.core.errors import InputError
from bpverify.models.networks.network import Factor, Integers

PORTS = 3
"""The most neighbours that a variable may have."""


class EdgeTokens:
    """Token 2k + i is the message from table k to the i-th variable of its scope.

    Each variable numbers its neighbours by port. A token attends to the three tokens that arrive
    at its sender's ports, and its role is the port of the one that runs against it. An unused port
    holds a last token, whose message is zero.
    """

    def __init__(self, names: Sequence[str], factors: Sequence[Factor]) -> None:
        for each in factors:
            if each.table.shape != (2, 2) or not each.table.all():
                raise InputError(
                    "the looped transformer takes tables with no zeros over two variables of two "
                    f"states, unlike that over {', '.join(names[v] for v in each.scope[:4])}"
                )
        receiver = np.array([each.scope for each in factors], dtype=np.int64).reshape(-1)
        self.count, degrees = len(receiver), np.bincount(receiver, minlength=len(names))
        if degrees.max() > PORTS:
            raise InputError(
                f"the looped transformer takes variables of up to {PORTS} neighbours, "
                f"and {names[int(degrees.argmax())]} has {degrees.max()}"
            )
        edges, order = np.arange(self.count), receiver.argsort(kind="stable")
        port = np.empty_like(receiver)
        port[order] = edges - (degrees.cumsum() - degrees)[receiver[order]]
        arriving = np.full((len(names), PORTS), self.count)
        arriving[receiver, port] = edges
        logs = np.log([(each.table.T, each.table) for each in factors]).reshape(-1, 4)

        self.receiver = torch.from_numpy(receiver)
        self.sender, self.role = self.receiver[edges ^ 1], torch.from_numpy(port[edges ^ 1])
        self.arriving = torch.from_numpy(arriving)  # [variable, port]
        self.sources = self.arriving[self.sender]  # [token, port]
        self.table = torch.from_numpy(logs[:, 1:] - logs[:, :1])
        """[token, 3]: the logs of f₀₁, f₁₀ and f₁₁ over f₀₀, for f[sender, receiver]."""

    @property
    def depth(self) -> int | None:
        """The rounds after which no message of BP changes, or None if the graph has a loop."""
        others = torch.arange(PORTS) != self.role[:, None]
        return settling_time(self.sources.where(others, self.count).numpy())


def settling_time(sources: Integers) -> int | None:
    """The longest chain of tokens [token, source] that read each other, or None if it is endless.

    The token past the last reads nothing, and does not count.
    """
    count = len(sources)
    readers: list[list[int]] = [[] for _ in range(count + 1)]
    for token, read in enumerate(sources.tolist()):
        for each in read:
            readers[each].append(token)
    waiting, ready, rounds = [sources.shape[1]] * count, [count], -1
    while ready:
        rounds, settled, ready = rounds + 1, ready, []
        for token in (token for each in settled for token in readers[each]):
            waiting[token] -= 1
            if not waiting[token]:
                ready.append(token)
    return None if any(waiting) else rounds
