"""Checks on a loss, from its gradient and its value."""

import math

import torch
from torch import Tensor

from bpverify.checks.head.gradient import Fit, Probe, target_distribution
from bpverify.checks.head.outcome import Check, failed, passed, unsettled
from bpverify.checks.head.outputs import AXES, Form, tolerance
from bpverify.checks.head.subject import Batch

_SHIFTS = (1, 0, 2, -1, 3, -2)


def wrong_axis(found: Probe) -> int | None:
    """The axis along which the loss normalises, if it is one other than the vocabulary."""
    axis = next((axis for axis in AXES if found.balanced_along(axis)), None)
    return None if axis == 2 else axis


def check_axis(axis: int | None, place: str) -> Check:
    """Softmax runs over the vocabulary."""
    if axis in (None, 2):
        return passed("softmax_axis", "nothing is normalised along the positions or the batch")
    fix = "take softmax with `dim=-1`, and give `cross_entropy` logits of shape [N, vocabulary]"
    return failed("softmax_axis", f"the {place} is normalised over {AXES[axis or 0]}", fix)


def check_twice(inside: bool, in_loss: bool, form: Form) -> Check:
    """Softmax is applied once."""
    if not inside and not in_loss:
        return passed("double_softmax", "softmax is applied once")
    if inside:
        return failed(
            "double_softmax", "the model takes softmax of a softmax", "remove one of them"
        )
    first = "the model" if form.axis == 2 and not form.logarithmic else "the loss"
    detail = f"{first} takes softmax, and cross-entropy then takes it again"
    return failed("double_softmax", detail, f"remove the softmax in {first}: pass raw logits")


def ahead(values: Tensor, shift: int, fill: int) -> Tensor:
    """At each position, the value `shift` places later, or `fill` past either end."""
    places = torch.arange(values.shape[1], device=values.device) + shift
    return values.roll(-shift, 1).masked_fill((places < 0) | (places >= values.shape[1]), fill)


def measure_shift(found: Probe, read: Tensor, real: Tensor) -> int | None:
    """How far ahead of the token that it read each position's target stands."""
    for shift in _SHIFTS:
        known = found.scored & ahead(real, shift, False) & real
        if known.any() and (found.targets == ahead(read, shift, -1))[known].all():
            return shift
    return None


def check_shift(found: Probe, real: Tensor, shift: int | None, wanted: int) -> Check:
    """Position t is scored against token t + `wanted`, and a causal model at every position."""
    if shift is None:
        fix = "flatten the logits and the labels in the same order, and slice them along positions"
        return failed("label_shift", "the targets are not the inputs at any shift", fix)
    detail = f"position t is scored against token t{f' {shift:+}' if shift else ''}"
    detail = detail.replace("+", "+ ").replace(" -", " - ")
    if shift != wanted:
        fixes = {
            (1, 0): "nothing shifts the labels: score `logits[:, :-1]` against `labels[:, 1:]`",
            (1, 2): "the labels are shifted twice: shift them in the data or the loss, not both",
            (1, -1): "the shift runs backwards: score `logits[:, :-1]` against `labels[:, 1:]`",
        }
        fix = fixes.get((wanted, shift), f"shift the labels by {wanted} in all, not by {shift}")
        return failed("label_shift", detail, fix)
    due = ahead(real, 1, False) & real
    if wanted and (missed := int((due & ~found.scored).sum())):
        detail += f", but {missed} of {int(due.sum())} positions are left out"
        return failed(
            "label_shift", detail, "take the loss at every position that has a next token"
        )
    return passed("label_shift", detail)


def check_padding(found: Probe, batch: Batch, offset: int, fit: Fit | None) -> Check:
    """Padding is no target, and does not count in the mean. A target is `offset` places ahead."""
    real = batch.real.cpu()
    if wrong := int((found.scored & ahead(~real, offset, False)).sum()):
        fix = "set the labels of padding to the loss's `ignore_index`, and keep that in the loss"
        return failed("padding", f"{wrong} positions are scored against padding", fix)
    rows, length = real.shape
    if fit and int(found.scored.sum()) < rows * (length - 2):
        for slots in range(rows * (length - 2), rows * length + 1, rows):
            if ((fit.weights * slots - 1).abs() < found.tolerance).all():
                detail = f"the mean divides by {slots}, but {int(found.scored.sum())} are scored"
                return failed(
                    "padding", detail, "divide by the number of labels that are not padding"
                )
    return passed("padding", "padding is no target, and does not count in the mean")


def check_smoothing(fit: Fit, size: int, expected: float, slack: float) -> Check:
    """The smoothing is as declared, spread over all the tokens or over the wrong ones alone."""
    measured = round(fit.smoothing, 4) + 0.0
    if any(abs(fit.smoothing - expected * k) <= slack for k in (1, size / (size - 1))):
        return passed("label_smoothing", f"it is {measured:g}, as declared")
    fix = f"give the loss `label_smoothing={expected:g}`, or declare {measured:g}"
    return failed("label_smoothing", f"it is {measured:g}, and {expected:g} was declared", fix)


def check_gradient(found: Probe, fit: Fit, output: Tensor, form: Form, value: float) -> Check:
    """The gradient is p − y, and on the model's own output the loss has the matching value."""
    name = "cross_entropy_gradient"
    if not fit.error <= found.tolerance or (fit.weights[found.scored.any(1)] <= 0).any():
        detail = f"the gradient is no positive multiple of p − y (relative error {fit.error:.2g})"
        fix = "use plain cross-entropy on the logits, with no scale, clamp or extra term"
        return failed(name, detail, fix)
    logs = form.logits(output.double().cpu()).log_softmax(-1)
    smoothing = fit.smoothing if abs(fit.smoothing) > found.tolerance else 0
    y = target_distribution(found.targets, logs.shape[-1], smoothing)
    each = -(y * logs).where(y > 0, 0).sum(-1).where(found.scored, 0)
    expected = float(each.sum(1) @ fit.weights)
    if not math.isfinite(expected):
        return unsettled(name, "the gradient is p − y, but some target has probability 0")
    slack = (tolerance(output) + found.tolerance) * (expected + float(fit.weights.sum()))
    if not abs(value - expected) <= slack:
        detail = f"the gradient is p − y, but the loss is {value:.6g} and not {expected:.6g}"
        return failed(name, detail, "remove extra terms and clamps, and use `log_softmax`")
    return passed(name, f"it is p − y within {fit.error:.1e}, and the loss has the matching value")
