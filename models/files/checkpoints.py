"""Checkpoints: atomic writing, and reading every tensor in what a training loop saved."""

import io
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, write_atomically
from bpverify.core.limits import Limit
from bpverify.models.files.pickles import FILE_SIZE, StandIn, read_pickle
from bpverify.models.files.training_state import WEIGHT_NAME, Stored, is_training_dictionary

NESTING = Limit(32, "levels of nesting")
ENTRIES = Limit(1_000_000, "entries")

_MODEL = "bpverify.model"
_COUNTERS = ("step", "global_step", "iter_num", "iteration", "epoch")
_HOLDERS = (Tensor, StandIn, dict, list, tuple)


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


def recorded_step(path: StrPath) -> int | None:
    """The training step that a `torch.save` file has beside its weights."""
    if not (file := Path(path)).is_file() or _is_safetensors(file):
        return None
    FILE_SIZE.check(file.stat().st_size, "the file")
    saved = read_pickle(file)
    counters = (saved.get(name) for name in _COUNTERS) if isinstance(saved, dict) else ()
    return next((each for each in counters if type(each) is int), None)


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
    tensors, entries, opened = Stored(), 0, set()
    pending: list[tuple[tuple[str, ...], object, bool]] = [((), saved, False)]
    while pending:
        keys, value, training = pending.pop()
        if isinstance(value, Tensor):
            if tensors.setdefault(name := ".".join(keys), value) is not value and not training:
                raise InputError(f"two tensors are named {name}")
            if training and tensors[name] is value:
                tensors.training.add(name)
        elif isinstance(value, StandIn):
            if value.is_array:
                tensors.unread.add(".".join(keys))
            elif id(value) not in opened:  # settings objects often refer to their parents
                opened.add(id(value))
                pending.append((keys, value.state, training))
        elif isinstance(value, dict | list | tuple):
            training |= isinstance(value, dict) and is_training_dictionary(value)
            items = [*(value.items() if isinstance(value, dict) else enumerate(value))]
            nested = [(k, v) for k, v in items if isinstance(v, _HOLDERS)]
            plain = (
                str(k) for k, v in items if isinstance(v, list | dict | float) and not training
            )
            tensors.unread.update(".".join((*keys, k)) for k in plain if WEIGHT_NAME.search(k))
            entries += len(nested)
            NESTING.check(len(keys), "the checkpoint")
            ENTRIES.check(entries, "the checkpoint")
            pending.extend(((*keys, str(key)), item, training) for key, item in nested)
    return tensors
