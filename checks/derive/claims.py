"""What a theorem says, and its Lean source.

A claim is a node whose operation is a comparison, or one of Positive, Uncertain, Poolable and
Differentiable. So it is rewritten and generalised like any expression.
"""

from collections.abc import Iterator, Mapping, Sequence

from bpverify.bridge.expressions.definitions import spell_out
from bpverify.bridge.expressions.printing import lean_names, to_lean, to_text
from bpverify.bridge.expressions.tree import ONE, ZERO, Node, Relation, call, variable, walk
from bpverify.checks.derive.problem import Domain, sides
from bpverify.checks.derive.script import Fact, tactics

COMPARISONS = ("=", "!=", "<", "<=")


def as_claim(relation: Relation) -> Node:
    """The claim that a relation holds."""
    return call(relation.op, relation.left, relation.right)


def as_relations(claim: Node) -> tuple[Relation, ...]:
    """The comparisons that a claim comes to. There are none for Differentiable."""
    x, y = claim.args[0], claim.args[-1]
    match claim.op:
        case "Positive":
            return (Relation(ZERO, "<", x),)
        case "Uncertain":
            return Relation(ZERO, "<", x), Relation(x, "<", ONE)
        case "Poolable":
            return (Relation(x * y + (ONE - x) * (ONE - y), "!=", ZERO),)
    return (Relation(x, claim.op, y),) if claim.op in COMPARISONS else ()


def side_conditions(*roots: Node) -> Iterator[Node]:
    """What makes each operation defined. Those that are not named here always are."""
    for node in walk(*roots):
        if node.op == "num":
            continue
        if spelt := spell_out(node):
            yield from side_conditions(spelt)
        elif node.op == "div" and not node.args[1].value * (node.args[1].op == "num"):
            yield call("!=", node.args[1], ZERO)
        elif node.op == "odds":
            yield call("!=", ONE - node.args[0], ZERO)
        elif node.op == "atanh":
            yield call("Positive", ONE + node.args[0])
            yield call("Positive", ONE - node.args[0])
        elif node.op in _NEEDS:
            yield call(_NEEDS[node.op], *node.args)


_NEEDS = {"log": "Positive", "logit": "Uncertain", "update": "Poolable", "diff": "Differentiable"}


def with_conditions(goals: tuple[Relation, ...]) -> tuple[Node, ...]:
    """The claims that the goals are defined, and then that they hold."""
    return tuple(dict.fromkeys([*side_conditions(*sides(goals)), *map(as_claim, goals)]))


def claim_text(claim: Node, names: Mapping[str, str]) -> str:
    """The claim as a Lean proposition."""
    if claim.op in (*COMPARISONS, "Positive"):
        return to_lean(as_relations(claim)[0], names)
    parts = [to_lean(arg, names) for arg in claim.args]
    if claim.op == "Differentiable":
        return f"Differentiable (fun {parts[1]} : K => {parts[0]}) {parts[1]}"
    return " ".join([claim.op, *parts])


def conjunction(facts: Sequence[Fact]) -> Fact:
    """One proof of all the claims that the facts prove."""
    return Fact("⟨" + ", ".join(["{}"] * len(facts)) + "⟩" if facts[1:] else "{}", *facts)


def binders(domain: Domain, names: Mapping[str, str]) -> list[str]:
    """The variables, the ranges of the probabilities, and the assumptions."""
    ordered = sorted(domain.variables)
    return [
        *(f"({names[each]} : K)" for each in ordered),
        *(f"(range_{names[v]} : Uncertain {names[v]})" for v in ordered if v not in domain.real),
        *(
            f"(assumption{place} : {to_lean(each, names)})"
            for place, each in enumerate(domain.assumptions, 1)
        ),
    ]


def in_scope(domain: Domain) -> tuple[dict[str, Node], dict[str, Fact], list[Fact]]:
    """The variables, ranges and assumptions of a theorem over `domain`, as its proof sees them."""
    names = lean_names(domain.variables)
    return (
        {name: variable(name) for name in names},
        {name: Fact(f"range_{names[name]}") for name in names},
        [Fact(f"assumption{place + 1}") for place in range(len(domain.assumptions))],
    )


def theorem_text(
    name: str, domain: Domain, claims: Sequence[Node], proof: Fact, atoms: list[Node]
) -> str:
    """The Lean source that states the claims on the domain, and proves them."""
    names = lean_names(domain.variables)
    goals = [each for each in claims if each.op in ("=", "<", "<=")]
    return "\n".join(
        [
            *(f"-- {to_text(as_relations(goal)[0])}" for goal in goals),
            *(f"-- {new} is {old}" for old, new in names.items() if new != old),
            f"theorem {name} {{K : Type}} [ExpField K] {' '.join(binders(domain, names))} :",
            "    " + " ∧\n    ".join(claim_text(each, names) for each in claims) + " := by",
            *(f"  {line}" for line in tactics(atoms, proof, names)),
        ]
    )
