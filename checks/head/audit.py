"""`head`: audit a language model's output layer, loss and decoding."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.checks.head import losses, outputs, samplers
from bpverify.checks.head.generation import check_generation
from bpverify.checks.head.gradient import fit_once, fit_twice, loss_value, probe
from bpverify.checks.head.outcome import Audit, Check, conclude, failed, passed, unsettled
from bpverify.checks.head.subject import Batch, Loss, Projection, Subject, observe
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.core.progress import stage
from bpverify.models.files import hugging_face
from bpverify.models.files.hugging_face import DEFAULT_TEXT, Family, Loaded
from bpverify.models.files.user_code import blamed_on
from bpverify.models.head.decoding import Decoding

Labels = str | Callable[[Tensor, Tensor], Tensor]
"""`inputs`, `shifted`, or a function of the token ids and of the mask that is false on padding."""

POSITIONS = Limit(256, "positions")
_PADDING = 5
_LOSS_CHECKS = (
    "double_softmax",
    "label_shift",
    "padding",
    "label_smoothing",
    "cross_entropy_gradient",
)
_THEOREMS = ("isDistribution_softmax", "Decoding.hasDeriv_crossEntropy", *samplers.THEOREMS)


@dataclass(frozen=True, slots=True)
class _Training:
    labels: Labels | None
    ignore_index: int
    smoothing: float


def head(
    model: StrPath | nn.Module,
    loss: Loss | None = None,
    *,
    labels: Labels | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    causal: bool | None = None,
    tied: bool | None = None,
    vocabulary: int | None = None,
    pad_id: int | None = None,
    length: int = 12,
    decoding: Mapping[str, Any] | None = None,
    text: str = DEFAULT_TEXT,
    tokenizer: Any = None,
    dtype: str = "float32",
    seed: int = 0,
) -> Audit:
    """Audit a Hugging Face model or folder, or any module from token ids to scores.

    `loss(output, labels)` replaces a model's built-in loss. `labels` says what your data gives it:
    by default the inputs themselves, with `ignore_index` on padding. `label_smoothing`, `causal`
    and `tied` declare what is intended, and `decoding` overrides the saved generation settings
    with fields of `Decoding`. `dtype` is the type in which a named model is loaded. The module is
    left as it was.
    """
    _check_options(labels, label_smoothing, length, decoding or {})
    if isinstance(model, nn.Module):
        loaded = Loaded(getattr(model, "_orig_mod", model), tokenizer)  # inside `torch.compile`
    else:
        loaded = hugging_face.load(model, head=True, dtype=dtype)
        loaded = loaded if tokenizer is None else replace(loaded, tokenizer=tokenizer)
    subject = _subject(loaded, loss, causal, vocabulary, pad_id)
    if tied is None and subject.pretrained:
        config = subject.module.config  # T5 marks an untied head by not scaling its input
        tied = getattr(config, "tie_word_embeddings", None)
        tied = tied and getattr(config, "scale_decoder_outputs", True)
    generator = torch.Generator().manual_seed(seed)
    tokens = _random_tokens(subject, length, generator)
    batch = subject.batch(tokens, _PADDING)
    skipped: dict[str, str] = {}
    with ExitStack() as stack:
        for context in (
            stage("Auditing"),
            hugging_face.evaluating(subject.module),
            torch.no_grad(),
        ):
            stack.enter_context(context)
        if subject.pretrained:
            stack.enter_context(hugging_face.quiet())
        output, made = observe(subject, batch)
        checks = [outputs.check_shapes(subject, batch, output, made)]
        if checks[0].fix:
            return conclude(checks, {"the rest": "the shapes must be right first"}, ())
        form = outputs.form_of(output)
        checks += [outputs.check_simplex(output, form), losses.check_axis(form.axis, "output")]
        if any(check.fix for check in checks):
            skipped |= dict.fromkeys(_LOSS_CHECKS, "the output must be right first")
        elif loss or subject.pretrained:
            training = _Training(labels, ignore_index, label_smoothing)
            found = _audit_loss(subject, batch, training, output, made, generator)
            checks = [*{check.name: check for check in (*checks, *found)}.values()]
        else:
            skipped |= dict.fromkeys(_LOSS_CHECKS, "no loss was given")
        if subject.family is Family.MASKED:
            skipped["causal_leakage"] = "the model is not causal"
        else:
            checks.append(outputs.check_causality(subject, tokens))
        if tying := outputs.check_tying(subject, made, tied):
            checks.append(tying)
        else:
            skipped["tied_embeddings"] = "no embedding table and final nn.Linear were found"
        if not subject.pretrained or subject.family is Family.MASKED:
            if decoding:
                raise InputError("this model has no `generate`; use `check_sampler` on a sampler")
            skipped["decoding"] = "the model has no `generate`"
        elif any(check.fix for check in checks[:3]):
            skipped["decoding"] = "the output must be right first"
        else:
            wordless = loaded.tokenizer is None and text == DEFAULT_TEXT
            prompt = tokens[:1, :4] if wordless else loaded.encode(text)
            prompt = subject.batch(prompt).tokens
            checks.append(check_generation(subject.module, prompt, made, decoding or {}, seed))
    return conclude(checks, skipped, _THEOREMS)


def _check_options(
    labels: Labels | None, smoothing: float, length: int, decoding: Mapping[str, Any]
) -> None:
    if not (callable(labels) or labels in (None, "inputs", "shifted")):
        raise InputError(f"the labels must be inputs, shifted or a function, not {labels!r}")
    if not 0 <= smoothing < 1:
        raise InputError(f"label smoothing must be from 0 to below 1, not {smoothing}")
    if length < 8:
        raise InputError(f"the probes need at least 8 positions, not {length}")
    POSITIONS.check(length, "a probe")
    with blamed_on("the decoding settings"):
        Decoding(**decoding)


def _subject(
    loaded: Loaded, loss: Loss | None, causal: bool | None, vocabulary: int | None, pad: int | None
) -> Subject:
    module, family = loaded.model, Family.MASKED if causal is False else Family.CAUSAL
    if hugging_face.is_pretrained(module):
        own = hugging_face.family(module.config, [kind.__name__ for kind in type(module).__mro__])
        family = own if causal is None or own is Family.SEQ2SEQ else family
        pad = getattr(module.config, "pad_token_id", None) if pad is None else pad
    subject = Subject(module=module, family=family, vocabulary=0, pad_id=pad or 0, loss=loss)
    if vocabulary is None and loaded.tokenizer is not None:
        vocabulary = len(loaded.tokenizer)
    vocabulary = vocabulary or getattr(subject.embedding(), "num_embeddings", None)
    if not vocabulary or vocabulary < 3:
        raise InputError("give `vocabulary`, the number of tokens, which must be at least 3")
    return replace(subject, vocabulary=vocabulary, pad_id=max(0, subject.pad_id))


def _random_tokens(subject: Subject, length: int, generator: torch.Generator) -> Tensor:
    """Two rows of tokens that the model can read, none of them the padding token."""
    rows = getattr(subject.embedding(), "num_embeddings", subject.vocabulary)
    tokens = torch.randint(min(subject.vocabulary, rows) - 1, (2, length), generator=generator)
    return tokens + (tokens >= subject.pad_id)


def _labels(batch: Batch, training: _Training) -> Tensor:
    if callable(training.labels):
        with blamed_on("the labels function"):
            return training.labels(batch.tokens.clone(), batch.real.clone())
    own = batch.tokens.where(batch.real, training.ignore_index)
    return losses.ahead(own, 1, training.ignore_index) if training.labels == "shifted" else own


def _audit_loss(
    subject: Subject,
    batch: Batch,
    training: _Training,
    output: Tensor,
    made: Projection | None,
    generator: torch.Generator,
) -> list[Check]:
    if subject.built_in_loss and not made:
        return [
            unsettled(name, "no final nn.Linear was found; pass `loss`") for name in _LOSS_CHECKS
        ]
    labels, form = _labels(batch, training), outputs.form_of(output)
    found = probe(subject, batch, labels, output, form, made, generator)
    if not found.slope.isfinite().all() or not found.scored.any():
        detail = "the loss passes no finite, non-zero gradient to the logits"
        fix = "remove any `detach`, `no_grad` or `argmax`, and keep some labels unmasked"
        return [failed("cross_entropy_gradient", detail, fix)]
    if (axis := losses.wrong_axis(found)) is not None:
        return [losses.check_axis(axis, "loss")]
    if not found.balanced_along(2):
        fix = "use `cross_entropy` on logits, or `log_softmax` before `nll_loss`"
        return [failed("simplex", "the loss takes the logits as if they were normalised", fix)]

    fit = fit_once(found)
    twice = fit.error > found.tolerance and (second := fit_twice(found))[1].error <= found.tolerance
    if twice:
        found, fit = second
    fits = fit.error <= found.tolerance and not twice
    real = batch.real.cpu()
    shift = losses.measure_shift(found, found.read, real)
    offset = losses.measure_shift(found, batch.tokens.cpu(), real)
    wanted = int(subject.family is not Family.MASKED)
    aligned = losses.check_shift(found, real, shift, wanted)
    if subject.unmodified and subject.family is Family.CAUSAL and training.labels is None:
        if shift == 0:
            aligned = passed("label_shift", "the model does not shift labels, so your data must")
        elif not aligned.fix:
            aligned = replace(aligned, detail="the model shifts labels, so your data must not")
    checks = [
        losses.check_twice(found.twice_inside, twice, form),
        aligned,
        unsettled("padding", "the labels must line up first")
        if offset is None
        else losses.check_padding(found, batch, offset, fit if fits else None),
        losses.check_smoothing(fit, output.shape[-1], training.smoothing, found.tolerance)
        if fits
        else unsettled("label_smoothing", "the loss must be a plain cross-entropy first"),
    ]
    if twice:
        return [*checks, unsettled("cross_entropy_gradient", "remove the second softmax first")]
    scores, value = loss_value(subject, batch, labels)
    return [*checks, losses.check_gradient(found, fit, scores, form, value)]
