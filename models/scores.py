"""Rows of logits as users give them, checked before any softmax."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit

OUTCOMES = Limit(2**20, "logits")
FILE = Limit(64_000_000, "bytes")

Numbers = Tensor | ArrayLike | Sequence[float]


def as_numbers(values: Numbers, subject: str) -> Tensor:
    """Real numbers in float64 on the CPU. Text is split at commas and white space."""
    if isinstance(values, str):
        text = values.replace("−", "-").replace('"', "").strip().strip("[]")
        if re.search(r"(^|,)\s*,", text):
            raise InputError(f"an entry of {subject} is empty; write -inf for a masked logit")
        values = text.replace(",", " ").split()
    if isinstance(values, Tensor) and not values.is_complex():
        return values.detach().cpu().double()
    try:
        if np.iscomplexobj(values):
            raise ValueError("these are complex")
        return torch.tensor(np.asarray(values, dtype=np.float64))
    except (ValueError, TypeError) as error:
        raise InputError(f"{subject} must be real numbers: {str(error)[:100]}") from error


def read_numbers(path: StrPath) -> Tensor:
    """A `.npy` array, or a UTF-8 file of one row or one column of numbers."""
    file = Path(path)
    if not file.is_file():
        raise InputError(f"{path}: no such file")
    FILE.check(file.stat().st_size, str(path))
    try:
        if file.suffix.lower() == ".npy":
            return as_numbers(np.load(file, mmap_mode="r", allow_pickle=False), "the array")
        lines = [line for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
        if len(lines) > 1 and any(len(line.replace(",", " ").split()) > 1 for line in lines):
            raise InputError("expected one row or one column of numbers, with decimal points")
        return as_numbers(" ".join(lines), "the file")
    except (ValueError, EOFError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def check_temperature(temperature: float) -> None:
    """Refuse a temperature that is not positive and finite."""
    if not 0 < temperature < math.inf:
        raise InputError(f"the temperature must be positive and finite, not {temperature}")


def check_logits(logits: Tensor, subject: str = "the logits") -> None:
    """Refuse rows that have no softmax. −inf is a mask, and is allowed."""
    if not logits.ndim or not logits.numel():
        raise InputError(f"{subject} are empty: give one or more numbers")
    OUTCOMES.check(logits.shape[-1], "a row")
    for bad, name in ((logits.isnan(), "NaN"), (logits.isposinf(), "+inf")):
        if bad.any():
            raise InputError(f"{subject} hold {name}, at index {bad.nonzero()[0].tolist()}")
    if logits.isneginf().all(-1).any():
        raise InputError(f"a row of {subject} is fully masked, so it has no softmax")


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """The logits over the temperature, shifted first so that the top is 0 and none overflows."""
    return (logits - logits.amax(-1, keepdim=True)) / temperature
