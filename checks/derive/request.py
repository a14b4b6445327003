"""What the user asks for, read from arguments or from a file, and checked before any work."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bpverify.bridge.expressions.definitions import spell_out
from bpverify.bridge.expressions.parser import STATEMENT_FUNCTIONS, parse
from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import DOTS, Node, Relation, walk
from bpverify.checks.derive.lists import Folded, has_lists
from bpverify.checks.derive.problem import Domain, sides
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit

VARIABLES = Limit(32, "variables")
ASSUMPTIONS = Limit(32, "assumptions")
LISTS = Limit(3, "lists and counts")
STATEMENTS = Limit(2000, "statements")
FILE = Limit(1_000_000, "bytes")

Texts = str | Iterable[str]
_CLAUSE = re.compile(r"\s*(real|assume|solve)\s+(.*)", re.I | re.S)


@dataclass(frozen=True, slots=True)
class Request:
    """An expression to simplify, or relations to prove, or equations to solve for `unknowns`."""

    subject: Node | tuple[Relation, ...]
    domain: Domain
    unknowns: tuple[str, ...]
    place: str = ""

    @property
    def goals(self) -> tuple[Relation, ...]:
        """The relations, if there are any."""
        return () if isinstance(self.subject, Node) else self.subject

    @property
    def expressions(self) -> list[Node]:
        """All that must be defined."""
        return [self.subject] if isinstance(self.subject, Node) else sides(self.subject)

    @property
    def has_lists(self) -> bool:
        """Whether it speaks of any number of terms."""
        return has_lists(*self.expressions, *sides(self.domain.assumptions))

    @property
    def text(self) -> str:
        """The statement as it was understood."""
        return ", ".join(map(to_text, self.goals or self.expressions))


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where in a file bad input stands."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}" if place else str(error)) from None


def read_request(line: str, real: Texts, assume: Texts, solve: Texts, place: str = "") -> Request:
    """Read `statement; real x; assume a + b = 1; solve x`. The clauses add to the options."""
    with located(place):
        statement, *clauses = line.split(";")
        given = {"real": listed(real), "assume": listed(assume), "solve": listed(solve)}
        for clause in filter(str.strip, clauses):
            if not (found := _CLAUSE.fullmatch(clause)):
                raise InputError(f"after ; expected real, assume or solve, not {clause[:60]!r}")
            given[found[1].lower()].append(found[2])
        subject = parse(statement, STATEMENT_FUNCTIONS)
        ASSUMPTIONS.check(len(given["assume"]), "the statement")
        assumptions = tuple(each for text in given["assume"] for each in _assumption(text))
        ASSUMPTIONS.check(len(assumptions), "the statement")
        reals, unknowns = frozenset(_names(given["real"])), _names(given["solve"])
        own = [subject] if isinstance(subject, Node) else sides(subject)
        for node in walk(*own, *sides(assumptions)):
            spell_out(node)  # refuses a power past the limit
        variables = frozenset[str]().union(*(n.variables for n in own + sides(assumptions)))
        VARIABLES.check(len(variables), "the statement")
        lists = {name + DOTS for name in reals} & variables
        reals = frozenset(n for n in reals if n in variables or n + DOTS not in lists) | lists
        if unknowns and not isinstance(subject, Node) and any(each.op != "=" for each in subject):
            raise InputError("only equations can be solved: write ==, or drop solve to prove this")
        if unknowns and isinstance(subject, Node):
            raise InputError("solving needs an equation, such as update(a, x) == b")
        for name in unknowns:
            if not any(name in node.variables for node in own):
                raise InputError(f"cannot solve for {name}: it is not in the equation")
        request = Request(subject, Domain(variables, reals, assumptions), unknowns, place)
        if request.has_lists:
            _check_lists(request)
        return request


def _check_lists(request: Request) -> None:
    if not request.goals:
        raise InputError("a list needs a comparison, as in odds(update(p...)) == prod(odds(p...))")
    if request.unknowns:
        raise InputError("solve cannot take a list: write out its members")
    LISTS.check(len(Folded(request.domain, request.goals).sources), "the statement")


def read_lines(path: StrPath) -> list[tuple[str, str]]:
    """The statements of a UTF-8 file, one a line, each with its place. `#` starts a comment."""
    try:
        with Path(path).open("rb") as stream:
            content = stream.read(FILE.most + 1)
        FILE.check(max(len(content), Path(path).stat().st_size), str(path))
        lines = content.decode("utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    bare = (line.partition("#")[0] for line in lines)
    return [(f"{path}, line {n}", line) for n, line in enumerate(bare, 1) if line.strip()]


def listed(texts: Texts) -> list[str]:
    """One text or several, as a list."""
    return [texts] if isinstance(texts, str) else [*texts]


def _assumption(text: str) -> tuple[Relation, ...]:
    parsed = parse(text, STATEMENT_FUNCTIONS)
    if isinstance(parsed, Node):
        raise InputError(f"the assumption {text!r} needs =, !=, <, <=, > or >=")
    return parsed


def _names(texts: list[str]) -> tuple[str, ...]:
    names = [name for text in texts for name in text.replace(",", " ").split()]
    for name in names:
        if not isinstance(node := parse(name, STATEMENT_FUNCTIONS), Node) or node.name != name:
            raise InputError(f"{name!r} is not the name of a variable")
    return tuple(dict.fromkeys(names))
