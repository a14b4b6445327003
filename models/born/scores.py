"""Rows of logits as users give them, checked before any softmax."""

import csv
import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import takewhile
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
TITLE_LINES = 50

_COMMENT = re.compile(r"#(?![A-Z]\S*$)")  # unlike a spreadsheet's #DIV/0!
_NUMBER = re.compile(r"[-+−(]?(?:\.?\d[\d.\s]*(?:e[-+]?\d+)?\W*|inf|infinity|∞)(?:\s|$)", re.I)
_LOST_NUMBER = re.compile(r'(?:nan?|n/a|null|none|"")$|#|\W+$|\W?\d|.*\d\.\d', re.I)

Numbers = Tensor | ArrayLike | Sequence[float]


def _below_titles(text: str) -> str:
    """Without the first lines that hold no number: titles, comments and headings."""
    lines = unicodedata.normalize("NFKC", text).splitlines()
    titles = [*takewhile(_is_title, lines[:TITLE_LINES])]
    if len(titles) == len(lines):
        return text
    last = titles[-1].strip().rstrip(",;|") if titles else ""
    if _LOST_NUMBER.match(last) and not _COMMENT.match(last):
        raise InputError(
            f"line {len(titles)}, {last!r:.60}, is either a title or a damaged number; "
            "correct it, or start it with '# '"
        )
    return "\n".join(lines[len(titles) :])


def _is_title(line: str) -> bool:
    cells = (cell.strip(" \"'[]") for cell in re.split(r"[,;\t|]", line))
    return bool(_COMMENT.match(line)) or not any(map(_NUMBER.match, cells))


def _entries(text: str, subject: str) -> list[str]:
    """One row or one column. A comma that does not separate entries is a decimal comma."""
    text = re.sub(r",[ \t]+", ",", text.replace("−", "-").strip().strip("[]"))
    separator = next((each for each in ";\t|," if each in text), " ")
    lines = (line.rstrip(f"{separator} ") for line in text.splitlines())
    try:
        rows = [*csv.reader(filter(None, lines), delimiter=separator, skipinitialspace=True)]
    except csv.Error as error:
        raise InputError(f"{subject} must be real numbers: {error}") from error
    if len(rows) > 1 and any(len(row) > 1 for row in rows):
        raise InputError("expected one row or one column of numbers, with decimal points")
    entries = [cell.replace(",", ".") for row in rows for cell in row]
    if "" in entries:
        raise InputError(f"an entry of {subject} is empty; write -inf for a masked logit")
    return entries


def as_numbers(values: Numbers, subject: str) -> Tensor:
    """Real numbers in float64 on the CPU, from an array or from text."""
    if isinstance(values, str):
        values = _entries(values, subject)
    if isinstance(values, Tensor) and not values.is_complex():
        return values.detach().cpu().double()
    try:
        if np.iscomplexobj(values):
            raise ValueError("these are complex")
        return torch.tensor(np.asarray(values, dtype=np.float64))
    except (ValueError, TypeError) as error:
        raise InputError(f"{subject} must be real numbers: {str(error)[:100]}") from error


def read_numbers(path: StrPath) -> Tensor:
    """A `.npy` array, or a UTF-8 file of one row or one column of numbers under any title."""
    file = Path(path)
    if not file.is_file():
        raise InputError(f"{path}: no such file")
    FILE.check(file.stat().st_size, str(path))
    try:
        if file.suffix.lower() == ".npy":
            return as_numbers(np.load(file, mmap_mode="r", allow_pickle=False), "the array")
        return as_numbers(_below_titles(file.read_text("utf-8-sig")), "the file")
    except Exception as error:  # NumPy reads a header as Python, which fails in many ways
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
