"""Looks for the input on which a gather-update layer is worst.

Candidates climb on the layer's tables, one coordinate at a time. Only a run of the model itself
counts as an error, so whatever is reported replays.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from bpverify.bridge.specification import Specification
from bpverify.checks.bounds.branch_and_bound import Boxes, Goal
from bpverify.checks.bounds.search import Search
from bpverify.checks.bounds.worst_case import ErrorSlice, output_errors
from bpverify.checks.gather_update.attention import owners
from bpverify.checks.gather_update.tables import Tables, by_group
from bpverify.checks.verify.engine import Subject
from bpverify.models.gather_update.layer import GatherUpdateTask

_CLIMBERS = 16
_BELIEF_STEPS = (-1.0, -0.3, -0.1, -0.03, -0.01, -0.003, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_ACTIVATIONS = 2**22


@dataclass(frozen=True, slots=True)
class _Candidates:
    """Inputs, each with the one token whose output is looked at."""

    beliefs: Tensor  # [..., n]
    pointers: Tensor  # [..., n, 2]
    query: Tensor  # [...]

    def __getitem__(self, index: Tensor | tuple[Tensor, Tensor]) -> "_Candidates":
        return _Candidates(self.beliefs[index], self.pointers[index], self.query[index])

    def named(self) -> Tensor:
        """The positions [..., 3] of the query and its targets."""
        own = self.query[..., None]
        return torch.cat([own, self.pointers.take_along_dim(own[..., None], -2)[..., 0, :]], -1)


@dataclass(kw_only=True)
class LayerSearch(Search):
    """The common search, with candidates that the tables propose."""

    tables: Tables
    task: GatherUpdateTask
    width: int
    _tried: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, subject: Subject, goal: Goal, specification: Specification, seed: int) -> Self:
        """For a subject that has a layer."""
        assert subject.layer is not None
        return cls(
            model=subject.model,
            goal=goal,
            seed=seed,
            tables=Tables.of(subject.layer),
            task=GatherUpdateTask(subject.layer.tokens, specification),
            width=len(subject.layer.embed["belief"]),
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.batch = max(_ACTIVATIONS // (self.task.tokens * max(self.task.tokens, self.width)), 1)

    def at_random(self, count: int) -> float:
        """Try about `count` random outputs of the model, then climb from the worst."""
        n = self.task.tokens
        beliefs, pointers = self.task.sample(count // n + 1, self.generator, on_ends=0.7)
        with suppress(TimeoutError):
            errors, query = self.errors(beliefs, pointers.flatten(1)).max(1)
            best = errors.argsort(descending=True)[:_CLIMBERS]
            self._climb_tables(_Candidates(beliefs, pointers, query)[best])
        return self.worst.error

    def from_states(self, boxes: Boxes) -> float:
        """Climb from each query state among `boxes` that has not been tried yet."""
        fresh = {c: k for k, c in enumerate(boxes.case.tolist()) if c not in self._tried}
        if fresh:
            self._tried.update(fresh)
            starts = self._starts(boxes[torch.tensor(list(fresh.values()))])
            with suppress(TimeoutError):
                self.errors(starts.beliefs, starts.pointers.flatten(1))  # tables do not round
                best = self._errors(starts).argsort(descending=True)[:_CLIMBERS]
                self._climb_tables(starts[best])
        return self.worst.error

    def error_slice(self) -> ErrorSlice:
        """The worst token's error as the beliefs that it points to vary."""
        inputs, token = self.worst.inputs, self.worst.token
        pointers = torch.tensor(inputs["pointers"])
        axes = {
            j: (f"belief of token {j}", *self.task.belief_range) for j in inputs["pointers"][token]
        }

        def errors(beliefs: Tensor) -> Tensor:
            query = torch.full((len(beliefs),), token)
            return self._errors(_Candidates(beliefs, pointers.expand(len(beliefs), -1, -1), query))

        return ErrorSlice.through(self.tables.bias.new_tensor(inputs["beliefs"]), axes, errors)

    def _starts(self, boxes: Boxes) -> _Candidates:
        """For each head and target, make that target score least and every other key most."""
        tables, (low, high) = self.tables, self.task.belief_range
        states = tables.states(boxes.case)
        centre = boxes.centres().lo.clamp(low, high)
        rows = by_group(tables.score[tables.feature_numbers(states)].sum(1) + tables.score[0] / 2)
        least, most = rows[:, :, 1:].argmin(-1), rows[:, :, 1:].argmax(-1)
        each, n = torch.arange(len(boxes), device=states.device), tables.tokens
        targets = centre.gather(1, owners(states).T)
        beliefs, pointers = [], []
        for head, victim, rest in itertools.product(range(2), (1, 2), (low, high)):
            wiring = most[:, head, None].repeat(1, n, 1)
            wiring[each, states[:, victim]] = least[:, head]
            wiring[each, states[:, 0]] = states[:, 1:]
            corners = [[low, high], [high, low], [low + high - rest] * 2]
            for values in (
                targets,
                *centre.new_tensor(corners)[:, None].expand(-1, len(boxes), -1),
            ):
                beliefs.append(
                    centre.new_full((len(boxes), n), rest).scatter(1, states[:, 1:], values)
                )
                pointers.append(wiring)
        return _Candidates(
            torch.cat(beliefs), torch.cat(pointers), states[:, 0].repeat(len(beliefs))
        )

    def _climb_tables(self, candidates: _Candidates) -> None:
        """Move the named tokens, and the rest as one; then each token of the best candidate."""
        tokens = torch.arange(self.task.tokens, device=candidates.query.device)
        with suppress(TimeoutError):  # what has been reached is still worth a run
            for _ in range(2):
                for group in (3, 1, 2, 0):
                    named = candidates.named()[..., None] == tokens
                    moved = named[:, group] if group < 3 else ~named.any(1)
                    candidates = self._move(candidates, moved)
            errors = self._errors(candidates)
            if errors.max() > 0.9 * self.worst.error:
                candidates = candidates[errors.argmax()[None]]
                for token in (*tokens, *candidates.named()[0]):
                    candidates = self._move(candidates, (tokens == token)[None])
        best = candidates[self._errors(candidates).argmax()[None]]
        self.consider(best.beliefs, best.pointers.flatten(1))
        self.errors(candidates.beliefs, candidates.pointers.flatten(1))

    def _move(self, start: _Candidates, moved: Tensor) -> _Candidates:
        """Give the tokens in `moved` [candidate, n] their best pointers, then their best belief."""
        n, (low, high) = self.task.tokens, self.task.belief_range
        moved = moved[:, None]
        options = torch.arange(n, device=moved.device)[:, None, None]
        for side in torch.eye(2, dtype=torch.bool, device=moved.device):
            pointers = options.where(moved[..., None] & side, start.pointers[:, None])
            start = self._best(start, start.beliefs[:, None].expand(-1, n, -1), pointers)
        steps = start.beliefs.new_tensor((0.0, *_BELIEF_STEPS))[:, None]
        beliefs = (start.beliefs[:, None] + steps * moved).clamp(low, high)
        return self._best(start, beliefs, start.pointers[:, None].expand(-1, len(steps), -1, -1))

    def _best(self, start: _Candidates, beliefs: Tensor, pointers: Tensor) -> _Candidates:
        self.goal.deadline.check()
        options = _Candidates(beliefs, pointers, start.query[:, None].expand(beliefs.shape[:2]))
        best = self._errors(options).argmax(1)
        return options[torch.arange(len(best), device=best.device), best]

    def _errors(self, inputs: _Candidates) -> Tensor:
        """The error [...] of the layer's real-number function, at the query alone."""
        tables, n = self.tables, self.task.tokens
        named = inputs.named()
        own, first, second = inputs.beliefs.gather(-1, named).unbind(-1)
        own_features = tables.feature_numbers(named)
        row = sum(tables.score[each] for each in own_features.unbind(-1))
        row = row + own[..., None, None] * tables.score[0]
        to_first, to_second = (inputs.pointers + 1 + n * named.new_tensor([1, 2])).unbind(-1)
        scores = row[..., 1 : n + 1] + row[..., :1] * inputs.beliefs[..., None, :]
        for key_features in (to_first, to_second):
            scores += row.gather(-1, key_features[..., None, :].expand_as(scores))
        attention = scores.softmax(-1)
        mixture = torch.zeros_like(row)  # the average of the keys' features
        mixture[..., 0] = (attention * inputs.beliefs[..., None, :]).sum(-1)
        mixture[..., 1 : n + 1] = attention
        for key_features in (to_first, to_second):
            mixture.scatter_add_(-1, key_features[..., None, :].expand_as(scores), attention)
        slots = mixture.flatten(-2) @ tables.value.flatten(1).T + tables.read_bias
        slots += tables.direct.T[own_features].sum(-2) + own[..., None] * tables.direct[:, 0]
        clamp = float(self.task.specification.constants["clamp"])
        output = (slots.logit(clamp) @ tables.weight + tables.bias).sigmoid()
        return output_errors(output, self.task.pool(first, second))
