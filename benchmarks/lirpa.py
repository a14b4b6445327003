"""`verify` beside auto_LiRPA's CROWN, on the same pieces of the shared encoder's domain.

Run `python -m benchmarks.lirpa [CELLS]` from the checkout, with auto_LiRPA importable. The domain
is cut into 256 equal cells, and both tools certify the same seeded few, on one thread and under
the same branch-and-bound driver. auto_LiRPA ignores rounding, and needs attention written out.
"""

import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from torch import Tensor, nn

import bpverify
from benchmarks.verify import SHARED
from bpverify.checks.bounds.branch_and_bound import Boxes, Goal, bracket
from bpverify.checks.verify.request import Request
from bpverify.core.deadline import Deadline
from bpverify.models.files.loading import make_module
from bpverify.models.tasks.builtin import two_variable
from bpverify.models.tasks.task_model import TaskModel

TOLERANCE, CUTS = 0.0566, 4


class WrittenOut(nn.Module):
    """Model minus reference, in the operations that auto_LiRPA can load."""

    def __init__(self, judged: TaskModel) -> None:
        super().__init__()
        self.net = judged.module
        tokens = judged.task.encode(torch.cat([torch.zeros(1, 4), torch.eye(4)]), None).flatten(1)
        self.encode, self.sums, self.total = nn.Linear(4, 24), nn.Linear(4, 2), nn.Linear(4, 2)
        self.encode.weight.data, self.encode.bias.data = (tokens[1:] - tokens[0]).T, tokens[0]
        self.sums.weight.data = torch.tensor([[0.0, 0, 1, 1], [0, 1, 0, 1]])
        self.total.weight.data = torch.ones(2, 4)
        self.sums.bias.data = self.total.bias.data = torch.zeros(2)
        self.pick = nn.Linear(3, 2, bias=False)
        self.pick.weight.data = torch.eye(3)[::2]
        self.qkv = nn.ModuleList()
        for layer in self.net.encoder.layers:
            stock = layer.self_attn
            for pair in zip(
                stock.in_proj_weight.chunk(3), stock.in_proj_bias.chunk(3), strict=True
            ):
                self.qkv.append(linear := nn.Linear(32, 32))
                linear.weight.data, linear.bias.data = (each.clone() for each in pair)

    def forward(self, table: Tensor) -> Tensor:
        def norm(x: Tensor, stock: nn.LayerNorm) -> Tensor:
            x = x - x.mean(-1, keepdim=True)
            return (
                x / ((x**2).mean(-1, keepdim=True) + stock.eps).sqrt() * stock.weight + stock.bias
            )

        x = self.net.embed(self.encode(table).view(-1, 3, 8))
        for number, layer in enumerate(self.net.encoder.layers):
            y = norm(x, layer.norm1)
            q, k, v = (f(y).view(-1, 3, 2, 16) for f in self.qkv[3 * number : 3 * number + 3])
            weights = (q.permute(0, 2, 1, 3) @ k.permute(0, 2, 3, 1) * 0.25).softmax(-1)
            mixed = (weights @ v.permute(0, 2, 1, 3)).permute(0, 2, 1, 3).reshape(-1, 3, 32)
            x = x + layer.self_attn.out_proj(mixed)
            x = x + layer.linear2(layer.linear1(norm(x, layer.norm2)).relu())
        output = self.net.readout(x).view(-1, 3).sigmoid()
        return self.pick(output) - self.sums(table) / self.total(table)


@dataclass
class Crown:
    model: BoundedModule
    cell: Boxes
    batch: int = 64
    cases: int = 1
    most_pieces: int = 12

    def roots(self) -> Iterator[Boxes]:
        yield self.cell

    def cut_points(self, boxes: Boxes) -> Tensor:
        return boxes.centres().lo

    def attack(self, boxes: Boxes) -> float:
        return 0.0

    def bound(self, boxes: Boxes, goal: float) -> tuple[Tensor, Tensor]:
        lo, hi = boxes.lo.float(), boxes.hi.float()
        if torch.equal(lo, hi):  # the driver's probe of the rounding floor, which is not needed
            return boxes.lo[:, 0] * 0, hi - lo
        x = BoundedTensor((lo + hi) / 2, PerturbationLpNorm(x_L=lo, x_U=hi))
        try:
            lower, upper = self.model.compute_bounds(x=(x,), method="CROWN")
        except AssertionError:  # on wide boxes, a variance's bound reaches zero
            return torch.full_like(boxes.lo[:, 0], math.inf), hi - lo
        return upper.maximum(-lower).amax(1).double(), hi - lo


@torch.no_grad()
def main(count: int) -> None:
    torch.set_num_threads(1)
    request = Request(task=two_variable(), module=make_module(f"{SHARED}/stock_encoder.py:Net"))
    judged = request.subject(SHARED / "stock_encoder.safetensors").model
    plain, tables = WrittenOut(judged).eval(), torch.rand(8, 4) + 0.05
    wanted = judged.run(tables, tables[:, :0]) - judged.task.expected(tables, tables[:, :0])
    torch.testing.assert_close(plain(tables), wanted)
    crown, width, totals = BoundedModule(plain, tables), 0.95 / CUTS, [0.0, 0.0]
    corners = torch.randint(CUTS, (count, 1, 4), generator=torch.Generator().manual_seed(0))
    for low in 0.05 + width * corners.double():
        start = time.process_time()
        ranges = {
            name: (x, x + width) for name, x in zip(judged.task.box, low[0].tolist(), strict=True)
        }
        ours = bpverify.verify(judged.module, task=judged.task, ranges=ranges, tolerance=TOLERANCE)
        middle = time.process_time()
        goal = Goal(tolerance=TOLERANCE, ratio=0, slack=math.inf, deadline=Deadline())
        theirs = bracket(Crown(crown, Boxes(low, low + width, torch.zeros(1).long())), goal, 0.0)
        times = middle - start, time.process_time() - middle
        totals = [a + b for a, b in zip(totals, times, strict=True)]
        print(f"{low[0].tolist()}: {ours.verdict} in {times[0]:.1f} s, CROWN", end=" ")
        print(f"{theirs.verdict(TOLERANCE)} in {times[1]:.1f} s", flush=True)
    print(f"CPU time: {totals[0]:.1f} s beside {totals[1]:.1f} s, or {totals[1] / totals[0]:.0f}x")
    start = time.process_time()
    whole = bpverify.verify(judged.module, task=judged.task, tolerance=TOLERANCE)
    print(f"whole domain: {whole.verdict} in {time.process_time() - start:.0f} s;", end=" ")
    print(f"CROWN, extrapolated from the cells: {totals[1] * CUTS**4 / count:,.0f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 6)
