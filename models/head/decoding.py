"""Reference decoding. Top-k and top-p are Lean's `TopK` and `TopP`, found by sorting."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.born.scores import check_logits, check_temperature, tempered

BEAMS = Limit(256, "beams")

Step = Callable[[Tensor], Tensor]
"""Takes sequences [beam, position] and gives the logits of their next token [beam, token]."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Decoding:
    """Generation settings. They act in this order: penalty, temperature, top-k, top-p.

    Without `sample`, decoding is greedy, or beam search if there are several `beams`, and only
    the penalty applies. A `top_k` of 0 keeps every token.
    """

    sample: bool = True
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False

    def __post_init__(self) -> None:
        check_temperature(self.temperature)
        rules = {
            "top_k": (
                isinstance(self.top_k, int) and 0 <= self.top_k < 2**63,
                "a whole number from 0 up, below 2^63",
            ),
            "top_p": (0 <= self.top_p <= 1, "from 0 to 1"),
            "repetition_penalty": (0 < self.repetition_penalty < math.inf, "positive and finite"),
            "beams": (isinstance(self.beams, int) and self.beams > 0, "a whole number from 1 up"),
            "length_penalty": (abs(self.length_penalty) <= 10, "from -10 to 10"),
            "early_stopping": (self.early_stopping in (True, False, "never"), "a bool or 'never'"),
        }
        for name, (valid, wanted) in rules.items():
            if not valid:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}")
        BEAMS.check(self.beams, "the search")

    def probabilities(self, logits: Tensor, history: Tensor | None = None) -> Tensor:
        """The next token's distribution [..., token] in float64, after `history` [..., position].

        Greedy decoding puts all of it on the top token, and of several on the lowest.
        """
        check_logits(logits)
        scores = penalised(logits.double(), history, self.repetition_penalty)
        if not self.sample:
            return torch.zeros_like(scores).scatter(-1, scores.argmax(-1, keepdim=True), 1)
        scores = tempered(scores, self.temperature).where(top_k(scores, self.top_k), -math.inf)
        return scores.where(top_p(scores.softmax(-1), self.top_p), -math.inf).softmax(-1)


def penalised(scores: Tensor, history: Tensor | None, penalty: float) -> Tensor:
    """Tokens in `history` get a positive score divided by `penalty`, or a negative multiplied."""
    if history is None or penalty == 1:
        return scores
    seen = scores.gather(-1, history)
    return scores.scatter(-1, history, torch.where(seen < 0, seen * penalty, seen / penalty))


def top_k(scores: Tensor, k: int) -> Tensor:
    """Which tokens have fewer than `k` above them. All of a tie is kept."""
    if not 0 < k < scores.shape[-1]:
        return torch.ones_like(scores, dtype=torch.bool)
    return scores >= scores.topk(k).values[..., -1:]


def top_p(p: Tensor, threshold: float) -> Tensor:
    """Which tokens come before the total has reached `threshold`. The first is always kept.

    Of tied tokens the highest index comes first. `transformers` leaves that to an unstable sort.
    """
    if threshold >= 1:
        return p > 0
    ordered, order = (each.flip(-1) for each in p.sort(stable=True))
    kept = torch.nn.functional.pad(ordered.cumsum(-1)[..., :-1] < threshold, (1, 0), value=True)
    return torch.empty_like(kept).scatter(-1, order, kept)


@torch.no_grad()
def beam_search(
    step: Step,
    prompt: Sequence[int],
    new_tokens: int,
    settings: Decoding,
    ends: Collection[int] = (),
) -> list[tuple[float, list[int]]]:
    """The best finished sequences with their scores, the best first.

    A score is the sum of penalised log-probabilities over (new tokens)^length_penalty. A sequence
    finishes at a token in `ends`, or at the length limit, if it is among the `beams` best
    extensions of its step. The search stops once no running sequence looks able to beat the worst
    of `beams` finished ones.
    """
    width, power = settings.beams, settings.length_penalty
    running, totals = torch.tensor([[*prompt]]), torch.zeros(1, dtype=torch.float64)
    finished: list[tuple[float, list[int]]] = []
    for length in range(1, new_tokens + 1):
        check_logits(logits := step(running).cpu().double())
        scores = penalised(logits.log_softmax(-1), running, settings.repetition_penalty)
        extended = (totals[:, None] + scores).flatten()
        totals, places = extended.topk(min(width * (1 + len(ends)), int(extended.isfinite().sum())))
        tokens = places % logits.shape[1]
        running = torch.cat([running[places // logits.shape[1]], tokens[:, None]], 1)
        done = torch.tensor([length == new_tokens or token in ends for token in tokens.tolist()])
        for rank in done[:width].nonzero()[:, 0]:
            finished.append((float(totals[rank]) / length**power, running[rank].tolist()))
        finished = sorted(finished, key=lambda each: -each[0])[:width]
        running, totals = running[~done][:width], totals[~done][:width]
        if not len(running):
            break
        horizon = new_tokens if settings.early_stopping == "never" and power > 0 else length
        if len(finished) == width and (
            settings.early_stopping is True or totals[0] / horizon**power <= finished[-1][0]
        ):
            break
    return finished
