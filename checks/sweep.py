"""Several checkpoints, such as a training run or a sweep of seeds, as one result."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bpverify.checks.explanation import rounded_up
from bpverify.checks.verification import Verification
from bpverify.checks.verify import verify
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.result import Finding, Result, Verdict, worst_status


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A checkpoint that got no verdict, and why."""

    path: Path
    problem: str
    exit_status: int = 2


@dataclass(frozen=True, kw_only=True)
class Sweep(Result):
    """Certified only if every checkpoint is."""

    checkpoints: tuple[Verification | Unreadable, ...]

    @property
    def exit_status(self) -> int:
        """The status of the worst checkpoint."""
        return worst_status(each.exit_status for each in self.checkpoints)


def verify_all(paths: Iterable[StrPath], **options: Any) -> Sweep:
    """`verify` each file with the same options. One that cannot be read does not stop the rest."""
    if options.get("certificate") or options.get("check_certificate"):
        raise InputError("a certificate is for one checkpoint at a time")
    outcomes = tuple(_attempt(Path(path), options) for path in paths)
    verdicts = [each.verdict if isinstance(each, Verification) else None for each in outcomes]
    verdict = Verdict.CERTIFIED if set(verdicts) == {Verdict.CERTIFIED} else Verdict.UNDECIDED
    return Sweep(
        verdict=Verdict.REFUTED if Verdict.REFUTED in verdicts else verdict,
        summary=f"{verdicts.count(Verdict.CERTIFIED)} of {len(outcomes)} checkpoints certified.",
        findings=tuple(Finding(str(o.path), _row(o), o.exit_status == 0) for o in outcomes),
        checkpoints=outcomes,
    )


def _attempt(path: Path, options: dict[str, Any]) -> Verification | Unreadable:
    try:
        return verify(path, **options)
    except (InputError, OSError) as error:
        return Unreadable(path, str(error).removeprefix(f"{path}: "))


def _row(outcome: Verification | Unreadable) -> str:
    if isinstance(outcome, Unreadable):
        return outcome.problem
    upper = "?" if outcome.error.upper is None else rounded_up(outcome.error.upper)
    match = {True: "weights match", False: "weights differ", None: ""}[outcome.weights.match]
    return f"{outcome.verdict:9}  error {outcome.error.lower:<8.3g} to {upper:8}  {match}"
