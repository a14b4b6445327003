"""The one type that carries every check's outcome."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import ClassVar

UNSERIALISED = {"json": False}
"""Field metadata for what a result offers to Python callers only."""


class Verdict(StrEnum):
    """How a check ended. Certified and proved are the ways in which a bound and a theorem hold."""

    HOLDS = "holds"
    CERTIFIED = "certified"
    PROVED = "proved"
    REFUTED = "refuted"
    UNDECIDED = "undecided"

    @property
    def exit_status(self) -> int:
        """0 when the check holds, 1 when refuted, 3 when undecided."""
        return {Verdict.REFUTED: 1, Verdict.UNDECIDED: 3}.get(self, 0)


def worst_status(statuses: Iterable[int]) -> int:
    """The exit status of several inputs: bad input, then refuted, then undecided."""
    return max(statuses, key=(0, 3, 1, 2).index, default=0)


class Pictures(Enum):
    """The sets of pictures that a report can draw for a result."""

    AUTOMATON = auto()
    BORN = auto()
    DEMO = auto()
    IMPLICIT = auto()
    PHASE = auto()
    POSTERIORS = auto()
    SWEEP = auto()
    VERIFICATION = auto()


@dataclass(frozen=True, slots=True)
class Finding:
    """One labelled statement of a report, in plain words. `ok` is None for a neutral fact."""

    label: str
    text: str
    ok: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """A check's outcome. Renderers know only this type.

    A check adds its figures and its witness as typed fields of a subclass; they become the
    fields of its JSON. `rests_on` names the Lean theorems behind the outcome.
    """

    pictures: ClassVar[Pictures | None] = None

    verdict: Verdict
    summary: str
    findings: tuple[Finding, ...] = field(default=(), metadata=UNSERIALISED, repr=False)
    rests_on: tuple[str, ...] = ()

    @property
    def heading(self) -> str:
        """The first word of a report."""
        return self.verdict.upper()

    @property
    def exit_status(self) -> int:
        """The command line's exit status for this outcome."""
        return self.verdict.exit_status

    def replay(self, arguments: Sequence[str]) -> list[str]:
        """The arguments that show this outcome again, given those of the command that gave it."""
        return [*arguments]

    def _repr_html_(self) -> str | None:
        """For notebooks."""
        return _renderers[-1](self) if _renderers else None

    def __bool__(self) -> bool:
        """True only when the check passed, so that `assert check(...)` can fail."""
        return self.exit_status == 0


_renderers: list[Callable[[Result], str]] = []


def show_in_notebooks(renderer: Callable[[Result], str]) -> Callable[[Result], str]:
    """Have results shown as this HTML. The package does so, since renderers lie above `core`."""
    _renderers.append(renderer)
    return renderer
