"""What the logic commands share."""

from collections.abc import Iterable

from bpverify.bridge.specification import shipped_specification
from bpverify.core.drawing import EDGES, Drawing
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.result import Finding
from bpverify.models.logic.automaton import Automaton

_SHOWN_STATES, _SHOWN_TEXT = 24, 600


def theorems(part: str) -> tuple[str, ...]:
    """The theorems behind `compile`, `extraction` or `classes`."""
    construction = shipped_specification().constructions["logic"]
    return construction.theorems if part == "compile" else tuple(construction.parts[part])


def check_limit(max_states: int) -> None:
    """Refuse a limit that no search could keep."""
    if max_states < 1:
        raise InputError(f"--max-states must be at least 1, not {max_states}")


def shortened(text: str) -> str:
    """A text that fits a report. JSON has the whole."""
    more = f"... ({len(text):,} characters; --json has all)"
    return text if len(text) <= _SHOWN_TEXT else text[:_SHOWN_TEXT] + more


def picture(
    automaton: Automaton, path: StrPath | None, marked: Iterable[int] = ()
) -> Drawing | None:
    """The automaton's drawing, written to `path` if that is given. A huge one has none."""
    if path is None and len(automaton.moves) > EDGES.most:
        return None
    drawing = automaton.drawing(marked)
    if path is not None:
        drawing.write(path)
    return drawing


def state_findings(automaton: Automaton) -> list[Finding]:
    """The automaton in text, a state a line."""
    findings = []
    for state, row in enumerate(automaton.moves[:_SHOWN_STATES].tolist()):
        moves = "  ".join(f"{a} → {to}" for a, to in zip(automaton.alphabet, row, strict=True))
        marks = "  start" * (state == 0) + "  accepts" * bool(automaton.accepting[state])
        findings.append(Finding(f"State {state}", moves + marks))
    if (more := len(automaton.moves) - _SHOWN_STATES) > 0:
        findings.append(Finding("More", f"{more:,} states; --json lists them all"))
    return findings
