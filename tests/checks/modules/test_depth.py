"""Symbols and errors traced back keep bounds close through many layers, and never too close."""

import runpy

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import bpverify
from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.modules import arithmetic, sharing
from bpverify.checks.modules.bound import build_bounder
from bpverify.checks.modules.extremes import largest_size
from bpverify.checks.modules.forms import Basis, Form, degrees
from bpverify.checks.modules.symbols import Symbols
from bpverify.models.tasks.task_model import TaskModel
from tests.conftest import ROOT
from tests.modules import Function, pooled

CPU = torch.device("cpu")
SEQUENCES = ROOT.parent / "shared" / "sequences"


def noisy(seed, parts, rank, owners=((0,), (1,))):
    """[2, 6], with symbols and slack of mixed sizes."""
    torch.manual_seed(seed)
    basis = Basis(1, 1, torch.float32, CPU, traced=True)
    rows = torch.randn(parts * rank, 1, 2, 6) * 10 ** (3 * torch.rand(parts * rank, 1, 2, 1))
    terms = torch.cat([torch.zeros(basis.polynomial, 1, 2, 6), rows])
    symbols = Symbols(next(basis.numbers), parts, rank, np.array(owners))
    return Form(basis, terms, torch.rand(1, 2, 6), (symbols,))


def support(x, directions):
    """The most [row, direction] that each row can reach along each direction."""
    reach = x.slack[0].double() @ directions.abs()
    for symbols, terms in zip(x.symbols, x.grouped()[1:], strict=True):
        along = (terms[:, 0].double() @ directions).unflatten(0, (symbols.parts, symbols.rank))
        reach = reach + along.norm(dim=1).sum(0)
    return reach


@given(st.integers(0, 9999), st.integers(1, 9), st.integers(1, 7), st.booleans())
def test_an_ellipsoid_holds_the_symbols_that_it_replaces(seed, parts, rank, slack):
    x, directions = noisy(seed, parts, rank), torch.randn(6, 500, dtype=torch.float64)
    before, after = support(x, directions), support(sharing.compressed(x, slack=slack), directions)
    assert (before <= after).all()
    assert (after / before).median() < 2


def test_rows_with_their_own_copies_of_a_symbol_do_not_cancel():
    for owners, cancels in (([[0], [0]], True), ([[0], [1]], False)):
        x = noisy(0, 3, 2, owners)
        x.terms[:, :, 1], x.slack[:] = -x.terms[:, :, 0], 0
        total = arithmetic.total(x, (-2,)).radius
        assert (total < 1e-3 * x.radius.sum(1)).all() == cancels
        assert cancels or (total >= 0.999 * x.radius.sum(1)).all()


def test_an_error_that_takes_two_paths_cancels_when_it_is_traced_back():
    x = noisy(0, 1, 1).without_symbols()
    x.origin  # noqa: B018
    y = arithmetic.add(arithmetic.affine(x, 3.0), arithmetic.affine(x, -2.0))
    torch.testing.assert_close(y.slack, 5 * x.slack, rtol=1e-4, atol=0)
    torch.testing.assert_close(y.tightened().slack, x.slack, rtol=1e-4, atol=0)
    assert (y.tightened().slack >= x.slack).all()


@given(st.integers(0, 9999), st.integers(1, 4))
def test_no_point_of_a_polynomial_passes_its_largest_size(seed, inputs):
    torch.manual_seed(seed)
    basis = Basis(inputs, 8, torch.float32, CPU)
    x = Form(basis, torch.randn(basis.polynomial, 8), torch.zeros(8))
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 7).double()] * inputs).view(-1, 1, inputs)
    orders = torch.tensor(degrees(inputs, basis.order))
    values = torch.special.chebyshev_polynomial_t(grid, orders).prod(-1) @ x.terms.double()
    assert (values.abs().amax(0) <= largest_size(x)).all()


def test_a_probability_gets_no_bound_above_one():
    torch.manual_seed(0)
    layers = [each for _ in range(6) for each in (nn.Linear(32, 32), nn.LayerNorm(32), nn.ReLU())]
    deep = nn.Sequential(nn.Linear(2, 32), *layers, nn.Linear(32, 3), nn.Softmax(-1))
    task = bpverify.Task(
        name="wide",
        box={"x": (-50, 50), "y": (-50, 50)},
        reference=lambda x: x[:, [0, 1, 1]].sigmoid(),
    )
    low, high = task.domain.ranges()
    whole = Boxes(low[None], high[None], torch.zeros(1).long())
    assert 0.5 < build_bounder(TaskModel(deep.eval(), task), CPU)(whole)[0] <= 1


def test_rounding_is_named_as_the_obstacle_at_once():
    module = Function(lambda m: pooled(m) + 1e3 * (m - m).sum(1))
    result = bpverify.verify(module, task="update-belief", tolerance=1e-5, time_limit=20)
    assert result.verdict == "undecided"
    assert "rounding" in result.summary
    assert "float64" in result.summary
    assert 0 < len(result.history) <= 6  # turns


@pytest.mark.skipif(not SEQUENCES.exists(), reason="the shared checkpoints are absent")
@torch.no_grad()
def test_a_model_of_four_layers_has_a_close_bound_at_single_inputs():
    net = runpy.run_path(str(SEQUENCES / "decoder.py"))["Net"]()
    net.load_state_dict(torch.load(SEQUENCES / "adamw_1000000.pt", map_location="cpu"))
    task = bpverify.Task(
        name="ten tokens",
        box={"unused": (0, 1)},
        choices={f"t{k}": range(3) for k in range(10)},
        encode=lambda reals, tokens: tokens,
        reference=dict.fromkeys(range(30), sympy.S.Half),
    )
    model = TaskModel(nn.Sequential(net, nn.Softmax(-1)).eval(), task)
    bounder, point = build_bounder(model, CPU), torch.zeros(1, 1).double()
    for tokens in torch.randint(3, (3, 10), generator=torch.Generator().manual_seed(0)):
        lo, hi = bounder.outputs_at(point, tokens)
        output = model.run(point, tokens[None])
        assert ((lo <= output) & (output <= hi) & (hi - lo < 0.01)).all()


def test_a_compiled_network_is_certified_until_its_tables_move():
    builder = bpverify.NetworkBuilder().prior("a", 0.3).prior("b", 0.6).or_gate("c", ["a", "b"])
    task, module = bpverify.network_task(builder, ["c"]), bpverify.compile_network(builder)
    assert bpverify.verify(module, task=task, ranges={"c": (0.3, 0.7)}).verdict == "certified"
    module.tables.data[0] *= 1.2
    assert bpverify.verify(module, task=task).verdict == "refuted"
