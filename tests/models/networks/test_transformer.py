import dataclasses
import itertools

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bpverify
from bpverify.bridge.specification import shipped_specification
from bpverify.models.networks.engine import Engine
from tests.networks import brute_force, random_cases, random_network, write

seeds = st.integers(0, 2**32)


def assert_brute_force(network, observed, beliefs, log_weight):
    for row, found, log in zip(observed, beliefs, log_weight, strict=True):
        expected, total = brute_force(network, row)
        assert log == pytest.approx(total, abs=1e-9)
        assert found == pytest.approx(0 if expected is None else expected, abs=1e-10)


@given(seeds, st.sampled_from([1, 250]))
def test_the_engine_equals_brute_force_even_where_products_underflow(seed, spread):
    network = random_network(seed, spread=spread)
    observed = random_cases(network, seed)
    found = Engine(network).run(observed)
    possible = np.isfinite(found.log_weight)[:, None]
    assert_brute_force(network, observed, found.beliefs * possible, found.log_weight)


@settings(max_examples=40)
@given(seeds)
def test_the_module_equals_brute_force(seed):
    network = random_network(seed)
    observed, module = random_cases(network, seed), bpverify.compile_network(network)
    output = module(module.likelihoods(observed))
    assert_brute_force(network, observed, *(each.detach().numpy() for each in output[:2]))


@settings(max_examples=40)
@given(seeds)
def test_loopy_rounds_are_exact_on_a_tree(seed):
    network = random_network(seed, tree=True, zeros=0)
    observed = random_cases(network, seed)
    found = Engine(network, bpverify.Schedule(damping=0, tolerance=1e-14)).run(observed)
    assert_brute_force(network, observed, found.beliefs, found.log_weight)


@settings(max_examples=40)
@given(seeds, st.sampled_from([0, 0.5]))
def test_the_loopy_kernel_equals_the_module(seed, damping):
    network = random_network(seed)
    engine = Engine(network, bpverify.Schedule(damping=damping, iterations=5, tolerance=0))
    observed = random_cases(network, seed)
    found, output = (
        engine.run(observed),
        engine.transformer(engine.transformer.likelihoods(observed)),
    )
    possible = output.log_weight.isfinite().numpy()
    assert (np.isfinite(found.log_weight) == possible).all()
    assert found.beliefs[possible] == pytest.approx(output.beliefs.detach()[possible].numpy())


def dense_transformer(network, likelihoods, blocks):
    """One token for each table row and one for each edge, under torch's own dense attention.

    A token's stream has a dimension for the table's entry and one for each (variable, state).
    """
    starts = np.cumsum([1, *network.sizes])
    keys, owners = [], []
    for index, factor in enumerate(network.factors):
        for row in itertools.product(*map(range, factor.table.shape)):
            key = torch.zeros(starts[-1], dtype=torch.float64)
            key[starts[list(factor.scope)] + np.array(row, dtype=int)] = 1
            key[0] = np.log(factor.table[row] or 1)
            keys.append(key)
            owners.append(index if factor.table[row] else -1)
    keys = torch.stack(keys)
    factor, variable = torch.tensor(
        [(a, v) for a, each in enumerate(network.factors) for v in each.scope]
    ).T
    own = variable[:, None] == torch.tensor(np.repeat(np.arange(len(starts) - 1), network.sizes))
    others = 1 - torch.eye(len(factor), dtype=torch.float64)
    mask = factor[:, None] == torch.tensor(owners)
    logs = torch.zeros(own.shape, dtype=torch.float64)
    for _ in range(blocks):
        scores = (likelihoods.log() + others @ logs).masked_fill(~own, -torch.inf)
        incoming = (others * (factor[:, None] == factor)) @ torch.where(
            own, scores.log_softmax(-1), 0
        )
        queries = torch.nn.functional.pad(incoming, (1, 0), value=1)
        heads = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, keys[:, 1:], attn_mask=mask, scale=1
        )
        logs = torch.where(own, heads.clamp(min=1e-300).log(), 0)
    scores = (likelihoods.log() + logs.sum(0)).split(network.sizes)
    return torch.cat([each.softmax(0) for each in scores])


@settings(max_examples=25)
@given(seeds, st.booleans())
def test_the_module_equals_a_plain_dense_transformer(seed, tree):
    network = random_network(seed, tree=tree)
    likelihoods = torch.tensor(np.random.default_rng(seed).uniform(0.1, 1, (1, network.width)))
    loopy = None if tree else bpverify.Schedule(damping=0, iterations=4, tolerance=0)
    found = bpverify.compile_network(network, loopy=loopy)(likelihoods).beliefs[0]
    torch.testing.assert_close(found, dense_transformer(network, likelihoods[0], 7 if tree else 4))


@pytest.mark.parametrize("loopy", [None, bpverify.Schedule(iterations=3, tolerance=0)])
def test_gradients_in_the_tables_match_finite_differences(tmp_path, loopy):
    module = bpverify.compile_network(write(tmp_path), loopy=loopy)
    inputs, live = module.likelihoods([{"Wet": "yes"}, {"Hose": "None"}]), module.tables > 0

    def run(entries):
        tables = torch.zeros_like(module.tables).masked_scatter(live, entries)
        return torch.func.functional_call(module, {"tables": tables}, inputs)[:2]

    assert torch.autograd.gradcheck(run, module.tables[live].detach().requires_grad_())


def test_a_saved_module_keeps_its_trained_tables_and_schedule(tmp_path):
    builder = bpverify.NetworkBuilder().prior("a", 0.3).prior("b", 0.6).or_gate("c", ["a", "b"])
    module = bpverify.compile_network(builder, loopy=bpverify.Schedule(damping=0.1))
    module.tables.data[1] = 0.7
    module.save(path := tmp_path / "or.safetensors")
    loaded = bpverify.NetworkTransformer.load(path)
    assert loaded.schedule == module.schedule
    assert torch.equal(loaded.tables, module.tables)
    assert bpverify.infer(path).posteriors()["c"]["false"] == pytest.approx(0.5 * 0.4)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(bpverify.InputError, match="not a saved network"):
        bpverify.NetworkTransformer.load(path)


def test_the_module_follows_the_specification(tmp_path):
    shipped = shipped_specification()
    step = shipped.formulas["addMessage"]
    score, message = step.arguments
    doubled = dataclasses.replace(step, expression=score + 2 * sympy.log(message))
    changed = dataclasses.replace(shipped, formulas={**shipped.formulas, "addMessage": doubled})
    outputs = [
        bpverify.compile_network(write(tmp_path), specification=each)(torch.ones(1, 7)).beliefs
        for each in (shipped, changed)
    ]
    assert (outputs[0] - outputs[1]).abs().max() > 0.05


def test_every_tensor_follows_the_module_to_its_device(tmp_path):
    """A tensor made on the default device would land on `meta` here, and fail."""
    for loopy in (None, bpverify.Schedule()):
        module = bpverify.compile_network(write(tmp_path), loopy=loopy)
        inputs = module.likelihoods([{"Wet": "yes"}])
        with torch.device("meta"):
            found = module(inputs).beliefs
        assert torch.equal(found, module(inputs).beliefs)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_equals_the_cpu(tmp_path):
    on = [bpverify.infer(write(tmp_path), {"Wet": "yes"}, device=d) for d in ("cpu", "cuda")]
    assert on[1].marginals["Hose"] == pytest.approx(on[0].marginals["Hose"], abs=1e-12)


def test_a_network_is_a_task_whose_reference_is_the_posterior(tmp_path):
    task, module = bpverify.network_task(write(tmp_path)), bpverify.compile_network(write(tmp_path))
    assert list(task.box) == ["Rain", "Hose=None", "Hose=NA", "Hose=TRUE", "Wet"]
    for each in (task, bpverify.network_task(write(tmp_path), ["wet"])):
        reals = torch.tensor(np.random.default_rng(0).uniform(0.05, 0.95, (9, len(each.box))))
        none = torch.zeros(9, 0)
        found = module(each.encode(reals, none)).beliefs
        torch.testing.assert_close(found, each.expected(reals, none), atol=1e-13, rtol=0)


def test_a_tasks_formulas_are_its_inference(tmp_path):
    reference = bpverify.network_task(write(tmp_path)).expected
    reals, none = torch.rand(9, 5, dtype=torch.float64), torch.zeros(9, 0)
    torch.testing.assert_close(reference.as_formulas()(reals, none), reference(reals, none))
