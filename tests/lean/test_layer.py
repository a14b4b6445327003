"""Lean's layer over the rationals against torch's, under hardmax."""

import random
from fractions import Fraction

import numpy as np
import pytest
import torch

from bpverify.bridge.specification import shipped_specification
from bpverify.models.gather_update.layer import GatherUpdate


def random_case(seed):
    """Dyadic weights, so that float64 has the same scores and the same ties as Lean."""
    rng = random.Random(seed)
    n, d, r = rng.randint(2, 4), rng.randint(1, 4), rng.randint(1, 3)

    def draw(shape, low, high, denominator):
        entries = [Fraction(rng.randint(low, high), denominator) for _ in range(np.prod(shape))]
        return np.array(entries).reshape(shape).tolist()

    tensors = {
        "embed.belief": draw((d,), -2, 2, 2),
        "embed.position": draw((n, d), -2, 2, 2),
        "embed.pointer": draw((2, n, d), -2, 2, 2),
        "attn.query": draw((2, r, d), -1, 1, 1),
        "attn.key": draw((2, r, d), -1, 1, 1),
        "attn.value": draw((2, d, d), -4, 4, 4),
        "ffn.read": draw((2, d), -4, 4, 16),
        "ffn.read_bias": draw((2,), 3, 5, 8),
        "ffn.weight": draw((2,), -8, 8, 8),
        "ffn.bias": draw((1,), -8, 8, 8),
    }
    inputs = {
        "beliefs": draw((n,), 1, 15, 16),
        "pointers": [[rng.randrange(n), rng.randrange(n)] for _ in range(n)],
    }
    return {"sizes": [n, d, r], **tensors, **inputs}


@pytest.fixture(scope="module")
def evaluated(evaluate):
    cases = [random_case(seed) for seed in range(40)]
    return list(zip(cases, evaluate(cases), strict=True))


def as_tensor(nested):
    return torch.from_numpy(np.array(nested, dtype=np.float64))


def test_torch_agrees_with_lean(evaluated):
    ffn = shipped_specification().formulas["ffn"]
    for case, tokens in evaluated:
        tensors = {name: as_tensor(entries) for name, entries in case.items() if "." in name}
        output = GatherUpdate.from_tensors(tensors)(
            as_tensor([case["beliefs"]]), torch.tensor([case["pointers"]]), hard=True
        )
        unit = [*case["ffn.weight"], *case["ffn.bias"]]
        expected = [float(ffn(*unit, *map(Fraction, token["slots"]))) for token in tokens]
        assert output[0].tolist() == pytest.approx(expected, rel=1e-9, abs=0)


def test_the_cases_reach_ties_and_both_ends_of_the_clamp(evaluated):
    tokens = [token for _, result in evaluated for token in result]
    scores = [[*map(Fraction, head)] for token in tokens for head in token["scores"]]
    slots = [Fraction(slot) for token in tokens for slot in token["slots"]]
    margin = shipped_specification().constants["clamp"]
    assert any(head.count(max(head)) > 1 for head in scores)
    assert {margin, 1 - margin} <= set(slots)
    assert sum(margin < slot < 1 - margin for slot in slots) > len(slots) / 2
