"""`claims`: the status of every claim of the source articles, derived from the evidence."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase

from bpverify.bridge.claims import Claim, Evidence, Figure, Tag, load_evidence
from bpverify.bridge.library import sources_hash
from bpverify.core.errors import InputError
from bpverify.core.result import Finding, Result, Verdict


class Status(StrEnum):
    """Where a claim stands."""

    PROVED = "proved"
    REFUTED = "refuted"
    EMPIRICAL = "empirical"
    UNTESTED = "untested"
    OPEN = "open"


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """A claim with its status, and the evidence from which that follows."""

    id: str
    source: str
    place: str
    statement: str
    status: Status
    theorem: str | None  # the first that proves or refutes it
    corrected: str | None  # the first that says what is true instead
    reason: str | None  # why it is untested
    tags: tuple[Tag, ...]
    figures: tuple[Figure, ...]

    def finding(self) -> Finding:
        """The entry as a line of a report."""
        lines = [f"{self.status}: {self.statement}"]
        lines += [f"  {tag.theorem} {tag.role} it" for tag in self.tags]
        lines += [
            f"  `{each.command}` {'agrees' if each.agrees else 'disagrees'}: {each.figure}"
            for each in self.figures
        ]
        lines += [f"  {self.reason}"] if self.reason else []
        ok = {Status.PROVED: True, Status.REFUTED: False}.get(self.status)
        return Finding(self.id, "\n".join(lines), ok)


@dataclass(frozen=True, kw_only=True)
class Ledger(Result):
    """The ledger. Its verdict is on the ledger itself: it holds if its tags are current."""

    articles: dict[str, str]
    claims: tuple[Entry, ...]


def claims(pattern: str = "*", *, status: str | None = None) -> Ledger:
    """The claims whose id matches `pattern`, such as `bp.*`, or only those with one status."""
    return ledger(load_evidence(), pattern, status=status)


def ledger(evidence: Evidence, pattern: str = "*", *, status: str | None = None) -> Ledger:
    """Settle each claim by the given evidence."""
    if status is not None and status not in list(Status):
        raise InputError(f"{status!r} is not a status: choose from {', '.join(Status)}")
    entries = [_settle(claim, evidence) for claim in evidence.claims]
    entries = [each for each in entries if fnmatchcase(each.id, pattern)]
    if not entries:
        raise InputError(f"no claim's id matches {pattern!r}: try a pattern such as 'bp.*'")
    entries = [each for each in entries if status in (None, each.status)]
    counts = Counter(each.status for each in entries)
    tally = ", ".join(f"{counts[each]} {each}" for each in Status)
    if evidence.sources_hash == sources_hash():
        verdict, summary = Verdict.HOLDS, f"The ledger is current: {tally}."
    else:
        verdict = Verdict.UNDECIDED
        summary = (
            "The Lean sources have changed since these tags were extracted: run "
            f"`python -m bpverify.bridge.extraction`. Before the change: {tally}."
        )
    return Ledger(
        verdict=verdict,
        summary=summary,
        findings=tuple(each.finding() for each in entries),
        articles=evidence.articles,
        claims=tuple(entries),
    )


def _settle(claim: Claim, evidence: Evidence) -> Entry:
    """A theorem outranks a measurement. A correction alone settles nothing."""
    tags = sorted(
        (tag for tag in evidence.tags if tag.claim == claim.id), key=lambda t: t.role == "corrects"
    )
    figures = tuple(figure for figure in evidence.figures if figure.claim == claim.id)
    first = {tag.role: tag.theorem for tag in reversed(tags)}
    if "proves" in first and "refutes" in first:
        raise InputError(
            f"{claim.id} is tagged as proved by {first['proves']} and refuted by {first['refutes']}"
        )
    if "refutes" in first:
        status = Status.REFUTED
    elif "proves" in first:
        status = Status.PROVED
    elif figures:
        status = Status.EMPIRICAL
    else:
        status = Status.UNTESTED if claim.untested else Status.OPEN
    return Entry(
        id=claim.id,
        source=claim.source,
        place=claim.place,
        statement=claim.statement,
        status=status,
        theorem=first.get("refutes") or first.get("proves"),
        corrected=first.get("corrects"),
        reason=claim.untested if status is Status.UNTESTED else None,
        tags=tuple(tags),
        figures=figures,
    )
