"""`demo`: the main job with no input."""

from dataclasses import dataclass

from bpverify.checks.verify.job import verify
from bpverify.checks.verify.outcome import Verification
from bpverify.checks.verify.training import Trained, train
from bpverify.core.result import Pictures, Result, Verdict
from bpverify.models.message_passing.module import TASK
from bpverify.models.message_passing.recipe import MOST_VARIABLES, random_tree
from bpverify.models.tasks.networks import network_task

_TOLERANCE, _VARIABLES = 1e-3, 1000
_DAMAGE = 1.05


@dataclass(frozen=True, kw_only=True)
class Demo(Result):
    """It holds if the trained model is certified and its damaged copy is refuted."""

    pictures = Pictures.DEMO

    training: Trained
    trained: Verification
    damaged: Verification


def demo(*, seed: int = 0) -> Demo:
    """Train on small trees, certify on a large one, then damage one weight and refute the copy."""
    training, task = train(TASK, seed=seed), network_task(random_tree(_VARIABLES, seed))
    weights = training.module.state_dict()
    trained = verify(weights, task=task, tolerance=_TOLERANCE, seed=seed)
    spoiled = weights["hidden.weight"].clone()
    spoiled[(spoiled[:, 0] * weights["message.weight"][0]).abs().argmax(), 0] *= _DAMAGE
    copy = weights | {"hidden.weight": spoiled}
    damaged = verify(copy, task=task, tolerance=_TOLERANCE, seed=seed)

    verdict = Verdict.UNDECIDED
    if trained.verdict == Verdict.REFUTED:
        verdict = Verdict.REFUTED
    elif trained and damaged.verdict == Verdict.REFUTED:
        verdict = Verdict.HOLDS
    return Demo(
        verdict=verdict,
        summary=f"Trained on trees of up to {MOST_VARIABLES} variables, the model is "
        f"{trained.verdict} on one of {_VARIABLES:,}, and a copy with one MLP weight "
        f"{_DAMAGE - 1:.0%} too high is {damaged.verdict}.",
        training=training,
        trained=trained,
        damaged=damaged,
    )
