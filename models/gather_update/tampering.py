"""Whether a live module is sure to compute what its weights say."""

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.nn.utils import prune
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from bpverify.bridge.specification import shipped_specification
from bpverify.models.files.copying import faithful_copy
from bpverify.models.gather_update.layer import SHAPES, GatherUpdate

_METHODS = {name: each for name, each in vars(GatherUpdate).items() if callable(each)}


def tampering(module: nn.Module) -> str | None:
    """Why calling `module` might not run the gather-update formula. None if it must."""
    if type(module) is not GatherUpdate:
        return f"it is a {type(module).__name__}, not GatherUpdate itself"
    if cause := interception(module):
        return cause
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
    return None


def unpruned(layer: GatherUpdate) -> GatherUpdate:
    """A copy with its pruning made permanent. Nothing calls a ParameterDict, or so its hooks."""
    copied = faithful_copy(layer)
    for part in (each for each in copied.children() if type(each) is nn.ParameterDict):
        for number, hook in [*part._forward_pre_hooks.items()]:
            if isinstance(hook, prune.BasePruningMethod):
                name = hook._tensor_name
                weight = vars(part).pop(name)
                del part._forward_pre_hooks[number]
                del part._parameters[f"{name}_orig"], part._buffers[f"{name}_mask"]
                part.register_parameter(name, nn.Parameter(weight.detach()))
    return copied


def interception(module: nn.Module) -> str | None:
    """What could come between any module and its class's code, or None."""
    hooks = [torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks]
    for part in module.modules():
        hooks += [part._forward_hooks, part._forward_pre_hooks, part._state_dict_hooks]
        if any(callable(value) for value in vars(part).values()):
            return "one of its methods was replaced"
        if not vars(part).keys().isdisjoint([*part._parameters, *part._buffers]):
            return "an attribute hides one of its weights"
    if any(hooks):
        return "it has hooks"
    if _get_current_function_mode_stack() or _get_current_dispatch_mode_stack():
        return "a torch function or dispatch mode is on"
    return None
