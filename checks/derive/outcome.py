"""What `derive` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bpverify.bridge.expressions.tree import Node
from bpverify.checks.derive.steps import Step
from bpverify.core.errors import InputError
from bpverify.core.result import UNSERIALISED, Result

if TYPE_CHECKING:
    from bpverify.models.expectation import Expectation


@dataclass(frozen=True, kw_only=True)
class Derivation(Result):
    """The outcome for one statement.

    `lean` is the file that Lean was given. `undefined` is the part that has no value at
    `counterexample`. A `solution` is equivalent to the equations wherever `provided` holds.
    """

    statement: str
    steps: tuple[Step, ...] = ()
    counterexample: dict[str, float] | None = None
    undefined: str | None = None
    simplified: str | None = None
    solution: dict[str, str] | None = None
    provided: tuple[str, ...] = ()
    lean: str | None = field(default=None, repr=False)
    derived: dict[str, Node] = field(default_factory=dict, metadata=UNSERIALISED, repr=False)
    real: frozenset[str] = field(default=frozenset(), metadata=UNSERIALISED, repr=False)

    def expectation(self, unknown: str | None = None) -> Expectation:
        """The right-hand side, simplified form or solution, as a torch function."""
        from bpverify.models.expectation import Expectation

        if not self:
            raise InputError(f"only a proved result is an expectation, and this is {self.verdict}")
        if unknown is None and len(self.derived) == 1:
            unknown = next(iter(self.derived))
        if unknown not in self.derived:
            raise InputError(f"name one of: {', '.join(self.derived)}")
        return Expectation(self.derived[unknown], self.real)


@dataclass(frozen=True, kw_only=True)
class Derivations(Result):
    """The outcomes for several statements, in order. The verdict is the worst of them."""

    results: tuple[Derivation, ...]
    lean: str | None = field(default=None, metadata=UNSERIALISED, repr=False)
