"""The bound rule of each torch operation. `bound_rule` registers more.

A rule takes the operation's own arguments. A floating-point tensor that was computed arrives as a
`Form`; weights and other exact constants arrive as plain tensors. At least one is a form.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from bpverify.checks.modules import arithmetic, functions, layers, sharing
from bpverify.checks.modules.forms import Form

Rule = TypeVar("Rule", bound=Callable[..., Any])
Operand = Form | Tensor | float

RULES: dict[str, Callable[..., Any]] = {}
"""By the operation's name without its overload, such as aten.relu."""

aten = torch.ops.aten

FUSED_EXP_ULPS = 20
"""Fused attention on a CPU takes torch's `exp_u20`, which is stated to be within 20 ulps."""


class UnsupportedError(Exception):
    """A rule does not cover this use of its operation."""


def bound_rule(*operations: object) -> Callable[[Rule], Rule]:
    """Register a rule for operations such as `torch.ops.aten.expm1`. It must be sound."""

    def register(rule: Rule) -> Rule:
        for operation in operations:
            name = str(getattr(operation, "overloadpacket", operation))
            # Ours may be imported after a user has registered a rule, which must stay.
            if name not in RULES or not rule.__module__.startswith("bpverify."):
                RULES[name] = rule
        return rule

    return register


def as_form(value: Operand, like: Form) -> Form:
    """A form for any operand, on the same boxes as `like`."""
    if isinstance(value, Form):
        return value
    exact = torch.as_tensor(value, dtype=torch.float64, device=like.basis.device)
    return like.basis.exactly(exact)


def as_forms(a: Operand, b: Operand) -> tuple[Form, Form]:
    """For two operands, of which one at least is a form."""
    like = a if isinstance(a, Form) else b
    assert isinstance(like, Form)
    return as_form(a, like), as_form(b, like)


def _ndim(value: Operand | None) -> int:
    return len(getattr(value, "shape", ()))


def along(x: Form, axis: int, operation: Callable[[Form], Form]) -> Form:
    """Apply an operation on the last axis to another one."""
    axis = axis % len(x.shape) - len(x.shape)

    return operation(x) if axis == -1 else operation(x.swapped(axis, -1)).swapped(axis, -1)


@bound_rule(aten.add)
def add(a: Operand, b: Operand, *, alpha: float = 1) -> Form:
    """A masked score stays masked."""
    a, b = as_forms(a, b)
    minus = alpha == -1 and not b.masks
    a, b = arithmetic.aligned(a, b if alpha == 1 or minus else arithmetic.affine(b, alpha))
    kind = max(a.masks, b.masks)
    (a, a_mask), (b, b_mask) = layers.unmasked(a), layers.unmasked(b)
    masks = [each for each in (a_mask, b_mask) if each is not None]
    result = sharing.thinned(arithmetic.add(a, b, minus=minus))
    return layers.masked(result, masks[0] | masks[-1] if masks else None, kind)


@bound_rule(aten.sub)
def _sub(a: Operand, b: Operand, *, alpha: float = 1) -> Form:
    return add(a, b, alpha=-alpha)


@bound_rule(aten.rsub)
def _rsub(a: Operand, b: Operand, alpha: float = 1) -> Form:
    return add(b, a, alpha=-alpha)


@bound_rule(aten.neg)
def _neg(x: Form) -> Form:
    return arithmetic.affine(x, -1.0)


@bound_rule(aten.mul)
def multiply(a: Operand, b: Operand) -> Form:
    """By a constant or by another form."""
    if isinstance(a, Form) and isinstance(b, Form):
        a.note_influence()
        b.note_influence()
        return arithmetic.multiply(a, b)
    form, constant = (a, b) if isinstance(a, Form) else (b, a)
    assert isinstance(form, Form)
    assert not isinstance(constant, Form)
    return arithmetic.affine(form.lifted(_ndim(constant)), constant)


@bound_rule(aten.div)
def _divide(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Form:
    if rounding_mode is not None:
        raise UnsupportedError("with rounding")
    if isinstance(b, Form):
        return multiply(a, power(b, -1))
    assert isinstance(a, Form)
    divisor = torch.as_tensor(b, dtype=torch.float64)
    # A subnormal divisor has lost digits in the model's type, and may be flushed to zero.
    normal = divisor.abs() >= torch.finfo(a.basis.dtype).tiny
    return multiply(a, (1 / divisor).where(normal, math.nan))


@bound_rule(aten.pow)
def power(x: Operand, exponent: Operand) -> Form:
    """Small whole powers are products. Others need a base that keeps clear of zero."""
    if isinstance(exponent, Tensor) and exponent.ndim == 0:
        exponent = exponent.item()
    if not isinstance(x, Form) or not isinstance(exponent, int | float) or exponent % 0.5:
        x, exponent = as_forms(x, exponent)
        return functions.exp(arithmetic.multiply(functions.log(x), exponent))
    if exponent == 0:
        return arithmetic.affine(x, 0.0, 1.0)
    if exponent not in range(1, 17):
        return functions.power(exponent)(x)
    result = x
    for _ in range(int(exponent) - 1):
        result = multiply(result, x)
    return result


for _operation, _function in {
    aten.log: functions.log,
    aten.sigmoid: functions.sigmoid,
    aten.tanh: functions.tanh,
    aten.erf: functions.erf,
    aten.sin: functions.sin,
    aten.cos: functions.cos,
    aten.silu: functions.silu,
    aten.reciprocal: functions.power(-1),
    aten.sqrt: functions.power(0.5),
    aten.rsqrt: functions.power(-0.5),
}.items():
    bound_rule(_operation)(_function)


@bound_rule(aten.exp)
def _exp(x: Form) -> Form:
    """That of a masked score is exactly zero."""
    x, mask = layers.unmasked(x)
    return functions.exp(x) if mask is None else functions.exp(x).replaced(mask, 0.0, 0.0)


@bound_rule(aten.gelu)
def _gelu(x: Form, *, approximate: str = "none") -> Form:
    return (functions.gelu if approximate == "none" else functions.gelu_tanh)(x)


@bound_rule(aten.log1p)
def _log1p(x: Form) -> Form:
    return functions.log(arithmetic.affine(x, 1.0, 1.0))


@bound_rule(aten.logit)
def _logit(x: Form, eps: float | None = None) -> Form:
    if eps is not None and eps > 0.5:
        raise UnsupportedError("with eps above 1/2")
    x = x if eps is None else minimum(maximum(x, eps), 1 - eps)
    return _sub(functions.log(x), functions.log(arithmetic.affine(x, -1.0, 1.0)))


@bound_rule(aten.relu)
def _relu(x: Form) -> Form:
    return functions.kinked(x, 0.0)


@bound_rule(aten.leaky_relu)
def _leaky_relu(x: Form, negative_slope: float = 0.01) -> Form:
    return functions.kinked(x, negative_slope)


@bound_rule(aten.abs)
def absolute(x: Form) -> Form:
    """|x|."""
    return functions.kinked(x, -1.0)


@bound_rule(aten.maximum, aten.clamp_min)
def maximum(a: Operand, b: Operand) -> Form:
    """b + relu(a − b)."""
    return add(_relu(_sub(a, b)), b)


@bound_rule(aten.minimum, aten.clamp_max)
def minimum(a: Operand, b: Operand) -> Form:
    """a − relu(a − b)."""
    return _sub(a, _relu(_sub(a, b)))


@bound_rule(aten.clamp)
def _clamp(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Operand:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@bound_rule(aten.hardtanh)
def _hardtanh(x: Form, min_val: float = -1, max_val: float = 1) -> Operand:
    return _clamp(x, min_val, max_val)


def _reduce(x: Form, dim: Sequence[int] | None, keepdim: bool, *, mean: bool) -> Form:
    x = x.lifted(1)
    axes = tuple(
        sorted({each % len(x.shape) - len(x.shape) for each in dim or range(len(x.shape))})
    )
    result = arithmetic.total(x, axes, 1 / math.prod(x.shape[a] for a in axes) if mean else 1.0)
    kept = [n for a, n in enumerate(x.shape, -len(x.shape)) if a not in axes]
    return result if keepdim else result.reshaped(tuple(kept))


@bound_rule(aten.sum)
def _sum(x: Form, dim: Sequence[int] | None = None, keepdim: bool = False, **_: object) -> Form:
    return _reduce(x, dim, keepdim, mean=False)


@bound_rule(aten.mean)
def _mean(x: Form, dim: Sequence[int] | None = None, keepdim: bool = False, **_: object) -> Form:
    return _reduce(x, dim, keepdim, mean=True)


@bound_rule(aten.var)
def _variance(
    x: Form,
    dim: Sequence[int] | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Form:
    """Rounding is measured against x², as a kernel may take E[x²] − E[x]²."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    rest = _sub(x, _mean(x, dim, keepdim=True))
    count = x.shape.numel() // _mean(x, dim).shape.numel()
    squares = multiply(rest, rest).widened(2 * x.basis.error(count + 4) * x.size.square())
    return _divide(
        _sum(squares, dim, keepdim),
        max(count - (unbiased if correction is None else correction), 0),
    )


@bound_rule(aten.matmul, aten.mm, aten.bmm, aten.mv, aten.dot)
def matmul(a: Form | Tensor, b: Form | Tensor) -> Form:
    """With torch's rules for vectors and for broadcasting."""
    if len(a.shape) == 1:
        result = matmul(_unsqueezed(a, (1, *a.shape)), b)
        return result.reshaped((*result.shape[:-2], *result.shape[-1:][: len(b.shape) - 1]))
    if len(b.shape) == 1:
        result = matmul(a, _unsqueezed(b, (*b.shape, 1)))
        return result.reshaped(tuple(result.shape[:-1]))
    if isinstance(a, Tensor):
        assert isinstance(b, Form)
        return arithmetic.transposed(arithmetic.linear(arithmetic.transposed(b), a.mT))
    if isinstance(b, Tensor):
        return arithmetic.linear(a, b)
    a.note_influence()
    b.note_influence()
    return arithmetic.matmul(a, b)


def _unsqueezed(x: Form | Tensor, shape: tuple[int, ...]) -> Form | Tensor:
    return x.reshaped(shape) if isinstance(x, Form) else x.reshape(shape)


@bound_rule(aten.linear)
def _linear(x: Form | Tensor, weight: Form | Tensor, bias: Form | Tensor | None = None) -> Form:
    if (
        isinstance(x, Form)
        and isinstance(weight, Tensor)
        and weight.ndim == 2
        and not isinstance(bias, Form)
    ):
        return arithmetic.linear(x, weight.T, bias)
    if len(weight.shape) == 2:
        weight = arithmetic.transposed(weight) if isinstance(weight, Form) else weight.T
    return _addmm(0.0 if bias is None else bias, x, weight)


@bound_rule(aten.addmm, aten.baddbmm)
def _addmm(
    bias: Operand, a: Form | Tensor, b: Form | Tensor, *, beta: float = 1, alpha: float = 1
) -> Form:
    """The bias may be any of the terms of the sum, so it is rounded as often as they are."""
    if isinstance(bias, Form) and isinstance(a, Tensor):
        a = as_form(a, bias)
    product = matmul(a, b)
    bias, mask = layers.unmasked(as_form(bias, product).lifted(len(product.shape)))
    bias = bias.widened(bias.basis.error(a.shape[-1]) * bias.size)
    if beta != 1 and mask is not None:
        raise UnsupportedError("with a scaled mask")
    result = add(product if alpha == 1 else multiply(product, alpha), bias, alpha=beta)
    return layers.masked(result, mask)


@bound_rule(aten.softmax, aten._softmax)
def _softmax(x: Form, dim: int, dtype: object = None) -> Form:
    return along(x, dim, layers.softmax)


def _normalised(
    x: Operand,
    shape: Sequence[int],
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
    *,
    subtract_mean: bool,
) -> Form:
    x = as_forms(
        x, weight if isinstance(weight, Form) else bias if isinstance(bias, Form) else 0.0
    )[0]
    flat = x.reshaped((*x.shape[: -len(shape)], math.prod(shape))) if len(shape) > 1 else x
    result = layers.normalise(flat, eps, subtract_mean=subtract_mean).reshaped(tuple(x.shape))
    if isinstance(weight, Form) or isinstance(bias, Form):
        return add(
            multiply(result, 1.0 if weight is None else weight), 0.0 if bias is None else bias
        )
    return arithmetic.affine(
        result, 1.0 if weight is None else weight, 0.0 if bias is None else bias
    )


@bound_rule(aten.layer_norm)
def _layer_norm(
    x: Operand,
    shape: Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Form:
    return _normalised(x, shape, weight, bias, eps, subtract_mean=True)


@bound_rule(aten.rms_norm)
def _rms_norm(x: Form, shape: Sequence[int], weight: Operand | None = None, *, eps: float) -> Form:
    return _normalised(x, shape, weight, None, eps, subtract_mean=False)


@bound_rule(aten.batch_norm)
def _batch_norm(
    x: Form,
    weight: Operand | None,
    bias: Operand | None,
    running_mean: Operand | None,
    running_var: Operand | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Form:
    """A kernel may take x·s + (bias − mean·s), so rounding is measured against x and the mean."""
    if training or running_mean is None or running_var is None:
        raise UnsupportedError("with the statistics of a batch")
    given = (
        1.0 if weight is None else weight,
        0.0 if bias is None else bias,
        running_mean,
        running_var,
    )
    forms = (as_form(each, x) for each in given)
    gain, shift, mean, variance = (
        each.reshaped((1, each.shape.numel(), *[1] * (len(x.shape) - 2))) for each in forms
    )
    scale = multiply(gain, power(add(variance, eps), -0.5))
    offset = _sub(shift, multiply(mean, scale))
    size = (x.size + mean.size) * scale.size + shift.size
    return add(multiply(x, scale), offset).widened(x.basis.error(4) * size)


@bound_rule(aten.scaled_dot_product_attention)
def _attention(
    query: Form,
    key: Form | Tensor,
    value: Form | Tensor,
    attn_mask: Form | Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Form:
    if dropout_p or (enable_gqa and query.shape[-3] != key.shape[-3]):
        raise UnsupportedError("with dropout or grouped queries")
    like = next(each for each in (query, key, value, attn_mask) if isinstance(each, Form))
    query, key = as_form(query, like), as_form(key, like)
    query.note_influence()
    key.note_influence()
    scores = arithmetic.matmul(query, arithmetic.transposed(key), up_to_shift=True)
    scores = multiply(scores, query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = layers.masked(
            scores,
            torch.ones(scores.shape[-2:], dtype=torch.bool, device=like.basis.device).triu(1),
        )
    if isinstance(attn_mask, Tensor) and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf)
    scores = scores if attn_mask is None else add(scores, attn_mask)
    return matmul(layers.softmax(scores, FUSED_EXP_ULPS), value)
