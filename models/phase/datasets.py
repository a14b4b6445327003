"""Tasks with a fixed set of examples: the spectra of digits, and a user's own signals."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np
import torch
from torch import Generator, Tensor

from bpverify.core.errors import InputError, concerning, missing_extra
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.models.phase.tasks import Examples, SequenceTask

UNPACKED = Limit(2**33, "bytes when unpacked")
CLASSES = Limit(100_000, "classes")
TOKENS = Limit(2**17, "tokens in a sequence")

_HELD_OUT = 0.15
_LEAST_EXAMPLES = 10
_UNREADABLE = (OSError, ValueError, EOFError, RuntimeError, MemoryError, SyntaxError, TokenError)


def fft_digits(side: int) -> SequenceTask:
    """The 2-D spectra of scikit-learn's 1,797 handwritten digits, resized to `side` by `side`."""
    try:
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise missing_extra("scikit-learn", "digits") from error
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None]
    resized = torch.nn.functional.interpolate(images, (side, side), mode="bilinear")
    spectra = torch.fft.fft2(resized / 8 - 1).flatten(1)
    return _split((spectra[..., None], torch.tensor(digits.target)[:, None]), None)


def read_signals(path: StrPath) -> SequenceTask:
    """The arrays `x` and `y` of an .npz file, and `x_test` and `y_test` if it has them.

    `x` is [example, token] or [example, token, channel]. `y` is a class for each example, or
    [example, class] of 0 and 1 where several can hold at once. Nothing is unpickled.
    """
    with concerning(path):
        arrays = _arrays(Path(path))
        main = _examples(arrays, "x", "y")
        test = _examples(arrays, "x_test", "y_test") if {"x_test", "y_test"} & {*arrays} else None
        if test and any(a.shape[1:] != b.shape[1:] for a, b in zip(main, test, strict=True)):
            raise InputError("x_test and y_test must be shaped like x and y, but for their count")
        if len(main[0]) < _LEAST_EXAMPLES:
            raise InputError(
                f"x has {len(main[0])} examples; at least {_LEAST_EXAMPLES} are needed"
            )
        return _split(main, test)


def _arrays(file: Path) -> dict[str, np.ndarray]:
    if not file.is_file():
        raise InputError("no such file")
    try:
        with zipfile.ZipFile(file) as archive:
            UNPACKED.check(sum(each.file_size for each in archive.infolist()), "it")
        with np.load(file, allow_pickle=False) as stored:
            names = [name for name in ("x", "y", "x_test", "y_test") if name in stored]
            return {name: np.asarray(stored[name]) for name in names}
    except InputError:
        raise
    except (*_UNREADABLE, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"not an .npz file of plain arrays ({error})") from error


def _examples(arrays: dict[str, np.ndarray], signals: str, labels: str) -> Examples:
    if missing := [name for name in (signals, labels) if name not in arrays]:
        raise InputError(f"it has no array {missing[0]}")
    x, y = arrays[signals], arrays[labels]
    if x.dtype.kind not in "iufc" or x.ndim not in (2, 3) or not x.size:
        found = f"{x.dtype} {[*x.shape]}"
        raise InputError(f"{signals} must be numbers [example, token(, channel)], not {found}")
    if y.dtype.kind not in "biuf" or y.ndim not in (1, 2) or len(y) != len(x) or not y.size:
        raise InputError(
            f"{labels} must be numbers [{len(x)}(, class)], not {y.dtype} {[*y.shape]}"
        )
    TOKENS.check(x.shape[1], signals)
    with np.errstate(all="ignore"):
        x, y = np.atleast_3d(x).astype(np.complex64), y.astype(np.float64)
    if not np.isfinite(x).all():
        raise InputError(f"{signals} holds a value that is not finite in single precision")
    if y.ndim == 2 and y.shape[1] > 1:
        if not np.isin(y, (0, 1)).all():
            raise InputError(f"{labels} has a column for each class, so it must hold only 0 and 1")
        return torch.from_numpy(x), torch.from_numpy(y).float()[:, None]
    if not (np.isfinite(y) & (y >= 0) & (y == y.round())).all():
        raise InputError(f"{labels} must hold whole numbers from 0 up")
    CLASSES.check(int(y.max()) + 1, labels)
    return torch.from_numpy(x), torch.from_numpy(y).long().reshape(-1, 1)


def _split(examples: Examples, test: Examples | None) -> SequenceTask:
    """One split for all cells and seeds. Signals are scaled to a training power of 1."""
    x, y = examples
    order = torch.randperm(len(x), generator=Generator().manual_seed(0))
    held = max(round(_HELD_OUT * len(x)), 1)
    validation, training = order[:held], order[held:]
    if test is None:
        test, training = (x[training[:held]], y[training[:held]]), training[held:]
    powers = torch.linalg.vector_norm(x.flatten(1), dim=1, dtype=torch.complex128).square()
    scale = float(powers[training].mean() / x[0].numel()) ** 0.5 or 1.0

    def pick(places: Tensor) -> Examples:
        return x[places] / scale, y[places]

    def draw(count: int, generator: Generator) -> Examples:
        return pick(training[torch.randint(len(training), (count,), generator=generator)])

    return SequenceTask(
        draw=draw,
        tokens=x.shape[1],
        channels=x.shape[2],
        classes=y.shape[2] if y.ndim == 3 else int(max(y.max(), test[1].max())) + 1,
        held_out={"validation": pick(validation), "test": (test[0] / scale, test[1])},
    )
