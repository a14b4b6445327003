"""The one breadth-first search over states. A state is a row of numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

STATES = 100_000
"""The default for the most states that one search may visit."""

BYTES = 2**28
_BYTES_AT_ONCE = 2**18

Rows = NDArray[Any]
Flags = NDArray[np.bool_]
Step = Callable[[Rows], Rows]
"""From states [state, width] to their successors [state, letter, width]."""


class ExplosionError(Exception):
    """A search passed its limit, so the answer is undecided. The message states the limit."""


@dataclass(frozen=True, slots=True)
class Explored:
    """The states in the order found, and `moves` [state, letter] between them.

    If the search met its goal, `path` has the letters of the first shortest string to it, and
    `rows` ends in that state.
    """

    rows: Rows
    moves: Rows
    path: list[int] | None = None


def explore(
    start: Rows, step: Step, limit: int, subject: str, goal: Callable[[Rows], Flags] | None = None
) -> Explored:
    """Visit every reachable state, or stop at the nearest one that meets `goal`."""
    keys, origins = [start.tobytes()], [(0, 0)]
    number, moves, done = {keys[0]: 0}, [], 0

    def rows(some: list[bytes]) -> Rows:
        return np.frombuffer(b"".join(some), start.dtype).reshape(len(some), -1)

    while done < len(keys):
        if len(keys) > limit:
            raise ExplosionError(f"{subject} has over {limit:,} states; raise --max-states")
        if len(keys) * start.nbytes > BYTES:
            raise ExplosionError(f"the states of {subject} take over {BYTES // 2**20} MiB")
        front = rows(keys[done : done + 1 + _BYTES_AT_ONCE // start.nbytes])
        if goal and (met := np.flatnonzero(goal(front))).size:
            path, at = [], done + int(met[0])
            while at:
                at, symbol = origins[at]
                path.append(symbol)
            return Explored(front[met[:1]], np.empty(0), path[::-1])
        reached = np.ascontiguousarray(step(front), start.dtype)
        letters = reached.shape[1]
        for at, key in enumerate(reached.view(f"V{start.nbytes}").ravel().tolist()):
            if key not in number:
                number[key] = len(keys)
                keys.append(key)
                origins.append((done + at // letters, at % letters))
            moves.append(number[key])
        done += len(front)
    return Explored(rows(keys), np.reshape(moves, (len(keys), -1)))


def distinct(rows: Rows) -> tuple[Rows, Rows]:
    """The distinct rows of a matrix, and the number of each row among them."""
    packed = np.ascontiguousarray(rows + 0)  # turns -0.0 into 0.0
    keys = packed.view(f"V{packed.itemsize * packed.shape[1]}").ravel()
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return packed[first], numbers
