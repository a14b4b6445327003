"""Times Qiskit Aer and PennyLane on the amplitudes [row, 64] in a `.npy` file. Needs no torch.

Each builds a circuit of gates for each row and simulates it. The slow ways get a sample of the
rows, and their time is scaled up. Prints JSON: for each way, seconds and the greatest error.
"""

import json
import sys
import time

import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import StatePreparation
from qiskit_aer import AerSimulator

QUBITS = 6


def aer_state_preparation(rows: np.ndarray) -> np.ndarray:
    simulator, circuits = AerSimulator(method="statevector"), []
    for row in rows:
        circuit = QuantumCircuit(QUBITS)
        circuit.append(StatePreparation(row), range(QUBITS))
        circuit.save_probabilities()
        circuits.append(circuit)
    result = simulator.run(transpile(circuits, simulator, optimization_level=0), shots=1).result()
    return np.array([result.data(i)["probabilities"] for i in range(len(rows))])


def aer_bound_template(rows: np.ndarray) -> np.ndarray:
    """One Möttönen circuit, with every row's angles bound to it in a single job."""
    circuit, binds = QuantumCircuit(QUBITS), {}
    for level, target in enumerate(reversed(range(QUBITS))):
        size = 2**level
        norms = np.linalg.norm(rows.reshape(len(rows), size, 2, -1), axis=-1)
        gray = [i ^ i >> 1 for i in range(size)]
        signs = np.array([[(-1) ** (c & g).bit_count() for g in gray] for c in range(size)])
        angles = 2 * np.arctan2(norms[..., 1], norms[..., 0]) @ signs / size
        for i, parameter in enumerate(ParameterVector(f"t{level}", size)):
            binds[parameter] = angles[:, i].tolist()
            circuit.ry(parameter, target)
            if level:
                circuit.cx(target + (gray[i] ^ gray[(i + 1) % size]).bit_length(), target)
    circuit.save_probabilities()
    simulator = AerSimulator(method="statevector", runtime_parameter_bind_enable=True)
    result = simulator.run(circuit, parameter_binds=[binds], shots=1).result()
    return np.array([result.data(i)["probabilities"] for i in range(len(rows))])


def _pennylane(device: str) -> qml.QNode:
    @qml.qnode(qml.device(device, wires=QUBITS), diff_method=None)
    def circuit(state: np.ndarray) -> object:
        qml.MottonenStatePreparation(state, wires=range(QUBITS))
        return qml.probs()

    return circuit


def pennylane_broadcast(rows: np.ndarray) -> np.ndarray:
    return np.asarray(_pennylane("default.qubit")(rows))


def pennylane_lightning(rows: np.ndarray) -> np.ndarray:
    return np.array([*map(_pennylane("lightning.qubit"), rows)])


if __name__ == "__main__":
    amplitudes, figures = np.load(sys.argv[1]), {}
    ways = {aer_state_preparation: 47, aer_bound_template: 1}
    for way, stride in (ways | {pennylane_broadcast: 1, pennylane_lightning: 47}).items():
        sample, times = amplitudes[::stride], []
        for _ in range(5):
            start = time.perf_counter()
            found = way(sample)
            times.append((time.perf_counter() - start) * len(amplitudes) / len(sample))
        figures[way.__name__] = [min(times), float(np.abs(found - sample**2).max())]
    print(json.dumps(figures))
