"""What `derive` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from bpverify.bridge.expressions.tree import Node
from bpverify.checks.derive.request import Request
from bpverify.checks.derive.steps import Step
from bpverify.core.errors import InputError
from bpverify.core.result import UNSERIALISED, Result

if TYPE_CHECKING:
    from bpverify.models.bound import Bound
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
    request: Request | None = field(default=None, metadata=UNSERIALISED, repr=False)

    def bound(self, replacing: str | None = None) -> Bound:
        """The proved inequalities as a check of a torch function.

        That function stands for the one that `replacing` names, or else for the left-hand side,
        or for the middle of a chain of three.
        """
        from bpverify.models.bound import Bound

        request = self._proved_request()
        if all(goal.op == "=" for goal in request.goals):
            raise InputError("this is no inequality: use expectation()")
        return Bound(request.goals, request.domain.assumptions, self.real, replacing)

    @overload
    def expectation(self, unknown: str) -> Expectation: ...
    @overload
    def expectation(self, unknown: None = None) -> Any: ...
    def expectation(self, unknown: str | None = None) -> Expectation | Bound:
        """The right-hand side, simplified form or solution, as a torch function.

        For an inequality it is `bound()`, which has `assert_matches` too.
        """
        from bpverify.models.expectation import Expectation

        if self._proved_request() and not self.derived:
            return self.bound()
        if unknown is None and len(self.derived) == 1:
            unknown = next(iter(self.derived))
        if unknown not in self.derived:
            raise InputError(f"name one of: {', '.join(self.derived)}")
        return Expectation(self.derived[unknown], self.real)

    def _proved_request(self) -> Request:
        if not self or not self.request:
            raise InputError(f"only a proved result is an expectation, and this is {self.verdict}")
        if self.request.has_lists:
            raise InputError(
                "a torch function takes no list: derive it with the members written out"
            )
        return self.request


@dataclass(frozen=True, kw_only=True)
class Derivations(Result):
    """The outcomes for several statements, in order. The verdict is the worst of them."""

    results: tuple[Derivation, ...]
    lean: str | None = field(default=None, metadata=UNSERIALISED, repr=False)
