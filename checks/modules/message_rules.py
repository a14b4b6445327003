"""The rules of the operations that message passing is written in, each made of simpler rules."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from bpverify.checks.bounds.intervals import LIBRARY_ULPS
from bpverify.checks.modules import arithmetic, functions, layers, rules
from bpverify.checks.modules.forms import Form, together
from bpverify.checks.modules.movement import gather, numbers_of
from bpverify.checks.modules.rules import Operand, UnsupportedError, bound_rule
from bpverify.checks.modules.sharing import summable, thinned

aten = torch.ops.aten


@bound_rule(aten.softplus)
def softplus(x: Form, beta: float = 1, threshold: float = 20) -> Form:
    """Past the threshold torch takes x itself, which is within exp(−βx) / β of the function."""
    scaled = x if beta == 1 else rules.multiply(x, beta)
    result = functions.softplus(scaled)
    passes = ~(scaled.centre + scaled.radius < threshold * (1 - x.basis.error(2)))
    result = result.widened(passes * 2 * math.exp(-threshold))
    return result if beta == 1 else rules.multiply(result, 1 / beta)


@bound_rule(aten.log_sigmoid)
def _log_sigmoid(x: Form) -> Form:
    """−softplus(−x)."""
    return arithmetic.affine(functions.softplus(arithmetic.affine(x, -1.0)), -1.0)


@bound_rule(aten.logaddexp)
def logaddexp(a: Operand, b: Operand) -> Form:
    """a + softplus(b − a). A kernel starts from the larger, which rounds no worse."""
    return rules.add(functions.softplus(rules.add(b, a, alpha=-1)), a)


@bound_rule(aten.atanh)
def _atanh(x: Form) -> Form:
    return functions.atanh(x)


@bound_rule(aten.elu)
def _elu(x: Form, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Form:
    """relu(x) + α·(exp(min(x, 0)) − 1)."""
    below = functions.exp(rules.multiply(rules.minimum(x, 0.0), input_scale))
    return rules.multiply(
        rules.add(rules.maximum(x, 0.0), rules.add(below, -1.0), alpha=alpha), scale
    )


def _slices(x: Form, dim: Sequence[int] | int | None) -> list[Form]:
    """x at each place along those axes, which stay with length one."""
    x = x.lifted(1)
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    parts = [x]
    for axis in {each % len(x.shape) - len(x.shape) for each in dims}:
        parts = [each for part in parts for each in _split(part, axis)]
    return parts


def _split(x: Form, axis: int) -> list[Form]:
    return [gather([x], each) for each in numbers_of(x).split(1, axis)]


def _folded(join: Any, x: Form, dim: Sequence[int] | int | None, keepdim: bool) -> Form:
    result: Form = reduce(join, _slices(x, dim))
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    gone = {each % max(len(x.shape), 1) for each in dims}
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in gone)
    return result if keepdim else result.reshaped(kept)


def log_sum_rounding(result: Form, terms: Sequence[Form]) -> Form:
    """A kernel subtracts the largest term, and sums the exponentials.

    Each is off by a factor of u·(its distance + 2·ulps); the sum adds u·count, and the log ulps.
    """
    size = torch.stack([each.size.reshape(result.slack.shape) for each in terms]).amax(0)
    return result.widened(result.basis.error(0) * (2 * size + 4 * LIBRARY_ULPS + len(terms)))


@bound_rule(aten.logsumexp)
def _logsumexp(x: Form, dim: Sequence[int], keepdim: bool = False) -> Form:
    if x.masks:
        raise UnsupportedError("of masked scores")
    return log_sum_rounding(_folded(logaddexp, x, dim, keepdim), _slices(x, dim))


@bound_rule(aten.log_softmax, aten._log_softmax)
def _log_softmax(x: Form, dim: int, dtype: object = None) -> Form:
    return rules.add(x, _logsumexp(x, [dim], keepdim=True), alpha=-1)


@bound_rule(aten.prod)
def _product(x: Form, dim: int | None = None, keepdim: bool = False, **_: object) -> Form:
    """In another order, a partial product could overflow or underflow where these do not."""
    result, parts = _folded(rules.multiply, x, dim, keepdim), _slices(x, dim)
    growth = torch.stack([each.size.clamp(min=1) for each in parts]).prod(0)
    lost = 2 * growth * len(parts) * torch.finfo(growth.dtype).tiny
    return result.widened(lost.reshape(result.slack.shape))


@bound_rule(aten.cumsum)
def _cumulative_sum(x: Form, dim: int, **_: object) -> Form:
    """A product with a triangle of ones, whose zeros would spread a NaN that the sums do not."""
    if not x.shape:
        return x
    ones = torch.ones(x.shape[dim], x.shape[dim], dtype=x.basis.dtype, device=x.basis.device)
    return rules.along(x, dim, lambda rows: arithmetic.linear(rows, ones.triu()))


@bound_rule(aten.amax)
def _largest(x: Form, dim: Sequence[int] = (), keepdim: bool = False) -> Form:
    return _folded(rules.maximum, x, dim, keepdim)


@bound_rule(aten.amin)
def _least(x: Form, dim: Sequence[int] = (), keepdim: bool = False) -> Form:
    return _folded(rules.minimum, x, dim, keepdim)


@bound_rule(aten.linalg_vector_norm)
def _norm(
    x: Form, ord: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False, **_: object
) -> Form:
    if ord not in (1, 2):
        raise UnsupportedError("of an order other than 1 or 2")
    sizes = rules.absolute(x) if ord == 1 else rules.multiply(x, x)
    total: Form = rules.RULES["aten.sum"](sizes, dim, keepdim)
    return total if ord == 1 else functions.power(0.5)(total)


def destinations(name: str, shape: Sequence[int], dim: int, index: Tensor) -> Tensor:
    """For each element that an indexing sum adds, its place in the flattened result."""
    places = torch.arange(math.prod(shape), device=index.device).view(*shape)
    return (
        places.index_select(dim, index) if name == "aten.index_add" else places.gather(dim, index)
    )


def _summed(x: Form | Tensor, places: Tensor, source: Form | Tensor, alpha: float = 1) -> Form:
    if places.shape != source.shape:
        raise UnsupportedError("with a source larger than its index")
    basis = next(each.basis for each in (x, source) if isinstance(each, Form))
    x, source = (basis.exactly(each) if isinstance(each, Tensor) else each for each in (x, source))
    source = source if alpha == 1 else arithmetic.affine(source, alpha)
    # The source's symbols are added across its elements, which then need one copy of them.
    everywhere = tuple(range(-len(source.shape), 0))
    source, flat = summable(source, everywhere), places.flatten()
    anywhere = [each.summed(everywhere) for each in source.symbols]
    anywhere = [replace(each, owners=each.owners.reshape((1,) * len(x.shape))) for each in anywhere]
    own, more, symbols = together(x, x.symbols, source, anywhere)
    count = max(own.shape[0], more.shape[0])
    own, more = (torch.cat([t, t.new_zeros(count - t.shape[0], *t.shape[1:])]) for t in (own, more))

    def added(own: Tensor, more: Tensor, kept: int) -> Tensor:
        lead = own.shape[:kept]
        return own.reshape(*lead, -1).index_add(-1, flat, more.reshape(*lead, -1)).view_as(own)

    terms = added(own, more, 2)
    slack, size = added(x.slack, source.slack, 1), added(x.size, source.size, 1)
    links = [x.link(), source.link(lambda weights: weights.flatten(2)[..., places])]
    most = int(flat.bincount(minlength=1).max())
    result = basis.rounded(terms, size, most + 1, carried=slack, links=links, symbols=symbols)
    return thinned(result).replaced(size == 0, 0.0, 0.0)  # a sum of zeros is exact


@bound_rule(aten.index_add)
def _index_add(
    x: Form | Tensor, dim: int, index: Tensor, source: Form | Tensor, *, alpha: float = 1
) -> Form:
    return _summed(x, destinations("aten.index_add", x.shape, dim, index), source, alpha)


@bound_rule(aten.scatter_add)
def _scatter_add(x: Form | Tensor, dim: int, index: Tensor, src: Form | Tensor) -> Form:
    return _summed(x, destinations("aten.scatter_add", x.shape, dim, index), src)


@bound_rule(aten.scatter_reduce)
def _scatter_reduce(
    x: Form | Tensor,
    dim: int,
    index: Tensor,
    src: Form | Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Form:
    """For the largest or the least, each place gets a row of its candidates, filled by repeats."""
    places = destinations("aten.scatter_add", x.shape, dim, index)
    if reduce == "sum" and include_self:
        return _summed(x, places, src)
    if reduce not in ("amax", "amin") or places.shape != src.shape:
        raise UnsupportedError("other than a sum, a largest or a least")
    own, source = rules.as_forms(x, src)
    loses = torch.tensor(not include_self).expand(x.shape)
    if isinstance(x, Tensor):
        loses = loses | (x == (-math.inf if reduce == "amax" else math.inf)).cpu()
    rows: list[list[int]] = [[] for _ in range(x.shape.numel())]
    for number, place in enumerate(places.flatten().tolist(), 1 + len(rows)):
        rows[place].append(number)
    for number, (row, lost) in enumerate(zip(rows, loses.flatten().tolist(), strict=True), 1):
        row += [] if lost and row else [number]
    width = max(map(len, rows))
    plan = torch.tensor([row + row[:1] * (width - len(row)) for row in rows], device=index.device)
    candidates = gather([own, source], plan.view(*x.shape, width))
    if reduce == "amax":
        return _leader(candidates).reshaped(tuple(x.shape))
    return arithmetic.affine(_leader(arithmetic.affine(candidates, -1.0)), -1.0).reshaped(x.shape)


def _leader(x: Form) -> Form:
    """The largest along the last axis: the leader at the centre, and the most that any gains.

    That is looser than folding `maximum`, but it mostly steadies a log-sum, where it cancels.
    """
    x.note_influence()
    kind, (x, mask) = x.masks, layers.unmasked(x)
    centre = x.centre if mask is None else x.centre.masked_fill(mask, -math.inf)
    first = centre.argmax(-1, keepdim=True)
    leader = arithmetic.weighted_mean(x, torch.zeros_like(x.slack).scatter(-1, first, 1.0))
    lead = arithmetic.add(x, leader, minus=True)
    gain = torch.add(lead.centre + lead.radius, lead.size, alpha=x.basis.error(1)).clamp(min=0)
    gain = (gain if mask is None else gain.masked_fill(mask, 0)).amax(-1, keepdim=True) / 2
    result = arithmetic.affine(leader, 1.0, gain).widened(gain)
    if mask is None:
        return result
    # That also needs the result to be modest, so no finite mask can have been above the leader.
    return layers.masked(result, mask.all(-1, keepdim=True), kind)
