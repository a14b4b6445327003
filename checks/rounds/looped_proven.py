"""Bounds each step of a `MessagePassing` block by its distance from the weights proved in Lean.

Those weights compute BP's step exactly on whatever they fetch (`feedForward_layout`). So a step's
error is what softmax leaks, what the weights' differences and rounding add, and the floor's effect.
"""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from bpverify.bridge.specification import Specification
from bpverify.checks.bounds.intervals import Interval, compounded
from bpverify.checks.rounds.looped_steps import (
    LARGEST,
    RULE_POINTS,
    SLACK,
    Computed,
    Steps,
    read_out_rounding,
)
from bpverify.checks.verify.outcome import RuleSample
from bpverify.core.deadline import Deadline
from bpverify.models.message_passing.construction import proven_module
from bpverify.models.message_passing.module import TASK, MessagePassing
from bpverify.models.message_passing.posteriors import ProvenPosteriors

_MARGIN = 1 / 16
"""The error that ranges leave room for. They hold if no step's error is found to be larger."""

_SCORES_AT_ONCE = 2**20
_SHARP = 0.01

_LEAK_FACTOR, _FETCH_ROUNDINGS = 8, 32
"""With a weight L < 0.01 on other tokens, whose values are up to V, the exact average is within 2LV
of the source's value. An addition errs by no more than its smaller term, so in any order the
numerator and the denominator each lose under 3LV. The source's own weight is exp(0) = 1, and its
product and the quotient round a few times."""


@dataclass(frozen=True, slots=True)
class _Layout:
    """The dimensions that the proven block writes."""

    message: int
    slots: list[int]  # by head
    written: Tensor  # [dimension]: those, and the sum of the slots


def proven_steps(
    model: ProvenPosteriors, evidence: Computed, specification: Specification, deadline: Deadline
) -> Steps | str:
    """The steps' errors, or why the block cannot be compared with the proven one."""
    block, tokens, proven = model.block, model.tokens, proven_module(1.0, specification).double()
    if [p.shape for p in block.parameters()] != [p.shape for p in proven.parameters()]:
        return "its layers do not have the sizes of the proven block's"
    _align_units(proven, block)
    layout = _Layout(
        specification.constructions[TASK].parts["message_dimension"],
        [int(each.abs().sum(1).argmax()) for each in proven.output.weight.chunk(2, 1)],
        proven.third.weight.any(1),
    )
    dtype, sources = block.key.weight.dtype, torch.from_numpy(tokens.sources)
    seen = evidence.values.widened(evidence.error)
    tables = model.tables(torch.stack([seen.lo, seen.hi]))
    floored = torch.from_numpy(tokens.oriented(tables))
    sizes = _message_sizes(model, floored, deadline)
    read = sizes[sources] + _MARGIN  # [token, head]

    ends = tokens.embed(tables)  # each constant is affine in its own token's evidence
    constant = Interval(ends.amin(0), ends.amax(0))
    cast = (compounded(1, dtype) * constant.magnitude + SLACK) * ~layout.written
    carried = layout.written * (read.sum(1, keepdim=True) + _MARGIN)
    carried[:, layout.message], carried[:, layout.slots] = sizes, _MARGIN
    stream = constant.widened(cast + carried)

    moved, miswritten = _attend(block, proven, stream, sources, deadline)
    stream = stream.widened(moved)
    hidden = Computed(stream, cast).through(block.first, proven.first).softplus(dtype)
    hidden = hidden.through(block.second, proven.second).softplus(dtype)
    change = hidden.through(block.third, proven.third)
    missed = change.error + compounded(2, dtype) * (stream.magnitude + change.values.magnitude)

    # A slot starts with what the MLP failed to clear, and the last token's message stands for 0.
    null = missed[-1, layout.message] * (sources == tokens.count - 1)
    fetch = (miswritten + missed)[:, layout.slots] + null
    obstacle = None
    if not (fetch <= _MARGIN).all():
        obstacle = "attention is not sure to fetch the messages that BP reads"
    if not (missed[:, layout.written] <= _MARGIN).all():
        obstacle = obstacle or "the MLP is too far from the proven one to keep messages in range"
    writers = (block.output.weight, block.third.weight, block.third.bias)
    if any(each[~layout.written].any() for each in writers):
        obstacle = "the block writes into a token's table or codes, which bypasses the messages"

    scaled = tokens.oriented(tokens.tables.floored(-torch.inf))
    raised = _totals(model, floored[:1], read) - _totals(model, torch.from_numpy(scaled), read)
    floor, variables = raised.amax((0, 1, 3)), len(model.names)
    floor[:variables] = evidence.error
    if not floor.isfinite().all():
        obstacle = obstacle or "a table rules out a state by itself"
    mlp = (missed[:, layout.message] + floor + SLACK * (1 + floored.abs().max()))[:-1]
    judged = torch.from_numpy(tokens.graph.renamed[: len(model.reference.network.states)])
    arriving = sizes.new_zeros(tokens.tables.variables)
    arriving.index_add_(0, torch.from_numpy(tokens.edge_variable), sizes[:-1])
    names = [model.names[v] if v >= 0 else "a gate's wire" for v in tokens.graph.copy_of]
    return Steps(
        factors=tokens.graph.factors,
        names=names,
        judged=judged,
        attention=fetch.sum(1)[:-1].nan_to_num(torch.inf, torch.inf),
        mlp=mlp.nan_to_num(torch.inf, torch.inf),
        read_out=read_out_rounding(arriving[judged], dtype),
        rule=_rule(model, names, layout, ends[0], floored[0], read, mlp),
        obstacle=obstacle,
    )


def _align_units(proven: MessagePassing, block: MessagePassing) -> None:
    """Reorder the proven hidden units to lie nearest the block's. That keeps their function."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    for name, reader in (("first", proven.second), ("second", proven.third)):
        own, other = getattr(proven, name), getattr(block, name)
        order = linear_sum_assignment(torch.cdist(other.weight.double(), own.weight, 1))[1]
        own.weight.data, own.bias.data = own.weight[order], own.bias[order]
        reader.weight.data = reader.weight[:, order]


def _totals(model: ProvenPosteriors, logs: Tensor, read: Tensor) -> Tensor:
    """[corner, case, token, state]: a step's log-sums, at the corners of ±`read` [token, head].

    The ratio of two such sums is monotone in each message, so it is extreme at a corner.
    """
    ternary = torch.from_numpy(model.tokens.ternary)
    x, y = read[:, 0].where(ternary, read.sum(1)), read[:, 1] * ternary
    signs = torch.tensor([*itertools.product((-1, 1), repeat=2)])[
        :, :, None, None, None, None, None
    ]
    state = torch.arange(2)
    first = signs[:, 0] * (x[:, None] * state)[:, :, None, None]
    second = signs[:, 1] * (y[:, None] * state)[:, None, :, None]
    return (logs + first + second).logsumexp((3, 4))


def _message_sizes(model: ProvenPosteriors, floored: Tensor, deadline: Deadline) -> Tensor:
    """[token]: holds its message in every round, if no fetch or step errs by over the margin."""
    sizes, sources = floored.new_zeros(model.tokens.count), torch.from_numpy(model.tokens.sources)
    for _ in range(model.rounds + 1):  # one more, as the evidence may be there from the start
        deadline.check()
        step = _totals(model, floored, sizes[sources] + _MARGIN).diff().abs().amax((0, 1, 3))
        sizes, before = sizes.maximum(step * (1 + SLACK) + 1.001 * _MARGIN), sizes
        if sizes.equal(before):
            break
    return sizes


def _attend(
    block: MessagePassing,
    proven: MessagePassing,
    stream: Interval,
    sources: Tensor,
    deadline: Deadline,
) -> tuple[Tensor, Tensor]:
    """[token, dimension]: the most that attention adds, and how far that is from the proven."""
    dtype, start = block.key.weight.dtype, Computed(stream, torch.zeros_like(stream.lo))
    query, key, value = (start.through(each) for each in (block.query, block.key, block.value))
    heads = torch.arange(block.key.out_features).chunk(2)
    leaks = torch.stack(
        [_leaks(query.values[:, h], key.values[:, h], sources, dtype, deadline) for h in heads]
    )  # [head, token, source]
    order = min(([0, 1], [1, 0]), key=lambda each: leaks[[0, 1], :, each].sum().item())
    size, output = stream.magnitude, block.output.weight.double()
    wanted, miswritten = torch.zeros_like(size), torch.zeros_like(size)
    for head, own, leak, source in zip(order, heads, leaks, sources.T[order], strict=True):
        ideal = proven.output.weight[:, heads[head]] @ proven.value.weight[heads[head]]
        apart = output[:, own] @ block.value.weight[own].double() - ideal
        values, stray = value.values.magnitude[:, own], leak[:, head, None]
        strayed = (_LEAK_FACTOR * stray).where(stray < _SHARP, 3) * values.amax(0)  # or anywhere
        fetched = values[source] + strayed
        rounding = compounded(_FETCH_ROUNDINGS + len(output.T), dtype) * fetched
        error = strayed + value.error[source][:, own] + rounding
        miswritten += size[source] @ apart.abs().T + error @ output[:, own].abs().T
        wanted += size[source] @ ideal.abs().T
    miswritten += compounded(2, dtype) * (size + wanted + miswritten) * output.any(1)
    miswritten *= 1 + SLACK
    return wanted + miswritten, miswritten


def _leaks(
    query: Interval, key: Interval, sources: Tensor, dtype: torch.dtype, deadline: Deadline
) -> Tensor:
    """[token, source]: at least the weight on all other tokens, relative to that source's, or 1."""
    relative = 2 * compounded(query.lo.shape[1] + 4, dtype)  # the score, less the top one
    keys, parts = torch.cat([key.magnitude, key.radius], 1).T, []
    for rows in torch.arange(len(sources)).split(max(_SCORES_AT_ONCE // len(sources), 1)):
        deadline.check()
        own = query[rows]
        score = own.middle @ key.middle.T
        drift = torch.cat([own.radius + relative * own.magnitude, own.magnitude], 1) @ keys
        high, low = score + drift, (score - drift).gather(1, sources[rows])
        others = [
            high.scatter(1, each[:, None], -torch.inf).logsumexp(1) for each in sources[rows].T
        ]
        leak = (torch.stack(others, 1) - low).exp() * 1.001 + 1e-30  # a fast exp stops near 1e-38
        parts.append(
            leak.where(drift.amax(1, keepdim=True) < LARGEST, 1).nan_to_num(1).clamp(max=1)
        )
    return torch.cat(parts)


def _rule(
    model: ProvenPosteriors,
    names: list[str],
    layout: _Layout,
    embedded: Tensor,
    floored: Tensor,
    read: Tensor,
    mlp: Tensor,
) -> RuleSample | None:
    """On the worst edge between two variables."""
    tokens = model.tokens
    pairs = torch.from_numpy(tokens.tables.present[tokens.edge_factor].sum(1) == 2)
    if not pairs.any():
        return None
    edge = int(mlp.nan_to_num(torch.inf).where(pairs, -1).argmax())
    slots = torch.linspace(-1, 1, RULE_POINTS, dtype=torch.float64) * read[edge].sum()
    stream = embedded[edge].repeat(RULE_POINTS, 1)
    stream[:, layout.slots[0]] = slots
    learned = model.block.feed_forward(stream.to(model.block.key.weight))[:, layout.message]
    exact = torch.logaddexp(floored[edge, 0, 0], floored[edge, 1, 0] + slots[:, None]).diff()[:, 0]
    scope, axis = tokens.graph.factors[tokens.edge_factor[edge]].scope, tokens.edge_axis[edge]
    return RuleSample(
        edge=f"{names[scope[1 - axis]]} → {names[scope[axis]]}",
        incoming=slots.tolist(),
        learned=learned.tolist(),
        exact=exact.tolist(),
    )
