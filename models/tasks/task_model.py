"""A module behind a task's encoding."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.models.capture.graph import leaves
from bpverify.models.capture.modes import ThreadMode
from bpverify.models.files.copying import faithful_copy
from bpverify.models.files.loading import float_types
from bpverify.models.files.user_code import blamed_on
from bpverify.models.tasks.references import arguments
from bpverify.models.tasks.task import Task


class TaskModel(nn.Module):
    """Takes a task's reals and choices, and gives the outputs that it judges."""

    def __init__(self, module: nn.Module, task: Task) -> None:
        super().__init__()
        self._never_called = [faithful_copy(module)]  # in a list, so that it is no submodule
        self.module, self.task, self.call = module, task, task.call_for(module)
        types = float_types(module) or {torch.float32}
        self.dtype = max(types, key=lambda each: each.itemsize)

    def untouched(self) -> "TaskModel":
        """A copy as it was given, before any call could leave a mark on it."""
        twin = copy.copy(self)
        twin._modules = {"module": faithful_copy(self._never_called[0])}
        return twin

    def check_apart_from(self, original: nn.Module) -> None:
        """Refuse a copy that still runs the original's weights, as through a global name."""
        foreign = {each.untyped_storage().data_ptr() for each in original.parameters()}

        class Guard(ThreadMode):
            def __torch_dispatch__(
                self, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                dense = (t for t in leaves((args, kwargs), Tensor) if t.layout == torch.strided)
                if any(t.numel() and t.untyped_storage().data_ptr() in foreign for t in dense):
                    raise InputError(
                        "the model reaches its weights through a global name, so a checkpoint "
                        "cannot be loaded into a copy of it; load it, and verify the module"
                    )
                return func(*args, **(kwargs or {}))

        domain, generator = self.task.domain, torch.Generator().manual_seed(0)
        inputs = domain.sample_reals(2, generator), domain.sample_choices(2, generator)
        with Guard():
            self.run(*inputs)

    @property
    def precision(self) -> str:
        """The floating-point types of its weights."""
        types = sorted(float_types(self.module) or {self.dtype}, key=lambda each: each.itemsize)
        return " and ".join(str(each).removeprefix("torch.") for each in types)

    def forward(self, reals: Tensor, choices: Tensor) -> Tensor:
        """The task's `judged` outputs, for reals [batch, real input] in `dtype`."""
        output = self.call(self.module, *arguments(self.task.encode, reals, choices))
        return self.task.judged(output, choices)

    def run(self, reals: Tensor, choices: Tensor) -> Tensor:
        """[batch, judged output], for reals of any type. The user's failure is an InputError."""
        with blamed_on(f"on the inputs of task {self.task.name}, the model"):
            return self.task.decoded(self(reals.to(self.dtype, copy=True), choices.clone()))
