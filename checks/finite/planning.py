"""Chooses how to run a model on every input, from what its graph proves."""

from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from bpverify.checks.finite.causality import NotCausalError
from bpverify.checks.finite.stepping import Stepper
from bpverify.checks.finite.walks import Run, SharedPrefixes, Walk, WholeInputs
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.models.capture.capture import Captured, capture
from bpverify.models.capture.graph import CaptureError, InconstantError
from bpverify.models.capture.modes import GRADIENT_MODES
from bpverify.models.files.user_code import blamed_on
from bpverify.models.tasks.domain import Domain
from bpverify.models.tasks.sequences import Sequences
from bpverify.models.tasks.task_model import TaskModel


class OnChoices(nn.Module):
    """A model whose task has no real input."""

    def __init__(self, model: TaskModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, choices: Tensor) -> Tensor:
        """The judged outputs."""
        reals = choices.new_zeros((choices.shape[0], 0), dtype=self.model.dtype)
        outputs: Tensor = self.model(reals, choices)
        return outputs


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A module from choices to outputs, and what is known of it."""

    module: nn.Module
    domain: Domain
    deadline: Deadline
    captured: Captured | None = None
    uncaptured: CaptureError | None = None
    modes: tuple[str, ...] = ()  # beside no_grad, those in which it may compute something else

    @property
    def inconstant(self) -> bool:
        """Whether it depends on more than its input, so that no runs can vouch for it."""
        return isinstance(self.uncaptured, InconstantError)

    def shared(self, device: torch.device, *, twice: bool = True) -> Walk:
        """Raises NotCausalError. `twice` adds a run in float64."""
        if self.captured is None or not isinstance(self.domain, Sequences):
            raise NotCausalError("it has no graph over sequences")
        if (length := len(self.domain.choices)) == 1:
            raise NotCausalError("there is only one position")
        kinds = (False, True)[: 1 + twice]
        steppers = [Stepper(self.captured, length, device, in_float64) for in_float64 in kinds]
        return SharedPrefixes(steppers=steppers, domain=self.domain, deadline=self.deadline)

    def whole(
        self, device: torch.device, batch: int, *, alone: bool = False, twice: bool = True
    ) -> Walk:
        """`alone` adds a run of each input in a batch of one, and `twice` the others."""
        others = [*map(Run, self.modes), *[Run(alone=True)] * alone, Run(in_float64=True)]
        runs = [Run(), *others * twice]
        return WholeInputs(
            module=self.module,
            domain=self.domain,
            runs=runs,
            batch=batch,
            device=device,
            deadline=self.deadline,
        )


def plan_for(module: nn.Module, domain: Domain, deadline: Deadline) -> Plan:
    """Raises TimeoutError."""
    generator = torch.Generator().manual_seed(0)

    def sample(rows: int) -> list[Tensor]:
        return [domain.made_possible(domain.any_choices(rows, generator), generator)]

    plan = Plan(module=module, domain=domain, deadline=deadline)
    try:
        return replace(plan, captured=capture(module, sample, (), deadline))
    except CaptureError as error:
        return replace(plan, uncaptured=error, modes=_other_modes(module, *sample(2)))


def _other_modes(module: nn.Module, choices: Tensor) -> tuple[str, ...]:
    """Those in which it runs at all."""
    working = []
    for name, mode in [*GRADIENT_MODES.items()][1:]:
        with suppress(InputError), blamed_on("the model"), mode():
            module(choices.clone())
            working.append(name)
    return tuple(working)
