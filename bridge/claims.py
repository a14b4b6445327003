"""The claims of the source articles, and the two kinds of evidence that can settle one.

Tags come from Lean, through the specification. Figures come from benchmarks, through
`benchmarks/ledger.py`. Everything here is read as plain data, with no Lean and no SymPy.
"""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bpverify.bridge.exported import SHIPPED, exported
from bpverify.core.errors import InputError

ROLES = ("proves", "proves_part", "refutes", "corrects", "qualifies")
FIGURES_VERSION = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    """What an article says, true or not."""

    id: str
    source: str
    place: str
    statement: str
    gap: str | None = None  # what the theorems that prove a part of it leave out
    inconclusive: str | None = None  # why its theorems and measurements do not settle it
    untested: str | None = None  # why neither a theorem nor a measurement can settle it here


@dataclass(frozen=True, slots=True, kw_only=True)
class Tag:
    """A Lean theorem that bears on a claim, in one of the `ROLES`."""

    claim: str
    role: str
    theorem: str
    doc: str  # the statement in mathematics
    statement: str  # the statement in Lean


@dataclass(frozen=True, slots=True, kw_only=True)
class Figure:
    """What a command measured, and whether that bears the claim out."""

    claim: str
    command: str
    figure: str
    agrees: bool | None  # None if the measurement cannot decide that

    @property
    def outcome(self) -> str:
        """`agrees`, in words."""
        return {True: "agrees", False: "disagrees", None: "does not settle it"}[self.agrees]


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """The claims and all that bears on them."""

    articles: dict[str, str]  # each source file's title
    claims: tuple[Claim, ...]
    tags: tuple[Tag, ...]
    figures: tuple[Figure, ...]
    sources_hash: str  # of the Lean sources from which the tags were extracted


def load_evidence(folder: Path = SHIPPED.parent) -> Evidence:
    """Read the claims, tags and figures, and refuse evidence for a claim that is not listed."""
    articles, claims = _read_claims(folder)
    with exported(folder / SHIPPED.name) as specification:
        tags = tuple(Tag(**each) for each in specification["tags"])
        sources_hash = specification["sources_sha256"]
    figures = _read_figures(folder)
    for tag in tags:
        require_listed(claims, tag.claim, f"the tag on {tag.theorem}")
        if tag.role not in ROLES:
            raise InputError(f"the tag on {tag.theorem} has the unknown role {tag.role!r}")
    for figure in figures:
        require_listed(claims, figure.claim, f"the figure of `{figure.command}`")
    return Evidence(
        articles=articles, claims=claims, tags=tags, figures=figures, sources_hash=sources_hash
    )


def _read_claims(folder: Path) -> tuple[dict[str, str], tuple[Claim, ...]]:
    with _reading(folder / "claims.toml") as text:
        document = tomllib.loads(text)
        articles, claims = document["articles"], tuple(Claim(**c) for c in document["claim"])
        seen = set()
        for claim in claims:
            if claim.id in seen or claim.source not in articles:
                raise ValueError(f"{claim.id} is listed twice, or its source is not an article")
            seen.add(claim.id)
        return articles, claims


def _read_figures(folder: Path) -> tuple[Figure, ...]:
    with _reading(folder / "figures.json") as text:
        document = json.loads(text)
        if document["version"] != FIGURES_VERSION:
            raise ValueError(f"its format version is not {FIGURES_VERSION}")
        figures = tuple(Figure(**each) for each in document["figures"])
        if not all(f.command and f.figure and isinstance(f.agrees, bool | None) for f in figures):
            raise ValueError("each figure needs a command, a text, and true, false or null")
        return figures


def require_listed(claims: tuple[Claim, ...], claim: str, subject: str) -> None:
    """Refuse evidence, described by `subject`, for a claim that is not among `claims`."""
    if all(each.id != claim for each in claims):
        raise InputError(f"{subject} names the claim {claim!r}, which claims.toml does not list")


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    try:
        yield path.read_text(encoding="utf-8")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error!r}") from error
