"""Expressions in floats, at many points at once. This guides the search, and decides nothing."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bpverify.bridge.expressions.definitions import unfold, without_derivatives
from bpverify.bridge.expressions.tree import Node, Relation, call, variable, walk
from bpverify.checks.derive.problem import Domain

Floats = NDArray[np.float64]
NOISE = 1e-9
_DRAWS, _KEPT = 6000, 300

_OPERATIONS: dict[str, Callable[..., Floats]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "exp": np.exp,
    "log": np.log,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
}


class Cloud:
    """Columns of values for the variables, and what follows from them."""

    def __init__(self, columns: Mapping[str, Floats], size: int) -> None:
        self.columns, self.size = columns, size
        self._known: dict[Node, Floats] = {}

    @staticmethod
    def of_scores(domain: Domain, scores: Floats) -> "Cloud":
        """From a row for each variable in sorted order: its value if real, else its log-odds."""
        rows = Cloud(dict(zip(sorted(domain.variables), scores, strict=True)), scores.shape[1])
        columns = {
            name: row if name in domain.real else rows.at(call("sigmoid", variable(name)))
            for name, row in rows.columns.items()
        }
        return Cloud(columns, rows.size)

    def at(self, node: Node) -> Floats:
        """The values of `node`, which are NaN or infinite where it has none."""
        if node not in self._known:
            if node.op == "var":
                found = self.columns[node.name]
            elif node.op == "num":
                found = np.full(self.size, float(min(node.value, Fraction(10**300))))
            elif node.op == "diff":
                found = [*map(self.at, walk(without_derivatives(node)))][-1]
            elif meaning := unfold(node):
                found = self.at(meaning)
            else:
                with np.errstate(all="ignore"):
                    found = _OPERATIONS[node.op](*map(self.at, node.args))
            self._known[node] = found
        return self._known[node]

    def margin(self, relation: Relation) -> Floats:
        """By how much the relation holds, relative to its sides. It is negative where it fails."""
        left, right = self.at(relation.left), self.at(relation.right)
        with np.errstate(all="ignore"):
            gap: Floats = (right - left) / (1 + np.abs(left) + np.abs(right))
        return {"=": -np.abs(gap), "!=": np.abs(gap)}.get(relation.op, gap)

    def allows(self, relation: Relation) -> bool:
        """Whether the relation seems to be defined and true."""
        margin = self.margin(relation)
        return bool(np.sum(margin < -1e-7) == 0 and np.sum(np.isnan(margin)) <= self.size // 10)


@lru_cache(maxsize=256)
def sample(domain: Domain) -> Cloud:
    """Points that seem to meet the assumptions. There may be none."""
    draw = np.random.default_rng(0)
    shape = len(domain.variables), _DRAWS if domain.assumptions else _KEPT
    cloud = Cloud.of_scores(domain, draw.normal(size=shape) * draw.choice([0.3, 1, 3], shape[1]))
    kept = np.ones(cloud.size, dtype=bool)
    for relation in domain.assumptions:
        if relation.op == "=" and (name := relation.left.name):
            cloud = Cloud({**cloud.columns, name: cloud.at(relation.right)}, cloud.size)
    for relation in domain.assumptions:
        kept &= cloud.margin(relation) >= 0
    for name in domain.variables - domain.real:
        kept &= (cloud.columns[name] > 0) & (cloud.columns[name] < 1)
    places = np.flatnonzero(kept)[:_KEPT]
    return Cloud({name: column[places] for name, column in cloud.columns.items()}, len(places))
