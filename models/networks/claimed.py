"""Reads the posteriors that someone claims, from JSON, CSV or Python values."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.models.networks.evidence import Evidence, parse_flags
from bpverify.models.networks.network import Floats, Network, fold
from bpverify.models.networks.reading import ENCODING, naming, read_bytes, suffix_of
from bpverify.models.networks.spreadsheet import Sheet, read_sheet

NUMBERS = Limit(2**26, "cases times states")

_LONG = ("variable", "state", "probability")
_PASSED_OVER = ("case", "converged", "log_evidence")


@dataclass(frozen=True, slots=True)
class Claimed:
    """`values` [case, state] is NaN where nothing is claimed. JSON can also state the evidence."""

    values: Floats
    evidence: list[Evidence] | None = None


def column_heading(variable: str, state: str) -> str:
    """The heading of a posterior in a CSV file. No spreadsheet takes it for a formula."""
    return f"P({variable}={state})"


def read_claimed(network: Network, path: StrPath) -> Claimed:
    """A `.json` file in the layout of `infer --json`, or else a CSV file, wide or long."""
    with naming(path):
        if suffix_of(path) == ".json":
            try:
                document = json.loads(read_bytes(path), object_pairs_hook=_unique)
            except (ValueError, RecursionError) as error:
                raise InputError(f"it is not usable JSON: {error}") from None
            return claimed_from(network, document)
        with Path(path).open(encoding=ENCODING, newline="") as stream:
            sheet = read_sheet(stream, lambda c: "=" in c or fold(c) in _LONG, lambda c: False)
            long = set(_LONG) <= set(map(fold, sheet.header))
            return Claimed(_stacked(network, (_long if long else _wide)(network, sheet)))


def claimed_from(network: Network, document: Any) -> Claimed:
    """`{variable: {state: p}}`, alone or under "marginals"; or several, in a list or "cases"."""
    if isinstance(document, Mapping) and isinstance(document.get("cases"), list):
        document = document["cases"]
    rows, evidence = [], []
    listed = document if isinstance(document, list | tuple) else [document]
    NUMBERS.check(len(listed) * network.width, "the claim")
    for number, case in enumerate(listed, 1):
        wrapped = isinstance(case, Mapping) and "marginals" in case
        wrapped = wrapped and "marginals" not in network.states
        try:
            rows.append(_row(network, case["marginals"] if wrapped else case))
        except InputError as error:
            raise InputError(f"case {number}: {error}") from None
        evidence.append(case.get("evidence") if wrapped else None)
    stated = any(each is not None for each in evidence)
    return Claimed(_stacked(network, rows), [each or {} for each in evidence] if stated else None)


def _row(network: Network, marginals: object) -> Floats:
    row = np.full(network.width, np.nan)
    if not isinstance(marginals, Mapping):
        raise InputError(f"a claim is {{variable: {{state: probability}}}}, not {marginals!r:.60}")
    for variable, states in marginals.items():
        if not isinstance(states, Mapping):
            raise InputError(f"{variable} needs {{state: probability}}, not {states!r:.60}")
        for state, value in states.items():
            _enter(row, _column(network, str(variable), str(state)), value, f"{variable}={state}")
    return row


def _column(network: Network, variable: str, state: str) -> int:
    v = network.variables.index(variable)
    return network.offsets[v] + network.state_names[v].index(state)


def _enter(row: Floats, column: int, value: Any, subject: str) -> None:
    """A number outside [0, 1] is kept: it is a wrong claim, not a wrong file."""
    try:
        text = value.strip().replace(",", ".") if isinstance(value, str) else ""
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text or value)
    except (ValueError, TypeError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{subject} is claimed to be {value!r:.60}, which is not a finite number")
    if not math.isnan(row[column]):
        raise InputError(f"{subject} is claimed twice")
    row[column] = number


def _wide(network: Network, sheet: Sheet) -> Iterator[Floats]:
    """A case a row, under the headings `P(VARIABLE=STATE)` or `VARIABLE=STATE`."""
    columns, line = {}, sheet.line
    try:
        for at, heading in enumerate(sheet.header):
            if heading and fold(heading) not in _PASSED_OVER:
                if "=" not in heading:
                    raise InputError(
                        f"the headings are P(VARIABLE=STATE), or {', '.join(_LONG)}; "
                        f"{heading!r:.60} is neither"
                    )
                bare = heading[2:-1] if heading[:2] + heading[-1] in ("P()", "p()") else heading
                (pair,) = parse_flags(network, [bare]).items()
                columns[at] = _column(network, pair[0], str(pair[1]))
        targets = np.array([*columns.values()], dtype=np.intp)
        distinct = len(set(columns.values())) == len(columns)
        for line, cells in sheet.rows:  # noqa: B007 - the complaint below names it
            if any(cells):
                _check_length(cells, sheet)
                row = np.full(network.width, np.nan)
                if distinct and (numbers := _plain([cells[at] for at in columns])) is not None:
                    row[targets] = numbers
                else:
                    for at, column in columns.items():
                        if cells[at]:
                            _enter(row, column, cells[at], sheet.header[at])
                yield row
    except InputError as error:
        raise InputError(f"line {line}: {error}") from None


def _plain(cells: list[str]) -> Floats | None:
    """A whole row at once, if every cell is a plain finite number."""
    try:
        numbers = np.array(cells, dtype=np.float64)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _long(network: Network, sheet: Sheet) -> Iterator[Floats]:
    """A claim a row. A column `case` numbers the cases from 1; without it there is one."""
    rows: dict[int, Floats] = {}
    for line, cells in sheet.rows:
        if any(cells):
            try:
                _check_length(cells, sheet)
                named = dict(zip(map(fold, sheet.header), cells, strict=False))
                case = named.get("case", "1")
                if not (case.isdecimal() and len(case) < 10 and int(case) > 0):
                    raise InputError(f"cases are numbered from 1, so not {case!r:.60}")
                NUMBERS.check(int(case) * network.width, "the claim")
                row = rows.setdefault(int(case), np.full(network.width, np.nan))
                variable, state, value = (named[each] for each in _LONG)
                _enter(row, _column(network, variable, state), value, f"{variable}={state}")
            except InputError as error:
                raise InputError(f"line {line}: {error}") from None
    nothing = np.full(network.width, np.nan)
    return (rows.get(case, nothing) for case in range(1, max(rows, default=0) + 1))


def _check_length(cells: list[str], sheet: Sheet) -> None:
    headed = next(at for at in range(len(sheet.header), 0, -1) if sheet.header[at - 1])
    if len(cells) < headed or any(cells[headed:]):
        raise InputError(f"it has {len(cells)} cells, under {headed} headings")


def _stacked(network: Network, rows: Iterable[Floats]) -> Floats:
    kept = []
    for row in rows:
        kept.append(row)
        NUMBERS.check(len(kept) * network.width, "the claim")
    values = np.array(kept)
    if np.isnan(values).all():
        raise InputError("no probability is claimed")
    return values


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.60} is given twice")
        found[key] = value
    return found
