"""Operations that only move or select elements. One rule serves them all.

The operation is run on the elements' numbers, which tells where each output comes from.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from bpverify.checks.modules.forms import Basis, Form

MOVES = frozenset(
    f"aten.{name}"
    for name in """
        cat constant_pad_nd diagonal diagonal_scatter embedding expand flip gather index index_put
        index_select masked_fill permute repeat reshape roll select select_scatter slice
        slice_scatter stack tril triu where
    """.split()  # noqa: SIM905
)

_FILLS = {"aten.where": (1, 2), "aten.masked_fill": (2,), "aten.constant_pad_nd": (2,)}
"""The arguments that may be a number to fill in. Other operations fill in zero."""

_SELECTORS = {
    "aten.where": 0,
    **dict.fromkeys(["aten.embedding", "aten.index", "aten.index_put", "aten.masked_fill"], 1),
    **dict.fromkeys(["aten.gather", "aten.index_select"], 2),
}
"""The argument that holds indices or a mask. Any other tensor is data, whatever its type."""


def move(
    name: str,
    operation: Callable[..., Any],
    basis: Basis,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Apply one of `MOVES` to arguments among which are forms."""
    sources: list[Form] = []

    def numbered(value: Any) -> Any:
        if isinstance(value, Tensor):
            value = basis.exactly(value)
        if not isinstance(value, Form):
            return value
        start = 1 + sum(each.shape.numel() for each in sources)
        sources.append(value)
        numbers = torch.arange(start, start + value.shape.numel(), device=basis.device)
        return numbers.double().view(value.shape)

    arguments = with_numbers(name, args, numbered, basis.device)
    return tree_map(lambda plan: gather(sources, plan.long()), operation(*arguments, **kwargs))


def with_numbers(
    name: str,
    args: Sequence[Any],
    numbered: Callable[[Any], Any],
    device: torch.device | None = None,
) -> list[Any]:
    """A move's arguments, with all data and any value to fill in `numbered`."""
    selector = _SELECTORS.get(name)
    arguments = [each if k == selector else tree_map(numbered, each) for k, each in enumerate(args)]
    for place in _FILLS.get(name, ()):
        if place < len(arguments) and isinstance(arguments[place], int | float):
            fill = torch.tensor(arguments[place], dtype=torch.float64, device=device)
            arguments[place] = numbered(fill).item()
    return arguments


def gather(sources: list[Form], plan: Tensor) -> Form:
    """The elements that `plan` numbers, from 1 through all the sources. 0 stands for zero."""
    first, shape, plan = sources[0], tuple(plan.shape), plan.flatten()
    if len(sources) == 1 and len(plan) and plan.min() > 0:
        plan = plan - 1
        if torch.equal(plan, torch.arange(first.shape.numel(), device=plan.device)):
            if shape == first.shape:
                return first
            form = first.reshaped(shape)
            form.on_simplex = first.on_simplex and shape[-1:] == first.shape[-1:]
            return form
        flat = first.reshaped((first.shape.numel(),))
        terms, slack = flat.terms, flat.slack
    else:
        zero = first.basis.exactly(first.slack.new_zeros(1))
        flats = [each.reshaped((each.shape.numel(),)) for each in (zero, *sources)]
        count = max(len(each.terms) for each in flats)
        terms = torch.cat([each.padded(count) for each in flats], -1)
        slack = torch.cat([each.slack for each in flats], -1)

    # Whole runs of neighbours are copied at once, which is several times faster.
    breaks = (plan.diff() != 1).nonzero()[:, 0] + 1
    run = math.gcd(
        terms.shape[-1], len(plan), *plan[:1].tolist(), *breaks.tolist(), *plan[breaks].tolist()
    )
    starts = plan[::run] // run
    terms, slack = (
        each.unflatten(-1, (-1, run)).index_select(-2, starts) for each in (terms, slack)
    )
    return Form(first.basis, terms.view(*terms.shape[:2], *shape), slack.view(len(slack), *shape))
