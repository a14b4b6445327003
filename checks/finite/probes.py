"""Evidence, never proof, that a token model's layers hold BP's belief state in linear form.

A probe is fitted on some inputs, scored on all others, and its worst miss is taken over all.
An input's half is decided by a hash of it, so no input is in both.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bpverify.checks.bounds.search import Search
from bpverify.checks.finite.causality import NotCausalError
from bpverify.checks.finite.planning import OnChoices, plan_for
from bpverify.checks.finite.walks import Batch, Walk
from bpverify.checks.modules.mechanism import randomised
from bpverify.checks.verify.engine import Settings
from bpverify.checks.verify.outcome import BeliefProbe, Geometry, MechanismEvidence
from bpverify.core.deadline import Deadline
from bpverify.core.errors import InputError
from bpverify.core.progress import stage
from bpverify.models.capture.graph import leaves
from bpverify.models.tasks.logits import LogitTask
from bpverify.models.tasks.sequences import SequenceTask
from bpverify.models.tasks.task_model import TaskModel

_FITTED_POSITIONS, _DRAWN = 20_000, 6000
_WIDEST = 4096


def _layers(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """The blocks of each outermost stack, and the recurrent layers."""
    for name, child in module.named_children():
        if name == "parametrizations":  # they compute weights, such as weight norm's
            continue
        alike = len({type(each) for each in child.children()}) == 1
        if isinstance(child, nn.ModuleList) or (isinstance(child, nn.Sequential) and alike):
            yield from (f"{prefix}{name}.{inner}" for inner, _ in child.named_children())
        elif isinstance(child, nn.RNNBase):
            yield prefix + name
        else:
            yield from _layers(child, f"{prefix}{name}.")


class _Activations(nn.Module):
    """Maps choices to the layers' outputs, side by side: [row, position, feature]."""

    def __init__(self, model: TaskModel, example: Tensor) -> None:
        super().__init__()
        self.inner, self.by_position = OnChoices(model), isinstance(model.task, SequenceTask)
        names = [*_layers(model.module)] or [name for name, _ in model.module.named_children()]
        self.places = names
        self.widths = {name: each.shape[-1] for name, each in self._tapped(example).items()}
        self.places = [name for name, width in self.widths.items() if 1 < width <= _WIDEST]
        if not self.places:
            raise InputError("--mechanism finds no layer whose output has a row for each input")

    def forward(self, choices: Tensor) -> Tensor:
        tapped = self._tapped(choices)
        return torch.cat([tapped[name].float() for name in self.places], -1)

    def split(self, features: Tensor) -> Sequence[Tensor]:
        parts: Sequence[Tensor] = features.double().split([self.widths[p] for p in self.places], -1)
        return parts

    def _tapped(self, choices: Tensor) -> dict[str, Tensor]:
        seen: dict[str, Tensor] = {}
        rows, positions = choices.shape

        def keep(name: str, output: Any) -> None:
            found = next(leaves(output, Tensor), None)
            if found is None or not found.is_floating_point() or found.ndim < 2:
                return
            if found.shape[0] != rows and found.shape[1] == rows:
                found = found.transpose(0, 1)
            if found.shape[0] == rows and (not self.by_position or found.shape[1] == positions):
                seen[name] = found.reshape(rows, positions if self.by_position else 1, -1).clone()

        with ExitStack() as hooks:
            for name in self.places:
                layer = self.inner.model.module.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(lambda *a, n=name: keep(n, a[-1])))
            self.inner(choices)
        return seen


def _held_out(choices: Tensor, by_position: bool) -> Tensor:
    """[row, position]: a coin for each prefix. Integers wrap around, which mixes the bits."""
    keys = torch.randint(2**62, (choices.shape[1],), generator=torch.Generator().manual_seed(0))
    mixed = ((choices.cpu() + 1) * keys).cumsum(1)
    coins = ((mixed ^ (mixed >> 31)) * 0x2545F4914F6CDD1D >> 40) % 2 == 1
    return coins if by_position else coins[:, -1:]


@dataclass
class _Probes:
    """One probe for each layer of one model, and its misses so far."""

    activations: _Activations
    task: LogitTask
    maps: Sequence[Tensor] = ()

    def __post_init__(self) -> None:
        self.worst = torch.zeros(len(self.activations.places), dtype=torch.float64)
        self.missed, self.moments = torch.zeros_like(self.worst), torch.zeros(3, 1).double()

    def fit(self, batches: Sequence[Tensor], deadline: Deadline) -> None:
        """Least squares, through its normal equations."""
        sums: list[Any] = [0] * len(self.worst)
        for choices in batches:
            deadline.check()
            fitted = ~_held_out(choices, self.activations.by_position)
            beliefs = self.task.beliefs(choices)[fitted]
            for k, part in enumerate(self.activations.split(self.activations(choices)[fitted])):
                features = functional.pad(part, (0, 1), value=1.0).nan_to_num(0, 0, 0)
                sums[k] += features.T @ torch.cat([features, beliefs], 1)
        self.maps = [
            torch.linalg.pinv(each[:, : len(each)], rtol=1e-11, hermitian=True)
            @ each[:, len(each) :]
            for each in sums
        ]

    def decode(self, features: Tensor) -> Tensor:
        """[layer, row, position, state]."""
        parts = zip(self.activations.split(features.cpu()), self.maps, strict=True)
        return torch.stack([part @ weights[:-1] + weights[-1] for part, weights in parts])

    def score(self, batch: Batch) -> None:
        tested = _held_out(batch.choices, self.activations.by_position)
        if batch.belief is None:
            beliefs = self.task.beliefs(batch.choices)
        else:
            beliefs, tested = batch.belief.exp()[:, None].cpu(), tested[:, -1:]
        misses = (self.decode(batch.outputs[0]) - beliefs).nan_to_num(math.inf)
        weights = (batch.log_weight.cpu().exp()[:, None] * tested)[..., None]
        self.worst = self.worst.maximum(misses.abs().amax((1, 2, 3)))
        self.missed += (weights * misses.square()).sum((1, 2, 3))
        self.moments = self.moments + torch.stack([weights * beliefs**k for k in range(3)]).sum(
            (1, 2)
        )

    @property
    def r2(self) -> Tensor:
        """On the held-out inputs, each weighted by its probability."""
        weight, first, second = self.moments
        spread: Tensor = (second - first.square() / weight).sum()
        return 1 - self.missed / spread


def probe_beliefs(search: Search, settings: Settings, everywhere: bool) -> MechanismEvidence | None:
    """On every input if `everywhere`, or else on samples. None if time runs out."""
    model, task, domain = search.model, search.model.task, search.domain
    assert isinstance(task, LogitTask)
    count = _FITTED_POSITIONS // (len(domain.choices) if isinstance(task, SequenceTask) else 2) + 2
    generator = torch.Generator().manual_seed(settings.seed)  # whatever the search has drawn
    fitting, fresh = (domain.sample_choices(count, generator) for _ in range(2))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        control = randomised(model)
    example = fresh[: 2 + (len(domain.choices) == 2)]
    found = []
    try:
        for each in (model, control):
            probes = _Probes(_Activations(each, example), task)
            with stage("Probing for the belief state"):
                probes.fit(fitting.split(search.batch), settings.goal.deadline)
                found.append(_scored(probes, search, settings, None if everywhere else fresh))
    except TimeoutError:
        return None
    trained, shuffled = found
    places, best = trained.activations.places, int(trained.r2.nan_to_num(-math.inf).argmax())
    shown = fresh[: _DRAWN // (len(domain.choices) if isinstance(task, SequenceTask) else 1) + 1]
    decoded = [
        trained.decode(trained.activations(part))[best] for part in shown.split(search.batch)
    ]
    figures = torch.stack([trained.r2, trained.worst, shuffled.r2, shuffled.worst], 1).tolist()
    return MechanismEvidence(
        beliefs=tuple(
            BeliefProbe(place=place, r2=r2, worst=worst, control_r2=other, control_worst=missed)
            for place, (r2, worst, other, missed) in zip(places, figures, strict=True)
        ),
        on_every_input=everywhere,
        geometry=Geometry(
            place=places[best],
            states=task.forward.process.states
            if isinstance(task, SequenceTask)
            else [*map(str, task.outputs)],
            true=task.beliefs(shown).flatten(0, 1).tolist(),
            decoded=torch.cat(decoded).flatten(0, 1).tolist(),
        ),
    )


def _scored(probes: _Probes, search: Search, settings: Settings, samples: Tensor | None) -> _Probes:
    deadline = settings.goal.deadline

    def over(batches: Iterator[Batch]) -> _Probes:
        fresh = _Probes(probes.activations, probes.task, probes.maps)
        for batch in batches:
            deadline.check()
            fresh.score(batch)
        return fresh

    def through(walk: Walk) -> _Probes:
        return over(batch for shard in walk.shards() for batch in walk.batches(shard))

    if samples is not None:
        parts = samples.split(search.batch)
        return over(Batch(p, torch.zeros(len(p)).double(), [probes.activations(p)]) for p in parts)
    plan = plan_for(probes.activations, search.domain, deadline)
    try:
        return through(plan.shared(settings.device, twice=False))
    except NotCausalError:
        return through(plan.whole(settings.device, search.batch, twice=False))
