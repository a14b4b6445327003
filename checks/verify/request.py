"""Turns what a user names (weights, a model, a task) into the thing that `verify` examines."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from bpverify.bridge.specification import Specification
from bpverify.checks.gather_update.check import Subject
from bpverify.core.errors import InputError, concerning
from bpverify.core.files import StrPath
from bpverify.models.encoder.module import ENCODERS
from bpverify.models.files.checkpoints import read_tensors, recorded_model
from bpverify.models.files.loading import Model, Posed, load_weights, make_module, private_copy
from bpverify.models.files.selection import select_weights
from bpverify.models.files.user_code import load_object
from bpverify.models.gather_update.layer import SHAPES, TASK, GatherUpdate
from bpverify.models.gather_update.parts import as_gather_update
from bpverify.models.gather_update.tampering import forward_doubt
from bpverify.models.tasks.task import Task, two_variable, update_belief

Source = StrPath | nn.Module | Mapping[str, Tensor]
Ranges = Mapping[str, float | tuple[float, float]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What stays the same for every checkpoint. A task of None is gather-update."""

    task: Task | None = None
    module: nn.Module | None = None  # the architecture, whatever its weights
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    parts: Mapping[str, str] | None = None
    key: str | None = None

    def subject(self, source: Source) -> Subject | Posed:
        """A private copy of the source's weights, in the function to hold to the reference."""
        subject = self._whole(source)
        if isinstance(subject, Posed):
            return Posed(subject.module, subject.task.within(self.ranges))
        if self.ranges:
            raise InputError(
                f"the ranges of {TASK} are the proven ones; --range needs another task"
            )
        return subject

    def _whole(self, source: Source) -> Subject | Posed:
        if isinstance(source, nn.Module):
            if self.module is not None:
                raise InputError("a live module is its own model; give a checkpoint, or no model")
            return self._live(source, self.key)
        if isinstance(source, Mapping):
            return self._stored(source, None)
        with concerning(source):
            return self._stored(read_tensors(source), recorded_model(source))

    def _stored(self, tensors: Mapping[str, Tensor], recorded: str | None) -> Subject | Posed:
        if self.module is not None:
            load_weights(module := private_copy(self.module), tensors, self.key)
            return self._live(module)
        if recorded is not None and recorded in ENCODERS:
            load_weights(module := make_module(recorded), tensors, self.key)
            return Posed(module, self.task or two_variable())
        if self.task is not None:
            raise InputError(f"task {self.task.name} needs the architecture: --model FILE.py:NAME")
        layer = GatherUpdate.from_tensors(select_weights(tensors, SHAPES, self.key).weights)
        return Subject(layer, layer)

    def _live(self, module: nn.Module, key: str | None = None) -> Subject | Posed:
        if self.task is not None:
            return Posed(private_copy(module), self.task)
        if self.parts is not None:
            module = private_copy(module)
            reason = "its weights were read through a map, which says nothing of its forward"
            return Subject(as_gather_update(module, self.parts), module, reason)
        try:
            weights = select_weights(module.state_dict(), SHAPES, key).weights
        except InputError as error:
            advice = "for another architecture, give its --task, or its --part names"
            raise InputError(f"{error}; {advice}") from error
        layer = GatherUpdate.from_tensors(weights)
        if doubt := forward_doubt(module):
            doubt = f"the module's forward could differ from the task's, as {doubt}"
            return Subject(layer, private_copy(module), doubt)
        return Subject(layer, layer)


def resolve(
    task: str | Task | None,
    model: Model | None,
    ranges: Ranges | None,
    parts: Mapping[str, str] | None,
    key: str | None,
    specification: Specification,
) -> Request:
    """Run the user's task and model files, once."""
    if task is None and isinstance(model, str) and model in ENCODERS:
        task = two_variable()
    found = task if task is None or isinstance(task, Task) else _named_task(task, specification)
    if parts and found is not None:
        raise InputError(f"--part maps a module onto the layer of {TASK}, and suits no other task")
    spans = {
        name: (v, v) if isinstance(v, int | float) else v for name, v in (ranges or {}).items()
    }
    module = None if model is None else make_module(model)
    return Request(task=found, module=module, ranges=spans, parts=parts or None, key=key)


def _named_task(name: str, specification: Specification) -> Task | None:
    built_in = {TASK: None} | {t.name: t for t in (two_variable(), update_belief(specification))}
    if name in built_in:
        return built_in[name]
    if name.rpartition(":")[2].isidentifier() and ":" in name:
        return load_object(name, Task)
    if Path(name).is_file() and Path(name).suffix != ".py":
        from bpverify.models.networks.task import network_task  # its readers are slow to import

        return network_task(name)
    choices = ", ".join(built_in)
    raise InputError(f"unknown task {name!r}; give {choices}, FILE.py:NAME or a network's file")
