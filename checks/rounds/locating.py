"""Where a model's errors arise: by edge, by round, and in the rule that it has learned."""

import math
from collections import defaultdict

import numpy as np

from bpverify.checks.rounds.composition import Composition
from bpverify.checks.rounds.cuts import Cut
from bpverify.checks.verify.outcome import MessageError, MessagePicture, RuleSample

_LISTED = 20


def _steps(composition: Composition) -> dict[Cut, float]:
    """Each message's own error, with that of the sums that were taken for it."""

    def summing(cut: Cut) -> float:
        sums = (each for own in cut.terms for each in own if each.inputs and each.factor is None)
        return sum(composition.locals[each].worst + summing(each) for each in sums)

    messages = (cut for cut, _ in composition.errors if cut.factor is not None)
    return {cut: composition.locals[cut].worst + summing(cut) for cut in messages}


def _edge(composition: Composition, cut: Cut) -> str:
    return composition.factors.edge_name(cut.factor or 0, cut.variable)


def worst_messages(composition: Composition) -> tuple[MessageError, ...]:
    """The worst round of each of the worst edges."""
    worst: dict[str, MessageError] = {}
    for cut, error in sorted(_steps(composition).items(), key=lambda e: (-e[1], e[0].round)):
        edge = _edge(composition, cut)
        worst.setdefault(edge, MessageError(edge=edge, round=cut.round, error=error))
    return tuple(worst.values())[:_LISTED]


def message_picture(composition: Composition) -> MessagePicture:
    """The data for a report's pictures."""
    factors, steps = composition.factors, _steps(composition)
    links: dict[tuple[str, str], float] = defaultdict(float)
    own, inherited = defaultdict[int, float](float), defaultdict[int, float](float)
    for cut, error in steps.items():
        own[cut.round] = max(own[cut.round], error)
        for sender in factors.senders(cut.factor or 0, cut.variable):
            link = factors.name(sender), factors.name(cut.variable)
            links[link] = max(links[link], error)
    for (cut, _), error in composition.errors.items():
        if cut.factor is not None:
            inherited[cut.round] = max(inherited[cut.round], error)
    plain = [cut for cut in steps if len(cut.terms) == 1 == cut.odds.shape[1] and cut.terms[0]]
    plain = [cut for cut in plain if cut.terms[0][0].odds.shape[1] == 1]
    rule = None
    if plain:
        worst = max(plain, key=steps.__getitem__)
        same = [c for c in plain if (c.factor, c.variable) == (worst.factor, worst.variable)]
        incoming = np.concatenate([sum(each.odds for each in c.terms[0]) for c in same])
        order = incoming[:, 0].argsort()
        rule = RuleSample(
            edge=_edge(composition, worst),
            incoming=incoming[order, 0].tolist(),
            learned=np.concatenate([each.odds for each in same])[order, 0].tolist(),
            exact=factors.step(worst.factor or 0, worst.variable, [incoming])[order, 0].tolist(),
        )
    return MessagePicture(
        links=[(*link, error) for link, error in links.items()],
        by_round=[(k, own[k], inherited.get(k, math.nan)) for k in sorted(own)],
        rule=rule,
    )
