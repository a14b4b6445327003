"""Every tensor in what a training loop saved, by dotted name."""

import hashlib
import io
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.files.pickles import StandIn
from bpverify.models.files.training_state import WEIGHT_NAME, is_training_dictionary

NESTING = Limit(32, "levels of nesting")
ENTRIES = Limit(1_000_000, "entries")

_HOLDERS = (Tensor, StandIn, dict, list, tuple)
_ARRAYS = ("multiarray._reconstruct", "numpy.ndarray", "numeric._frombuffer")


class Stored(dict[str, Tensor]):
    """A checkpoint's tensors by dotted name, with what its nesting showed before it was lost.

    A module's extra state stands among them as its digest, so it is accounted for as a weight is.
    """

    def __init__(self) -> None:
        super().__init__()
        self.training: set[str] = set()  # the tensors inside a training dictionary
        self.unread: set[str] = set()  # the places of NumPy arrays, and of weights that are lists
        self.extra: dict[str, object] = {}  # what `get_extra_state` gave, unless a tensor
        self.obstacles: list[str] = []  # why weights that are in the file may not be found
        self.metadata: dict[str, object] = {}  # such as a version, by the prefix of its module


def is_extra_state(name: object) -> bool:
    """Whether a `state_dict` keeps what `get_extra_state` gave under this name."""
    return str(name).rpartition(".")[2] == "_extra_state"


def as_stored(saved: Mapping[str, object]) -> Stored:
    """A `state_dict`, as if it had been read from a file."""
    if isinstance(saved, Stored):
        return saved
    return flattened(saved if isinstance(saved, dict) else dict(saved))


def flattened(saved: object) -> Stored:
    """Through dictionaries, sequences, and the stand-ins for any other object."""
    if isinstance(saved, StandIn) and _is_module(saved):
        raise InputError(_whole_module(saved, "the file"))
    tensors, entries, opened = Stored(), 0, set()
    pending: list[tuple[tuple[str, ...], object, bool]] = [((), saved, False)]
    while pending:
        keys, value, training = pending.pop()
        name = ".".join(keys)
        if is_extra_state(name) and not isinstance(value, Tensor):
            tensors.extra[name], value = value, _digest(value)
        if isinstance(value, Tensor):
            if tensors.setdefault(name, value) is not value and not training:
                raise InputError(f"two tensors are named {name}")
            if training and tensors[name] is value:
                tensors.training.add(name)
        elif isinstance(value, StandIn):
            if value.name.endswith(_ARRAYS):
                tensors.unread.add(name)
            elif id(value) not in opened:  # settings objects often refer to their parents
                opened.add(id(value))
                tensors.obstacles += filter(None, [_obstacle(value, name)])
                parts = value.arguments, value.elements, value.entries, value.state
                pending += ((keys, part, training) for part in parts)
        elif isinstance(value, dict | list | tuple):
            training |= isinstance(value, dict) and is_training_dictionary(value)
            if isinstance(metadata := getattr(value, "__dict__", {}).get("_metadata"), dict):
                for part, each in metadata.items():
                    tensors.metadata["".join(f"{k}." for k in (*keys, part) if k)] = each
            items = [*(value.items() if isinstance(value, dict) else enumerate(value))]
            nested = [(k, v) for k, v in items if isinstance(v, _HOLDERS) or is_extra_state(k)]
            plain = (
                str(k)
                for k, v in items
                if isinstance(v, list | dict | float | StandIn) and not training
            )
            tensors.unread.update(".".join((*keys, k)) for k in plain if WEIGHT_NAME.search(k))
            entries += len(nested)
            NESTING.check(len(keys), "the checkpoint")
            ENTRIES.check(entries, "the checkpoint")
            pending += (((*keys, str(key)), item, training) for key, item in reversed(nested))
    return tensors


def foreign_part(state: Any) -> str | None:
    """The name of a class or function that a saved value would need, if it needs any."""
    seen, pending = set(), [state]
    while pending:
        value = pending.pop()
        if isinstance(value, StandIn) or (isinstance(value, type) and issubclass(value, StandIn)):
            return value.name
        if isinstance(value, dict | list | tuple | set | frozenset) and id(value) not in seen:
            seen.add(id(value))
            pending += [*value, *(value.values() if isinstance(value, dict) else ())]
    return None


def _digest(state: object) -> Tensor:
    """Equal only for equal states. One that cannot be saved again is equal to no other."""
    try:
        torch.save(state, stream := io.BytesIO())
        content = stream.getvalue()
    except Exception:  # a live module's state can be anything
        content = str(id(state)).encode()
    return torch.tensor([*hashlib.sha256(content).digest()], dtype=torch.uint8)


def _is_module(value: StandIn) -> bool:
    return isinstance(value.state, dict) and value.state.keys() >= {"_parameters", "_modules"}


def _whole_module(value: StandIn, place: str) -> str:
    return (
        f"{place} is a whole pickled module ({value.name}), which only running its code could "
        "load; save a state_dict instead, with torch.save(model.state_dict(), path)"
    )


def _obstacle(value: StandIn, place: str) -> str | None:
    if _is_module(value) and (value.state["_parameters"] or value.state["_modules"]):
        return _whole_module(value, repr(place))
    if value.name.startswith(("torch._utils._rebuild", "torch._tensor._rebuild")):
        return f"{place} is a quantised or other special tensor; save floating-point weights"
    return None
