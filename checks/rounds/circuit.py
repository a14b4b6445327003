"""A captured graph as a circuit of single numbers, in which what each one reads can be seen.

Steps that only move numbers leave no node. A number that is masked, or multiplied by an exact
zero, is cut off from its reader. That is right only if it is modest, so it is listed as `dropped`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bpverify.checks.modules.rules import RULES, UnsupportedError
from bpverify.core.limits import Limit
from bpverify.models.capture.graph import kernel

NODES = Limit(4_000_000, "single numbers")

MODEST = 1e20
"""A dropped number must stay below this, which is lost in a mask of −1e30 even in float32."""

_NO_WEIGHT = 800
"""A score this far below the log of the sum gets a weight of exactly zero, even in float64."""

_MASK_FROM = -1e4

_ONE_ROUNDING = frozenset(f"aten.{name}" for name in ("add", "sub", "mul", "div", "neg", "relu"))
"""Only these are worked out on constants, and only where nothing is lost. All else stays a node."""


class Apply(NamedTuple):
    """An elementwise operation. Each `SLOT` among `args` stands for the node's next operand."""

    operation: str
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        """Without the overload."""
        return self.operation.rpartition(".")[0]

    def arguments(self, operands: Sequence[Any]) -> list[Any]:
        """With the operands in their places."""
        supply = iter(operands)
        return [next(supply) if each is SLOT else each for each in self.args]


class Dot(NamedTuple):
    """A weighted sum, taken in any order."""

    weights: tuple[float, ...]
    bias: float


class LogSum(NamedTuple):
    """log Σ exp, which is only what the model computes if it is above `floor`."""

    floor: float


class Normalised(NamedTuple):
    """One element of a LayerNorm or RMSNorm of the operands, before its weight and bias."""

    place: int
    eps: float
    subtract_mean: bool


SLOT = Ellipsis
INPUT, CONSTANT = "input", "constant"
ADD, SUBTRACT, MULTIPLY, DIVIDE = (
    Apply(f"aten.{name}.Tensor", (SLOT, SLOT)) for name in ("add", "sub", "mul", "div")
)
MAXIMUM, MINIMUM = (Apply(f"aten.{name}.default", (SLOT, SLOT)) for name in ("maximum", "minimum"))
EXP, ABS, SQRT = (Apply(f"aten.{name}.default", (SLOT,)) for name in ("exp", "abs", "sqrt"))


@dataclass
class Circuit:
    """Node k is `kinds[k]` of the earlier nodes `operands[k]`. Node 0 is the constant zero."""

    dtype: torch.dtype
    kinds: list[Hashable] = field(default_factory=list)
    operands: list[tuple[int, ...]] = field(default_factory=list)
    constants: dict[int, float] = field(default_factory=dict)
    dropped: set[int] = field(default_factory=set)
    _numbered: dict[float, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.constant(0.0)
        self._swallows = -4 * MODEST / torch.finfo(self.dtype).eps

    def node(self, kind: Hashable, operands: Sequence[int] = ()) -> int:
        """A new one. Equal nodes are not merged, since they need not round alike."""
        self.kinds.append(kind)
        self.operands.append(tuple(operands))
        return len(self.kinds) - 1

    def constant(self, value: float) -> int:
        """The node that holds it."""
        if value not in self._numbered:
            self._numbered[value] = self.node(CONSTANT)
            self.constants[self._numbered[value]] = value
        return self._numbered[value]

    def apply(self, kind: Apply, operands: Sequence[int]) -> int:
        """An elementwise operation, unless a constant operand decides it."""
        values = [*map(self.constants.get, operands)]
        if None not in values and kind.name in _ONE_ROUNDING and not kind.kwargs:
            own, exact = (
                float(kernel(kind.operation)(*kind.arguments([*torch.tensor(values, dtype=dtype)])))
                for dtype in (self.dtype, torch.float64)
            )
            if own == exact:
                return self.constant(own)
        if kind in (ADD, MULTIPLY) and values.count(None) == 1:
            x, other = operands if values[0] is None else operands[::-1]
            value = self.constants[other]
            if value < self._swallows if kind == ADD else value == 0:
                self.dropped.add(x)
                return other
            if value == 0:  # a product keeps a positive number's logarithm in use
                return self.node(MULTIPLY, (x, self.constant(1.0)))
        if kind.name == MULTIPLY.name and 0 in kind.args:
            self.dropped.update(operands)
            return 0
        if kind.name not in RULES:
            raise UnsupportedError(kind.name)
        return self.node(kind, operands)

    def dot(self, operands: Sequence[int], weights: Sequence[float], bias: float = 0.0) -> int:
        """Σ weight·operand + bias."""
        if 0 in weights or 0 in operands:
            self.dropped.update(
                x for x, weight in zip(operands, weights, strict=True) if not weight
            )
            pairs = [
                (x, weight) for x, weight in zip(operands, weights, strict=True) if x and weight
            ]
            if not all(map(math.isfinite, weights)):
                raise UnsupportedError("a weight that is not finite")
            operands, weights = [x for x, _ in pairs], [weight for _, weight in pairs]
        if not operands:
            return self.constant(bias)
        if (*weights, bias) == (1, 0):
            return operands[0]
        return self.node(Dot(tuple(weights), bias), operands)

    def total(self, operands: Sequence[int]) -> int:
        """Their sum."""
        return self.dot(operands, [1.0] * len(operands))

    def inner(self, left: Sequence[int], right: Sequence[int], bias: int = 0) -> int:
        """Σ left·right + bias, where any of them may vary."""
        for operands, others in ((left, right), (right, left)):
            weights = [*map(self.constants.get, others)]
            if None not in weights:
                known: Any = weights
                if bias in self.constants:
                    return self.dot(operands, known, self.constants[bias])
                return self.dot([*operands, bias], [*known, 1.0])
        products = [self.apply(MULTIPLY, pair) for pair in zip(left, right, strict=True)]
        return self.total([*products, bias])

    def folded(self, kind: Apply) -> Callable[[Sequence[int]], int]:
        """A product or an extreme of many. Only a product can be of none."""
        return lambda operands: reduce(
            lambda a, b: self.apply(kind, (a, b)), operands or [self.constant(1.0)]
        )

    def _masked(self, score: int) -> bool:
        return self.constants.get(score, 0) <= _MASK_FROM

    def log_sum(self, scores: Sequence[int]) -> int:
        """log Σ exp, without the masked scores."""
        if all(map(self._masked, scores)):
            return self.node(LogSum(-math.inf), scores)
        masks = [self.constants[x] for x in scores if self._masked(x)]
        floor = max(masks, default=-math.inf) + _NO_WEIGHT
        node = self.node(LogSum(floor), [x for x in scores if not self._masked(x)])
        self.dropped.update([node] if masks else [])
        return node

    def softmax(self, scores: Sequence[int]) -> list[int]:
        """As exp(score − log Σ exp)."""
        if all(map(self._masked, scores)):
            if len({*scores}) > 1 or math.isinf(self.constants[scores[0]]):
                raise UnsupportedError("a softmax of a row that is all masked")
            return [self.apply(DIVIDE, (self.constant(1.0), self.constant(len(scores))))] * len(
                scores
            )
        total = self.log_sum(scores)
        return [
            0 if self._masked(x) else self.apply(EXP, [self.apply(SUBTRACT, (x, total))])
            for x in scores
        ]

    def numbers(self, constant: Tensor) -> Tensor:
        """The nodes that hold a tensor's numbers."""
        distinct, places = constant.double().unique(return_inverse=True)
        return torch.tensor([*map(self.constant, distinct.tolist())], dtype=torch.long)[places]
