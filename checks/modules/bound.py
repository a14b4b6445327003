"""A proven bound on |model − reference| in boxes of a task's inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import sympy
import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.modules import functions, rules
from bpverify.checks.modules.forms import Basis, Form
from bpverify.checks.modules.program import Program, capture_program
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.core.deadline import Deadline
from bpverify.core.resumable import fingerprint
from bpverify.models.capture.capture import Sampler
from bpverify.models.capture.graph import CaptureError
from bpverify.models.files.loading import float_types
from bpverify.models.tasks.domain import Domain
from bpverify.models.tasks.references import Code, Formulas
from bpverify.models.tasks.task_model import TaskModel

_SHARD_ELEMENTS, _LEAST_TENSOR, _GPU_FACTOR = 6144, 24, 64

_LEAST_CAPTURE_SECONDS = 1.0

_FOLDED = {
    sympy.Add: rules.add,
    sympy.Mul: rules.multiply,
    sympy.Max: rules.maximum,
    sympy.Min: rules.minimum,
}
_APPLIED: dict[type, Callable[[Form], Form]] = {
    sympy.exp: functions.exp,
    sympy.log: functions.log,
    sympy.tanh: functions.tanh,
    sympy.Abs: rules.absolute,
}


def enclose(expression: sympy.Expr, known: dict[object, Form], basis: Basis) -> Form:
    """A form for a SymPy expression. `known` holds its symbols by name, and gains its parts."""
    key = expression.name if expression.is_Symbol else expression
    if key in known:
        return known[key]
    if expression.is_number and expression.is_extended_real:
        number = torch.tensor(float(expression.evalf(30)), dtype=torch.float64, device=basis.device)
        form = basis.exactly(number)
        form = form.widened(basis.error(0) * form.size + torch.finfo(basis.dtype).tiny)
    elif expression.is_Pow:
        base, exponent = expression.args
        exact = exponent.is_Number and (2 * sympy.Rational(exponent)).is_Integer
        form = rules.power(
            enclose(base, known, basis),
            float(exponent) if exact else enclose(exponent, known, basis),
        )
    elif expression.func in _FOLDED:
        form = reduce(
            _FOLDED[expression.func], (enclose(each, known, basis) for each in expression.args)
        )
    elif expression.func in _APPLIED:
        form = _APPLIED[expression.func](enclose(expression.args[0], known, basis))
    else:
        raise UnsupportedError(f"{expression.func} in the reference")
    known[key] = form
    return form


@dataclass(frozen=True, slots=True, kw_only=True)
class Bounder:
    """All that a worker needs to bound boxes. The program returns the judged outputs."""

    program: Program
    reference: Formulas | Program
    cases: Tensor  # [case, discrete input]
    widths: Tensor  # [real input]: of the whole domain
    dtype: torch.dtype
    device: torch.device
    deadline: Deadline

    @property
    def shard(self) -> int:
        """How many boxes to bound at once: few enough to stay in a CPU's cache."""
        elements = _SHARD_ELEMENTS * (1 if self.device.type == "cpu" else _GPU_FACTOR)
        return max(1, min(elements // self.program.largest, elements // _LEAST_TENSOR))

    def fingerprint(self) -> str | None:
        """A hash of all that a bound depends on. None if a user's rule is part of that."""
        parts = self.program.fingerprint(), self.reference.fingerprint()
        domain = self.cases.tolist(), self.widths.tolist()
        return fingerprint(parts, domain, self.dtype) if all(parts) else None

    @torch.no_grad()
    def outputs_at(self, reals: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The range [1, judged output] of every evaluation at one input [1, real input]."""
        point = reals.to(self.device)
        variables = Basis(reals.shape[1], 1, self.dtype, self.device).variables(point, point)
        lo, hi = self.program.run(variables, choices.to(self.device), self.deadline).range()
        return lo.flatten(1).cpu(), hi.flatten(1).cpu()

    @torch.no_grad()
    def __call__(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """The bound in each box of one case, and how much a cut on each axis would help."""
        (case,) = boxes.case.unique()
        choices = self.cases[case].to(self.device)
        count, inputs = boxes.lo.shape
        basis = Basis(inputs, count, self.dtype, self.device)
        ends = boxes.lo.to(self.device), boxes.hi.to(self.device)
        outputs = _columns(self.program.run(basis.variables(*ends), choices, self.deadline))
        pairs = zip(outputs, self._references(basis, ends, choices), strict=True)
        errors = [rules.add(output, reference, alpha=-1) for output, reference in pairs]
        for error in errors:
            error.note_influence()
        upper = torch.stack([error.size for error in errors]).amax(0).double().cpu()
        upper = (upper * (1 + basis.error(1))).nan_to_num(math.inf, math.inf)
        # A little weight on plain width makes sure that every axis is cut in the end.
        width = ((boxes.hi - boxes.lo) / self.widths).nan_to_num(0.0)
        influence = basis.influence.T.cpu() / basis.influence.sum(0).cpu()[:, None].clamp(min=1)
        return upper, influence + 0.1 * width / width.sum(1, keepdim=True)

    def _references(self, basis: Basis, ends: tuple[Tensor, Tensor], choices: Tensor) -> list[Form]:
        """A program may renumber the symbols, so the model's outputs must not share any with it."""
        reals = basis.variables(*ends)
        if isinstance(self.reference, Program):
            found = self.reference.run(reals, choices, self.deadline)
            return _columns(found.without_symbols())
        inputs = [*_columns(reals), *map(basis.exactly, choices)]
        known: dict[object, Form] = dict(zip(self.reference.names, inputs, strict=True))
        return [enclose(each, known, basis) for each in self.reference.expressions.values()]


def check_precision(model: TaskModel) -> None:
    """Raises UnsupportedError unless forms can round as the model does."""
    if float_types(model) - {model.dtype} or model.dtype not in (torch.float32, torch.float64):
        raise UnsupportedError(f"a module that runs in {model.precision}")


def sampler(domain: Domain, dtype: torch.dtype) -> Sampler:
    """Seeded reals and choices."""
    generator = torch.Generator().manual_seed(0)
    return lambda rows: (
        domain.sample_reals(rows, generator).to(dtype),
        domain.sample_choices(rows, generator),
    )


def build_bounder(
    model: TaskModel, device: torch.device, deadline: Deadline | None = None
) -> Bounder:
    """Capture the model and its reference. Raises CaptureError or UnsupportedError."""
    check_precision(model)
    domain, reference, deadline = model.task.domain, model.task.expected, deadline or Deadline()
    # Even with no time left, a small model is told what stands in its way.
    grace = Deadline(max(deadline.at, Deadline.after(_LEAST_CAPTURE_SECONDS).at))
    program = capture_program(model.untouched(), sampler(domain, model.dtype), grace)
    enclosable: Formulas | Program
    if isinstance(reference, Code):
        try:
            enclosable = capture_program(
                reference, sampler(domain, torch.float64), grace, folded=True
            )
        except (CaptureError, UnsupportedError) as error:
            raise UnsupportedError(f"the reference ({error})") from error
    else:
        enclosable = reference.as_formulas()
    low, high = domain.ranges()
    return Bounder(
        program=program,
        reference=enclosable,
        cases=domain.cases(),
        widths=high - low,
        dtype=model.dtype,
        device=device,
        deadline=deadline,
    )


def _columns(x: Form) -> list[Form]:
    """The elements of x, each as a form of its own."""
    flat = x.reshaped((x.shape.numel(),))
    return [
        Form(x.basis, *each)
        for each in zip(flat.terms.unbind(-1), flat.slack.unbind(-1), strict=True)
    ]
