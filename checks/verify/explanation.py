"""Puts a verification into plain words."""

import json
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context

from bpverify.checks.bounds.worst_case import Region
from bpverify.checks.verify.engine import Evidence, Subject
from bpverify.checks.verify.outcome import AtLength, MeanError, MechanismEvidence, Method
from bpverify.core.result import Finding, Verdict

_INPUT_CHARACTERS = 400
_LENGTHS_LISTED, _INPUTS_LISTED, _MESSAGES_LISTED = 32, 32, 3
_FLOAT64_DIGITS = 17


def rounded_up(bound: float, tolerance: float = 0.0) -> str:
    """The first digits of an upper bound, rounded up, but never past a tolerance that it meets."""
    for digits in range(3, _FLOAT64_DIGITS + 1):
        shown = float(Context(digits, ROUND_CEILING).create_decimal(repr(bound)))
        if not bound <= tolerance < shown:
            break
    return f"{shown:.{digits}g}"


def in_full(tolerance: float) -> str:
    """A tolerance, with all the digits that a comparison with it needs."""
    return f"{tolerance:g}" if float(f"{tolerance:g}") == tolerance else rounded_up(tolerance)


def summarise(verdict: Verdict, evidence: Evidence, tolerance: float, timed_out: bool) -> str:
    """The verdict's one sentence, and where a refuted model is right if that is simple to say."""
    lower, upper, limit = evidence.worst_case.error, evidence.upper, in_full(tolerance)
    if verdict == Verdict.REFUTED:
        refuted = f"The model is off by {lower:.3g} on the input below (tolerance {limit})."
        return refuted + _bad_lengths(evidence.by_length or (), tolerance)
    if verdict == Verdict.CERTIFIED and upper is not None:
        bound = rounded_up(upper, tolerance)
        return f"The error is at most {bound} on every input (tolerance {limit})."
    reason = evidence.obstacle or (
        "time ran out; raise the time limit"
        if timed_out
        else "the bound, with the most that rounding could add, does not get that low"
    )
    return f"No counterexample, and no proof that the error is within {limit}: {reason}."


def _bad_lengths(rows: tuple[AtLength, ...], tolerance: float) -> str:
    if len(rows) < 2:
        return ""
    bad = [each.length for each in rows if each.worst > tolerance]
    before = max(each.worst for each in rows[:-1])
    if bad == [len(rows)]:
        return f" Only the last position is bad: before it, the worst error is {before:.3g}."
    if before <= tolerance or len(bad) > 1 or not bad:
        return f" It is within the tolerance up to length {bad[0] - 1}." if bad[:1] > [1] else ""
    return f" Only position {bad[0]} is bad."


def findings(
    subject: Subject, evidence: Evidence, verdict: Verdict, tolerance: float
) -> Iterator[Finding]:
    """The bounds, the worst input, and whatever else the engine observed."""
    worst, upper, model = evidence.worst_case, evidence.upper, subject.model
    bound = "no bound" if upper is None else f"at most {rounded_up(upper, tolerance)}"
    ok = {Verdict.CERTIFIED: True, Verdict.REFUTED: False}.get(verdict)
    domain = model.task.domain.in_words()
    yield Finding("Error", f"{worst.error:.3g} found; {bound} over {domain}", ok)
    if subject.source:
        yield Finding("Judged", subject.source)
    rounding = ", and in float64" if evidence.method == Method.ENUMERATED else ", rounding included"
    covered = rounding * (upper is not None)
    yield Finding("Precision", f"judged in {model.precision}{covered}")
    yield Finding(
        "Counterexample" if verdict == Verdict.REFUTED else "Worst input",
        f"{worst.name} is {worst.output:.6f}, and should be {worst.expected:.6f}",
    )
    listed = _INPUTS_LISTED if len(worst.inputs) <= _INPUTS_LISTED else 0
    for name, value in [*worst.inputs.items()][:listed]:
        text = json.dumps(value)
        yield Finding("", f"{name} {text if len(text) < _INPUT_CHARACTERS else 'in --json'}")
    if len(worst.inputs) > _INPUTS_LISTED:
        yield Finding("", f"its {len(worst.inputs):,} inputs are in --json")
    for each in (evidence.messages or ())[:_MESSAGES_LISTED]:
        step = f"{each.edge} in round {each.round} is within {rounded_up(each.error)} of BP's step"
        yield Finding("Message", f"{step}, in log-odds")
    if evidence.region:
        yield Finding("Region", _region(evidence.region))
    if evidence.mean_error:
        yield Finding("Mean error", _mean(evidence.mean_error))
    yield from _lengths(evidence.by_length or (), tolerance)
    yield from evidence.findings
    if evidence.mechanism:
        yield from _mechanism(evidence.mechanism)


def _region(region: Region) -> str:
    ranges = ", ".join(f"{name} {lo:.6g} to {hi:.6g}" for name, (lo, hi) in region.box.items())
    failing = round(region.share * region.samples)
    return f"failures found within {ranges}; {failing:,} of {region.samples:,} uniform samples fail"


def _mean(mean: MeanError) -> str:
    if mean.interval is None:
        return f"{mean.value:.3g}" + ("" if mean.kl is None else f"; KL {mean.kl:.3g} nats")
    low, high = mean.interval
    interval = f"{mean.confidence:.0%} confidence: {low:.3g} to {high:.3g}"
    return f"{mean.value:.3g}, a measurement on {mean.samples:,} samples ({interval})"


def _lengths(rows: tuple[AtLength, ...], tolerance: float) -> Iterator[Finding]:
    listed = sorted(rows, key=lambda each: -each.worst)[:_LENGTHS_LISTED]
    for each in sorted(listed, key=lambda each: each.length):
        figures = f"worst {each.worst:<9.3g} mean {each.mean:<9.3g} KL {each.kl:.3g}"
        yield Finding(f"Length {each.length}", figures, each.worst <= tolerance)


def _mechanism(mechanism: MechanismEvidence) -> Iterator[Finding]:
    inputs = "every input" if mechanism.on_every_input else "samples"
    yield Finding("Mechanism", f"evidence from {inputs}, not proof; 1 is BP's score")
    for label, measures in (
        ("Attention", mechanism.routing),
        ("Probe", mechanism.probe),
        ("Interchange", mechanism.interchange),
    ):
        for each in measures:
            scores = f"{each.score:.3f} at {each.place}; {each.control:.3f} with random weights"
            yield Finding(label, f"{each.subject}: {scores}")
    for probe in mechanism.beliefs:
        yield Finding(
            "Belief probe",
            f"{probe.place}: R² {probe.r2:.4f}, worst miss {probe.worst:.3g}; "
            f"with random weights {probe.control_r2:.4f} and {probe.control_worst:.3g}",
        )
