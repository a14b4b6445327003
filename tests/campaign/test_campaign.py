"""About a minute of the campaign, and proof that it would notice each kind of fault."""

import pytest

from bpverify.checks.modules import functions, rules
from bpverify.models.capture import capture, memory
from tests.campaign.planting import plant
from tests.campaign.trial import through_composition, through_the_bound, through_verify


@pytest.mark.parametrize("first", range(0, 300, 150))
def test_no_planted_fault_is_certified(first):
    outcomes = [*map(through_the_bound, range(first, first + 150))]
    assert [each.case for each in outcomes if each.false_certificate] == []
    assert sum(each.twin_certified for each in outcomes) > 100


@pytest.mark.parametrize("seed", range(3))
def test_nor_is_one_through_verify(seed):
    assert not through_verify(seed).false_certificate


@pytest.mark.parametrize("seed", range(8))
def test_nor_is_one_among_messages(seed):
    outcome = through_composition(seed)
    assert not outcome.false_certificate
    assert outcome.twin_certified


def seeds_where(wanted, count=4):
    found = (seed for seed in range(2000) if wanted(plant(seed)))
    return [next(found) for _ in range(count)]


def test_it_notices_a_write_that_the_capture_loses(monkeypatch):
    seeds = seeds_where(lambda case: case.kind == "dropout alias")
    monkeypatch.setattr(memory.Memory, "write", lambda *arguments: None)
    assert any(through_the_bound(seed).false_certificate for seed in seeds)


def test_it_notices_a_branch_that_the_capture_ignores(monkeypatch):
    seeds = seeds_where(lambda case: case.kind in ("large batch", "one batch size"))
    monkeypatch.setattr(capture.Watcher, "object_to", lambda *arguments: None)
    assert any(through_the_bound(seed).false_certificate for seed in seeds)


def test_it_notices_a_rule_that_drops_its_curvature(monkeypatch):
    # On narrow boxes the curvature is below the slack, so only about three cases in ten show it.
    seeds = seeds_where(lambda c: c.kind == "threshold" and ("exp", 1) in c.faulty.steps, 8)
    quadratic = functions.quadratic

    def flat(x):
        with monkeypatch.context() as patch:
            patch.setattr(
                functions, "quadratic", lambda x, v, s, c, e: quadratic(x, v, s, 0 * c, e)
            )
            return functions.exp(x)

    monkeypatch.setitem(rules.RULES, "aten.exp", flat)
    assert any(through_the_bound(seed).false_certificate for seed in seeds)
