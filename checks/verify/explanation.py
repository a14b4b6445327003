"""Puts a verification into plain words."""

import json
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context

from bpverify.checks.verify.outcome import (
    Evidence,
    Ffn,
    MechanismEvidence,
    Part,
    Region,
    Routing,
    Transport,
)
from bpverify.core.result import Finding, Verdict

_INPUT_CHARACTERS = 400
_MATCHES = {
    True: "match BP's, up to symmetry",
    False: "do not match BP's, up to symmetry",
    None: "not compared with BP's, as only a gather-update layer's can be",
}


def rounded_up(bound: float, digits: int = 3) -> str:
    """The first digits of an upper bound, rounded so that it stays one."""
    return f"{float(Context(digits, ROUND_CEILING).create_decimal(repr(bound))):.{digits}g}"


def summarise(verdict: Verdict, evidence: Evidence, tolerance: float, timed_out: bool) -> str:
    """The verdict's one sentence."""
    lower, upper = evidence.worst_case.error, evidence.upper
    if verdict == Verdict.REFUTED:
        return f"The model is off by {lower:.3g} on the input below (tolerance {tolerance:g})."
    if verdict == Verdict.CERTIFIED and upper is not None:
        bound = rounded_up(upper, 3 if float(rounded_up(upper)) <= tolerance else 6)
        return f"The error is at most {bound} on every input (tolerance {tolerance:g})."
    reason = evidence.obstacle or (
        "time ran out; raise the time limit"
        if timed_out
        else "the bound, with the most that rounding could add, does not get that low"
    )
    return f"No counterexample, and no proof that the error is within {tolerance:g}: {reason}."


def findings(evidence: Evidence, verdict: Verdict) -> Iterator[Finding]:
    """The bounds, the worst input, and each part of the weights."""
    worst, weights = evidence.worst_case, evidence.weights
    precision = str(evidence.dtype).removeprefix("torch.")
    bound = "no bound" if evidence.upper is None else f"at most {rounded_up(evidence.upper)}"
    ok = {Verdict.CERTIFIED: True, Verdict.REFUTED: False}.get(verdict)
    yield Finding("Error", f"{worst.error:.3g} found; {bound} over {evidence.domain}", ok)
    yield Finding("Precision", f"judged in {precision}, rounding included")
    yield Finding(
        "Counterexample" if verdict == Verdict.REFUTED else "Worst input",
        f"output {worst.token} is {worst.output:.6f}, and should be {worst.expected:.6f}",
    )
    for name, value in worst.inputs.items():
        text = json.dumps(value)
        yield Finding("", f"{name} {text if len(text) < _INPUT_CHARACTERS else 'in --json'}")
    if evidence.region and evidence.region.box:
        yield Finding("Region", _region(evidence.region))
    if weights.match is not None or evidence.error_slice:
        yield Finding("Weights", _MATCHES[weights.match], weights.match)
    if weights.routing:
        yield _part("Routing", weights.routing, _routing(weights.routing))
    if weights.transport:
        yield _part("Transport", weights.transport, _transport(weights.transport))
    if weights.ffn:
        yield _part("FFN", weights.ffn, _ffn(weights.ffn))
    if evidence.mechanism:
        yield from _mechanism(evidence.mechanism)


def _region(region: Region) -> str:
    ranges = ", ".join(f"{name} {lo:.6g} to {hi:.6g}" for name, (lo, hi) in region.box.items())
    failing = round(region.share * region.samples)
    return f"failures found within {ranges}; {failing:,} of {region.samples:,} uniform samples fail"


def _mechanism(mechanism: MechanismEvidence) -> Iterator[Finding]:
    yield Finding("Mechanism", "evidence from samples, not proof; 1 is BP's score")
    for label, measures in (
        ("Attention", mechanism.routing),
        ("Probe", mechanism.probe),
        ("Interchange", mechanism.interchange),
    ):
        for each in measures:
            scores = f"{each.score:.3f} at {each.place}; {each.control:.3f} with random weights"
            yield Finding(label, f"{each.subject}: {scores}")


def _part(label: str, part: Part, text: str) -> Finding:
    return Finding(
        label, f"off by {part.deviation:.2g} (allowed {part.threshold:.2g}): {text}", part.match
    )


def _routing(routing: Routing) -> str:
    if routing.match:
        return "the heads attend to the two pointed-to tokens"
    first, second = routing.pointers
    return (
        f"a head can put up to {routing.deviation:.1%} of its attention on the wrong tokens, "
        f"as when token {routing.token} points to {first} and {second}"
    )


def _transport(transport: Transport) -> str:
    if transport.match:
        return "each slot reads one head's belief and nothing else"
    slots = zip(transport.head, transport.gain, transport.cross, transport.offset, strict=True)
    return "; ".join(
        f"slot {slot} reads {gain:.3g} × head {head}'s belief, {cross:.2g} × another belief, "
        f"and an offset of up to {offset:.2g}"
        for slot, (head, gain, cross, offset) in enumerate(slots)
    )


def _ffn(ffn: Ffn) -> str:
    weights = ", ".join(f"{weight:.5g}" for weight in ffn.weight)
    return f"it adds log-odds with weights ({weights}) and bias {ffn.bias:.2g}"
