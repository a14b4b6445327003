"""`logic equiv`: whether a model and a language agree on strings of every length."""

from dataclasses import dataclass

from automata.fa.dfa import DFA
from automata.fa.nfa import NFA

from bpverify.checks.logic.outcome import check_limit, shortened, theorems
from bpverify.checks.logic.run import evaluate
from bpverify.checks.logic.subject import Model, format_finding, load_model
from bpverify.checks.logic.trial import Trial
from bpverify.core.files import StrPath
from bpverify.core.result import Finding, Result, Verdict
from bpverify.models.logic.extraction import extract
from bpverify.models.logic.language import read_language
from bpverify.models.logic.search import STATES, ExplosionError


@dataclass(frozen=True, kw_only=True)
class Equivalence(Result):
    """`counterexample` is a string on which they differ, maybe empty.

    It is the first of the shortest ones, unless it took sampling to find; `shortest` says which.
    """

    counterexample: str | None = None
    shortest: bool | None = None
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
    seed: int = 0,
) -> Equivalence:
    """Decide it by their automata. If those are too large, trying strings can still refute."""
    check_limit(max_states)
    module = load_model(model, alphabet, attention, precision)
    language = read_language(formula, program, regex, automaton, module.settings.alphabet)
    findings, shortest = [format_finding(module)], True
    try:
        own = extract(module, max_states).automaton
        string = own.difference(language.automaton(max_states), max_states)
    except ExplosionError as error:
        trial = Trial(module, language)
        string, length = trial.short_strings()
        if string is None:
            findings.append(Finding("Tried", f"they agree on all strings shorter than {length}"))
            string, shortest = trial.long_strings(seed), False
        if string is None:
            return Equivalence(
                verdict=Verdict.UNDECIDED, summary=str(error), findings=tuple(findings)
            )
        findings.append(Finding("Limit", str(error)))
    if string is None:
        return Equivalence(
            verdict=Verdict.HOLDS,
            summary=f"They agree on all strings; their automaton has {len(own.moves):,} state(s)",
            findings=tuple(findings),
            rests_on=theorems("extraction"),
        )
    accepts = evaluate(module, string)[0] > 0
    if accepts == language.judge(module.encode(string)[None, :-1].numpy())[0]:
        raise RuntimeError(f"a bug: the counterexample {string!r} does not replay")
    others = "they agree on all shorter strings" if shortest else "a shorter one may exist"
    return Equivalence(
        verdict=Verdict.REFUTED,
        summary=f"The model wrongly {'accepts' if accepts else 'rejects'} "
        f"{shortened(repr(string))}, of length {len(string):,}; {others}",
        findings=tuple(findings),
        counterexample=string,
        shortest=shortest,
        model_accepts=accepts,
    )
