"""A language from a formula, a program, a regular expression or an automaton, state by state."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from automata.base.exceptions import AutomatonException, RegexException
from automata.fa.dfa import DFA
from automata.fa.nfa import NFA

from bpverify.core.errors import InputError, concerning
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.models.logic.automaton import Automaton
from bpverify.models.logic.formula import TEMPORAL, Node, ordered
from bpverify.models.logic.parser import Parsed, check_alphabet, parse
from bpverify.models.logic.search import ExplosionError, Flags, Rows, Step, explore

FILE_SIZE = Limit(2**26, "bytes")
EXPANDED = Limit(50_000, "symbols once its repeats and products are written out")

_HELD_STATES = 20_000_000
_COUNT = r"\{-?(\d*)(?:,-?(\d*))?\}"


@dataclass(frozen=True, slots=True)
class Language:
    """An automaton whose states are not yet listed. `parsed` is its formula, if it has one."""

    alphabet: str
    start: Rows
    step: Step
    accepts: Callable[[Rows], Flags]
    parsed: Parsed | None = None

    def automaton(self, limit: int) -> Automaton:
        """The minimal automaton."""
        found = explore(self.start, self.step, limit, "the language's automaton")
        return Automaton(self.alphabet, found.moves, self.accepts(found.rows)).minimal()

    def judge(self, strings: Rows) -> Flags:
        """Which strings [string, position], of letters' numbers, are in the language."""
        states = np.tile(self.start, (len(strings), 1))
        for letters in strings.T:
            states = self.step(states)[np.arange(len(strings)), letters]
        return self.accepts(states)


def read_language(
    formula: str | None = None,
    program: StrPath | None = None,
    regex: str | None = None,
    automaton: StrPath | DFA | NFA | None = None,
    alphabet: str | None = None,
) -> Language:
    """Exactly one source is given. The alphabet defaults to the letters that it mentions."""
    if sum(each is not None for each in (formula, program, regex, automaton)) != 1:
        raise InputError("give one of: a formula in quotes, --program, --regex or --automaton")
    if alphabet is not None:
        check_alphabet(alphabet)
    if regex is not None:
        return _of_nfa(_regex(regex, alphabet), alphabet)
    if isinstance(automaton, DFA | NFA):
        return _of_nfa(
            NFA.from_dfa(automaton) if isinstance(automaton, DFA) else automaton, alphabet
        )
    if formula is not None:
        return of_formula(parse(formula, alphabet), alphabet)
    path = Path(os.fspath(program or automaton or ""))
    with concerning(path):
        text = read_text(path)
        if program is not None:
            return of_formula(parse(text, alphabet), alphabet)
        return _of_nfa(_json_automaton(text), alphabet)


def read_text(path: StrPath) -> str:
    """A file of UTF-8 text."""
    try:
        with Path(path).open(encoding="utf-8-sig") as stream:
            text = stream.read(FILE_SIZE.most + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(getattr(error, "strerror", "it is not UTF-8 text")) from None
    FILE_SIZE.check(len(text), "the file")
    return text


def of_formula(parsed: Parsed, alphabet: str | None) -> Language:
    """A state holds the truth of each temporal part, which the past alone decides."""
    letters = _letters(alphabet, parsed.letters)
    parts = ordered(parsed.formula)
    temporal = {part: at for at, part in enumerate(p for p in parts if p.op in TEMPORAL)}

    def truths(rows: Rows, symbols: list[str]) -> dict[Node, Flags]:
        found: dict[Node, Flags] = {}
        for part in parts:
            operands = [found[each] for each in part.args]
            if part.op in TEMPORAL:
                found[part] = rows[:, temporal[part], None]
            elif operands:
                found[part] = getattr(np, f"logical_{part.op}")(*operands)
            else:
                found[part] = np.array([part.op == "true" or s == part.symbol for s in symbols])
        return found

    def step(rows: Rows) -> Rows:
        now = truths(rows, list(letters))
        after = np.zeros((len(rows), len(letters), rows.shape[1]), dtype=np.bool_)
        for part, at in temporal.items():
            kept = now[part] & now[part.args[0]] if part.op == "since" else now[part]
            after[..., at] = now[part.args[-1]] | kept
        return after

    def accepts(rows: Rows) -> Flags:
        return np.broadcast_to(truths(rows, [""])[parsed.formula], (len(rows), 1))[:, 0]

    return Language(letters, np.zeros(len(temporal) or 1, dtype=np.bool_), step, accepts, parsed)


def _letters(alphabet: str | None, mentioned: Iterable[str]) -> str:
    if not (letters := alphabet or "".join(sorted(mentioned))):
        raise InputError("it mentions no letter, so give --alphabet")
    return check_alphabet(letters)


def _regex(text: str, alphabet: str | None) -> NFA:
    size = 1
    for factor in re.split(r"(?<![\[\\])[&^]", text):
        counts = (max(int(n[:9] or 1) for n in pair) for pair in re.findall(_COUNT, factor))
        size *= (len(re.sub(_COUNT, "", factor)) or 1) * math.prod(max(n, 1) for n in counts)
    EXPANDED.check(min(size, 10**18), "the regular expression")
    mentioned = re.sub(rf"\\.|\[[^\]]*\]|{_COUNT}|[()|&^*+?.]", "", text)
    try:
        return NFA.from_regex(text, input_symbols=set(mentioned + (alphabet or "")))
    except (AutomatonException, RegexException, LookupError, ValueError) as error:
        raise InputError(f"the regular expression is malformed: {error}") from None


def _json_automaton(text: str) -> NFA:
    """A transition leads to one state or a list of them. A missing one rejects."""

    def names(each: Any) -> set[str]:
        return set(map(str, each if isinstance(each, list) else [each]))

    try:
        given = json.loads(text)
        given = given.get("automaton", given)
        moves = {
            q: {a: names(to) for a, to in row.items()} for q, row in given["transitions"].items()
        }
        states = names(given["states"])
        return NFA(
            states=states | moves.keys(),
            input_symbols=set(map(str, given["input_symbols"])),
            transitions={state: {} for state in states} | moves,
            initial_state=str(given["initial_state"]),
            final_states=names(given["final_states"]),
        )
    except KeyError as error:
        raise InputError(f"the automaton has no field {error}") from None
    except (AutomatonException, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"it is not an automaton in JSON: {error}") from None


def _of_nfa(nfa: NFA, alphabet: str | None) -> Language:
    """The subset construction, a step at a time, so that it can be stopped."""
    if any(not isinstance(each, str) or len(each) != 1 for each in nfa.input_symbols):
        raise InputError("each input symbol must be one character")
    letters = _letters(alphabet, nfa.input_symbols)
    if outside := nfa.input_symbols - set(letters):
        raise InputError(f"{min(outside)!r} is not in the alphabet {letters!r}")
    subsets: list[frozenset[Any]] = []
    number: dict[frozenset[Any], int] = {}
    held = 0

    def targets(states: Iterable[Any], symbol: str) -> set[Any]:
        return {to for q in states for to in nfa.transitions.get(q, {}).get(symbol, ())}

    def enter(states: set[Any]) -> int:
        nonlocal held
        new = states
        while new := targets(new, "") - states:
            states |= new
        if (subset := frozenset(states)) not in number:
            number[subset], held = len(subsets), held + len(subset)
            subsets.append(subset)
        if held > _HELD_STATES:
            raise ExplosionError(f"the subset construction holds over {_HELD_STATES:,} states")
        return number[subset]

    return Language(
        letters,
        np.array([enter({nfa.initial_state})]),
        lambda rows: np.array(
            [[[enter(targets(subsets[q], a))] for a in letters] for (q,) in rows]
        ),
        lambda rows: np.array([not subsets[q].isdisjoint(nfa.final_states) for (q,) in rows]),
    )
