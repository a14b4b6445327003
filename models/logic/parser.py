"""Reads temporal formulas and B-RASP programs. Both become formulas."""

from dataclasses import dataclass
from functools import cache

from lark import Lark, Token, Transformer_NonRecursive, UnexpectedInput, v_args
from lark.exceptions import VisitError

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.logic.formula import (
    CONNECTIVES,
    FALSE,
    TRUE,
    Node,
    choose,
    letter,
    node,
    once,
    ordered,
    since,
    substitute,
)

LENGTH = Limit(1_000_000, "characters")
LETTERS = Limit(256, "letters")
QUERY_VALUES = Limit(8, "values of position i")


@dataclass(frozen=True, slots=True)
class Parsed:
    """A formula, the names that its text gave to parts of it, and the letters that it mentions."""

    formula: Node
    names: dict[Node, str]
    letters: str


def check_alphabet(alphabet: str) -> str:
    """Refuse an alphabet that is not a run of distinct, printable characters."""
    if not isinstance(alphabet, str) or not alphabet or not alphabet.isprintable():
        raise InputError("an alphabet is one or more printable letters, as in --alphabet abc")
    LETTERS.check(len(alphabet), "the alphabet")
    if len(set(alphabet)) < len(alphabet) or (set(alphabet[1::2]) == {","} and len(alphabet) % 2):
        raise InputError(f"write each letter once with nothing between, unlike {alphabet!r}")
    return alphabet


def parse(text: str, alphabet: str | None = None) -> Parsed:
    """Statements, one a line or between semicolons. Without an alphabet, any letter is allowed."""
    LENGTH.check(len(text), "the formula")
    try:
        tree = _grammar().parse(text)
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            raise InputError("the formula ends too soon") from None
        found = text[error.pos_in_stream :][:20].partition("\n")[0]
        raise InputError(
            f"line {error.line}, column {error.column}: unexpected {found or 'end of line'!r}; "
            "the operators are O, S, Y, !, & and |"
        ) from None
    reader = _Reader(alphabet)
    try:
        formula = reader.transform(tree)
    except VisitError as error:
        raise error.orig_exc from None
    names = {part: name for name, part in reader.defined.items()}
    return Parsed(formula, names, "".join(sorted(reader.letters)))


@cache
def _grammar() -> Lark:
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr")


def _fault(token: Token, cause: str) -> InputError:
    return InputError(f"line {token.line}, column {token.column}: {cause}")


@v_args(inline=True)
class _Reader(Transformer_NonRecursive[Token, Node]):
    def __init__(self, alphabet: str | None) -> None:
        super().__init__()
        self.alphabet = alphabet
        self.defined: dict[str, Node] = {}
        self.letters: set[str] = set()
        self.attended: dict[Node, Token] = {}  # the parts that speak of j, and where they do

    def start(self, *statements: Node) -> Node:
        if any(each not in self.defined.values() for each in statements[:-1]):
            raise InputError("only the last line can be without a name; join formulas with & or |")
        return self._closed(statements[-1])

    def definition(self, name: Token, position: Token | None, body: Node) -> Node:
        if name in self.defined or name in {*self.letters, *(self.alphabet or "")}:
            raise _fault(name, f"{name} is already a letter or a name")
        if position == "(j)":
            raise _fault(name, "a definition is about position i")
        self.defined[str(name)] = self._closed(body)
        return body

    def reference(self, name: Token, position: Token | None) -> Node:
        symbol = name[1] if name.type == "QUOTED" else str(name)
        if name in self.defined:
            found = self.defined[name]
        elif len(symbol) > 1:
            raise _fault(name, f"{name[:30]} is not defined; write spaces around O, S and Y")
        elif self.alphabet is not None and symbol not in self.alphabet:
            raise _fault(name, f"{symbol!r} is not in the alphabet {self.alphabet!r}")
        else:
            self.letters.add(symbol)
            found = letter(symbol)
        if position == "(j)":
            self.attended[found := node("there", found)] = name
        return found

    def attention(self, side: Token, score: Node, value: Node, default: Node) -> Node:
        count = len(_query_values(score, value))
        QUERY_VALUES.check(count, f"line {side.line}: the attention")
        return _attention(side, score, value, self._closed(default))

    def true(self) -> Node:
        return TRUE

    def false(self) -> Node:
        return FALSE

    def not_(self, operand: Node) -> Node:
        return self._open(~operand)

    def and_(self, left: Node, right: Node) -> Node:
        return self._open(left & right)

    def or_(self, left: Node, right: Node) -> Node:
        return self._open(left | right)

    def once(self, operand: Node) -> Node:
        return once(self._closed(operand))

    def yesterday(self, operand: Node) -> Node:
        return self.since(FALSE, operand)

    def since(self, left: Node, right: Node) -> Node:
        return since(self._closed(left), self._closed(right))

    def _open(self, joined: Node) -> Node:
        for each in joined.args:
            if each in self.attended:
                self.attended.setdefault(joined, self.attended[each])
        return joined

    def _closed(self, part: Node) -> Node:
        if part in self.attended:
            raise _fault(self.attended[part], "(j) belongs in an attention's score or value")
        return part


def _leaves(*roots: Node) -> dict[Node, None]:
    parts = (part for root in roots for part in ordered(root, CONNECTIVES))
    return dict.fromkeys(part for part in parts if part.op not in (*CONNECTIVES, "true"))


def _query_values(score: Node, value: Node) -> list[Node]:
    return [part for part in _leaves(score, value) if part.op != "there"]


def _attention(side: str, score: Node, value: Node, default: Node) -> Node:
    """Split on what position i holds. What is left speaks of j alone."""
    for test in _query_values(score, value)[:1]:
        cases = (
            [substitute(each, {test: truth}, CONNECTIVES) for each in (score, value)]
            for truth in (TRUE, FALSE)
        )
        return choose(test, *(_attention(side, s, v, default) for s, v in cases))
    moved = {part: part.args[0] for part in _leaves(score, value)}
    score, value = (substitute(each, moved, CONNECTIVES) for each in (score, value))
    if side == "rightmost":
        found = since(~score, score & value)
    else:
        found = once(score if value is TRUE else score & value & ~once(score))
    return found | (default & ~once(score))
