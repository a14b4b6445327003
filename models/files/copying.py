"""A copy of a module that shares nothing with it, and behaves as it does.

`copy.deepcopy` alone falls short. A lambda that it copies still calls the original's layers, a
parameter stops sharing memory with its views, and a tensor with a gradient's history is refused.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def faithful_copy(module: Module) -> Module:
    """Closures are copied with it, and refer to the copy's parts."""
    memo: dict[Any, Any] = {}
    parts = [*_reachable(module)]
    for each in parts:
        if type(each) in (Tensor, nn.Parameter) and (each.grad_fn or type(each) is nn.Parameter):
            plain = copy.deepcopy(each.detach(), memo)
            memo[id(each)] = plain if each.grad_fn else nn.Parameter(plain, each.requires_grad)
            vars(memo[id(each)]).update(vars(each))
    functions = [each for each in parts if _holds_values(each)]
    cells = {id(cell): (cell, CellType()) for each in functions for cell in each.__closure__ or ()}
    for each in functions:
        closure = tuple(cells[id(cell)][1] for cell in each.__closure__ or ())
        memo[id(each)] = FunctionType(each.__code__, each.__globals__, each.__name__, None, closure)
        vars(memo[id(each)]).update(vars(each))
    copied = copy.deepcopy(module, memo)

    def own(value: Any) -> Any:
        """What has no part of the module in it, such as a logger, stays shared."""
        mine = any(id(each) in memo for each in _reachable(value))
        return copy.deepcopy(value, memo) if mine else value

    for old, new in cells.values():
        with suppress(ValueError):  # an empty cell
            new.cell_contents = own(old.cell_contents)
    for each in functions:
        memo[id(each)].__defaults__ = own(each.__defaults__)
        memo[id(each)].__kwdefaults__ = own(each.__kwdefaults__)
    return copied


def _holds_values(value: object) -> bool:
    return isinstance(value, FunctionType) and bool(
        value.__closure__ or value.__defaults__ or value.__kwdefaults__
    )


def _reachable(root: object) -> Iterator[Any]:
    """Through modules, containers, partial calls and closures."""
    seen, pending = set(), [root]
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, nn.Module):
            pending += vars(value).values()
        elif isinstance(value, dict | list | tuple | set):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, partial):
            pending += [value.func, value.args, value.keywords]
        elif isinstance(value, MethodType):
            pending.append(value.__self__)
        elif isinstance(value, FunctionType):
            pending += [value.__defaults__, value.__kwdefaults__]
            for cell in value.__closure__ or ():
                with suppress(ValueError):
                    pending.append(cell.cell_contents)
