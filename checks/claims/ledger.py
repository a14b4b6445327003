"""`claims`: the status of every claim of the source articles, derived from the evidence."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase

from bpverify.bridge.claims import ROLES, Claim, Evidence, Figure, Tag, load_evidence
from bpverify.bridge.library import sources_hash
from bpverify.core.errors import InputError
from bpverify.core.result import Finding, Result, Verdict


class Status(StrEnum):
    """Where a claim stands."""

    PROVED = "proved"
    PROVED_IN_PART = "proved in part"
    REFUTED = "refuted"
    EMPIRICAL = "empirical"
    INCONCLUSIVE = "inconclusive"
    UNTESTED = "untested"
    OPEN = "open"


_SETTLING = {
    "proves": Status.PROVED,
    "proves_part": Status.PROVED_IN_PART,
    "refutes": Status.REFUTED,
}
_REASONS = {
    "gap": Status.PROVED_IN_PART,
    "inconclusive": Status.INCONCLUSIVE,
    "untested": Status.UNTESTED,
}
"""The fields of a claim that give a reason, and the one status that needs each."""
_VERBS = {"proves_part": "proves a part of"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """A claim with its status, and the evidence from which that follows."""

    id: str
    source: str
    place: str
    statement: str
    status: Status
    theorem: str | None  # the first that proves it, proves a part of it, or refutes it
    corrected: str | None  # the first that says what is true instead
    reason: str | None  # what is left unproved, or why it is inconclusive or untested
    tags: tuple[Tag, ...]
    figures: tuple[Figure, ...]

    def finding(self) -> Finding:
        """The entry as a line of a report."""
        lines = [f"{self.status}: {self.statement}"]
        lines += [f"  {tag.theorem} {_VERBS.get(tag.role, tag.role)} it" for tag in self.tags]
        lines += [f"  `{each.command}` {each.outcome}: {each.figure}" for each in self.figures]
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
    """Give the claim its status, and refuse a reason that belongs to another status."""
    own = (tag for tag in evidence.tags if tag.claim == claim.id)
    tags = sorted(own, key=lambda tag: ROLES.index(tag.role))
    figures = tuple(figure for figure in evidence.figures if figure.claim == claim.id)
    first = {tag.role: tag.theorem for tag in reversed(tags)}
    settling = {_SETTLING[role]: first[role] for role in _SETTLING if role in first}
    if len(settling) > 1:
        both = " and ".join(f"{status} by {theorem}" for status, theorem in settling.items())
        raise InputError(f"{claim.id} is tagged as {both}")
    status = next(iter(settling), None) or _without_theorem(claim, bool(tags), figures)
    reasons = {needing: getattr(claim, field) for field, needing in _REASONS.items()}
    for field, needing in _REASONS.items():
        if bool(reasons[needing]) != (status is needing):
            need = "needs" if status is needing else "must not have"
            raise InputError(f"{claim.id} is {status}, so in claims.toml it {need} `{field}`")
    return Entry(
        id=claim.id,
        source=claim.source,
        place=claim.place,
        statement=claim.statement,
        status=status,
        theorem=settling.get(status),
        corrected=first.get("corrects"),
        reason=reasons.get(status),
        tags=tuple(tags),
        figures=figures,
    )


def _without_theorem(claim: Claim, tagged: bool, figures: tuple[Figure, ...]) -> Status:
    """The status of a claim that no theorem proves, even in part, or refutes."""
    if any(each.agrees is not None for each in figures):
        return Status.EMPIRICAL
    if figures or (tagged and claim.inconclusive):
        return Status.INCONCLUSIVE
    return Status.UNTESTED if claim.untested else Status.OPEN
