"""A plan gives what the run that it was made from would, on any other boxes."""

from functools import partial

import pytest
import torch

from bpverify.checks.modules.forms import Basis
from bpverify.checks.modules.plan import CudaGraph, ImpureError, Plan, planned
from tests.checks.modules.test_rules import (
    BOXES,
    INPUTS,
    MODELS,
    NONE,
    OPERATIONS,
    Applied,
    Whole,
    captured,
)

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def ends(program, lo, hi):
    basis = Basis(INPUTS, BOXES, torch.float32, DEVICE, traced=True)
    return program.run(basis.variables(lo, hi), NONE[0].to(DEVICE)).tightened().range()


@pytest.mark.parametrize("name", [*OPERATIONS, *MODELS])
@torch.no_grad()
def test_every_rule_can_be_replayed(name):
    torch.manual_seed(0)
    module = Whole(MODELS[name]()) if name in MODELS else Applied(OPERATIONS[name])
    run = partial(ends, captured(module))
    first, other = torch.randn(2, BOXES, INPUTS, dtype=torch.float64).to(DEVICE)
    replay = Plan(run, [first, first + 3])
    if DEVICE.type == "cuda":
        replay = CudaGraph(replay, [first, first + 3])
    for width in (0.0, 0.01):
        for replayed, fresh in zip(
            replay(other, other + width), run(other, other + width), strict=True
        ):
            torch.testing.assert_close(replayed, fresh, equal_nan=True)


@torch.no_grad()
def test_a_linear_model_can_be_replayed():
    run = partial(ends, captured(Whole(torch.nn.Identity())))
    first, other = torch.randn(2, BOXES, INPUTS, dtype=torch.float64).to(DEVICE)
    torch.testing.assert_close(Plan(run, [first, first + 3])(other, other), run(other, other))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [x if x.sum() > 0 else -x],
        lambda x: [x * float(x.numpy().max())],
        lambda x: [torch.zeros(3).add_(x)],
    ],
    ids=["a branch", "a number", "a write to a constant"],
)
def test_a_run_that_a_plan_would_misstate_is_refused(function):
    with pytest.raises(ImpureError):
        Plan(function, [torch.ones(3)])
    other = -torch.arange(3.0)
    assert torch.equal(planned(function, [torch.ones(3)])[0](other)[0], function(other)[0])
