"""`demo`: the main job with no input."""

from dataclasses import dataclass

from bpverify.checks.verify.job import verify
from bpverify.checks.verify.outcome import Verification
from bpverify.core.result import Result, Verdict
from bpverify.models.training.train import Trained, train

_TOLERANCE = 1e-3
_DAMAGE = 1.05


@dataclass(frozen=True, kw_only=True)
class Demo(Result):
    """It holds if the trained model is certified and its damaged copy is refuted."""

    training: Trained
    trained: Verification
    damaged: Verification


def demo(*, seed: int = 0) -> Demo:
    """Train a transformer, certify it, then damage one weight and refute the copy."""
    training = train(seed=seed)
    weights = training.module.state_dict()
    trained = verify(weights, tolerance=_TOLERANCE, seed=seed)
    spoiled = weights["ffn.weight"].clone()
    spoiled[0] *= _DAMAGE
    damaged = verify(weights | {"ffn.weight": spoiled}, tolerance=_TOLERANCE, seed=seed)

    verdict = Verdict.UNDECIDED
    if trained.verdict == Verdict.REFUTED:
        verdict = Verdict.REFUTED
    elif trained and damaged.verdict == Verdict.REFUTED:
        verdict = Verdict.HOLDS
    return Demo(
        verdict=verdict,
        summary=f"The trained model is {trained.verdict}, and a copy with one FFN weight "
        f"{_DAMAGE - 1:.0%} too high is {damaged.verdict}.",
        training=training,
        trained=trained,
        damaged=damaged,
    )
