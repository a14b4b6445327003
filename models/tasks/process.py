"""A hidden Markov model as users keep it: in a JSON file, in arrays, or in hmmlearn."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.networks.network import Floats
from bpverify.models.networks.reading import ENCODING, naming, read_bytes

STATES = Limit(512, "hidden states")
ENTRIES = Limit(2**24, "transitions")

_ROW_SUM = 1e-6
"""Rows saved in float32 sum to 1 within about 1e-7."""

_HMMLEARN = ("startprob", "transmat", "emissionprob")
_FIELDS = {"transitions", "symbols", "start", "states", *_HMMLEARN}
_REMARKS = {"name", "title", "description", "comment", "source"}


@dataclass(frozen=True, eq=False)
class Process:
    """`transitions[symbol, from, to]` is the probability of emitting the symbol and moving."""

    transitions: Floats
    start: Floats
    symbols: tuple[str, ...]
    states: tuple[str, ...]


def read_process(source: Any) -> Process:
    """From a file, its fields, its transitions alone, or an hmmlearn model or its three arrays."""
    if isinstance(source, Process):
        return source
    if isinstance(source, str | os.PathLike):
        with naming(source):
            try:
                document = json.loads(
                    read_bytes(source).decode(ENCODING), object_pairs_hook=_fields
                )
            except (json.JSONDecodeError, RecursionError) as error:
                raise InputError(f"it is not JSON ({error})") from None
            return _process(document if isinstance(document, dict) else {"transitions": document})
    if hasattr(source, "n_components"):
        if not all(hasattr(source, f"{name}_") for name in _HMMLEARN):
            raise InputError("an hmmlearn model must be a CategoricalHMM that has been fitted")
        if (np.asarray(getattr(source, "n_trials", None) or 1) != 1).any():
            raise InputError("a MultinomialHMM of several trials emits counts, and not symbols")
        return _process({name: getattr(source, f"{name}_") for name in _HMMLEARN})
    if isinstance(source, Mapping):
        return _process(_fields([*source.items()]))
    if isinstance(source, list | tuple) and len(source) == 3 and _array(source[0]).ndim == 1:
        return _process(dict(zip(_HMMLEARN, source, strict=True)))
    return _process({"transitions": source})


def _fields(pairs: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    """Letter case, and the underscore that ends hmmlearn's names, make no difference."""
    names = [str(key).strip().lower().removesuffix("_") for key, _ in pairs]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{twice[0]} is given twice")
    return dict(zip(names, (value for _, value in pairs), strict=True))


def _array(value: Any, name: str = "a process") -> Floats:
    try:
        plain = value.detach().cpu().double() if isinstance(value, torch.Tensor) else value
        return np.asarray(plain, dtype=np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise InputError(f"{name} must be an array of numbers, with rows of one length") from None


def _distributions(fields: Mapping[str, Any], name: str, axes: str) -> Floats:
    """The field, if it has these axes, and sums to 1 over all of them but `from`."""
    if name not in fields:
        raise InputError(
            f"a process needs transitions, or {', '.join(_HMMLEARN)}; {name} is missing"
        )
    array, labels = _array(fields[name], name), axes.split()
    if array.ndim != len(labels) or not array.size:
        raise InputError(f"{name} must be an array [{']['.join(labels)}], not {[*array.shape]}")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"{name} must hold probabilities, but has {array.min():g}")
    summed = tuple(k for k, label in enumerate(labels) if label != "from")
    sums = array.sum(summed, keepdims=True)
    if (off := abs(sums.ravel() - 1)).max() > _ROW_SUM:
        row = f" from state {off.argmax()}" if "from" in labels else ""
        raise InputError(f"{name}{row}: the sum is {sums.ravel()[off.argmax()]:.9g}, and must be 1")
    normalised: Floats = array / sums
    return normalised


def _process(fields: Mapping[str, Any]) -> Process:
    if unknown := sorted(fields.keys() - _FIELDS - _REMARKS):
        raise InputError(
            f"a process has no field {unknown[0]!r}; it has {', '.join(sorted(_FIELDS))}"
        )
    given = {name for name, value in fields.items() if value is not None}
    if {"start", "startprob"} <= given or ("transitions" in given and given & {*_HMMLEARN[1:]}):
        raise InputError("give either transitions and start, or hmmlearn's fields, not both")
    if "transitions" in given:
        transitions = _distributions(fields, "transitions", "symbol from to")
    else:  # hmmlearn's state emits, and then moves
        moves = _distributions(fields, "transmat", "from to")
        emissions = _distributions(fields, "emissionprob", "from symbol")
        if len(emissions) != len(moves):
            raise InputError(f"emissionprob has {len(emissions)} states, and transmat {len(moves)}")
        ENTRIES.check(moves.size * emissions.shape[1], "the process")
        transitions = emissions.T[:, :, None] * moves
        if ((transitions == 0) & (emissions.T[:, :, None] > 0) & (moves > 0)).any():
            least = np.finfo(np.float64).smallest_subnormal  # what is possible stays so
            transitions = np.maximum(
                transitions, least * np.sign(emissions.T[:, :, None]) * np.sign(moves)
            )
    symbols, states, targets = transitions.shape
    if states != targets:
        raise InputError(f"the process moves from {states} states to {targets}")
    STATES.check(states, "the process")
    ENTRIES.check(transitions.size, "the process")
    if name := next(iter(given & {"start", "startprob"}), None):
        start = _distributions(fields, name, "state")
        if len(start) != states:
            raise InputError(f"{name} has {len(start)} entries, for {states} states")
    else:
        start = _stationary(transitions.sum(0))
    return Process(
        transitions, start, _names(fields, "symbols", symbols), _names(fields, "states", states)
    )


def _names(fields: Mapping[str, Any], field: str, count: int) -> tuple[str, ...]:
    given = range(count) if fields.get(field) is None else fields[field]
    names = tuple(map(str, given)) if isinstance(given, Sequence | np.ndarray) else ()
    if len({*names}) != count or len(names) != count:
        raise InputError(f"{field} must list {count} different names")
    return names


def _stationary(moves: Floats) -> Floats:
    """By Grassmann, Taksar and Heyman's elimination, which never subtracts: zeros stay exact."""
    reach = (moves > 0) | np.eye(len(moves), dtype=bool)
    for _ in range(len(moves).bit_length()):
        reach = reach.astype(np.float32) @ reach.astype(np.float32) > 0
    recurrent = reach.all(0)
    if not recurrent.any():
        raise InputError("the process has several stationary distributions, so it needs a start")
    rates = moves[np.ix_(recurrent, recurrent)]
    for k in range(len(rates) - 1, 0, -1):
        rates[:k, k] /= rates[k, :k].sum()
        rates[:k, :k] += np.outer(rates[:k, k], rates[k, :k])
    weights = np.ones(len(rates))
    for k in range(1, len(rates)):
        weights[k] = weights[:k] @ rates[:k, k]
    start = np.zeros(len(moves))
    start[recurrent] = weights / weights.sum()
    if not np.isfinite(start).all():
        raise InputError("the stationary distribution is past float64's range; give a start")
    return start
