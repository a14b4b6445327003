"""Reads a pickle of any protocol as data.

Each name in it gets an inert stand-in, so nothing that it names is imported or called. That holds
for torch's names too: `torch_files.py` makes the tensors afterwards, from what the stand-ins kept.
"""

import pickle
import re
import sys
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, BinaryIO, Self

from bpverify.core.errors import InputError

STORAGE = "persistent id"
"""The name of the stand-ins for data that is kept outside the pickle."""

_LONGEST_NAME = 500
_MAKES_DATA = re.compile(
    r"builtins\.(?:bool|bytearray|bytes|complex|dict|float|frozenset|getattr|int|list|object|range"
    r"|set|slice|str|tuple|type)|(?:argparse|collections|datetime|decimal|enum|fractions|pathlib"
    r"(?:\._local)?|random|uuid|zoneinfo)\.\w+|_codecs\.encode|array\.\w+|copyreg\._reconstructor"
    r"|functools\.partial|logging\.getLogger|_?operator\.(?:getitem|\w+getter)|re\._compile"
    r"|time\.struct_time|types\.SimpleNamespace|zoneinfo\.ZoneInfo\._unpickle"
)
"""The calls into the standard library by which pickle rebuilds ordinary values."""


class StandIn:
    """Takes the place of an object, and keeps what it was made of, which can hold tensors."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]  # of a kind of dictionary
    elements: list[Any]  # of a kind of list

    def __new__(cls, /, *arguments: object, **named: object) -> Self:
        self = super().__new__(cls)
        self.arguments, self.state, self.entries, self.elements = arguments, None, named, []
        return self

    def __init__(self, /, *arguments: object) -> None:
        """Pickle runs this only for a call. No training loop saves one to `os` or `eval`."""
        standard = self.name.partition(".")[0] in sys.stdlib_module_names
        if standard and not _MAKES_DATA.fullmatch(self.name):
            raise _holds_code(self.name)

    def __call__(self, *arguments: object) -> None:
        raise _holds_code(f"the result of {self.name}")

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.entries[key] = value

    def append(self, element: object) -> None:
        """As a list's."""
        self.elements.append(element)

    def extend(self, elements: Iterable[object]) -> None:
        """As a list's."""
        self.elements.extend(elements)


class _Attribute(StandIn):
    """Protocol 2 names a class inside a class by a call to `getattr`."""

    name = "builtins.getattr"

    def __new__(cls, /, *arguments: object) -> Any:
        match arguments:
            case type() as owner, str(name) if issubclass(owner, StandIn):
                return _kind(f"{owner.name}.{name}"[:_LONGEST_NAME])
        return super().__new__(cls, *arguments)


@lru_cache(1024)
def _kind(name: str) -> type[StandIn]:
    return _Attribute if name == _Attribute.name else type("StandIn", (StandIn,), {"name": name})


def _holds_code(name: str) -> InputError:
    return InputError(f"the pickle holds code (it calls {name}); save a state_dict instead")


class _Unpickler(pickle._Unpickler):
    """Python's own, in Python: the compiled one sizes a table by a number in the file."""

    def find_class(self, module: str, name: str) -> type[StandIn]:
        """Protocol 2 uses the names of Python 2."""
        renamed = NAME_MAPPING.get((module, name)) or (IMPORT_MAPPING.get(module, module), name)
        return _kind(".".join(renamed))

    def get_extension(self, code: int) -> None:
        raise pickle.UnpicklingError("an extension code")  # its cache would bypass `find_class`

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] == "module":  # the old format keeps a module's class beside its source
            return identity[1]
        return _kind(STORAGE)(*identity)


def read_pickle(stream: BinaryIO) -> Any:
    """The next object, with stand-ins for all but Python's numbers, texts and plain containers."""
    return _Unpickler(stream, encoding="utf-8").load()
