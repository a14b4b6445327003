"""`logic extract`: from weights to a minimal automaton and a formula."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bpverify.checks.logic.outcome import check_limit, picture, shortened, state_findings, theorems
from bpverify.checks.logic.subject import Model, format_finding, load_model
from bpverify.core.drawing import Drawing, check_drawable
from bpverify.core.files import StrPath, check_writable, write_atomically
from bpverify.core.result import UNSERIALISED, Finding, Pictures, Result, Verdict
from bpverify.models.logic.extraction import Extraction, extract
from bpverify.models.logic.formula import spell
from bpverify.models.logic.language import read_language
from bpverify.models.logic.normal_form import normal_form
from bpverify.models.logic.parser import LENGTH
from bpverify.models.logic.search import STATES, ExplosionError


@dataclass(frozen=True, kw_only=True)
class Extracted(Result):
    """`formula` has been read back, and has the language of `automaton`.

    If undecided, the formula is None, and so is the automaton if that was what grew too large.
    """

    pictures = Pictures.AUTOMATON

    states: int | None = None
    automaton: dict[str, Any] | None = None
    formula: str | None = None
    partially_ordered: bool | None = None
    drawing: Drawing | None = field(default=None, metadata=UNSERIALISED, repr=False)


def logic_extract(
    model: Model,
    output: StrPath | None = None,
    *,
    draw: StrPath | None = None,
    alphabet: str | None = None,
    attention: str | None = None,
    precision: int | None = None,
    max_states: int = STATES,
) -> Extracted:
    """The language of any hard-attention weights. `output` gets the automaton as JSON."""
    check_limit(max_states)
    if output is not None:
        check_writable(output, model)
    if draw is not None:
        check_drawable(draw)
    module = load_model(model, alphabet, attention, precision)
    try:
        extraction = extract(module, max_states)
    except ExplosionError as error:
        return Extracted(verdict=Verdict.UNDECIDED, summary=str(error))
    automaton = extraction.automaton
    try:
        formula = _formula(extraction, module.settings.attention, max_states)
        finding = Finding("Formula", shortened(formula))
    except ExplosionError as error:
        formula, finding = None, Finding("Formula", f"none, since {error}", False)
    if output is not None:
        write_atomically(output, json.dumps(automaton.describe(), indent=1) + "\n")
    return Extracted(
        verdict=Verdict.HOLDS if formula else Verdict.UNDECIDED,
        summary=f"The model's minimal automaton has {len(automaton.moves):,} state(s)",
        findings=(finding, format_finding(module), *state_findings(automaton)),
        rests_on=theorems("extraction"),
        states=len(automaton.moves),
        automaton=automaton.describe(),
        drawing=picture(automaton, draw),
        formula=formula,
        partially_ordered=automaton.cycle() is None,
    )


def _formula(extraction: Extraction, side: str, limit: int) -> str:
    """The shorter of the normal form and the automaton's own formula that can be read back."""
    automaton, texts = extraction.automaton, []
    failure = ExplosionError(f"it has over {LENGTH.most:,} characters")
    if automaton.cycle() is None:
        texts.append(spell(automaton.once_formula()))
    try:
        texts.append(spell(normal_form(extraction, side)))
    except ExplosionError as error:
        failure = error
    for text in sorted((each for each in texts if len(each) <= LENGTH.most), key=len):
        failure = ExplosionError(f"checking it takes over {limit:,} states; raise --max-states")
        with suppress(ExplosionError):
            own = read_language(text, alphabet=automaton.alphabet).automaton(limit)
            if (string := own.difference(automaton, limit)) is not None:
                raise RuntimeError(f"a bug: the extracted formula is wrong on {string!r}")
            return text
    raise failure
