"""`check_sampler`: hold a sampler to the reference decoding."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from bpverify.checks.born.identities import total_variation
from bpverify.checks.born.measurement import intervals
from bpverify.checks.head.outcome import Audit, Check, conclude, failed, passed
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.born.scores import Numbers, as_numbers, check_logits, tempered
from bpverify.models.files.user_code import blamed_on
from bpverify.models.head.decoding import Decoding, penalised, top_k

Sampler = Callable[[Tensor, Tensor], Tensor]
"""Takes the tokens so far [batch, position] and logits [batch, token], as a logits processor does.
It gives processed logits or probabilities [batch, token], or the chosen tokens [batch]."""

_TOP_K = ("topK_of_le", "le_topK", "tie_of_lt_topK")
_TOP_P = ("topP_of_ahead", "le_mass_topP", "mass_topP_lt")
THEOREMS = tuple(f"Decoding.{name}" for name in ("top_antitone", *_TOP_K, *_TOP_P))
ROWS = Limit(1024, "rows")
DRAWS = Limit(10**7, "draws")

_SLACK = 1e-4
"""How far float32 can move a sum over a whole vocabulary."""
_FALSE_ALARM = 1e-6
_ENTRIES_AT_ONCE = 2**22
_NEUTRAL = {"repetition_penalty": 1.0, "temperature": 1.0, "top_k": 0, "top_p": 1.0}


class _Seen(NamedTuple):
    row: int
    company: str
    values: Tensor  # a distribution, or counts of drawn tokens
    drawn: bool


def disagreement(settings: Decoding, logits: Tensor, history: Tensor, p: Tensor) -> str | None:
    """Why `p` is not the distribution that the settings give for one row, or None if it is.

    Any choice among tied tokens is right, and so is either side of a top-p boundary that rounding
    can decide.
    """
    scores = penalised(logits.double(), history, settings.repetition_penalty)
    kept = p > 0
    if not settings.sample:
        top = scores >= scores.max() - 1e-6 * scores.max().abs()
        return None if p[top].sum() > 1 - _SLACK else "it does not take the top token"
    scores = tempered(scores, settings.temperature)
    least, most = _sizes(scores, settings)
    if not least <= (count := int(kept.sum())) <= most:
        wanted = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        return f"it keeps {count:,} tokens, not {wanted}"
    lowest, passed_over = scores[kept].min(), scores.where(~kept, -math.inf).max()
    if passed_over > lowest + _SLACK and passed_over.exp() > torch.finfo(torch.float32).tiny:
        return "it drops a token that is likelier than one that it keeps"
    distance = float(total_variation(p, scores.where(kept, -math.inf).softmax(-1)))
    return None if distance <= 10 * _SLACK else f"its probabilities are off by {distance:.2g} in TV"


def _sizes(scores: Tensor, settings: Decoding) -> tuple[int, int]:
    """The fewest and the most tokens that a correct sampler can keep."""
    ordered = scores[top_k(scores, settings.top_k) & scores.isfinite()].sort(descending=True).values
    sizes = []
    for p in (ordered[: settings.top_k or None].softmax(-1), ordered.softmax(-1)):
        totals = p.cumsum(0)[:-1]
        if settings.top_p == 1:
            sizes += [int((p > 1e-6).sum()), len(p)]  # a float32 sum cannot see smaller ones
        else:
            sizes += [1 + int((totals < settings.top_p + s).sum()) for s in (-_SLACK, _SLACK)]
    return max(1, min(sizes)), int((ordered >= ordered[max(sizes) - 1]).sum())


def _miscount(settings: Decoding, logits: Tensor, history: Tensor, counts: Tensor) -> str | None:
    """The same for counts of drawn tokens. Tied tokens are counted together."""
    draws = int(counts.sum())
    if not settings.sample:
        return disagreement(settings, logits, history, counts / draws)
    scores = penalised(logits.double(), history, settings.repetition_penalty)
    scores = tempered(scores, settings.temperature)
    ordered, order = scores.sort(descending=True)
    least, most = _sizes(scores, settings)
    if barred := counts[order[most:]].nonzero().flatten().tolist():
        return f"it draws token {int(order[most + barred[0]])}, which the settings rule out"
    # The share of the draws among the first r tokens falls as more tokens are kept.
    ends = ordered[:most].unique_consecutive(return_counts=True)[1].cumsum(0) - 1
    totals = ordered[:most].exp().cumsum(0)
    low, high = totals[ends] / totals[-1], (totals[ends] / totals[least - 1]).clamp(max=1)
    seen = counts[order].cumsum(0)[ends]
    bounds = intervals(seen, draws, _FALSE_ALARM / ROWS.most / len(ends))
    gaps = torch.maximum(low - bounds[:, 1], bounds[:, 0] - high)
    if gaps.max() <= _SLACK:
        return None
    at = int(gaps.argmax())
    share = f"{seen[at] / draws:.1%} of the draws, not {low[at]:.1%}"
    return f"the top {int(ends[at]) + 1} token(s) get {share}"


def _probes(settings: Decoding, generator: torch.Generator) -> Tensor:
    """Rows that are flat, sharp, all negative, tied, masked and extreme."""
    size = min(max(64, 2 * settings.top_k), 2**16)
    rows = torch.randn(8, size, generator=generator, dtype=torch.float64)
    rows[1] *= 3
    rows[2] = 2 * rows[2] - 10
    rows[3] = (2 * rows[3]).round()
    rows[4] = 0
    rows[5, ::2] = -math.inf
    rows[6, :2] = torch.tensor([1e4, -1e4])
    rows[7] = 2 * rows[7] + 5
    return rows


def _call(sampler: Sampler, rows: Tensor, histories: Tensor, batch: Tensor) -> Tensor:
    """The sampler's distributions [batch, token] for the rows `batch`, or its tokens [batch]."""
    count, size = len(batch), rows.shape[1]
    with blamed_on("the sampler"):
        given = torch.as_tensor(sampler(histories[batch], rows[batch])).detach().cpu()
    if given.is_floating_point() and given.numel() == count * size:
        given = given.double().reshape(count, size)
        normalised = (given.amin(1) >= 0) & ((given.sum(1) - 1).abs() < 1e-2)
        return given.where(normalised[:, None], given.softmax(-1))
    if (
        given.is_floating_point()
        or given.numel() != count
        or not 0 <= given.min() <= given.max() < size
    ):
        raise InputError(
            f"for logits {[count, size]} the sampler gave {given.dtype} {[*given.shape]}; "
            "expected scores of that shape, or one token id a row"
        )
    return given.flatten().long()


def _observe(sampler: Sampler, rows: Tensor, histories: Tensor, draws: int) -> list[_Seen]:
    """Each row's distribution alone and among the others, or its counts among the others."""
    count, size = rows.shape
    at_once = max(2, _ENTRIES_AT_ONCE // size)

    def call(batch: Tensor, drawn: bool) -> Tensor:
        if (given := _call(sampler, rows, histories, batch)).is_floating_point() == drawn:
            raise InputError("the sampler gives scores for some batches and tokens for others")
        return given

    places = torch.arange(count)
    if _call(sampler, rows, histories, places[:1]).is_floating_point():
        seen = [_Seen(at, "", call(places[at, None], False)[0], False) for at in range(count)]
        for batch in torch.cat([places, places.flip(0)]).split(min(at_once, count)):
            given = zip(batch.tolist(), call(batch, False), strict=True)
            seen += [_Seen(at, " of a batch", values, False) for at, values in given]
        return seen
    counts = torch.zeros(count, size, dtype=torch.float64)
    for start in range(0, count * draws, at_once):
        batch = torch.arange(start, min(start + at_once, count * draws)) % count
        counts.index_put_((batch, call(batch, True)), counts.new_ones(()), accumulate=True)
    return [_Seen(at, " of a batch", values, True) for at, values in enumerate(counts)]


def check_sampler(
    sampler: Sampler,
    settings: Decoding,
    *,
    logits: Numbers | None = None,
    draws: int = 20_000,
    seed: int = 0,
) -> Audit:
    """Compare a sampler with what `settings` define, on probe rows or on your own `logits`.

    The history is each row's first, third and least likely token, and the first again. Batches
    mix rows, and rows that all have one history are joined by a shifted copy. A sampler that
    returns tokens is called for `draws` of them a row, and a right one fails with chance under one
    in a million.
    """
    if settings.beams > 1:
        raise InputError("a sampler takes one step; compare a search with `beam_search`")
    if draws < 100:
        raise InputError(f"give at least 100 draws, not {draws}")
    DRAWS.check(draws, "the check")
    generator = torch.Generator().manual_seed(seed)
    rows = _probes(settings, generator) if logits is None else as_numbers(logits, "the logits")
    check_logits(rows)
    rows = rows.reshape(-1, rows.shape[-1]).float()
    ROWS.check(len(rows), "the logits")
    histories = rows.argsort(descending=True)[:, [0, min(2, rows.shape[1] - 1), -1, 0]]
    if (histories == histories[0]).all():
        rows = torch.cat([rows, rows[:1].roll(1, 1)])
        histories = torch.cat([histories, (histories[:1] + 1) % rows.shape[1]])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        seen = _observe(sampler, rows, histories, draws)

    def first_fault(assumed: Decoding) -> str | None:
        for place, company, values, drawn in seen:
            compare = _miscount if drawn else disagreement
            if fault := compare(assumed, rows[place], histories[place], values):
                return f"on row {place}{company}, {fault}"
        return None

    return conclude([_judge(settings, first_fault, len(rows))], {}, THEOREMS)


def _judge(settings: Decoding, first_fault: Callable[[Decoding], str | None], rows: int) -> Check:
    if not (fault := first_fault(settings)):
        return passed("sampler", f"it agrees with the reference on {rows} rows")
    mistakes = {f"apply {name}: it has no effect": {name: off} for name, off in _NEUTRAL.items()}
    mistakes["divide by the temperature: it multiplies"] = {"temperature": 1 / settings.temperature}
    for step, word in ((1, "many"), (-1, "few")) if settings.top_k > 1 else ():
        mistakes[f"top-k keeps one token too {word}"] = {"top_k": settings.top_k + step}
    for fix, change in mistakes.items():
        if not first_fault(replace(settings, **change)):  # type: ignore[arg-type]
            return failed("sampler", fault, fix)
    fix = (
        "apply the penalty (which multiplies negative logits), temperature, top-k and top-p in "
        "that order, to each row with its own history, and keep the token that reaches p"
    )
    return failed("sampler", fault, fix)
