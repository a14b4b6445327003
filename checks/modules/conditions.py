"""Comparisons of real numbers, and choices by them.

A Boolean that depends on a real input is a form too: exactly 0 or 1 in a box where it is settled,
and ½ ± ½ elsewhere. Where it is not settled a choice covers both branches, so bounds close in on a
function whose branches meet, and stay a jump apart on one whose branches do not.
"""

import torch
from torch import Tensor

from bpverify.checks.modules import arithmetic, rules
from bpverify.checks.modules.forms import Basis, Form, Masks, joined
from bpverify.checks.modules.movement import gather, numbers_of
from bpverify.checks.modules.rules import Operand, bound_rule
from bpverify.checks.modules.sharing import thinned

aten = torch.ops.aten

TESTS = frozenset(
    f"aten.{name}"
    for name in ("gt", "ge", "lt", "le", "eq", "ne", "isnan", "isinf", "isneginf", "isposinf")
)
"""Operations from real numbers to Booleans."""

LOGIC = frozenset(
    {"aten.any", "aten.all"}
    | {f"aten.{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "not")}
)
"""Operations from Booleans to Booleans."""


def _between(basis: Basis, lo: Tensor, hi: Tensor) -> Form:
    """A constant in each box, from `lo` to `hi` [box, ...], which are among −1, 0 and 1."""
    lo, hi = lo.to(basis.dtype), hi.to(basis.dtype)
    terms = lo.new_zeros(basis.polynomial, *lo.shape)
    terms[0] = (lo + hi) / 2
    return Form(basis, terms, (hi - lo) / 2)


def _ends(x: Form) -> tuple[Tensor, Tensor]:
    """1 where a Boolean must be true, and 1 where it may be. No operation on one has rounded."""
    return x.centre - x.slack, x.centre + x.slack


def _signs(a: Operand, b: Operand) -> tuple[Basis, Tensor, Tensor]:
    """Where a is surely above b, and where surely below. Neither holds where one may be NaN."""
    gap = arithmetic.add(*rules.as_forms(a, b), minus=True)
    lo, hi = gap.range()
    return gap.basis, lo > 0, hi < 0


@bound_rule(aten.gt, aten.ge)
def _above(a: Operand, b: Operand) -> Form:
    """Neither is settled where a may equal b, so it makes no difference whether that counts."""
    basis, above, below = _signs(a, b)
    return _between(basis, above, ~below)


@bound_rule(aten.lt, aten.le)
def _below(a: Operand, b: Operand) -> Form:
    return _above(b, a)


@bound_rule(aten.logical_and, aten.bitwise_and)
def _and(a: Operand, b: Operand) -> Form:
    a, b = arithmetic.aligned(*rules.as_forms(a, b))
    return _between(a.basis, *map(torch.minimum, _ends(a), _ends(b)))


@bound_rule(aten.logical_or, aten.bitwise_or)
def _or(a: Operand, b: Operand) -> Form:
    return _not(_and(*map(_not, rules.as_forms(a, b))))


@bound_rule(aten.logical_not, aten.bitwise_not)
def _not(x: Form) -> Form:
    must, may = _ends(x)
    return _between(x.basis, 1 - may, 1 - must)


@bound_rule(aten.ne)
def _differs(a: Operand, b: Operand) -> Form:
    (basis, above, below), (a, b) = _signs(a, b), arithmetic.aligned(*rules.as_forms(a, b))
    same = (a.centre == b.centre) & (a.radius + b.radius == 0) & a.centre.isfinite()
    return _between(basis, above | below, ~same)


@bound_rule(aten.eq)
def _equals(a: Operand, b: Operand) -> Form:
    return _not(_differs(a, b))


@bound_rule(aten.any)
def _any(x: Form, dim: int | list[int] | None = None, keepdim: bool = False) -> Form:
    if not x.shape or dim == []:
        return x
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    axes = [each % len(x.shape) + 1 for each in dims]
    return _between(x.basis, *(each.amax(axes, keepdim) for each in _ends(x)))


@bound_rule(aten.all)
def _all(x: Form, dim: int | list[int] | None = None, keepdim: bool = False) -> Form:
    return _not(_any(_not(x), dim, keepdim))


@bound_rule(aten.isnan, aten.isinf, aten.isposinf)
def _is_not_finite(x: Form) -> Form:
    """No value in a finite form is."""
    return _between(x.basis, torch.zeros_like(x.slack), ~x.size.isfinite())


@bound_rule(aten.isneginf)
def is_minus_infinity(x: Form) -> Form:
    """Overflow gives −∞ too, but never with a radius of zero."""
    surely = x.centre.isneginf() & (x.radius == 0) & (x.masks == Masks.INFINITE)
    return _between(x.basis, surely, ~x.size.isfinite())


@bound_rule(aten.nan_to_num)
def _nan_to_num(x: Form, *_: object, **__: object) -> Form:
    """It changes no value in a finite form, and any other stays without a bound."""
    return x.widened(0 * x.size)


@bound_rule(aten.sign, aten.sgn)
def _sign(x: Form) -> Form:
    basis, above, below = _signs(x, 0.0)
    return _between(basis, 2 * above - 1, 1 - 2 * below).widened(0 * x.size)


def choose(condition: Form, a: Operand, b: Operand) -> Form:
    """a where the condition holds, and b elsewhere. The branch not taken may be anything.

    Where the condition is settled one branch is added to zeros, so nothing is rounded, and a mask
    stays a mask. Elsewhere the result is the branches' mean, give or take half their gap.
    """
    a, b = (rules.as_form(each, condition) for each in (a, b))
    shape = torch.broadcast_shapes(condition.shape, a.shape, b.shape)
    must, may = _ends(condition.lifted(len(shape)))
    a, b = (gather([each], numbers_of(each).expand(shape)) for each in (a, b))
    masks = max(a.masks, b.masks)
    a, b = a.replaced(may == 0, 0.0, 0.0), b.replaced(must == 1, 0.0, 0.0)
    basis, unsettled = condition.basis, may - must
    share, (left, right, symbols) = 1 - unsettled / 2, joined(a, b)
    if left.shape[0] < right.shape[0]:
        left, right = right, left
    terms = left * share
    terms[: right.shape[0]].addcmul_(right, share)
    gap = arithmetic.add(a, b, minus=True).size  # its slack covers the rounding of the mean too
    own = gap.where(unsettled > 0, 0.0) * (0.5 + basis.error(2))
    slack = (a.slack + b.slack) * (share + unsettled * basis.error(2)) + own
    cause = a.caused(own, a.reach + b.reach, a.link(torch.mul, share), b.link(torch.mul, share))
    return thinned(Form(basis, terms, slack, symbols, cause, masks=masks))
