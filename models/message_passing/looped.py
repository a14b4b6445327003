"""The looped transformer that `train message-passing` fits."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bpverify.models.message_passing.edges import PORTS, EdgeTokens
from bpverify.models.message_passing.module import LINEAR_FROM, check_arrays, filled

MODEL = "looped-transformer"

NAMES = (
    *(f"{layer}.weight" for layer in ("query", "key", "value", "output")),
    *(f"{layer}.{part}" for layer in ("hidden", "message") for part in ("weight", "bias")),
)


class LoopedTransformer(nn.Module):
    """One block, applied in a loop. A token carries only its message m from round to round.

        slot ← evidence + Σ_h O_h Σ_j softmax_j((Q_h role)·(K_h port_j)) V_h m_j
        m    ← message(softplus(hidden(slot, table)))

    Here j runs over the edges into the sender, the reverse edge among them. Roles and ports are
    one-hot codes, and evidence is in log-odds. A round takes time linear in the edges.
    """

    def __init__(self, heads: int = 2, rank: int = 3, units: int = 6) -> None:
        super().__init__()
        self.query = nn.Linear(PORTS, heads * rank, bias=False)
        self.key = nn.Linear(PORTS, heads * rank, bias=False)
        self.value = nn.Linear(1, heads, bias=False)
        self.output = nn.Linear(heads, 1, bias=False)
        self.hidden = nn.Linear(4, units)
        self.message = nn.Linear(units, 1)
        self.activation = nn.Softplus(threshold=LINEAR_FROM)

    def by_head(self, layer: nn.Linear) -> Tensor:
        """[head, rank, code]: the queries or the keys of the one-hot codes."""
        return layer.weight.reshape(self.value.out_features, -1, PORTS)

    def attention(self) -> Tensor:
        """[head, role, port]. Scores depend on the codes alone, so they serve every round."""
        return (self.by_head(self.query).mT @ self.by_head(self.key)).softmax(2)

    def gains(self) -> Tensor:
        """[role, port]: how much of each message the heads together add to the slot."""
        through = self.output.weight[0] * self.value.weight[:, 0]
        return (through[:, None, None] * self.attention()).sum(0)

    def slots(self, tokens: EdgeTokens, evidence: Tensor, messages: Tensor) -> Tensor:
        """[batch, token], after attention."""
        fetched = pad(messages, (0, 1))[:, tokens.sources] * self.gains()[tokens.role]
        return evidence[:, tokens.sender] + fetched.sum(2)

    def mlp(self, slots: Tensor, table: Tensor) -> Tensor:
        """The new messages [batch, token], given each token's table [token, 3]."""
        inputs = torch.cat([slots[..., None], table.to(slots).expand(len(slots), -1, -1)], 2)
        messages: Tensor = self.message(self.activation(self.hidden(inputs)))
        return messages[..., 0]

    def step(self, tokens: EdgeTokens, evidence: Tensor, messages: Tensor) -> Tensor:
        """One round, on messages [batch, token] and evidence [batch, variable]."""
        return self.mlp(self.slots(tokens, evidence, messages), tokens.table)

    def forward(self, tokens: EdgeTokens, evidence: Tensor, rounds: int) -> Tensor:
        """Each variable's log-odds [batch, variable], after so many rounds from zero."""
        messages = evidence.new_zeros(len(evidence), tokens.count)
        for _ in range(rounds):
            messages = self.step(tokens, evidence, messages)
        return pooled(tokens, evidence, messages)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """The module with this state dict, whose shapes give its sizes."""
        check_arrays(tensors)
        heads, ranks, units = (len(tensors[f"{n}.weight"]) for n in ("value", "key", "hidden"))
        with torch.device("meta"):
            return filled(cls(heads, max(1, ranks // heads), units), tensors)


def pooled(tokens: EdgeTokens, evidence: Tensor, messages: Tensor) -> Tensor:
    """The read-out, which has no weights: each variable's evidence plus its messages."""
    return evidence + pad(messages, (0, 1))[:, tokens.arriving].sum(2)
