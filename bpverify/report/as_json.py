"""A result as one strict JSON object."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass


def plain(value: object) -> object:
    """Convert to JSON's types. NaN and infinity, which JSON lacks, become null."""
    if isinstance(value, float):  # first, since a result may hold millions
        return value if math.isfinite(value) else None
    if isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if is_dataclass(value):
        return {
            each.name: plain(getattr(value, each.name))
            for each in fields(value)
            if each.metadata.get("json", True)
        }
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def to_json(value: object) -> str:
    """The JSON text of a result."""
    return json.dumps(plain(value), allow_nan=False)
