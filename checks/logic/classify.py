"""`logic classify`: which way of breaking ties a language needs, if either will do."""

from dataclasses import dataclass, field
from typing import Any

from automata.fa.dfa import DFA
from automata.fa.nfa import NFA

from bpverify.checks.logic.outcome import check_limit, picture, shortened, state_findings, theorems
from bpverify.core.drawing import Drawing, check_drawable
from bpverify.core.files import StrPath
from bpverify.core.result import UNSERIALISED, Finding, Pictures, Result, Verdict
from bpverify.models.logic.automaton import Automaton
from bpverify.models.logic.formula import spell
from bpverify.models.logic.language import read_language
from bpverify.models.logic.search import STATES, ExplosionError

_MEANINGS = {
    "partially ordered": ("leftmost", "leftmost attention suffices"),
    "counter-free": ("rightmost", "it needs rightmost attention"),
    "neither": (None, "it counts, so no hard-attention transformer recognises it"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Witness:
    """For every n, the language has just one of prefix loop^n suffix and prefix loop^n part suffix.

    `part` starts `loop`, so no partially ordered automaton can follow. If `loop` is `part`
    repeated, the language counts, and no counter-free automaton can either.
    """

    prefix: str
    loop: str
    part: str
    suffix: str
    states: tuple[int, ...]

    def __str__(self) -> str:
        start = f"{self.prefix}({self.loop})^n"
        one, other = (f"{start} {end}".rstrip() for end in (self.suffix, self.part + self.suffix))
        return shortened(f'for every n, just one of "{one}" and "{other}" is accepted')


@dataclass(frozen=True, kw_only=True)
class Classification(Result):
    """`kind` is partially ordered, counter-free or neither; `ties` is the weakest that suffices.

    The witness of the first is a `formula` with once alone. All are None if undecided.
    """

    pictures = Pictures.AUTOMATON

    alphabet: str
    kind: str | None = None
    ties: str | None = None
    partially_ordered: bool | None = None
    counter_free: bool | None = None
    witness: Witness | None = None
    formula: str | None = None
    automaton: dict[str, Any] | None = None
    drawing: Drawing | None = field(default=None, metadata=UNSERIALISED, repr=False)

    @property
    def heading(self) -> str:
        """The class."""
        return (self.kind or self.verdict).upper()


def logic_classify(
    formula: str | None = None,
    *,
    program: StrPath | None = None,
    regex: str | None = None,
    automaton: StrPath | DFA | NFA | None = None,
    alphabet: str | None = None,
    draw: StrPath | None = None,
    max_states: int = STATES,
) -> Classification:
    """Classify the language of one source. `draw` names a picture of its minimal automaton."""
    check_limit(max_states)
    if draw is not None:
        check_drawable(draw)
    language = read_language(formula, program, regex, automaton, alphabet)
    try:
        minimal = language.automaton(max_states)
        cycle = minimal.cycle()
        # A formula's language is counter-free by theorem.
        counter = minimal.counter(max_states) if cycle and not language.parsed else None
        witness = None
        if counter:
            word, states = counter
            witness = _witness(minimal, states, word, word * len(states), max_states)
        elif cycle:
            witness = cycle_witness(minimal, cycle, max_states)
    except ExplosionError as error:
        return Classification(
            verdict=Verdict.UNDECIDED, summary=str(error), alphabet=language.alphabet
        )
    kind = "neither" if counter else "counter-free" if cycle else "partially ordered"
    ties, meaning = _MEANINGS[kind]
    text = None if cycle else spell(minimal.once_formula())
    return Classification(
        verdict=Verdict.HOLDS,
        summary=f"Over the alphabet {language.alphabet!r}, {meaning}",
        findings=(Finding("Witness", shortened(text or str(witness))), *state_findings(minimal)),
        rests_on=theorems("classes"),
        alphabet=language.alphabet,
        kind=kind,
        ties=ties,
        partially_ordered=not cycle,
        counter_free=not counter,
        witness=witness,
        formula=text,
        automaton=minimal.describe(),
        drawing=picture(minimal, draw, witness.states if witness else ()),
    )


def cycle_witness(minimal: Automaton, cycle: tuple[int, int], limit: int) -> Witness:
    """The witness of two states that reach each other."""
    there, back = minimal.route(*cycle), minimal.route(*cycle[::-1])
    return _witness(minimal, list(cycle), there, there + back, limit)


def _witness(minimal: Automaton, states: list[int], part: str, loop: str, limit: int) -> Witness:
    suffix = minimal.difference(minimal, limit, (states[0], states[1]))
    assert suffix is not None, "the states of a minimal automaton all differ"
    prefix = minimal.route(0, states[0])
    return Witness(prefix=prefix, loop=loop, part=part, suffix=suffix, states=tuple(states))
