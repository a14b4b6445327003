"""Users' modules that pass messages, cut at those messages."""

import json
import runpy

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn

import bpverify
from bpverify.checks.bounds.search import Search
from tests.passing import (
    Learned,
    LogOdds,
    LogVectors,
    Sweeps,
    chain,
    grid,
    pairwise,
    symmetric,
    tree,
)

TREE = pairwise(tree(11), priors=True)


@pytest.fixture
def unsearched(monkeypatch):
    """The bound stands alone: no search refutes, and no run withdraws it."""
    monkeypatch.setattr(Search, "at_random", lambda self, count: self.worst.error)
    monkeypatch.setattr(Search, "checked", lambda self, upper, obstacle: (upper, obstacle))


def verified(model, network, rounds=None, **options):
    return bpverify.verify(
        model, task=bpverify.network_task(network, rounds=rounds), **{"time_limit": 25} | options
    )


@torch.no_grad()
def sampled_error(model, network, rounds=None):
    task = bpverify.network_task(network, rounds=rounds)
    reals = task.domain.sample_reals(3000, torch.Generator().manual_seed(1), on_faces=0.5)
    return (model(task.encode(reals.float())) - task.expected(reals, None)).abs().max().item()


@pytest.mark.usefixtures("unsearched")
@pytest.mark.parametrize(
    "options",
    [
        *({"wiring": each} for each in ("index_add", "scatter_add", "scatter_reduce", "adjacency")),
        {"wiring": "attention"},
        {"scale": -3.7, "offset": 0.4},
    ],
    ids=str,
)
def test_exact_bp_is_certified_whatever_its_wiring_and_code(options):
    result = verified(LogOdds(TREE, 5, **options), TREE, tolerance=1e-3)
    assert (result.verdict, result.method, result.weights.match) == ("certified", "composed", True)


@pytest.mark.usefixtures("unsearched")
@pytest.mark.parametrize(
    ("kind", "states", "tolerance"),
    [(LogVectors, 2, 1e-3), (Sweeps, 3, 0.02), (LogVectors, 4, 0.2)],
)
def test_variables_may_have_more_states(kind, states, tolerance):
    network = pairwise(chain(count := {2: 6, 3: 3, 4: 2}[states]), states)
    result = verified(kind(network, count - 1), network, tolerance=tolerance)
    assert (result.verdict, result.method) == ("certified", "composed"), result.summary


@pytest.mark.usefixtures("unsearched")
@settings(max_examples=4, phases=[Phase.generate])
@given(
    st.integers(0, 99), st.floats(0.001, 0.03), st.sampled_from([None, 1, 2, 4]), st.integers(2, 4)
)
def test_the_bound_is_never_below_a_run_and_is_not_far_above(seed, size, rounds, run):
    network = pairwise(grid(3) if rounds else tree(11), seed=seed, priors=seed % 2 == 0)
    model = LogOdds(network, run, fault=lambda m, x, e, k: m + size * (x * (1 + seed % 3)).sin())
    result, found = (
        verified(model, network, rounds, tolerance=0.9),
        sampled_error(model, network, rounds),
    )
    assert found <= result.error.upper
    if rounds == run:
        assert result.error.upper < 5 * found + 0.15


def test_a_learned_rule_is_bracketed_and_drawn():
    torch.manual_seed(0)
    model = Learned(network := symmetric(chain(11)), 10)
    result = verified(model, network, tighten=3, parts={"message": "message"})
    assert result.verdict == "certified"
    assert 1e-5 < result.error.lower < result.error.upper < 0.01
    page = result._repr_html_()
    assert all(text in page for text in ("Each edge", "learned message rule", "error by round"))
    with pytest.raises(bpverify.InputError, match="absent"):
        verified(model, network, parts={"message": "absent"})


def test_the_report_locates_a_damaged_edge():
    edge = torch.arange(20) == 4
    result = verified(LogOdds(TREE, 5, fault=lambda m, x, e, k: m + 0.1 * edge * x.tanh()), TREE)
    assert (result.verdict, result.weights.match) == ("refuted", False)
    worst, second = result.messages[:2]
    assert "v2" in worst.edge
    assert "v5" in worst.edge
    assert second.error < worst.error or "v5 →" in second.edge


@pytest.mark.usefixtures("unsearched")
def test_a_loop_is_certified_against_its_rounds_and_never_against_the_posterior():
    model = LogOdds(network := pairwise(grid(4), priors=True), 3)
    result = verified(model, network, 3, tolerance=1e-3)
    assert result.verdict == "certified"
    assert "not the exact posteriors" in next(
        f.text for f in result.findings if f.label == "Reference"
    )
    exact = verified(model, network, tolerance=0.9)
    assert (exact.verdict, exact.error.upper) == ("undecided", None)
    assert "--rounds" in exact.summary


@pytest.mark.usefixtures("unsearched")
def test_wider_evidence_is_covered_or_refused():
    model = LogOdds(TREE, 5, fault=lambda m, x, e, k: m + (x - 6.5).relu())
    assert verified(model, TREE).verdict == "certified"
    assert verified(model, TREE, ranges={"v10": (0.05, 0.9999)}).verdict != "certified"


def test_a_wide_hidden_state_is_searched_and_told_why():
    class Wide(LogOdds):
        def forward(self, likelihoods):
            return super().forward(likelihoods) + 1e-4 * self.mixer(likelihoods)

    (model := Wide(TREE, 5)).mixer = nn.Sequential(nn.Linear(22, 32), nn.Tanh(), nn.Linear(32, 22))
    result = verified(model, TREE, time_limit=4)
    assert (result.verdict, result.method) == ("undecided", "searched")
    assert "hidden state may be wide" in result.summary


def test_a_number_that_is_multiplied_by_zero_must_be_finite():
    model = LogOdds(TREE, 5, fault=lambda m, x, e, k: m + 0 * (1 / (x - 0.1234)))
    assert verified(model, TREE, time_limit=5).verdict != "certified"


@pytest.mark.usefixtures("unsearched")
@pytest.mark.parametrize(
    "gain",
    [
        lambda x: 4 - x.masked_fill(torch.ones(4) > 0, -1e9).softmax(-1).sum(-1),
        lambda x: -x.masked_fill(torch.ones(4) > 0, -1e9).log_softmax(-1)[:, 0],
        lambda x: (
            1.5 - torch.stack([torch.tensor([0.5, 1e8, 1, -1e8]).expand_as(x), x], 1).sum(-1)[:, 0]
        ),
    ],
)
def test_constants_inside_a_computed_tensor_are_not_taken_for_exact(gain):
    class Gated(LogOdds):
        def forward(self, x):
            return (
                super().forward(x) + 0.1 * gain(x[:, :4])[:, None] * (x[:, 1:2] - 0.9).relu() * 20
            )

    model = Gated(network := pairwise(chain(5)), 4)
    assert sampled_error(model, network) > 0.1
    assert verified(model, network, time_limit=3).verdict != "certified"


@pytest.mark.usefixtures("unsearched")
def test_neighbour_lists_and_a_fixed_input():
    class Listed(LogOdds):
        def summed(self, evidence, messages):
            arriving = [(self.target == v).nonzero()[:, 0] for v in range(len(self.priors))]
            nothing = messages[:, []].sum(1, keepdim=True)
            return (
                evidence + nothing + torch.stack([messages[:, each].sum(1) for each in arriving], 1)
            )

    result = verified(Listed(TREE, 5), TREE, ranges={"v2": 0.3})
    assert (result.verdict, result.method) == ("certified", "composed")


class TestSharedModels:
    @pytest.fixture
    def folder(self, shared):
        return shared / "rounds"

    def test_the_trained_chain(self, cli, folder):
        command = ("verify", folder / "chain_gnn.safetensors", "--task", folder / "chain.uai")
        command += ("--model", f"{folder / 'models.py'}:ChainGNN", "--json", "--tolerance")
        certified, refuted = cli(*command, 0.015).json, cli(*command, 0.007).json
        assert (certified["verdict"], refuted["verdict"]) == ("certified", "refuted")
        known = json.loads((folder / "chain_gnn.worst.json").read_text())["error"]
        assert certified["error"]["upper"] > max(known, refuted["error"]["lower"])
        assert certified["messages"][0].keys() == {"edge", "round", "error"}

    def test_forward_backward(self, folder):
        model = runpy.run_path(folder / "models.py")["ForwardBackward"]()
        assert verified(model, folder / "chain.uai", tolerance=1e-4).verdict == "certified"

    def test_the_decoder_until_its_weights_move(self, folder):
        model = runpy.run_path(folder / "models.py")["WeightedDecoder"]()
        assert verified(model, folder / "hamming.uai", 5).verdict == "certified"
        model.weights.data *= 0.9
        assert verified(model, folder / "hamming.uai", 5).verdict == "refuted"
