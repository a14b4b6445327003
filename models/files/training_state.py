"""Tells what a training loop keeps beside a model's weights from further weights.

What is not recognised here counts as a weight, so each rule asks for more than a likely name.
"""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

_SIGNATURES = ({"state", "param_groups"}, {"last_epoch", "_last_lr"}, {"scale", "_growth_tracker"})
"""Keys of the `state_dict` of an optimiser, a scheduler and a gradient scaler."""

_FLAT_OPTIMISER = re.compile(
    r"(?:^|\.)(?:state\..+\.(?:step|(?:max_)?exp_avg(?:_sq)?|exp_inf|momentum_buffer|square_avg)"
    r"|param_groups\.\d+\.(?:lr|initial_lr|betas|eps|weight_decay|momentum|params))$"
)
_CPU_GENERATOR_BYTES = 5056
_GENERATOR = re.compile(r"(?<![a-z])(?:rng|random|generator|seed)(?![a-z])")
_WHICH = (
    "(?:(?:global|local|train|training|val|valid|validation|test|eval|best|last|current|cur|total"
    "|running|avg|mean|final|min|max|num|n|initial|start|completed|random|epoch|step)_)*"
)
"""Only these words may come first, since `A_log` and `inner_lr` are weights."""

_COUNTER = re.compile(
    _WHICH + r"(?:step|epoch|iter|iteration|update|seed)s?(?:_(?:count|num|done))?|n_averaged"
)
_SCORE = re.compile(
    _WHICH + r"(?:loss|losses|lrs?|learning_rate|mae|mse|rmse|error|acc|accuracy|score|metrics?)"
    r"(?:_(?:history|curve))?(?:\.\d+)*|best"
)
_LOG = re.compile(
    _WHICH + r"(?:loss_)?(?:metrics|history|logs?|stats)(?:\..+)?(?<!\.weight)(?<!\.bias)"
)
WEIGHT_NAME = re.compile(r"\.(?:weight|bias)$")
_LIGHTNING = re.compile(r"callbacks\.(?:ModelCheckpoint|EarlyStopping)\b.*")


def is_training_dictionary(saved: Mapping[object, object]) -> bool:
    """Whether torch's optimisers, schedulers or gradient scaler wrote it."""
    return any(saved.keys() >= keys for keys in _SIGNATURES)


def is_training_tensor(name: str, tensor: Tensor) -> bool:
    """Whether it is an optimiser's moment, a generator's state, a counter or a logged figure."""
    if _FLAT_OPTIMISER.search(name):
        return True
    if tensor.ndim > 1 or tensor.is_complex():
        return False
    if tensor.dtype == torch.uint8 and tensor.ndim == 1:
        return len(tensor) == _CPU_GENERATOR_BYTES or bool(_GENERATOR.search(name.lower()))
    if _COUNTER.fullmatch(name):
        return tensor.numel() == 1 and float(tensor.detach()).is_integer()
    return any(pattern.fullmatch(name) for pattern in (_SCORE, _LOG, _LIGHTNING))
