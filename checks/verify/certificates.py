"""Lean certificates: writing one, and checking one against a checkpoint."""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

from bpverify.bridge.certificate import (
    FILE_SIZE,
    Exact,
    certificate_text,
    checker_bound,
    kernel_objection,
    stated_tolerance,
)
from bpverify.checks.verify.engine import Claim
from bpverify.checks.verify.explanation import rounded_up
from bpverify.checks.verify.outcome import Certificate
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.core.files import write_atomically
from bpverify.core.result import Verdict


@dataclass(frozen=True, slots=True)
class _Statement:
    path: Path
    weights: Exact
    tolerance: Fraction | None  # None if the file is about other weights
    new: bool

    def claim(self) -> Claim:
        tolerance = None if self.tolerance is None else float(self.tolerance)
        return Claim(tolerance, self.new, partial(_settle, self), self.weights.soundness)


def claim_about(weights: Exact, path: Path, tolerance: float | None) -> Claim:
    """That of a new certificate, at the decimal that the user typed, or else that in the file."""
    if tolerance is None:
        return read_claim(weights, path)
    return _Statement(path, weights, Fraction(repr(tolerance)), new=True).claim()


def read_claim(weights: Exact, path: Path) -> Claim:
    """The claim in an existing certificate, as far as it is about these weights."""
    try:
        FILE_SIZE.check(path.stat().st_size, "the file")
        text = path.read_text(encoding="utf-8-sig")
        return _Statement(path, weights, stated_tolerance(text, weights), new=False).claim()
    except (InputError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _settle(claim: _Statement, deadline: Deadline) -> Certificate:
    """Have Lean's kernel check the claim. A new certificate is written only once it has passed."""

    def outcome(verdict: Verdict, detail: str) -> Certificate:
        tolerance = None if claim.tolerance is None else float(claim.tolerance)
        return Certificate(path=claim.path, verdict=verdict, tolerance=tolerance, detail=detail)

    if claim.tolerance is None:
        return outcome(Verdict.REFUTED, "it does not hold this checkpoint's weights")
    failure = Verdict.UNDECIDED if claim.new else Verdict.REFUTED
    try:
        objection = kernel_objection(claim.weights, claim.tolerance, deadline.left)
        if objection is None:
            if claim.new:
                write_atomically(claim.path, certificate_text(claim.weights, claim.tolerance))
            bound = f"{float(claim.tolerance):g}"
            return outcome(Verdict.PROVED, f"Lean's kernel confirms an error of at most {bound}")
        reach = checker_bound(claim.weights, deadline.left)
    except TimeoutError:
        return outcome(Verdict.UNDECIDED, "time ran out before Lean finished")
    if reach is None:
        return outcome(failure, f"Lean rejects it: its checker needs {claim.weights.needs}")
    if reach > claim.tolerance:
        return outcome(failure, f"Lean rejects it: its checker reaches {rounded_up(float(reach))}")
    return outcome(Verdict.UNDECIDED, f"Lean did not finish: {objection}")
