"""What `verify` and an engine say to each other. `engines.py` lists them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from bpverify.bridge.specification import Specification
from bpverify.checks.bounds.branch_and_bound import Goal
from bpverify.checks.verify.outcome import Certificate, Observed
from bpverify.core.cluster import Cluster
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.core.result import Finding
from bpverify.models.gather_update.layer import TASK, GatherUpdate
from bpverify.models.tasks.task_model import TaskModel


@dataclass(frozen=True, slots=True)
class Subject:
    """A model on its task. `source` names the weights that were taken from a file."""

    model: TaskModel
    source: str | None = None
    layer: GatherUpdate | None = None  # its weights, if they read as a gather-update layer
    unlike_layer: str | None = None  # why the model might not compute what `layer` does
    mapped: bool = False  # `layer` was read through the user's names for its parts
    hint: str | None = None  # the submodule that the user says gives the messages


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """How to examine a subject. `passed_over` says why earlier engines did not fit it."""

    goal: Goal
    specification: Specification
    seed: int
    device: torch.device
    cluster: Cluster | None
    mechanism: bool
    passed_over: str | None = None


@dataclass(frozen=True, kw_only=True)
class Evidence(Observed):
    """What an engine found. `obstacle` is a clause on why there is no bound, or no lower one."""

    upper: float | None = None
    obstacle: str | None = None
    findings: tuple[Finding, ...] = ()
    rests_on: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Claim:
    """What a certificate says, whether its file is still to be written, and how Lean settles it."""

    tolerance: float | None  # None if the file is about other weights
    new: bool
    settle: Callable[[Deadline], Certificate]
    theorem: str


class Engine(ABC):
    """One way to cover every input."""

    @abstractmethod
    def misfit(self, subject: Subject) -> str | None:
        """None if it can take the subject, or else why not: nothing, if it is another kind."""

    @abstractmethod
    def examine(self, subject: Subject, settings: Settings) -> Evidence:
        """Bracket the worst error."""

    def fingerprint(self, subject: Subject) -> str | None:
        """A hash of all that the evidence depends on. None if that includes unseen code."""
        return None

    def claim(self, subject: Subject, path: Path, tolerance: float | None) -> Claim:
        """The certificate to write with this `tolerance`, or else the one to check."""
        raise InputError(
            f"Lean certificates are for the {TASK} layer itself and the trained looped "
            "transformer, and no other module"
        )
