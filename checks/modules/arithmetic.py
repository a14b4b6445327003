"""Sums and products of forms. A plain tensor among the operands is an exact constant."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from bpverify.checks.bounds.intervals import compounded, unit_roundoff
from bpverify.checks.modules.forms import Basis, Form, joined, together
from bpverify.checks.modules.sharing import Shared, before_mixing, summable, with_symbols
from bpverify.checks.modules.symbols import Symbols, extent

_LONG_CONTRACTION = 8  # a matter of speed: either way is sound


def aligned(a: Form, b: Form) -> tuple[Form, Form]:
    """Two forms with as many axes each."""
    ndim = max(len(a.shape), len(b.shape))
    return a.lifted(ndim), b.lifted(ndim)


def add(a: Form, b: Form, *, minus: bool = False) -> Form:
    """a + b, or a − b."""
    a, b = aligned(a, b)
    (left, right, symbols), sign = joined(a, b), -1 if minus else 1
    carried = a.slack + b.slack
    count, most = sorted((left.shape[0], right.shape[0]))
    if count == most:
        terms = torch.add(left, right, alpha=sign)
    else:
        longer, terms = (
            left if left.shape[0] == most else right,
            carried.new_empty(most, *carried.shape),
        )
        torch.add(left[:count], right[:count], alpha=sign, out=terms[:count])
        terms[count:] = -longer[count:] if minus and longer is right else longer[count:]
    return a.basis.rounded(
        terms,
        a.rough_size + b.rough_size,
        1,
        carried=carried,
        links=[a.link(), b.link(torch.neg) if minus else b.link()],
        symbols=symbols,
        reach=a.reach + b.reach,
    )


def _magnitude(factor: Tensor, basis: Basis) -> Tensor:
    """|factor|, raised so that one rounding of it also covers its being flushed to zero."""
    return factor.abs() + basis.tiny / basis.error(0)


def affine(x: Form, scale: Tensor | float, shift: Tensor | float = 0.0) -> Form:
    """scale·x + shift, for constants that may be rounded once or underflow, and differ by box."""
    scale, shift = (
        torch.as_tensor(each, dtype=x.basis.dtype, device=x.basis.device) for each in (scale, shift)
    )
    terms = x.terms * torch.broadcast_tensors(scale, shift)[0]
    terms[0].add_(shift)
    return x.basis.rounded(
        terms,
        torch.addcmul(shift.abs(), x.rough_size, _magnitude(scale, x.basis)),
        3,
        carried=x.slack * scale.abs(),
        links=[x.link(torch.mul, scale)],
        symbols=x.symbols,
        reach=x.reach * scale.abs(),
    )


def total(x: Form, axes: tuple[int, ...], scale: float = 1.0) -> Form:
    """scale·Σx over negative `axes`, which are kept."""
    size, x = x.size, summable(x, axes)
    terms, slack, size = (each.sum(axes, keepdim=True) for each in (x.terms, x.slack, size))
    shape, count = x.slack.shape, x.slack.numel() // slack.numel()
    # A scale applies to each partial sum's error too, but a sum overflows before it is scaled.
    size = (size + size) * (scale / 2)
    return x.basis.rounded(
        terms if scale == 1 else terms * scale,
        size,
        count + 2,
        carried=slack * scale,
        links=[x.link(lambda weights: (weights * scale).expand(-1, *shape))],
        symbols=tuple(each.summed(axes) for each in x.symbols),
    )


def centred(x: Form, axis: int) -> tuple[Form, Form]:
    """x − m and m, where m is the mean of x's polynomial along a negative axis.

    m has no slack, so it is an exact function of the inputs, and x − m keeps x's own deviation.
    """
    count = x.basis.polynomial
    mean = x.terms[:count].mean(axis, keepdim=True)
    shift = Form(x.basis, mean, torch.zeros_like(mean[0]))
    terms = x.terms.clone(memory_format=torch.contiguous_format)
    terms[:count].sub_(mean)
    rest = x.basis.rounded(
        terms,
        x.rough_size + shift.size,
        0,
        carried=x.slack,
        links=[x.link()],
        symbols=x.symbols,
        reach=x.reach + shift.radius,
    )
    return rest, shift


def weighted_mean(x: Form, weights: Tensor) -> Form:
    """Σ weights·x along the last axis, which is kept, for exact weights that are not negative."""
    x = summable(x, (-1,))
    terms, slack, size = (
        (each * weights).sum(-1, keepdim=True) for each in (x.terms, x.slack, x.size)
    )
    links = [x.link(torch.mul, weights)]
    return x.basis.rounded(
        terms,
        size,
        x.shape[-1],
        carried=slack,
        links=links,
        symbols=tuple(each.summed((-1,)) for each in x.symbols),
    )


def linear(x: Form, weight: Tensor, bias: Tensor | None = None) -> Form:
    """x @ weight + bias, for constants [..., in, out] and [out].

    The centre is computed in float64, so that nearly all the rounding allowed is the model's.
    """
    basis, length, weight = x.basis, x.shape[-1], weight.contiguous()
    x = x.lifted(weight.ndim) if weight.ndim > 2 else x
    link = x.link(torch.matmul, weight.mT)
    height, reach = x.height, x.reach
    ready = before_mixing(x) if weight.ndim == 2 else summable(with_symbols(x), (-1,))
    if isinstance(ready, Shared):
        x, terms = ready.rest, _mapped_with_symbols(ready, weight)
        symbols = (*x.symbols, ready.symbols)
    else:
        x, terms, symbols = ready, ready.terms.contiguous() @ weight, ready.symbols
    symbols = tuple(each.summed((-1,)) for each in symbols)
    centre = x.centre.double() @ weight.double()
    slack, size, spread = torch.stack([x.slack, height + reach, reach]) @ _magnitude(weight, basis)
    if bias is not None:
        centre, size = centre + bias, size + bias.abs()
    terms[0] = centre
    return basis.rounded(
        terms,
        size,
        2,
        own=_summation_error(basis, height + reach, weight, size, spread, terms[0]),
        carried=slack,
        links=[link],
        symbols=symbols,
        reach=spread,
        summed=length,
    )


def _mapped_with_symbols(shared: Shared, weight: Tensor) -> Tensor:
    """A new symbol is in one element of each row, so its image is a row of the weight."""
    old, count = shared.rest.terms, shared.rest.terms.shape[0]
    terms = old.new_empty(count + shared.symbols.many, *old.shape[1:-1], weight.shape[1])
    torch.mm(old.flatten(0, -2), weight, out=terms[:count].flatten(0, -2))
    torch.mul(functional.embedding(shared.places[..., 0], weight), shared.values, out=terms[count:])
    return terms


def _summation_error(
    basis: Basis, sizes: Tensor, weight: Tensor, size: Tensor, spread: Tensor, centre: Tensor
) -> Tensor:
    """What the additions of a product with `weight` can lose, in any order, and its form's.

    Let S be the sum of the addends' sizes, and y their sum. Every partial sum lies between the
    total of the negative addends and of the positive ones, so it is within (S + |y|) / 2, plus its
    own error γ·S. Only so many additions join two addends that are not negligible, as a ReLU's
    zeros are. Any other loses no more than the negligible addends in it.

    The form's centre is off by float64's γ·S, and its other terms by γ times their `spread`.
    """
    length, negligible = weight.shape[-2], 2**16 * basis.tiny**0.5
    gamma = compounded(length + 2, basis.dtype)
    # 1 from `negligible` up. A bias takes the place of the first addend, which costs nothing.
    additions = (sizes * (1 / negligible)).clamp_(max=1).floor_().sum(-1, keepdim=True)
    partial = torch.add(centre.abs().add_(spread), size, alpha=1 + 4 * gamma)
    lost = (2 * length * negligible) * weight.abs().sum(-2, keepdim=weight.ndim > 2)
    error = torch.addcmul(lost, additions, partial, value=unit_roundoff(basis.dtype) / 2)
    error.add_(spread, alpha=gamma)
    return error.add_(size, alpha=compounded(length + 2, torch.float64))


def _with_products(terms: Tensor, products: Tensor, basis: Basis) -> Tensor | None:
    """Add each input's products [input, low term, box, ...], and return any slack they leave."""
    if basis.order == 1:
        return products.abs().sum((0, 1))
    table = products.reshape(basis.products.shape[1], terms[0].numel())
    polynomial = terms[: basis.polynomial]
    if polynomial.is_contiguous():
        polynomial.view(basis.polynomial, -1).addmm_(basis.products, table)
    else:
        polynomial.add_((basis.products @ table).view(polynomial.shape))
    return None


def _product_roundings(basis: Basis) -> int:
    """No term of a product is the sum of more parts than this.

    Two come from the centres. The rest are an input times a low term, from either side, of which
    each input gives at most three, as ξ·T_n = (T_{n+1} + T_{n−1}) / 2. Six roundings make each.
    The product of the two centres is added last, so it is spared all but two.
    """
    return 8 + 3 * basis.inputs


def _plus(own: Tensor, more: Tensor | None) -> Tensor:
    return own if more is None else own + more


def multiply(a: Form, b: Form) -> Form:
    """a·b elementwise. Only a constant or a slope times a low term is kept; the rest is slack."""
    a, b = aligned(a, b)
    basis, (left, right, symbols) = a.basis, joined(a, b)
    if left.shape[0] < right.shape[0]:
        a, b, left, right = b, a, right, left
    head, low = 1 + basis.inputs, basis.low
    terms = left * b.centre
    terms[1 : right.shape[0]].addcmul_(right[1:], a.centre)
    spread = torch.addcmul(a.radius * b.size, a.height, b.radius)
    own = (a.linear * b.higher).addcmul_(a.higher, b.linear).addcmul_(a.nonlinear, b.nonlinear)
    own.add_(spread, alpha=basis.error(_product_roundings(basis)))
    products = a.slopes[:, None] * right[1:low]
    products[:, basis.inputs :].addcmul_(b.slopes[:, None], left[head:low])
    return basis.rounded(
        terms,
        a.size * b.size,
        2,
        own=_plus(own, _with_products(terms, products, basis)),
        carried=torch.addcmul(a.slack * b.height, b.slack, a.height),
        links=[a.link(torch.mul, b.centre), b.link(torch.mul, a.centre)],
        symbols=symbols,
        reach=spread,
        summed=_product_roundings(basis) + basis.inputs**2,
    )


def quadratic(x: Form, value: Tensor, slope: Tensor, curvature: Tensor, error: Tensor) -> Form:
    """value + slope·d + curvature·d² ± error, where d = x − its centre. All are [box, ...].

    With d = l + n for the first-order part l, d² = l² + 2ln + n², and n² lies in [0, max n²].
    """
    basis = x.basis
    value, slope, curvature, error = (
        each.to(basis.dtype) for each in (value, slope, curvature, error)
    )
    steepness, bend = slope.abs(), curvature.abs()
    terms = x.terms * slope
    half_square = x.nonlinear.square().mul_(0.5)
    torch.addcmul(value, curvature, half_square, out=terms[0])
    spread = torch.addcmul(steepness, bend, x.radius).mul_(x.radius)
    # Products that underflow are each off by at most `tiny`, and are then multiplied again: two by
    # the curvature, and one for each low term by a slope, whose sum is within the radius. The casts
    # of the slope and the curvature may lose `tiny` too, against the radius and its square.
    factor = torch.addcmul(half_square, x.linear, x.higher, value=2).add_(4 * basis.tiny)
    lever = (x.radius + basis.low).mul_(2 * basis.tiny**0.5)
    own = torch.addcmul(error, bend, factor).addcmul_(lever, lever)
    own.add_(spread, alpha=basis.error(_product_roundings(basis)))
    factors = x.terms[1 : basis.low] * curvature
    factors[basis.inputs :].mul_(2)
    return basis.rounded(
        terms,
        value.abs().add_(spread).add_(error),
        1,
        own=_plus(own, _with_products(terms, x.slopes[:, None] * factors, basis)),
        carried=x.slack * steepness,
        links=[x.link(torch.mul, slope)],
        symbols=x.symbols,
        reach=spread,
        summed=_product_roundings(basis) + basis.inputs**2,
    )


def _all_pairs(a: Tensor, b: Tensor) -> Tensor:
    """Each term [s, box, ..., m, c] times each [t, box, ..., c, n], as [s, t, box, ..., m, n]."""
    length = a.shape[-1]
    if 0 < length < _LONG_CONTRACTION:
        pairs = a[:, None, ..., :1] * b[..., :1, :]
        for k in range(1, length):
            pairs.addcmul_(a[:, None, ..., k : k + 1], b[..., k : k + 1, :])
        return pairs
    product = a.movedim(0, -3).flatten(-3, -2) @ b.movedim(0, -3).mT.flatten(-3, -2).mT
    product = product.unflatten(-1, (b.shape[0], b.shape[-1]))
    return torch.movedim(product.unflatten(-3, (a.shape[0], a.shape[-2])), (-4, -2), (0, 1))


def _from_left(weights: Tensor, right: Tensor) -> Tensor:
    return weights @ right.mT


def _from_right(weights: Tensor, left: Tensor) -> Tensor:
    return left.mT @ weights


def _dropped(products: Tensor, symbols: Sequence[Symbols], basis: Basis) -> Tensor:
    """The most that products [input, term past the low ones, box, ...] add."""
    room, held = products.shape[1] - (basis.polynomial - basis.low), []
    for each in symbols:
        if (room := room - each.many) >= 0:
            held.append(each)
    return extent(products.transpose(0, 1), held).sum(0)


def contract(a: Form, b: Form, *, mirrored: bool = False) -> Form:
    """a @ b, for forms with at least two axes each. It is `mirrored` if b is a's transpose.

    Over a long axis, the products with slopes that become slack are multiplied out before their
    sizes are added up, so that they cancel as they do in the model.
    """
    (a, b), length, basis = aligned(a, b), a.shape[-1], a.basis
    long, head, low = length >= _LONG_CONTRACTION, 1 + basis.inputs, basis.low
    rows, columns = summable(a, (-1,)), summable(b, (-2,))
    own_rows = [each.summed((-1,)) for each in rows.symbols]
    own_columns = [each.summed((-2,)) for each in columns.symbols]
    first, second, symbols = together(rows, own_rows, columns, own_columns)
    lead = head if long else 1
    left = _all_pairs(first[:lead], second)
    right = left.mT if mirrored else _all_pairs(first, second[:lead]).transpose(0, 1)
    own = a.nonlinear @ b.nonlinear
    if long:
        own += a.linear @ b.slack + a.slack @ b.linear
        dropped = _dropped(left[1:, low:], symbols, basis)
        dropped = dropped + (dropped.mT if mirrored else _dropped(right[1:, low:], symbols, basis))
        own.add_(
            dropped,
            alpha=1 + basis.error(head * (basis.polynomial + sum(each.many for each in symbols))),
        )
        products, reverse = (
            left[1:, 1:low].clone(memory_format=torch.contiguous_format),
            right[1:, head:low],
        )
    else:
        own += a.linear @ b.higher + a.higher @ b.linear
        products = _all_pairs(a.slopes, second[1:low])
        reverse = _all_pairs(first[head:low], b.slopes).transpose(0, 1)
    products[:, basis.inputs :].add_(reverse)
    longer, shorter = (
        (left[0], right[0]) if second.shape[0] >= first.shape[0] else (right[0], left[0])
    )
    terms = longer.clone(memory_format=torch.contiguous_format) if long or mirrored else longer
    terms[1 : shorter.shape[0]].add_(shorter[1:])
    return basis.rounded(
        terms,
        a.size @ b.size,
        length + _product_roundings(basis),
        own=_plus(own, _with_products(terms, products, basis)),
        carried=a.height @ b.slack + a.slack @ b.height,
        links=[a.link(_from_left, b.centre), b.link(_from_right, a.centre)],
        symbols=symbols,
        summed=_product_roundings(basis) + basis.inputs**2,
    )


def transposed(x: Form) -> Form:
    """x with its last two axes swapped."""
    return x.swapped(-2, -1)


def matmul(a: Form, b: Form, *, up_to_shift: bool = False) -> Form:
    """a @ b. What b's rows or columns have in common is taken out first, as attention needs.

    Rows of a that sum to one pass the mean row of b through unchanged. Otherwise the mean column
    gives the same error to a whole row of the result, where a softmax cancels it. If only that
    softmax is to see the result, `up_to_shift` leaves the mean column out.
    """
    basis = a.basis
    a, b = aligned(a, b)
    if not a.on_simplex and b.shape[-1] == 1:
        return contract(a, b)
    rest, mean = centred(b, -2 if a.on_simplex else -1)
    result, size = contract(a, rest), a.size @ b.rough_size
    if a.on_simplex:  # the rows' sums are rounded too, and may divide the product afterwards
        result, size = add(result, mean), 2 * (size + mean.size)
    elif not up_to_shift:
        result = add(result, with_symbols(contract(a, mean)))
    # The model's own sum, with room to scale it and add a bias. It is doubled to overflow first.
    return result.widened((size + size) * (compounded(a.shape[-1] + 8, basis.dtype) / 2))
