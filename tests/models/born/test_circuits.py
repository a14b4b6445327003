import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, qasm2, transpile
from qiskit.circuit.library import StatePreparation
from qiskit.quantum_info import Statevector

from bpverify import born
from bpverify.models.born.circuits import prepare


def hold_to_qiskit(logits):
    result = born(logits)
    circuit = qasm2.loads(result.qasm(), strict=True)
    p = np.zeros(2**circuit.num_qubits)
    p[: len(logits)] = torch.tensor(logits, dtype=torch.float64).softmax(-1).numpy()
    assert np.abs(Statevector(circuit).probabilities() - p).max() < 1e-10
    counts, cost = circuit.count_ops(), result.circuit
    assert (cost.ry, cost.cnot) == (counts.get("ry", 0), counts.get("cx", 0))
    assert cost.depth == circuit.depth()
    theirs = QuantumCircuit(circuit.num_qubits)
    theirs.append(StatePreparation(np.sqrt(p)), theirs.qubits)
    unrolled = transpile(theirs, basis_gates=["u", "cx"], optimization_level=1)
    assert cost.cnot <= unrolled.count_ops().get("cx", 0)
    return cost


@pytest.mark.parametrize(("length", "cnots"), [(1, 0), (3, 1), (8, 4), (1000, 1013)])
def test_qiskit_gets_the_same_probabilities_with_no_fewer_cnots(length, cnots):
    assert hold_to_qiskit(np.random.default_rng(length).normal(size=length) * 2).cnot == cnots


@settings(max_examples=60)
@given(st.lists(st.sampled_from([0, 0, 1, 2.5, -np.inf, -np.inf]), min_size=1, max_size=18))
def test_masks_and_ties(logits):
    hold_to_qiskit([*logits, 0] if max(logits) < 0 else logits)


def test_negligible_branches_cost_no_cnots():
    assert hold_to_qiskit([-35.3, -10.4, 52.7, 10.0, 30.2]).cnot == 1


def test_a_product_state_needs_no_cnot():
    assert hold_to_qiskit(np.arange(16.0)).cnot == 0


def test_the_simulator_follows_the_gates_of_each_row_even_when_they_are_wrong():
    generator = torch.Generator().manual_seed(0)
    rows = torch.rand(3, 11, generator=generator).tril(6)
    circuits = prepare(rows).miscalibrated(0.3, generator)
    for row, ours in enumerate(circuits.simulate().numpy()):
        assert np.allclose(Statevector(qasm2.loads(circuits.qasm(row))).data, ours, atol=1e-12)
        assert not np.allclose(ours[:11], (rows[row] / rows[row].norm()).numpy(), atol=1e-2)
