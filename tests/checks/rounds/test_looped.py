"""`train message-passing`, and `verify` on it and on the constructed block."""

import itertools
import json
import re
from fractions import Fraction

import numpy as np
import pytest
import torch

import bpverify
from bpverify import InputError, Verdict
from bpverify.bridge.certificate import certificate_text, kernel_objection
from bpverify.bridge.library import build
from bpverify.checks.bounds.intervals import Interval
from bpverify.checks.rounds.looped_certificate import exact_model
from bpverify.checks.rounds.looped_steps import Computed
from bpverify.checks.rounds.looped_trained import Ridges, bound_edges
from bpverify.checks.verify.certificates import read_claim
from bpverify.core.deadline import Deadline
from bpverify.models.message_passing.looped import LoopedTransformer
from bpverify.models.message_passing.posteriors import on_network, stored_block
from bpverify.models.message_passing.recipe import Forest, random_examples, random_tree
from tests import looped_faults
from tests.binary_networks import from_scopes, gate_network, ring, write_uai

TREE = bpverify.network_task(random_tree(40, seed=1))


@pytest.fixture(scope="module")
def demo():
    return bpverify.demo()


@pytest.fixture(scope="module")
def weights(demo):
    constructed = bpverify.construct(task="message-passing").module
    return {"trained": demo.training.module.state_dict(), "constructed": constructed.state_dict()}


both = pytest.mark.parametrize("kind", ["trained", "constructed"])


def brute_force(network, evidence):
    """[input, variable]: the probability of state 1, summed over all assignments."""
    states = np.array([*itertools.product((0, 1), repeat=len(network.sizes))])
    weight = np.prod([f.table[tuple(states[:, f.scope].T)] for f in network.factors], 0)
    weight = weight * np.where(states, evidence[:, None], 1 - evidence[:, None]).prod(2)
    return weight @ states / weight.sum(1, keepdims=True)


def test_the_demo_certifies_a_large_tree_and_refutes_a_damaged_copy(demo):
    assert demo
    assert (demo.trained.method, demo.trained.weights.match) == ("composed", True)
    assert demo.damaged.weights.match is False
    assert demo.damaged.weights.attention < demo.damaged.weights.threshold
    assert demo.damaged.messages[0].error > demo.damaged.error.lower
    rule = demo.damaged.message_picture.rule
    gap = abs(np.subtract(rule.learned, rule.exact)).max()
    assert gap == pytest.approx(demo.damaged.weights.mlp, rel=0.1)


@both
@pytest.mark.parametrize("noise", [0, 1e-5, 1e-4])
def test_the_bound_is_above_brute_force(kind, noise, weights):
    network, generator = random_tree(7, seed=3), torch.Generator().manual_seed(0)
    noisy = {
        name: each * (1 + noise * torch.randn(each.shape, generator=generator))
        for name, each in weights[kind].items()
    }
    task = bpverify.network_task(network)
    result = bpverify.verify(noisy, task=task)
    reals = task.domain.sample_reals(2000, generator, on_faces=0.5)
    with torch.no_grad():
        model = on_network(stored_block(noisy, None, None)[0], task)
        found = model(task.encode(reals.float()))[:, 1::2].numpy()
    worst = abs(found - brute_force(network, reals.numpy())).max()
    assert noise / 100 < worst <= result.error.upper < 0.05


@pytest.mark.parametrize("seed", range(4))
def test_each_step_of_random_weights_is_within_its_bounds(seed):
    torch.manual_seed(seed)
    block, forest = LoopedTransformer(), Forest(random_examples(3, 8, np.random.default_rng(seed)))
    block.hidden.weight.data *= 3**seed
    tokens, reach = forest.tokens, torch.full_like(forest.evidence[0], 3)
    evidence, margin = (
        Computed(Interval(-reach, reach), 0 * reach),
        torch.ones(tokens.count).double(),
    )
    with torch.no_grad():
        bounds = bound_edges(block, tokens, evidence, margin, 1e-4, Deadline())
        share = torch.linspace(0, 1, 2001).double()[:, None]
        slots = bounds.slots.lo.lerp(bounds.slots.hi, share).float()
        exact = torch.stack([Ridges.exact(tokens.table).at(each.double()) for each in slots])
        worst = (block.mlp(slots, tokens.table) - exact).abs().amax(0)
        messages = torch.randn(500, tokens.count).sign() * 0.5
        fetched = block.slots(tokens, torch.zeros(500, len(reach)), messages)
    assert (worst <= bounds.mlp).all()
    assert (bounds.mlp <= 1.2 * worst + 0.01).all()
    read = (tokens.receiver == tokens.sender[:, None]) & (tokens.sender != tokens.receiver[:, None])
    assert ((fetched - messages @ read.float().T).abs() <= bounds.attention).all()


@pytest.mark.parametrize(
    ("kind", "fault"),
    [("trained", each) for each in looped_faults.TRAINED]
    + [("constructed", each) for each in looped_faults.CONSTRUCTED],
)
def test_a_planted_fault_is_refuted_and_replays(kind, fault, weights):
    damaged = getattr(looped_faults, kind.upper())[fault](weights[kind])
    result = bpverify.verify(damaged, task=TREE, tolerance=1e-3)
    assert (result.verdict, result.weights.match) == (Verdict.REFUTED, False)
    assert result.error.upper is None or result.error.upper >= result.error.lower
    assert "contradicts" not in result.summary
    again = bpverify.verify(damaged, task=TREE, tolerance=1e-3, at=result.counterexample.inputs)
    assert again.error.lower == result.error.lower


def test_a_spike_too_narrow_to_hit_is_not_certified(weights):
    spiked = looped_faults.spike(weights["trained"], width=1e-6)
    assert bpverify.verify(spiked, task=TREE).verdict != Verdict.CERTIFIED


def test_a_side_channel_too_small_to_see_is_named(weights):
    damaged = looped_faults.changed(weights["constructed"], "third.weight", (4, 4), 1e-9)
    result = bpverify.verify(damaged, task=bpverify.network_task(random_tree(5)))
    assert result.verdict == Verdict.UNDECIDED
    assert "bypasses the messages" in result.summary


def test_the_constructed_block_matches_up_to_symmetry(weights):
    own, units, heads = weights["constructed"], torch.randperm(18), torch.arange(8).roll(4)
    moved = own | {f"{name}.weight": own[f"{name}.weight"][heads] for name in ("query", "key")}
    moved["value.weight"] = own["value.weight"][heads] * -4
    moved["output.weight"] = own["output.weight"][:, heads] / -4
    moved["first.weight"] = own["first.weight"][units]
    moved["second.weight"] = own["second.weight"][:, units]
    for each in (own, moved):
        assert bpverify.verify(each, task=TREE, tolerance=1e-3, require_match=True)


def test_the_constructed_block_is_certified_on_gates(weights):
    task = bpverify.network_task(gate_network(2, seed=0))
    double = {name: each.double() for name, each in weights["constructed"].items()}
    assert bpverify.verify(double, task=task, tolerance=1e-6)


@both
def test_rounds_of_bp_are_kept_apart_from_the_exact_posterior(kind, weights):
    loop = ring(4, seed=0, low=0.3)
    for rounds in (1, 2, 9):
        task = bpverify.network_task(loop, rounds=rounds)
        assert bpverify.verify(weights[kind], task=task, tolerance=1e-3)
    with pytest.raises(InputError, match="has a loop"):
        bpverify.verify(weights[kind], task=bpverify.network_task(loop))


@both
def test_a_live_module_must_be_what_its_weights_say(kind, weights):
    task = bpverify.network_task(random_tree(4))
    assert bpverify.verify(stored_block(weights[kind], None, None)[0], task=task)
    for change in (
        lambda block: block.activation.register_forward_hook(lambda *seen: seen[2] * 2),
        lambda block: setattr(block, "activation", torch.nn.Softplus(threshold=1)),
        lambda block: block.half(),
    ):
        change(block := stored_block(weights[kind], None, None)[0])
        with pytest.raises(InputError, match="may not compute what its weights say"):
            bpverify.verify(block, task=task)


@both
def test_no_time_and_certain_evidence_are_undecided(kind, weights):
    assert "time ran out" in bpverify.verify(weights[kind], task=TREE, time_limit=1e-9).summary
    task = bpverify.network_task(random_tree(3))
    result = bpverify.verify(weights[kind], task=task, ranges={"0": (1e-9, 0.5)})
    assert "too close to certainty" in result.summary


@pytest.mark.parametrize(
    ("scopes", "message"),
    [([(0, v) for v in range(1, 5)], "v0 has 4"), ([(0, 1, 2)], "over v0, v1, v2")],
)
def test_a_network_out_of_reach_is_refused(scopes, message, weights):
    task = bpverify.network_task(from_scopes(5, scopes, np.random.default_rng(0)))
    with pytest.raises(InputError, match=message):
        bpverify.verify(weights["trained"], task=task)


def test_the_command_line_reads_a_stored_model(cli, tmp_path):
    path, tree = tmp_path / "brief.safetensors", write_uai(random_tree(6), tmp_path / "tree.uai")
    assert cli("train", "message-passing", "-o", path, "--steps", 10).returncode == 0
    run = cli("verify", path, "--task", tree, "--tolerance", 1e-5, "--json")
    assert (run.returncode, json.loads(run.stdout)["method"]) == (1, "composed")
    assert "--task" in cli("verify", path).stderr


def stated(weights, task):
    return exact_model(on_network(stored_block(weights, None, None)[0], task), task.domain)


def test_lean_checks_a_certificate_and_rejects_a_damaged_weight(weights, tmp_path):
    task, path, own = bpverify.network_task(random_tree(4)), tmp_path / "C.lean", weights["trained"]
    assert bpverify.verify(own, task=task, certificate=path).certificate.verdict == Verdict.PROVED
    assert read_claim(stated(own, task), path).tolerance == 0.01
    other = looped_faults.changed(own, "message.bias", 0, 1e-5)
    assert bpverify.verify(other, task=task, check_certificate=path).exit_status == 1
    assert read_claim(stated(own, bpverify.network_task(random_tree(5))), path).tolerance is None
    damaged = stated(looped_faults.changed(own, "message.bias", 0, 0.04), task)
    assert "above the tolerance" in kernel_objection(damaged, Fraction(1, 100), 300)
    path.write_text(path.read_text("utf-8").replace("∀ v,", "∀ v, True ∨"), "utf-8")
    with pytest.raises(InputError, match="text was changed"):
        read_claim(stated(own, task), path)


def test_a_certificate_stops_at_the_first_step_that_fails(weights):
    task = bpverify.network_task(random_tree(4))
    sound = stated(weights["trained"], task)
    damaged = stated(looped_faults.changed(weights["trained"], "message.bias", 0, 0.04), task)
    # The sound model's hints meet the tolerance, and every step of the damaged one breaks them.
    hinted = f"{{ model with bias := {sound.bias} }}"
    text = certificate_text(damaged, Fraction(1, 100)).replace("find model", f"find {hinted}")
    output = build(sound.module).lean("--stdin", stdin=text, timeout=300).stdout
    assert re.findall(r"error: (.*)", output) == ["the kernel rejects the step of a table"]


def test_lean_reads_the_weights_and_the_wiring_as_python_does():
    torch.manual_seed(0)
    block, task = LoopedTransformer(), bpverify.network_task(random_tree(9))
    block.query.weight.data *= 5
    exact, tokens = stated(block.state_dict(), task), on_network(block, task).tokens
    query = """
def show' (q : Rat) : IO Unit := IO.println (q * 10 ^ 9).floor
#eval for a in List.finRange network.length do
  let table := network.get a
  for v in if table.isPair then table.scope else [] do
    let role := network.port (table.sender v) a
    for (r, s) in [(0, 1), (1, 0), (1, 1)] do show' (table.ratio v r s)
    for port in [0, 1, 2] do
      show' (model.heads.map fun h : Head =>
        h.output * h.value * weightAbove (h.score role) port).sum
"""
    run = build(exact.module).lean("--stdin", stdin=exact.source() + query)
    found = np.array(run.stdout.split(), float).reshape(-1, 6) / 1e9
    expected = torch.cat([tokens.table.exp(), block.gains()[tokens.role]], 1).detach().numpy()
    assert found == pytest.approx(expected, abs=1e-6)


def test_a_certificate_states_its_limits(weights, tmp_path):
    for kind, task, message in (
        ("trained", bpverify.network_task(random_tree(4), rounds=2), "takes no --rounds"),
        ("trained", bpverify.network_task(random_tree(101)), "100"),
        ("constructed", TREE, "no other module"),
    ):
        with pytest.raises(InputError, match=message):
            bpverify.verify(weights[kind], task=task, certificate=tmp_path / "C.lean")
