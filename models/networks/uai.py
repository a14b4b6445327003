"""Reads the UAI competition's model and evidence files. Variables and states are named by index."""

from bpverify.core.errors import InputError
from bpverify.models.networks.builder import STATES, VARIABLES, NetworkBuilder
from bpverify.models.networks.network import Network


class _Words:
    """The words of a file, without `#` comments. Line breaks carry no meaning."""

    def __init__(self, text: str) -> None:
        self.words = [word for line in text.splitlines() for word in line.partition("#")[0].split()]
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
    """The plain product of a UAI file's tables, whether it says BAYES or MARKOV."""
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
    return builder.build()


def parse_uai_evidence(text: str) -> list[list[tuple[str, str]]]:
    """The cases of an evidence file: one, or several after their count as in the 2010 format."""
    words = _Words(text)
    cases = words.count("the evidence")
    if len(words.words) == 1 + 2 * cases:
        words.at, cases = 0, 1
    found = []
    for _ in range(cases):
        flat = list(map(str, words.numbers(2 * words.count("the evidence"), "the evidence")))
        found.append(list(zip(flat[::2], flat[1::2], strict=True)))
    words.end("the evidence")
    return found
