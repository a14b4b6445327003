"""The time by which work must stop."""

import math
import time
from dataclasses import dataclass
from typing import Self


class DeadlineError(TimeoutError):
    """Our own time limit has passed, which is no fault of the code that was running."""


@dataclass(frozen=True, slots=True)
class Deadline:
    """On the wall clock, so that a cluster's workers can read it too."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float) -> Self:
        """So long from now."""
        return cls(time.time() + seconds)

    @property
    def left(self) -> float:
        """The seconds that remain, or 0."""
        return max(self.at - time.time(), 0.0)

    @property
    def passed(self) -> bool:
        """Whether time has run out."""
        return time.time() >= self.at

    def check(self) -> None:
        """Raise TimeoutError if time has run out."""
        if self.passed:
            raise DeadlineError
