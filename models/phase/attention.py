"""The one attention of all cells."""

import math

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.models.phase.cells import Cell, gate_function, resolve_cell
from bpverify.models.phase.fields import Linear, ModRelu, as_complex, as_real, length
from bpverify.models.phase.kernel import Gate, attend

_ROPE_BASE = 10_000.0
_SCREEN_START = -3.0


class PhaseAttention(nn.Module):
    """out_i = W_o Σ_j gate(Re⟨q_i, k_j⟩·√d + b) v_j, with unit q and k and d = width / heads.

    That is the default `cell`. One that does not normalise divides by √d instead. The screen gate
    is relu(1 + r·(cos − 1))² with r learned, and its sum h becomes h·tanh‖h‖/‖h‖ times an output
    gate. b starts at −log `tokens`, so give the length that you expect. `width` is taken as it
    is: see `Cell.fair_width`. A `gate` of your own, on each score alone, replaces the cell's.
    """

    def __init__(
        self,
        width: int,
        heads: int = 4,
        cell: str | Cell = "pct",
        *,
        tokens: int = 128,
        rope: bool = True,
        gate: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.cell = cell = resolve_cell(cell)
        step = heads * (2 if rope and not cell.complex else 1)
        if min(width, heads, tokens) < 1:
            raise InputError("the width, the heads and the tokens must each be at least 1")
        if width % step:
            raise InputError(f"with {heads} heads the width must be a multiple of {step}: {width}")
        if not isinstance(gate, nn.Module | None):
            raise InputError("your own gate must be an nn.Module, so that its weights are known")
        self.width, self.heads, self.rope, self.gate = width, heads, rope, gate
        self.query, self.key, self.value, self.output = (
            Linear(width, width, cell.complex) for _ in range(4)
        )
        if cell.gate == "screen":
            self.sharpness = nn.Parameter(torch.full((heads,), _SCREEN_START))
            self.output_gate = nn.Sequential(
                Linear(width, width, cell.complex),
                *([ModRelu()] if cell.complex else [nn.SiLU(), nn.Tanh()]),
            )
        elif cell.gate != "softmax":
            start = -math.log(tokens) if cell.bias is None else float(cell.bias)
            self.bias = nn.Parameter(torch.full((heads,), start))

    def forward(
        self,
        x: Tensor,
        context: Tensor | None = None,
        *,
        padding: Tensor | None = None,
        causal: bool = False,
    ) -> Tensor:
        """[batch, query, width] to the same, attending to `context` [batch, key, width] or to `x`.

        `padding` [batch, key] is True at the keys to ignore. For RoPE and for `causal`, the last
        query stands at the last key. A query that sees no key gives zero.
        """
        x = self._checked(x)
        context = x if context is None else self._checked(context)
        batch, keys = context.shape[:2]
        if len(x) != batch:
            raise InputError(f"expected a context of {len(x)} sequences, not {batch}")
        if padding is not None:
            if padding.dtype != torch.bool or padding.shape != (batch, keys):
                found = f"{padding.dtype} {[*padding.shape]}"
                raise InputError(f"expected padding of torch.bool {[batch, keys]}, not {found}")
            context = context.masked_fill(padding[..., None], 0)
            padding = padding.repeat_interleave(self.heads, 0)
        (scale, bias), turns = self._scale_and_bias(), self._turns(max(x.shape[1], keys), keys)
        summed = attend(
            (self._placed(self._heads(self.query(x), "q"), turns) * scale).flatten(0, 1),
            self._placed(self._heads(self.key(context), "k"), turns).flatten(0, 1),
            self._heads(self.value(context), "v").flatten(0, 1),
            bias.repeat(batch, 1, 1),
            self._gate(),
            padding,
            causal,
        ).to(bias.dtype)
        if self.cell.gate == "screen":
            summed = summed * ((size := length(summed)).tanh() / size)
        merged = summed.unflatten(0, (batch, self.heads)).transpose(1, 2).flatten(2)
        merged = as_complex(merged) if self.cell.complex else merged
        if self.cell.gate == "screen":
            merged = merged * self.output_gate(x)
        return self._kept(self.output(merged), "o")

    @torch.no_grad()
    def operating_range(self) -> tuple[float, float]:
        """The least and the greatest score that the gate can see, bias included."""
        scale, bias = self._scale_and_bias()
        reach = scale if self.cell.normalise else math.inf
        return float((bias - reach).min()), float((bias + reach).max())

    def _gate(self) -> Gate:
        if self.gate is not None or self.cell.gate == "softmax":
            return self.gate
        return gate_function(self.cell.gate)

    def _checked(self, x: Tensor) -> Tensor:
        if x.ndim != 3 or x.shape[-1] != self.width:
            raise InputError(f"expected shape [batch, token, {self.width}], not {[*x.shape]}")
        if x.is_complex() and not self.cell.complex:
            raise InputError(f"a real cell takes real input, not {x.dtype}")
        return x.to(self.query.weight.dtype.to_complex()) if self.cell.complex else x

    def _kept(self, x: Tensor, part: str) -> Tensor:
        return x.real.to(x.dtype) if part in self.cell.real else x

    def _heads(self, x: Tensor, part: str) -> Tensor:
        """[batch, head, token, real feature]."""
        flat = as_real(self._kept(x, part)).to(self.query.weight.dtype)
        return torch.unflatten(flat, -1, (self.heads, -1)).transpose(1, 2)

    def _turns(self, count: int, end: int) -> Tensor | None:
        """RoPE's factors [position, pair], for so many positions that lead up to `end`."""
        if not self.rope:
            return None
        weight, pairs = (
            self.query.weight,
            self.width // self.heads // (1 if self.cell.complex else 2),
        )
        wide, exact = torch.promote_types(weight.dtype, torch.float32), torch.float64
        rates = _ROPE_BASE ** -(torch.arange(pairs, dtype=exact, device=weight.device) / pairs)
        angles = torch.arange(end - count, end, device=weight.device)[:, None] * rates
        return torch.complex(angles.cos().to(wide), angles.sin().to(wide))

    def _placed(self, x: Tensor, turns: Tensor | None) -> Tensor:
        """Normalised, and turned by the last of `turns`."""
        if self.cell.normalise:
            x = x / length(x)
        if turns is None:
            return x
        turned = as_complex(x.to(turns.real.dtype)) * turns[len(turns) - x.shape[-2] :]
        return as_real(turned).to(x.dtype)

    def _scale_and_bias(self) -> tuple[Tensor | float, Tensor]:
        """Every gate's argument is scale·⟨q, k⟩ + bias, with a bias [head, 1, 1]."""
        if self.cell.gate == "screen":
            r = 1 + self.sharpness.exp()[:, None, None]
            return r, 1 - r
        scale = (self.width // self.heads) ** (0.5 if self.cell.normalise else -0.5)
        if self.cell.gate == "softmax":
            return scale, self.query.weight.new_zeros(self.heads, 1, 1)
        return scale, self.bias[:, None, None]
