"""Reads a loss off its gradient, at logits of our own choosing.

The gradient of cross-entropy in a position's logits is c·(p − y). So its one negative entry names
the target, and a fit of the rest gives the weight c and the label smoothing in y. Random logits
stand in for the model's own, whose gradient vanishes wherever the model is sure.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpverify.checks.head.outputs import Form
from bpverify.checks.head.subject import Batch, Projection, Subject
from bpverify.core.errors import InputError
from bpverify.models.expressions import lean_formula
from bpverify.models.files.user_code import blamed_on

FIT = 1e-3
"""The relative L1 error within which a gradient has a given form, in float32 or better."""


@dataclass(frozen=True, slots=True)
class Probe:
    """The loss's `slope` at `logits`, both [batch, position, token], in float64 on the CPU.

    `targets` is the token that each position is pushed towards. `twice_inside` says that the model
    itself takes softmax of a softmax.
    """

    logits: Tensor
    slope: Tensor
    targets: Tensor
    read: Tensor
    twice_inside: bool
    tolerance: float

    @property
    def scored(self) -> Tensor:
        """The positions that have a target."""
        return (self.slope < 0).any(-1)

    def balanced_along(self, axis: int) -> bool:
        """Whether the loss ignores shifts along an axis, as it does after a softmax along it."""
        return bool(self.slope.sum(axis).abs().sum() <= self.tolerance * self.slope.abs().sum())


@dataclass(frozen=True, slots=True)
class Fit:
    """The best account of a gradient as cross-entropy, with a weight for each sequence."""

    error: float
    weights: Tensor
    smoothing: float


def probe(
    subject: Subject,
    batch: Batch,
    labels: Tensor,
    like: Tensor,
    form: Form,
    made: Projection | None,
    generator: torch.Generator,
) -> Probe:
    """Put random logits in the projection's place, or in the output's if there is none."""
    kind = torch.promote_types(like.dtype, torch.float32)
    chosen = (2 * torch.rand(like.shape, generator=generator) - 1).to(like.device, kind)
    chosen.requires_grad_()
    with torch.enable_grad():
        if made:
            with made.layer.register_forward_hook(lambda *_: chosen.clone(), prepend=True):
                run = subject.run(batch, labels)
            output, loss, read = run.output, run.loss, run.read
        else:
            output, loss, read = form.of(chosen), None, batch.tokens
        loss = _total(subject, output, labels, loss)
        leaves = [chosen, output] if output.requires_grad else [chosen]
        slopes = (
            torch.autograd.grad(loss, leaves, allow_unused=True) if loss.requires_grad else [None]
        )
    if slopes[-1] is None and slopes[0] is None:
        slope, logits = torch.zeros_like(chosen), chosen
    elif slopes[-1] is None:
        slope, logits = slopes[0], chosen
    else:
        logits = form.logits(output.detach().double()).requires_grad_()
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(form.of(logits), logits, slopes[-1].double())
    assert slope is not None
    inside = form.axis == 2 and torch.allclose(output, form.of(chosen.softmax(-1)), 1e-4, 0)
    logits, slope = (each.detach().double().cpu() for each in (logits, slope))
    tolerance = max(FIT, 4 * torch.finfo(output.dtype).eps)
    return Probe(logits, slope, slope.argmin(-1), read.cpu(), inside, tolerance)


def loss_value(subject: Subject, batch: Batch, labels: Tensor) -> tuple[Tensor, float]:
    """The model's own output, and the loss on it."""
    run = subject.run(batch, labels)
    return run.output, float(_total(subject, run.output, labels, run.loss))


def _total(subject: Subject, output: Tensor, labels: Tensor, built_in: Tensor | None) -> Tensor:
    with blamed_on("the loss"):
        loss = subject.loss(output, labels) if subject.loss else built_in
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise InputError("the loss must return a tensor of one number")
    return loss.sum()


def target_distribution(targets: Tensor, size: int, smoothing: float) -> Tensor:
    """Lean's smoothed one-hot targets."""
    one_hot = torch.nn.functional.one_hot(targets, size).double()
    return lean_formula("smoothTarget", one_hot, smoothing, size)


def fit_once(found: Probe) -> Fit:
    """Fit the gradient as Lean's p − y."""
    p = found.logits.softmax(-1)
    return _fit(found, lambda y: lean_formula("entropySlope", p, y))


def fit_twice(found: Probe) -> tuple[Probe, Fit]:
    """Fit the gradient as that of a cross-entropy which is given probabilities for logits.

    The first softmax scales each entry by p, so the targets must be read again without that.
    """
    p = found.logits.softmax(-1)
    found = replace(found, targets=(found.slope / p).argmin(-1))

    def slope(y: Tensor) -> Tensor:
        outer = lean_formula("entropySlope", p.softmax(-1), y)
        return p * (outer - (p * outer).sum(-1, keepdim=True))

    return found, _fit(found, slope)


def _fit(found: Probe, slope: Callable[[Tensor], Tensor]) -> Fit:
    """The gradient is linear in the target, so in the weights of its hard and uniform parts."""
    size, scored = found.logits.shape[-1], found.scored[..., None]
    parts = [slope(target_distribution(found.targets, size, eps)) * scored for eps in (0, 1)]
    basis, observed = torch.stack(parts, -1).flatten(1, 2), found.slope.flatten(1)[..., None]
    shares = (basis.mT @ basis).pinverse() @ basis.mT @ observed
    error = (basis @ shares - observed).abs().sum() / observed.abs().sum()
    return Fit(float(error), shares.sum((1, 2)), float(shares[:, 1].sum() / shares.sum()))
