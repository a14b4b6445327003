"""A stack of attention blocks, and a classifier around it."""

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.models.phase.attention import PhaseAttention
from bpverify.models.phase.cells import Cell, resolve_cell
from bpverify.models.phase.fields import Linear, Norm, as_complex, as_real, feed_forward


class PhaseBlock(nn.Module):
    """Attention and then a feed-forward network, each normalised first and added to its input."""

    def __init__(self, attention: PhaseAttention, expansion: int = 4) -> None:
        super().__init__()
        width = attention.width
        self.first_norm, self.attention, self.second_norm = Norm(width), attention, Norm(width)
        self.feed_forward = feed_forward(width, expansion * width, attention.cell.complex)

    def forward(
        self,
        x: Tensor,
        *,
        padding: Tensor | None = None,
        causal: bool = False,
        last: int | None = None,
    ) -> Tensor:
        """[batch, token, width] to the same, or to its `last` tokens alone."""
        normed, kept = self.first_norm(x), slice(-last if last else None, None)
        x = x[:, kept] + self.attention(normed[:, kept], normed, padding=padding, causal=causal)
        result: Tensor = x + self.feed_forward(self.second_norm(x))
        return result


class PhaseTransformer(nn.Module):
    """`depth` blocks and a last normalisation. `PhaseAttention` explains the other arguments."""

    def __init__(
        self,
        width: int,
        heads: int = 4,
        depth: int = 4,
        cell: str | Cell = "pct",
        *,
        tokens: int = 128,
        rope: bool = True,
        expansion: int = 4,
    ) -> None:
        super().__init__()
        if min(depth, expansion) < 1:
            raise InputError("the depth and the expansion must each be at least 1")
        self.blocks = nn.ModuleList(
            PhaseBlock(PhaseAttention(width, heads, cell, tokens=tokens, rope=rope), expansion)
            for _ in range(depth)
        )
        self.norm = Norm(width)

    def forward(
        self,
        x: Tensor,
        *,
        padding: Tensor | None = None,
        causal: bool = False,
        last: int | None = None,
    ) -> Tensor:
        """[batch, token, width] to the same. With `last`, only that many tokens are finished."""
        if x.ndim != 3 or x.shape[-1] != len(self.norm.gain):
            shape = f"[batch, token, {len(self.norm.gain)}], not {[*x.shape]}"
            raise InputError(f"expected shape {shape}")
        for place, block in enumerate(self.blocks, 1):
            kept = last if place == len(self.blocks) else None
            x = block(x, padding=padding, causal=causal, last=kept)
        result: Tensor = self.norm(x)
        return result


class PhaseClassifier(nn.Module):
    """Appends `reads` learned tokens to a sequence, and classifies each.

    The sequence holds tokens below `symbols`, or else complex signals of `channels` channels, of
    which a real cell gets both parts. `width` is that of a complex cell; a real one is widened.
    """

    def __init__(
        self,
        cell: str | Cell,
        *,
        classes: int,
        tokens: int,
        symbols: int = 0,
        channels: int = 1,
        reads: int = 1,
        width: int = 128,
        heads: int = 4,
        depth: int = 4,
        expansion: int = 4,
    ) -> None:
        super().__init__()
        cell = resolve_cell(cell)
        width = cell.fair_width(width, heads)
        numbers = 2 * width if cell.complex else width
        self.is_complex, self.reads, self.symbols = cell.complex, reads, symbols
        self.embed = (
            nn.Embedding(symbols, numbers)
            if symbols
            else Linear(channels * (1 if cell.complex else 2), width, cell.complex)
        )
        self.offset = nn.Parameter(torch.randn(numbers) * (0.0 if symbols else 0.5))
        self.question = nn.Parameter(torch.randn(numbers))
        self.stack = PhaseTransformer(
            width, heads, depth, cell, tokens=tokens + reads, expansion=expansion
        )
        self.readout = nn.Linear(numbers, classes)

    def forward(self, sequence: Tensor) -> Tensor:
        """Logits [batch, read, class], for [batch, token] or complex [batch, token, channel]."""
        embedded = as_real(self.embed(sequence if self.is_complex else as_real(sequence)))
        questions = self.question.expand(len(sequence), self.reads, -1)
        x = torch.cat([embedded + self.offset, questions], 1)
        read = self.stack(as_complex(x) if self.is_complex else x, last=self.reads)
        logits: Tensor = self.readout(as_real(read))
        return logits
