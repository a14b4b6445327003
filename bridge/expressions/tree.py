"""Expressions as they were typed. Nothing here simplifies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from hashlib import blake2b


@dataclass(frozen=True, slots=True)
class Node:
    """An operation and its operands.

    `op` is num (with `value` ≥ 0), var (with `name`), add, sub, mul, div, neg, pow, or a
    function's name. The `value` of a softmax is the index of its entry.
    """

    op: str
    args: tuple[Node, ...] = field(default=(), compare=False)
    name: str = field(default="", compare=False)
    value: Fraction = field(default=Fraction(0), compare=False)
    size: int = field(init=False, compare=False, repr=False)
    variables: frozenset[str] = field(init=False, compare=False, repr=False)
    _digest: bytes = field(init=False, repr=False)  # compares shared subtrees in constant time

    def __post_init__(self) -> None:
        own = frozenset([self.name] if self.op == "var" else [])
        object.__setattr__(self, "size", 1 + sum(arg.size for arg in self.args))
        object.__setattr__(self, "variables", own.union(*(arg.variables for arg in self.args)))
        parts = [f"{self.op} {self.name} {self.value} ".encode(), *(a._digest for a in self.args)]
        object.__setattr__(self, "_digest", blake2b(b"".join(parts), digest_size=24).digest())

    def __add__(self, other: Node) -> Node:
        return Node("add", (self, other))

    def __sub__(self, other: Node) -> Node:
        return Node("sub", (self, other))

    def __mul__(self, other: Node) -> Node:
        return Node("mul", (self, other))

    def __truediv__(self, other: Node) -> Node:
        return Node("div", (self, other))

    def __neg__(self) -> Node:
        return Node("neg", (self,))

    def __pow__(self, exponent: int) -> Node:
        return Node("pow", (self, number(exponent)))

    def with_args(self, args: Iterable[Node]) -> Node:
        """The same operation on other operands."""
        return Node(self.op, tuple(args), self.name, self.value)

    @property
    def integer(self) -> int | None:
        """The value of a whole number written as such, with or without a minus sign."""
        if self.op == "neg" and (inner := self.args[0].integer) is not None:
            return -inner
        return int(self.value) if self.op == "num" and self.value.denominator == 1 else None


@dataclass(frozen=True, slots=True)
class Relation:
    """`left op right`, where `op` is =, !=, < or <=. It is `flipped` if typed with > or >=."""

    left: Node
    op: str
    right: Node
    flipped: bool = field(default=False, compare=False)

    @property
    def typed(self) -> tuple[Node, str, Node]:
        """The sides and the sign, in the order in which they were written."""
        if self.flipped:
            return self.right, self.op.replace("<", ">"), self.left
        return self.left, self.op, self.right

    def mapped(self, change: Callable[[Node], Node]) -> Relation:
        """The same relation between changed sides."""
        return Relation(change(self.left), self.op, change(self.right), self.flipped)

    @property
    def variables(self) -> frozenset[str]:
        """The names on either side."""
        return self.left.variables | self.right.variables


def number(value: int | Fraction) -> Node:
    """An exact number."""
    node = Node("num", value=abs(Fraction(value)))
    return -node if value < 0 else node


def variable(name: str) -> Node:
    """A variable."""
    return Node("var", name=name)


def call(function: str, *args: Node) -> Node:
    """A function applied to its arguments."""
    return Node(function, args)


ZERO, ONE = number(0), number(1)
DOTS = "..."
"""Ends the name of a variable that stands for each member of a list."""


def product(factors: Iterable[Node]) -> Node:
    """The factors multiplied from the left, or 1."""
    return reduce(Node.__mul__, [*factors] or [ONE])


def signed_sum(terms: Iterable[tuple[bool, Node]]) -> Node:
    """Terms, each with whether it is added or subtracted. The added ones come first."""
    total = None
    for added, term in sorted(terms, key=lambda each: not each[0]):
        if total is None:
            total = term if added else -term
        else:
            total = total + term if added else total - term
    return total or ZERO


def walk(*roots: Node) -> Iterator[Node]:
    """Each distinct subexpression once, operands first."""
    seen: set[Node] = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for arg in node.args:
                yield from visit(arg)
            yield node

    for root in roots:
        yield from visit(root)


def rewrite(root: Node, rule: Callable[[Node], Node | None]) -> Node:
    """Apply `rule` once at every place, from the leaves up."""
    done: dict[Node, Node] = {}
    for node in walk(root):
        changed = any(done[arg] is not arg and done[arg] != arg for arg in node.args)
        rebuilt = node.with_args(done[arg] for arg in node.args) if changed else node
        done[node] = rule(rebuilt) or rebuilt
    return done[root]


def substitute(root: Node, values: Mapping[str, Node]) -> Node:
    """Replace variables, all at once, in an expression without `diff`."""
    return rewrite(root, lambda node: values.get(node.name))
