"""Leaves out rows that no output needs, such as the other tokens in a model's last layer.

A step that treats rows alone is run on the needed ones. The others are filled with NaN, so a wrong
guess here could lose a bound, but never make a false one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from bpverify.checks.modules.movement import MOVES, with_numbers
from bpverify.models.capture.axes import is_elementwise
from bpverify.models.capture.graph import RESHAPE, Step, Value, kernel, leaves, substituted


def without_idle_rows(
    steps: Sequence[Step], constants: dict[Value, Tensor], output: Value
) -> list[Step]:
    """Steps that give the same output. `constants` gains those that they need."""
    needed: dict[Value, Tensor] = defaultdict(lambda: torch.tensor(False))
    needed[output], pruned = torch.tensor(True), []
    for step in reversed(steps):
        result, instead = step.results[0], [step]
        wanted = needed[result].expand(result.shape)
        used: Mapping[Value, Tensor] = {}
        if len(step.results) > 1 or wanted.all() or not wanted.any():
            pass
        elif step.name in MOVES:
            used = _sources(step, wanted, constants)
        elif with_rows := _row_operands(step, constants):
            rows = wanted.any(-1, keepdim=True)
            alike = [x for x in with_rows if is_elementwise(step) and x.shape == result.shape]
            used = dict.fromkeys(with_rows, rows) | dict.fromkeys(alike, wanted)
            if not rows.all():
                instead = [*_on_rows(step, with_rows, rows.flatten(), constants)]
        for each in step.operands:
            needed[each] = needed[each] | used.get(each, True)
        pruned += instead[::-1]
    return pruned[::-1]


def _sources(step: Step, wanted: Tensor, constants: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
    """The elements that a move takes its wanted ones from, if it has just one tensor to move."""
    computed = [each for each in step.operands if each not in constants]
    if computed != [step.args[0]] or not computed[0].dtype.is_floating_point:
        return {}
    if any(each in constants for each in leaves(step.kwargs, Value)):
        return {}
    (source,), count = computed, math.prod(computed[0].shape)

    def numbered(value: object) -> object:
        if value is source:
            return torch.arange(1.0, 1 + count, dtype=torch.float64).view(source.shape)
        return torch.zeros(value.shape, dtype=torch.float64) if isinstance(value, Tensor) else value

    args = substituted(step.args, Value, lambda each: constants.get(each, each))
    numbers = kernel(step.operation)(*with_numbers(step.name, args, numbered), **step.kwargs)
    used = torch.zeros(1 + count, dtype=torch.bool).index_fill(0, numbers[wanted].long(), True)
    return {source: used[1:].view(source.shape)}


def _row_operands(step: Step, constants: Mapping[Value, Tensor]) -> list[Value]:
    """Those with the result's rows, if the step treats every row alone and with the same others."""
    shape = step.results[0].shape
    with_rows = [each for each in dict.fromkeys(step.operands) if each.shape[:-1] == shape[:-1]]
    others = [each for each in step.operands if each not in with_rows]
    if step.name in ("aten.linear", "aten.layer_norm", "aten.rms_norm"):
        x, *weights = step.operands
        plain = len(weights[0].shape) == 2 if step.name == "aten.linear" else len(step.args[1]) == 1
        fits = plain and all(each in constants for each in weights)
        with_rows = [x] if fits and all(len(each.shape) == 1 for each in weights[1:]) else []
    elif not is_elementwise(step) or any(len(each.shape) > 1 for each in others):
        return []
    return with_rows if all(each.dtype.is_floating_point for each in with_rows) else []


def _on_rows(
    step: Step, with_rows: Sequence[Value], rows: Tensor, constants: dict[Value, Tensor]
) -> Iterator[Step]:
    (result,), count = step.results, int(rows.sum())

    def constant(tensor: Tensor) -> Value:
        value = Value(tuple(tensor.shape), tensor.dtype, varies=False)
        constants[value] = tensor
        return value

    def like(value: Value, length: int) -> Value:
        return Value((length, value.shape[-1]), value.dtype, value.varies)

    picked, chosen = {each: like(each, count) for each in with_rows}, constant(rows.nonzero()[:, 0])
    for each in with_rows:
        flat = like(each, len(rows))
        yield Step(RESHAPE, (each, [*flat.shape]), {}, (flat,))
        yield Step("aten.index_select.default", (flat, 0, chosen), {}, (picked[each],))
    args, kwargs = substituted((step.args, step.kwargs), Value, lambda x: picked.get(x, x))
    few, padded, flat = (like(result, length) for length in (count, count + 1, len(rows)))
    yield Step(step.operation, args, kwargs, (few,))
    nan = constant(torch.full((1, result.shape[-1]), math.nan, dtype=result.dtype))
    yield Step("aten.cat.default", ([few, nan], 0), {}, (padded,))
    places = constant((rows.cumsum(0) - 1).where(rows, count))
    yield Step("aten.index_select.default", (padded, 0, places), {}, (flat,))
    yield Step(RESHAPE, (flat, [*result.shape]), {}, (result,))
