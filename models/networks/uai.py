"""Reads the UAI competition's model and evidence files. Variables and states are named by index."""

import re
from itertools import accumulate

import numpy as np

from bpverify.core.errors import InputError
from bpverify.models.networks.builder import ROW_SLACK, STATES, VARIABLES, NetworkBuilder
from bpverify.models.networks.network import Floats, Network

_Case = list[tuple[str, str]]

_NAMED_SCOPE = re.compile(r"^[\d \t]+#[^\n(|=]+$", re.M)
_PYAGRUM_BAYES = re.compile(
    r"BAYES\n\d+\n[\d ]+\n\d+\n(?:\d[\d ]*   # .+\n)+(?:\n+\d+(?:\n  \S.*)+)+\s*"
)
_PYAGRUM_MARKOV = re.compile(r"#\s*nbr (?:Nodes|Factors)")


class _Words:
    """The words of a file, without `#` comments. `ends` counts those up to each line's end."""

    def __init__(self, text: str) -> None:
        lines = [line.partition("#")[0].split() for line in text.splitlines()]
        self.words = [word for line in lines for word in line]
        self.ends = list(accumulate(map(len, lines)))
        self.at = 0

    def take(self, count: int, what: str) -> list[str]:
        if self.at + count > len(self.words):
            raise InputError(f"the file ends inside {what}")
        self.at += count
        return self.words[self.at - count : self.at]

    def numbers(self, count: int, what: str) -> list[int]:
        words = self.take(count, what)
        for word in words:
            if not word.isdecimal() or len(word) > 18:
                raise InputError(f"{what} needs a whole number, not {word[:30]!r}")
        return list(map(int, words))

    def count(self, what: str) -> int:
        return self.numbers(1, what)[0]

    def end(self, what: str) -> None:
        if self.at < len(self.words):
            raise InputError(f"{self.words[self.at][:30]!r} follows the end of {what}")


def parse_uai(text: str) -> Network:
    """The plain product of a UAI file's tables, in which a scope's last variable is fastest.

    A file that shows another order is refused, unless it is a Bayesian network from pyAgrum.
    """
    words = _Words(text)
    kind = words.take(1, "the header")[0].upper()
    if kind not in ("BAYES", "MARKOV"):
        raise InputError(f"a UAI file starts with BAYES or MARKOV, not {kind[:30]!r}")
    count = words.count("the number of variables")
    VARIABLES.check(count, "the network")
    sizes = words.numbers(count, "the list of state counts")
    STATES.check(sum(sizes), "the network")
    builder = NetworkBuilder()
    for variable, size in enumerate(sizes):
        builder.variable(str(variable), map(str, range(size)))
    scopes = [
        words.numbers(words.count(f"scope {index}"), f"scope {index}")
        for index in range(words.count("the number of tables"))
    ]
    if kind == "MARKOV" and _PYAGRUM_MARKOV.search(text) and any(len(s) > 1 for s in scopes):
        raise InputError(
            "pyAgrum writes a Markov network's entries in another order than its scopes state; "
            "list each table with its scope's last variable fastest, and remove the comments"
        )
    if kind == "BAYES" and any(len(s) > 2 for s in scopes) and _is_pyagrum(text, words, scopes):
        scopes = [[*reversed(scope[:-1]), *scope[-1:]] for scope in scopes]
    for index, scope in enumerate(scopes):
        needed = 1
        for variable in scope:
            if variable >= count:
                raise InputError(
                    f"scope {index} names variable {variable}; the last is {count - 1}"
                )
            needed = min(needed * sizes[variable], 10**18)
        if (size := words.count(f"the size of table {index}")) != needed:
            raise InputError(f"table {index} has {size:,} entries, but its scope needs {needed:,}")
        entries = words.take(size, f"table {index}")
        builder.factor(list(map(str, scope)), entries, place=f"table {index}: ")
    words.end("the last table")
    network = builder.build()
    for index, factor in enumerate(network.factors if kind == "BAYES" else ()):
        if _is_transposed(factor.table):
            raise InputError(
                f"table {index} sums to 1 only over its slowest axis, but UAI lists the child last "
                "and fastest; reorder it, or write MARKOV if it is meant as it stands"
            )
    return network


def _is_pyagrum(text: str, words: _Words, scopes: list[list[int]]) -> bool:
    """pyAgrum lists the first parent fastest, and puts the child's name after each scope."""
    lines = text.splitlines()
    head = "\n".join(lines[: np.searchsorted(words.ends, words.at) + 1][-len(scopes) :])
    if _PYAGRUM_BAYES.fullmatch("\n".join(lines)):
        return True
    if len(_NAMED_SCOPE.findall(head)) == len(scopes):
        raise InputError(
            "its scopes have `# name` comments like pyAgrum's, which lists the first parent "
            "fastest, but its layout is not pyAgrum's; save it from there as BIF, or remove "
            "the comments if the last parent is fastest"
        )
    return False


def _is_transposed(table: Floats) -> bool:
    """Whether it is a conditional table only if the child is slowest, or first in its scope."""

    def conditional(sums: Floats) -> bool:
        return bool((abs(sums - 1) <= ROW_SLACK).all())

    if table.ndim < 2 or table.shape[-1] == 1 or conditional(table.sum(-1)):
        return False
    return conditional(table.reshape(table.shape[-1], -1).sum(0)) or conditional(table.sum(0))


def parse_uai_evidence(text: str) -> list[_Case]:
    """The cases of an evidence file: one, or several after their count as in the 2010 format.

    Where the numbers allow both, the lines decide: a case on each, or none that splits a pair.
    """
    words = _Words(text)
    count = words.count("the evidence")
    if len(words.words) != 1 + 2 * count:
        return _cases(words, 1, count)
    one = _cases(words, 0, 1)
    try:
        several = _cases(words, 1, count)
    except InputError:
        return one
    ends = set(words.ends) - {0}
    if count and ends == set(accumulate((1 + 2 * len(case) for case in several), initial=1)):
        return several
    if all(end % 2 for end in ends) and len(dict(one[0])) == count:
        return one
    raise InputError(
        f"it can be read as one case or as {count}; put the number of cases on the first line, "
        "and each case on a line of its own"
    )


def _cases(words: _Words, start: int, count: int) -> list[_Case]:
    words.at, found = start, []
    for _ in range(count):
        flat = list(map(str, words.numbers(2 * words.count("the evidence"), "the evidence")))
        found.append(list(zip(flat[::2], flat[1::2], strict=True)))
    words.end("the evidence")
    return found
