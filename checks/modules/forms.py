"""Taylor forms with noise symbols: enclosures of tensors on a batch of boxes.

Each real input is centre + radius·ξ with ξ in [−1, 1]. A form stands for

    terms[0] + Σ terms[t]·basis[t] ± slack,

where the basis is products of Chebyshev polynomials in ξ, by rising degree, and then noise symbols.
All of them lie in [−1, 1].
A symbol has one value across all forms, so errors that it carries can cancel; slack is private to
each element. A form encloses the real-number value and every floating-point evaluation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import compounded

_QUADRATIC_UP_TO, _CUBIC_UP_TO = 8, 5
"""The most real inputs for which forms are of second order, and of third."""

# These choose which slack becomes symbols. They bear on speed and tightness, not on soundness.
_NEGLIGIBLE_IN_RADIUS, _NEGLIGIBLE_IN_HIGHER = 0.0007, 0.005
_SHARED_MASS = 0.99
_SHARED_AT_ONCE, _SAMPLED_BOXES = 128, 3
_MOST_SYMBOLS, _KEPT_SYMBOLS = 1280, 768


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


@dataclass
class Basis:
    """What all forms on one batch of boxes share."""

    inputs: int
    boxes: int
    dtype: torch.dtype
    device: torch.device
    count: int = field(init=False)  # terms in use so far, symbols included
    influence: Tensor = field(
        init=False
    )  # [input, box]: how much each input moves the nonlinearities

    def __post_init__(self) -> None:
        self.count = self.polynomial
        self.influence = torch.zeros(self.inputs, self.boxes, dtype=self.dtype, device=self.device)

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

    def error(self, roundings: int) -> float:
        """The relative error of an operation, once in the model and once in its form."""
        return 2 * compounded(roundings + 1, self.dtype)

    @cached_property
    def products(self) -> Tensor:
        """[polynomial term, pair]: each input times each low term but the constant."""
        return _product_table(self.inputs, self.order).flatten(1).to(self.device, self.dtype)

    def exactly(self, value: Tensor) -> Form:
        """A constant, which is widened if its type holds more digits than the forms do."""
        terms = self.influence.new_zeros(self.polynomial, self.boxes, *value.shape)
        terms[0] = value
        lost = (value.double() - value.to(self.dtype).double()).abs().nan_to_num(0.0)
        lost = 2 * lost + torch.finfo(self.dtype).tiny * lost.sign()  # a loss must not underflow
        return Form(self, terms, lost.to(self.dtype).expand_as(terms[0]))

    def variables(self, lo: Tensor, hi: Tensor) -> Form:
        """The real inputs [input], for boxes from `lo` to `hi` [box, input] in float64."""
        centre = ((lo + hi) / 2).to(self.dtype)
        radius = (hi - centre).maximum(centre - lo).to(self.dtype) * (1 + self.error(1))
        terms = self.influence.new_zeros(self.polynomial, *centre.shape)
        terms[0], terms[1 : 1 + self.inputs] = centre, radius.diag_embed().transpose(0, 1)
        return self.rounded(terms, torch.zeros_like(centre), centre.abs() + radius, 1)

    def rounded(self, terms: Tensor, slack: Tensor, size: Tensor, roundings: int) -> Form:
        """The result of an operation that rounds so often, on partial results of up to `size`.

        The slack also covers underflow, and is infinite wherever the operation could overflow.
        `size` is doubled so that it overflows first. A product that underflows loses less than
        `tiny`, so 4·√tiny covers 1e19 of them, and keeps products of two slacks from underflowing.
        """
        error, underflow = self.error(roundings), torch.finfo(self.dtype).tiny ** 0.5
        slack = torch.add(slack * (1 + error), 2 * size, alpha=error / 2).add_(4 * underflow)
        return Form(self, terms, slack.expand_as(terms[0]))


@dataclass
class Form:
    """An enclosure of one tensor of the model, for each box."""

    basis: Basis
    terms: Tensor  # [term, box, ...]; the symbols made later than its last term count as zero
    slack: Tensor  # [box, ...]
    on_simplex: bool = False  # its last axis is the output of a softmax
    known_size: Tensor | None = None  # bounds `size`, where the operation knew it closely

    @property
    def shape(self) -> torch.Size:
        """The shape of the model's tensor."""
        return self.terms.shape[2:]

    @property
    def centre(self) -> Tensor:
        """[box, ...]."""
        return self.terms[0]

    @property
    def slopes(self) -> Tensor:
        """[input, box, ...]."""
        return self.terms[1 : 1 + self.basis.inputs]

    @cached_property
    def linear(self) -> Tensor:
        """The most that the first-order terms add."""
        return self._total(self.slopes)

    @cached_property
    def higher(self) -> Tensor:
        """The most that the terms past the low ones, the symbols and the slack add."""
        return self._total(self.terms[self.basis.low :], self.slack)

    @cached_property
    def nonlinear(self) -> Tensor:
        """The most that all but the constant and the first-order terms add."""
        return self._total(self.terms[1 + self.basis.inputs : self.basis.low], self.higher)

    @cached_property
    def radius(self) -> Tensor:
        """No value is further than this from the centre."""
        return self.linear + self.nonlinear

    @cached_property
    def size(self) -> Tensor:
        """No value is larger than this."""
        return self.centre.abs() + self.radius

    @property
    def rough_size(self) -> Tensor:
        """At least `size`, without a pass over the terms if that can be avoided."""
        return self.size if self.known_size is None else self.known_size

    def sized(self, size: Tensor) -> Form:
        """The same form, given what its terms add up to before rounding."""
        # Each term was rounded at most 64 times, and `size` is a sum that rounds once for each.
        known = (size + self.slack) * (1 + self.basis.error(len(self.terms) + 64))
        return Form(self.basis, self.terms, self.slack, known_size=known)

    def _total(self, terms: Tensor, more: Tensor | float = 0.0) -> Tensor:
        return terms.abs().sum(0).add_(more).mul_(1 + self.basis.error(len(terms) + 2))

    def range(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest value in float64, or NaN where they are not finite."""
        centre, radius = self.centre.double(), self.radius.double()
        radius = radius + torch.finfo(torch.float64).eps * (centre.abs() + radius) + 0 * self.size
        return centre - radius, centre + radius

    def widened(self, slack: Tensor) -> Form:
        """The same form, with more slack."""
        return Form(self.basis, self.terms, (self.slack + slack) * (1 + self.basis.error(1)))

    def within(self, lo: Tensor | float, hi: Tensor | float, where: Tensor) -> Form:
        """Fall back on bounds known to hold `where`, if the slack alone is wider than they are."""
        lo, hi = (torch.as_tensor(end).to(self.slack) for end in (lo, hi))
        half = (hi - lo) / 2 + self.basis.error(2) * (hi.abs() + lo.abs())
        half += 2 * torch.finfo(half.dtype).tiny  # the cast may have lost the ends to underflow
        replaced = where & ~(self.slack <= half)
        if not replaced.any():
            return self
        terms = self.terms.where(~replaced, 0)
        terms[0] = self.centre.where(~replaced, (lo + hi) / 2)
        return Form(self.basis, terms, self.slack.where(~replaced, half))

    def without_symbols(self) -> Form:
        """The same polynomial, with the noise symbols turned into slack."""
        count = self.basis.polynomial
        return Form(self.basis, self.terms[:count], self._total(self.terms[count:], self.slack))

    def lifted(self, ndim: int) -> Form:
        """The same form with leading axes of length one, ready to broadcast."""
        missing = ndim - len(self.shape)
        return self.reshaped((1,) * missing + tuple(self.shape)) if missing > 0 else self

    def reshaped(self, shape: tuple[int, ...]) -> Form:
        """The same elements in another shape."""
        form = Form(
            self.basis,
            self.terms.reshape(*self.terms.shape[:2], *shape),
            self.slack.reshape(len(self.slack), *shape),
        )
        for name in ("linear", "nonlinear", "higher", "known_size"):
            if (known := vars(self).get(name)) is not None:
                vars(form)[name] = known.reshape(form.slack.shape)
        return form

    def padded(self, count: int) -> Tensor:
        """The terms, with zeros up to `count`."""
        missing = count - len(self.terms)
        zeros = self.terms.new_zeros(()).expand(missing, *self.terms.shape[1:])
        return torch.cat([self.terms, zeros]) if missing else self.terms

    def share_slack(self) -> None:
        """Turn the largest slack into new symbols, in place, before elements are mixed.

        Slack is mixed by absolute values, which loses a factor of about the square root of the
        number of elements. Symbols lose nothing but cost time, so negligible slack is left.
        """
        basis, slack = self.basis, self.slack.reshape(len(self.slack), -1)
        total, step = slack.sum(1), max(len(slack) // _SAMPLED_BOXES, 1)
        parts = self.terms[1:, ::step].abs().unsqueeze(-1).flatten(2).sum(2)
        higher, radius = (each.sum(0) + total[::step] for each in (parts[basis.inputs :], parts))
        negligible = (_NEGLIGIBLE_IN_HIGHER * higher).maximum(_NEGLIGIBLE_IN_RADIUS * radius)
        if not (total[::step] / negligible).nanmedian() > 1:
            return
        room = min(slack.shape[1], _SHARED_AT_ONCE)
        values, places = slack.topk(room)
        covered = (values.cumsum(1) / total[:, None]).nanmean(0)
        count = min(int((covered < _SHARED_MASS).sum()) + 1, room)
        values, places = values[:, :count], places[:, :count]
        terms = self.terms.new_empty(basis.count + count, *self.slack.shape)
        terms[: len(self.terms)], terms[len(self.terms) :] = self.terms, 0
        terms[basis.count :].view(count, *slack.shape).scatter_(
            2, places.T[..., None], values.T[..., None]
        )
        self.terms, self.slack = terms, slack.scatter(1, places, 0.0).reshape(self.slack.shape)
        basis.count += count

    def note_influence(self) -> None:
        """Record which inputs move this argument of a nonlinearity, to choose where to cut."""
        moved = self.slopes.abs().reshape(*self.basis.influence.shape, self.shape.numel()).sum(2)
        self.basis.influence += (moved / moved.sum(0)).nan_to_num(0.0)


def keep_largest_symbols(basis: Basis, live: Iterable[Form]) -> None:
    """If there are too many symbols, turn each box's smallest into slack and renumber the rest.

    `live` must hold every form that is still to be used. They are changed in place.
    """
    first = basis.polynomial
    if basis.count <= first + _MOST_SYMBOLS:
        return
    forms = [*{id(form): form for form in live if len(form.terms) > first}.values()]
    sizes = [
        form.padded(basis.count)[first:].reshape(basis.count - first, basis.boxes, -1)
        for form in forms
    ]
    weight = sum(
        (each.abs().sum(2) for each in sizes),
        basis.influence.new_zeros(basis.count - first, basis.boxes),
    )
    kept = weight.topk(_KEPT_SYMBOLS, 0, sorted=False).indices
    dropped = torch.ones_like(weight).scatter_(0, kept, 0.0).T[:, None]
    box = torch.arange(basis.boxes, device=basis.device)
    for form, symbols in zip(forms, sizes, strict=True):
        lost = (dropped @ symbols.abs().transpose(0, 1)).reshape(form.slack.shape)
        form.slack = (form.slack + lost) * (1 + basis.error(basis.count))
        form.terms = torch.cat(
            [form.terms[:first], symbols[kept, box].view(_KEPT_SYMBOLS, *form.slack.shape)]
        )
    basis.count = first + _KEPT_SYMBOLS
