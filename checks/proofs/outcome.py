"""What an audit reports."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from bpverify.bridge.audit.graph import Constant
from bpverify.bridge.audit.project import Project
from bpverify.core.result import Finding, Result


class Kind(StrEnum):
    """The ways in which a project fails."""

    BUILD = "build"
    SORRY = "sorry"
    AXIOM = "axiom"
    KERNEL = "kernel"
    UNBUILT = "unbuilt"
    STALE = "stale"
    IMPLEMENTED_BY = "implemented_by"
    EXTERN = "extern"
    EMPTY = "empty"
    DELETED = "deleted"
    STATEMENT = "statement"
    DEFINITION = "definition"


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    """One cause of failure. `file` is relative to the project."""

    name: str
    kind: Kind
    detail: str
    file: str | None = None
    line: int | None = None
    chain: tuple[str, ...] = ()  # from a theorem to the cause
    affects: tuple[str, ...] = ()  # every theorem that rests on the cause

    @property
    def explanation(self) -> str:
        """The detail, the chain and the number of theorems affected."""
        lines = [self.detail]
        if len(self.chain) > 1:
            lines.append(" → ".join(self.chain))
        if len(self.affects) > 1:
            lines.append(f"{len(self.affects):,} theorems rest on it")
        return "\n".join(lines)

    def finding(self) -> Finding:
        """The fault as a line of a report."""
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return Finding(
            self.kind, f"{place}: {self.explanation}" if place else self.explanation, False
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Theorem:
    """A theorem of the project, with every axiom under it."""

    name: str
    axioms: tuple[str, ...]
    file: str | None
    line: int | None
    private: bool


@dataclass(frozen=True, kw_only=True)
class ProofsResult(Result):
    """The audit of a Lake project. It is refuted if there is a fault."""

    project: Path
    theorems: tuple[Theorem, ...] = ()
    faults: tuple[Fault, ...] = ()
    not_audited: tuple[str, ...] = ()  # targets that were not asked for, or that do not build
    replayed: int = 0  # modules sent to the kernel on this run; the others passed unchanged before


def place_of(project: Project, constant: Constant) -> tuple[str | None, int | None]:
    """The file and line of one of the project's constants, as far as they are known."""
    source = constant.module.source
    if source is None:
        return None, None
    return project.relative(source), constant.span.name[0] if constant.span else None


def counted(number: int, noun: str) -> str:
    """Such as `1 theorem` or `1,200 theorems`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
