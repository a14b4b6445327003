"""The catalogue of identities that ships with the package."""

import tomllib
from pathlib import Path
from typing import NamedTuple

from bpverify.checks.derive.derive import settle
from bpverify.checks.derive.outcome import Derivations
from bpverify.checks.derive.request import read_request


class Entry(NamedTuple):
    """One statement of the catalogue."""

    section: str
    title: str
    statement: str


def entries() -> list[Entry]:
    """The catalogue, in order."""
    tables = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text(encoding="utf-8"))
    return [Entry(name, *item) for name, table in tables.items() for item in table.items()]


def derive_catalogue(seed: int = 0) -> Derivations:
    """Derive every entry."""
    return settle([read_request(e.statement, (), (), (), e.section) for e in entries()], seed)
