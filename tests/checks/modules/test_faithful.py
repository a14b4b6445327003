"""What is certified is the module as it really runs: in any batch, mode and precision."""

import random
import runpy
import threading
import time

import numpy as np
import pytest
import sympy
import torch
from torch import nn
from torch.nn import functional

import bpverify
from bpverify.checks.bounds.search import CONTRADICTED
from bpverify.checks.modules import bound
from bpverify.checks.verify.explanation import rounded_up
from bpverify.models.capture.capture import capture
from bpverify.models.capture.graph import CaptureError
from bpverify.models.files.checkpoints import write_checkpoint
from tests.campaign.idioms import CONDITIONS, STEPS, STOCK, Parts
from tests.modules import Function, HandWritten, Pool, pooled

POOL = {"task": "update-belief", "time_limit": 5}


def captured(module, *shape):
    return capture(module.eval(), lambda rows: [torch.rand(rows, *shape)])


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_everyday_idioms_are_captured_unless_the_fast_path_differs(name):
    module = Function(lambda h: STEPS[name](h, module.parts))
    module.parts = Parts([name])
    if name in STOCK and name.startswith("stock,"):
        with pytest.raises(CaptureError, match=r"fast path|nested|depend on"):
            captured(module, 3, 4)
    else:
        assert captured(module, 3, 4).single.output.shape == (1, 3, 4)


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_branch_that_one_run_does_not_show_is_refused(name):
    with pytest.raises(CaptureError):
        captured(Function(lambda x: CONDITIONS[name][0](x[:, 0] * x[:, 1], 1.0)), 2)


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * (self.calls < 10**9)


class Remembering(nn.Module):
    last = torch.zeros(())

    def forward(self, x):
        y, self.last = x + 0 * self.last, x[0, 0]
        return y


def unseen(x):
    """As TorchScript or an extension is."""
    with torch._C.DisableTorchFunction():
        return x * (2 if x.shape[0] > 1000 else 1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Counting, "own state"),
        (Remembering, "earlier call"),
        (lambda: nn.BatchNorm1d(2, track_running_stats=False, affine=False), "."),
        (lambda: Function(lambda x: x * (random.random() < 2)), "random"),
        (lambda: Function(lambda x: x * (np.random.rand() < 2)), "random"),
        (lambda: Function(lambda x: functional.dropout(x, 1e-9)), "random"),
        (lambda: Function(lambda x: x * (max(x.tolist()[0]) < 2)), "depend on the numbers"),
        (lambda: Function(lambda x: x * torch.tensor([x[0, 0], x[0, 1]]).lt(2)), "depend on"),
        (lambda: Function(lambda x: x[x.sum(1) < 9]), "depend on the numbers"),
        (lambda: Function(lambda x: x.roll(7 * 11 * 13, 0)), "aten.roll mixes"),
        (lambda: Function(lambda x: x.T.reshape(x.shape)), "aten.reshape"),
        (lambda: Function(lambda x: x @ x.T @ x), "aten.matmul mixes"),
        (lambda: Function(lambda x: x / len(x)), "as a number"),
        (lambda: Function(lambda x: x * torch.full((1,), x.shape[0])), "as a number"),
        (lambda: Function(lambda x: torch.cat(x.split(4096))), "aten.slice"),
        (lambda: Function(lambda x: x.as_strided(x.shape, (2, 1))), "as a number"),
        (lambda: Function(unseen), "not plain Python"),
    ],
)
def test_other_ways_to_depend_on_more_than_a_row_are_refused(make, cause):
    with pytest.raises(CaptureError, match=cause):
        captured(make(), 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda m: pooled(m.view(len(m), -1)),
        lambda m: pooled(m)[:, None].squeeze(),
        lambda m: pooled(m) if len(m) > 0 and m.shape[0] == m.size(0) else m,
        lambda m: pooled(m.relu_()),
        lambda m: torch.einsum("bi,i->b", m.logit(), torch.ones(2)).sigmoid(),
        lambda m: pooled(torch.empty(m.shape).copy_(m)),
    ],
)
def test_harmless_uses_of_the_batch_are_certified(function):
    assert bpverify.verify(Function(function), **POOL).verdict == "certified"


def test_a_callable_reference_is_bounded_in_float64():
    weights = torch.tensor([1.0, 1.0])  # float32, as users write them

    def task(reference):
        return bpverify.Task(
            name="pool", box=dict.fromkeys("ab", (0.05, 0.95)), reference=reference
        )

    exact = task(lambda m: (m.logit() @ (weights / 3) * 3).sigmoid())
    assert bpverify.verify(Pool(1.0), task=exact, tolerance=1e-4).verdict == "certified"
    assert bpverify.verify(Pool(1.0, spike=0.05), task=exact).verdict == "refuted"
    spiked = Pool(1.0, spike=0.05).eval()
    assert bpverify.verify(Pool(1.0), task=task(spiked)).verdict == "refuted"
    opaque = bpverify.verify(
        Pool(), task=task(lambda m: pooled(m).cumprod(0) * 0 + pooled(m)), time_limit=1
    )
    assert "the reference" in opaque.summary


def test_too_many_inputs_for_bounds_are_searched():
    task = bpverify.Task(
        name="mean", box={f"x{k}": (0, 1) for k in range(40)}, reference=lambda x: x.mean(1)
    )
    result = bpverify.verify(Function(lambda x: x.mean(1) + 0.005 * x[:, 0]), task=task)
    assert (result.verdict, result.method) == ("undecided", "searched")
    assert "40 real inputs" in result.summary
    assert result.mean_error.interval[0] < 0.0025 < result.mean_error.interval[1]


def test_a_curvature_that_float32_cannot_hold_is_counted():
    def bent(v):
        bend = (v[:, 0] * 1e24).sqrt() * 1e-12 - (0.5 + 0.5 * v[:, 0])
        return 1e3 * (-bend - 0.001).relu() * (1 - (v[:, 1] - 0.625).abs() * 1e6).relu()

    task = bpverify.Task(
        name="zero", box={"x": (0.9, 1.1), "t": (0, 1)}, reference={0: sympy.Integer(0)}
    )
    assert bent(torch.tensor([[0.9, 0.625]])) > 0.1
    assert bpverify.verify(Function(bent), task=task, time_limit=5).verdict != "certified"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_precision_module_is_judged_as_it_runs(tmp_path, dtype):
    write_checkpoint(Pool(1.0), tmp_path / "pool.pt")
    options = POOL | {"model": lambda: Pool(1.0).to(dtype), "time_limit": 1}
    assert bpverify.verify(tmp_path / "pool.pt", tolerance=1e-4, **options).verdict == "refuted"
    loose = bpverify.verify(tmp_path / "pool.pt", tolerance=0.1, **options)
    assert (loose.verdict, f"torch.{loose.precision}") == ("undecided", str(dtype))


@pytest.mark.parametrize(
    "fault",
    [lambda m: 1e-3 * (len(m) == 1), lambda m: 1e-3 * (len(m) > 100)],
    ids=["alone", "in batches only"],
)
def test_any_run_that_contradicts_a_bound_withdraws_it(monkeypatch, fault):
    """A bounder with a fault of its own: it is given the right model, whatever is verified."""
    from bpverify.checks.modules import engine
    from bpverify.models.tasks.task_model import TaskModel

    def of_another(model, *options):
        return bound.build_bounder(TaskModel(Function(pooled), model.task), *options)

    monkeypatch.setattr(engine, "build_bounder", of_another)
    monkeypatch.setattr(engine, "_leaves_enclosure", lambda *arguments: False)
    result = bpverify.verify(
        Function(lambda m: pooled(m) + fault(m)), tolerance=1.1e-3, tighten=1.01, **POOL
    )
    assert (result.verdict, result.error.upper) == ("undecided", None)
    assert CONTRADICTED in result.summary


def test_a_printed_bound_never_looks_larger_than_its_tolerance():
    assert rounded_up(0.0016512, 0.001652) == "0.001652"
    assert rounded_up(0.0016512, 0.01) == rounded_up(0.0016512, 0.001) == "0.00166"
    result = bpverify.verify(Pool(1.02), tighten=1.25, **POOL)
    bound, limit = result.summary.split("at most ")[1].split(" on every input (tolerance ")
    assert result.error.upper <= float(bound) <= float(limit[:-2])
    assert f"at most {bound} " in result.findings[0].text


def test_every_stage_stops_at_the_time_limit(monkeypatch):
    """On a clock that each reading advances, so that the machine's speed plays no part."""
    readings = iter(range(10**9))
    monkeypatch.setattr(time, "time", lambda: next(readings) / 100)
    layer = bpverify.construct(64).module
    for source, task in ((layer, None), (HandWritten(), "two-variable")):
        start = next(readings)
        result = bpverify.verify(source, task=task, tolerance=0.99, time_limit=0.2)
        assert result.verdict == "undecided"
        assert next(readings) - start < 100 * 2.2


def test_two_threads_may_verify_at_once():
    before = torch.get_num_threads(), len, torch.backends.mha.get_fastpath_enabled()
    verdicts = {}

    def work(spike):
        verdicts[spike] = [bpverify.verify(Pool(spike=spike), **POOL).verdict for _ in range(2)]

    threads = [threading.Thread(target=work, args=(spike,)) for spike in (0.0, 0.05)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert verdicts == {0.0: ["certified"] * 2, 0.05: ["refuted"] * 2}
    assert before == (torch.get_num_threads(), len, torch.backends.mha.get_fastpath_enabled())


@pytest.mark.parametrize(
    "name", ["Exact", "DropoutAlias", "DataWrite", "ClipsWholeBatch", "LargeBatches", "Half"]
)
def test_the_shared_modules(shared, tmp_path, name):
    file = shared / "faults" / "modules.py"
    write_checkpoint(runpy.run_path(file)[name](), tmp_path / "saved.pt")
    result = bpverify.verify(tmp_path / "saved.pt", model=f"{file}:{name}", tolerance=0.004, **POOL)
    verdicts = {"Exact": "certified", "ClipsWholeBatch": "undecided", "LargeBatches": "undecided"}
    assert result.verdict == verdicts.get(name, "refuted")


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_shared_tasks(shared):
    made = runpy.run_path(shared / "faults" / "tasks.py")
    for module, task, at in (made["underflow"](), *map(made["padding"], range(3))):
        assert bpverify.verify(module, task=task, at=at).verdict == "refuted"
        assert bpverify.verify(module, task=task, time_limit=2).verdict != "certified"


class Closed(nn.Module):
    """Reaches its layers through a closure, a hook and a view, as well as by name."""

    def __init__(self, route, gain=1.0):
        super().__init__()
        self.pool, self.drop, self.seen = nn.Linear(2, 1, bias=False), nn.Dropout(0.5), {}
        nn.init.constant_(self.pool.weight, gain)
        pool, view = self.pool, self.pool.weight.data.T
        self.drop.register_forward_hook(lambda _, args, output: self.seen.update(x=output))
        self.view = view
        self.call = {
            "closure": lambda x: pool(self.drop(x)),
            "default": lambda x, layer=pool: layer(x),
            "hook": lambda x: (self.drop(x), self.pool(self.seen["x"]))[1],
            "view": lambda x: x @ self.view,
        }[route]

    def forward(self, beliefs):
        self.last = self.call(beliefs.logit())
        return self.last.sigmoid()


@pytest.mark.parametrize("route", ["closure", "default", "hook", "view"])
def test_a_checkpoints_weights_are_the_ones_that_run(route):
    (live := Closed(route))(torch.rand(3, 2))  # it now keeps a tensor that has a gradient
    assert bpverify.verify(live, **POOL).verdict == "certified"
    assert live.drop.training
    for stored, initial, verdict in ((2.0, 1.0, "refuted"), (1.0, 2.0, "certified")):
        weights = Closed(route, stored).state_dict()
        assert bpverify.verify(weights, model=Closed(route, initial), **POOL).verdict == verdict


def test_weights_that_are_reached_through_a_global_name_are_refused(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\nnet = torch.nn.Linear(2, 1)\n"
        "net.register_forward_hook(lambda m, x, y: x[0] @ net.weight.T)"
    )
    with pytest.raises(bpverify.InputError, match="global name"):
        bpverify.verify(nn.Linear(2, 1).state_dict(), model=f"{tmp_path / 'net.py'}:net", **POOL)


def test_pruned_and_normalised_weights_are_taken_as_they_are():
    from torch.nn.utils import parametrizations, prune

    for change in (lambda m: prune.identity(m, "weight"), parametrizations.weight_norm):
        change((model := Closed("closure")).pool)
        assert bpverify.verify(model, tolerance=0.9, **POOL).verdict != "refuted"


@pytest.mark.parametrize("keep", [lambda x: x.mean(0, keepdim=True), lambda x: x.mean().item()])
def test_state_that_a_first_call_takes_from_its_input_is_seen(keep):
    class Lazy(nn.Module):
        first = None

        def forward(self, beliefs):
            self.first = keep(beliefs) if self.first is None else self.first
            return pooled(beliefs + 1e-6 * self.first)

    assert bpverify.verify(Lazy(), **POOL | {"time_limit": 1}).verdict == "undecided"
