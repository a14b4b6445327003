"""The tasks that `--task` knows by name."""

import sympy
import torch
from torch import Tensor

from bpverify.bridge.specification import Specification
from bpverify.models.gather_update.layer import TASK, GatherUpdateTask
from bpverify.models.tasks.task import Mechanism, Task


def _two_variable_tokens(table: Tensor, choices: Tensor) -> Tensor:
    """Each token is [0.5, f00, f01, f10, f11, type, own, neighbour]."""
    roles = table.new_tensor([[0, 0, 0.5], [1, 0.5, 0], [0, 1, 0.5]]).expand(len(table), 3, 3)
    tables = table[:, None].expand(-1, 3, 4)
    return torch.cat([torch.full_like(roles[..., :1], 0.5), tables, roles], -1)


def two_variable() -> Task:
    """The marginals of two binary variables that share one factor table."""
    names = ("f00", "f01", "f10", "f11")
    f00, f01, f10, f11 = sympy.symbols(names)
    x0_0, x0_1, x2_0, x2_1 = messages = sympy.symbols("to_0_false to_0_true to_2_false to_2_true")
    sums = (f00 + f01, f10 + f11, f00 + f10, f01 + f11)
    total = f00 + f01 + f10 + f11
    return Task(
        name="two-variable",
        box=dict.fromkeys(names, (0.05, 1.0)),
        reference={0: (f10 + f11) / total, 2: (f01 + f11) / total},
        encode=_two_variable_tokens,
        outputs={0: "P(x0=1)", 2: "P(x2=1)"},
        groups={"table": names},
        mechanism=Mechanism(
            graph={0: [1], 1: [0, 2], 2: [1]},
            quantities={symbol.name: each for symbol, each in zip(messages, sums, strict=True)},
            outputs={0: x0_1 / (x0_0 + x0_1), 2: x2_1 / (x2_0 + x2_1)},
        ),
    )


def update_belief(specification: Specification) -> Task:
    """Two beliefs [batch, 2] in, and updateBelief of them out."""
    formula = specification.formulas["updateBelief"]
    names = [symbol.name for symbol in formula.arguments]
    return Task(
        name="update-belief",
        box=dict.fromkeys(names, GatherUpdateTask(2, specification).belief_range),
        reference={0: formula.expression},
        outputs=["the pooled belief"],
        groups={"beliefs": names},
        theorems=(formula.theorem,),
    )


def _beliefs_and_pointers(reals: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    return reals, choices.unflatten(1, (-1, 2))


def gather_update(tokens: int, specification: Specification) -> Task:
    """Each token pools the beliefs of the two that it points to."""
    definition = GatherUpdateTask(tokens, specification)
    beliefs = [f"m{token}" for token in range(tokens)]
    pointers = [[f"p{slot}_{token}" for slot in range(2)] for token in range(tokens)]
    return Task(
        name=TASK,
        box=dict.fromkeys(beliefs, definition.belief_range),
        choices={name: range(tokens) for pair in pointers for name in pair},
        reference=definition.reference,
        encode=_beliefs_and_pointers,
        outputs=[f"the new belief of token {token}" for token in range(tokens)],
        groups={"beliefs": beliefs, "pointers": pointers},
        theorems=(specification.formulas["updateBelief"].theorem,),
    )
