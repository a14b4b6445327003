"""Five machines. A number is written from cell 1, highest bit first, with the head on that cell."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

CELLS = 16
SYMBOLS = "01_"
STATES = "ABCH"
HALT = "H"
MOVES = {"L": -1, "N": 0, "R": 1}


class Configuration(NamedTuple):
    """The whole state of a run."""

    tape: str
    head: int
    state: str

    @classmethod
    def start(cls, bits: str) -> Self:
        """The first configuration on an input."""
        return cls(f"_{bits}".ljust(CELLS, "_"), 1, "A")

    @property
    def read(self) -> str:
        """The state and the symbol under the head, which together choose the rule."""
        return self.state + self.tape[self.head]

    def __str__(self) -> str:
        return f"{self.tape[: self.head]}[{self.state}]{self.tape[self.head :]}"


@dataclass(frozen=True, slots=True)
class Machine:
    """`rules` maps a state and a symbol to what is written, the move and the next state.

    `meaning(x, n)` is the number that a run on the n-bit number x should leave on the tape.
    """

    rules: Mapping[str, str]
    meaning: Callable[[int, int], int]

    def step(self, now: Configuration) -> Configuration:
        """The next configuration."""
        written, move, state = list(self.rules[now.read])
        tape = now.tape[: now.head] + written + now.tape[now.head + 1 :]
        return Configuration(tape, now.head + MOVES[move], state)

    def run(self, bits: str) -> list[Configuration]:
        """Every configuration from the first to the halted one."""
        run = [Configuration.start(bits)]
        while run[-1].state != HALT:
            run.append(self.step(run[-1]))
        return run

    def reachable(self, most_bits: int) -> list[Configuration]:
        """Each configuration from which a run takes a step, halting steps included."""
        return sorted({each for bits in inputs(most_bits) for each in self.run(bits)[:-1]})


def inputs(most_bits: int) -> Iterator[str]:
    """Every string of one to `most_bits` bits."""
    for length in range(1, most_bits + 1):
        yield from map("".join, product("01", repeat=length))


_TO_THE_END = {"A0": "0RA", "A1": "1RA"}

MACHINES = {
    "increment": Machine(
        {**_TO_THE_END, "A_": "_LB", "B1": "0LB", "B0": "1NH", "B_": "1NH"}, lambda x, n: x + 1
    ),
    "decrement": Machine(
        {**_TO_THE_END, "A_": "_LB", "B0": "1LB", "B1": "0NH", "B_": "_NH"},
        lambda x, n: (x - 1) % 2**n,
    ),
    "bit-flip": Machine({"A0": "1RA", "A1": "0RA", "A_": "_NH"}, lambda x, n: 2**n - 1 - x),
    # The shifts carry one bit in their state.
    "left-shift": Machine(
        {**_TO_THE_END, "A_": "_LB", "B0": "0LB", "B1": "0LC", "C0": "1LB", "C1": "1LC"}
        | {"B_": "_NH", "C_": "1NH"},
        lambda x, n: 2 * x,
    ),
    "right-shift": Machine(
        {"A0": "0RA", "A1": "0RB", "B0": "1RA", "B1": "1RB", "A_": "_NH", "B_": "_NH"},
        lambda x, n: x // 2,
    ),
}
