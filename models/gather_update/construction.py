"""The proven weights, evaluated from the matrices that were extracted from Lean."""

import math
from dataclasses import dataclass
from pathlib import Path

import sympy
import torch
from torch import Tensor

from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.result import Finding
from bpverify.models.expressions import evaluate
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.gather_update.layer import SHAPES, TASK, GatherUpdate, check_sizes
from bpverify.models.training.outcome import NewModel

_NEGLIGIBLE = 1e-9
"""The default sharpness makes the proven softmax error smaller than this, and than rounding."""


@dataclass(frozen=True, kw_only=True)
class Constructed(NewModel):
    """`proven_error` is Lean's bound on the real-number function."""

    tokens: int
    sharpness: float
    proven_error: float


def construct(
    tokens: int = 8,
    output: StrPath | None = None,
    *,
    sharpness: float | None = None,
    specification: Specification | None = None,
) -> Constructed:
    """Build the gather-update layer that Lean proves correct, and write it to `output`.

    `sharpness` scales the scores. It defaults to a power of two, which float32 holds exactly.
    """
    specification = specification or shipped_specification()
    construction = specification.constructions[TASK]
    check_sizes(tokens, 1, 1, "the construction")
    error = specification.formulas["softmaxError"]
    if sharpness is None:
        sharpness = next((2.0**k for k in range(10) if error(tokens, 2**k) < _NEGLIGIBLE), 1024.0)
    if not 0 < sharpness < math.inf:
        raise InputError(f"the sharpness must be a positive number, not {sharpness}")

    values = {
        sympy.Symbol("j"): torch.arange(tokens, dtype=torch.float64),
        sympy.Symbol("beta"): torch.tensor(sharpness, dtype=torch.float64),
    }

    def tensor(name: str) -> Tensor:
        terms = construction.tensors[name]
        entries = torch.stack([evaluate(term, values) for term in sympy.flatten(terms)])
        per_token = entries.view(*terms.shape, tokens).float()
        axes = SHAPES[name]
        return per_token.movedim(-1, axes.index("n")) if "n" in axes else per_token[..., 0]

    layer = GatherUpdate.from_tensors({name: tensor(name) for name in SHAPES})
    if output is not None:
        write_checkpoint(layer, output)
    proven_error = float(error(tokens, sharpness))
    return Constructed(
        summary=f"Built the proven layer for {tokens} tokens" + (f" in {output}" if output else ""),
        findings=(
            Finding("Sharpness", f"{sharpness:g}"),
            Finding("Error", f"at most {proven_error:.2g} over the reals"),
        ),
        rests_on=construction.theorems,
        module=layer,
        path=None if output is None else Path(output),
        tokens=tokens,
        sharpness=sharpness,
        proven_error=proven_error,
    )
