"""Holds the verifier to a planted case."""

import math
import warnings
from dataclasses import dataclass

import torch

import bpverify
from tests.campaign.planting import TOLERANCE, plant

_SHRUNK = torch.tensor([1, 0.5, 0.1, 1e-2, 1e-3, 1e-5, 0], dtype=torch.float64)[:, None]
_CUTS = 3


@dataclass
class Outcome:
    case: str
    kind: str
    false_certificate: bool
    bounded: bool  # the faulty module got a finite bound on some box, which had to be high enough
    twin_certified: bool


def through_verify(seed):
    """As a user would. The search might find the fault that a bound has missed."""
    case = plant(seed)
    with warnings.catch_warnings(action="ignore"):
        faulty, clean = (
            bpverify.verify(each, task=case.task, tolerance=TOLERANCE, time_limit=3)
            for each in (case.faulty, case.clean)
        )
    wrong = faulty.verdict == "certified"
    return Outcome(str(case), case.kind, wrong, True, clean.verdict == "certified")


@torch.no_grad()
def through_the_bound(seed):
    """With no search to fall back on: no box around the witness may get a bound below its error.

    Those boxes shrink from the whole domain to the point. The twin gets a grid of boxes.
    """
    case = plant(seed)
    low, high = case.task.domain.ranges()
    point = case.witness.double()
    around = _bounds(case.faulty, case.task, point.lerp(low, _SHRUNK), point.lerp(high, _SHRUNK))
    cells = torch.cartesian_prod(*[torch.arange(_CUTS)] * 2, torch.zeros(1).long()).double()
    count = torch.tensor([_CUTS, _CUTS, 1])
    grid = _bounds(case.clean, case.task, *(low.lerp(high, (cells + k) / count) for k in (0, 1)))
    wrong, finite = bool((around < case.error).any()), bool(around.isfinite().any())
    return Outcome(str(case), case.kind, wrong, finite, bool((grid <= TOLERANCE).all()))


@torch.no_grad()
def through_composition(seed):
    """With no search to fall back on: the composed bound may not be below the planted error."""
    from tests.campaign.messages import plant_in_messages

    kind, faulty, clean, task, error = plant_in_messages(seed)
    upper, twin = (_composed(each, task) for each in (faulty, clean))
    return Outcome(f"seed {seed}: {kind}", kind, upper < error, upper < 1, twin <= TOLERANCE)


def _composed(module, task):
    from bpverify.checks.rounds.cutting import cut_up
    from bpverify.checks.rounds.engine import compose
    from bpverify.checks.rounds.factors import Factors
    from bpverify.checks.rounds.pieces import CutError
    from bpverify.core.deadline import Deadline
    from bpverify.models.tasks.task_model import TaskModel

    model, factors = TaskModel(module, task), Factors(task.expected)
    try:
        pieces = cut_up(model, factors, None, Deadline())
    except CutError:
        return math.inf
    return compose(model, factors, pieces, TOLERANCE / 10, Deadline()).upper or math.inf


def _bounds(module, task, lo, hi):
    from bpverify.checks.bounds.branch_and_bound import Boxes
    from bpverify.checks.modules.bound import build_bounder
    from bpverify.checks.modules.rules import UnsupportedError
    from bpverify.models.capture.graph import CaptureError
    from bpverify.models.tasks.task_model import TaskModel

    try:
        with warnings.catch_warnings(action="ignore"):
            bounder = build_bounder(TaskModel(module, task), torch.device("cpu"))
        return bounder(Boxes(lo, hi, torch.zeros(len(lo), dtype=torch.long)))[0]
    except (CaptureError, UnsupportedError):
        return torch.tensor([torch.inf])
