"""Proposes, from samples, which nodes of a circuit carry BP's messages. Nothing here is trusted.

Nodes are visited in order. A node's *frontier* is the nearest cuts that it is computed from. If it
behaves like a sum of those, or like a factor's step on them, it becomes a cut itself. A cut that
proves to be no bottleneck, such as one hidden unit among many, is dissolved by those who read it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from bpverify.checks.rounds.circuit import Circuit
from bpverify.checks.rounds.codes import Code, Fitter, Kind
from bpverify.checks.rounds.factors import EVIDENCE, Factors
from bpverify.models.networks.network import Floats

MOST_STATES = 4
_WIDEST_FRONTIER, _WIDEST_LAYER = 16, 12
_LARGEST_TABLE = 256
_ROUNDING = 2e-6  # below this, the first of two meanings is as good as any
_CLOSE, _EXACT = 0.15, 1e-4
"""The share of a node's spread that a code may miss: to be proposed, and to count as exact."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Cut:
    """Nodes that stand for log-odds on `variable`: a message from `factor`, or else a sum.

    They are computed from `inputs` alone. `terms` has those that BP would use: for each sender of
    a message, or the one list of a sum. A cut with no inputs is an input of the task.
    """

    variable: int
    factor: int | None = None
    inputs: tuple[Cut, ...] = ()
    terms: tuple[tuple[Cut, ...], ...] = ()
    sources: frozenset[int]  # the factors whose messages it holds, and perhaps EVIDENCE
    odds: Floats  # on the samples
    nodes: tuple[int, ...] = ()
    code: Code = Code(Kind.LOG_ODDS, 1.0, (0.0,))  # noqa: RUF009 - it is frozen
    missed: float = 0.0
    level: int = 0  # the longest chain of cuts below it
    round: int = 0  # the longest chain of messages


@dataclass(frozen=True, eq=False)
class _Site:
    """Some nodes, with each cut that they could be. Their readers settle which."""

    number: int
    cuts: Sequence[Cut]
    frontier: frozenset[_Site]

    def on(self, variables: Collection[int]) -> Cut | None:
        return next((each for each in self.cuts if each.variable in variables), None)


Frontier = frozenset[_Site]


@dataclass
class Cutter:
    """Follows a circuit as it grows."""

    circuit: Circuit
    factors: Factors
    hinted: Collection[bytes] = ()  # the `mark` of each number that the user says is a message
    frontiers: list[Frontier | None] = field(default_factory=list)  # None if too wide
    _fitter: Fitter = field(default_factory=Fitter)
    _merged: dict[frozenset[Frontier | None], Frontier | None] = field(default_factory=dict)
    _sites: int = 0

    def start(self, inputs: Sequence[int], reals: Floats) -> None:
        """The task's inputs are the first cuts. `reals` is [sample, input]."""
        self._follow()
        for variable, places in self.factors.reference.likelihoods.inputs.items():
            prior = self.factors.priors[variable]
            code = Code(Kind.WEIGHTS, 1.0, tuple(-prior))
            if len(places) == 1:
                code = Code(Kind.PROBABILITY, 1.0, (0.0,), float(prior[0]))
            nodes, odds = tuple(inputs[k] for k in places), code.decoded(reals[:, places])
            sources = frozenset([EVIDENCE])
            self._mark([Cut(variable=variable, sources=sources, odds=odds, nodes=nodes, code=code)])

    def visit(self, nodes: Sequence[int], values: Floats) -> None:
        """Consider the new nodes of a step's result, with their values [sample, node]."""
        self._follow()
        alike: dict[Frontier, list[int]] = defaultdict(list)
        for place, node in enumerate(nodes):
            if frontier := self.frontiers[node]:
                alike[frontier].append(place)
        for frontier, places in alike.items():
            hinted = [k for k in places if self.hinted and mark(values[:, k]) in self.hinted]
            if tried := hinted or (places if len(places) <= _WIDEST_LAYER else []):
                self._label(frontier, [nodes[k] for k in tried], values[:, tried], bool(hinted))

    def cuts_under(self, node: int, variable: int | None = None) -> tuple[Cut, ...] | None:
        """The frontier, if it is narrow, and all on `variable` if one is given."""
        self._follow()
        if (frontier := self.frontiers[node]) is None:
            return None
        sites = sorted(frontier, key=lambda each: each.number)
        cuts = [each.cuts[0] if variable is None else each.on([variable]) for each in sites]
        return tuple(filter(None, cuts)) if all(cuts) else None

    def _follow(self) -> None:
        for operands in self.circuit.operands[len(self.frontiers) :]:
            parts = frozenset(self.frontiers[each] for each in operands)
            if parts not in self._merged:
                known = [each for each in parts if each is not None]
                whole = len(known) == len(parts)
                self._merged[parts] = _narrowed(set().union(*known)) if whole else None
            self.frontiers.append(self._merged[parts])

    def _mark(self, cuts: Sequence[Cut], frontier: Frontier = frozenset()) -> None:
        self._sites += 1
        own = frozenset([_Site(self._sites, cuts, frontier)])
        for node in cuts[0].nodes:
            self.frontiers[node] = own

    def _label(self, frontier: Frontier, nodes: list[int], values: Floats, hinted: bool) -> None:
        meanings = [*self._meanings(frontier)]
        latest = max(frontier, key=lambda each: each.number)
        doubtful = [each for each in frontier if each.cuts[0].missed > _EXACT]
        if doubtful:  # the latest proposal that fits only roughly may have been wrong
            last = max(doubtful, key=lambda each: each.number)
            before = _narrowed({*frontier - {last}, *last.frontier})
            meanings += self._meanings(before) if before else ()
        free, states = set(range(len(nodes))), {each.odds.shape[1] + 1 for each, _ in meanings}
        singles = ((place,) for place in range(len(nodes)))
        close, fits = np.inf if hinted else _CLOSE, []
        for places in dict.fromkeys((*singles, *_vectors(len(nodes), states))):
            if found := self._matches(meanings, values[:, places], close):
                fits.append((places, *found))

        def merit(fit: tuple[tuple[int, ...], list[Cut], Frontier]) -> tuple[float, int]:
            """Among exact fits, the handiest code. Two messages can look like one vector."""
            best = fit[1][0]
            plain = best.code.kind == Kind.LOG_ODDS and not any(best.code.offsets)
            return max(best.missed / (10 if plain else 1), _EXACT), -best.code.kind.rank

        for places, cuts, reads in sorted(fits, key=merit):
            if free.issuperset(places):
                free.difference_update(places)
                own = tuple(nodes[k] for k in places)
                if len(frontier) > 1 or _improves(cuts[0], latest):
                    self._mark([replace(each, nodes=own) for each in cuts], reads)

    def _matches(
        self, meanings: list[tuple[Cut, Frontier]], values: Floats, close: float
    ) -> tuple[list[Cut], Frontier] | None:
        """The best meaning, and with it any message to another receiver that fits too."""
        fits = []
        for meaning, frontier in meanings:
            if values.shape[1] != (meaning.odds.shape[1] + 1 if values.shape[1] > 1 else 1):
                continue
            if values.shape[1] == 1 and meaning.odds.shape[1] > 1:
                continue
            prior = float(self.factors.priors[meaning.variable][0])
            # A message can be nearly linear, so a sum in another code must fit exactly.
            recoded = meaning.factor is None and (meaning.nodes or len(meaning.inputs) == 1)
            fit = self._fitter.fit(values, meaning.odds, prior)
            if fit and fit[1] < (_EXACT if recoded else close):
                fits.append((replace(meaning, code=fit[0], missed=fit[1]), frontier))
        if not fits:
            return None
        best, reads = min(fits, key=lambda each: max(each[0].missed, _ROUNDING))
        rivals = [
            each
            for each, frontier in sorted(fits, key=lambda each: each[0].missed)
            if frontier == reads and best.factor is not None and each.factor is not None
        ]
        cuts = []
        for each in rivals or [best]:
            code = self._fitter.tidied(each.code, each.missed, values, each.odds)
            cuts.append(replace(each, code=code, odds=code.decoded(values)))
            is_sum = each.factor is None and len(each.inputs) > 1 and each.missed < _EXACT
            if is_sum and code.kind == Kind.LOG_ODDS and EVIDENCE in each.sources:
                self._fitter.scale_in_use = code.scale
        return cuts, reads

    def _meanings(self, frontier: Frontier) -> Iterator[tuple[Cut, Frontier]]:
        """What BP could compute from a frontier, with BP's values, and the frontier to cut at."""
        sites = sorted(frontier, key=lambda each: each.number)
        if len(sites) == 1:  # the same thing in another code
            (site,) = sites
            for cut in site.cuts:
                same = cut if cut.inputs else _sum(cut.variable, [cut], [cut])
                exact = cut.odds if cut.factor is None else self._stepped(cut.factor, cut)
                yield replace(same, odds=exact), site.frontier or frontier
        for variable in {each.variable for each in sites[0].cuts} if len(sites) > 1 else ():
            if len(cuts := [own for each in sites if (own := each.on([variable]))]) == len(sites):
                for terms in (cuts, *combinations(cuts, len(cuts) - 1)):
                    yield _sum(variable, cuts, terms), frontier
        near = {f for cut in sites[0].cuts for f in self.factors.around[cut.variable]}
        for factor in sorted(near):
            for receiver in self.factors.scopes[factor]:
                if message := self._message(sites, factor, receiver):
                    yield message, frontier

    def _message(self, sites: list[_Site], factor: int, receiver: int) -> Cut | None:
        """Cuts on the receiver, and the factor's own messages, may be read but should not count."""
        senders = self.factors.senders(factor, receiver)
        cuts = [cut for each in sites if (cut := each.on(senders) or each.on([receiver]))]
        if len(cuts) < len(sites) or self.factors.log_table(factor, receiver).size > _LARGEST_TABLE:
            return None
        terms = tuple(
            tuple(each for each in cuts if each.variable == sender and factor not in each.sources)
            for sender in senders
        )
        if not any(terms) or not all(
            any(EVIDENCE in each.sources for each in own) or sender not in self.factors.has_evidence
            for sender, own in zip(senders, terms, strict=True)
        ):
            return None
        message = Cut(
            variable=receiver,
            factor=factor,
            inputs=tuple(cuts),
            terms=terms,
            sources=frozenset([factor]),
            odds=cuts[0].odds,
            level=1 + max(each.level for each in cuts),
            round=1 + max(each.round for own in terms for each in own),
        )
        return replace(message, odds=self._stepped(factor, message))

    def _stepped(self, factor: int, message: Cut) -> Floats:
        senders, samples = self.factors.senders(factor, message.variable), len(message.odds)
        incoming = [
            sum((each.odds for each in own), np.zeros((samples, self.factors.sizes[sender] - 1)))
            for sender, own in zip(senders, message.terms, strict=True)
        ]
        return self.factors.step(factor, message.variable, incoming)


def mark(values: Floats) -> bytes:
    """The same for a number on the samples, whichever way it was rounded."""
    return (np.round(values[:3].astype(np.float64), 3) + 0.0).tobytes()


def _sum(variable: int, inputs: Sequence[Cut], terms: Sequence[Cut]) -> Cut:
    return Cut(
        variable=variable,
        inputs=tuple(inputs),
        terms=(tuple(terms),),
        sources=frozenset().union(*(each.sources for each in terms)),
        odds=np.sum([each.odds for each in terms], 0),
        level=1 + max(each.level for each in inputs),
        round=max(each.round for each in terms),
    )


def _improves(cut: Cut, site: _Site) -> bool:
    """Whether a node that is computed from one site alone should be a cut."""
    old = site.on([cut.variable])
    if old is None or old.sources != cut.sources:
        return True
    if cut.factor is None:
        return cut.code.kind.rank > old.code.kind.rank and cut.missed < _EXACT
    # A later vector may be normalised, which keeps its gauge from drifting.
    handier = cut.code.kind.rank > old.code.kind.rank or all(
        each.code.kind.is_vector for each in (cut, old)
    )
    return cut.missed < (1.2 * old.missed + _EXACT if handier else 0.9 * old.missed - _EXACT)


def _vectors(count: int, states: Collection[int]) -> Iterator[tuple[int, ...]]:
    """With the state as the last axis, or the first."""
    for size in sorted(states):
        if count % size == 0:
            yield from map(tuple, np.arange(count).reshape(-1, size).tolist())
            yield from map(tuple, np.arange(count).reshape(size, -1).T.tolist())


def _narrowed(sites: set[_Site]) -> Frontier | None:
    """With the latest of any two that say the same thing replaced by its own frontier."""
    while len(sites) <= 8 * _WIDEST_FRONTIER:
        held = {s: {(c.variable, source) for c in s.cuts for source in c.sources} for s in sites}
        times = Counter(each for own in held.values() for each in own)
        twins = Counter(each.frontier for each in sites)
        redundant = [
            site
            for site, own in held.items()
            if site.frontier
            and (
                site.frontier <= sites or twins[site.frontier] > 1 or any(times[e] > 1 for e in own)
            )
        ]
        if not redundant:
            break
        latest = max(redundant, key=lambda each: each.number)
        same = {each for each in sites if each.frontier == latest.frontier}
        sites = (sites - same) | latest.frontier
    return frozenset(sites) if len(sites) <= _WIDEST_FRONTIER else None
