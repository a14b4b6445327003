"""The driver, on a problem whose error is its one input."""

import math

import torch

from bpverify.checks.bounds.branch_and_bound import Boxes, Goal, bracket
from bpverify.core.deadline import Deadline

GOAL = Goal(tolerance=1.1, ratio=0.0, slack=math.inf, deadline=Deadline())


class Ramp:
    """Its search finds nothing, and its bound is unknown on boxes wider than `known`."""

    batch, cases, most_pieces = 8, 1, 5

    def __init__(self, known=math.inf):
        self.known = known

    def roots(self):
        yield Boxes(torch.zeros(1, 1), torch.ones(1, 1), torch.zeros(1, dtype=torch.long))

    def bound(self, boxes, goal):
        width = boxes.hi - boxes.lo
        return (boxes.hi + width).where(width <= self.known, math.nan)[:, 0], width

    def cut_points(self, boxes):
        return boxes.centres().lo

    def attack(self, boxes):
        return 0.0


def test_the_bound_covers_what_the_search_missed():
    assert 1 <= bracket(Ramp(), GOAL, 0.0).upper <= 1.1


def test_a_box_with_no_bound_stays_open():
    assert 1 <= bracket(Ramp(known=0.01), GOAL, 0.0).upper <= 1.1
