"""Which errors become noise symbols, and how symbols are kept few.

The choices bear on speed and tightness. Each step only enlarges the set that a form stands for.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import compounded
from bpverify.checks.modules.forms import Form
from bpverify.checks.modules.symbols import ANY, Owners, Symbols

_WIDEST = 256
"""The most symbols that a row's slack becomes at once, and the longest row that is compressed."""

_FEW, _FOR_EACH_ELEMENT, _MOST = 64, 3.5, 1024
"""Symbols are compressed when they are more than a few, and that many for each element of a row.
Rows that are too long for it lose their oldest symbols instead."""

_NARROW = 2
"""Rows this short, such as a message's states, are no unit: errors cancel between them."""

_SPARSE = 4
"""After a ReLU, only one in so many elements gets a symbol."""

_MOST_APART = 2**24
"""The most numbers that one box's symbols may take up, when their copies get terms of their own."""


def _each_row(x: Form) -> Owners:
    return np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1)


@dataclass(frozen=True, slots=True)
class Shared:
    """New symbols for each row. Symbol k is `values[k]` of the slack of element `places[k]`."""

    rest: Form  # without that slack
    symbols: Symbols
    values: Tensor  # [symbol, box, ..., 1]
    places: Tensor  # broadcasts to `values`


def _shared_count(x: Form) -> int:
    length = x.shape[-1]
    return min(max(length // _SPARSE, _FEW // 2) if x.sparse else length, length, _WIDEST)


def share(x: Form) -> Shared:
    """The largest slack in each row."""
    length = x.shape[-1]
    count = _shared_count(x)
    if count == length:
        values, rest = x.slack, torch.zeros_like(x.slack)
        places = torch.arange(length, device=x.basis.device).view((1,) * len(x.shape) + (length,))
    else:
        values, places = x.slack.topk(count, sorted=False)
        rest = x.slack.scatter(-1, places, 0.0)
    symbols = Symbols(next(x.basis.numbers), count, 1, _each_row(x))
    values, places = (each.movedim(-1, 0)[..., None] for each in (values, places))
    return Shared(replace(x, slack=rest), symbols, values, places)


def _is_crowded(x: Form, more: int = 0) -> bool:
    length = x.shape[-1] if x.shape else 1
    return x.terms.shape[0] - x.basis.polynomial + more > max(_FEW, _FOR_EACH_ELEMENT * length)


def thinned(x: Form) -> Form:
    """x, with fewer symbols if it has too many."""
    if x.shape and _NARROW < x.shape[-1] <= _WIDEST:  # a masked score must keep a radius of zero
        return compressed(x, slack=False) if _is_crowded(x) and not x.masks else x
    most = _MOST if x.shape and x.shape[-1] > _NARROW else _WIDEST
    while x.terms.shape[0] - x.basis.polynomial > most:
        x = x.keeping(x.symbols[1:])
    return x


def before_mixing(x: Form) -> Form | Shared:
    """x, ready to have its rows multiplied by a matrix.

    Slack is mixed by absolute values, so the next matrix would lose a factor of about the square
    root of a row's length. Before any nonlinearity, it is only rounding, and is left as it is.
    """
    x, length = summable(x, (-1,)), x.shape[-1]
    if not x.basis.moved or not x.shape.numel():
        return x
    if length > _WIDEST:
        return share(thinned(x))
    return compressed(x, slack=True) if _is_crowded(x, _shared_count(x)) else share(x)


def with_symbols(x: Form) -> Form:
    """x, with its slack as symbols."""
    shared = share(x)
    rest, values = shared.rest, shared.values
    new = values.new_zeros(len(values), *rest.slack.shape)
    new.scatter_(-1, shared.places.expand_as(values), values)
    return replace(
        rest, terms=torch.cat([rest.terms, new]), symbols=(*rest.symbols, shared.symbols)
    )


def after_a_nonlinearity(x: Form) -> Form:
    """A few numbers that meet no matrix get a symbol each, as they may be used many times."""
    count = x.shape.numel()
    if not 0 < count <= _WIDEST or (x.shape and x.shape[-1] > _NARROW):
        return x
    flat = with_symbols(thinned(x).reshaped((count,)))
    return flat.reshaped(tuple(x.shape))


def summable(x: Form, axes: tuple[int, ...]) -> Form:
    """x, such that the elements along some negative axes have the same copy of each symbol.

    Where they had several, each copy gets terms of its own, or becomes slack if those are too many.
    """
    spread = math.prod(x.shape[axis] for axis in axes) * x.shape.numel()
    x = x.keeping(
        [
            each
            for each in x.symbols
            if each.is_shared_along(axes) or each.many * spread < _MOST_APART
        ]
    )
    if all(each.is_shared_along(axes) for each in x.symbols):
        return x
    polynomial, *groups = x.grouped()
    kept, added = [], []
    for symbols, terms in zip(x.symbols, groups, strict=True):
        if symbols.is_shared_along(axes):
            kept.append((symbols, terms))
            continue
        copies, owners = _copies(np.broadcast_to(symbols.owners, x.shape), axes)
        chosen = torch.from_numpy(copies[:, None, None]).to(x.basis.device, x.basis.dtype)
        apart = Symbols(next(x.basis.numbers), len(copies) * symbols.parts, symbols.rank, owners)
        added.append((apart, (terms * chosen).flatten(0, 1)))
    groups_now, terms_now = zip(*kept, *added, strict=True)
    return replace(x, terms=torch.cat([polynomial, *terms_now]), symbols=groups_now)


def _copies(owners: Owners, axes: tuple[int, ...]) -> tuple[Owners, Owners]:
    """Masks [copy, ...] that part the elements along the axes by owner, and new owners.

    Lines along the axes that had the same owners get the same new one.
    """
    last = tuple(range(-len(axes), 0))
    moved = np.moveaxis(owners, axes, last)
    lines = moved.reshape(-1, math.prod(moved.shape[-len(axes) :]))
    kinds, kind = np.unique(lines, axis=0, return_inverse=True)
    ranks = np.stack([np.unique(each, return_inverse=True)[1] - (ANY in each) for each in kinds])
    rank = np.moveaxis(ranks[kind.ravel()].reshape(moved.shape), last, axes)
    new = np.moveaxis(kind.reshape(moved.shape[: -len(axes)] + (1,) * len(axes)), last, axes)
    return np.equal.outer(np.arange(ranks.max() + 1), rank), new


def compressed(x: Form, *, slack: bool) -> Form:
    """x with one ellipsoid for each row, in place of its symbols and, if asked, of its slack.

    For parts G_p and any t_p > 0 that add up to at most T, Cauchy–Schwarz gives
    (Σ |G_p·w|)² ≤ T²·wᵀQw, where Q = Σ G_pᵀG_p / (t_p·T). It is closest for t_p = |G_p|, and then
    Q's trace is at most 1. So rounding moves Q, and the product of its factor, by at most γ in
    norm. 4γ is added to its diagonal, and a factor that is off by more than γ gives no bound.

    The 2γ left over adds γ·T·|w| to the reach along w. That pays for rounding the new terms in one
    product with a matrix, so `linear` may measure its rounding against the form as it was.
    """
    x = summable(x, (-1,))
    cause = x.origin if x.basis.traced else None
    basis, length = x.basis, x.shape[-1]
    polynomial, rows = x.terms[: basis.polynomial], x.terms[basis.polynomial :]
    least = (length * max(len(rows), 1) * basis.tiny) ** 0.5  # what squares can lose to underflow
    sizes, squares, place = [], torch.linalg.vector_norm(rows, dim=-1).square_(), 0
    for each in x.symbols:
        own = squares[place : place + each.many]
        sizes.append(own if each.rank == 1 else own.unflatten(0, (each.parts, each.rank)).sum(1))
        place += each.many
    size = torch.cat(sizes).sqrt_().add_(least) if sizes else squares  # no parts
    total = size.sum(0) + (x.slack.sum(-1) + least if slack else 0)
    gamma = compounded(len(rows) + length + 16, basis.dtype)
    ranks = [each.rank for each in x.symbols for _ in range(each.parts)]
    part = torch.arange(len(ranks)).repeat_interleave(torch.tensor(ranks, dtype=torch.long))
    weights = (size.rsqrt() * total.rsqrt()).index_select(0, part.to(basis.device))
    scaled = total.new_empty(*total.shape, len(rows), length)
    torch.mul(rows.movedim(0, -2), weights.movedim(0, -1)[..., None], out=scaled)
    scaled = scaled.view(total.numel(), len(rows), length)
    gram = scaled.mT @ scaled
    diagonal = gram.diagonal(0, -2, -1).add_(4 * gamma)
    if slack:
        diagonal.add_((x.slack / total[..., None]).reshape(-1, length))
    factor = torch.linalg.cholesky_ex(gram).L
    miss = torch.baddbmm(gram, factor, factor.mT, beta=-1).square_().sum((-2, -1))
    scale = (total * (1 + 4 * gamma)).where(miss.view(total.shape) <= gamma**2, math.nan)
    terms = x.terms.new_empty(basis.polynomial + length, *x.slack.shape)
    terms[: basis.polynomial] = polynomial
    new = factor.permute(2, 0, 1).unflatten(1, total.shape)
    torch.mul(new, scale[..., None], out=terms[basis.polynomial :])
    left = torch.full_like(x.slack, least) if slack else x.slack + least
    symbols = Symbols(next(basis.numbers), 1, length, _each_row(x))
    return replace(x, terms=terms, slack=left, symbols=(symbols,), cause=cause, known_reach=None)
