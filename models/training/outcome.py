"""The outcome of a command that makes a model."""

from dataclasses import dataclass, field
from pathlib import Path

from torch import nn

from bpverify.core.result import UNSERIALISED, Result, Verdict


@dataclass(frozen=True, kw_only=True)
class NewModel(Result):
    """A new model, and the file that it was written to, if any. Nothing is verified yet."""

    verdict: Verdict = Verdict.HOLDS
    module: nn.Module = field(metadata=UNSERIALISED, repr=False)
    path: Path | None

    @property
    def heading(self) -> str:
        """Making a model settles nothing about it."""
        return "DONE"
