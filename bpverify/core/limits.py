"""Refusal of inputs past a stated size. Each limit stands beside the code that it protects."""

from dataclasses import dataclass

from bpverify.core.errors import InputError


@dataclass(frozen=True, slots=True)
class Limit:
    """The largest supported number of `unit`, such as `Limit(256, "tokens")`."""

    most: int
    unit: str

    def check(self, size: int, subject: str) -> None:
        """Refuse `subject` if it has more than the limit."""
        if size > self.most:
            raise InputError(f"{subject} has {size:,} {self.unit}; the limit is {self.most:,}")
