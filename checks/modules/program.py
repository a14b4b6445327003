"""A captured graph as plain data that runs on forms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.checks.modules import message_rules as message_rules  # it registers its rules
from bpverify.checks.modules.forms import Basis, Form, keep_largest_symbols
from bpverify.checks.modules.movement import MOVES, move
from bpverify.checks.modules.rules import RULES, UnsupportedError
from bpverify.core.deadline import Deadline
from bpverify.models.capture.axes import WHOLE
from bpverify.models.capture.capture import Sampler, capture, record
from bpverify.models.capture.graph import Graph, Step, Value, kernel, leaves, substituted

_CAST = "aten._to_copy"
_EXACT_ON_CONSTANTS = MOVES | {_CAST, "aten.full", "aten.eye", "aten.arange", "aten.neg"}
_NO_LIMIT = Deadline()


@dataclass(frozen=True, slots=True)
class Program:
    """A function of reals [1, input] and choices [1, choice], with one tensor as its result."""

    inputs: tuple[Value, ...]
    constants: Mapping[Value, Tensor]
    steps: tuple[tuple[Step, tuple[Value, ...]], ...]  # each with the values that it uses last
    output: Value
    rules: Mapping[str, Callable[..., Any]]
    largest: int  # the most elements in a computed tensor
    signature: str

    def fingerprint(self) -> str | None:
        """A hash of the steps and the constants. None if a user's rule is part of the program."""
        own = all(rule.__module__.startswith("bpverify.") for rule in self.rules.values())
        return self.signature if own else None

    def run(self, reals: Form, choices: Tensor, deadline: Deadline = _NO_LIMIT) -> Form:
        """Enclose the result. Raises UnsupportedError where a rule cannot, or TimeoutError."""
        basis = reals.basis
        values: dict[Value, Any] = {k: each.to(basis.device) for k, each in self.constants.items()}
        values.update(zip(self.inputs, (reals.lifted(2), choices[None]), strict=True))
        for step, last_uses in self.steps:
            deadline.check()
            args, kwargs = substituted((step.args, step.kwargs), Value, values.__getitem__)
            try:
                result = self._apply(step, basis, args, kwargs)
            except UnsupportedError as error:
                raise UnsupportedError(f"{step.operation} {error}") from error
            except Exception as error:  # torch accepts more forms of a call than a rule foresees
                raise UnsupportedError(f"{step.operation} in this use ({error!r})") from error
            made = result if isinstance(result, tuple | list) else [result]
            if [getattr(each, "shape", None) for each in made] != [v.shape for v in step.results]:
                raise UnsupportedError(f"{step.operation} with this shape")
            values.update(zip(step.results, made, strict=True))
            for value in last_uses:
                del values[value]
            keep_largest_symbols(basis, _forms_among(values))
        result = values[self.output]
        return result if isinstance(result, Form) else basis.exactly(result)

    def _apply(
        self, step: Step, basis: Basis, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if "device" in kwargs:
            kwargs = kwargs | {"device": basis.device}
        has_forms = any(True for _ in leaves((args, kwargs), Form))
        if not has_forms and _is_exact(step):
            return kernel(step.operation)(*args, **kwargs)

        def narrowed(constant: Tensor) -> Tensor | Form:
            """Float64 numbers, which a reference has, may not fit the forms' type."""
            if not constant.is_floating_point() or constant.dtype == basis.dtype:
                return constant
            cast = constant.to(basis.dtype)
            return cast if torch.equal(cast.to(constant), constant) else basis.exactly(constant)

        args, kwargs = substituted((args, kwargs), Tensor, narrowed)
        if step.name in self.rules:
            if not any(True for _ in leaves((args, kwargs), Form)):  # constants round like others
                place = next(k for k, each in enumerate(args) if isinstance(each, Tensor))
                args = (*args[:place], basis.exactly(args[place]), *args[place + 1 :])
            return self.rules[step.name](*args, **kwargs)
        if step.name == _CAST:
            return args[0]
        if step.name in MOVES and not step.named.get("accumulate"):
            return move(step.name, kernel(step.operation), basis, args, kwargs)
        raise UnsupportedError("in this use")


def _forms_among(values: dict[Value, Any]) -> Iterator[Form]:
    yield from (each for each in values.values() if isinstance(each, Form))


def _is_exact(step: Step) -> bool:
    """Whether it rounds nothing that depends on the machine, given exact operands."""
    if not any(each.dtype.is_floating_point for each in step.results):
        return True
    whole = step.name != "aten.arange" or all(float(each).is_integer() for each in step.args)
    return step.name in _EXACT_ON_CONSTANTS and whole and not step.named.get("accumulate")


def capture_program(
    module: nn.Module, sample: Sampler, deadline: Deadline = _NO_LIMIT, *, folded: bool = False
) -> Program:
    """Capture `module(reals, choices)`. Raises CaptureError or UnsupportedError.

    If `folded`, what comes of constants alone is taken as it was computed.
    """
    captured = capture(module, sample, RULES.keys(), deadline)
    graph = captured.single
    if any(step.name in WHOLE and step.name not in RULES for step in graph.steps):
        graph = record(module, sample(1), RULES.keys())  # the same run, opened further
    return compile_graph(graph.folded() if folded else graph, captured.signature)


def compile_graph(graph: Graph, signature: str) -> Program:
    """Raises UnsupportedError, naming all that has no rule."""
    graph = graph.needed_for(graph.output)
    reals = graph.inputs[0]
    made = {value for step in graph.steps for value in step.results}
    constants = {value: each.detach() for value, each in graph.known.items() if value not in made}
    enclosed, missing, steps = {reals}, set(), []
    for step in graph.steps:
        if any(each.dtype.is_complex for each in (*step.operands, *step.results)):
            missing.add("complex numbers")
        if not enclosed.isdisjoint(step.operands) or not _is_exact(step):
            enclosed.update(each for each in step.results if each.dtype.is_floating_point)
            if step.name not in {*RULES, *MOVES, _CAST} or step.operation == "aten.view.dtype":
                missing.add(step.operation if step.name == "aten.view" else step.name)
            elif other := {each.dtype for each in step.results} - {reals.dtype}:
                missing.add(f"{step.name} in {other.pop()}")
        elif all(each in constants for each in step.operands):
            constants.update({each: graph.known[each].detach() for each in step.results})
            continue
        steps.append(step)
    if missing:
        raise UnsupportedError(", ".join(sorted(missing)))
    last_user = {value: step for step in steps for value in step.operands}
    last_user.pop(graph.output, None)
    return Program(
        inputs=graph.inputs,
        constants={k: v for k, v in constants.items() if k in last_user or k is graph.output},
        steps=tuple(
            (step, tuple({each for each in step.operands if last_user.get(each) is step}))
            for step in steps
        ),
        output=graph.output,
        rules={step.name: RULES[step.name] for step in steps if step.name in RULES},
        largest=max(torch.Size(each.shape).numel() for each in enclosed) or 1,
        signature=signature,
    )
