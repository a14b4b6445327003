"""Ways to run a module: under each of torch's gradient modes, and in float64."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _get_current_dispatch_mode_stack,
    _pop_mode,
    _push_mode,
)

from bpverify.models.capture.graph import substituted

GRADIENT_MODES: Mapping[str, Callable[[], AbstractContextManager[Any]]] = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "enable_grad": torch.enable_grad,
}


def reduced_precision() -> str | None:
    """Any setting under which torch multiplies matrices less exactly than the bounds assume."""
    if any(torch.is_autocast_enabled(device) for device in ("cpu", "cuda")):
        return "autocast is on"
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    if any(backend.fp32_precision not in ("none", "ieee") for backend in backends):
        return "float32 matrix products are set to reduced precision"
    return None


class ThreadMode(TorchDispatchMode):
    """Sees each operation that this thread dispatches, and touches no state of the process."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes a second

    def __enter__(self) -> Self:
        _push_mode(self)
        return self

    def __exit__(self, *error: object) -> None:
        _pop_mode()


def is_watched() -> bool:
    """Whether one of our modes sees this thread's operations, as during a capture."""
    return any(isinstance(each, ThreadMode) for each in _get_current_dispatch_mode_stack())


def widened(arguments: Any) -> Any:
    """An operation's arguments, with float64 for each floating-point tensor and type."""
    tensors = substituted(arguments, Tensor, lambda t: t.double() if t.is_floating_point() else t)
    return substituted(tensors, torch.dtype, lambda t: torch.float64 if t.is_floating_point else t)


def _narrowed(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.float64 else tensor


class InFloat64(ThreadMode):
    """Runs code in float64, whatever types it names and whatever constants it holds.

    Quantised kernels have no such form, and run as they are.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.is_view and func is not torch.ops.aten.lift_fresh.default:
            if not torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE):
                return func(*args, **(kwargs or {}))
        elif func._schema.is_mutable:  # what is written to must stay the tensor that it is
            return func(*args[:1], *widened(args[1:]), **(kwargs or {}))
        if "quantized" in func.name():
            result = func(*substituted(args, Tensor, _narrowed), **(kwargs or {}))
            return widened(result)
        result = func(*widened(args), **widened(kwargs or {}))
        return widened(result) if isinstance(result, Tensor) else result


COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
"""The kernels that torch itself runs as other operations."""
