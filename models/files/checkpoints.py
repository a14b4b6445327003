"""Checkpoints: atomic writing, and reading every tensor in what a training loop saved."""

import io
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from bpverify.core.errors import InputError, concerning
from bpverify.core.files import StrPath, write_atomically
from bpverify.models.files.folders import is_index, shards, weights_file
from bpverify.models.files.pickles import StandIn
from bpverify.models.files.stored import Stored, flattened
from bpverify.models.files.torch_files import FILE_SIZE, read_saved

_MODEL = "bpverify.model"
_COUNTERS = ("step", "global_step", "iter_num", "iteration", "epoch")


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
        return stream.read(9)[7:] == b"\0{"  # a JSON header follows its 8-byte length


def recorded_model(path: StrPath) -> str | None:
    """The built-in model that `write_checkpoint` named, in a file that `read_tensors` accepts."""
    if not Path(path).is_file() or not _is_safetensors(Path(path)):
        return None
    with safetensors.safe_open(path, "pt") as stored:
        name: str | None = (stored.metadata() or {}).get(_MODEL)
    return name


def recorded_step(path: StrPath) -> int | None:
    """The training step that a `torch.save` file has beside its weights."""
    if not (file := Path(path)).is_file() or _is_safetensors(file):
        return None
    saved = read_saved(file)
    saved = saved.entries if isinstance(saved, StandIn) else saved
    counters = (saved.get(name) for name in _COUNTERS) if isinstance(saved, dict) else ()
    return next((each for each in counters if type(each) is int), None)


def read_tensors(path: StrPath) -> Stored:
    """Every tensor by dotted name: of a safetensors or `torch.save` file, whatever its suffix, or
    of a Hugging Face folder or index of shards."""
    file = weights_file(Path(path)) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError("no such file")
    return flattened(_joined(shards(file)) if is_index(file) else _read(file))


def _read(file: Path) -> object:
    if not _is_safetensors(file):
        return read_saved(file)
    FILE_SIZE.check(file.stat().st_size, "the file")
    try:
        return safetensors.torch.load_file(file)
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(f"the safetensors file is truncated or damaged ({error})") from error


def _joined(listed: dict[Path, set[str]]) -> dict[str, object]:
    FILE_SIZE.check(sum(each.stat().st_size for each in listed), "the set of shards")
    joined: dict[str, object] = {}
    for file, names in listed.items():
        with concerning(file.name):
            shard = _read(file)
            if not isinstance(shard, dict) or shard.keys() != names:
                raise InputError("it does not hold the tensors that the index lists for it")
        joined |= shard
    return joined
