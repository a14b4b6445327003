"""A transformer's file: its structure and tables. The wiring is always compiled afresh."""

import json
import math
from dataclasses import asdict, replace

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from bpverify.core.errors import InputError
from bpverify.models.networks.builder import NetworkBuilder
from bpverify.models.networks.graph import Schedule
from bpverify.models.networks.network import Network

_FORMAT = 1


def serialise(network: Network, schedule: Schedule | None) -> bytes:
    """The content of a safetensors file."""
    structure = {
        "format": _FORMAT,
        "states": network.states,
        "unnamed": len(network.sizes) - len(network.states),
        "scopes": [each.scope for each in network.factors],
        "loopy": schedule and asdict(schedule),
    }
    text = np.frombuffer(json.dumps(structure).encode(), dtype=np.uint8)
    return safetensors.numpy.save({"structure": text, "tables": network.entries()})


def parse_saved(content: bytes) -> tuple[Network, Schedule | None]:
    """What `serialise` was given. The tables are checked like those of any other file."""
    try:
        tensors = safetensors.numpy.load(content)
        saved = json.loads(tensors["structure"].tobytes())
        if saved["format"] != _FORMAT or saved["unnamed"] > len(saved["scopes"]):
            raise ValueError("unknown format")
        states = {name: tuple(map(str, each)) for name, each in saved["states"].items()}
        builder, at = NetworkBuilder(), 0
        for number, each in enumerate([*states.values(), *[("0", "1")] * saved["unnamed"]]):
            builder.variable(str(number), each)
        for scope in saved["scopes"]:
            size = math.prod(len(builder.states[str(v)]) for v in scope)
            builder.factor(list(map(str, scope)), tensors["tables"][at : at + size])
            at += size
        schedule = Schedule(**saved["loopy"]) if saved["loopy"] else None
        return replace(builder.build(), states=states), schedule
    except (
        SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        raise InputError(f"it is not a saved network transformer ({error})") from None
