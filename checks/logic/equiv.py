"""`logic equiv`: whether a model and a language agree on strings of every length."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from automata.fa.dfa import DFA
from automata.fa.nfa import NFA

from bpverify.checks.logic.outcome import check_limit, shortened, theorems
from bpverify.checks.logic.run import evaluate
from bpverify.checks.logic.subject import Model, format_finding, load_model
from bpverify.core.files import StrPath
from bpverify.core.result import Finding, Result, Verdict
from bpverify.models.logic.extraction import extract
from bpverify.models.logic.language import Language, read_language
from bpverify.models.logic.search import STATES, ExplosionError
from bpverify.models.logic.transformer import LogicTransformer

_TRIED_NUMBERS, _TRIED_LENGTH = 2**22, 16


@dataclass(frozen=True, kw_only=True)
class Equivalence(Result):
    """`counterexample` is the first of the shortest strings on which they differ, maybe empty."""

    counterexample: str | None = None
    model_accepts: bool | None = None


def logic_equiv(
    model: Model,
    formula: str | None = None,
    *,
    program: StrPath | None = None,
    regex: str | None = None,
    automaton: StrPath | DFA | NFA | None = None,
    alphabet: str | None = None,
    attention: str | None = None,
    precision: int | None = None,
    max_states: int = STATES,
) -> Equivalence:
    """Decide it by their automata. If those are too large, short strings can still refute."""
    check_limit(max_states)
    module = load_model(model, alphabet, attention, precision)
    language = read_language(formula, program, regex, automaton, module.settings.alphabet)
    findings = (format_finding(module),)
    try:
        own = extract(module, max_states).automaton
        string = own.difference(language.automaton(max_states), max_states)
    except ExplosionError as error:
        string, length = _try_short_strings(module, language)
        if string is None:
            tried = Finding("Tried", f"they agree on all strings shorter than {length}")
            return Equivalence(
                verdict=Verdict.UNDECIDED, summary=str(error), findings=(tried, *findings)
            )
    if string is None:
        return Equivalence(
            verdict=Verdict.HOLDS,
            summary=f"They agree on all strings; their automaton has {len(own.moves):,} state(s)",
            findings=findings,
            rests_on=theorems("extraction"),
        )
    accepts, state = evaluate(module, string)[0] > 0, language.start[None]
    for symbol in string:
        state = language.step(state)[:, language.alphabet.index(symbol)]
    if accepts == language.accepts(state)[0]:
        raise RuntimeError(f"a bug: the counterexample {string!r} does not replay")
    return Equivalence(
        verdict=Verdict.REFUTED,
        summary=f"The model wrongly {'accepts' if accepts else 'rejects'} "
        f"{shortened(repr(string))}, of length {len(string):,}; they agree on all shorter strings",
        findings=findings,
        counterexample=string,
        model_accepts=accepts,
    )


@torch.no_grad()
def _try_short_strings(module: LogicTransformer, language: Language) -> tuple[str | None, int]:
    """The first difference, and the first length that was not tried."""
    letters, states = len(language.alphabet), language.start[None]
    size = max(max(each.shape, default=0) for each in module.parameters()) * len(module.stack)
    for length in range(_TRIED_LENGTH):
        strings = list(product(range(letters), repeat=length))
        accepted = module(torch.tensor([[*each, letters] for each in strings]))[:, -1] > 0
        for at in np.flatnonzero(accepted.numpy() != language.accepts(states))[:1]:
            return "".join(language.alphabet[each] for each in strings[at]), length
        if len(strings) * letters * (length + 2) * max(size, 64) > _TRIED_NUMBERS:
            break
        try:
            states = language.step(states).reshape(-1, states.shape[1])
        except ExplosionError:
            break
    return None, length + 1
