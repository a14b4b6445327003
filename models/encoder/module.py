"""The stock encoder of Experiment 1, for the two-variable task."""

from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor, nn

ACTIVATIONS: Mapping[str, Callable[[], nn.Module]] = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid}

_FEATURES, _WIDTH, _HEADS, _HIDDEN, _LAYERS = 8, 32, 2, 128, 2


class Encoder(nn.Module):
    """Two pre-norm layers and a readout: tokens [batch, n, 8] to probabilities [batch, n]."""

    def __init__(self, activation: str = "relu") -> None:
        super().__init__()
        nonlinear = ACTIVATIONS[activation]
        self.embed = nn.Linear(_FEATURES, _WIDTH)
        layer = nn.TransformerEncoderLayer(
            _WIDTH, _HEADS, _HIDDEN, 0.0, nonlinear(), batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, _LAYERS, enable_nested_tensor=False)
        self.readout = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nonlinear(), nn.Linear(_WIDTH, 1))

    def forward(self, tokens: Tensor) -> Tensor:
        """Each token's belief."""
        logits: Tensor = self.readout(self.encoder(self.embed(tokens)))
        return logits[..., 0].sigmoid()


ENCODERS: Mapping[str, Callable[[], nn.Module]] = {
    f"{activation}-encoder": partial(Encoder, activation) for activation in ACTIVATIONS
}
"""The names that `--model` takes beside FILE.py:NAME, and that a checkpoint's metadata gives."""
