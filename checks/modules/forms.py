"""Taylor forms with noise symbols: enclosures of tensors on a batch of boxes.

Each real input is centre + radius·ξ with ξ in [−1, 1]. A form stands for

    terms[0] + Σ terms[t]·basis[t] ± slack,

where the basis is products of Chebyshev polynomials in ξ, by rising degree, and then noise symbols
(`symbols.py`). A symbol has one value across all forms, so errors that it carries can cancel; slack
is private to each element. A form encloses the real-number value and every floating-point
evaluation.

Forms never change, and their shapes follow from the model's alone. No operation looks at a number
that depends on the boxes, so a whole run can be replayed (`plan.py`).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, cached_property

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import compounded
from bpverify.checks.modules.causes import Cause, Link, traced_deviation
from bpverify.checks.modules.symbols import Owners, Symbols, extent, united

_QUADRATIC_UP_TO, _CUBIC_UP_TO = 8, 5
"""The most real inputs for which forms are of second order, and of third."""

MASKED_BELOW = -1e30
"""Adding a constant below this masks a score."""


def degrees(inputs: int, order: int) -> list[tuple[int, ...]]:
    """Each polynomial term's degree in each input."""
    return [
        tuple(map(factors.count, range(inputs)))
        for total in range(order + 1)
        for factors in itertools.combinations_with_replacement(range(inputs), total)
    ]


@cache
def _product_table(inputs: int, order: int) -> Tensor:
    """[term, i, j]: ξ_i times term j + 1, in the basis. ξ·T_n = (T_{n+1} + T_{|n−1|}) / 2."""
    terms, factors = degrees(inputs, order), degrees(inputs, order - 1)[1:]
    table = torch.zeros(len(terms), inputs, len(factors))
    for i, (j, own), step in itertools.product(range(inputs), enumerate(factors), (1, -1)):
        table[terms.index((*own[:i], abs(own[i] + step), *own[i + 1 :])), i, j] += 0.5
    return table


class Masks(IntEnum):
    """What a form may hide. A masked element has a centre below `MASKED_BELOW`, and no radius."""

    NONE = 0
    INFINITE = 1  # each masked element is −∞ in the model
    ANY = 2  # some may be finite there, whatever their centre says


@dataclass
class Basis:
    """What all forms on one batch of boxes share."""

    inputs: int
    boxes: int
    dtype: torch.dtype
    device: torch.device
    traced: bool = False  # whether forms record their causes
    numbers: Iterator[int] = field(default_factory=itertools.count)
    moved: list[Tensor] = field(default_factory=list)  # [input, box], for each nonlinearity so far

    @property
    def order(self) -> int:
        """The highest degree that is kept."""
        return 1 + (self.inputs <= _QUADRATIC_UP_TO) + (self.inputs <= _CUBIC_UP_TO)

    @cached_property
    def polynomial(self) -> int:
        """The number of terms that are not noise symbols."""
        return math.comb(self.inputs + self.order, self.order)

    @cached_property
    def low(self) -> int:
        """The number of terms of first order at most, or whose product with an input is kept."""
        return max(math.comb(self.inputs + self.order - 1, self.order - 1), 1 + self.inputs)

    @cached_property
    def tiny(self) -> float:
        """The least normal number."""
        return torch.finfo(self.dtype).tiny

    def error(self, roundings: int) -> float:
        """The relative error of an operation, once in the model and once in its form."""
        return 2 * compounded(roundings + 1, self.dtype)

    @cached_property
    def products(self) -> Tensor:
        """[polynomial term, pair]: each input times each low term but the constant."""
        return _product_table(self.inputs, self.order).flatten(1).to(self.device, self.dtype)

    @cached_property
    def totals(self) -> Tensor:
        """[total, term but the constant]: adds up sizes for `Form.linear` and the next three."""
        term = torch.arange(1, self.polynomial, device=self.device)
        chosen = torch.stack([term <= self.inputs, term >= self.low, term > self.inputs, term > 0])
        return chosen.to(self.dtype) * (1 + self.error(self.polynomial + 2))

    @property
    def influence(self) -> Tensor:
        """[input, box]: how much each input has moved the nonlinearities so far."""
        if not self.moved:
            return torch.zeros(self.inputs, self.boxes, dtype=self.dtype, device=self.device)
        moved = torch.stack(self.moved)
        return (moved / moved.sum(1, keepdim=True)).nan_to_num(0.0).sum(0)

    def exactly(self, value: Tensor) -> Form:
        """A constant, which is widened if its type holds more digits than the forms do."""
        terms = value.new_zeros(self.polynomial, 1, *value.shape, dtype=self.dtype)
        terms[0] = value
        lost = (value.double() - value.to(self.dtype).double()).abs().nan_to_num(0.0)
        lost = 2 * lost + self.tiny * lost.sign()  # a loss must not underflow
        terms = terms.expand(-1, self.boxes, *value.shape)
        low = value[value <= MASKED_BELOW]
        masks = (
            Masks.NONE if not len(low) else Masks.ANY if low.isfinite().any() else Masks.INFINITE
        )
        return Form(self, terms, lost.to(self.dtype).expand_as(terms[0]), masks=masks)

    def variables(self, lo: Tensor, hi: Tensor) -> Form:
        """The real inputs [input], for boxes from `lo` to `hi` [box, input] in float64."""
        centre = ((lo + hi) / 2).to(self.dtype)
        radius = (hi - centre).maximum(centre - lo).to(self.dtype) * (1 + self.error(1))
        terms = centre.new_zeros(self.polynomial, *centre.shape)
        terms[0], terms[1 : 1 + self.inputs] = centre, radius.diag_embed().transpose(0, 1)
        return self.rounded(terms, centre.abs() + radius, 1)

    def rounded(
        self,
        terms: Tensor,
        size: Tensor,
        roundings: int,
        *,
        own: Tensor | None = None,
        carried: Tensor | None = None,
        links: Sequence[Link | None] = (),
        symbols: tuple[Symbols, ...] = (),
        reach: Tensor | None = None,
        summed: int = 0,
    ) -> Form:
        """The result of an operation that rounds so often, on partial results of up to `size`.

        `own` is its other errors, and `carried` the slack that comes through `links`. Either may
        be the sum of `summed` more products. `reach` is what all but the first term add up to.

        The slack also covers underflow, and is infinite wherever the operation could overflow.
        `size` is doubled so that it overflows first. A product that underflows loses less than
        `tiny`, so 4·√tiny covers 1e19 of them, and keeps products of two slacks from underflowing.
        The rest is for the norms of the symbols, and of their products with slopes (`extent`).
        """
        spare = 1 + self.error(roundings + summed + 4)
        underflow = 4 + (2 * self.inputs + 1) * sum(each.many for each in symbols if each.rank > 1)
        errors = (size + size).mul_(self.error(roundings) / 2).add_(underflow * self.tiny**0.5)
        errors = errors if own is None else torch.add(errors, own, alpha=spare)
        slack = errors if carried is None else torch.add(errors, carried, alpha=spare)
        shape, cause = terms.shape[1:], None
        if self.traced and (links or carried is None):
            through = [each for each in links if each]
            cause = Cause(next(self.numbers), _spread(errors, shape), _spread(size, shape), through)
        if reach is not None:  # its own roundings, and the terms', are fewer than these
            reach = (reach + slack).mul_(1 + self.error(len(terms) + roundings + summed + 64))
        return Form(self, terms, _spread(slack, shape), symbols, cause, reach)


def _spread(x: Tensor, shape: torch.Size) -> Tensor:
    return x if x.shape == shape else x.expand(shape)


def unchanged(weights: Tensor) -> Tensor:
    """Aᵀ where A is the identity."""
    return weights


@dataclass(frozen=True, eq=False)
class Form:
    """An enclosure of one tensor of the model, for each box."""

    basis: Basis
    terms: Tensor  # [term, box, ...]: the polynomial's, and then those of `symbols`
    slack: Tensor  # [box, ...]
    symbols: tuple[Symbols, ...] = ()  # oldest first
    cause: Cause | None = None  # without one, its deviation counts as a new error
    known_reach: Tensor | None = None  # at least `radius`, where the operation knew as much
    masks: Masks = Masks.NONE
    on_simplex: bool = False  # its last axis is the output of a softmax
    sparse: bool = False  # most of its slack lies in a few elements, as after a ReLU
    limits: tuple[float, float] = (-math.inf, math.inf)  # of every element whose form is finite

    def __post_init__(self) -> None:
        if self.terms.shape[0] != self.basis.polynomial + sum(each.many for each in self.symbols):
            raise ValueError("a form's terms are not its polynomial's and its symbols'")

    @cached_property
    def shape(self) -> torch.Size:
        """The shape of the model's tensor."""
        return self.terms.shape[2:]

    @cached_property
    def centre(self) -> Tensor:
        """[box, ...]."""
        return self.terms[0]

    @cached_property
    def slopes(self) -> Tensor:
        """[input, box, ...]."""
        return self.terms[1 : 1 + self.basis.inputs]

    @cached_property
    def height(self) -> Tensor:
        """|centre|."""
        return self.centre.abs()

    @cached_property
    def _totals(self) -> Sequence[Tensor]:
        basis, shape = self.basis, self.slack.shape
        sizes = (
            self.terms[1 : basis.polynomial].abs().reshape(basis.polynomial - 1, self.slack.numel())
        )
        totals = (basis.totals @ sizes).view(4, *shape)
        totals[1:].add_(self.deviation, alpha=1 + basis.error(1))
        return totals.unbind()

    @property
    def linear(self) -> Tensor:
        """The most that the first-order terms add."""
        return self._totals[0]

    @property
    def higher(self) -> Tensor:
        """The most that the terms past the low ones, the symbols and the slack add."""
        return self._totals[1]

    @property
    def nonlinear(self) -> Tensor:
        """The most that all but the constant and the first-order terms add."""
        return self._totals[2]

    @property
    def radius(self) -> Tensor:
        """No value is further than this from the centre."""
        return self._totals[3]

    @cached_property
    def size(self) -> Tensor:
        """No value is larger than this."""
        return self.height + self.radius

    @cached_property
    def deviation(self) -> Tensor:
        """No value is further than this from the polynomial."""
        return self._with_slack(self.terms[self.basis.polynomial :], self.symbols, self.slack)

    @property
    def reach(self) -> Tensor:
        """At least `radius`, without a pass over the terms if that can be avoided."""
        unknown = self.known_reach is None or "_totals" in vars(self)
        return self.radius if unknown or self.known_reach is None else self.known_reach

    @cached_property
    def rough_size(self) -> Tensor:
        """At least `size`, from `reach`."""
        return self.height + self.reach

    def _with_slack(self, terms: Tensor, symbols: Sequence[Symbols], slack: Tensor) -> Tensor:
        if not symbols:
            return slack
        return (extent(terms, symbols) + slack).mul_(1 + self.basis.error(terms.shape[0] + 2))

    def range(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest value in float64, or NaN where they are not finite."""
        centre, radius = self.centre.double(), self.radius.double()
        radius = radius + torch.finfo(torch.float64).eps * (centre.abs() + radius) + 0 * self.size
        return centre - radius, centre + radius

    @cached_property
    def origin(self) -> Cause:
        """Its cause, or else itself as one."""
        return self.cause or Cause(next(self.basis.numbers), self.deviation, self.deviation)

    def link(self, carry: Callable[..., Tensor] = unchanged, *factors: Tensor) -> Link | None:
        """Says how a result's deviation follows from this one's."""
        if not self.basis.traced:
            return None
        return Link(self.origin, self.shape, carry, tuple(each.double() for each in factors))

    def caused(self, own: Tensor, size: Tensor, *links: Link | None) -> Cause | None:
        """A cause for a result that is made without `Basis.rounded`."""
        if not self.basis.traced:
            return None
        return Cause(next(self.basis.numbers), own, size, [each for each in links if each])

    def tightened(self) -> Form:
        """The same polynomial without symbols, and with the least slack that its causes allow."""
        slack = self.deviation
        if self.cause:
            traced = traced_deviation(self.cause).reshape(slack.shape) * (1 + self.basis.error(0))
            slack = slack.fmin(traced.to(slack.dtype) + self.basis.tiny)
        return Form(self.basis, self.terms[: self.basis.polynomial], slack, limits=self.limits)

    def widened(self, more: Tensor) -> Form:
        """The same form, with more slack."""
        spare = 1 + self.basis.error(1)
        slack, cause = (self.slack + more) * spare, None
        if self.basis.traced:
            earlier = self.origin
            own = (earlier.own.reshape(slack.shape) + more) * spare
            cause = self.caused(own.view(earlier.own.shape), earlier.size, *earlier.links)
        reach = None if self.known_reach is None else (self.known_reach + more) * spare
        return Form(self.basis, self.terms, slack, self.symbols, cause, reach)

    def within(self, lo: Tensor | float, hi: Tensor | float, where: Tensor) -> Form:
        """Fall back on bounds known to hold `where`, if the slack alone is wider than they are."""
        lo, hi = (
            torch.as_tensor(end, device=where.device).to(self.slack.dtype) for end in (lo, hi)
        )
        half = (hi - lo) / 2 + self.basis.error(2) * (hi.abs() + lo.abs())
        half += 2 * self.basis.tiny  # the cast may have lost the ends to underflow
        return self.replaced(where & ~(self.slack <= half), (lo + hi) / 2, half)

    def replaced(self, where: Tensor, centre: Tensor | float, slack: Tensor | float) -> Form:
        """With centre ± slack at some places."""
        kept, cause = ~where, None
        # Clearing the bits gives zero even for NaN, and is several times faster than `where`.
        integers = torch.int32 if self.basis.dtype == torch.float32 else torch.int64
        bits = where.to(integers) - 1

        def cleared(x: Tensor) -> Tensor:
            return (x.view(integers) & bits).view(x.dtype)

        terms, own = cleared(self.terms), torch.where(kept, 0.0, slack).to(self.basis.dtype)
        terms[0] = self.centre.where(kept, centre)
        if self.basis.traced:
            own = own.expand_as(self.slack)
            cause = self.caused(own, cleared(self.reach), self.link(torch.mul, kept))
        reach = None if self.known_reach is None else cleared(self.reach) + own
        return Form(self.basis, terms, cleared(self.slack) + own, self.symbols, cause, reach)

    def keeping(self, kept: Collection[Symbols]) -> Form:
        """The same polynomial, with all other symbols turned into slack."""
        if all(each in kept for each in self.symbols):
            return self
        polynomial, *groups = self.grouped()
        terms, slack = [polynomial], self.slack
        for symbols, part in zip(self.symbols, groups, strict=True):
            if symbols in kept:
                terms.append(part)
            else:
                slack = self._with_slack(part, [symbols], slack)
        left = tuple(each for each in self.symbols if each in kept)
        is_prefix = left == self.symbols[: len(left)]
        joined = self.terms[: sum(map(len, terms))] if is_prefix else torch.cat(terms)
        return replace(self, terms=joined, slack=slack, symbols=left)

    def without_symbols(self) -> Form:
        """The same polynomial, with the noise symbols turned into slack."""
        return self.keeping(())

    def grouped(self) -> Sequence[Tensor]:
        """The polynomial's terms, and then those of each of `symbols`."""
        sizes = [self.basis.polynomial, *(each.many for each in self.symbols)]
        return torch.split(self.terms, sizes)

    def padded(self, symbols: tuple[Symbols, ...]) -> Tensor:
        """The terms, with zeros for those of `symbols` that it lacks."""
        if [each.number for each in symbols] == [each.number for each in self.symbols]:
            return self.terms
        polynomial, *groups = self.grouped()
        own = {each.number: part for each, part in zip(self.symbols, groups, strict=True)}
        zero = self.terms.new_zeros(())
        parts = (
            own.get(each.number, zero.expand(each.many, *self.slack.shape)) for each in symbols
        )
        return torch.cat([polynomial, *parts])

    def lifted(self, ndim: int) -> Form:
        """The same form with leading axes of length one, ready to broadcast."""
        missing = ndim - len(self.shape)
        return self.reshaped((1,) * missing + tuple(self.shape)) if missing > 0 else self

    def reshaped(self, shape: tuple[int, ...]) -> Form:
        """The same elements in another shape."""
        if shape == self.shape:
            return self
        return self.viewed(
            lambda x: x.reshape(*x.shape[: x.ndim - len(self.shape)], *shape),
            self.origin if self.basis.traced else None,
            lambda owners: owners.reshape(shape),
            on_simplex=self.on_simplex and shape[-1:] == self.shape[-1:],
        )

    def swapped(self, first: int, second: int) -> Form:
        """With two negative axes exchanged."""

        def swap(x: Tensor) -> Tensor:
            return x.transpose(first, second)

        cause = None
        if self.basis.traced:
            size = swap(self.reach)
            cause = self.caused(torch.zeros_like(size), size, self.link(swap))
        return self.viewed(swap, cause, lambda owners: owners.swapaxes(first, second))

    def viewed(
        self,
        view: Callable[[Tensor], Tensor],
        cause: Cause | None,
        move: Callable[[Owners], Owners],
        *,
        on_simplex: bool = False,
    ) -> Form:
        """Rearranged by a function of the model's axes, with the sums that are known already."""
        form = replace(
            self,
            terms=view(self.terms),
            slack=view(self.slack),
            symbols=tuple(each.rearranged(move, self.shape) for each in self.symbols),
            cause=cause,
            known_reach=None if self.known_reach is None else view(self.known_reach),
            on_simplex=on_simplex,
        )
        if "_totals" in vars(self):
            vars(form)["_totals"] = [*map(view, self._totals)]
        return form

    def note_influence(self) -> None:
        """Record which inputs move this argument of a nonlinearity, to choose where to cut."""
        shape = self.basis.inputs, self.basis.boxes, self.shape.numel()
        self.basis.moved.append(self.slopes.abs().reshape(shape).sum(2))


def joined(a: Form, b: Form) -> tuple[Tensor, Tensor, tuple[Symbols, ...]]:
    """Two operands' terms in one order, each up to the last that it has, and all their symbols."""
    return together(a, a.symbols, b, b.symbols)


def together(
    a: Form, first: Sequence[Symbols], b: Form, second: Sequence[Symbols]
) -> tuple[Tensor, Tensor, tuple[Symbols, ...]]:
    """As `joined`, given their symbols with owners for the result's elements.

    Where an element would get two copies of a symbol, b's are taken for new symbols.
    """
    known = {each.number: each for each in first}
    second = [
        each
        if each.agrees_with(known.get(each.number, each))
        else replace(each, number=next(a.basis.numbers))
        for each in second
    ]
    symbols = united(first, second)
    return _in_order(a, first, symbols), _in_order(b, second, symbols), symbols


def _in_order(x: Form, own: Sequence[Symbols], symbols: tuple[Symbols, ...]) -> Tensor:
    numbers, wanted = [each.number for each in own], [each.number for each in symbols]
    if numbers == wanted[: len(numbers)]:
        return x.terms
    return replace(x, symbols=tuple(own)).padded(symbols[: wanted.index(max(numbers)) + 1])
