"""Formulas and programs as shared graphs. Equal parts are one object, and nothing recurses."""

from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

CONNECTIVES = ("not", "and", "or")
TEMPORAL = ("once", "since")
SIDES = ("leftmost", "rightmost")

_SHARED_LENGTH, _LINE_LENGTH = 30, 2000


@dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    """`op` is a constructor of Lean's `Formula` or `Program`; attention is named by its side."""

    op: str
    args: tuple["Node", ...]
    symbol: str

    def __invert__(self) -> "Node":
        return self.args[0] if self.op == "not" else node("not", self)

    def __and__(self, other: "Node") -> "Node":
        return _join("and", "or", TRUE, self, other)

    def __or__(self, other: "Node") -> "Node":
        return _join("or", "and", FALSE, self, other)


_KNOWN: WeakValueDictionary[tuple[object, ...], Node] = WeakValueDictionary()


def node(op: str, *args: Node, symbol: str = "") -> Node:
    """The one node of this shape."""
    return _KNOWN.setdefault((op, symbol, *map(id, args)), Node(op, args, symbol))


TRUE = node("true")
FALSE = ~TRUE


def _join(op: str, dual: str, unit: Node, left: Node, right: Node) -> Node:
    for one, other in ((left, right), (right, left)):
        if one is ~unit or one is ~other:
            return ~unit
        if other is unit or other is one or (other.op == dual and one in other.args):
            return one
    return node(op, left, right)


def letter(symbol: str) -> Node:
    """This position holds the symbol. The end-of-string token holds none."""
    return node("letter", symbol=symbol)


def once(past: Node) -> Node:
    """It held at some earlier position."""
    return FALSE if past is FALSE else node("once", past)


def since(kept: Node, begun: Node) -> Node:
    """`begun` held at some earlier position, and `kept` at all between that one and this."""
    if kept is TRUE or kept is ~begun or begun is TRUE or begun is FALSE:
        return once(begun)
    return node("since", kept, begun)


def choose(test: Node, then: Node, otherwise: Node) -> Node:
    """If, then, else."""
    if then is otherwise:
        return then
    if then is TRUE or otherwise is TRUE:
        return test | otherwise if then is TRUE else ~test | then
    return (test & then) | (~test & otherwise)


_SIMPLIFYING: Mapping[str, Callable[..., Node]] = {
    "not": Node.__invert__,
    "and": Node.__and__,
    "or": Node.__or__,
    "once": once,
    "since": since,
}


def build(op: str, *args: Node) -> Node:
    """Any operator on its operands, simplified."""
    return _SIMPLIFYING[op](*args) if op in _SIMPLIFYING else node(op, *args)


def ordered(root: Node, through: Container[str] | None = None) -> list[Node]:
    """Each part once, after its operands. With `through`, only those operators are entered."""
    done: dict[Node, None] = {}
    pending = [(root, False)]
    while pending:
        part, entered = pending.pop()
        if entered or (through is not None and part.op not in through):
            done[part] = None
        elif part not in done:
            pending += [(part, True), *((each, False) for each in reversed(part.args))]
    return list(done)


def substitute(
    root: Node, values: Mapping[Node, Node], through: Container[str] | None = None
) -> Node:
    """The formula with some parts replaced."""
    new: dict[Node, Node] = {}
    for part in ordered(root, through):
        entered = part.args and (through is None or part.op in through)
        same = build(part.op, *(new[each] for each in part.args)) if entered else part
        new[part] = values.get(part, same)
    return new[root]


def needs_since(formula: Node) -> bool:
    """Whether the formula, as written, goes beyond once."""
    return any(part.op == "since" for part in ordered(formula))


def spell_letter(symbol: str) -> str:
    """A letter as the parser reads it."""
    return symbol if symbol.isalnum() and symbol not in "OSY" else f"'{symbol}'"


def spell(formula: Node) -> str:
    """Text that parses back. A long part that is used twice is defined first."""
    parts = ordered(formula)
    uses = Counter(each for part in parts for each in part.args)
    texts: dict[Node, tuple[str, int]] = {}  # with how tightly each binds
    lines: list[str] = []

    def operand(part: Node, least: int) -> str:
        text, binding = texts[part]
        return text if binding >= least else f"({text})"

    for part in parts:
        match part.op, part.args:
            case _ if part in (TRUE, FALSE):
                texts[part] = "true" if part is TRUE else "false", 3
            case "letter", _:
                texts[part] = spell_letter(part.symbol), 3
            case "not" | "once", (only,):
                texts[part] = ("!" if part.op == "not" else "O ") + operand(only, 3), 3
            case "since", (left, right) if left is FALSE:
                texts[part] = f"Y {operand(right, 3)}", 3
            case op, (left, right):
                sign, binding = {"or": ("|", 0), "and": ("&", 1), "since": ("S", 2)}[op]
                least = 3 if op == "since" else binding
                texts[part] = f"{operand(left, least)} {sign} {operand(right, least)}", binding
        length = len(texts[part][0])
        if uses[part] and length > (_SHARED_LENGTH if uses[part] > 1 else _LINE_LENGTH):
            lines.append(f"p{len(lines) + 1} = {texts[part][0]}")
            texts[part] = f"p{len(lines)}", 3
    return "; ".join([*lines, texts[formula][0]])
