"""Reads BIF."""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from lark import Lark, Token, Transformer, UnexpectedInput

from bpverify.core.errors import InputError
from bpverify.models.networks.builder import ENTRIES, SCOPE, NetworkBuilder
from bpverify.models.networks.network import Floats, Names, Network

_NAME = re.compile(r'"([^"]*)"|([^\s,"]+)')
_SPACED_NAME = re.compile(r'"([^"]*)"|([^\s,"][^,"\n]*)')
_BRACKETED_NAME = re.compile(r'"([^"]*)"|((?![\s,])(?:[(\[][^()\[\]"\n]*+[)\]]|[^,"\n])+)')


@dataclass(slots=True)
class _Entry:
    """A row for the `given` states of the parents, or a whole `table`, or the `default` row."""

    kind: str
    line: int | None
    given: list[Token]
    numbers: list[float]


@dataclass(slots=True)
class _Variable:
    name: Token
    count: int
    states: list[str]


@dataclass(slots=True)
class _Probability:
    line: int | None
    scope: list[Token]  # the child, and then its parents
    entries: list[_Entry]


def _names(runs: list[Token], pattern: re.Pattern[str] = _NAME) -> list[str]:
    return [quoted or bare.strip() for quoted, bare in pattern.findall("\n".join(runs))]


def _states(runs: list[Token], count: int) -> list[str]:
    """Split at spaces and commas, at commas, or at commas outside brackets, to give `count` names.

    Each way only joins names of the one before, so two that give the same count agree.
    """
    for pattern in (_NAME, _SPACED_NAME, _BRACKETED_NAME):
        if len(names := _names(runs, pattern)) == count:
            return names
    return _names(runs)


def _scope(runs: list[Token], variables: Names) -> list[int]:
    """Spaces separate the variables of a table, unless they belong to declared names."""
    spaced = _names(runs, _SPACED_NAME)
    names = spaced if all(name in variables for name in spaced) else _names(runs)
    return list(map(variables.index, names))


def _entry(kind: str, tokens: list[Token]) -> _Entry:
    given = [each for each in tokens if each.type == "GIVEN"]
    words = " ".join([each for each in tokens if each.type == "NUMBERS"]).replace(",", " ")
    try:
        return _Entry(kind, tokens[0].line, given, list(map(float, words.split())))
    except ValueError as error:
        raise InputError(f"line {tokens[0].line}: {error}") from None


class _Blocks(Transformer[Token, list[_Variable | _Probability]]):
    def start(self, blocks: list[Any]) -> list[Any]:
        return blocks

    def names(self, runs: list[Token]) -> list[Token]:
        return runs

    def states(self, runs: list[Token]) -> list[Token]:
        return runs

    def row(self, tokens: list[Token]) -> _Entry:
        return _entry("row", tokens)

    def table(self, tokens: list[Token]) -> _Entry:
        return _entry("table", tokens)

    def default(self, tokens: list[Token]) -> _Entry:
        return _entry("default", tokens)

    def variable(self, parts: list[Any]) -> _Variable:
        return _Variable(parts[0], int(parts[1]), _states(parts[2], int(parts[1])))

    def probability(self, parts: list[Any]) -> _Probability:
        runs = [run for part in parts if isinstance(part, list) for run in part]
        entries = [part for part in parts if isinstance(part, _Entry)]
        return _Probability(runs[0].line, runs, entries)


@cache
def _parser() -> Lark:
    return Lark.open("bif.lark", rel_to=__file__, parser="lalr", transformer=_Blocks())


def parse_bif(text: str) -> Network:
    """The network that a BIF text declares."""
    try:
        blocks: Any = _parser().parse(text)
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            raise InputError("the file ends inside a block") from None
        found = text[error.pos_in_stream :][:30].partition("\n")[0]
        raise InputError(f"line {error.line}: BIF does not allow {found!r} here") from None
    builder = NetworkBuilder()
    for block in blocks:
        if isinstance(block, _Variable):
            _declare(builder, block)
    variables = Names(builder.states, "declared variable")
    spelled = list(builder.states)
    states = [Names(each, f"state of {name}") for name, each in builder.states.items()]
    entries = 0
    for block in blocks:
        if isinstance(block, _Probability):
            place = f"line {block.line}: "
            try:
                child, *parents = _scope(block.scope, variables)
            except InputError as error:
                raise InputError(f"{place}{error}") from None
            axes = [states[v] for v in (*parents, child)]
            SCOPE.check(len(axes), f"{place}the table of {spelled[child]}")
            entries += math.prod(len(axis.exact) for axis in axes)
            ENTRIES.check(entries, f"{place}the network")
            table = _table(block, spelled[child], axes)
            builder.conditional(spelled[child], [spelled[v] for v in parents], table, place=place)
    return builder.build()


def _declare(builder: NetworkBuilder, block: _Variable) -> None:
    name = " ".join(_names([block.name]))
    try:
        if block.count != len(block.states):
            raise InputError(
                f"variable {name} declares {block.count} states, but lists {len(block.states)}"
            )
        builder.variable(name, block.states)
    except InputError as error:
        raise InputError(f"line {block.name.line}: {error}") from None


def _table(block: _Probability, child: str, axes: list[Names]) -> Floats:
    """The rows [parents' states, child's state]. `table` lists the child slowest."""
    *shape, size = (len(axis.exact) for axis in axes)
    count, subject = math.prod(shape), f"the table of {child}"
    rows: dict[int, list[float]] = {}
    whole: dict[str, list[float]] = {}
    for entry in block.entries:
        try:
            needed = count * size if entry.kind == "table" else size
            if len(entry.numbers) != needed:
                raise InputError(f"found {len(entry.numbers)} numbers, but it needs {needed}")
            if entry.kind == "row":
                if len(named := _states(entry.given, len(shape))) != len(shape):
                    raise InputError(f"a row names {len(named)} states, not {len(shape)}")
                row = 0
                for state, axis, states in zip(named, axes, shape, strict=False):
                    row = row * states + axis.index(state)
                if rows.setdefault(row, entry.numbers) is not entry.numbers:
                    raise InputError(f"the row ({', '.join(named)}) is given twice")
            elif whole.setdefault(entry.kind, entry.numbers) is not entry.numbers:
                raise InputError(f"`{entry.kind}` is given twice")
        except InputError as error:
            raise InputError(f"line {entry.line}: {subject}: {error}") from None
    if "table" in whole:
        if rows:
            raise InputError(f"line {block.line}: {subject} has both `table` and rows")
        return np.reshape(whole["table"], (size, count)).T
    if len(rows) < count and "default" not in whole:
        missing = np.unravel_index(next(r for r in range(count) if r not in rows), shape)
        given = ", ".join(list(axis.exact)[s] for axis, s in zip(axes, missing, strict=False))
        raise InputError(f"line {block.line}: {subject} is missing the row ({given})")
    table = np.full((count, size), whole.get("default", 0.0))
    if rows:
        table[list(rows)] = list(rows.values())
    return table
