"""A trained looped transformer on its network, as a certificate states them."""

from fractions import Fraction

import torch
from torch import Tensor

from bpverify.bridge.looped_certificate import ExactLooped, Numbers
from bpverify.core.errors import InputError
from bpverify.core.limits import Limit
from bpverify.models.message_passing.posteriors import TrainedPosteriors
from bpverify.models.tasks.domain import Domain

VARIABLES = Limit(100, "variables")
"""The kernel's memory is then about 4 GB."""

WEIGHTS = Limit(500, "weights")


def exact_model(model: TrainedPosteriors, domain: Domain) -> ExactLooped:
    """Every number is the float itself, except that a range's ends are the decimals as typed.

    Each variable gets one table: the exact product of its own. With no evidence, e is ½.
    """
    block, reference = model.block, model.reference
    if reference.rounds is not None:
        raise InputError("a certificate is about the exact posteriors, so it takes no --rounds")
    VARIABLES.check(len(model.names), "for a certificate, the network")
    WEIGHTS.check(sum(p.numel() for p in block.parameters()), "for a certificate, the model")
    singles = [[Fraction(1)] * 2 + [Fraction(1, 2)] * 2 for _ in model.names]
    for variable, ends in zip(reference.likelihoods.inputs, domain.box.values(), strict=True):
        singles[variable][2:] = [Fraction(repr(float(end))) for end in ends]
    for each in reference.network.factors:
        for state, entry in enumerate(each.table.tolist() if len(each.scope) == 1 else ()):
            singles[each.scope[0]][state] *= Fraction(entry)
    pairs = [
        (each.scope, [*map(Fraction, each.table.ravel().tolist())]) for each in reference.factors
    ]
    queries, keys = ([*map(_rows, block.by_head(each).mT)] for each in (block.query, block.key))
    (values,), (outputs,) = _rows(block.value.weight.T), _rows(block.output.weight)
    units = [block.hidden.weight, block.hidden.bias, block.message.weight[0]]
    return ExactLooped(
        heads=[*zip(queries, keys, values, outputs, strict=True)],
        neurons=_rows(torch.column_stack(units)),
        bias=Fraction(block.message.bias.item()),
        variables=len(singles),
        tables=[*(((v,), each) for v, each in enumerate(singles)), *pairs],
        rounds=model.rounds,
    )


def _rows(matrix: Tensor) -> list[Numbers]:
    return [[*map(Fraction, row)] for row in matrix.tolist()]
