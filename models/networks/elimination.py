"""Chooses the order in which variables are summed out, which sets the junction tree's size."""

import heapq
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

HOPELESS = 2**44
"""The search stops once its cliques have this many entries."""

_WORTH_A_RETRY = 1000  # entries for each variable
_RETRIES = 6


@dataclass(frozen=True, slots=True)
class Elimination:
    """Each variable in turn, with its neighbours at that time. Incomplete if `HOPELESS`."""

    neighbours: dict[int, set[int]]
    entries: int


def eliminate(sizes: Sequence[int], scopes: Sequence[Sequence[int]]) -> Elimination:
    """Least fill-in first. A large result is tried again, with ties broken at random."""
    best = _greedy(sizes, scopes, None)
    for seed in range(_RETRIES):
        if not _WORTH_A_RETRY * len(sizes) * (seed + 1) < best.entries < HOPELESS:
            break
        best = min(best, _greedy(sizes, scopes, random.Random(seed)), key=lambda e: e.entries)
    return best


def _greedy(
    sizes: Sequence[int], scopes: Sequence[Sequence[int]], ties: random.Random | None
) -> Elimination:
    """Fill-in is the pairs of neighbours less the triangles, which are counted as edges change."""
    around: list[set[int]] = [set() for _ in sizes]
    triangles = [0] * len(sizes)
    bits = [math.log2(size) for size in sizes]
    weight = list(bits)
    noise = [4 * ties.random() if ties else 0.0 for _ in sizes]

    def connect(group: set[int]) -> set[int]:
        touched = set(group)
        for a in group:
            for b in group - around[a]:
                if a != b:
                    common = around[a] & around[b]
                    for c in common:
                        triangles[c] += 1
                    for one, other in ((a, b), (b, a)):
                        triangles[one] += len(common)
                        around[one].add(other)
                        weight[one] += bits[other]
                    touched |= common
        return touched

    def cost(v: int) -> tuple[int, float, int]:
        degree = len(around[v])
        return degree * (degree - 1) // 2 - triangles[v], weight[v] + noise[v], v

    for scope in scopes:
        connect(set(scope))
    heap = sorted(map(cost, range(len(sizes))))
    done: dict[int, set[int]] = {}
    entries = 0
    while heap and entries < HOPELESS:
        popped = heapq.heappop(heap)
        v = popped[2]
        if v in done or popped != cost(v):
            continue
        done[v] = around[v]
        entries += sizes[v] * math.prod(sizes[u] for u in around[v])
        touched = connect(around[v])
        for u in around[v]:
            around[u].remove(v)
            triangles[u] -= len(around[v]) - 1
            weight[u] -= bits[v]
        for u in touched - {v}:
            heapq.heappush(heap, cost(u))
    return Elimination(done, entries)
