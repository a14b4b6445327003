"""Which files hold the weights of a Hugging Face folder, or of its index of shards."""

import json
from pathlib import Path
from typing import Any

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit

JSON_SIZE = Limit(64 * 2**20, "bytes")

_INDEX = ".index.json"
_WEIGHTS = tuple(
    name + ending for name in ("model.safetensors", "pytorch_model.bin") for ending in ("", _INDEX)
)
"""In the order in which `transformers` looks for them."""


def weights_file(folder: Path) -> Path:
    """The file that `from_pretrained` would start from."""
    refuse_adapter(folder)
    config = folder / "config.json"
    if config.is_file() and (named := _read_json(config).get("transformers_weights")):
        raise InputError(f"its config.json takes the weights from {named!r:.60}: give that file")
    for name in _WEIGHTS:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"it is a folder, with none of {', '.join(_WEIGHTS)}")


def refuse_adapter(folder: Path) -> None:
    """An adapter changes the model, and would be left out of it."""
    if (folder / "adapter_config.json").exists():
        raise InputError("the folder holds an adapter: merge it into the model, and save that")


def is_index(file: Path) -> bool:
    """Whether its name is that of an index of shards."""
    return file.name.endswith(_INDEX)


def shards(index: Path) -> dict[Path, set[str]]:
    """Each shard, with the tensors that the index says it holds."""
    places = _read_json(index).get("weight_map")
    if not isinstance(places, dict) or not places:
        raise InputError(f"{index.name} has no weight_map")
    found: dict[Path, set[str]] = {}
    for tensor, name in places.items():
        if not isinstance(name, str) or Path(name).name != name:
            raise InputError(f"{index.name} names {name!r:.60}, which is no file in its folder")
        found.setdefault(index.parent / name, set()).add(tensor)
    if missing := next((each for each in found if not each.is_file()), None):
        raise InputError(f"the shard {missing.name} is missing")
    return found


def names_architecture(folder: Path) -> bool:
    """Whether it has a configuration from which `transformers` makes the model."""
    config = folder / "config.json"
    return config.is_file() and not _read_json(config).keys().isdisjoint({"model_type", "auto_map"})


def _read_json(file: Path) -> dict[str, Any]:
    JSON_SIZE.check(file.stat().st_size, file.name)
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name} is not JSON ({error})") from error
    if not isinstance(content, dict):
        raise InputError(f"{file.name} must hold a JSON object")
    return content
