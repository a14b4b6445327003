import pytest
import torch

import bpverify
from bpverify.checks.logic.turing import wrong_runs
from bpverify.models.logic.turing_learner import split, wrong
from bpverify.models.logic.turing_machines import MACHINES, Machine


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_a_machine_does_its_arithmetic_and_each_part_of_the_data_has_every_rule(machine):
    assert not wrong_runs(Stepping(machine), machine)
    parts = split(machine, torch.Generator().manual_seed(0))
    assert sorted(parts.training + parts.validation + parts.test) == machine.reachable(8)
    for part in (parts.training, parts.validation, parts.test):
        assert {each.read for each in part} == set(machine.rules)


class Stepping:
    """A stand-in for a model, which follows a machine's rules."""

    def __init__(self, machine):
        self.step = lambda configurations: list(map(machine.step, configurations))


def test_a_wrong_halting_step_is_caught():
    right = MACHINES["increment"]
    faulty = Stepping(Machine({**right.rules, "B_": "_NH"}, right.meaning))
    assert wrong_runs(faulty, right) == ["1" * length for length in range(1, 9)]
    assert len(wrong(faulty, right, right.reachable(8))) == 8


def test_bit_flip_is_learned():
    result = bpverify.logic_turing("bit-flip")
    assert (result.validation_accuracy[-1], result.configurations, result.runs) == (1, 4096, 510)
    assert result.wrong_steps <= 2  # the last steps depend on the processor's rounding
    assert bool(result) == (not result.wrong_steps and not result.wrong_runs)
