"""Sums and products of forms. A plain tensor among the operands is an exact constant."""

import torch
from torch import Tensor

from bpverify.checks.modules.forms import Basis, Form

_LONG_CONTRACTION = 8  # a matter of speed: either way is sound


def aligned(a: Form, b: Form) -> tuple[Form, Form]:
    """Two forms with as many axes each, the one with more terms first."""
    ndim = max(len(a.shape), len(b.shape))
    a, b = a.lifted(ndim), b.lifted(ndim)
    return (a, b) if len(a.terms) >= len(b.terms) else (b, a)


def add(a: Form, b: Form) -> Form:
    """a + b."""
    a, b = aligned(a, b)
    count = len(b.terms)
    terms = a.terms.new_empty(len(a.terms), *torch.broadcast_shapes(a.slack.shape, b.slack.shape))
    torch.add(a.terms[:count], b.terms, out=terms[:count])
    terms[count:] = a.terms[count:]
    return a.basis.rounded(terms, a.slack + b.slack, a.rough_size + b.rough_size, 1)


def _magnitude(factor: Tensor, basis: Basis) -> Tensor:
    """|factor|, raised so that one rounding of it also covers its being flushed to zero."""
    return factor.abs() + torch.finfo(basis.dtype).tiny / basis.error(0)


def affine(x: Form, scale: Tensor | float, shift: Tensor | float = 0.0) -> Form:
    """scale·x + shift, for constants that may be rounded once or underflow, and differ by box."""
    scale, shift = (
        torch.as_tensor(each, dtype=x.slack.dtype, device=x.slack.device) for each in (scale, shift)
    )
    terms = x.terms * torch.broadcast_tensors(scale, shift)[0]
    terms[0] += shift
    size = x.rough_size * _magnitude(scale, x.basis) + shift.abs()
    return x.basis.rounded(terms, x.slack * scale.abs(), size, 3).sized(size)


def total(x: Form, axes: tuple[int, ...], scale: float = 1.0) -> Form:
    """scale·Σx over negative `axes`, which are kept."""
    count = x.shape.numel() // x.slack[:1].sum(axes).numel()
    terms, slack, size = (each.sum(axes, keepdim=True) for each in (x.terms, x.slack, x.size))
    return x.basis.rounded(terms * scale, slack * scale, size * max(scale, 1.0), count + 2)


def centred(x: Form, axis: int, weights: Tensor | None = None) -> tuple[Form, Form]:
    """x − m and m, where m is a weighted mean of x's terms along a negative axis.

    m has no slack, so it is an exact function of the basis, and x − m keeps x's own slack.
    """
    mean = (x.terms.mean if weights is None else (x.terms * weights).sum)(axis, keepdim=True)
    shift = Form(x.basis, mean, torch.zeros_like(mean[0]))
    return x.basis.rounded(x.terms - mean, x.slack, x.size + shift.size, 0), shift


def linear(x: Form, weight: Tensor, bias: Tensor | None = None) -> Form:
    """x @ weight + bias, for constants [..., in, out] and [out]."""
    x.share_slack()
    x = x.lifted(weight.ndim) if weight.ndim > 2 else x
    terms = x.terms.contiguous() @ weight.contiguous()
    slack, size = torch.stack([x.slack, x.rough_size]) @ _magnitude(weight, x.basis)
    if bias is not None:
        terms[0] += bias
        size = size + bias.abs()
    return x.basis.rounded(terms, slack, size, x.shape[-1] + 1)


def _with_products(terms: Tensor, products: Tensor, like: Form) -> Tensor:
    """Add each input's products [input, low term, box, ...], and return the slack they leave."""
    basis = like.basis
    if basis.order == 1:
        return products.abs().sum((0, 1))
    table = products.reshape(basis.products.shape[1], terms[0].numel())
    terms[: basis.polynomial] += (basis.products @ table).view(-1, *terms.shape[1:])
    return terms.new_zeros(())


def _both_ways(left: Tensor, right: Tensor) -> Tensor:
    """Join a's slopes times b's low terms with the reverse, counting slopes times slopes once."""
    inputs = len(left)
    return torch.cat([left[:, :inputs], left[:, inputs:] + right[:, inputs:]], 1)


def _product_roundings(basis: Basis) -> int:
    """No term of a product is the sum of more parts than this.

    Two come from the centres. The rest are an input times a low term, from either side, of which
    each input gives at most three, as ξ·T_n = (T_{n+1} + T_{n−1}) / 2. Six roundings make each.
    """
    return 8 + 3 * basis.inputs


def multiply(a: Form, b: Form) -> Form:
    """a·b elementwise. Only a constant or a slope times a low term is kept; the rest is slack."""
    a, b = aligned(a, b)
    low = a.basis.low
    terms = a.terms * b.centre
    terms[1 : len(b.terms)].addcmul_(b.terms[1:], a.centre)
    slack = a.slack * b.centre.abs() + b.slack * a.centre.abs()
    slack += a.linear * b.higher + a.higher * b.linear + a.nonlinear * b.nonlinear
    products = _both_ways(a.slopes[:, None] * b.terms[1:low], b.slopes[:, None] * a.terms[1:low])
    slack += _with_products(terms, products, a)
    return a.basis.rounded(terms, slack, a.size * b.size, _product_roundings(a.basis))


def quadratic(x: Form, value: Tensor, slope: Tensor, curvature: Tensor, error: Tensor) -> Form:
    """value + slope·d + curvature·d² ± error, where d = x − its centre. All are [box, ...].

    With d = l + n for the first-order part l, d² = l² + 2ln + n², and n² lies in [0, max n²].
    """
    tiny, reach = torch.finfo(x.slack.dtype).tiny, x.radius.double()
    # A cast errs relatively, which `size` pays for, unless the coefficient is below `tiny`. Such a
    # one is dropped, and its whole term counted as error, since it may multiply a huge d.
    slope_lost, curvature_lost = (c.abs().double() * (c.abs() < tiny) for c in (slope, curvature))
    error = error + (slope_lost + curvature_lost * reach) * reach
    slope, curvature = (each * (each.abs() >= tiny) for each in (slope, curvature))
    # Products that underflow below are each off by at most `tiny`, and are then multiplied again:
    # two by the curvature, and one for each low term by a slope, whose sum is within the radius.
    error += tiny * (3 * curvature.abs().double() + 2 * x.basis.low * reach)
    error *= 1 + x.basis.error(1)
    value, slope, curvature, error = (each.to(x.slack) for each in (value, slope, curvature, error))
    terms = x.terms * slope
    half_square = x.nonlinear.square() / 2
    terms[0] = value + curvature * half_square
    slack = (
        x.slack * slope.abs() + curvature.abs() * (2 * x.linear * x.higher + half_square) + error
    )
    factors = x.terms[1 : x.basis.low] * curvature
    factors[x.basis.inputs :] *= 2
    slack += _with_products(terms, x.slopes[:, None] * factors, x)
    size = value.abs() + (slope.abs() + curvature.abs() * x.radius) * x.radius
    return x.basis.rounded(terms, slack, size, _product_roundings(x.basis)).sized(size)


def _all_pairs(a: Tensor, b: Tensor) -> Tensor:
    """Each term [s, box, ..., m, c] times each [t, box, ..., c, n], as [s, t, box, ..., m, n]."""
    product = a.movedim(0, -3).flatten(-3, -2) @ b.movedim(0, -3).mT.flatten(-3, -2).mT
    product = product.unflatten(-1, (len(b), b.shape[-1])).unflatten(-3, (len(a), a.shape[-2]))
    pairs: Tensor = product.movedim((-4, -2), (0, 1))
    return pairs


def contract(a: Form, b: Form) -> Form:
    """a @ b, for forms with at least two axes each.

    Over a long axis, the products with slopes that become slack are multiplied out before their
    sizes are added up, so that they cancel as they do in the model.
    """
    ndim, length, basis = max(len(a.shape), len(b.shape)), a.shape[-1], a.basis
    a, b = a.lifted(ndim), b.lifted(ndim)
    long, head, low = length >= _LONG_CONTRACTION, 1 + basis.inputs, basis.low
    left = _all_pairs(a.terms[: head if long else 1], b.terms)
    mirrored = a.terms.is_set_to(b.terms.mT)  # as in a variance
    right = (left if mirrored else _all_pairs(b.terms[: head if long else 1].mT, a.terms.mT)).mT
    terms = left.new_zeros(max(len(a.terms), len(b.terms)), *left.shape[2:])
    terms[: len(b.terms)] = left[0]
    terms[1 : len(a.terms)] += right[0, 1:]
    slack = a.centre.abs() @ b.slack + a.slack @ b.centre.abs() + a.nonlinear @ b.nonlinear
    if long:
        slack += a.linear @ b.slack + a.slack @ b.linear
        dropped = sum(side[1:, low:].abs().sum((0, 1)) for side in (left, right))
        slack += dropped * (1 + basis.error(head * len(terms)))
        products = _both_ways(left[1:, 1:low], right[1:, 1:low])
    else:
        slack += a.linear @ b.higher + a.higher @ b.linear
        products = _both_ways(
            _all_pairs(a.slopes, b.terms[1:low]), _all_pairs(b.slopes.mT, a.terms[1:low].mT).mT
        )
    slack += _with_products(terms, products, a)
    return basis.rounded(terms, slack, a.size @ b.size, length + _product_roundings(basis))


def transposed(x: Form) -> Form:
    """x with its last two axes swapped."""
    form = Form(x.basis, x.terms.mT, x.slack.mT)
    vars(form).update(linear=x.linear.mT, nonlinear=x.nonlinear.mT, higher=x.higher.mT)
    return form


def matmul(a: Form, b: Form) -> Form:
    """a @ b. What b's rows or columns have in common is taken out first, as attention needs.

    Rows of a that sum to one pass the mean row of b through unchanged. Otherwise the mean column
    gives the same error to a whole row of the result, where a softmax cancels it.
    """
    basis = a.basis
    a.share_slack()
    b.share_slack()
    if a.on_simplex:
        rest, mean = centred(b, -2)
        result = add(contract(a, rest), mean)
    elif b.shape[-1] > 1:
        rest, mean = centred(b, -1)
        common = contract(a, mean)
        common.share_slack()
        result = add(contract(a, rest), common)
    else:
        return contract(a, b)
    ndim = len(result.shape)
    size = a.lifted(ndim).size @ b.lifted(ndim).size + (
        mean.lifted(ndim).size if a.on_simplex else 0
    )
    return basis.rounded(result.terms, result.slack, size, a.shape[-1] + 4)
