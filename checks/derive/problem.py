"""What is to be shown, and the ways in which an attempt can stop."""

from dataclasses import dataclass

from bpverify.bridge.expressions.tree import Node, Relation


@dataclass(frozen=True, slots=True)
class Domain:
    """Variables lie in (0, 1) unless they are `real`, and they meet the assumptions."""

    variables: frozenset[str]
    real: frozenset[str]
    assumptions: tuple[Relation, ...] = ()

    def assuming(self, *more: Relation) -> "Domain":
        """The part of the domain where more relations hold."""
        return Domain(self.variables, self.real, self.assumptions + more)


@dataclass(slots=True)
class Effort:
    """What a search may still spend. It counts terms and not seconds, so that runs repeat."""

    left: int

    def spend(self, amount: int) -> bool:
        """Whether there was enough."""
        self.left -= amount
        return self.left >= 0


class StuckError(Exception):
    """No proof was found. The message says where the search ended."""


class ConditionError(StuckError):
    """An expression was not shown to be defined: `condition` is what it needs."""

    def __init__(self, condition: Relation) -> None:
        super().__init__("a side condition is open")
        self.condition = condition


class CaseError(StuckError):
    """The proof needs two cases: `left ≤ right`, and `right < left`."""

    def __init__(self, left: Node, right: Node) -> None:
        super().__init__("it needs too many cases")
        self.left, self.right = left, right


class ContradictionError(Exception):
    """`relation` cannot hold, given the ranges and the earlier assumptions."""

    def __init__(self, relation: Relation) -> None:
        self.relation = relation


def sides(relations: tuple[Relation, ...]) -> list[Node]:
    """Both sides of each relation."""
    return [side for each in relations for side in (each.left, each.right)]
