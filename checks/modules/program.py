"""A captured graph as plain data that runs on forms."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.checks.modules import conditions
from bpverify.checks.modules import message_rules as message_rules  # it registers its rules
from bpverify.checks.modules.forms import Basis, Form
from bpverify.checks.modules.movement import MOVES, Moved, move
from bpverify.checks.modules.pruning import without_idle_rows
from bpverify.checks.modules.rules import RULES, UnsupportedError
from bpverify.checks.modules.sharing import after_a_nonlinearity
from bpverify.core.deadline import Deadline
from bpverify.models.capture.axes import PRODUCTS, WHOLE, is_elementwise
from bpverify.models.capture.capture import Sampler, capture, record
from bpverify.models.capture.graph import Graph, Step, Value, kernel, leaves, substituted

_CAST = "aten._to_copy"
_EXACT_ON_CONSTANTS = MOVES | {_CAST, "aten.full", "aten.eye", "aten.arange", "aten.neg"}
_MOVED = {torch.bool, torch.int64, torch.int32}
"""Booleans and their indices."""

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
    narrowest: Step | None  # where errors are traced back before the end
    signature: str

    @property
    def is_ours(self) -> bool:
        """Whether it needs no rule of a user's."""
        return all(rule.__module__.startswith("bpverify.") for rule in self.rules.values())

    def fingerprint(self) -> str | None:
        """A hash of the steps and the constants. None if a user's rule is part of the program."""
        return self.signature if self.is_ours else None

    def run(self, reals: Form, choices: Tensor, deadline: Deadline = _NO_LIMIT) -> Form:
        """Enclose the result. Raises UnsupportedError where a rule cannot, or TimeoutError."""
        basis = reals.basis
        values: dict[Value, Any] = {k: each.to(basis.device) for k, each in self.constants.items()}
        values.update(zip(self.inputs, (reals.lifted(2), choices[None]), strict=True))
        for step, last_uses in self.steps:
            deadline.check()
            nonlinearities = len(basis.moved)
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
            if len(basis.moved) > nonlinearities and isinstance(result, Form):
                made = [after_a_nonlinearity(result)]
            if step is self.narrowest:
                made = [each.tightened() if isinstance(each, Form) else each for each in made]
            values.update(zip(step.results, made, strict=True))
            for value in last_uses:
                del values[value]
        result = _copied(values[self.output])
        return result if isinstance(result, Form) else basis.exactly(result)

    def _apply(
        self, step: Step, basis: Basis, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if "device" in kwargs:
            kwargs = kwargs | {"device": basis.device}
        if step.name == "aten.rms_norm":  # its default goes by the step's type, not the forms'
            eps, default = step.named["eps"], torch.finfo(step.results[0].dtype).eps
            args, kwargs = args[:3], kwargs | {"eps": default if eps is None else eps}
        has_forms = any(True for _ in leaves((args, kwargs), (Form, Moved)))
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
            args, kwargs = substituted((args, kwargs), Moved, _copied)
            if not any(True for _ in leaves((args, kwargs), Form)):  # constants round like others
                place = next(k for k, each in enumerate(args) if isinstance(each, Tensor))
                args = (*args[:place], basis.exactly(args[place]), *args[place + 1 :])
            return self.rules[step.name](*args, **kwargs)
        if step.name == _CAST:
            return args[0]
        if step.name == "aten.where" and isinstance(args[0], Form | Moved):
            return conditions.choose(*map(_copied, args))
        if step.name == "aten.masked_fill" and isinstance(args[1], Form | Moved):
            return conditions.choose(*map(_copied, (args[1], args[2], args[0])))
        if step.name in MOVES and not step.named.get("accumulate"):
            boolean = step.results[0].dtype == torch.bool
            return move(step.name, kernel(step.operation), basis, args, kwargs, boolean=boolean)
        raise UnsupportedError("in this use")


def _copied(value: Any) -> Any:
    return value.form if isinstance(value, Moved) else value


def _narrowest(steps: Sequence[Step], output: Value) -> Step | None:
    """The last product, if only a function of each of its few elements is left, as a sigmoid is.

    Its errors are traced back there, so that the function gets a tight argument.
    """
    after = [*takewhile(lambda step: step.name not in PRODUCTS, reversed(steps))]
    if len(after) == len(steps):
        return None
    last, computing = steps[-1 - len(after)], [step for step in after if step.name not in MOVES]
    few = math.prod(last.results[0].shape) <= 2 * math.prod(output.shape)
    alone = len(computing) == 1 and is_elementwise(computing[0]) and len(computing[0].operands) == 1
    return last if few and alone else None


def _other_types(step: Step, enclosed: set[Value], real: torch.dtype) -> set[torch.dtype]:
    """Those that no form stands for in this step. Booleans come of tests, logic and moves alone."""
    operands, results = ({each.dtype for each in side} for side in (step.operands, step.results))
    if step.name in conditions.TESTS:
        return {each.dtype for each in step.operands if each.dtype.is_floating_point} - {real}
    if step.name in conditions.LOGIC:
        return operands - {torch.bool}
    chooses = step.name in ("aten.where", "aten.masked_fill")
    if chooses and step.operands[step.name == "aten.masked_fill"] in enclosed:
        return results - {real}
    return results - ({real, torch.bool} if step.name in MOVES and operands <= _MOVED else {real})


def _is_exact(step: Step) -> bool:
    """Whether it rounds nothing that depends on the machine, given exact operands."""
    if not any(each.dtype.is_floating_point for each in step.results):
        return True
    if step.name == "aten.scatter_reduce":
        return step.named["reduce"] in ("amax", "amin")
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
            enclosed.update(step.results)
            if step.name not in {*RULES, *MOVES, _CAST} or step.operation == "aten.view.dtype":
                missing.add(step.operation if step.name == "aten.view" else step.name)
            elif other := _other_types(step, enclosed, reals.dtype):
                missing.add(f"{step.name} in {other.pop()}")
        elif all(each in constants for each in step.operands):
            constants.update({each: graph.known[each].detach() for each in step.results})
            continue
        steps.append(step)
    if missing:
        raise UnsupportedError(", ".join(sorted(missing)))
    steps = without_idle_rows(steps, constants, graph.output)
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
        narrowest=_narrowest(steps, graph.output),
        signature=signature,
    )
