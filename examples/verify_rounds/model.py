"""A model that passes messages along a chain of binary variables, with one learned table."""

import torch
from torch import Tensor, nn


class Chain(nn.Module):
    """Likelihoods [batch, state] to posteriors [batch, state], for a chain of any length."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.tensor([[2.0, 1.0], [1.0, 2.0]]))

    def messages(self, evidence: Tensor, table: Tensor) -> Tensor:
        """What each variable hears from the one before it."""
        heard = [torch.ones_like(evidence[:, 0])]
        for each in evidence.unbind(1)[:-1]:
            message = (heard[-1] * each) @ table
            heard.append(message / message.sum(-1, keepdim=True))
        return torch.stack(heard, 1)

    def forward(self, likelihoods: Tensor) -> Tensor:
        evidence = likelihoods.unflatten(1, (-1, 2))
        forward = self.messages(evidence, self.table)
        backward = self.messages(evidence.flip(1), self.table.T).flip(1)
        beliefs = evidence * forward * backward
        return (beliefs / beliefs.sum(-1, keepdim=True)).flatten(1)
