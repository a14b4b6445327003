import json
import multiprocessing
import os
import threading

import pytest
import sympy
import torch
from torch import nn

import bpverify
from bpverify.checks.bounds import workers
from bpverify.checks.modules import bound, functions, rules
from bpverify.models.files.checkpoints import write_checkpoint
from tests import modules
from tests.modules import Function, Pool, StockLayer, pooled

POOL = {"task": "update-belief"}
POOL_FILE = ("--task", "update-belief", "--model", f"{modules.__file__}:Pool")


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """The folder of interrupted runs."""
    monkeypatch.setenv("BPVERIFY_CACHE", str(tmp_path))
    return tmp_path / "runs"


def saved(folder, module, name="model.safetensors"):
    write_checkpoint(module, folder / name)
    return folder / name


class TestVerdicts:
    def test_tightening_brackets_the_worst_error_of_a_dense_grid(self):
        module, axis = Pool(1.02), torch.linspace(0.05, 0.95, 500, dtype=torch.float64)
        result = bpverify.verify(module, tighten=1.1, **POOL)
        assert module.training, "the user's module stays as it was"
        grid = torch.cartesian_prod(axis, axis)
        worst = (module.eval().double()(grid) - pooled(grid)).abs().max().item()
        assert result.verdict == "certified"
        assert 0.999 * worst <= result.error.lower
        assert worst <= result.error.upper <= 1.1 * result.error.lower
        assert result.weights.match is None

    def test_a_spike_that_sampling_misses_is_found_and_placed(self):
        module = Pool(spike=0.05).eval()
        result = bpverify.verify(module, **POOL)
        assert result.verdict == "refuted"
        beliefs = torch.tensor([result.counterexample.inputs["beliefs"]])
        assert module(beliefs).item() == result.counterexample.output
        (low, high), _ = result.region.box.values()
        assert 0.3137 - 5e-5 < low <= high < 0.3137 + 5e-5
        assert result.region.share == 0

    def test_a_range_can_leave_the_spike_out(self, cli, tmp_path):
        path = saved(tmp_path, Pool(spike=0.05))
        first = next(iter(bpverify.verify(Pool(2), **POOL).region.box))
        assert cli("verify", path, *POOL_FILE, "--range", f"{first}=0.5").returncode == 0
        assert cli("verify", path, *POOL_FILE, "--range", "beliefs=0.3:0.8").returncode == 1

    def test_a_model_that_only_float32_breaks_is_not_certified(self):
        lossy = Function(lambda m: (pooled(m) + 1e6) - 1e6)
        assert bpverify.verify(lossy, time_limit=2, **POOL).verdict == "refuted"

    def test_discrete_inputs_are_all_covered(self):
        x, k = sympy.symbols("x k")
        table = nn.Embedding(5, 1)
        table.weight.data[:, 0] = torch.arange(5.0)
        module = Function(lambda reals, choices: reals.exp() * table(choices)[:, 0])
        task = bpverify.Task(
            name="scaled",
            box={"x": (-1, 1)},
            choices={"k": range(5)},
            encode=lambda reals, choices: (reals, choices),
            reference={0: k * sympy.exp(x)},
        )
        module.table = table
        assert bpverify.verify(module, task=task).verdict == "certified"
        assert bpverify.verify(module, task=task, ranges={"x": 0.5}).verdict == "certified"
        table.weight.data[3] += 0.01
        assert bpverify.verify(module, task=task).counterexample.inputs["k"] == 3

    def test_a_choice_joined_to_the_reals_keeps_its_value(self):
        def spiked(reals, choices):
            x, k = torch.cat([reals, choices], 1).T
            return x + (k - 0.5).relu() * (1 - 1e7 * (x - 0.1234).abs()).relu()

        task = bpverify.Task(
            name="joined",
            box={"x": (0, 0.4)},
            choices={"k": range(2)},
            encode=lambda reals, choices: (reals, choices),
            reference={0: sympy.Symbol("x")},
        )
        assert bpverify.verify(Function(spiked), task=task, time_limit=5).verdict == "refuted"

    def test_a_task_may_have_no_real_input(self):
        table = nn.Embedding(3, 1)
        table.weight.data[:, 0] = torch.tensor([0.0, 1, 4])
        task = bpverify.Task(
            name="squares",
            box={},
            choices={"k": range(3)},
            encode=lambda reals, choices: choices,
            reference={0: sympy.Symbol("k") ** 2},
        )
        assert bpverify.verify(nn.Sequential(table, nn.ReLU()), task=task).verdict == "certified"

    def test_a_networks_file_is_a_task(self, tmp_path):
        path = tmp_path / "coin.bif"
        path.write_text(
            "network n {}\nvariable c { type discrete [2] {a, b}; }\n"
            "probability (c) { table 0.2, 0.8; }"
        )
        for prior, verdict in (([0.2, 0.8], "certified"), ([0.3, 0.7], "refuted")):
            model = Function(lambda e, p=prior: (e * e.new_tensor(p)).log().softmax(-1))
            assert bpverify.verify(model, task=str(path)).verdict == verdict

    def test_the_shared_encoder(self, cli, shared):
        folder = shared / "checkpoints"
        known = json.loads((folder / "stock_encoder.worst.json").read_text())["error"]
        command = ("verify", folder / "stock_encoder.safetensors", "--task", "two-variable")
        command += ("--model", f"{folder / 'stock_encoder.py'}:Net", "--json")
        refuted = cli(*command, "--tolerance", 0.0407).json
        assert refuted["error"]["lower"] == pytest.approx(known, rel=1e-3)
        assert len(refuted["counterexample"]["inputs"]["table"]) == 4
        corner = cli(*command, "--tolerance", 0.0566, "--range", "table=0.05:0.13").json
        assert corner["verdict"] == "certified"
        assert corner["error"]["upper"] >= known


class TestWhatCannotBeBounded:
    @pytest.mark.parametrize(
        ("function", "cause"),
        [
            (lambda m: pooled(m) + 0 * m.floor().cumprod(1)[:, 0], "aten.cumprod, aten.floor"),
            (lambda m: pooled(m) if m.max() < 2 else m, "depend on the numbers"),
            (lambda m: pooled(m) + 1e-4 * torch.rand(len(m)), "aten.rand"),
            (lambda m: pooled(m.half()).float(), "float16"),
            (lambda m: pooled(m) * torch.tensor(0.6 + 0.8j).abs(), "complex"),
            (lambda m: pooled(m) + 0 * m.logit(0.7)[:, 0], "aten.logit"),
            (lambda m: pooled(m.view(m.dtype)), "aten.view"),
            (lambda m: pooled(m) * m[0, 0].softmax(0), "aten.select"),
            (lambda m: pooled(m) + 1e-3 * torch.is_grad_enabled(), "under enable_grad"),
            (lambda m: pooled(m) + 1e-3 * (m - m.mean(0))[:, 0], "aten.mean mixes the rows"),
        ],
    )
    def test_it_is_undecided_with_the_cause(self, function, cause):
        result = bpverify.verify(Function(function), time_limit=0.5, **POOL)
        assert (result.verdict, result.error.upper) == ("undecided", None)
        assert cause in result.summary

    def test_complex_weights_keep_their_imaginary_parts(self):
        class Scaled(nn.Module):
            def __init__(self):
                super().__init__()
                self.gain = nn.Parameter(torch.tensor([1 + 1j]))

            def forward(self, beliefs):
                return pooled(beliefs) * self.gain.abs()

        assert bpverify.verify(Scaled().state_dict(), model=Scaled, **POOL).verdict == "refuted"

    def test_it_is_still_searched(self):
        assert bpverify.verify(Function(lambda m: pooled(m).round()), **POOL).verdict == "refuted"

    def test_a_users_rule_makes_it_certifiable(self, monkeypatch):
        module = Function(lambda m: pooled(m) + 1e-3 * m[:, 0].expm1())
        assert "aten.expm1" in bpverify.verify(module, time_limit=0.5, **POOL).summary
        monkeypatch.setitem(rules.RULES, "aten.expm1", None)  # so that it is removed afterwards
        bpverify.bound_rule(torch.ops.aten.expm1)(lambda x: rules.add(functions.exp(x), -1.0))
        assert bpverify.verify(module, **POOL).verdict == "certified"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--task", "update-belief"), "needs the architecture"),
        (("--task", "nothing"), "unknown task"),
        ((*POOL_FILE[:3], "absent.py:Net"), "no such file"),
        ((*POOL_FILE[:3], modules.__file__), "FILE.py:NAME"),
        ((*POOL_FILE[:3], f"{modules.__file__}:Absent"), "does not define Absent"),
        ((*POOL_FILE[:3], f"{modules.__file__}:Block"), "raised TypeError"),
        ((*POOL_FILE[:3], f"{modules.__file__}:HandWritten"), "is missing"),
        (("--task", "two-variable", *POOL_FILE[2:]), "raised RuntimeError"),
        (("--task", f"{modules.__file__}:Pool", *POOL_FILE[2:]), "not a Task"),
        ((*POOL_FILE, "--range", "other=1"), "no input 'other'"),
        ((*POOL_FILE, "--range", "beliefs=0.9:0.1"), "empty"),
        ((*POOL_FILE, "--range", "beliefs=a"), "LOW:HIGH"),
        ((*POOL_FILE, "--range", "beliefs=0:1"), "undefined at"),
        ((*POOL_FILE, "--tighten", "1"), "above 1"),
        ((*POOL_FILE, "--device", "tpu"), "unknown device"),
        ((*POOL_FILE, "--cluster", "0"), "at least one worker"),
        ((*POOL_FILE, "--mechanism"), "does not say"),
        ((*POOL_FILE, "--certificate", "c.lean"), "no other module"),
    ],
)
def test_bad_input_gets_one_line(cli, tmp_path, arguments, message):
    run = cli("verify", saved(tmp_path, Pool()), *arguments)
    assert run.returncode == 2
    assert message in run.stderr.splitlines()[-1]


class TestOwnLayer:
    def test_multihead_attention_is_matched_and_certified(self):
        result = bpverify.verify(StockLayer(), parts=StockLayer.PARTS)
        assert (result.verdict, result.weights.match) == ("certified", True)

    def test_a_wrong_part_is_named(self):
        layer = StockLayer(5)
        layer.pool.weight.data[0, 0] = 1.2
        result = bpverify.verify(layer, parts=StockLayer.PARTS)
        weights = result.weights
        assert result.verdict == "refuted"
        assert (weights.routing.match, weights.transport.match) == (True, True)
        assert weights.ffn.weight == pytest.approx((1.2, 1))

    @pytest.mark.parametrize(("tokens", "verdict"), [(2, "certified"), (5, "undecided")])
    def test_a_module_that_does_a_little_more_needs_few_tokens(self, tokens, verdict):
        class More(StockLayer):
            def forward(self, beliefs, pointers):
                return super().forward(beliefs, pointers) + 1e-5 * beliefs.sin()

        result = bpverify.verify(More(tokens), parts=StockLayer.PARTS, time_limit=60 / tokens**2)
        assert (result.verdict, result.weights.match) == (verdict, True)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"pointer1": "pointers.0"}, "misnamed"),
            ({"read": "absent"}, "absent"),
            ({"x": "mix"}, "unknown"),
        ],
    )
    def test_a_wrong_map_is_refused(self, change, message):
        with pytest.raises(bpverify.InputError, match=message):
            bpverify.verify(StockLayer(4), parts=StockLayer.PARTS | change)


class TestLongRuns:
    @pytest.fixture
    def shards(self, monkeypatch):
        """Records each shard that is bounded, and interrupts at `stop`."""

        class Record(list):
            stop = None

        record, original = Record(), bound.Bounder.__call__

        def counted(self, boxes):
            if len(record) == record.stop:
                raise KeyboardInterrupt
            record.append(boxes)
            return original(self, boxes)

        monkeypatch.setattr(bound.Bounder, "__call__", counted)
        monkeypatch.setattr(workers, "usable_cores", lambda: 1)
        return record

    def test_an_interrupted_run_resumes_but_not_for_other_weights(self, shards, runs):
        options = POOL | {"tighten": 1.05}
        whole, total = bpverify.verify(Pool(), **options), len(shards)
        assert not any(runs.iterdir())
        shards.stop = total + total // 2
        with pytest.raises(KeyboardInterrupt):
            bpverify.verify(Pool(), **options)
        shards.stop = None
        assert bpverify.verify(Pool(spike=0.05), **POOL).verdict == "refuted"
        shards.clear()
        assert bpverify.verify(Pool(), **options).error == whole.error
        assert len(shards) == total - total // 2
        assert not any(runs.iterdir())

    def test_an_interrupted_sweep_redoes_only_what_changed(self, shards, tmp_path):
        paths = [saved(tmp_path, Pool(), f"{k}.safetensors") for k in range(3)]
        bpverify.verify(paths[0], model=Pool, **POOL)
        each = len(shards)
        shards.stop = 3 * each
        with pytest.raises(KeyboardInterrupt):
            bpverify.verify_all(paths, model=Pool, **POOL)
        shards.stop = None
        write_checkpoint(Pool(2), paths[1])
        sweep = bpverify.verify_all(paths, model=Pool, **POOL)
        assert [c.verdict for c in sweep.checkpoints] == ["certified", "refuted", "certified"]
        assert len(shards) == 4 * each

    @pytest.mark.parametrize("forks", [True, False])
    def test_processes_give_the_bound_of_one_and_end_with_the_run(self, forks, monkeypatch):
        started, start = [], workers._processes
        monkeypatch.setattr(bound, "_MOST_BOXES", 4)  # so that there are many shards, and plans
        monkeypatch.setattr(workers, "usable_cores", lambda: 2)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
        monkeypatch.setattr(workers, "_FORKS", forks and workers._FORKS)
        monkeypatch.setattr(workers, "_processes", lambda n: started.append(n) or start(n))
        spread = bpverify.verify(Pool(1.02), tighten=1.1, **POOL)
        assert (started, multiprocessing.active_children()) == ([2], [])
        monkeypatch.setattr(workers.Spread, "executor", lambda self, items: None)
        assert bpverify.verify(Pool(1.02), tighten=1.1, **POOL).error == spread.error

    def test_two_dask_workers_agree_with_one_process_when_one_is_lost(self, tmp_path):
        from distributed import Client, LocalCluster

        class Fatal(Pool):
            """Kills the first worker that runs it."""

            def forward(self, beliefs):
                if os.getpid() != main and not marker.exists():
                    marker.touch()
                    os._exit(1)
                return super().forward(beliefs)

        main, marker = os.getpid(), tmp_path / "killed"
        models = [Pool(), Pool(2), Pool(spike=0.05)]
        paths = [saved(tmp_path, each, f"{k}.safetensors") for k, each in enumerate(models)]
        alone = bpverify.verify_all(paths, model=Pool, **POOL)
        local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
            Client(cluster) as client,
        ):
            spread = bpverify.verify_all(paths, model=Fatal, cluster=client, **POOL)
            assert marker.exists()
            victim = next(iter(client.run(os.getpid).values()))
            threading.Timer(0.5, os.kill, (victim, 9)).start()
            sharded = bpverify.verify(
                Pool(), tighten=1.05, cluster=cluster.scheduler_address, **POOL
            )
        assert [c.verdict for c in alone.checkpoints] == ["certified", "refuted", "refuted"]
        assert [c.verdict for c in spread.checkpoints] == [c.verdict for c in alone.checkpoints]
        assert sharded.verdict == "certified"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_gives_the_same_verdicts():
    assert bpverify.verify(Pool(), device="cuda", **POOL).verdict == "certified"
    assert bpverify.verify(Pool(spike=0.05), device="cuda", **POOL).verdict == "refuted"
