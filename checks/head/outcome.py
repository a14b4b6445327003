"""What `head` and `check_sampler` return."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bpverify.core.result import Finding, Result, Verdict


@dataclass(frozen=True, slots=True)
class Check:
    """What one check measured and, if it failed, what to change."""

    name: str
    verdict: Verdict
    detail: str
    fix: str | None = None

    def finding(self) -> Finding:
        """The check as a line of a report."""
        ok = {Verdict.HOLDS: True, Verdict.REFUTED: False}.get(self.verdict)
        text = self.detail + (f"\nFix: {self.fix}" if self.fix else "")
        return Finding(self.name, "undecided: " * (ok is None) + text, ok)


def passed(name: str, detail: str) -> Check:
    """A check that found nothing wrong."""
    return Check(name, Verdict.HOLDS, detail)


def failed(name: str, detail: str, fix: str) -> Check:
    """A fault, and its remedy."""
    return Check(name, Verdict.REFUTED, detail, fix)


def unsettled(name: str, detail: str) -> Check:
    """A check that applies, but could not be made."""
    return Check(name, Verdict.UNDECIDED, detail)


@dataclass(frozen=True, kw_only=True)
class Audit(Result):
    """The checks that apply. `skipped` says why each of the others does not."""

    checks: tuple[Check, ...]
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def faults(self) -> list[str]:
        """The names of the checks that failed."""
        return [check.name for check in self.checks if check.verdict is Verdict.REFUTED]

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]


def conclude(checks: Sequence[Check], skipped: dict[str, str], theorems: Sequence[str]) -> Audit:
    """The worst of the checks is the verdict."""
    verdict, summary = Verdict.HOLDS, f"No fault found in {len(checks)} check(s) on probe inputs."
    for worse, opening in ((Verdict.UNDECIDED, "Not settled"), (Verdict.REFUTED, "Faults")):
        if names := [check.name for check in checks if check.verdict is worse]:
            verdict, summary = worse, f"{opening}: {', '.join(names)}."
    left_out = (Finding(name, f"does not apply: {why}") for name, why in skipped.items())
    return Audit(
        verdict=verdict,
        summary=summary,
        findings=(*(check.finding() for check in checks), *left_out),
        rests_on=tuple(f"BPVerify.{name}" for name in theorems),
        checks=tuple(checks),
        skipped=skipped,
    )
