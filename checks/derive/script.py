"""Lean proof terms. They become text only at the end, so a failed attempt leaves no trace."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from bpverify.bridge.expressions.printing import to_lean
from bpverify.bridge.expressions.tree import Node
from bpverify.checks.derive.polynomials import Poly, to_horner
from bpverify.checks.derive.problem import StuckError

LARGEST_TERM = 20_000


class Fact:
    """A proof term: each `{}` takes another fact, a polynomial, an expression or a number."""

    def __init__(self, template: str, *parts: "Fact | Poly | Node | int | str") -> None:
        self.template = template
        self.parts = parts


@dataclass(frozen=True, slots=True)
class Value:
    """An expression as a quotient in lowest terms, with the proof of `Frac atoms _ top bottom`."""

    top: Poly
    bottom: Poly
    fact: Fact


def tactics(atoms: list[Node], goal: Fact, names: Mapping[str, str]) -> list[str]:
    """The lines of a proof: its atoms, a `have` for each fact that it needs, and the goal."""
    labels: dict[Fact, str] = {}
    written: dict[str, str] = {}

    def show(part: Fact | Poly | Node | int | str) -> str:
        if isinstance(part, Fact):
            return labels[part] if part.parts else part.template
        if isinstance(part, Node):
            if part.size > LARGEST_TERM:
                raise StuckError("the proof grows too large")
            return to_lean(part, names)
        return to_horner(part) if isinstance(part, Poly) else str(part)

    lines = [f"let atoms : List K := [{', '.join(map(show, atoms))}]"]
    for fact in _in_order(goal):
        term = fact.template.format(*map(show, fact.parts))
        if fact is goal:
            lines += f"exact {term}".split("\n")
        elif term not in written:
            written[term] = f"fact{len(written) + 1}"
            lines += f"have {written[term]} := {term}".split("\n")
        labels[fact] = written.get(term, "")
    return lines


def _in_order(goal: Fact) -> Iterator[Fact]:
    def needs(fact: Fact) -> Iterator[Fact]:
        return (part for part in fact.parts if isinstance(part, Fact) and part.parts)

    seen, stack = {goal}, [(goal, needs(goal))]
    while stack:
        following = next((each for each in stack[-1][1] if each not in seen), None)
        if following:
            seen.add(following)
            stack.append((following, needs(following)))
        else:
            yield stack.pop()[0]
