"""Checks on what a model outputs, with no loss involved."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.checks.head.outcome import Check, failed, passed, unsettled
from bpverify.checks.head.subject import Batch, Projection, Subject

AXES = {2: "the vocabulary", 1: "the positions", 0: "the batch"}
_LEAK, _ROUNDING = 1e-2, 1e-4
"""Shares of the change at altered positions, above which a change before them is a leak, and
below which it is rounding."""


@dataclass(frozen=True, slots=True)
class Form:
    """How an output is normalised: not at all if `axis` is None, and so it is logits."""

    axis: int | None = None
    logarithmic: bool = False

    @property
    def name(self) -> str:
        """What such an output is called."""
        return "logits" if self.axis is None else "log-" * self.logarithmic + "probabilities"

    def of(self, logits: Tensor) -> Tensor:
        """An output of this form."""
        if self.axis is None:
            return logits
        return logits.log_softmax(self.axis) if self.logarithmic else logits.softmax(self.axis)

    def logits(self, output: Tensor) -> Tensor:
        """Logits that give this output."""
        return output if self.axis is None or self.logarithmic else output.log()


def tolerance(output: Tensor) -> float:
    """The relative error allowed in a sum of numbers of this type."""
    return max(1e-4, 4 * torch.finfo(output.dtype).eps)


def form_of(output: Tensor) -> Form:
    """Find the axis, if any, along which the output or its exponential sums to one."""
    logarithmic = bool((output < 0).any())
    p = output.double().exp() if logarithmic else output.double()
    for axis in AXES:
        if ((p.sum(axis) - 1).abs() <= tolerance(output) * (1 + 4 * logarithmic)).all():
            return Form(axis, logarithmic)
    return Form()


def check_shapes(subject: Subject, batch: Batch, output: Tensor, made: Projection | None) -> Check:
    """One score for each token at each position, from z = Wh + b."""
    wanted, found = [*batch.tokens.shape, subject.vocabulary], [*output.shape]
    if len(found) != 3 or found[:2] != wanted[:2]:
        fix = "return scores for every position, with the batch first and the vocabulary last"
        return failed("shapes", f"the output is {found}, not {wanted}", fix)
    rows = getattr(subject.embedding(), "num_embeddings", subject.vocabulary)
    if min(found[2], rows) < subject.vocabulary:
        sizes = f"{found[2]:,} scores and {rows:,} embeddings for {subject.vocabulary:,} tokens"
        fix = "size both layers to the vocabulary (`resize_token_embeddings`), or state its size"
        return failed("shapes", f"there are {sizes}", fix)
    if not made:
        return passed("shapes", f"the output is {found}")
    width = made.layer.in_features
    return passed("shapes", f"the output is {found}, projected from a hidden width of {width}")


def check_simplex(output: Tensor, form: Form) -> Check:
    """The output is a distribution over the vocabulary, or logits that give one."""
    p = form.logits(output).softmax(-1).double()
    if not (error := (p.sum(-1) - 1).abs().max()) <= tolerance(output):
        fix = "find the first layer that gives NaN or inf, and check that no row is fully masked"
        return failed("simplex", "the output holds NaN, +inf or a row of -inf", fix)
    if form.axis is None and output.min() >= 0 and output.max() <= 1 and output.std() > 0:
        totals = output.double().sum(-1)
        detail = f"the output lies in [0, 1], but sums to {totals.min():.4g} to {totals.max():.4g}"
        return failed("simplex", detail, "return logits, or their softmax and nothing after it")
    return passed("simplex", f"the {form.name} give rows that sum to 1 within {error:.1e}")


def check_causality(subject: Subject, tokens: Tensor) -> Check:
    """Alter the tokens from some position on. The scores before it must stay as they were."""
    length, worst, where, beyond_rounding = tokens.shape[1], 0.0, 0, False
    for padding in (0, 2):  # a model may build its mask in another way when there is padding
        batch = subject.batch(tokens, padding)
        before = subject.run(batch).output
        noise = 100 * torch.finfo(before.dtype).eps * before.nan_to_num(0, 0, 0).abs().max()
        for cut in sorted({1, length // 2, length - 1}):
            altered = torch.cat([tokens[:, :cut], (tokens[:, cut:] + 1) % subject.vocabulary], 1)
            after = subject.run(subject.batch(altered, padding), source=batch).output.double()
            change = (after - before).abs().nan_to_num(0)
            if (early := change[:, :cut].max()) and (share := float(early / change.max())) > worst:
                worst, where = share, cut
            beyond_rounding |= bool(early > noise)
    detail = f"altering the tokens from position {where} on moves earlier scores by {worst:.2g} of "
    detail += "the largest change"
    if worst > _LEAK or (beyond_rounding and worst > _ROUNDING):
        fix = "mask the future in every attention layer, and in any convolution or normalisation"
        return failed("causal_leakage", detail, fix)
    if worst > _ROUNDING:
        return unsettled("causal_leakage", f"{detail}, which may be rounding; try a wider type")
    return passed("causal_leakage", detail if worst else "later tokens change no earlier score")


def check_tying(subject: Subject, made: Projection | None, expected: bool | None) -> Check | None:
    """The projection and the embedding are one tensor just when they are meant to be."""
    table = getattr(subject.embedding(), "weight", None)
    if table is None or made is None:
        why = "no embedding table, or no final nn.Linear, was found to compare"
        return None if expected is None else unsettled("tied_embeddings", why)
    weight = made.layer.weight
    one, equal = weight is table, torch.equal(weight, table)
    if not one and (expected or (expected is None and equal)):
        state = "equal copies, which training will pull apart" if equal else "different"
        fix = "set `head.weight = embedding.weight` (`tie_weights()`), or declare them untied"
        return failed("tied_embeddings", f"the projection and the embedding are {state}", fix)
    if one and expected is False:
        fix = "give the projection its own weight, or set `tie_word_embeddings`"
        return failed("tied_embeddings", "they are declared untied, but are one tensor", fix)
    state = "one parameter" if one else "separate"
    return passed("tied_embeddings", f"the projection and the embedding are {state}")
