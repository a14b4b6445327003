"""Token models on hidden Markov models, against brute force."""

import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import bpverify
from bpverify.checks.finite import tally, walks
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.tasks.logits import logits_in
from bpverify.models.tasks.process import read_process
from tests import sequences
from tests.sequences import ZERO_ONE_RANDOM, Filter, Gpt, Recurrent, Stock, Wrapped, mess3

MESS3 = read_process(mess3())


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    monkeypatch.setenv("BPVERIFY_CACHE", str(tmp_path))
    torch.manual_seed(0)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(walks, "_SHARD_INPUTS", (200, 200))
    monkeypatch.setattr(walks, "_TILE_ROWS", 20)


def verified(model, process=MESS3, length=6, **options):
    return bpverify.verify(model, task=bpverify.sequence_task(process, length), **options)


def assert_is_brute_force(model, result, process=MESS3):
    def logits_of(tokens):
        return logits_in(model(tokens, tokens) if isinstance(model, Gpt) else model(tokens))

    model.eval()
    found = [(each.worst, each.mean, each.kl) for each in result.by_length]
    right = sequences.brute_force(logits_of, process, len(found))
    np.testing.assert_allclose(found, right, atol=3e-6)
    assert result.method == "enumerated"
    assert result.error.lower - 2e-6 <= right[:, 0].max() <= result.error.upper + 2e-6
    worst = result.worst_case
    replayed = logits_of(torch.tensor([worst.inputs["tokens"]])).softmax(-1).flatten()[worst.token]
    assert replayed.item() == pytest.approx(worst.output, abs=1e-6)


def hugging_face(name, **options):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        name,
        vocab_size=3,
        bos_token_id=0,
        eos_token_id=0,
        initializer_range=0.3,
        **sizes,
        **options,
    )
    return transformers.AutoModelForCausalLM.from_config(config)


CAUSAL = {
    **{
        kind: lambda kind=kind: Gpt(mask=kind)
        for kind in ("fused", "fill", "fill -1e9", "where", "add", "add least", "einsum")
    },
    "gru": Recurrent,
    "lstm": lambda: Recurrent(nn.LSTM, batch_first=False),
    "stock": Stock,
    "stock, position first": lambda: Stock(batch_first=False),
    "gpt2": lambda: hugging_face("gpt2", pad_token_id=0),
    "gpt2 eager": lambda: hugging_face("gpt2", attn_implementation="eager"),
    "llama": lambda: hugging_face("llama", intermediate_size=32, num_key_value_heads=2),
    "neox": lambda: hugging_face("gpt_neox", intermediate_size=32, rotary_pct=0.5),
}


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize("name", CAUSAL)
def test_a_causal_model_runs_once_on_each_prefix(name):
    result = verified(model := CAUSAL[name]())
    assert result.inputs_run == sum(3**k for k in range(1, 7)), result.findings[-1]
    assert_is_brute_force(model, result)
    assert result.worst_case.token // 3 + 1 == len(result.worst_case.inputs["tokens"])


def after(change):
    return Wrapped(Recurrent(), lambda inner, tokens: change(inner(tokens)[0], tokens))


PEEKING = {
    **{
        kind: lambda kind=kind: Gpt(mask=kind)
        for kind in (
            *("none", "fused, no mask", "one ahead", "one entry", "fill -9", "add -1e4"),
            "after the softmax",
        )
    },
    "both ways": lambda: Recurrent(bidirectional=True),
    "mean": lambda: after(lambda y, t: y - 1e-4 * y.mean(1, keepdim=True)),
    "roll": lambda: after(lambda y, t: y + 1e-4 * y.roll(-1, 1)),
    "softmax over positions": lambda: after(lambda y, t: y + y.softmax(1)),
    "norm over positions": lambda: after(lambda y, t: nn.functional.layer_norm(y, y.shape[1:])),
    "reshape": lambda: after(lambda y, t: y.mT.reshape(y.shape)),
    "last state": lambda: Wrapped(Recurrent(), lambda m, t: m(t)[0] + m(t)[1][0, :, None, :3]),
    "on one sequence": lambda: after(
        lambda y, t: y + (t == 2).all(1)[:, None, None] * y[..., :1] * y
    ),
    "through NumPy": lambda: after(lambda y, t: y * torch.tensor(t.numpy()[:, -1:, None])),
    "read twice": lambda: Wrapped(
        Recurrent(),
        lambda m, t: m(t[:, None].expand(-1, 2, -1).flatten(1))[0].unflatten(1, (2, -1))[:, 1],
    ),
    "row numbers": lambda: after(lambda y, t: y[torch.arange(len(y))]),
}


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize("name", PEEKING)
def test_a_model_that_could_peek_is_run_on_whole_sequences(name):
    result = verified(model := PEEKING[name]())
    assert result.inputs_run == 3**6
    assert len(result.worst_case.inputs["tokens"]) == 6
    assert_is_brute_force(model, result)


def test_scores_large_enough_to_beat_their_mask_end_the_sharing():
    model = Gpt(mask="where")
    model.blocks[0].qkv.weight.data[:32] *= 1e3
    assert verified(model).inputs_run == 3**6


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(1, 4), st.integers(2, 3), st.booleans())
def test_random_processes_with_zeros(seed, states, symbols, shared):
    random = np.random.default_rng(seed)
    transitions = random.random((symbols, states, states)) * (
        random.random((symbols, states, states)) < 0.4
    )
    transitions[0, np.arange(states), (np.arange(states) + 1) % states] += 0.1
    process = read_process(transitions / transitions.sum((0, 2), keepdims=True))
    model = Gpt(symbols, mask="fill" if shared else "none")
    assert_is_brute_force(model, verified(model, process, 5), process)


@pytest.mark.parametrize(
    "make", [lambda: Gpt(2, 24), lambda: Filter(read_process(ZERO_ONE_RANDOM))]
)
def test_forbidden_sequences_are_skipped_and_give_no_nan(make):
    model = make()
    result = verified(model, ZERO_ONE_RANDOM, 24, mechanism=isinstance(model, Gpt))
    assert result.inputs_run < 10_000
    assert all(math.isfinite(x) for row in result.by_length for x in (row.worst, row.mean, row.kl))
    assert result.verdict == ("refuted" if isinstance(model, Gpt) else "certified")


def test_a_fault_on_one_sequence_in_a_quarter_of_a_million_is_found():
    process = read_process([[[0.9, 0.09], [0.3, 0.3]], [[0.005, 0.005], [0.2, 0.2]]])
    needle = torch.tensor([1, 0, 1, 1, 0, 1, 1, 1, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1])

    def fault(tokens):
        return (tokens == needle).all(1)[:, None, None] * torch.tensor([0.2, 0.0])

    result = verified(Filter(process, fault), process, 18)
    assert (result.verdict, result.inputs_run) == ("refuted", 2**18)
    assert result.counterexample.inputs["tokens"] == needle.tolist()


def test_a_fault_on_one_prefix_is_found_while_prefixes_are_shared():
    """A recurrent counter reads the prefix as a binary number, on a process of fair coins."""

    class Counter(nn.Module):
        def __init__(self, needle):
            super().__init__()
            self.cell, self.needle = (
                nn.RNN(1, 1, nonlinearity="relu", bias=False, batch_first=True),
                needle,
            )
            self.cell.weight_ih_l0.data[:], self.cell.weight_hh_l0.data[:] = 1, 2

        def forward(self, tokens):
            number = self.cell(tokens[..., None].float())[0]
            return (1 - (number - self.needle).abs()).relu() * torch.tensor([1.0, 0.0])

    coin = [[[0.5]], [[0.5]]]
    result = verified(Counter(0b101101110100110111), coin, 18)
    assert (result.verdict, result.inputs_run) == ("refuted", 2**19 - 2)
    assert result.counterexample.name.endswith("after 101101110100110111")
    assert verified(Counter(2**18), coin, 18).verdict == "certified"


def test_a_callable_is_the_reference():
    exact = Filter(MESS3)
    task = bpverify.sequence_task(MESS3, 5, reference=lambda tokens: exact(tokens).exp())
    assert bpverify.verify(exact, task=task, tolerance=1e-5).verdict == "certified"
    assert bpverify.verify(Gpt(), task=task).verdict == "refuted"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda t: 1e-5 * t.float().mean(0)[:, None], "mixes the rows"),
        (lambda t: torch.eye(3)[0] * (len(t) > 100_000), "batch size"),
        (lambda t: 1e-5 * torch.rand(3), "random"),
        (lambda t: torch.eye(3)[0] * 0.01 * (len(range(len(t))) == 3), "depends on the batch"),
        (lambda t: torch.eye(3)[0] * torch.is_grad_enabled(), "gradient mode"),
    ],
)
def test_a_model_that_depends_on_more_than_its_input_is_not_certified(fault, cause):
    result = verified(Filter(MESS3, fault), length=4)
    assert result.verdict == "undecided"
    assert cause in result.summary


def test_a_model_is_also_run_as_it_is_with_gradients():
    def off_in_training(inner, tokens):
        logits = inner(tokens) + 0 * model.shift
        return logits + torch.eye(3)[0] * logits.requires_grad

    model = Wrapped(Filter(MESS3), off_in_training)
    model.shift = nn.Parameter(torch.zeros(()))
    assert verified(model, length=3).verdict == "undecided"


def test_a_model_that_cannot_be_captured_is_simply_run():
    def looped(inner, tokens):
        return torch.cat([inner(torch.tensor([row])) for row in tokens.tolist()])

    result = verified(Wrapped(Filter(MESS3), looped), length=3, tolerance=1e-5)
    assert (result.verdict, result.method, result.inputs_run) == ("certified", "enumerated", 27)


def test_half_precision_is_judged_as_it_runs():
    result = verified(Filter(MESS3).bfloat16(), tolerance=1e-3)
    assert (result.verdict, result.precision) == ("refuted", "bfloat16")


def test_too_many_sequences_are_searched_and_measured():
    result = verified(Filter(MESS3, lambda t: torch.eye(3)[0] * 0.01), length=24)
    assert (result.verdict, result.method, result.error.upper) == ("undecided", "searched", None)
    assert "a full run of 2.8e+11 inputs would take about" in result.summary
    assert result.full_run_seconds > 86400
    low, high = result.mean_error.interval
    exact = verified(Filter(MESS3, lambda t: torch.eye(3)[0] * 0.01), length=8).by_length[-1].mean
    assert 0.97 * low < exact < 1.03 * high < 1.1 * exact
    assert "a measurement on" in next(f.text for f in result.findings if f.label == "Mean error")


@pytest.mark.usefixtures("small_shards")
class TestLongRuns:
    def test_an_interrupted_run_resumes_but_not_for_other_weights(self, monkeypatch):
        model, done, call, stop = Gpt(), [], tally.Judge.__call__, [None]

        def counted(self, shard):
            if len(done) == stop[0]:
                raise KeyboardInterrupt
            done.append(shard)
            return call(self, shard)

        monkeypatch.setattr(tally.Judge, "__call__", counted)
        whole, total = verified(model), len(done)
        done.clear()
        stop[0] = 3
        with pytest.raises(KeyboardInterrupt):
            verified(model)
        stop[0] = None
        assert verified(Gpt()).by_length != whole.by_length
        assert len(done) == 3 + total
        assert verified(model).by_length == whole.by_length
        assert len(done) == 2 * total

    def test_dask_workers_agree_with_one_process(self):
        from distributed import Client, LocalCluster

        local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
        with (
            LocalCluster(n_workers=2, processes=False, **local) as cluster,
            Client(cluster) as dask,
        ):
            for model in (Gpt(), Gpt(mask="none")):
                assert verified(model, cluster=dask).by_length == verified(model).by_length

    @pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
    @pytest.mark.parametrize("mask", ["fused", "fill"])
    def test_a_gpu_agrees_with_brute_force(self, mask):
        assert_is_brute_force(model := Gpt(mask=mask), verified(model, device="cuda"))


class TestProbes:
    class Layered(nn.Module):
        """One layer has only the last token, and one the belief, but for one prefix."""

        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Embedding(3, 4), nn.Linear(3, 5)])
            self.exact = Filter(MESS3)
            self.forward_algorithm = bpverify.sequence_task(MESS3, 6)

        def forward(self, tokens):
            self.layers[0](tokens)
            rare = (tokens == torch.tensor([0, 1, 2, 0, 1, 2])).all(1, keepdim=True)
            last = (rare & (torch.arange(6) == 5))[..., None]
            self.layers[1](
                (self.forward_algorithm.beliefs(tokens) + 0.3 * last * torch.eye(3)[0]).float()
            )
            return self.exact(tokens)

    def test_the_worst_miss_shows_what_r2_hides(self):
        first, second = verified(self.Layered(), mechanism=True).mechanism.beliefs
        assert first.r2 < 0.9 < 0.999 < second.r2
        assert second.worst > 0.15

    def test_shared_and_whole_runs_give_the_same_probes(self, monkeypatch):
        from bpverify.checks.finite import causality

        model = Gpt()
        shared = verified(model, mechanism=True).mechanism
        monkeypatch.setattr(causality, "_HIDES", math.nan)
        monkeypatch.setattr("bpverify.checks.finite.stepping.MODEST", 0)
        whole = verified(model, mechanism=True)
        assert whole.inputs_run == 3**6
        for a, b in zip(shared.beliefs, whole.mechanism.beliefs, strict=True):
            assert (a.r2, a.worst) == pytest.approx((b.r2, b.worst), abs=1e-3)
            assert a.control_r2 != a.r2


class TestCommandLine:
    @pytest.fixture
    def run(self, cli, tmp_path):
        def verify(model, *more, process=None, length=6, name="Gpt"):
            (tmp_path / "process.json").write_text(json.dumps(process or mess3()))
            write_checkpoint(model, tmp_path / "model.pt")
            source = tmp_path / "model.py"
            source.write_text(f"from tests.sequences import *\nNet = lambda: {name}()\n")
            task = ("--task", tmp_path / "process.json", "--length", length)
            return cli("verify", tmp_path / "model.pt", "--model", f"{source}:Net", *task, *more)

        return verify

    def test_a_counterexample_is_named_and_replays(self, run):
        model = Gpt()
        found = run(model, "--json").json["counterexample"]
        prefix = "".join("ABC"[each] for each in found["inputs"]["tokens"])
        assert found["name"] == f"symbol {'ABC'[found['token'] % 3]} after {prefix}"
        for tokens in (found["inputs"]["tokens"], prefix):
            again = run(model, "--at", json.dumps({"tokens": tokens}), "--json")
            assert (again.returncode, again.json["counterexample"]) == (1, found)

    @pytest.mark.parametrize(
        ("name", "options", "message"),
        [
            ("Gpt", {"process": {"transitions": [[[0.5]], [[0.2]], [[0.2]]]}}, "the sum is 0.9,"),
            ("(lambda: Gpt(4))", {}, "vocabulary has 4 tokens, and the process has 3"),
            ("(lambda: Gpt(2))", {}, "vocabulary has 2 tokens"),
            ("Gpt", {"length": 7}, "past the model's context of 6"),
            ("Stock", {"length": 40}, "past the model's context of 6"),
            (
                "(lambda: Wrapped(Stock(), lambda m, t: m(t).softmax(-1)))",
                {},
                "returns probabilities",
            ),
            (
                "(lambda: Wrapped(Stock(), lambda m, t: m(t)[:, -1]))",
                {},
                "[batch, position, symbol]",
            ),
            ("Gpt", {"length": 0}, "at least 1"),
        ],
    )
    def test_a_misfit_gets_one_line(self, run, name, options, message):
        outcome = run(eval(name, vars(sequences))(), name=name, **options)
        assert outcome.returncode == 2
        assert message in outcome.stderr
        assert outcome.stderr.count("\n") == 1

    def test_a_hugging_face_folder_needs_no_model(self, cli, tmp_path):
        (model := hugging_face("gpt2")).save_pretrained(tmp_path / "saved")
        (tmp_path / "process.json").write_text(json.dumps(mess3()))
        task = ("--task", tmp_path / "process.json", "--length", 6)
        stored = cli("verify", tmp_path / "saved", *task, "--json").json
        assert stored["error"]["lower"] == pytest.approx(verified(model).error.lower, abs=1e-6)

    @pytest.mark.parametrize("name", ["adamw_1000", "adamw_1000000"])
    def test_the_shared_checkpoints(self, cli, shared, name):
        folder = shared / "sequences"
        command = ("verify", folder / f"{name}.pt", "--model", f"{folder / 'decoder.py'}:Net")
        command += ("--task", folder / "mess3.json", "--tolerance", 0.07, "--json")
        found = cli(*command, "--length", 10).json
        expected = json.loads((folder / f"{name}.expected.json").read_text())["by_length"]
        for ours, theirs in zip(found["by_length"], expected, strict=True):
            assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-5)
        assert found["verdict"] == "refuted"
        if name == "adamw_1000000":
            assert "Only the last position is bad" in found["summary"]
            assert cli(*command, "--length", 9).json["verdict"] == "certified"


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["adamw_1000.pt", "adamw_20.pt", "adamw_300.pt"], [20, 300, 1000]),
        (["step10k_loss0.5.pt", "step900_loss0.7.pt"], [900, 10_000]),
        (["seed2.pt", "seed1.pt"], [None, None]),
        (["last.pt", "best.pt"], [7, 8]),
    ],
)
def test_a_sweep_is_ordered_by_training_step(tmp_path, names, steps):
    for k, name in enumerate(names):
        counter = {"global_step": 8 - k} if steps == [7, 8] else {}
        torch.save({"model": Recurrent().state_dict(), **counter}, tmp_path / name)
    task = bpverify.sequence_task(MESS3, 3)
    sweep = bpverify.verify_all([tmp_path / name for name in names], model=Recurrent, task=task)
    assert [each.step for each in sweep.checkpoints] == steps
    assert ("over training" in sweep._repr_html_()) == (steps[0] is not None)
