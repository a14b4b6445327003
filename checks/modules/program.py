"""A module's graph, captured by `torch.export`, as plain data that runs on forms."""

import logging
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_map

from bpverify.checks.modules.forms import Basis, Form, keep_largest_symbols
from bpverify.checks.modules.movement import MOVES, move
from bpverify.checks.modules.rules import RULES, UnsupportedError
from bpverify.core.resumable import fingerprint

_UNCHANGED = frozenset(f"aten.{name}" for name in ("to", "_to_copy", "type_as", "dropout"))
_SHAPED_LIKE = frozenset(
    f"aten.{name}"
    for name in ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
)
_EXACT_ON_CONSTANTS = (
    MOVES
    | _UNCHANGED
    | _SHAPED_LIKE
    | {
        f"aten.{name}"
        for name in ("zeros", "ones", "full", "eye", "arange", "scalar_tensor", "fill", "neg")
    }
)


@dataclass(frozen=True, slots=True)
class _Value:
    """Stands for an input, a constant or an earlier step's result."""

    name: str


@dataclass(frozen=True, slots=True)
class _Step:
    name: str
    operation: str  # with its overload, such as aten.add.Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    floating: bool
    shapes: tuple[torch.Size, ...]  # of its results, as torch gave them
    last_uses: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Program:
    """A function of reals [1, input] and choices [1, choice], with one tensor as its result."""

    inputs: tuple[str, str]
    constants: Mapping[str, Tensor]
    steps: tuple[_Step, ...]
    output: str
    rules: Mapping[str, Callable[..., Any]]
    largest: int  # the most elements in a computed tensor

    def fingerprint(self) -> str:
        """A hash of the steps and the constants."""
        constants = [
            fingerprint(name, each.dtype, each.shape, each.numpy().tobytes())
            for name, each in self.constants.items()
        ]
        return fingerprint(self.inputs, self.steps, self.output, constants)

    def run(self, reals: Form, choices: Tensor) -> Form:
        """Enclose the result. Raises UnsupportedError where a rule cannot."""
        basis = reals.basis
        values: dict[str, Any] = {k: each.to(basis.device) for k, each in self.constants.items()}
        values.update(zip(self.inputs, (reals.lifted(2), choices[None]), strict=True))
        for step in self.steps:
            args, kwargs = tree_map(
                lambda each: values[each.name] if isinstance(each, _Value) else each,
                (step.args, step.kwargs),
            )
            try:
                values[step.name] = self._apply(step, basis, args, kwargs)
            except UnsupportedError as error:
                raise UnsupportedError(f"{step.operation} {error}") from error
            except Exception as error:  # torch accepts more forms of a call than a rule foresees
                raise UnsupportedError(f"{step.operation} in this use ({error!r})") from error
            made = tree_leaves(values[step.name])
            if tuple(each.shape for each in made if isinstance(each, Form | Tensor)) != step.shapes:
                raise UnsupportedError(f"{step.operation} with this shape")
            for name in step.last_uses:
                del values[name]
            keep_largest_symbols(basis, _forms_among(values))
        result = values[self.output]
        return result if isinstance(result, Form) else basis.exactly(result)

    def _apply(
        self, step: _Step, basis: Basis, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if step.operation == "getitem":
            return args[0][args[1]]
        name = step.operation.rpartition(".")[0]
        operation: Any = reduce(getattr, step.operation.split("."), torch.ops)
        if "device" in kwargs:
            kwargs = kwargs | {"device": basis.device}
        if name in _SHAPED_LIKE and isinstance(args[0], Form):
            args = (args[0].slack.new_zeros(args[0].shape), *args[1:])
        if not any(isinstance(each, Form) for each in tree_leaves((args, kwargs))):
            whole = name != "aten.arange" or all(float(each).is_integer() for each in args)
            if not step.floating or (name in _EXACT_ON_CONSTANTS and whole):
                return operation(*args, **kwargs)
            if name in self.rules:  # arithmetic on constants rounds like any other
                place = next(k for k, each in enumerate(args) if isinstance(each, Tensor))
                args = (*args[:place], basis.exactly(args[place]), *args[place + 1 :])
        if name in self.rules:
            return self.rules[name](*args, **kwargs)
        if name in _UNCHANGED:
            return args[0] if isinstance(args[0], Form) else args[0].to(basis.dtype)
        if name in MOVES and not (name == "aten.index_put" and any(args[3:])):
            return move(name, operation, basis, args, kwargs)
        raise UnsupportedError("in this use")


def _forms_among(values: dict[str, Any]) -> Iterator[Form]:
    yield from (each for each in tree_leaves([*values.values()]) if isinstance(each, Form))


@contextmanager
def _quietly() -> Iterator[None]:
    """Export without its logs, and without the fused kernels that hide stock attention."""
    fast, level = torch.backends.mha.get_fastpath_enabled(), logging.root.manager.disable
    torch.backends.mha.set_fastpath_enabled(False)
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        torch.backends.mha.set_fastpath_enabled(fast)


def _covered(name: str) -> bool:
    return name in RULES or name in MOVES or name in _UNCHANGED or name in _SHAPED_LIKE


def _export(module: nn.Module, reals: Tensor, choices: Tensor) -> torch.export.ExportedProgram:
    with _quietly():
        exported = torch.export.export(module, (reals, choices), strict=False)
        table = torch.export.default_decompositions()
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        # Only what torch itself runs as other operations is opened, so rounding is the same.
        opened = {
            operation: table[operation]
            for operation in table.keys()  # noqa: SIM118
            if not _covered(str(getattr(operation, "overloadpacket", "")))
            and getattr(operation, "has_kernel_for_dispatch_key", lambda _: False)(composite)
        }
        opened_program: torch.export.ExportedProgram = exported.run_decompositions(opened)
        return opened_program


def capture(module: nn.Module, reals: Tensor, choices: Tensor) -> Program:
    """Capture `module(reals, choices)`. Raises UnsupportedError, naming all that has no rule."""
    try:
        try:
            exported = _export(module, reals, choices)
        except RuntimeError:  # on a Dask worker, a first export now and then leaks a fake tensor
            exported = _export(module, reals, choices)
    except Exception as error:  # export fails in as many ways as Python can branch
        cause = str(error).strip().partition("\n")[0]
        raise UnsupportedError(f"its graph, which torch.export cannot capture ({cause})") from error
    signature = exported.graph_signature
    if len(signature.output_specs) > 1:
        raise UnsupportedError("a forward that changes the module's own state")
    stored = {**exported.state_dict, **exported.constants}
    constants = {s.arg.name: stored[s.target].detach() for s in signature.input_specs if s.target}
    first, second = (s.arg.name for s in signature.input_specs if not s.target)
    return _compile(exported.graph, (first, second), constants, reals.dtype)


def _results(node: fx.Node) -> list[Tensor]:
    return [each for each in tree_leaves(node.meta.get("val")) if isinstance(each, Tensor)]


def _compile(
    graph: fx.Graph, inputs: tuple[str, str], constants: dict[str, Tensor], dtype: torch.dtype
) -> Program:
    (output,) = tree_leaves(graph.output_node().args)
    needed = {output}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    nodes = [node for node in graph.nodes if node in needed and node.op != "placeholder"]
    last_user = {source: node for node in nodes for source in node.all_input_nodes}

    computed, missing, steps, largest = {inputs[0]}, set(), [], 1
    if any(each.is_complex() for node in needed for each in _results(node)):
        missing.add("complex numbers")
    for node in nodes:
        operation = "getitem" if node.target is operator.getitem else str(node.target)
        name = operation.rpartition(".")[0]
        results = _results(node)
        floating = any(each.is_floating_point() for each in results)
        from_form = name not in _SHAPED_LIKE and any(
            each.name in computed for each in node.all_input_nodes
        )
        if from_form or (floating and name not in _EXACT_ON_CONSTANTS and operation != "getitem"):
            computed.update([node.name] if floating else [])
            largest = max(largest, *(each.numel() for each in results), 1)
            if operation != "getitem" and not _covered(name):
                missing.add(name or operation)
            elif other := {each.dtype for each in results} - {dtype}:
                missing.add(f"{name or operation} in {other.pop()}")
            elif name == "aten.dropout" and node.args[1] and node.args[2]:
                missing.add("aten.dropout that stays on in eval mode")
        elif torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and (
            name != "aten.dropout" or node.args[2]
        ):
            missing.add(name)
        args, kwargs = tree_map(
            lambda each: _Value(each.name) if isinstance(each, fx.Node) else each,
            ([list(a) if isinstance(a, list) else a for a in node.args], dict(node.kwargs)),
        )
        finished = tuple(each.name for each in node.all_input_nodes if last_user[each] is node)
        shapes = tuple(each.shape for each in results)
        steps.append(_Step(node.name, operation, tuple(args), kwargs, floating, shapes, finished))
    if missing:
        raise UnsupportedError(", ".join(sorted(missing)))
    used = {step.operation.rpartition(".")[0] for step in steps}
    rules = {name: rule for name, rule in RULES.items() if name in used}
    return Program(inputs, constants, tuple(steps), output.name, rules, largest)
