"""The one arithmetic parser. Its input is data: no part of it is ever evaluated."""

from collections.abc import Mapping
from difflib import get_close_matches
from fractions import Fraction
from functools import cache
from itertools import pairwise
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from bpverify.bridge.expressions.tree import DOTS, Node, Relation, number, variable
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit

LENGTH = Limit(4000, "characters")
DEPTH = Limit(64, "levels of nesting")
DIGITS = Limit(60, "digits")
DERIVATIVES = Limit(3, "nested derivatives")

Signatures = Mapping[str, tuple[int, int]]
"""The least and the greatest number of arguments of each function."""

_RESERVED: Signatures = {
    **dict.fromkeys(["logit", "sigmoid", "odds", "exp", "log"], (1, 1)),
    "update": (1, DEPTH.most),
    "softmax": (2, 32),
    "diff": (2, 2),
}
_SHARED: Signatures = {
    **_RESERVED,
    **dict.fromkeys(["tanh", "abs"], (1, 1)),
    **dict.fromkeys(["min", "max"], (2, 32)),
}
FUNCTIONS: Signatures = {
    **_SHARED,
    **dict.fromkeys(["atanh", "softplus"], (1, 1)),
    **dict.fromkeys(["logsumexp", "parity"], (2, 32)),
}
LIST_FUNCTIONS: Signatures = {
    **dict.fromkeys(["sum", "prod"], (1, 32)),
    **dict.fromkeys(["count", "reverse", "shuffle"], (1, 1)),
    "repeat": (2, 2),
}
STATEMENT_FUNCTIONS: Signatures = {**FUNCTIONS, **LIST_FUNCTIONS}
GATE_FUNCTIONS: Signatures = {**_SHARED, "relu": (1, 1)}
_SIGNS = {"==": "=", "≠": "!=", "≤": "<=", "≥": ">="}
_SPELLINGS = {"updateBelief": "update", "σ": "sigmoid", "ln": "log"}


def parse_expression(text: str, functions: Signatures = FUNCTIONS) -> Node:
    """Read an expression that has no comparison."""
    parsed = parse(text, functions)
    if not isinstance(parsed, Node):
        raise InputError(f"expected an expression with no comparison, not {text!r}")
    return parsed


def parse(text: str, functions: Signatures = FUNCTIONS) -> Node | tuple[Relation, ...]:
    """Read an expression, or comparisons joined by commas or `and`."""
    LENGTH.check(len(text), "the formula")
    reader = _Reader("".join(" " if c.isspace() else c for c in text), functions)
    try:
        parts = [part for part in _grammar().parse(reader.text).children if isinstance(part, Tree)]
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            unclosed = text.count("(") > text.count(")")
            cause = "a closing parenthesis is missing" if unclosed else "the formula ends too soon"
            raise reader.error(len(text.rstrip()), cause) from None
        place = error.pos_in_stream or 0
        found = str(error.token) if isinstance(error, UnexpectedToken) else text[place]
        hint = "; write * for a product and ^ for a power" * (found[0].isalnum() or found == "(")
        hint += "; write abs(x) for a magnitude" * (found == "|")
        raise reader.error(place, f"unexpected {found!r}{hint}") from None
    if parts[0].data != "relation":
        return reader.node(parts[0])
    return tuple(relation for part in parts for relation in reader.relations(part))


@cache
def _grammar() -> Lark:
    source = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return Lark(source, start="statement", parser="lalr")


class _Reader:
    """Turns Lark's tree into ours, and refuses what the grammar cannot."""

    def __init__(self, text: str, functions: Signatures) -> None:
        self.text = text
        self.functions = functions

    def error(self, place: int, cause: str) -> InputError:
        start = max(0, place - 60)
        excerpt = self.text[start : place + 30]
        return InputError(
            f"{cause}, at column {place + 1}\n  {excerpt}\n  {' ' * (place - start)}^"
        )

    def at(self, token: Token, cause: str) -> InputError:
        return self.error(token.start_pos or 0, cause)

    def relations(self, tree: Tree[Token]) -> list[Relation]:
        sides = [self.node(part) for part in tree.children if isinstance(part, Tree)]
        signs = [part for part in tree.children if isinstance(part, Token)]
        found = []
        for sign, (left, right) in zip(signs, pairwise(sides), strict=True):
            op = _SIGNS.get(sign, str(sign))
            flipped = Relation(right, op.replace(">", "<"), left, flipped=True)
            found.append(flipped if ">" in op else Relation(left, op, right))
        return found

    def node(self, tree: Tree[Token], depth: int = 0, derivatives: int = 0) -> Node:
        DEPTH.check(depth, "the formula")
        first = tree.children[0]
        if not isinstance(first, Token):
            operands = [part for part in tree.children if isinstance(part, Tree)]
            return Node(
                str(tree.data), tuple(self.node(part, depth + 1, derivatives) for part in operands)
            )
        if tree.data == "number":
            mantissa, _, exponent = first.lower().partition("e")
            DIGITS.check(len(mantissa) + abs(int(exponent or 0)), f"the number {first[:20]}")
            return number(Fraction(str(first)))
        name = _SPELLINGS.get(first, str(first))
        if tree.data == "members":
            if "sum" not in self.functions:
                raise self.at(first, "a list cannot stand here: write out its members")
            return variable(first + DOTS)
        if tree.data == "variable":
            if name in (GATE_FUNCTIONS if self.functions is GATE_FUNCTIONS else _RESERVED):
                raise self.at(first, f"{first} is a function, and needs arguments")
            return variable(name)
        return self.call(name, first, tree, depth, derivatives + (name == "diff"))

    def call(self, name: str, token: Token, tree: Tree[Token], depth: int, nested: int) -> Node:
        _, arguments, index = tree.children
        if name not in self.functions:
            close = get_close_matches(name.lower(), self.functions, 1)
            hint = f"did you mean {close[0]}?" if close else "known: " + ", ".join(self.functions)
            raise self.at(token, f"unknown function {token} ({hint})")
        assert isinstance(arguments, Tree)
        parts = [part for part in arguments.children if isinstance(part, Tree)]
        least, most = self.functions[name]
        if not least <= len(parts) <= most:
            wanted = f"{least} to {most}" if least < most else least
            raise self.at(token, f"{token} takes {wanted} argument(s), not {len(parts)}")
        DERIVATIVES.check(nested, "the formula")
        below = depth + max(1, len(parts) - 1)
        args = tuple(self.node(part, below, nested) for part in parts)
        if name == "diff" and args[1].op != "var":
            raise self.at(token, "the second argument of diff must be a variable")
        if not isinstance(index, Token):
            return Node(name, args)
        if name != "softmax":
            raise self.at(index, "only softmax has entries")
        if not index.isdigit() or int(index) >= len(args):
            raise self.at(index, f"the index must be a whole number from 0 to {len(args) - 1}")
        return Node(name, args, value=Fraction(int(index)))
