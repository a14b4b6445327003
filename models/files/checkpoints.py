"""Checkpoints: atomic writing, and finding a model's tensors in what a training loop saved."""

import io
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, write_atomically
from bpverify.core.limits import Limit
from bpverify.models.files.pickles import FILE_SIZE, StandIn, read_pickle

NESTING = Limit(32, "levels of nesting")
ENTRIES = Limit(1_000_000, "entries")

_MODEL = "bpverify.model"
_WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")
_TRAINING_STATE = re.compile(
    r"(^|_)(opt|optim\w*|sched\w*|scaler|rng|seed|lr|step|iter\w*|epoch|loss|mae|metric|history)s?"
    r"($|[._])|^n_averaged$"
)


def write_checkpoint(module: nn.Module, path: StrPath, model: str | None = None) -> None:
    """Save a module's weights: with `torch.save` for .pt and .pth, and otherwise as safetensors.

    A safetensors file also records the name of a built-in `model`.
    """
    tensors = {name: each.cpu().contiguous() for name, each in module.state_dict().items()}
    if Path(path).suffix.lower() in (".pt", ".pth"):
        torch.save(tensors, stream := io.BytesIO())
        write_atomically(path, stream.getvalue())
    else:
        write_atomically(path, safetensors.torch.save(tensors, {_MODEL: model} if model else None))


def _is_safetensors(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(9)[8:] == b"{"  # a JSON header follows its 8-byte length


def recorded_model(path: StrPath) -> str | None:
    """The built-in model that `write_checkpoint` named, in a file that `read_tensors` accepts."""
    if not _is_safetensors(Path(path)):
        return None
    with safetensors.safe_open(path, "pt") as stored:
        name: str | None = (stored.metadata() or {}).get(_MODEL)
    return name


def read_tensors(path: StrPath) -> dict[str, Tensor]:
    """Every tensor in a safetensors or `torch.save` file, by dotted name, whatever its suffix."""
    file = Path(path)
    if not file.is_file():
        raise InputError("it is a folder, not a checkpoint" if file.is_dir() else "no such file")
    FILE_SIZE.check(file.stat().st_size, "the file")
    if not _is_safetensors(file):
        return _flatten(read_pickle(file))
    try:
        return safetensors.torch.load_file(file)
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(f"the safetensors file is truncated or damaged ({error})") from error


def _flatten(saved: object) -> dict[str, Tensor]:
    if isinstance(saved, StandIn):
        raise InputError(f"the pickle holds code (a whole {saved.name}); save a state_dict instead")
    tensors: dict[str, Tensor] = {}
    pending: list[tuple[tuple[str, ...], object]] = [((), saved)]
    entries = 0
    while pending:
        keys, value = pending.pop()
        if isinstance(value, Tensor):
            if tensors.setdefault(name := ".".join(keys), value) is not value:
                raise InputError(f"two tensors are named {name}")
        elif isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            nested = [(k, v) for k, v in items if isinstance(v, Tensor | dict | list | tuple)]
            entries += len(nested)
            NESTING.check(len(keys), "the checkpoint")
            ENTRIES.check(entries, "the checkpoint")
            pending.extend(((*keys, str(key)), item) for key, item in nested)
    return tensors


def select_weights(
    tensors: Mapping[str, Tensor], names: Collection[str], key: str | None = None
) -> dict[str, Tensor]:
    """The tensors called `names`, wherever they are nested, or under `key` if one is given.

    The prefixes that DataParallel and `torch.compile` add are ignored. A further tensor among
    the weights is refused, since it means a different architecture.
    """
    plain = {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}
    if len(plain) < len(tensors):
        raise InputError("the checkpoint holds its weights both with and without a wrapper prefix")
    wanted = {_WRAPPERS.sub("", name): name for name in names}
    found: dict[str, dict[str, Tensor]] = {}
    for name, tensor in plain.items():
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            if name[start:] in wanted:
                found.setdefault(name[:start], {})[wanted[name[start:]]] = tensor
                break
    if key is not None:
        chosen = _WRAPPERS.sub("", f"{key}.") if key else ""
        if chosen not in found:
            raise InputError(f"no weights under the key {key!r}; found {_keys(found) or 'none'}")
        found = {chosen: found[chosen]}
    if not found:
        held = ", ".join(sorted(plain)[:3]) + ", ..." if plain else "no tensors"
        raise InputError(f"tensor {next(iter(names))} is missing; the checkpoint holds {held}")

    most = max(map(len, found.values()))
    fullest = {prefix: each for prefix, each in found.items() if len(each) == most}
    prefix, weights = min(fullest.items())
    if missing := [name for name in names if name not in weights]:
        raise InputError(f"tensor {missing[0]} is missing")
    if not all(_same(weights, other) for other in fullest.values()):
        raise InputError(f"it holds several models ({_keys(fullest)}); choose one with --key")
    others = tuple(other for other in found if not prefix.startswith(other))
    for name in plain:
        local = name.removeprefix(prefix)
        beside = name.startswith(prefix) and not name.startswith(others)
        if beside and local not in wanted and not _TRAINING_STATE.search(local.split(".")[0]):
            raise InputError(f"tensor {name} is not part of this architecture")
    return weights


def _keys(prefixes: Collection[str]) -> str:
    return ", ".join(sorted(repr(prefix.removesuffix(".")) for prefix in prefixes))


def _same(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return first is second or all(
        name in second and each.dtype == second[name].dtype and torch.equal(each, second[name])
        for name, each in first.items()
    )
