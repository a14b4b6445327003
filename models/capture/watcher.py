"""Watches what a module's Python learns from its tensors, since a branch leaves no step behind.

The run is on a prime number of rows, which divides no other size. Python gets that number only as a
`RowCount`, which can size a new tensor, and reports any other use.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bpverify.models.capture.graph import CaptureError, InconstantError, leaves, substituted
from bpverify.models.capture.recorder import Recorder

_TAKE_SIZES = frozenset(
    """
    view reshape expand broadcast_to repeat repeat_interleave tile unflatten
    zeros ones empty new_zeros new_ones new_empty
    """.split()  # noqa: SIM905
)
_TELL_NOTHING = frozenset(
    """
    dim ndim ndimension dtype device layout type element_size itemsize get_device is_floating_point
    is_complex is_nested is_sparse is_quantized is_meta is_cpu is_cuda is_mps is_xpu is_xla
    is_contiguous result_type names __hash__ __setitem__ __set__ _assert
    """.split()  # noqa: SIM905
)
_TELL_THE_MODE = frozenset(["requires_grad", "grad_fn", "is_leaf", "is_inference", "_version"])
_COPY_FROM_LISTS = frozenset(["tensor", "as_tensor", "asarray", "new_tensor", "new"])
_CALL_PYTHON = frozenset(["apply_", "map_", "map2_", "__deepcopy__"])


class RowCount(torch.SymInt):
    """`multiple` times the number of rows."""

    def __init__(self, multiple: int, watcher: Watcher) -> None:
        self.multiple, self.watcher = multiple, watcher

    @property
    def now(self) -> int:
        """Its value in this run."""
        return self.multiple * self.watcher.rows

    def __int__(self) -> int:
        self.watcher.object_to(CaptureError("it uses the batch size as a number"))
        return self.now

    __index__ = __int__
    __hash__ = None  # type: ignore[assignment]

    def __float__(self) -> float:
        return float(int(self))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return str(int(self))

    def __mul__(self, other: Any) -> Any:
        whole = type(other) is int and other > 0
        return RowCount(self.multiple * other, self.watcher) if whole else int(self) * other

    __rmul__ = __mul__

    def __floordiv__(self, other: Any) -> Any:
        if isinstance(other, RowCount):
            return self.multiple // other.multiple
        return (
            RowCount(self.multiple // other, self.watcher)
            if self._has(other)
            else int(self) // other
        )

    def __mod__(self, other: Any) -> Any:
        return 0 if self._has(other) else int(self) % other

    def _has(self, factor: Any) -> bool:
        return type(factor) is int and factor > 0 and self.multiple % factor == 0

    def _compared(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        """The answer must be the same for all batches of two or more. One row is run apart."""
        if isinstance(other, RowCount):
            return compare(self.multiple, other.multiple)
        if not isinstance(other, int | float):
            return compare(int(self), other) if isinstance(other, Tensor) else NotImplemented
        # An answer can change only where the sides cross, or between few rows and many.
        crossing = other / self.multiple
        sizes = {2, math.inf, max(round(crossing), 2) if math.isfinite(crossing) else 2}
        answer = compare(self.now, other)
        if any(compare(self.multiple * size, other) != answer for size in sizes):
            self.watcher.object_to(InconstantError("it branches on the batch size"))
        self.watcher.singles_out_one |= compare(self.multiple, other) != answer
        return answer


def _define_other_operators() -> None:
    def comparison(name: str) -> Callable[..., Any]:
        return lambda self, other: self._compared(getattr(operator, name), other)

    def arithmetic(name: str, reflected: bool) -> Callable[..., Any]:
        order = -1 if reflected else 1
        return lambda self, *other: getattr(operator, name)(*(int(self), *other)[::order])

    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(RowCount, f"__{name}__", comparison(name))
    for name in ("add", "sub", "truediv", "pow", "lshift", "rshift", "neg", "abs"):
        setattr(RowCount, f"__{name}__", arithmetic(name, reflected=False))
    for name in ("add", "sub", "truediv", "pow", "lshift", "rshift", "floordiv", "mod"):
        setattr(RowCount, f"__r{name}__", arithmetic(name, reflected=True))


_define_other_operators()


class Watcher(TorchFunctionMode):
    """`objections` says why the recorded steps might not be those of every batch."""

    def __init__(self, recorder: Recorder, rows: int) -> None:
        super().__init__()
        self.recorder, self.rows = recorder, rows
        self.objections: list[CaptureError] = []
        self.singles_out_one = False  # some branch goes another way on a single row
        self._inside_torch = False
        recorder.on_use = self._check_watched

    def object_to(self, objection: CaptureError) -> None:
        """Note it and run on, since a worse one may follow."""
        self.objections.append(objection)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """`len` would turn a `RowCount` into a plain number. For others its answers are as ever."""
        plain = builtins.len

        def length(sized: Any, /) -> Any:
            return sized.shape[0] if type(sized) is Tensor and sized.ndim else plain(sized)

        builtins.len = length
        try:
            with self:
                yield
        finally:
            builtins.len = plain

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", name) if name == "__get__" else name
        kwargs = kwargs or {}
        if any(True for _ in leaves((args, kwargs), RowCount)):
            args, kwargs = self._with_plain_sizes(name, args, kwargs)
        if name in ("__getitem__", "__setitem__"):
            self._check_slices(args[0], args[1] if isinstance(args[1], tuple) else (args[1],))
        # Torch's own functions treat every batch size alike. Another's is not seen into.
        self._inside_torch = (getattr(func, "__module__", None) or "torch").startswith("torch")
        try:
            result = func(*args, **kwargs)
        finally:
            self._inside_torch = False
        if name in ("shape", "size", "numel", "nelement"):
            return self._counted(result)
        if name in _COPY_FROM_LISTS:
            self._read(
                [each for each in (*args, *kwargs.values()) if isinstance(each, list | tuple)]
            )
        elif name == "__len__":
            int(self._counted(result))
        elif name in _TELL_THE_MODE:
            with torch._C._DisableTorchDispatch():
                if self.recorder.memory.is_computed(args[0]):
                    self.object_to(CaptureError("it asks whether a tensor has a gradient"))
        elif name in _CALL_PYTHON or (
            name not in _TELL_NOTHING and not any(True for _ in leaves(result, Tensor))
        ):
            self._read((args, kwargs))
        return result

    def _read(self, tensors: Any) -> None:
        with torch._C._DisableTorchDispatch():
            self.recorder.read(tensors)

    def _counted(self, size: Any) -> Any:
        if not isinstance(size, int):
            return torch.Size(map(self._counted, size))
        counts_rows = self.rows > 1 and size and size % self.rows == 0
        return RowCount(size // self.rows, self) if counts_rows else size

    def _with_plain_sizes(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        plain = substituted((args, kwargs), RowCount, lambda count: count.now)
        scalars = [each for each in (*args, *kwargs.values()) if isinstance(each, RowCount)]
        numbers_rows = name == "arange" and plain[0] in ((self.rows,), (0, self.rows))
        fills = name in ("full", "new_full") and not scalars
        if not (name in _TAKE_SIZES or numbers_rows or fills):
            self.object_to(CaptureError(f"it uses the batch size as a number, in {name}"))
        return plain

    def _check_slices(self, x: Tensor, index: tuple[Any, ...]) -> None:
        """Torch drops a slice such as [:1000] if it takes all of these few rows."""
        ends = [each.stop for each in index if isinstance(each, slice)]
        if not any(isinstance(end, int) and end >= self.rows > 1 for end in ends):
            return

        def axes(each: Any) -> int:
            if isinstance(each, Tensor) and each.dtype in (torch.bool, torch.uint8):
                return each.ndim
            return int(each is not None and each is not ... and not isinstance(each, bool))

        dim = 0
        for each in index:
            bounded = isinstance(each, slice) and each.stop is not None
            if bounded and dim < x.ndim and x.shape[dim] % self.rows == 0:
                self.object_to(CaptureError("it takes a fixed number of rows from its batch"))
            dim += x.ndim - sum(map(axes, index)) if each is ... else axes(each)

    def _check_watched(self, name: str, tensors: list[Tensor]) -> None:
        if not self._inside_torch and any(map(self.recorder.memory.is_computed, tensors)):
            self.object_to(CaptureError(f"it runs {name} in code that is not plain Python"))
