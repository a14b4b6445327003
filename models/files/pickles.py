"""Reads what `torch.save` wrote without running any of it.

`weights_only=True` refuses the NumPy values, namespaces, paths and settings objects that
training checkpoints hold. Each such name gets an inert stand-in, so nothing that the file names
is imported or called, and the tensors beside those values load.
"""

import pickle
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, Self

import torch
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit

FILE_SIZE = Limit(4 * 2**30, "bytes")

_BUILT_BY_A_CALL = (
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
    *(f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")),
    *(
        f"{module}.{pure}{system}Path"
        for module in ("pathlib", "pathlib._local")
        for pure in ("", "Pure")
        for system in ("", "Posix", "Windows")
    ),
    *(f"datetime.{name}" for name in ("date", "datetime", "time", "timedelta", "timezone")),
    *(f"builtins.{name}" for name in ("dict", "list", "frozenset", "range", "slice")),
    "argparse.Namespace",
    "decimal.Decimal",
    "fractions.Fraction",
    "numpy.dtype",
    "numpy.ndarray",
    "torch.torch_version.TorchVersion",
    "types.SimpleNamespace",
)
"""Plain data that pickle rebuilds through a call. A call to any other name is code."""


class StandIn:
    """Takes the place of an object, and keeps its `state` as plain data, which can hold tensors."""

    name = ""
    state: object = None

    @property
    def is_array(self) -> bool:
        """Whether it stands for a NumPy array."""
        return self.name.endswith(("multiarray._reconstruct", "numpy.ndarray"))

    def __new__(cls, *arguments: object) -> Self:
        return super().__new__(cls)

    def __init__(self, *arguments: object) -> None:
        if self.name not in _BUILT_BY_A_CALL:  # pickle runs __init__ only to make a call
            raise _holds_code(self.name)

    def __setstate__(self, state: object) -> None:
        self.state = state


def _holds_code(name: str) -> InputError:
    return InputError(f"the pickle holds code (it calls {name}); save a state_dict instead")


def _stand_in(name: str) -> Callable[..., Any]:
    if name == "collections.defaultdict":
        return lambda *factory: {}
    return type("StandIn", (StandIn,), {"name": name})


def _foreign_names(stream: BinaryIO) -> list[str]:
    """What a checkpoint names beyond torch's own. Only the zip format can be listed."""
    if not zipfile.is_zipfile(stream):
        return []
    with zipfile.ZipFile(stream) as archive:
        FILE_SIZE.check(sum(each.file_size for each in archive.infolist()), "the unpacked file")
    stream.seek(0)
    return get_unsafe_globals_in_checkpoint(stream)


def read_pickle(path: Path) -> object:
    """The saved object, with stand-ins for all but tensors and Python's plain containers."""
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            names = {*_BUILT_BY_A_CALL, "collections.defaultdict", *_foreign_names(stream)}
            stream.seek(0)
            with safe_globals([(_stand_in(name), name) for name in names]):
                return torch.load(stream, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except pickle.UnpicklingError as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise _holds_code(named[1]) from error
        raise InputError(
            "not a safetensors file, nor one that torch.load(weights_only=True) can read"
        ) from error
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError("the file is truncated, or is not a checkpoint") from error
