"""Finds one model's weights in a checkpoint, and accounts for everything else in it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.core.errors import InputError
from bpverify.models.files.stored import Stored, as_stored, is_extra_state
from bpverify.models.files.training_state import WEIGHT_NAME, is_training_tensor

_WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")
_WHOLE_MODEL = re.compile(
    r"(?:(?:model|net|state|dict|weights|params|best|last|final|ema|swa|avg|averaged)[_.])*"
)
"""A prefix that says which version of a model this is, where `layers.1.` says which part."""
_SHOWN = 6
_ASSIGN = "assign_to_params_buffers"  # it would make the model take the file's types

_Models = dict[str, dict[str, Tensor]]  # by prefix, then by the model's own names


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """The weights that are judged, and what else the checkpoint holds, by outermost name."""

    weights: dict[str, Tensor]
    extra: dict[str, object]  # for `set_extra_state`, whose digests are among `weights`
    key: str  # as `--key` takes it; empty for the top level
    other_weights: tuple[str, ...]  # left aside because a key chose, or as exact copies
    training_state: tuple[str, ...]  # an optimiser's state, counters and logs
    unread: tuple[str, ...]  # NumPy arrays, whose content is never loaded

    def __str__(self) -> str:
        """What was judged, for a report."""
        aside = (
            ("other weights", self.other_weights),
            ("training state", self.training_state),
            ("NumPy arrays", self.unread),
        )
        place = f"under {self.key!r}" if self.key else "at the top level"
        listed = "; ".join(f"{kind} ({_some(names)})" for kind, names in aside if names)
        tensors = len(self.weights) - len(self.extra)
        count = f"{tensors:,} tensor{'' if tensors == 1 else 's'}"
        extra = " and extra state" if self.extra else ""
        return f"{count}{extra} {place}" + (listed and f"; left aside: {listed}")


def select_weights(
    saved: Mapping[str, object], names: Collection[str], key: str | None = None
) -> Selection:
    """The tensors called `names`, wherever they are nested, or under `key` if one is given.

    The prefixes that DataParallel and `torch.compile` add are ignored. Any further weight is
    refused, since the model that the file holds is then another. Only `key` leaves some aside:
    those outside it, and other models inside it.
    """
    tensors = as_stored(saved)
    stored = {_WRAPPERS.sub("", name): name for name in tensors}
    if len(stored) < len(tensors):
        raise InputError("the checkpoint holds its weights both with and without a wrapper prefix")
    plain = {name: tensors[original] for name, original in stored.items()}
    wanted = {_WRAPPERS.sub("", name): name for name in names}
    found = _models(plain, wanted)
    if tensors.obstacles and all(len(each) < len(wanted) for each in found.values()):
        raise InputError(tensors.obstacles[0])
    prefix = _only(found, plain, names) if key is None else _keyed(found, key)
    weights = found[prefix]
    if missing := [name for name in names if name not in weights]:
        raise InputError(f"{_kind(missing[0])} {missing[0]} is missing")

    # A dictionary that holds the model itself is no optimiser's, whatever other keys it has.
    marked = set() if stored[prefix + next(iter(wanted))] in tensors.training else tensors.training
    copies = {
        other + name
        for other, each in found.items()
        if _is_copy(other, each, prefix, weights)
        for name in wanted
    }
    inner = tuple(other for other in found if other != prefix and other.startswith(prefix))
    other_weights, training = [], []
    for name, tensor in plain.items():
        inside, local = name.startswith(prefix), name.removeprefix(prefix)
        if (inside and local in wanted) or _is_void(tensors.extra.get(stored[name], tensor)):
            continue
        # A model's own parts can have any name, but outside it a counter may lie at any depth.
        spellings = (
            ({local} if not prefix else set()) if inside else {name, name.rpartition(".")[2]}
        )
        logged = not is_extra_state(name) and any(is_training_tensor(s, tensor) for s in spellings)
        if stored[name] in marked or logged:
            training.append(name)
        elif name in copies or (key is not None and (not inside or name.startswith(inner))):
            other_weights.append(name)
        elif inside and not name.startswith(inner):
            raise InputError(f"{_kind(name)} {name} is not part of this architecture")
        else:
            raise InputError(
                f"{_kind(name)} {name} is left over beside the model's weights; to judge those "
                f"alone, give --key {_keys([prefix])}"
            )
    for name in sorted(tensors.unread):
        if WEIGHT_NAME.search(name) and (key is None or _WRAPPERS.sub("", name).startswith(prefix)):
            raise InputError(f"{name} is no tensor, so it would be left out of the model")
    return Selection(
        weights=weights,
        extra={
            own: tensors.extra[stored[prefix + name]]
            for name, own in wanted.items()
            if stored[prefix + name] in tensors.extra
        },
        key=prefix.removesuffix("."),
        other_weights=_outermost(other_weights, prefix),
        training_state=_outermost(training, prefix),
        unread=_outermost(tensors.unread, prefix),
    )


def module_metadata(tensors: Stored, key: str, parts: Collection[str]) -> dict[str, object]:
    """What `state_dict` noted of each part. A part converts its weights if its version is old."""
    noted = {_WRAPPERS.sub("", prefix): each for prefix, each in tensors.metadata.items()}
    places = {p: _WRAPPERS.sub("", "".join(f"{k}." for k in (key, p) if k)) for p in parts}
    return {
        part: {name: value for name, value in each.items() if name != _ASSIGN}
        for part, place in places.items()
        if isinstance(each := noted.get(place), dict)
    }


def _kind(name: str) -> str:
    return "extra state" if is_extra_state(name) else "tensor"


def _is_void(extra: object) -> bool:
    return extra is None or (isinstance(extra, dict | list | tuple) and not extra)


def _models(plain: Mapping[str, Tensor], wanted: Mapping[str, str]) -> _Models:
    found: _Models = {}
    for name, tensor in plain.items():
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            if name[start:] in wanted:
                found.setdefault(name[:start], {})[wanted[name[start:]]] = tensor
                break
    return found


def _keyed(found: _Models, key: str) -> str:
    prefix = _WRAPPERS.sub("", f"{key}.") if key else ""
    if prefix not in found:
        raise InputError(f"no weights under the key {key!r}; found {_keys(found) or 'none'}")
    return prefix


def _only(found: _Models, plain: Mapping[str, Tensor], names: Collection[str]) -> str:
    """The prefix of the fullest model, if any other that is as full is a copy of it."""
    if not found:
        held = ", ".join(sorted(plain)[:3]) + ", ..." if plain else "no tensors"
        raise InputError(f"tensor {next(iter(names))} is missing; the checkpoint holds {held}")
    most = max(map(len, found.values()))
    first, *others = fullest = sorted(prefix for prefix in found if len(found[prefix]) == most)
    if most == len(names) and not all(_is_copy(p, found[p], first, found[first]) for p in others):
        raise InputError(f"it holds several models ({_keys(fullest)}); choose one with --key")
    return first


def _is_copy(
    prefix: str, weights: Mapping[str, Tensor], original: str, originals: Mapping[str, Tensor]
) -> bool:
    """Equal weights under `best_model` are one model twice, but two equal layers are another."""
    return (
        prefix != original
        and all(_WHOLE_MODEL.fullmatch(each) for each in (prefix, original))
        and weights.keys() == originals.keys()
        and all(is_same(each, originals[name]) for name, each in weights.items())
    )


def is_same(first: Tensor, second: Tensor) -> bool:
    """Whether two dense tensors agree in type, shape and every value."""
    dense = first.layout == second.layout == torch.strided
    return dense and first.dtype == second.dtype and torch.equal(first, second)


def _outermost(names: Collection[str], prefix: str) -> tuple[str, ...]:
    """Each name up to its first part that it does not share with `prefix`."""

    def cut(name: str) -> str:
        parts = name.split(".")
        shared = sum(prefix.startswith(".".join(parts[:n]) + ".") for n in range(1, len(parts)))
        return ".".join(parts[: shared + 1])

    return tuple(sorted(set(map(cut, names))))


def _keys(prefixes: Collection[str]) -> str:
    return ", ".join(sorted(repr(prefix.removesuffix(".")) for prefix in prefixes))


def _some(names: tuple[str, ...]) -> str:
    more = len(names) - _SHOWN
    return ", ".join(names[:_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
