"""How far each part of a layer is from the proven one, in figures and in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bpverify.checks.verify.outcome import WeightMatch
from bpverify.core.result import UNSERIALISED, Finding

_MATCHES = {
    True: "match BP's, up to symmetry",
    False: "do not match BP's, up to symmetry",
    None: "not compared with BP's on every wiring, as time ran out",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """How far one part of a layer is from the proven one, with the symmetries removed."""

    match: bool
    deviation: float
    threshold: float
    theorems: tuple[str, ...]
    compared: Mapping[str, tuple[float, float]] = field(metadata=UNSERIALISED)  # learned, proven


@dataclass(frozen=True, slots=True, kw_only=True)
class Routing(Part):
    """The deviation bounds the attention that a head can put off its target, on any input."""

    token: int  # a query at which that bound is highest
    pointers: tuple[int, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Transport(Part):
    """Per read slot: the gain on its head's belief, on any other belief, and the rest at worst."""

    head: tuple[int, ...]
    gain: tuple[float, ...]
    cross: tuple[float, ...]
    offset: tuple[float, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Ffn(Part):
    """The FFN's weights, with the sign of a slot that holds a complement turned back."""

    weight: tuple[float, ...]
    bias: float


@dataclass(frozen=True, kw_only=True)
class LayerMatch(WeightMatch):
    """`attention` is [head, query, key], on the worst input."""

    routing: Routing
    transport: Transport
    ffn: Ffn
    attention: list[list[list[float]]] | None = field(
        default=None, metadata=UNSERIALISED, repr=False
    )

    @property
    def parts(self) -> list[Part]:
        """All three."""
        return [self.routing, self.transport, self.ffn]


def described(weights: LayerMatch) -> Iterator[Finding]:
    """A line for the whole, and one for each part."""
    yield Finding("Weights", _MATCHES[weights.match], weights.match)
    if weights.match is not None:
        yield _part("Routing", weights.routing, _routing(weights.routing))
        yield _part("Transport", weights.transport, _transport(weights.transport))
    yield _part("FFN", weights.ffn, _ffn(weights.ffn))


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
