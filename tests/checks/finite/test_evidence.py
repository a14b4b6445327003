"""Networks with hard evidence, and other tasks with no real input."""

import itertools

import pytest
import sympy
import torch
from torch import nn

import bpverify
from bpverify.models.files.checkpoints import write_checkpoint
from tests import sequences
from tests.conftest import ROOT
from tests.sequences import TreeEncoder, Wrapped, grammar, root_posterior

GARDEN = ROOT / "examples" / "garden.bif"


def function(body):
    return Wrapped(None, lambda _, states: body(states))


@torch.no_grad()
def test_an_encoder_on_a_tree_grammar_is_settled_exactly():
    torch.manual_seed(0)
    (network, leaves, rules), model = grammar(3), TreeEncoder(width=8, layers=1).eval()
    task = bpverify.network_task(network, observed=leaves, query=["root"])
    result = bpverify.verify(model, task=task, tighten=1.001, mechanism=True)
    every = torch.cartesian_prod(*[torch.arange(4)] * 8)
    worst = (model(every).softmax(-1) - root_posterior(rules, every)).abs().max().item()
    assert (result.verdict, result.method, result.inputs_run) == ("certified", "enumerated", 4**8)
    assert result.error.lower == pytest.approx(worst, abs=1e-6)
    assert result.worst_case.name.startswith("P(root=")
    assert [each.place for each in result.mechanism.beliefs] == ["encoder.layers.0"]


def test_the_search_finds_a_fault_that_samples_do_not():
    """The error rises with each leaf that agrees with one of 4^16 strings."""
    network, leaves, rules = grammar(4)
    needle = torch.tensor([3, 1, 0, 2, 2, 1, 3, 0, 0, 1, 2, 3, 1, 1, 0, 2])

    def nearly(states):
        closeness = (states == needle).double().mean(1, keepdim=True)
        return (
            root_posterior(rules, states) * (1 - 0.1 * closeness**4) + 0.025 * closeness**4
        ).log()

    task = bpverify.network_task(network, observed=leaves, query=["root"])
    result = bpverify.verify(function(nearly), task=task, tolerance=1)
    assert (result.verdict, result.method) == ("undecided", "searched")
    assert result.inputs_run < 50_000
    samples = torch.randint(4, (200_000, 16), generator=torch.Generator().manual_seed(0))
    assert result.error.lower > (nearly(samples).exp() - root_posterior(rules, samples)).abs().max()


def test_impossible_evidence_is_skipped():
    builder = bpverify.NetworkBuilder()
    for name in "abc":
        builder.variable(name, ["no", "yes"])
    builder.factor(["a", "b"], [[1, 0], [0, 1]])
    builder.factor(["b", "c"], [[3, 1], [1, 1]])
    table = torch.tensor([[[3.0, 1], [torch.nan, 9]], [[1, 99], [1, 1]]]).log()
    model = function(lambda states: table[states[:, 0], states[:, 1]])
    task = bpverify.network_task(builder, observed=["a", "b"])
    result = bpverify.verify(model, task=task, tolerance=1e-6)
    assert (result.verdict, result.inputs_run) == ("certified", 2)
    with pytest.raises(bpverify.InputError, match="impossible"):
        bpverify.verify(model, task=task, at={"states": [0, 1]})


def test_several_queries_agree_with_infer(cli, tmp_path):
    network = bpverify.read_network(GARDEN)
    model = nn.Embedding(2, 4)
    for state, name in enumerate(network.states["wet"]):
        found = bpverify.infer(network, {"wet": name}).posteriors()
        model.weight.data[state] = torch.tensor(
            [*found["hose"].values(), *found["rain"].values()]
        ).log()
    write_checkpoint(model, tmp_path / "table.pt")
    (tmp_path / "net.py").write_text("import torch\nNet = torch.nn.Embedding(2, 4)")
    command = (
        "verify",
        tmp_path / "table.pt",
        "--model",
        f"{tmp_path / 'net.py'}:Net",
        "--task",
        GARDEN,
    )
    assert cli(*command, "--observe", "WET", "--query", "hose, rain").returncode == 0
    swapped = cli(*command, "--observe", "w*", "--query", "rain", "--query", "hose", "--json")
    assert swapped.json["counterexample"]["name"].startswith("P(")
    for more, message in (
        (("--observe", "wet", "--query", "rain"), "gives 4 logits"),
        (("--observe", "wett"), "did you mean 'wet'"),
        (("--observe", "wet,wet"), "named twice"),
        (("--query", "rain"), "needs observed"),
        (("--observe", "wet", "--length", 3), "go together"),
    ):
        refused = cli(*command, *more)
        assert (refused.returncode, message in refused.stderr) == (2, True), refused.stderr


@pytest.mark.parametrize("reference", [{0: sum(sympy.symbols("a:f"))}, lambda x: x.sum(1)])
def test_any_operation_runs_on_more_cases_than_bounds_take(reference):
    task = bpverify.Task(
        name="sum",
        choices=dict.fromkeys("abcdef", range(1, 16, 2)),
        encode=lambda reals, choices: choices.float(),
        reference=reference,
        outputs=["the sum"],
    )
    exact = function(lambda x: x.sort(1).values.cumsum(1)[:, -1])
    result = bpverify.verify(exact, task=task)
    assert (result.verdict, result.error.upper, result.inputs_run) == ("certified", 0, 8**6)
    needle = torch.tensor([3, 15, 1, 7, 7, 9])
    found = bpverify.verify(function(lambda x: x.sum(1) + (x == needle).all(1)), task=task)
    assert found.counterexample.inputs == dict(zip("abcdef", needle.tolist(), strict=True))
    assert found.counterexample.name == "the sum"


def test_sampled_evidence_follows_the_network():
    network, leaves, rules = sequences.grammar(1, symbols=2)
    domain = bpverify.network_task(network, observed=leaves).domain
    drawn = domain.sample_choices(20_000, torch.Generator().manual_seed(0))
    for pair in itertools.product(range(2), repeat=2):
        share = (drawn == torch.tensor(pair)).all(1).double().mean()
        assert share.item() == pytest.approx(rules.mean(0)[pair].item(), abs=0.012)
