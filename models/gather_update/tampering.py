"""Whether a live module is sure to compute what its weights say."""

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from bpverify.bridge.specification import shipped_specification
from bpverify.models.gather_update.layer import SHAPES, GatherUpdate

_METHODS = {name: each for name, each in vars(GatherUpdate).items() if callable(each)}


def reduced_precision() -> str | None:
    """Any setting under which torch multiplies matrices less exactly than the bounds assume."""
    if any(torch.is_autocast_enabled(device) for device in ("cpu", "cuda")):
        return "autocast is on"
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    if any(backend.fp32_precision not in ("none", "ieee") for backend in backends):
        return "float32 matrix products are set to reduced precision"
    return None


def forward_doubt(module: nn.Module) -> str | None:
    """Why calling `module` might not run the gather-update formula. None if it must."""
    if type(module) is not GatherUpdate:
        return f"it is a {type(module).__name__}, not GatherUpdate itself"
    hooks = [torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks]
    for part in module.modules():
        hooks += [part._forward_hooks, part._forward_pre_hooks, part._state_dict_hooks]
        if any(callable(value) for value in vars(part).values()):
            return "one of its methods was replaced"
    if any(hooks):
        return "it has hooks"
    if any(getattr(GatherUpdate, name) is not each for name, each in _METHODS.items()):
        return "a method of GatherUpdate was replaced"
    if module.clamp != float(shipped_specification().constants["clamp"]):
        return "its clamp was changed"
    parameters = dict(module.named_parameters(remove_duplicate=False))
    if (
        parameters.keys() != SHAPES.keys()
        or any(type(part) is not nn.ParameterDict for part in module.children())
        or any(type(each) not in (Tensor, nn.Parameter) for each in parameters.values())
    ):
        return "its parameters were replaced or reparametrised"
    if {each.dtype for each in parameters.values()} not in ({torch.float32}, {torch.float64}):
        return "it computes in less than float32; call .float() on it, or verify its checkpoint"
    if _get_current_function_mode_stack() or _get_current_dispatch_mode_stack():
        return "a torch function or dispatch mode is on"
    return None
