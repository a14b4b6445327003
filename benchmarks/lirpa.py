"""`verify` beside auto_LiRPA's CROWN, each on the whole job of certifying the shared encoder.

Run `python -m benchmarks.lirpa LOW [DEVICE]` from the checkout, with auto_LiRPA importable. The
table's entries range from LOW to 1. Both tools have all cores and the same branch-and-bound driver.
auto_LiRPA ignores rounding, and needs attention written out.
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

TOLERANCE, SECONDS, BATCH = 0.0566, 300, {"cpu": 128, "cuda": 8192}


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
    device: str
    batch: int
    cases: int = 1
    most_pieces: int = 12

    def roots(self) -> Iterator[Boxes]:
        yield self.cell

    def cut_points(self, boxes: Boxes) -> Tensor:
        return boxes.centres().lo

    def attack(self, boxes: Boxes) -> float:
        return 0.0

    def bound(self, boxes: Boxes, goal: float) -> tuple[Tensor, Tensor]:
        lo, hi = boxes.lo.float().to(self.device), boxes.hi.float().to(self.device)
        if torch.equal(lo, hi):  # the driver's probe of the rounding floor, which is not needed
            return boxes.lo[:, 0] * 0, boxes.hi - boxes.lo
        x = BoundedTensor((lo + hi) / 2, PerturbationLpNorm(x_L=lo, x_U=hi))
        try:
            lower, upper = self.model.compute_bounds(x=(x,), method="CROWN")
        except AssertionError:  # on wide boxes, a variance's bound reaches zero
            return torch.full_like(boxes.lo[:, 0], math.inf), boxes.hi - boxes.lo
        return upper.maximum(-lower).amax(1).double().cpu(), boxes.hi - boxes.lo


@torch.no_grad()
def main(low: float, device: str) -> None:
    request = Request(task=two_variable(), module=make_module(f"{SHARED}/stock_encoder.py:Net"))
    judged = request.subject(SHARED / "stock_encoder.safetensors").model
    plain, tables = WrittenOut(judged).eval(), torch.rand(8, 4) + 0.05
    wanted = judged.run(tables, tables[:, :0]) - judged.task.expected(tables, tables[:, :0])
    torch.testing.assert_close(plain(tables), wanted)
    job = {"task": judged.task, "ranges": {"table": (low, 1)}, "tolerance": TOLERANCE}
    for _ in range(2):
        start = time.perf_counter()
        ours = bpverify.verify(judged.module, device=device, **job)
        print(
            f"verify: {ours.verdict} in {(mine := time.perf_counter() - start):.1f} s", flush=True
        )
    whole = Boxes(
        torch.full((1, 4), low).double(), torch.ones(1, 4).double(), torch.zeros(1).long()
    )
    model = BoundedModule(plain.to(device), tables.to(device), device=device)
    crown, start = Crown(model, whole, device, BATCH[device]), time.perf_counter()
    goal = Goal(tolerance=TOLERANCE, ratio=0, slack=math.inf, deadline=Deadline.after(SECONDS))
    theirs, seconds = bracket(crown, goal, 0.0), time.perf_counter() - start
    print(f"CROWN: {theirs.verdict(TOLERANCE)} at {theirs.upper} in {seconds:.1f} s,", end=" ")
    print(f"or {seconds / mine:.0f}x")


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2] if sys.argv[2:] else "cpu")
