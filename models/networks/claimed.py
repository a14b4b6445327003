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
from bpverify.models.networks.evidence import Evidence, describe, encode, parse_flags
from bpverify.models.networks.network import Floats, Network, fold
from bpverify.models.networks.reading import ENCODING, naming, read_bytes, suffix_of
from bpverify.models.networks.spreadsheet import Sheet, read_sheet

NUMBERS = Limit(2**26, "cases times states")

_LONG = ("variable", "state", "probability")
_PASSED_OVER = ("converged", "log_evidence")
_CASE_FIELDS = ("marginals", "evidence")
_INFER_FIELDS = (
    *_PASSED_OVER,
    *("verdict", "summary", "findings", "rests_on", "exact", "iterations", "log_partition"),
    *("output", "notes", "engine", "fixed_point_distance", "proven_error"),
)
"""What else `infer --json` writes. None of it changes which posteriors are claimed."""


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
            return Claimed(_stacked((_long if long else _wide)(network, sheet)))


def claimed_from(network: Network, document: Any, *, numbered: bool = True) -> Claimed:
    """`{variable: {state: p}}`, alone or under "marginals"; or several, in a list or "cases".

    "evidence" beside "cases" belongs to each of them. An unknown field is refused, and so is
    a "case" number unless the cases may be `numbered`.
    """
    common = None
    if isinstance(document, Mapping) and isinstance(document.get("cases"), list):
        _check_fields(document, ("cases", "evidence", "marginals"))
        common, cases = document.get("evidence"), document["cases"]
        copies = [each.get("marginals") for each in cases if isinstance(each, Mapping)]
        if "marginals" in document and copies != [document["marginals"]]:
            raise InputError('"marginals" beside "cases" must repeat those of its only case')
        document = cases
    listed = document if isinstance(document, list | tuple) else [document]
    NUMBERS.check(len(listed) * network.width, "the claim")
    rows: dict[int, Floats] = {}
    evidence: dict[int, Evidence] = {}
    for place, case in enumerate(listed, 1):
        wrapped = isinstance(case, Mapping) and "marginals" in case
        fields = case if wrapped and "marginals" not in network.states else {"marginals": case}
        try:
            _check_fields(fields, (*_CASE_FIELDS, "case") if numbered else _CASE_FIELDS)
            number = _new_case(network, fields.get("case", place), rows)
            rows[number] = _row(network, fields["marginals"])
            if stated := [each for each in (common, fields.get("evidence")) if each is not None]:
                evidence[number] = _joined(network, stated)
        except InputError as error:
            raise InputError(f"case {place}: {error}") from None
    values = _stacked(_in_order(network, rows))
    if not evidence:
        return Claimed(values)
    return Claimed(values, [evidence.get(n, common or {}) for n in range(1, len(values) + 1)])


def _check_fields(fields: Mapping[Any, Any], known: tuple[str, ...]) -> None:
    for name in fields:
        if name not in known and name not in _INFER_FIELDS:
            raise InputError(
                f"the field {name!r:.60} could change what is claimed, and is none of "
                f"{', '.join(known)}; rename or remove it"
            )


def _joined(network: Network, stated: list[object]) -> Evidence:
    pairs: list[tuple[object, object]] = []
    for each in stated:
        if not isinstance(each, Mapping):
            raise InputError(f"evidence maps variables to states, but this is {each!r:.60}")
        pairs += each.items()
    return describe(network, encode(network, pairs))


def _case_number(network: Network, value: object) -> int:
    text = str(value)
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise InputError(f"cases are numbered from 1, so not {value!r:.60}")
    NUMBERS.check(int(text) * network.width, "the claim")
    return int(text)


def _new_case(network: Network, value: object, rows: Mapping[int, Floats]) -> int:
    if (number := _case_number(network, value)) in rows:
        raise InputError(f"case {number} is given twice")
    return number


def _in_order(network: Network, rows: Mapping[int, Floats]) -> Iterator[Floats]:
    """Nothing is claimed of a case whose number is left out."""
    nothing = np.full(network.width, np.nan)
    return (rows.get(case, nothing) for case in range(1, max(rows, default=0) + 1))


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
    """A case a row, under the headings `P(VARIABLE=STATE)` or `VARIABLE=STATE`.

    A column `case` numbers the rows from 1; without it they are in order.
    """
    line, rows = sheet.line, dict[int, Floats]()
    try:
        headings = _headings(sheet)
        columns = {
            at: _headed_column(network, sheet.header[at])
            for at, name in enumerate(headings)
            if name and name not in ("case", *_PASSED_OVER)
        }
        numbered = headings.index("case") if "case" in headings else None
        targets = np.array([*columns.values()], dtype=np.intp)
        distinct = len(set(columns.values())) == len(columns)
        unheaded, labels = _unheaded(sheet), []
        for line, cells in sheet.rows:  # noqa: B007 - the complaint below names it
            if any(cells):
                _check_cells(cells, sheet, unheaded)
                if sheet.is_indexed and numbered is None:
                    labels.append(cells[0])
                    _check_ascending(labels[-2:])
                case = len(rows) + 1 if numbered is None else cells[numbered]
                row = np.full(network.width, np.nan)
                rows[_new_case(network, case, rows)] = row
                if distinct and (numbers := _plain([cells[at] for at in columns])) is not None:
                    row[targets] = numbers
                else:
                    for at, column in columns.items():
                        if cells[at]:
                            _enter(row, column, cells[at], sheet.header[at])
    except InputError as error:
        raise InputError(f"line {line}: {error}") from None
    return _in_order(network, rows)


def _headings(sheet: Sheet) -> list[str]:
    """Folded, and empty over row labels."""
    headings = [fold(each) for each in sheet.header]
    for name in ("case", *_LONG):
        if headings.count(name) > 1:
            raise InputError(f"{name} heads two columns")
    return ["", *headings[1:]] if sheet.is_indexed else headings


def _headed_column(network: Network, heading: str) -> int:
    if "=" not in heading:
        raise InputError(
            f"the headings are P(VARIABLE=STATE), or {', '.join(_LONG)}; {heading!r:.60} is neither"
        )
    bare = heading[2:-1] if heading[:2] + heading[-1] in ("P()", "p()") else heading
    ((variable, state),) = parse_flags(network, [bare]).items()
    return _column(network, variable, str(state))


def _check_ascending(labels: list[str]) -> None:
    """Rows that were sorted or shuffled no longer stand in the order of their cases."""
    numbers = [int(each) for each in labels if each.isdecimal() and len(each) < 19]
    if len(numbers) < len(labels) or numbers != sorted(set(numbers)):
        raise InputError(
            f"column 1 has no heading, and {labels[-1]!r:.60} is not the next row number; "
            "head it `case` and count from 1, or remove it"
        )


def _plain(cells: list[str]) -> Floats | None:
    """A whole row at once, if every cell is a plain finite number."""
    try:
        numbers = np.array(cells, dtype=np.float64)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _long(network: Network, sheet: Sheet) -> Iterator[Floats]:
    """A claim a row. A column `case` numbers the cases from 1; without it there is one."""
    line, rows = sheet.line, dict[int, Floats]()
    try:
        headings, unheaded = _headings(sheet), _unheaded(sheet)
        _check_fields(dict.fromkeys(filter(None, headings)), (*_LONG, "case"))
        for line, cells in sheet.rows:  # noqa: B007 - the complaint below names it
            if any(cells):
                _check_cells(cells, sheet, unheaded)
                named = dict(zip(headings, cells, strict=False))
                case = _case_number(network, named.get("case", 1))
                row = rows.setdefault(case, np.full(network.width, np.nan))
                variable, state, value = (named[each] for each in _LONG)
                _enter(row, _column(network, variable, state), value, f"{variable}={state}")
    except InputError as error:
        raise InputError(f"line {line}: {error}") from None
    return _in_order(network, rows)


def _unheaded(sheet: Sheet) -> list[int]:
    return [at for at, heading in enumerate(sheet.header) if at and not heading]


def _check_cells(cells: list[str], sheet: Sheet, unheaded: list[int]) -> None:
    headed = next(at for at in range(len(sheet.header), 0, -1) if sheet.header[at - 1])
    if len(cells) < headed or any(cells[headed:]):
        raise InputError(f"it has {len(cells)} cells, under {headed} headings")
    for at in unheaded:
        if at < headed and cells[at]:
            raise InputError(f"column {at + 1} holds {cells[at]!r:.60}, but has no heading")


def _stacked(rows: Iterable[Floats]) -> Floats:
    values = np.array(list(rows))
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
