"""Turns what a user names (weights, a model, a task) into the thing that `verify` examines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from torch import Tensor, nn
from torch.nn.utils import prune

from bpverify.bridge.specification import Specification, shipped_specification
from bpverify.checks.verify.engine import Subject
from bpverify.core.errors import InputError, concerning
from bpverify.core.files import StrPath
from bpverify.models.encoder.module import ENCODERS
from bpverify.models.files.checkpoints import read_tensors, recorded_model
from bpverify.models.files.folders import names_architecture
from bpverify.models.files.hugging_face import load_causal
from bpverify.models.files.loading import Model, load_weights, make_module, private_copy
from bpverify.models.files.selection import select_weights
from bpverify.models.files.stored import as_stored
from bpverify.models.files.user_code import blamed_on, load_object
from bpverify.models.gather_update.layer import SHAPES, TASK, GatherUpdate
from bpverify.models.gather_update.parts import as_gather_update
from bpverify.models.gather_update.tampering import tampering, unpruned
from bpverify.models.message_passing.posteriors import Looped, on_network, stored_block
from bpverify.models.tasks.builtin import gather_update, two_variable, update_belief
from bpverify.models.tasks.task import Task
from bpverify.models.tasks.task_model import TaskModel

Source = StrPath | nn.Module | Mapping[str, Tensor]
Ranges = Mapping[str, float | tuple[float, float]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What stays the same for every checkpoint. With no task, the weights say which it is."""

    task: Task | None = None
    module: nn.Module | None = None  # the architecture, whatever its weights
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    parts: Mapping[str, str] | None = None
    key: str | None = None
    specification: Specification = field(default_factory=shipped_specification)

    def subject(self, source: Source) -> Subject:
        """A private copy of the source's weights, in the function to hold to the reference."""
        if isinstance(source, nn.Module):
            if self.module is not None:
                raise InputError("a live module is its own model; give a checkpoint, or no model")
            if self.task is None and self.parts is None:
                return self._as_layer(source, self.key)
            return self._of(private_copy(source))
        if isinstance(source, Mapping):
            return self._stored(as_stored(source), None)
        with concerning(source):
            if self.module is not None or not names_architecture(Path(source)):
                return self._stored(read_tensors(source), recorded_model(source))
        return replace(self._of(load_causal(source)), source="the folder's model")

    def _stored(self, tensors: Mapping[str, Tensor], recorded: str | None) -> Subject:
        if self.module is not None:
            selection = load_weights(module := private_copy(self.module), tensors, self.key)
            subject = self._of(module)
            subject.model.check_apart_from(self.module)
        elif recorded is not None and recorded in ENCODERS:
            selection = load_weights(module := make_module(recorded).eval(), tensors, self.key)
            subject = replace(self, task=self.task or two_variable())._of(module)
        elif looped := stored_block(tensors, recorded, self.key):
            subject, selection = self._of(looped[0]), looped[1]
        elif self.task is not None:
            raise InputError(f"task {self.task.name} needs the architecture: --model FILE.py:NAME")
        else:
            selection = select_weights(tensors, SHAPES, self.key)
            subject = self._with_layer(GatherUpdate.from_tensors(selection.weights))
        return replace(subject, source=str(selection))

    def _of(self, module: nn.Module) -> Subject:
        if self.task is not None:
            model = TaskModel(on_network(module, self.task), self.task.within(self.ranges))
            return Subject(model, hint=(self.parts or {}).get("message"))
        if self.parts is None:
            return self._as_layer(module, None)
        reason = "its weights were read through a map, which says nothing of its forward"
        subject = self._with_layer(as_gather_update(module, self.parts), module)
        return replace(subject, unlike_layer=reason, mapped=True)

    def _as_layer(self, module: nn.Module, key: str | None) -> Subject:
        if isinstance(module, Looped):
            raise InputError("a looped transformer needs a network's file as its --task")
        if isinstance(module, GatherUpdate) and prune.is_pruned(module):
            module = unpruned(module)
        try:
            weights = select_weights(_layer_weights(module), SHAPES, key).weights
        except InputError as error:
            advice = "for another architecture, give its --task, or its --part names"
            raise InputError(f"{error}; {advice}") from error
        layer = GatherUpdate.from_tensors(weights)
        if (cause := tampering(module)) is None:
            return self._with_layer(layer)
        reason = f"the module's forward could differ from the task's, as {cause}"
        return replace(self._with_layer(layer, private_copy(module)), unlike_layer=reason)

    def _with_layer(self, layer: GatherUpdate, module: nn.Module | None = None) -> Subject:
        if self.ranges:
            raise InputError(
                f"the ranges of {TASK} are the proven ones; --range needs another task"
            )
        task = gather_update(layer.tokens, self.specification)
        return Subject(TaskModel(layer if module is None else module, task), layer=layer)


def resolve(
    *,
    task: str | StrPath | Task | None = None,
    model: Model | None = None,
    length: int | None = None,
    rounds: int | None = None,
    observe: Sequence[str] | None = None,
    query: Sequence[str] | None = None,
    ranges: Ranges | None = None,
    parts: Mapping[str, str] | None = None,
    key: str | None = None,
    specification: Specification | None = None,
) -> Request:
    """Run the user's task and model files, once. The options are `verify`'s."""
    specification = specification or shipped_specification()
    if task is None and isinstance(model, str) and model in ENCODERS:
        task = two_variable()
    is_file = task is not None and not isinstance(task, Task) and _is_data(str(task))
    is_process = is_file and str(task).lower().removesuffix(".gz").endswith(".json")
    if is_process != (length is not None):
        raise InputError("a process's JSON file as the --task, and a --length, go together")
    if (observe or query or rounds is not None) and (is_process or not is_file):
        raise InputError("--rounds, --observe and --query need a network's file as the --task")
    found: Task | None
    if length is not None:
        from bpverify.models.tasks.sequences import sequence_task  # readers are slow to import

        found = sequence_task(task, length, specification=specification)
    elif is_file:
        from bpverify.models.tasks.networks import network_task

        found = network_task(task, rounds=rounds, observed=observe or None, query=query or None)
    else:
        found = task if task is None or isinstance(task, Task) else _named(str(task), specification)
    if parts and found is not None and parts.keys() != {"message"}:
        raise InputError(f"--part names the parts of a {TASK} layer, or else only `message`")
    spans = {
        name: (v, v) if isinstance(v, int | float) else v for name, v in (ranges or {}).items()
    }
    return Request(
        task=found,
        module=None if model is None else make_module(model),
        ranges=spans,
        parts=parts or None,
        key=key,
        specification=specification,
    )


def _layer_weights(module: nn.Module) -> Mapping[str, object]:
    """Those that our layer runs with may be computed from others, as under weight norm."""
    with blamed_on("reading the module's weights"):
        if isinstance(module, GatherUpdate) and tampering(module):
            return {name: attrgetter(name)(module).detach() for name in SHAPES}
        return module.state_dict()


def _is_data(name: str) -> bool:
    return Path(name).suffix not in ("", ".py") and not _is_code(name)


def _is_code(name: str) -> bool:
    return ":" in name and name.rpartition(":")[2].isidentifier()


def _named(name: str, specification: Specification) -> Task | None:
    built_in = {TASK: None} | {t.name: t for t in (two_variable(), update_belief(specification))}
    if name in built_in:
        return built_in[name]
    if _is_code(name):
        return load_object(name, Task)
    raise InputError(
        f"unknown task {name!r}; give {', '.join(built_in)}, FILE.py:NAME, "
        "or the file of a network or a process"
    )
