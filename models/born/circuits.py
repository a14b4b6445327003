"""Circuits of RY and CNOT gates that prepare real, non-negative amplitudes, a batch at a time.

Qubits are set from the most significant down. Each gets a rotation whose angle depends on those
before it, made of a ladder of plain rotations and CNOTs in Gray-code order. A ladder on k controls
needs only 2^k − 1 CNOTs, as its target starts in |0⟩, so q qubits need at most 2^q − q − 1.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from operator import xor

import torch
from torch import Tensor

_BLOCK = 32
_NEGLIGIBLE = 1e-13
"""A control is dropped if that moves no probability by more than this."""


@dataclass(frozen=True, slots=True)
class Ladder:
    """Rotations of `target` by `angles[row]`, with a CNOT from `controls[i]` after rotation i."""

    target: int
    angles: Tensor
    controls: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Cost:
    """The size of one circuit."""

    qubits: int
    ry: int
    cnot: int
    depth: int


@dataclass(frozen=True, slots=True)
class Circuits:
    """One circuit for each row, all with the same wiring. Qubit 0 is the least significant."""

    ladders: tuple[Ladder, ...]

    def simulate(self) -> Tensor:
        """The final amplitudes [row, 2^qubits], from the gates alone.

        Since X·RY(θ) = RY(−θ)·X, a ladder is one rotation for each setting of its controls, by a
        signed sum of its angles, and then at most one flip.
        """
        state = self.ladders[0].angles.new_ones(len(self.ladders[0].angles), 1)
        for ladder in self.ladders:
            bits = (1 << (control - ladder.target - 1) for control in ladder.controls)
            flips = [*accumulate(bits, xor, initial=0)]
            by_flips = torch.zeros_like(state).index_add(1, torch.tensor(flips), ladder.angles)
            last = state.new_zeros(1, state.shape[1])
            last[0, flips[-1]] = 1
            half = _unflipped(_walsh(by_flips), _walsh(last)).div_(2)
            pair = torch.complex(half.cos().mul_(state), half.sin_().mul_(state))
            state = torch.view_as_real(pair).flatten(1)  # interleaves the two
        return state

    def miscalibrated(self, deviation: float, generator: torch.Generator) -> "Circuits":
        """The same circuits with a fixed normal error, in radians, on each rotation."""

        def disturbed(angles: Tensor) -> Tensor:
            noise = torch.randn(angles.shape, generator=generator, dtype=angles.dtype)
            return angles + deviation * noise * (angles != 0)

        return Circuits(tuple(replace(one, angles=disturbed(one.angles)) for one in self.ladders))

    def gates(self, row: int = 0) -> Iterator[tuple[int, int | None, float]]:
        """Each gate's target, and its control if it is a CNOT or else its angle."""
        for ladder in self.ladders:
            controls = (*ladder.controls, None)
            for angle, control in zip(ladder.angles[row].tolist(), controls, strict=True):
                if angle:
                    yield ladder.target, None, angle
                if control is not None:
                    yield ladder.target, control, 0.0

    def cost(self, row: int = 0) -> Cost:
        """Gate counts, and the depth when each gate runs as early as it can."""
        busy_until, rotations, cnots = [0] * len(self.ladders), 0, 0
        for target, control, _ in self.gates(row):
            if control is None:
                rotations += 1
                busy_until[target] += 1
            else:
                cnots += 1
                start = max(busy_until[target], busy_until[control])
                busy_until[target] = busy_until[control] = start + 1
        return Cost(len(self.ladders), rotations, cnots, max(busy_until))

    def qasm(self, row: int = 0) -> str:
        """OpenQASM 2, with no measurement at the end."""
        cost = self.cost(row)
        lines = [
            "OPENQASM 2.0;",
            'include "qelib1.inc";',
            f"// {cost.ry} ry, {cost.cnot} cx, depth {cost.depth}; q[0] is least significant",
            f"qreg q[{cost.qubits}];",
        ]
        lines += (
            f"ry({angle:.17e}) q[{target}];" if by is None else f"cx q[{by}],q[{target}];"
            for target, by, angle in self.gates(row)
        )
        return "\n".join(lines) + "\n"


def prepare(amplitudes: Tensor) -> Circuits:
    """Circuits for amplitudes [row, outcome] of any length, padded with zeros to a power of two."""
    qubits = max(1, (amplitudes.shape[1] - 1).bit_length())
    norms = amplitudes.double()
    if missing := 2**qubits - amplitudes.shape[1]:
        norms = torch.nn.functional.pad(norms, (0, missing))
    ladders = []
    for target in range(qubits):
        low, high = norms[:, 0::2].contiguous(), norms[:, 1::2].contiguous()
        norms = low.hypot(high)
        ladders.append(_ladder(target, *_needed_controls(high.atan2(low).mul_(2), norms)))
    return Circuits(tuple(reversed(ladders)))


def _needed_controls(angles: Tensor, norms: Tensor) -> tuple[Tensor, list[int]]:
    """Drop each control that the angles ignore. A branch with no amplitude can take any angle."""
    rows, kept = len(angles), list[int]()
    for bit in range(angles.shape[1].bit_length() - 1):
        shape = (rows, -1, 2, 1 << len(kept))
        (a0, a1), (n0, n1) = angles.reshape(shape).unbind(2), norms.reshape(shape).unbind(2)
        parts = (slice(-1, None), slice(None))  # one row often settles it
        if any(
            ((a0[r] - a1[r]).abs() * n0[r].minimum(n1[r]) ** 2).max() > _NEGLIGIBLE for r in parts
        ):
            kept.append(bit)
        else:
            angles, norms = a0.where(n0 >= n1, a1).flatten(1), n0.maximum(n1).flatten(1)
    return angles, kept


def _ladder(target: int, wanted: Tensor, bits: list[int]) -> Ladder:
    size = wanted.shape[1]
    steps = torch.arange(size)
    if bits:  # the ladder ends flipped where its last control is set
        wanted = _unflipped(wanted, 1 - 2 * (steps >= size // 2).double())
    angles = _walsh(wanted).gather(1, (steps ^ (steps >> 1)).expand_as(wanted)).div_(size)
    controls = (target + 1 + bits[(step & -step).bit_length() - 1] for step in range(1, size))
    return Ladder(target, angles, tuple(controls))


def _unflipped(angles: Tensor, signs: Tensor) -> Tensor:
    """Where the sign is −1, the angle that stands for a flip as well: X·RY(θ)|0⟩ = RY(π − θ)|0⟩."""
    return torch.addcmul((1 - signs) * (math.pi / 2), angles, signs)


@cache
def _signs(size: int) -> Tensor:
    """The Hadamard matrix: entry (i, j) is −1 to the number of bits that i and j share."""
    if size == 1:
        return torch.ones(1, 1, dtype=torch.float64)
    return torch.kron(torch.tensor([[1.0, 1], [1, -1]]), _signs(size // 2))


def _walsh(x: Tensor) -> Tensor:
    """The Walsh–Hadamard transform of each row, unscaled, five bits of the index at a time."""
    rows, size = x.shape
    if size <= _BLOCK:
        return x @ _signs(size)
    low = (x.reshape(rows, -1, _BLOCK) @ _signs(_BLOCK)).mT
    return _walsh(low.flatten(0, 1)).reshape(low.shape).mT.flatten(1)
