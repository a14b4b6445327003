"""From the levels of an extraction to a formula, as in Lean's `normal_form`.

A set of kinds at one level is a decision tree over the level below and what the heads take. The
sets that it asks about are described in turn. Leftmost heads need only once.
"""

from dataclasses import dataclass, field

import numpy as np

from bpverify.models.logic.automaton import any_letter
from bpverify.models.logic.extraction import Extraction, Head, Level
from bpverify.models.logic.formula import FALSE, TRUE, Node, choose, node, once, since, substitute
from bpverify.models.logic.search import ExplosionError, Flags, Rows

_PARTS, _DEPTH = 20_000, 200
_INSIDE, _END = 0, 1


@dataclass(slots=True)
class _Questions:
    """The sets of one level's kinds that the level above asks about, each with its stand-in."""

    level: Level
    asked: dict[tuple[int, bytes], tuple[Node, Flags]] = field(default_factory=dict)

    def occurring(self, where: int) -> Rows:
        kinds: Rows = self.level.kinds[self.level.occurs[where]]
        return kinds

    def ask(self, members: Flags, where: int) -> Node:
        seen = members[self.occurring(where)]
        if seen[0]:
            return ~self.ask(~members, where)
        if not seen.any():
            return FALSE
        new = node("set", symbol=str(len(self.asked))), members
        return self.asked.setdefault((where, np.packbits(seen).tobytes()), new)[0]


def normal_form(extraction: Extraction, side: str) -> Node:
    """A formula for the model's language. Raises ExplosionError if it would be huge."""
    questions = _Questions(extraction.levels[-1])
    root = questions.ask(extraction.accepted, _END)
    writer, answers = _Writer(side), []
    for level in reversed(extraction.levels[:-1]):
        below = _Questions(level)
        answers.append(writer.answer(questions, below))
        questions = below
    alphabet, letters = extraction.automaton.alphabet, questions.level.kinds[:-1]
    known = {
        stand_in: any_letter(extraction.automaton.word(np.flatnonzero(members[letters])), alphabet)
        for stand_in, members in questions.asked.values()
    }
    for answer in reversed(answers):
        known = {stand_in: substitute(each, known) for stand_in, each in answer.items()}
    return substitute(root, known)


@dataclass(slots=True)
class _Writer:
    side: str
    parts: int = 0

    def spend(self, depth: int = 0) -> None:
        self.parts += 1
        if self.parts > _PARTS or depth > _DEPTH:
            raise ExplosionError(f"the formula has over {_PARTS:,} parts, or {_DEPTH} nested cases")

    def answer(self, questions: _Questions, below: _Questions) -> dict[Node, Node]:
        level = questions.level
        tables = [below.level.vectors, *(head.values for head in level.heads)]
        features = [
            (source, column)
            for source, table in enumerate(tables)
            for column in table.T[np.ptp(table, axis=0) > 0]
        ]

        def tree(cases: Rows, labels: Flags, where: int, depth: int) -> Node:
            if labels.all() or not labels.any():
                return TRUE if labels[0] else FALSE
            self.spend(depth)
            cuts = [_best_cut(column[cases[:, source]], labels) for source, column in features]
            best = min(range(len(cuts)), key=lambda at: cuts[at][0])
            source, column = features[best]
            members = column > cuts[best][1]
            if source:
                test = self.takes(level.heads[source - 1], members, below, where)
            else:
                test = below.ask(members, where)
            side = members[cases[:, source]]
            return choose(
                test, *(tree(cases[s], labels[s], where, depth + 1) for s in (side, ~side))
            )

        return {
            stand_in: tree(level.cases[at], members[level.kinds[at]], where, 0)
            for (where, _), (stand_in, members) in questions.asked.items()
            for at in [level.occurs[where]]
        }

    def takes(self, head: Head, wanted: Flags, below: _Questions, where: int) -> Node:
        """The head takes one of the wanted values."""
        if wanted[head.nothing]:
            return ~self.takes(head, ~wanted, below, where)
        gives, keys = wanted[head.value], below.occurring(_INSIDE)
        whole = FALSE
        for query in np.unique(head.query[below.occurring(where)]):
            ranks, found = head.ranks[query], FALSE
            for rank in np.unique(ranks[keys][gives[keys]]):
                self.spend()
                tied = ranks == rank
                match = below.ask(tied & gives, _INSIDE)
                if gives[keys][tied[keys]].all():
                    chosen = once(match)
                elif self.side == "rightmost":
                    chosen = since(below.ask(ranks < rank, _INSIDE), match)
                else:
                    chosen = once(match & ~once(below.ask(tied, _INSIDE)))
                found |= ~once(below.ask(ranks > rank, _INSIDE)) & chosen
            whole |= below.ask(head.query == query, where) & found
        return whole


def _best_cut(values: Rows, labels: Flags) -> tuple[float, float]:
    """The least Gini impurity of a threshold on these values, and that threshold."""
    levels, numbers = np.unique(values, return_inverse=True)
    if len(levels) < 2:
        return np.inf, 0.0
    count, true = np.bincount(numbers).cumsum(), np.bincount(numbers, labels).cumsum()
    sides = ((count[:-1], true[:-1]), (count[-1] - count[:-1], true[-1] - true[:-1]))
    impurity = np.sum([yes * (all_ - yes) / all_ for all_, yes in sides], axis=0)
    return float(impurity.min()), float(levels[impurity.argmin()])
