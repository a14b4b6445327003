"""Evidence, never proof, on whether a module's inside does BP: routing, probes, interchanges.

Each measure is also taken on a copy with random weights, which shows what comes for free.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from bpverify.checks.verify.outcome import Measure, MechanismEvidence
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.models.expressions import evaluate
from bpverify.models.files.loading import private_copy
from bpverify.models.tasks.references import Formulas
from bpverify.models.tasks.task import Mechanism
from bpverify.models.tasks.task_model import TaskModel
from bpverify.models.training.loop import fit, one_cycle, one_thread

_SAMPLES, _BATCH, _STEPS, _RATE = 2048, 64, 150, 0.1


class _AttentionTap(TorchFunctionMode):
    """Records the attention [batch, head, query, key] of stock, fused and hand-written layers."""

    def __init__(self) -> None:
        super().__init__()
        self.patterns: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is functional.multi_head_attention_forward:
            asked = kwargs | {"need_weights": True, "average_attn_weights": False}
            self.patterns.append(func(*args, **asked)[1])
        elif func is functional.scaled_dot_product_attention and len(args) >= 3:
            keys = args[1].shape[-2]
            identity = torch.eye(keys).to(args[2]).expand(*args[2].shape[:-1], keys)
            self.patterns.append(func(*args[:2], identity, *args[3:], **kwargs))
        elif getattr(func, "__name__", "") == "softmax":
            self.patterns.append(result)
        return result


def _routing(
    model: TaskModel, graph: Mapping[int, Sequence[int]], inputs: Sequence[Tensor]
) -> dict[str, float]:
    """Per head, the mean share of its attention that goes to a neighbour in the graph."""
    with _AttentionTap() as tap:
        model.run(*inputs)
    edges = torch.zeros(len(graph), len(graph))
    for token, neighbours in graph.items():
        edges[token, [*neighbours]] = 1
    return {
        f"attention {layer}, head {head}": share
        for layer, pattern in enumerate(p for p in tap.patterns if p.shape[-2:] == edges.shape)
        for head, share in enumerate(
            (pattern * edges).sum(-1).reshape(len(inputs[0]), -1, len(graph)).mean((0, 2)).tolist()
        )
    }


@contextmanager
def _patched(model: TaskModel, site: str, patch: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Pass a submodule's output [batch, feature] through `patch`."""

    def hook(module: nn.Module, inputs: object, output: object) -> object:
        return patch(output.flatten(1)).view_as(output) if isinstance(output, Tensor) else output

    with model.module.get_submodule(site).register_forward_hook(hook):
        yield


def _activations(model: TaskModel, site: str, inputs: Sequence[Tensor]) -> Tensor | None:
    """None unless the site gives one tensor a run, with the batch first and room for a probe."""
    seen: list[object] = []
    with model.module.get_submodule(site).register_forward_hook(lambda *a: seen.append(a[-1])):
        model.run(*inputs)
    if (
        len(seen) != 1
        or not isinstance(seen[0], Tensor)
        or seen[0].shape[:1] != inputs[0].shape[:1]
    ):
        return None
    return seen[0].flatten(1) if seen[0].ndim > 1 and seen[0].shape[-1] > 1 else None


def _sites(module: nn.Module) -> list[str]:
    """Each layer of a stack, or else every child. An embedding holds the inputs in any model."""
    layers = [
        f"{name}.{number}".lstrip(".")
        for name, stack in module.named_modules()
        if isinstance(stack, nn.ModuleList)
        for number in range(len(stack))
    ]
    return layers or [name for name, _ in module.named_children()]


def _explained(predicted: Tensor, wanted: Tensor, baseline: Tensor | float) -> float:
    return 1 - ((predicted - wanted).square().sum() / (wanted - baseline).square().sum()).item()


def _probe(activations: Tensor, quantity: Tensor) -> float:
    """R² of a linear probe, on the half of the samples that it was not fitted to."""
    features = functional.pad(activations.double(), (0, 1), value=1.0)
    (train, test), (known, wanted) = features.chunk(2), quantity[:, None].chunk(2)
    weights = torch.linalg.lstsq(train, known, rcond=1e-6, driver="gelsd").solution
    return _explained(test @ weights, wanted, wanted.mean())


def _interchange(
    model: TaskModel,
    site: str,
    inputs: Sequence[Tensor],
    activations: Tensor,
    effect: Tensor,
    deadline: Deadline,
) -> float:
    """The share of BP's `effect` on the outputs that swapping one learned direction gives.

    Each sample takes that direction's value from the sample before it. The direction is fitted on
    half of the samples, and scored on the others.
    """
    change, before = activations.roll(1, 0) - activations, model.run(*inputs)
    direction = (change.T @ effect.sum(1).to(change)).requires_grad_()
    direction.data /= direction.data.abs().max().clamp(min=1e-30)

    def moved(rows: Tensor) -> Tensor:
        unit = functional.normalize(direction, dim=0)
        with _patched(model, site, lambda own: own + (change[rows] @ unit)[:, None] * unit):
            return model.run(*(each[rows] for each in inputs)) - before[rows]

    def loss(done: float) -> Tensor:
        deadline.check()
        rows = (torch.arange(_BATCH) + round(done * _STEPS) * _BATCH) % (len(change) // 2)
        return (moved(rows) - effect[rows]).square().mean() / effect.square().mean()

    optimiser = torch.optim.Adam([direction], _RATE)
    fit(f"Intervening at {site}", optimiser, loss, _STEPS, one_cycle(optimiser, _STEPS))
    held_out = torch.arange(len(change) // 2 + 1, len(change))
    return _explained(moved(held_out), effect[held_out], 0.0)


def randomised(model: TaskModel) -> TaskModel:
    """Each tensor of weights shuffled, which keeps its scale and nothing else."""
    module = private_copy(model.module)
    for weights in module.parameters():
        weights.copy_(weights.flatten()[torch.randperm(weights.numel())].view_as(weights))
    return TaskModel(module, model.task)


def _measure(
    model: TaskModel, mechanism: Mechanism, inputs: Sequence[Tensor], deadline: Deadline
) -> dict[str, dict[str, float]]:
    """Scores by kind and subject, and then by place."""
    model.requires_grad_(False)
    names = [*model.task.box, *model.task.choices]
    quantities = Formulas(names, dict(enumerate(mechanism.quantities.values())))(*inputs)
    named = dict(zip(mechanism.quantities, quantities.T, strict=True))

    def outputs(values: Mapping[str, Tensor]) -> Tensor:
        formulas = (
            mechanism.outputs[index]
            for index in model.task.expected.judged or sorted(mechanism.outputs)
        )
        return torch.stack(
            [evaluate(f, {s: values[s.name] for s in f.free_symbols}) for f in formulas], 1
        )

    sites = {site: _activations(model, site, inputs) for site in _sites(model.module)}
    usable = {site: each for site, each in sites.items() if each is not None}
    scores = {"routing:neighbours": _routing(model, mechanism.graph, inputs)}
    for name, value in named.items():
        effect = outputs(named | {name: value.roll(1)}) - outputs(named)
        scores[f"probe:{name}"] = {site: _probe(each, value) for site, each in usable.items()}
        scores[f"interchange:{name}"] = {
            site: _interchange(model, site, inputs, each, effect, deadline)
            for site, each in usable.items()
        }
    return scores


@torch.no_grad()
def mechanism_evidence(model: TaskModel, seed: int, deadline: Deadline) -> MechanismEvidence | None:
    """Each measure at its best place, beside the control's best. None if time runs out."""
    task = model.task
    if task.mechanism is None:
        raise InputError(f"task {task.name} does not say what BP's mechanism is")
    with torch.random.fork_rng(devices=[]), one_thread():
        generator, domain = torch.manual_seed(seed), task.domain
        inputs = (
            domain.sample_reals(_SAMPLES, generator),
            domain.sample_choices(_SAMPLES, generator),
        )
        try:
            trained, control = (
                _measure(m, task.mechanism, inputs, deadline)
                for m in (model.untouched(), randomised(model))
            )
        except TimeoutError:
            return None
    kinds: dict[str, list[Measure]] = {"routing": [], "probe": [], "interchange": []}
    for label, places in trained.items():
        kind, _, subject = label.partition(":")
        if scores := {place: score for place, score in places.items() if math.isfinite(score)}:
            place = max(scores, key=scores.__getitem__)
            best = max(control[label].values())
            kinds[kind].append(
                Measure(subject=subject, place=place, score=scores[place], control=best)
            )
    routing, probe, interchange = map(tuple, kinds.values())
    return MechanismEvidence(routing=routing, probe=probe, interchange=interchange)
