"""Statements about any number of terms: `p...` stands for each member of the list p."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

from bpverify.bridge.expressions.parser import LIST_FUNCTIONS
from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import (
    DOTS,
    ONE,
    ZERO,
    Node,
    Relation,
    call,
    number,
    substitute,
    variable,
    walk,
)
from bpverify.checks.derive.problem import Domain, sides
from bpverify.core.errors import InputError

_OPERATIONS = {"update": "update", "sum": "add", "prod": "mul"}
_EMPTY = {"update": ONE / number(2), "sum": ZERO, "prod": ONE}


@dataclass(frozen=True, slots=True)
class Fold:
    """The `update`, `sum` or `prod` of `body` over a `source`, taken in some `order`.

    The source is a list, or a count of copies of the body. The order is "", reverse or shuffle.
    """

    op: str
    body: Node
    source: str
    order: str = ""

    @property
    def empty(self) -> Node:
        """The value for no terms."""
        return _EMPTY[self.op]

    def join(self, first: Node, rest: Node) -> Node:
        """The value for one more term in front."""
        return call(_OPERATIONS[self.op], first, rest)

    @property
    def variable(self) -> Node:
        """The variable that stands for the fold. Its name is the fold as one would type it."""
        terms = to_text(self.body)
        if not self.source.endswith(DOTS):
            if (self.op, self.body) == ("sum", ONE):
                return variable(self.source)
            terms = f"repeat({terms}, {self.source})"
        elif self.source not in self.body.variables:
            return variable(f"count({self.source})")
        return variable(f"{self.op}({f'{self.order}({terms})' if self.order else terms})")


def lists_in(*nodes: Node | Relation) -> list[str]:
    """The lists whose members stand in the expressions."""
    return sorted({name for node in nodes for name in node.variables if name.endswith(DOTS)})


def has_lists(*nodes: Node) -> bool:
    """Whether the expressions use lists, or their functions."""
    return bool(lists_in(*nodes)) or any(node.op in LIST_FUNCTIONS for node in walk(*nodes))


class Folded:
    """A statement with a variable in place of each fold."""

    def __init__(self, domain: Domain, goals: tuple[Relation, ...]) -> None:
        self.folds: dict[str, Fold] = {}
        self.domain = domain
        self.goals = tuple(goal.mapped(self._scalar) for goal in goals)
        self.on_members = [each for each in domain.assumptions if _is_on_members(each)]
        self.assumptions = [
            each.mapped(self._scalar) for each in domain.assumptions if not _is_on_members(each)
        ]
        sources = {fold.source for fold in self.folds.values()} | {*lists_in(*self.on_members)}
        self.sources = sorted(sources)
        self.scalars = domain.variables - sources
        for count in (each for each in self.sources if not each.endswith(DOTS)):
            self._fold(Fold("sum", ONE, count))
            inside: list[Node | Relation] = [
                *(fold.body for fold in self.folds.values()),
                *self.on_members,
            ]
            if any(count in each.variables for each in inside):
                raise InputError(f"{count} counts copies: inside a list, use another variable")

    def written_out(self, sizes: tuple[int, ...]) -> tuple[Domain, tuple[Relation, ...]]:
        """The statement for given lengths of the lists, and values of the counts."""
        lengths = dict(zip(self.sources, sizes, strict=True))
        members = {
            source: [variable(f"{source.removesuffix(DOTS)}[{i}]") for i in range(size)]
            for source, size in lengths.items()
        }
        values = {name: _written_out(fold, members) for name, fold in self.folds.items()}
        assumptions = [each.mapped(lambda n: substitute(n, values)) for each in self.assumptions]
        variables, real = {*self.scalars}, {*self.domain.real}
        for source in self.sources:
            if not source.endswith(DOTS):
                variables.add(source)
                real.add(source)
                assumptions.append(Relation(variable(source), "=", number(lengths[source])))
                continue
            variables.update(member.name for member in members[source])
            real.update(member.name for member in members[source] if source in real)
            for member in members[source]:
                assumptions += self.assumed_of(source, member)
        values = {name: value for name, value in values.items() if name not in self.sources}
        goals = tuple(goal.mapped(lambda n: substitute(n, values)) for goal in self.goals)
        return Domain(frozenset(variables), frozenset(real), tuple(assumptions)), goals

    def assumed_of(self, source: str, member: Node) -> list[Relation]:
        """What is assumed of one member of a list."""
        own = [each for each in self.on_members if source in each.variables]
        return [each.mapped(lambda n: substitute(n, {source: member})) for each in own]

    def _fold(self, fold: Fold) -> Node:
        self.folds[fold.variable.name] = fold
        return fold.variable

    def _scalar(self, node: Node) -> Node:
        if node.name.endswith(DOTS) or node.op in ("repeat", "reverse", "shuffle"):
            raise InputError(f"{to_text(node)} is a list: put it inside update, sum or prod")
        if node.op == "diff" and has_lists(node):
            raise InputError("diff cannot take a list: write out its members")
        if node.op == "count":
            # A count drops the terms, so nothing would show that they are defined.
            if not (terms := self._terms("sum", node.args[0])) or terms.body.args:
                raise InputError("count needs a plain list, as in count(p...)")
            return self._fold(Fold("sum", ONE, terms.source))
        if node.op not in _OPERATIONS:
            return node.with_args(map(self._scalar, node.args))
        folds = [self._terms(node.op, arg) for arg in node.args]
        parts = [
            self._fold(f) if f else self._scalar(n) for f, n in zip(folds, node.args, strict=True)
        ]
        return reduce(lambda x, y: call(_OPERATIONS[node.op], x, y), parts)

    def _terms(self, op: str, node: Node) -> Fold | None:
        """The fold over an argument, if that is a list."""
        if node.op == "repeat":
            body, count = node.args
            if count.op != "var" or has_lists(body, count):
                raise InputError("repeat takes one value and a variable, as in repeat(a, n)")
            return Fold(op, body, count.name)
        if node.op in ("reverse", "shuffle"):
            if not (inner := self._terms(op, node.args[0])) or inner.order or not lists_in(node):
                raise InputError(f"{node.op} takes a list, as in {node.op}(p...)")
            return replace(inner, order=node.op)
        if not (sources := _loose(node)):
            return None
        if len(sources) > 1:
            raise InputError(f"{to_text(node)} mixes two lists: give each its own argument")
        if any(n.op in (*LIST_FUNCTIONS, "diff") or _pools_list(n) for n in walk(node)):
            raise InputError(f"the terms of {to_text(node)} need a fold or diff: write them out")
        return Fold(op, node, sources.pop())


def _pools_list(node: Node) -> bool:
    return node.op == "update" and bool(lists_in(node))


def _loose(node: Node) -> set[str]:
    """The lists whose members stand outside every fold."""
    if node.op in (*_OPERATIONS, "count"):
        return set()
    return {node.name} if node.name.endswith(DOTS) else set().union(*map(_loose, node.args))


def _is_on_members(assumption: Relation) -> bool:
    both = sides((assumption,))
    if not (loose := set[str]().union(*map(_loose, both))):
        return False
    if len(loose) > 1 or any(n.op in LIST_FUNCTIONS or _pools_list(n) for n in walk(*both)):
        raise InputError("an assumption on members takes one list and no fold, as in p... > 1/2")
    return True


def _written_out(fold: Fold, members: Mapping[str, list[Node]]) -> Node:
    terms = [substitute(fold.body, {fold.source: member}) for member in members[fold.source]]
    ordered = {"": terms, "reverse": terms[::-1], "shuffle": terms[1:] + terms[:1]}[fold.order]
    return reduce(fold.join, ordered) if ordered else fold.empty
