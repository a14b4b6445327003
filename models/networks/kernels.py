"""The transformer's blocks on a CPU, with each softmax of summed logs evaluated as a product.

Cases run side by side in lanes, the last axis of every array, so that inner loops vectorise.
Products can underflow where logs cannot. So each message keeps its least positive value, and a
case is marked unsafe as soon as a product of those falls below `TINY`. In every other case, a
zero is a true zero.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bpverify.models.networks.graph import Wiring
from bpverify.models.networks.network import Floats, Integers

TINY = 1e-280

Flags = NDArray[np.bool_]

_kernel = njit(cache=True, nogil=True, error_model="numpy")


@_kernel
def _observe(state_start: Integers, observed: Integers, count: int, out: Floats) -> None:
    """Likelihoods [state, lane] of the first `count` variables. A negative state is unobserved."""
    out[: state_start[count]] = 1.0
    for lane in range(len(observed)):
        for v in range(observed.shape[1]):
            if observed[lane, v] >= 0:
                for s in range(state_start[v], state_start[v + 1]):
                    out[s, lane] = s - state_start[v] == observed[lane, v]


@_kernel
def _normalise(values: Floats, low: int, high: int, total: Floats, least: Floats) -> None:
    """Scale rows `low:high` to sum to 1 in each lane, and note the sum and the least positive."""
    lanes = values.shape[1]
    for lane in range(lanes):
        total[lane] = 0.0
        least[lane] = 1.0
    for s in range(np.uint64(low), np.uint64(high)):
        for lane in range(lanes):
            total[lane] += values[s, lane]
    for s in range(np.uint64(low), np.uint64(high)):
        for lane in range(lanes):
            value = values[s, lane] / max(total[lane], 1e-300)
            values[s, lane] = value
            least[lane] = min(least[lane], value if value > 0 else 1.0)


@_kernel
def sweep(
    wiring: Wiring,
    entries: Floats,
    least_entry: Floats,
    observed: Integers,
    lanes: int,
    outputs: tuple[Floats, Floats],
    unsafe: Flags,
) -> None:
    """On a junction tree, run each head once: towards the roots, and then back.

    On the way back, a separator's posterior over its upward message stands for the downward one.
    """
    state_start, edge_start, row_start, cell_start, _, edge_variable, cells = wiring
    beliefs, log_weight = outputs
    factors = len(edge_start) - 1
    up, posterior = np.empty((state_start[-1], lanes)), np.empty((state_start[-1], lanes))
    total, least = np.empty((factors, lanes)), np.ones((len(state_start), lanes))
    weight, floor = np.empty(lanes), np.empty(lanes)
    for first in range(0, len(observed), lanes):
        cases = min(lanes, len(observed) - first)
        _observe(state_start, observed[first : first + cases], factors, up)
        for step in range(2 * factors):
            rising = step < factors
            f = step if rising else 2 * factors - 1 - step
            edge, arity = edge_start[f], np.uint64(edge_start[f + 1] - edge_start[f])
            above = edge_variable[edge]
            low, high = state_start[above], state_start[above + 1]
            if rising:
                up[low:high] = 0.0
                posterior[low:high] = 1.0 if high - low == 1 else 0.0
            else:
                for s in range(np.uint64(low), np.uint64(high)):
                    for lane in range(lanes):
                        posterior[s, lane] /= max(up[s, lane] * total[f, lane], 1e-300)
                for e in range(edge + 1, edge_start[f + 1]):
                    v = edge_variable[e]
                    posterior[state_start[v] : state_start[v + 1]] = 0.0
            cell = np.uint64(cell_start[f])
            for row in range(row_start[f], row_start[f + 1]):
                entry, parent, own = entries[row], cells[cell], cells[cell + np.uint64(1)]
                for lane in range(lanes):
                    weight[lane] = entry * up[own, lane]
                for at in range(cell + np.uint64(2), cell + arity):
                    state = cells[at]
                    for lane in range(lanes):
                        weight[lane] *= up[state, lane]
                if rising:
                    for lane in range(lanes):
                        up[parent, lane] += weight[lane]
                else:
                    for lane in range(lanes):
                        weight[lane] *= posterior[parent, lane]
                    for at in range(cell + np.uint64(1), cell + arity):
                        state = cells[at]
                        for lane in range(lanes):
                            posterior[state, lane] += weight[lane]
                cell += arity
            if rising:
                _normalise(up, low, high, total[f], least[above])
                floor[:] = least_entry[f]
                for e in range(edge + 2, edge_start[f + 1]):
                    for lane in range(lanes):
                        floor[lane] *= least[edge_variable[e], lane]
                for lane in range(cases):
                    log_weight[first + lane] += np.log(total[f, lane])
                    unsafe[first + lane] |= floor[lane] < TINY
        for v in range(observed.shape[1]):
            _normalise(posterior, state_start[v], state_start[v + 1], weight, floor)
        for lane in range(cases):
            for s in range(beliefs.shape[1]):
                beliefs[first + lane, s] = posterior[s, lane]


@_kernel
def _send_to_factors(
    wiring: Wiring, by_variable: Integers, runs: Integers, belief: Floats, mu: Floats, nu: Floats
) -> None:
    """Multiply `belief` by all of `mu`, and leave in `nu` the products that leave one edge out."""
    lanes = mu.shape[1]
    after = np.empty(lanes)
    for v in range(len(runs) - 1):
        for s in range(wiring.state_start[v + 1] - wiring.state_start[v]):
            state = np.uint64(wiring.state_start[v] + s)
            for k in range(runs[v], runs[v + 1]):
                slot = np.uint64(wiring.slot_start[by_variable[k]] + s)
                for lane in range(lanes):
                    nu[slot, lane] = belief[state, lane]
                for lane in range(lanes):
                    belief[state, lane] *= mu[slot, lane]
            after[:] = 1.0
            for k in range(runs[v + 1] - 1, runs[v] - 1, -1):
                slot = np.uint64(wiring.slot_start[by_variable[k]] + s)
                for lane in range(lanes):
                    nu[slot, lane] *= after[lane]
                    after[lane] *= mu[slot, lane]


@_kernel
def _send_to_variables(wiring: Wiring, entries: Floats, nu: Floats, fresh: Floats) -> None:
    """Sum each row's product that leaves one edge out into that edge's slot of `fresh`."""
    state_start, edge_start, row_start, cell_start, slot_start, edge_variable, cells = wiring
    lanes = nu.shape[1]
    before, after = np.empty((64, lanes)), np.empty(lanes)
    slots = np.empty(64, dtype=np.uint64)
    fresh[:] = 0.0
    for f in range(len(edge_start) - 1):
        edge, arity, cell = edge_start[f], edge_start[f + 1] - edge_start[f], cell_start[f]
        for row in range(row_start[f], row_start[f + 1]):
            for lane in range(lanes):
                after[lane] = entries[row]
            for k in range(arity):
                slot = np.uint64(
                    slot_start[edge + k] + cells[cell + k] - state_start[edge_variable[edge + k]]
                )
                slots[k] = slot
                for lane in range(lanes):
                    before[k, lane] = after[lane]
                    after[lane] *= nu[slot, lane]
            after[:] = 1.0
            for k in range(arity - 1, -1, -1):
                slot = slots[k]
                for lane in range(lanes):
                    fresh[slot, lane] += before[k, lane] * after[lane]
                    after[lane] *= nu[slot, lane]
            cell += arity


@_kernel
def _mark(
    least: Floats, edges: Integers, runs: Integers, start: Floats, floor: Floats, unsafe: Flags
) -> None:
    """Mark the lanes in which some node's product of least values is tiny."""
    for node in range(len(runs) - 1):
        floor[:] = start[node]
        for k in range(runs[node], runs[node + 1]):
            edge = edges[k]
            for lane in range(len(floor)):
                floor[lane] *= least[edge, lane]
        for lane in range(len(floor)):
            unsafe[lane] |= floor[lane] < TINY


@_kernel
def iterate(
    wiring: Wiring,
    by_variable: Integers,
    runs: Integers,
    entries: Floats,
    least_entry: Floats,
    observed: Integers,
    settings: tuple[float, int, float],
    outputs: tuple[Floats, Floats, Floats],
    unsafe: Flags,
) -> int:
    """Run parallel rounds with a lane for each case, and return their number.

    `by_variable` lists the edges of each variable in turn, from `runs`. `log_weight` gains the
    Bethe estimate, which holds at a fixed point.
    """
    state_start, edge_start, _, _, slot_start, _, _ = wiring
    damping, iterations, tolerance = settings
    beliefs, log_weight, change = outputs
    lanes, edges, variables = len(observed), len(by_variable), len(runs) - 1
    likelihood, belief = np.empty((state_start[-1], lanes)), np.empty((state_start[-1], lanes))
    mu, nu = np.ones((slot_start[-1], lanes)), np.empty((slot_start[-1], lanes))
    fresh, sent = np.empty_like(mu), np.ones((edges, lanes))
    least, total = np.empty((edges, lanes)), np.empty(lanes)
    by_factor, ones = np.arange(edges), np.ones(variables)
    _observe(state_start, observed, variables, likelihood)
    for e in range(edges):
        _normalise(mu, slot_start[e], slot_start[e + 1], total, least[e])
    rounds, settled = 0, False
    while True:
        _mark(least, by_variable, runs, ones, total, unsafe)
        for s in range(len(belief)):
            for lane in range(lanes):
                belief[s, lane] = likelihood[s, lane]
        _send_to_factors(wiring, by_variable, runs, belief, mu, nu)
        for e in range(edges):
            _normalise(nu, slot_start[e], slot_start[e + 1], total, least[e])
        if settled or rounds == iterations:
            break
        _mark(least, by_factor, edge_start, least_entry, total, unsafe)
        _send_to_variables(wiring, entries, nu, fresh)
        change[:] = 0.0
        for e in range(edges):
            _normalise(fresh, slot_start[e], slot_start[e + 1], sent[e], least[e])
            for slot in range(np.uint64(slot_start[e]), np.uint64(slot_start[e + 1])):
                for lane in range(lanes):
                    new, old = fresh[slot, lane], mu[slot, lane]
                    change[lane] = max(change[lane], abs(new - old) / max(min(new, old), 1e-300))
                    mu[slot, lane] = damping * old + (1 - damping) * new if new > 0 else 0.0
            if damping > 0:
                _normalise(mu, slot_start[e], slot_start[e + 1], total, least[e])
        rounds, settled = rounds + 1, True
        for lane in range(lanes):
            change[lane] = np.log1p(change[lane])  # the largest |log new - log old|
            settled &= unsafe[lane] or change[lane] < tolerance
    for f in range(len(edge_start) - 1):
        for lane in range(lanes):
            log_weight[lane] += np.log(sent[edge_start[f], lane])
            for e in range(edge_start[f] + 1, edge_start[f + 1]):
                overlap = 0.0
                for slot in range(slot_start[e], slot_start[e + 1]):
                    overlap += mu[slot, lane] * nu[slot, lane]
                log_weight[lane] -= np.log(max(overlap, 1e-300))
    floor = np.empty(lanes)
    for v in range(variables):
        _normalise(belief, state_start[v], state_start[v + 1], total, floor)
        for lane in range(lanes):
            log_weight[lane] += np.log(total[lane])
    for lane in range(lanes):
        for s in range(beliefs.shape[1]):
            beliefs[lane, s] = belief[s, lane]
    return rounds
