"""A module behind a task's encoding."""

import torch
from torch import Tensor, nn

from bpverify.models.files.loading import float_types
from bpverify.models.files.user_code import blamed_on
from bpverify.models.tasks.references import arguments
from bpverify.models.tasks.task import Task


class TaskModel(nn.Module):
    """Takes a task's reals and choices, and gives the outputs that it judges."""

    def __init__(self, module: nn.Module, task: Task) -> None:
        super().__init__()
        self.module, self.task, self.call = module, task, task.call_for(module)
        types = float_types(module) or {torch.float32}
        self.dtype = max(types, key=lambda each: each.itemsize)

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
