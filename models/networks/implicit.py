"""The factor graph that a gather-update layer defines on one input (Lean's `implicitGraph`)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.models.gather_update.layer import GatherUpdate

LISTED_TOKENS = 12
"""Up to here, a message is summed over every row of its table."""


@dataclass(frozen=True, slots=True)
class ImplicitGraph:
    """Factor k of token i gives it the state 1 with weight offset[i, k] + coupling[i, k] · x,
    where x holds the states of all senders, and the state 0 with one minus that."""

    offset: Tensor  # [token, 2]
    coupling: Tensor  # [token, 2, sender]
    exponent: Tensor  # [2]
    prior_log_odds: float
    clamp: float

    def tables(self, senders: Tensor) -> Tensor:
        """The entries [token, 2, row, state] for these rows [row, sender] of states."""
        true = self.offset[..., None] + self.coupling @ senders.T
        return torch.stack([1 - true, true], -1)

    def round(self, beliefs: Tensor) -> Tensor:
        """One round of weighted sum-product, from the senders' beliefs [token]."""
        tokens = len(beliefs)
        if tokens <= LISTED_TOKENS:
            rows = (torch.arange(2**tokens)[:, None] >> torch.arange(tokens) & 1).to(beliefs)
            weights = torch.where(rows == 1, beliefs, 1 - beliefs).prod(1)
            messages = weights @ self.tables(rows)
        else:  # an affine table's mean is its value at the mean
            messages = self.tables(beliefs[None])[:, :, 0]
        logs = self.exponent @ messages.clamp(self.clamp, 1 - self.clamp).log()
        return (logs + logs.new_tensor([0, self.prior_log_odds])).softmax(-1)[:, 1]


@torch.no_grad()
def implicit_graph(layer: GatherUpdate, beliefs: Tensor, pointers: Tensor) -> ImplicitGraph:
    """The graph for beliefs [token] and pointers [token, 2]. Beliefs only set the attention."""
    embed, attn, ffn = layer.embed, layer.attn, layer.ffn
    fixed = embed["position"] + embed["pointer"][torch.arange(2), pointers].sum(1)
    x = beliefs[:, None] * embed["belief"] + fixed
    attention = ((x @ attn["query"].mT) @ (x @ attn["key"].mT).mT).softmax(-1)
    through = ffn["read"] @ attn["value"]  # [head, slot, width]
    own = torch.eye(len(x)).to(x)[:, None] * (ffn["read"] @ embed["belief"])[:, None]
    return ImplicitGraph(
        offset=fixed @ ffn["read"].T + ffn["read_bias"] + (attention @ fixed @ through.mT).sum(0),
        coupling=own + torch.einsum("hij,hk->ikj", attention, through @ embed["belief"]),
        exponent=ffn["weight"].detach(),
        prior_log_odds=float(ffn["bias"]),
        clamp=layer.clamp,
    )
