"""`born`: check the identities on logits or on a model's attention, then build and measure."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.checks.born.attention import Layer, attention_layers
from bpverify.checks.born.identities import (
    EXACT,
    IDENTITIES,
    amplitudes,
    divergence,
    errors,
    total_variation,
)
from bpverify.checks.born.measurement import Measurement, Noise, measure, shots_needed
from bpverify.checks.born.outcome import Born, Comparison
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.progress import stage
from bpverify.core.result import Finding, Verdict
from bpverify.models.born.circuits import prepare
from bpverify.models.born.sampled_attention import check_shots
from bpverify.models.born.scores import (
    Numbers,
    as_numbers,
    check_logits,
    check_temperature,
    tempered,
)
from bpverify.models.files.hugging_face import DEFAULT_TEXT, Loaded, is_pretrained, load

_ENTRIES_AT_ONCE = 2**18
_SHOWN = 8


def born(
    logits: Numbers | None = None,
    *,
    model: StrPath | nn.Module | None = None,
    text: str = DEFAULT_TEXT,
    tokenizer: Any = None,
    dtype: str = "float32",
    row: Sequence[int] | None = None,
    mask: Numbers | None = None,
    temperature: float = 1.0,
    shots: int | None = None,
    confidence: float = 0.95,
    target_error: float | None = None,
    noise: Noise | None = None,
    correct_readout: bool = True,
    smoothing: float | None = None,
    symbolic: bool = False,
    seed: int = 0,
) -> Born:
    """Check that softmax is a Born distribution, for one row of `logits` or for every attention
    row of a Hugging Face `model` on `text`.

    A `mask` is 0 where a position is hidden. For a model, `row` is the layer, head and query whose
    circuit is reported and measured; it is the last by default. The verdict is about the
    identities alone: shots and noise never change it.
    """
    _check_options(temperature, shots, confidence, smoothing)
    if (logits is None) == (model is None):
        raise InputError("give either logits or a model")
    if model is None:
        if row is not None:
            raise InputError("a row can be chosen only in a model")
        layers = [_given(as_numbers(logits, "the logits"), mask, temperature)]  # type: ignore[arg-type]
    elif mask is not None or temperature != 1:
        raise InputError("a model sets its own mask and temperature")
    else:
        loaded = _loaded(model, tokenizer, dtype)
        layers = attention_layers(loaded.model, loaded.encode(text))
    place, scores = _chosen(layers, (-1, -1, -1) if row is None else row)
    generator = torch.Generator().manual_seed(seed)
    checks = _compare(layers, generator)
    softmax, roots, live = scores.softmax(-1), amplitudes(scores), scores.isfinite()
    circuit, noise = prepare(roots[None]), noise or Noise()
    readings = noise.distribution(circuit, generator)
    drift = total_variation(readings, nn.functional.pad(softmax, (0, len(readings) - len(softmax))))
    measured = None
    if shots is not None:
        measured = measure(
            readings,
            softmax,
            live,
            shots=shots,
            confidence=confidence,
            correct=noise if correct_readout else Noise(),
            smoothing=smoothing,
            generator=generator,
        )
    needed = None if target_error is None else shots_needed(softmax, target_error, confidence)
    cost, rows = circuit.cost(), sum(each.scores[..., 0].numel() for each in layers)
    findings = [*map(_finding, checks), *(_symbolic() if symbolic else ())]
    failed = [each.label for each in findings if not each.ok]
    findings += [Finding("Row", place)] if place else []
    findings += [Finding("Softmax", _few(softmax)), Finding("Born", _few(roots.square()))]
    size = f"{cost.qubits} qubits, {cost.ry:,} RY, {cost.cnot:,} CNOT, depth {cost.depth:,}"
    findings += [Finding("Circuit", size)]
    findings += [Finding("Noise", f"moves the readings by {drift:.3g} in TV")] if noise else []
    findings += _describe(measured) if measured else []
    if needed:
        enough = f"{needed:,} without noise, for TV ≤ {target_error:g} at {confidence:.4g}"
        findings += [Finding("Shots needed", f"{enough} confidence")]
    scope = f"all {rows:,} attention rows" if place else f"{len(scores):,} logits"
    return Born(
        verdict=Verdict.REFUTED if failed else Verdict.HOLDS,
        summary=f"these fail: {', '.join(failed)}"
        if failed
        else f"Softmax is a Born distribution on {scope}.",
        findings=tuple(findings),
        rests_on=tuple(f"BPVerify.{i.theorem}" for i in IDENTITIES.values() if i.theorem),
        rows=rows,
        row=place,
        checks=checks,
        softmax=softmax.tolist(),
        born=roots.square().tolist(),
        tv=measured.tv if measured else float(total_variation(softmax, roots.square())),
        kl=measured.kl if measured else float(divergence(softmax, roots.square())),
        circuit=cost,
        noise_tv=float(drift) if noise else None,
        measurement=measured,
        shots_needed=needed,
        scores=scores,
        gates=circuit,
    )


def _check_options(
    temperature: float, shots: int | None, confidence: float, smoothing: float | None
) -> None:
    check_temperature(temperature)
    if shots is not None:
        check_shots(shots)
    if not 0 < confidence < 1:
        raise InputError(f"the confidence must lie between 0 and 1, not {confidence}")
    if smoothing is not None and not 0 <= smoothing <= 1e12:
        raise InputError(f"the smoothing must be a count from 0 to 1e12, not {smoothing}")


def _given(logits: Tensor, mask: Numbers | None, temperature: float) -> Layer:
    check_logits(logits := torch.atleast_1d(logits))
    if logits.numel() != logits.shape[-1]:
        raise InputError(f"expected one row of logits, not the shape {[*logits.shape]}")
    logits = logits.reshape(1, 1, -1)
    if mask is not None:
        shown = as_numbers(mask, "the mask").flatten()
        if len(shown) != logits.numel() or not ((shown == 0) | (shown == 1)).all():
            raise InputError(f"the mask must be a 0 or a 1 for each of the {logits.numel()} logits")
        check_logits(logits := logits.where(shown == 1, -math.inf))
    scores = tempered(logits, temperature)
    return Layer("", scores, scores.softmax(-1))


def _loaded(model: StrPath | nn.Module, tokenizer: Any, dtype: str) -> Loaded:
    if not isinstance(model, nn.Module):
        loaded = load(model, head=False, dtype=dtype)
        return loaded if tokenizer is None else Loaded(loaded.model, tokenizer)
    if not is_pretrained(model):
        raise InputError("only a Hugging Face model reports its attention; give logits instead")
    return Loaded(model, tokenizer)


def _place(layer: Layer, head: int, query: int) -> str | None:
    return f"{layer.name}, head {head}, query {query}" if layer.name else None


def _chosen(layers: list[Layer], row: Sequence[int]) -> tuple[str | None, Tensor]:
    try:
        depth, head, query = row
        layer = layers[depth]
        head, query = range(layer.scores.shape[0])[head], range(layer.scores.shape[1])[query]
    except (ValueError, IndexError):
        sizes = [len(layers), *layers[-1].scores.shape[:2]]
        raise InputError(f"the row must be a layer, a head and a query below {sizes}") from None
    return _place(layer, head, query), tempered(layer.scores[head, query].double(), 1.0)


def _compare(layers: list[Layer], generator: torch.Generator) -> tuple[Comparison, ...]:
    worst: dict[str, tuple[float, str | None]] = dict.fromkeys(IDENTITIES, (-1.0, None))
    with stage("Checking the rows") as advance:
        for done, layer in enumerate(layers, 1):
            _, queries, keys = layer.scores.shape
            step = max(1, _ENTRIES_AT_ONCE // keys)
            scores, weights = layer.scores.flatten(0, 1), layer.weights.flatten(0, 1)
            for start in range(0, len(scores), step):
                part = (each[start : start + step].double() for each in (scores, weights))
                for name, found in errors(next(part), next(part), generator).items():
                    most, at = found.nan_to_num(math.inf).max(0)
                    if most > worst[name][0]:
                        worst[name] = float(most), _place(layer, *divmod(start + int(at), queries))
            advance(done / len(layers), layer.name)
    # Each weight is rounded once to its type, after a sum in float32 or better.
    kind = layers[0].weights.dtype
    rounding = torch.finfo(kind).eps + (0 if kind == torch.float64 else 1e-5)
    checks = []
    for name, (error, where) in worst.items():
        limit = max(EXACT, rounding * IDENTITIES[name].uses_weights)
        verdict = Verdict.HOLDS if error <= limit else Verdict.REFUTED
        checks += [
            Comparison(name=name, verdict=verdict, error=error, tolerance=limit, where=where)
        ]
    return tuple(checks)


def _finding(check: Comparison) -> Finding:
    statement, ok = IDENTITIES[check.name].statement, check.verdict is Verdict.HOLDS
    where = f" at {check.where}" if check.where and not ok else ""
    return Finding(check.name, f"{statement} (off by {check.error:.1e}{where})", ok)


def _symbolic() -> Iterator[Finding]:
    from bpverify.checks.born.symbolic import differences, vanishes

    outcomes = {name: vanishes(each) for name, each in differences().items()}
    left = [name for name, zero in outcomes.items() if not zero]
    text = f"does not derive {', '.join(left)}" if left else f"derives {', '.join(outcomes)}"
    yield Finding("SymPy", text, not left)


def _few(values: Tensor | Sequence[float]) -> str:
    return ", ".join(f"{each:.6g}" for each in values[:_SHOWN]) + ", …" * (len(values) > _SHOWN)


def _describe(run: Measurement) -> list[Finding]:
    ranges = ", ".join(f"[{low:.4g}, {high:.4g}]" for low, high in run.intervals[:_SHOWN])
    more = ", …" * (len(run.intervals) > _SHOWN)
    lost = f", of which {run.discarded:,} fell on masked outcomes" * bool(run.discarded)
    unseen = ", as some outcome was never seen; smoothing keeps it finite" * math.isinf(run.kl)
    return [
        Finding("Shots", f"{run.shots:,}{lost}"),
        Finding("Estimate", _few(run.estimate)),
        Finding("Intervals", f"{ranges}{more} (jointly at {run.confidence:.4g}, uncorrected)"),
        Finding("Distance", f"TV {run.tv:.3g} (raw {run.raw_tv:.3g}), KL {run.kl:.3g}{unseen}"),
    ]
