"""A private copy of any module, with a checkpoint's weights."""

from collections import OrderedDict
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError
from bpverify.models.encoder.module import ENCODERS
from bpverify.models.files.copying import faithful_copy
from bpverify.models.files.hugging_face import is_pretrained
from bpverify.models.files.selection import Selection, is_same, module_metadata, select_weights
from bpverify.models.files.stored import as_stored, foreign_part, is_extra_state
from bpverify.models.files.user_code import blamed_on, built, load_object

Model = str | nn.Module | Callable[[], nn.Module]
"""FILE.py:NAME, the name of a built-in encoder, a module, or what makes one."""


def private_copy(module: nn.Module) -> nn.Module:
    """The module in eval mode on the CPU. The caller's own stays as it was."""
    with blamed_on("copying the module"):
        copied = faithful_copy(module).cpu().eval()
    for part in filter(is_pretrained, copied.modules()):  # it reads the tokens only to warn
        vars(part)["warn_if_padding_and_no_attention_mask"] = _no_warning
    return copied


def _no_warning(*arguments: object) -> None:
    pass


def make_module(model: Model) -> nn.Module:
    """The module, to be copied before it is used. It leaves torch's global random state alone."""
    with torch.random.fork_rng(devices=[]):
        if isinstance(model, str) and model not in ENCODERS:
            return load_object(model, nn.Module)
        maker = ENCODERS[model] if isinstance(model, str) else model
        return built(maker, nn.Module, "the model")


def load_weights(module: nn.Module, checkpoint: Mapping[str, object], key: str | None) -> Selection:
    """Fill `module` from a checkpoint: in its own types. Only float64 weights widen float32.

    Returns what was taken, and what was left aside.
    """
    tensors = as_stored(checkpoint)
    with blamed_on("the model's state_dict"):
        state = module.state_dict(keep_vars=True)
    endings = {
        each.split(".", depth)[-1] for each in tensors for depth in range(each.count(".") + 1)
    }
    saved = {name for name in state if name in endings}
    # safetensors keeps one name of a shared tensor
    tied = {id(state[name]) for name in saved if not is_extra_state(name)}
    names = [name for name in state if name in saved or id(state[name]) not in tied]
    if not names:
        raise InputError("the model has no weights to load")
    selection = select_weights(tensors, names, key)
    weights = {name: each for name, each in selection.weights.items() if not is_extra_state(name)}
    first_names: dict[int, str] = {}
    for name, value in selection.extra.items():
        if needed := foreign_part(value):
            raise InputError(
                f"extra state {name} holds a {needed}, which only running code could make; "
                "keep it in tensors, numbers, texts, lists and dictionaries"
            )
    for name, tensor in weights.items():
        if tensor.shape != state[name].shape:
            shapes = f"{list(tensor.shape)}, expected {list(state[name].shape)}"
            raise InputError(f"tensor {name} has shape {shapes}")
        if tensor.layout != state[name].layout:
            raise InputError(f"tensor {name} is {tensor.layout}, expected {state[name].layout}")
        if tensor.isnan().any():
            raise InputError(f"tensor {name} holds NaN")
        first = first_names.setdefault(id(state[name]), name)
        if first != name and not is_same(tensor, weights[first]):
            raise InputError(f"tensors {first} and {name} differ, but the model ties them")
    double = any(each.dtype == torch.float64 for each in weights.values())
    everything = OrderedDict(selection.weights | selection.extra)
    parts = [name for name, _ in module.named_modules(remove_duplicate=False)]
    vars(everything)["_metadata"] = module_metadata(tensors, selection.key, parts)
    with blamed_on("loading the weights"):
        if double and float_types(module) == {torch.float32}:
            module.double()
        unused = module.load_state_dict(everything, strict=False).unexpected_keys
    if unused:
        raise InputError(f"the model saves tensor {unused[0]}, but does not load it")
    return selection


def float_types(module: nn.Module) -> set[torch.dtype]:
    """The floating-point types of a module's weights."""
    with blamed_on("the model's state_dict"):
        weights = [each for each in module.state_dict().values() if isinstance(each, Tensor)]
    return {each.dtype for each in weights if each.is_floating_point()}
