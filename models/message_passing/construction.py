"""The weights that Lean proves to be a round of belief propagation, evaluated from its export."""

import math
from dataclasses import dataclass
from pathlib import Path

import sympy
import torch
from torch import Tensor

from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.core.result import Finding
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.message_passing.module import TASK, MessagePassing
from bpverify.models.training.outcome import NewModel

VARIABLES = Limit(100_000, "variables")
"""At 24 tokens each, the first digit of an index stays below 2,344. A score's terms, in units of
the sharpness, then stay below 2·2,344² < 2²⁴, so float32 holds them exactly."""

_TOKENS_A_VARIABLE = 8 * 3
"""`rewritten_edges_le` allows 8 for each edge. A tree whose factors all join two or more variables
has under 2 edges for each variable, and the evidence has 1."""

_LARGEST_MESSAGE = 1e6
"""The size, in log-odds, up to which the stated error holds. It leaves room for floors on zeros."""

_NEGLIGIBLE = 1e-12
_SHARPEST = 2.0**64  # keeps every score finite in float32


@dataclass(frozen=True, kw_only=True)
class ConstructedStack(NewModel):
    """`proven_error` bounds what softmax adds to a marginal of a tree, over the reals."""

    variables: int
    sharpness: float
    proven_error: float


def construct_stack(
    variables: int = 1000,
    output: StrPath | None = None,
    *,
    sharpness: float | None = None,
    specification: Specification | None = None,
) -> ConstructedStack:
    """Build the block for networks of up to that many variables, and write it to `output`.

    Only the default `sharpness` depends on the size. It is a power of two, so scores are exact.
    """
    specification = specification or shipped_specification()
    if variables < 1:
        raise InputError(f"the construction needs at least 1 variable, not {variables}")
    VARIABLES.check(variables, "the construction")
    tokens, formulas = _TOKENS_A_VARIABLE * variables + 1, specification.formulas

    def error(sharpness: float) -> float:
        """On a tree, with every slope 1, each token's leak reaches a marginal at most once."""
        leak = formulas["leakError"](tokens, _LARGEST_MESSAGE, sympy.Float(sharpness, 200))
        return float(formulas["beliefError"](tokens * leak).evalf(200))

    if sharpness is None:
        sharpness = next(2.0**k for k in range(10) if error(2.0**k) < _NEGLIGIBLE)
    if not 1 / _SHARPEST <= sharpness <= _SHARPEST:
        raise InputError(f"the sharpness must be a positive number up to 2^64, not {sharpness}")
    sharpness = torch.tensor(sharpness, dtype=torch.float32).item()
    module = proven_module(sharpness, specification)
    if output is not None:
        write_checkpoint(module, output, TASK)
    construction, proven_error = specification.constructions[TASK], error(sharpness)
    place = f" in {output}" if output else ""
    return ConstructedStack(
        summary=f"Built the proven block for networks of up to {variables:,} variables{place}",
        findings=(
            Finding("Sharpness", f"{sharpness:g}"),
            Finding(
                "Error",
                f"softmax adds at most {max(proven_error, math.ulp(0)):.2g} to a marginal of a "
                f"tree, over the reals, for log-odds up to {_LARGEST_MESSAGE:g}",
            ),
        ),
        rests_on=(*construction.theorems, *construction.parts["tree_theorems"]),
        module=module,
        path=None if output is None else Path(output),
        variables=variables,
        sharpness=sharpness,
        proven_error=proven_error,
    )


def proven_module(sharpness: float, specification: Specification) -> MessagePassing:
    """Lean's matrices in float32, with those of the heads side by side."""
    construction = specification.constructions[TASK]
    activation = specification.formulas[construction.parts["activation"]]
    if activation.expression != sympy.log(1 + sympy.exp(*activation.arguments)):
        raise InputError(f"the specification's activation is {activation.expression}, not softplus")

    def tensor(name: str) -> Tensor:
        terms = construction.tensors[name]
        at = {sympy.Symbol("beta"): sympy.Float(sharpness)}
        values = [float(term.xreplace(at)) for term in sympy.flatten(terms.tolist())]
        return torch.tensor(values, dtype=torch.float32).view(*map(int, terms.shape))

    tensors = {
        name: tensor(name) for name in construction.tensors if name.endswith((".weight", ".bias"))
    }
    for layer, axis in (("query", 0), ("key", 0), ("value", 0), ("output", 1)):
        tensors[f"{layer}.weight"] = torch.cat([tensor(f"{layer}.0"), tensor(f"{layer}.1")], axis)
    return MessagePassing.from_tensors(tensors)
