"""Reads what `torch.save` wrote, in its zip format or its old one, without running any of it.

`torch.load(weights_only=True)` refuses the enums, partials, deques and settings that training
checkpoints hold, and every pickle protocol but 2.
"""

import io
import sys
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.files.pickles import STORAGE, StandIn, read_pickle

FILE_SIZE = Limit(4 * 2**30, "bytes")

_DTYPES = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}
_STORED_AS = {
    **{name: dtype for dtype, name in torch.storage._dtype_to_storage_type_map().items()},
    "UntypedStorage": torch.uint8,
}
_Records = Callable[[str], Tensor]  # a storage's bytes, by its key


def read_saved(path: Path) -> object:
    """The saved object, with stand-ins for all but tensors and Python's plain values."""
    FILE_SIZE.check(path.stat().st_size, "the file")
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            zipped = stream.read(4) == b"PK\x03\x04"
            stream.seek(0)
            saved, records = _zipped(stream) if zipped else _unzipped(stream)
            return _Rebuilding(records).of(saved)
        except InputError:
            raise
        except RecursionError as error:
            raise InputError("the checkpoint has too many levels of nesting") from error
        except Exception as error:  # a damaged pickle can raise anything
            raise InputError(
                "the file is truncated, or was written by neither torch.save nor safetensors"
            ) from error


def _zipped(stream: BinaryIO) -> tuple[object, _Records]:
    with zipfile.ZipFile(stream) as listing:
        FILE_SIZE.check(sum(each.file_size for each in listing.infolist()), "the unpacked file")
    stream.seek(0)
    archive: Any = torch._C.PyTorchFileReader(stream)
    if archive.has_record("constants.pkl"):
        raise InputError("it is a TorchScript program, which is code; save a state_dict instead")
    if archive.has_record("byteorder"):
        _check_byte_order(archive.get_record("byteorder").decode())
    saved = read_pickle(io.BytesIO(archive.get_record("data.pkl")))
    return saved, cache(lambda key: _as_tensor(archive.get_record(f"data/{key}")))


def _unzipped(stream: BinaryIO) -> tuple[object, _Records]:
    """Five pickles, and then each storage after its number of elements."""
    if read_pickle(stream) != torch.serialization.MAGIC_NUMBER:
        raise ValueError("not torch's")
    *_, saved, keys = (read_pickle(stream) for _ in range(4))
    _check_byte_order("little")
    sizing = _Rebuilding(None)
    sizing.of(saved)
    records = {}
    for key in keys:
        size = int.from_bytes(stream.read(8), "little") * sizing.dtypes[key].itemsize
        records[key] = _as_tensor(stream.read(min(size, FILE_SIZE.most)))
    return saved, records.__getitem__


def _check_byte_order(order: str) -> None:
    if order != sys.byteorder:
        raise InputError("it has another machine's byte order; load it with torch, and save it")


def _as_tensor(content: bytes) -> Tensor:
    if not content:
        return torch.empty(0, dtype=torch.uint8)
    return torch.frombuffer(content, dtype=torch.uint8).clone()


def _strided(storage: Tensor, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    """`as_strided` refuses a view that leaves its storage. Flags can conjugate or negate it."""
    tensor = storage.as_strided(shape, strides, storage.storage_offset() + offset)
    flags = rest[2] if len(rest) > 2 and rest[2] else {}
    tensor = tensor.conj_physical() if flags.get("conj") else tensor
    return -tensor if flags.get("neg") else tensor


def _typed(storage: Tensor, *details: Any) -> Tensor:
    return _strided(storage.view(details[5]), *details[:5], *details[6:])


def _sparse(layout: StandIn, data: tuple[Any, ...]) -> Tensor:
    (name,) = layout.arguments
    if name == "torch.sparse_coo":
        return torch.sparse_coo_tensor(*data[:3], check_invariants=True)
    kind = vars(torch)[name.removeprefix("torch.")]
    return torch.sparse_compressed_tensor(*data, layout=kind, check_invariants=True)


_MAKERS: Mapping[str, Callable[..., object]] = {
    "torch._utils._rebuild_tensor": _strided,
    "torch._utils._rebuild_tensor_v2": _strided,
    "torch._utils._rebuild_tensor_v3": _typed,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch.Size": lambda sizes: torch.Size([*sizes]),
    "builtins.complex": complex,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}
_DICTIONARIES = ("collections.OrderedDict", "collections.defaultdict")


class _Rebuilding:
    """A copy of a pickle's content, with values in place of the stand-ins that `_MAKERS` knows.

    With no `records` it makes none, and only finds the type of each storage.
    """

    def __init__(self, records: _Records | None) -> None:
        self.records = records
        self.dtypes: dict[str, torch.dtype] = {}
        self._made: dict[int, Any] = {}

    def of(self, value: Any) -> Any:
        if isinstance(value, type):
            return _DTYPES.get(getattr(value, "name", ""), value)
        if not isinstance(value, StandIn | dict | list | tuple):
            return value
        if id(value) not in self._made:
            self._made[id(value)] = self._new(value)
        return self._made[id(value)]

    def _new(self, value: Any) -> Any:
        """What can hold itself is noted before it is filled."""
        made: Any
        if isinstance(value, tuple):
            return tuple(map(self.of, value))
        if isinstance(value, list):
            made = self._made[id(value)] = []
            made += map(self.of, value)
        elif isinstance(value, dict) or value.name in _DICTIONARIES:
            ordered = isinstance(value, StandIn) and value.name == _DICTIONARIES[0]
            made = self._made[id(value)] = OrderedDict() if ordered else {}
            made.update((key, self.of(each)) for key, each in _entries(value).items())
            if ordered and isinstance(value.state, dict) and "_metadata" in value.state:
                made._metadata = self.of(value.state["_metadata"])
        else:
            made = self._object(value)
        return made

    def _object(self, value: StandIn) -> object:
        name, arguments = value.name, value.arguments
        if name == STORAGE:
            _, kind, key, _, count, *view = arguments
            dtype = self.dtypes[key] = _STORED_AS[kind.name.rpartition(".")[2]]
            dtype = torch.uint8 if "q" in str(dtype) else dtype  # quantised: only its bytes
            start, count = view[0][1:] if any(view) else (0, count)
            return self.records and self.records(key).view(dtype).narrow(0, start, count)
        if name == "torch._tensor._rebuild_from_type_v2" and arguments[1].name == "torch.Tensor":
            name, arguments = arguments[0].name, arguments[2]  # a tensor with attributes
        if self.records and name in _MAKERS:
            if _is_altered(value):
                raise InputError("the pickle changes a tensor after making it; load and save it")
            return _MAKERS[name](*self.of(arguments))
        made = self._made[id(value)] = StandIn.__new__(type(value))
        for part, content in vars(value).items():
            setattr(made, part, self.of(content))
        return made


def _is_altered(value: StandIn) -> bool:
    """Whether `torch.load` would go on to replace what a maker gave. `torch.save` never asks it."""
    with_attributes = value.name.endswith(("_with_state", "_from_type_v2"))
    state = value.arguments[-1] if with_attributes else None
    parts = state if isinstance(state, tuple) else (state,)
    named = {name for each in parts if isinstance(each, dict) for name in each}
    return bool(value.state is not None or value.entries or named & {"data", "real", "imag"})


def _entries(value: dict[Any, Any] | StandIn) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    given = (each for each in value.arguments if isinstance(each, list))  # as Python 2 wrote them
    return dict(*given) | value.entries
