"""A proven bound on |model − reference| in boxes of a task's inputs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from bpverify.checks.bounds.branch_and_bound import Boxes
from bpverify.checks.modules import rules
from bpverify.checks.modules.extremes import distance_within_limits, largest_size
from bpverify.checks.modules.forms import Basis, Form
from bpverify.checks.modules.formulas import enclose_formulas
from bpverify.checks.modules.plan import Function, planned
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

_SHARD_ELEMENTS, _MOST_BOXES, _GPU_FACTOR = 30_720, 1024, 16

_RUNS_BEFORE_A_PLAN = 6
"""On a CPU, making a plan costs about as much as it saves in so many runs."""

_TRACED_ELEMENTS = 2**22
"""Tracing errors back takes a weight for each output and each element of the largest tensor."""

_LEAST_CAPTURE_SECONDS = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Bounder:
    """All that a worker needs to bound boxes. The program returns the judged outputs."""

    program: Program
    reference: Formulas | Program
    of_probabilities: bool  # the reference is known to lie in [0, 1]
    cases: Tensor  # [case, discrete input]
    widths: Tensor  # [real input]: of the whole domain
    dtype: torch.dtype
    device: torch.device
    deadline: Deadline
    _runs: Counter[int] = field(default_factory=Counter)  # of full shards, for each case
    _plans: dict[int, Function] = field(default_factory=dict)  # for the case that was run last

    @property
    def shard(self) -> int:
        """How many boxes to bound at once: few enough to stay in a CPU's cache."""
        factor = 1 if self.device.type == "cpu" else _GPU_FACTOR
        return max(1, min(factor * _SHARD_ELEMENTS // self.program.largest, factor * _MOST_BOXES))

    def fingerprint(self) -> str | None:
        """A hash of all that a bound depends on. None if a user's rule is part of that."""
        parts = self.program.fingerprint(), self.reference.fingerprint()
        domain = self.cases.tolist(), self.widths.tolist()
        return fingerprint(parts, domain, self.dtype) if all(parts) else None

    @torch.no_grad()
    def outputs_at(self, reals: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The range [input, judged output] of every evaluation at some inputs of one case."""
        points = reals.to(self.device)
        lo, hi = self._outputs(choices.to(self.device), points, points).range()
        return lo.cpu(), hi.cpu()

    @torch.no_grad()
    def __call__(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """The bound in each box of one case, and how much a cut on each axis would help."""
        (case,), count = boxes.case.unique().tolist(), len(boxes)
        ends = [boxes.lo.to(self.device), boxes.hi.to(self.device)]
        enclose = partial(self._enclose, self.cases[case].to(self.device))
        results: Sequence[Tensor]
        if not self._is_worth_a_plan(case, count):
            results = enclose(*ends)
        else:
            self.deadline.check()
            full = [each[torch.arange(self.shard, device=self.device) % count] for each in ends]
            if case in self._plans:
                results = self._plans[case](*full)
            else:
                self._plans.clear()
                self._runs[case] = 0
                self._plans[case], results = planned(enclose, full)
        return results[0][:count].cpu(), results[1][:count].cpu()

    def _is_worth_a_plan(self, case: int, boxes: int) -> bool:
        """A user's rule might decide by what a plan cannot see. On a GPU, spare boxes are free."""
        programs = [each for each in (self.program, self.reference) if isinstance(each, Program)]
        if boxes > self.shard or not all(each.is_ours for each in programs):
            return False
        if self.device.type == "cuda" and (len(self.cases) == 1 or case in self._plans):
            return True
        self._runs[case] += boxes == self.shard
        is_frequent = case in self._plans or self._runs[case] > _RUNS_BEFORE_A_PLAN
        return boxes == self.shard and is_frequent

    def _outputs(self, choices: Tensor, lo: Tensor, hi: Tensor) -> Form:
        """[judged output]."""
        outputs = math.prod(self.program.output.shape)
        traced = outputs * self.program.largest <= _TRACED_ELEMENTS
        basis = Basis(lo.shape[1], lo.shape[0], self.dtype, self.device, traced=traced)
        found = self.program.run(basis.variables(lo, hi), choices, self.deadline).tightened()
        basis.traced = False
        return found.reshaped((outputs,))

    def _enclose(self, choices: Tensor, lo: Tensor, hi: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._outputs(choices, lo, hi)
        basis, reals = outputs.basis, outputs.basis.variables(lo, hi)
        if isinstance(self.reference, Program):
            expected = self.reference.run(reals, choices, self.deadline).without_symbols()
        else:
            expected = enclose_formulas(self.reference, reals, choices)
        expected = expected.reshaped(outputs.shape)
        error = rules.add(outputs, expected, alpha=-1)
        error.note_influence()
        upper = largest_size(error).double() * (1 + basis.error(1))
        known = distance_within_limits(outputs, expected, of_probabilities=self.of_probabilities)
        upper = upper if known is None else upper.fmin(known)
        # A little weight on plain width makes sure that every axis is cut in the end.
        width, influence = (
            ((hi - lo) / self.widths.to(self.device)).nan_to_num(0.0),
            basis.influence.T,
        )
        influence = influence / influence.sum(1, keepdim=True).clamp(min=1)
        looseness = influence + 0.1 * width / width.sum(1, keepdim=True)
        return upper.amax(1).nan_to_num(math.inf, math.inf), looseness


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
        of_probabilities=not isinstance(reference, Formulas | Code),  # a network's or a process's
        cases=domain.cases(),
        widths=high - low,
        dtype=model.dtype,
        device=device,
        deadline=deadline,
    )
