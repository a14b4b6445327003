"""Operations that only move or select elements. One rule serves them all.

The operation is run on the elements' numbers, which tells where each output comes from.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from bpverify.checks.modules.forms import Basis, Form
from bpverify.checks.modules.symbols import ANY, Symbols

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


@dataclass(frozen=True, eq=False)
class Moved:
    """Elements of forms, not yet copied, so that a chain of moves costs one copy."""

    sources: Sequence[Form]
    plan: Tensor  # as `gather` takes it

    @property
    def shape(self) -> torch.Size:
        """The shape of the model's tensor."""
        return self.plan.shape

    @cached_property
    def form(self) -> Form:
        """The copy."""
        return gather(self.sources, self.plan)


def move(
    name: str,
    operation: Callable[..., Any],
    basis: Basis,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    boolean: bool,
) -> Any:
    """Apply one of `MOVES` to arguments among which are forms, or moved ones.

    If the result is `boolean`, a number that goes into it is true unless it is zero.
    """
    sources: list[Form] = []

    def numbered(value: Any) -> Any:
        if isinstance(value, Tensor):
            value = basis.exactly(value != 0 if boolean else value)
        if isinstance(value, Moved) and not sources:
            sources.extend(value.sources)
            return value.plan.double()
        value = value.form if isinstance(value, Moved) else value
        if not isinstance(value, Form):
            return value
        start = 1 + sum(each.shape.numel() for each in sources)
        sources.append(value)
        numbers = torch.arange(start, start + value.shape.numel(), device=basis.device)
        return numbers.double().view(value.shape)

    arguments = with_numbers(name, args, numbered, basis.device)
    return tree_map(lambda plan: Moved(sources, plan.long()), operation(*arguments, **kwargs))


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


def numbers_of(x: Form) -> Tensor:
    """The plan that leaves x as it is."""
    return torch.arange(1, 1 + x.shape.numel(), device=x.basis.device).view(x.shape)


def gather(sources: Sequence[Form], plan: Tensor) -> Form:
    """The elements that `plan` numbers, from 1 through all the sources. 0 stands for zero."""
    basis, shape, plan = sources[0].basis, tuple(plan.shape), plan.flatten()
    least, most = (int(each) for each in plan.aminmax()) if len(plan) else (0, 0)
    for source, end in zip(sources, accumulate(x.shape.numel() for x in sources), strict=True):
        if (start := end - source.shape.numel()) < least and most <= end:
            sources, plan = [source], plan - (start + 1)
            if torch.equal(plan, torch.arange(source.shape.numel(), device=plan.device)):
                return source.reshaped(shape)
            break
    else:
        sources = [basis.exactly(torch.zeros(1, device=plan.device)), *sources]
    symbols, sizes = (
        _symbols_at(sources, plan.view(shape)),
        [each.shape.numel() for each in sources],
    )

    # Whole runs of neighbours are copied at once, which is several times faster.
    breaks = (plan.diff() != 1).nonzero()[:, 0] + 1
    run = math.gcd(
        sum(sizes), len(plan), *plan[:1].tolist(), *breaks.tolist(), *plan[breaks].tolist()
    )
    starts = plan[::run] // run

    def picked(parts: Sequence[Tensor]) -> Tensor:
        lead = parts[0].shape[: parts[0].ndim - len(sources[0].shape)]
        flat = [part.reshape(*lead, size) for part, size in zip(parts, sizes, strict=True)]
        joined = flat[0] if len(flat) == 1 else torch.cat(flat, -1)
        runs = joined.reshape(-1, sum(sizes) // run, run)
        return runs.index_select(1, starts).view(*lead, *shape)

    slack, cause = picked([each.slack for each in sources]), None
    reach = picked([each.reach for each in sources])
    if basis.traced:
        links = [
            source.link(partial(_put_back, plan - start, source.shape))
            for source, start in zip(sources, accumulate([0, *sizes]), strict=False)
        ]
        cause = sources[0].caused(slack.new_zeros(()).expand_as(slack), reach, *links)
    return Form(
        basis,
        picked([each.padded(symbols) for each in sources]),
        slack,
        symbols,
        cause,
        reach,
        masks=max(each.masks for each in sources),
        limits=(min(each.limits[0] for each in sources), max(each.limits[1] for each in sources)),
    )


def _symbols_at(sources: Sequence[Form], places: Tensor) -> tuple[Symbols, ...]:
    """Those of all the sources, with the owners of the elements at `places` among theirs."""
    found: dict[int, Symbols] = {}
    ends = [*accumulate(each.shape.numel() for each in sources)]
    for source, end in zip(sources, ends, strict=True):
        for each in source.symbols:
            if each.number not in found:
                found[each.number] = replace(each, owners=np.full(ends[-1], ANY))
            owners = np.broadcast_to(each.owners, source.shape).ravel()
            found[each.number].owners[end - len(owners) : end] = owners
    chosen = places.cpu().numpy()
    return tuple(
        replace(found[number], owners=np.asarray(found[number].owners[chosen]))
        for number in sorted(found)
    )


def _put_back(places: Tensor, shape: torch.Size, weights: Tensor) -> Tensor:
    """Add each weight at its place in `shape`. A place outside it belongs to another source."""
    lead, count = weights.shape[:2], shape.numel()
    places = places.where((places >= 0) & (places < count), count)
    total = weights.new_zeros(*lead, count + 1).index_add_(2, places, weights.reshape(*lead, -1))
    return total[..., :count].reshape(*lead, *shape)
