"""Minimal automata, and what tells their strings apart."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import numpy as np
from automata.fa.dfa import DFA

from bpverify.core.drawing import Drawing
from bpverify.models.logic.formula import FALSE, TRUE, Node, letter, once
from bpverify.models.logic.search import Flags, Rows, explore


@dataclass(frozen=True, slots=True, eq=False)
class Automaton:
    """A complete automaton that starts in state 0, with `moves` [state, letter]."""

    alphabet: str
    moves: Rows
    accepting: Flags

    def describe(self) -> dict[str, Any]:
        """The arguments of automata-lib's `DFA`, which are also our JSON format."""
        return {
            "states": list(map(str, range(len(self.moves)))),
            "input_symbols": list(self.alphabet),
            "transitions": {
                str(state): dict(zip(self.alphabet, map(str, row), strict=True))
                for state, row in enumerate(self.moves.tolist())
            },
            "initial_state": "0",
            "final_states": list(map(str, np.flatnonzero(self.accepting))),
        }

    def to_dfa(self) -> DFA:
        """The same automaton in automata-lib."""
        parts: dict[str, Any] = {
            name: set(each) if isinstance(each, list) else each
            for name, each in self.describe().items()
        }
        return DFA(**parts)

    def minimal(self) -> Self:
        """The fewest states, numbered by their shortest strings. Equal languages come out equal."""
        dfa = self.to_dfa().minify()
        states = list(dfa.states)
        number = {state: at for at, state in enumerate(states)}
        moves = np.array([[number[dfa.transitions[q][a]] for a in self.alphabet] for q in states])
        start = np.array([number[dfa.initial_state]])
        found = explore(start, lambda rows: moves[rows[:, 0], :, None], len(states), "it")
        accepting = np.array([states[at] in dfa.final_states for at in found.rows[:, 0]])
        return type(self)(self.alphabet, found.moves, accepting)

    def word(self, path: Iterable[int]) -> str:
        """The string of these letters' numbers."""
        return "".join(self.alphabet[at] for at in path)

    def route(self, source: int, target: int) -> str:
        """The shortest string from one state to another that it reaches."""
        found = explore(
            np.array([source]),
            lambda rows: self.moves[rows[:, 0], :, None],
            len(self.moves),
            "the automaton",
            lambda rows: rows[:, 0] == target,
        )
        return self.word(found.path or ())

    def difference(
        self, other: "Automaton", limit: int, starts: tuple[int, int] = (0, 0)
    ) -> str | None:
        """The first of the shortest strings that just one of the two accepts, if there is any."""
        found = explore(
            np.array(starts),
            lambda rows: np.stack([self.moves[rows[:, 0]], other.moves[rows[:, 1]]], -1),
            limit,
            "the product of the automata",
            lambda rows: self.accepting[rows[:, 0]] != other.accepting[rows[:, 1]],
        )
        return None if found.path is None else self.word(found.path)

    def sources(self) -> dict[int, dict[int, str]]:
        """For each state, the other states that lead to it, and by which letters."""
        found: dict[int, dict[int, str]] = {state: {} for state in range(len(self.moves))}
        for source, row in enumerate(self.moves.tolist()):
            for symbol, target in zip(self.alphabet, row, strict=True):
                if target != source:
                    found[target][source] = found[target].get(source, "") + symbol
        return found

    def cycle(self) -> tuple[int, int] | None:
        """Two states that reach each other. There are none just if it is partially ordered."""
        try:
            TopologicalSorter(self.sources()).prepare()
        except CycleError as error:
            first, second = sorted(set(error.args[1]))[:2]
            return first, second
        return None

    def counter(self, limit: int) -> tuple[str, list[int]] | None:
        """A shortest string that moves states around a cycle, and that cycle, if there is one."""
        size = len(self.moves)
        moves = self.moves.astype(np.min_scalar_type(size))

        def settled(maps: Rows) -> Rows:
            for _ in range(size.bit_length()):
                maps = np.take_along_axis(maps, maps, 1)
            return maps

        def restless(maps: Rows) -> Flags:
            last = settled(maps)
            flags: Flags = np.take_along_axis(maps, last, 1) != last
            return flags

        found = explore(
            np.arange(size, dtype=moves.dtype),
            lambda maps: moves[maps].swapaxes(1, 2),
            limit,
            "the transition monoid",
            lambda maps: np.count_nonzero(restless(maps), axis=1) > 0,
        )
        if found.path is None:
            return None
        cycle = [int(settled(found.rows)[restless(found.rows)].min())]
        while (state := int(found.rows[0, cycle[-1]])) != cycle[0]:
            cycle.append(state)
        return self.word(found.path), cycle

    def once_formula(self) -> Node:
        """For a partially ordered automaton: a state has been entered, and not yet left."""
        sources = self.sources()
        within: dict[int, Node] = {}
        source: dict[int, Node] = {}  # with one way out, a second exit from a state does no harm
        for state in TopologicalSorter(sources).static_order():
            ways = (source[p] & any_letter(by, self.alphabet) for p, by in sources[state].items())
            entered = once(reduce(Node.__or__, ways, FALSE)) if state else TRUE
            leaving = self.word(np.flatnonzero(self.moves[state] != state))
            within[state] = entered & ~once(entered & any_letter(leaving, self.alphabet))
            source[state] = within[state] if len({state, *self.moves[state]}) > 2 else entered
        accepted, rejected = (
            reduce(Node.__or__, (within[int(q)] for q in np.flatnonzero(flags)), FALSE)
            for flags in (self.accepting, ~self.accepting)
        )
        return accepted if 2 * self.accepting.sum() <= len(self.moves) else ~rejected

    def drawing(self, marked: Iterable[int] = ()) -> Drawing:
        """Accepting states have two circles, and marked ones are red."""
        drawing, red = Drawing({"start": {"shape": "point"}}, [("start", "0", {})]), set(marked)
        for state, row in enumerate(self.moves):
            drawing.nodes[str(state)] = {
                "label": str(state),
                "shape": "doublecircle" if self.accepting[state] else "circle",
                "color": "red" if state in red else "black",
            }
            for target in dict.fromkeys(row.tolist()):
                label = " ".join(self.word(np.flatnonzero(row == target)))
                drawing.edges.append((str(state), str(target), {"label": label}))
        return drawing


def any_letter(letters: str, alphabet: str) -> Node:
    """At a position inside the string: it holds one of these letters."""
    if 2 * len(letters) > len(alphabet):
        return ~any_letter("".join(each for each in alphabet if each not in letters), alphabet)
    return reduce(Node.__or__, map(letter, letters), FALSE)
