"""Evidence, from dictionaries, flags and files, as state numbers [case, variable] with -1."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from io import TextIOWrapper
from itertools import islice
from pathlib import Path

import numpy as np

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.models.networks.network import Integers, Names, Network
from bpverify.models.networks.reading import ENCODING, naming, read_bytes, suffix_of
from bpverify.models.networks.spreadsheet import Sheet, read_sheet
from bpverify.models.networks.uai import parse_uai_evidence

Evidence = Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Batch:
    """Some cases, where each came from, and the share of the source that has now been read."""

    observed: Integers
    places: Integers
    unit: str  # what `places` count: "case", or a file's "line"
    share: float


def encode(network: Network, pairs: Iterable[tuple[object, object]]) -> list[int]:
    """One case. None, NaN and empty text are unobserved; any other value is taken as text."""
    row = [-1] * len(network.states)
    for name, value in pairs:
        variable = network.variables.index(str(name))
        if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
            continue
        state = network.state_names[variable].index(str(value))
        if row[variable] not in (-1, state):
            raise InputError(f"{name} is observed in two different states")
        row[variable] = state
    return row


def encode_cases(network: Network, cases: Iterable[Evidence], first: int | None = 1) -> Integers:
    """Evidence dictionaries. A complaint numbers them from `first`, unless that is None."""
    cases = list(cases)
    observed = np.full((len(cases), len(network.states)), -1, dtype=np.int64)
    if _fill_exact(network, cases, observed):
        return observed
    for index, case in enumerate(cases):
        try:
            if not isinstance(case, Mapping):
                raise InputError(f"evidence maps variables to states, but this is {case!r:.60}")
            observed[index] = encode(network, case.items())
        except InputError as error:
            raise error if first is None else InputError(f"case {first + index}: {error}") from None
    return observed


def _fill_exact(network: Network, cases: list[Evidence], observed: Integers) -> bool:
    """The quick way, for when every name is spelled as in the network."""
    variables, states = network.variables.exact, [each.exact for each in network.state_names]
    try:
        columns = [variables[name] for case in cases for name in case]
        values = [value for case in cases for value in case.values()]
        found = [states[v][value] for v, value in zip(columns, values, strict=True)]  # type: ignore[index]
    except (KeyError, TypeError, AttributeError):
        return False
    observed[np.repeat(np.arange(len(cases)), list(map(len, cases))), columns] = found
    return True


def parse_flags(network: Network, flags: Iterable[str]) -> Evidence:
    """`VARIABLE=STATE` texts. Either name may itself hold an equals sign."""
    pairs = []
    for flag in flags:
        cuts = [at for at, character in enumerate(flag) if character == "="]
        cut = next((at for at in cuts if flag[:at] in network.variables), cuts[0] if cuts else -1)
        if cut < 0 or not flag[cut + 1 :].strip():
            raise InputError(f"evidence is written VARIABLE=STATE, not {flag!r}")
        pairs.append((flag[:cut], flag[cut + 1 :]))
    return describe(network, encode(network, pairs))


def describe(network: Network, observed: Iterable[int]) -> dict[str, str]:
    """One case, by name."""
    named = zip(network.states.items(), observed, strict=True)
    return {name: states[state] for (name, states), state in named if state >= 0}


def case_batches(network: Network, cases: Iterable[Evidence], size: int) -> Iterator[Batch]:
    """Evidence dictionaries, `size` at a time."""
    total = len(cases) if isinstance(cases, list | tuple) else math.inf
    remaining, done = iter(cases), 0
    while part := list(islice(remaining, size)):
        observed = encode_cases(network, part, None if total == 1 else done + 1)
        places = np.arange(done + 1, done + len(part) + 1)
        done += len(part)
        yield Batch(observed, places, "case", done / total)


def file_batches(network: Network, path: StrPath, size: int, notes: list[str]) -> Iterator[Batch]:
    """A UAI `.evid` file, or a CSV file with a variable a column and a case a row."""
    with naming(path):
        if suffix_of(path) == ".evid":
            cases = parse_uai_evidence(read_bytes(path).decode(ENCODING))
            named = [describe(network, encode(network, pairs)) for pairs in cases]
            yield from case_batches(network, named, size)
            return
        values = Names({s for states in network.states.values() for s in states}, "state")
        length = Path(path).stat().st_size
        with Path(path).open("rb") as raw, TextIOWrapper(raw, ENCODING, newline="") as stream:
            sheet = read_sheet(stream, network.variables.__contains__, values.__contains__)
            columns = _columns(network, sheet)
            if sheet.is_indexed:
                notes.append("the first column has no heading, and is taken for row numbers")
            while rows := list(islice(sheet.rows, size)):
                if sheet.is_indexed:
                    _drop_row_numbers(rows)
                share = raw.tell() / length if length else 0.0
                lines = np.array([line for line, _ in rows])
                yield Batch(_encode_rows(network, columns, rows), lines, "line", share)


def _columns(network: Network, sheet: Sheet) -> list[int | None]:
    columns: dict[int, int] = {}
    try:
        for column, name in enumerate(sheet.header):
            if column == 0 and sheet.is_indexed:
                continue
            if name and columns.setdefault(network.variables.index(name), column) != column:
                raise InputError(f"{name} heads two columns")
        if not columns:
            raise InputError("it names no variable")
    except InputError as error:
        raise InputError(f"line {sheet.line}, the header: {error}") from None
    variables = {column: variable for variable, column in columns.items()}
    return [variables.get(column) for column in range(max(variables) + 1)]


def _drop_row_numbers(rows: list[tuple[int, list[str]]]) -> None:
    """Anything but distinct whole numbers could be the states of a variable that lost its name."""
    seen = set()
    for line, cells in rows:
        if cells[0] and (not cells[0].isdecimal() or cells[0] in seen):
            raise InputError(
                f"line {line}: column 1 has no heading, and {cells[0]!r:.60} is no new row number"
            )
        seen.add(cells[0])
        cells[0] = ""


def _encode_rows(
    network: Network, columns: list[int | None], rows: list[tuple[int, list[str]]]
) -> Integers:
    for line, cells in rows:
        if any(cells[len(columns) :]) or (len(cells) < len(columns) and any(cells)):
            raise InputError(f"line {line} has {len(cells)} cells, under {len(columns)} headings")
        cells += [""] * (len(columns) - len(cells))
    observed = np.full((len(rows), len(network.states)), -1, dtype=np.int64)
    by_column = zip(*(cells for _, cells in rows), strict=False)
    for column, (variable, texts) in enumerate(zip(columns, by_column, strict=False)):
        numbers = {"": -1}
        for text in filter(None, dict.fromkeys(texts)):
            try:
                if variable is None:
                    raise InputError(f"column {column + 1} holds {text!r:.60}, but has no heading")
                numbers[text] = network.state_names[variable].index(text)
            except InputError as error:
                raise InputError(f"line {rows[texts.index(text)][0]}: {error}") from None
        if variable is not None:
            observed[:, variable] = [numbers[text] for text in texts]
    return observed
