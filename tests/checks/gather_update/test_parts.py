"""Each stage of the bound alone, where no other stage's margin can cover for it."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import one_hot, pad

from bpverify import GatherUpdate
from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.bounds.intervals import Interval
from bpverify.checks.gather_update.attention import Attention, Effort
from bpverify.checks.gather_update.readout import line_gap
from bpverify.checks.gather_update.rounding import bound_rounding
from bpverify.checks.gather_update.tables import Tables
from bpverify.core.deadline import Deadline
from tests import layers


def exact(*values):
    return torch.tensor(values, dtype=torch.float64)


@given(st.floats(0.5, 1), st.floats(0, 0.04), st.floats(0.5, 2), st.floats(0.05, 0.5))
def test_a_lines_gap_holds_between_its_ends(gain, intercept, weight, start):
    m = torch.linspace(start, 0.95, 200, dtype=torch.float64)
    _, gap = line_gap(*exact(gain, intercept), Interval(m[0], m[-1]), *exact(weight, 1))
    values = weight * (gain * m + intercept).logit() - m.logit()
    assert gap.lo <= values.min() <= values.max() <= gap.hi


def trading_weight_for_value():
    """The wiring that makes the top key's value greatest makes its weight greatest too."""
    weights = layers.one_hot(3, 2.0, torch.float64)
    weights["attn.key"][0, 1, 2:4] = exact(-20, 1)
    weights["attn.value"][0, 10, 3] = -0.01
    return weights


@pytest.mark.parametrize(
    "weights",
    [
        trading_weight_for_value(),
        *(layers.perturbed(layers.one_hot(3, 2.0, torch.float64), 0.2, seed) for seed in range(4)),
    ],
)
def test_no_wiring_adds_more_than_the_heads_bound(weights):
    tables = Tables.of(GatherUpdate.from_tensors(weights))
    beliefs = exact(0.2, 0.5, 0.9)
    box = Boxes(beliefs[None], beliefs[None], torch.tensor([5]))  # token 0 points to 1 and 2
    attention = Attention.of(tables, box, Interval(*exact(0.05, 0.95)), exact(0, 0))
    added = []
    for a, b, c, d in itertools.product(range(3), repeat=4):
        states = torch.tensor([[0, 1, 2], [1, a, b], [2, c, d]])
        x = torch.cat([beliefs[:, None], one_hot(states).flatten(1)], 1)
        shares = torch.einsum("q,qhf,kf->hk", x[0], tables.score, x).softmax(-1)
        added.append(torch.einsum("hk,shf,kf->s", shares, tables.value, x))
    directions = exact([1, 0], [0, 1], [-1, 0], [0, -1])
    worst = (torch.stack(added) @ directions.T).amax(0)
    for effort in Effort:
        assert (attention.most(directions[..., None], effort)[:, 0] >= worst - 1e-12).all()


@pytest.mark.parametrize("matrix", ["attn.value", "ffn.read"])
def test_rounding_covers_a_long_sum_taken_in_its_worst_order(matrix):
    terms = torch.tensor([1.0] + [2**-24] * 499)
    lost = terms.double().sum() - sum(terms)
    assert lost > 400 * 2**-24
    weights = layers.one_hot(1)
    for name in weights.keys() - {"ffn.read_bias", "ffn.weight", "ffn.bias"}:
        weights[name] = pad(weights[name], (0, 500) * (2 if name == "attn.value" else 1))
    weights["embed.position"][0, -500:] = terms
    row = weights[matrix][0, 4] if matrix == "attn.value" else weights[matrix][0]
    row[-500:] = 1
    rounding = bound_rounding(GatherUpdate.from_tensors(weights), (0.05, 0.95), Deadline())
    assert rounding.fixed[0] >= lost
