"""Runs a model on one given input, such as a counterexample."""

from collections.abc import Mapping
from typing import Any

import torch

from bpverify.bridge.specification import Specification
from bpverify.checks.gather_update.check import Subject
from bpverify.checks.verify.outcome import Evidence, WeightMatch, WorstCase
from bpverify.core.errors import InputError
from bpverify.models.files.loading import Posed
from bpverify.models.gather_update.layer import GatherUpdateTask, read_inputs


@torch.no_grad()
def replay(
    subject: Subject | Posed, at: Mapping[str, Any], specification: Specification
) -> Evidence:
    """The error at `at`, which holds the `inputs` of a worst case and lies in the domain."""
    if isinstance(subject, Posed):
        task, dtype = subject.task, subject.dtype
        reals, choices = task.locate(at)
        output, expected = subject.run(reals, choices)[0], task.expected(reals, choices)[0]
        worst = WorstCase.among(at, output, expected, [*task.reference])
    else:
        layer, dtype = GatherUpdateTask(subject.layer.tokens, specification), subject.layer.dtype
        beliefs, pointers = (each[None] for each in read_inputs(at, layer.tokens))
        if not torch.equal(beliefs, beliefs.clamp(*layer.belief_range)):
            raise InputError(f"the beliefs must lie in {[*layer.belief_range]}")
        output = subject.run(beliefs.to(dtype), pointers)[0]
        worst = WorstCase.among(at, output, layer.reference(beliefs, pointers)[0])
    return Evidence(
        worst_case=worst,
        upper=None,
        obstacle="only one input was tried",
        weights=WeightMatch(),
        dtype=dtype,
        domain="the domain",
        rests_on=(),
    )
