"""A small attention model that pools two beliefs, and a task of your own for it."""

import sympy
from torch import Tensor, nn

import bpverify


class Pooler(nn.Module):
    """Each belief is a token. One encoder layer mixes them, and their mean is read out."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(1, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
        self.readout = nn.Linear(16, 1)

    def forward(self, beliefs: Tensor) -> Tensor:
        tokens = self.layer(self.embed(beliefs.logit()[..., None]))
        return self.readout(tokens.mean(1)).sigmoid()


def neutral() -> bpverify.Task:
    """Even odds should leave a belief as it is."""
    return bpverify.Task(
        name="neutral",
        box={"belief": (0.05, 0.95), "other": (0.5, 0.5)},
        reference={0: sympy.Symbol("belief")},
    )
