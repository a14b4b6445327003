"""Assertions for users' test suites. A failure carries the whole report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from bpverify.core.result import Result
from bpverify.report.terminal import to_text

if TYPE_CHECKING:
    from bpverify.checks.verify.outcome import Verification
    from bpverify.checks.verify.request import Source

Outcome = TypeVar("Outcome", bound=Result)


def assert_holds(result: Outcome) -> Outcome:
    """Fail unless a check passed. Undecided fails too."""
    __tracebackhide__ = True
    if not result:
        raise AssertionError(to_text(result))
    return result


def assert_certified(source: Source, **options: Any) -> Verification:
    """Fail unless `verify(source, **options)` certifies the model."""
    from bpverify.checks.verify.job import verify

    __tracebackhide__ = True
    return assert_holds(verify(source, **options))
