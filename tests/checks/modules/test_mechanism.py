import pytest
import torch
from torch import nn

import bpverify
from bpverify.checks.modules.mechanism import mechanism_evidence
from bpverify.core.deadline import Deadline
from bpverify.models.tasks.builtin import two_variable
from bpverify.models.tasks.task_model import TaskModel


class Ratio(nn.Module):
    def forward(self, sums):
        return sums[..., 1] / sums.abs().sum(-1)


class Wired(nn.Module):
    """Exact either way: with BP's routing and sums, or with each token left to itself."""

    def __init__(self, bp):
        super().__init__()
        self.sums = nn.Linear(4, 4 if bp else 2, bias=False)
        rows = [[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]]
        self.sums.weight.data = torch.tensor(rows if bp else rows[1::2], dtype=torch.float32)
        edges = torch.tensor([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
        self.scores = nn.Parameter(30 * (edges if bp else torch.eye(3)))
        self.bp = bp

    def forward(self, tokens):
        tables = self.scores.expand(len(tokens), 3, 3).softmax(-1) @ tokens[..., 1:5]
        sums = self.sums(tables[:, 0])
        if self.bp:
            beliefs = Ratio()(sums.view(-1, 2, 2))
        else:
            beliefs = sums / tables[:, 0].sum(-1, keepdim=True)
        return beliefs[:, [0, 0, 1]]


def test_evidence_tells_bp_from_an_equally_exact_shortcut():
    real, shortcut = (
        mechanism_evidence(TaskModel(Wired(bp), two_variable()), 0, Deadline())
        for bp in (True, False)
    )
    assert real.routing[0].score > 0.99 > real.routing[0].control
    assert all(each.score > 0.95 > each.control for each in (*real.interchange,))
    assert all(each.score > 0.999 for each in real.probe)
    assert shortcut.routing[0].score < 0.01
    assert min(each.score for each in shortcut.probe) < 0.9
    assert min(each.score for each in shortcut.interchange) < 0.5


@pytest.mark.parametrize(("recipe", "activation"), [("best", "sigmoid"), ("published", "relu")])
def test_a_trained_encoder_names_its_own_architecture(cli, tmp_path, recipe, activation):
    path = tmp_path / "encoder.safetensors"
    trained = bpverify.train("two-variable", path, recipe=recipe, activation=activation, steps=80)
    assert trained.mae < 0.2
    stored = cli("verify", path, "--json").json
    live = bpverify.verify(trained.module, task="two-variable")
    assert (stored["verdict"], stored["error"]["lower"]) == ("refuted", live.error.lower)
