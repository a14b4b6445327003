"""`hallucinations`: where claimed posteriors differ from a network's true ones."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bpverify.checks.networks.infer import evidence_batches, infer_batch
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.progress import stage
from bpverify.core.result import Finding, Result, Verdict
from bpverify.models.networks.claimed import claimed_from, read_claimed
from bpverify.models.networks.engine import Engine
from bpverify.models.networks.evidence import Evidence, describe, encode_cases
from bpverify.models.networks.network import Floats, Network
from bpverify.models.networks.reading import read_network
from bpverify.models.networks.steps import theorems

Posteriors = Mapping[str, Mapping[str, object]]
Claims = StrPath | Posteriors | list[Posteriors] | Callable[[dict[str, str]], Posteriors]

_SHOWN = 25


@dataclass(frozen=True, slots=True, kw_only=True)
class Difference:
    """A node of one case, at the state where the claim is furthest off. Cases count from 1."""

    case: int
    variable: str
    state: str
    claimed: float
    true: float
    error: float


@dataclass(frozen=True, kw_only=True)
class Hallucinations(Result):
    """`differences` has each node that is off by more than the tolerance, worst first."""

    tolerance: float
    worst: float
    compared: int
    unclaimed: int
    differences: tuple[Difference, ...]


def hallucinations(
    source: object,
    claimed: Claims,
    cases: Iterable[Evidence] | Evidence | None = None,
    *,
    evidence_file: StrPath | None = None,
    tolerance: float = 0.01,
    device: str = "cpu",
    memory: int | None = None,
) -> Hallucinations:
    """Compare claimed posteriors with the exact ones. Only what is claimed is judged.

    `claimed` is a CSV or JSON file, `{variable: {state: p}}` or a list of those, or a function
    from an evidence dictionary to that. The other arguments are those of `infer`.
    """
    if not 0 <= tolerance < 1:
        raise InputError(f"the tolerance must be from 0 to below 1, not {tolerance}")
    network = read_network(source)
    given = None
    if isinstance(claimed, str | os.PathLike):
        given = read_claimed(network, claimed)
    elif not callable(claimed):
        given = claimed_from(network, claimed)
    if given and given.evidence and not cases and evidence_file is None:
        cases = given.evidence
    engine = Engine(network, device=device, memory=memory)
    differences: list[Difference] = []
    notes: list[str] = []
    count, compared, worst = 0, 0, 0.0
    with stage("Comparing") as advance:
        for batch in evidence_batches(engine, cases, evidence_file, notes):
            part = slice(count, count := count + len(batch.observed))
            if given and count > len(given.values):
                continue
            true = infer_batch(engine, batch, evidence_file).beliefs
            if given:
                values, stated = given.values[part], given.evidence and given.evidence[part]
            else:
                assert callable(claimed)
                answers = [claimed(describe(network, row)) for row in batch.observed]
                answered = claimed_from(network, answers, numbered=False)
                values, stated = answered.values, answered.evidence
            if stated and (other := (encode_cases(network, stated) != batch.observed).any(1)).any():
                case = part.start + other.argmax() + 1
                raise InputError(f"case {case}: the claim states other evidence than is given")
            errors = np.fmax.reduceat(abs(values - true), network.offsets, axis=1)
            compared += int(np.count_nonzero(~np.isnan(errors)))
            worst = float(np.nanmax(errors, initial=worst))
            differences += _differences(network, values, true, errors > tolerance, part.start)
            advance(batch.share, f"{count:,} cases")
    if given and count != len(given.values):
        hint = "".join(f"; {note}" for note in notes)
        raise InputError(f"{len(given.values):,} case(s) are claimed, but {count:,} given{hint}")
    differences.sort(key=lambda each: -each.error)
    findings = [_finding(each, count > 1) for each in differences[:_SHOWN]]
    if len(differences) > _SHOWN:
        findings.append(Finding("More", f"{len(differences) - _SHOWN:,}; --json lists them all"))
    if unclaimed := count * len(network.states) - compared:
        findings.append(Finding("Not judged", f"{unclaimed:,} node(s) have no claim"))
    return Hallucinations(
        verdict=Verdict.REFUTED if differences else Verdict.HOLDS,
        summary=f"{len(differences):,} of {compared:,} claimed nodes are off by more than "
        f"{tolerance:g}; the worst is off by {worst:.3g}",
        findings=(*findings, *(Finding("Note", note) for note in notes)),
        rests_on=theorems(),
        tolerance=tolerance,
        worst=worst,
        compared=compared,
        unclaimed=unclaimed,
        differences=tuple(differences),
    )


def _differences(
    network: Network, values: Floats, true: Floats, wrong: np.typing.NDArray[np.bool_], first: int
) -> Iterable[Difference]:
    names = list(network.states)
    for case, variable in np.argwhere(wrong).tolist():
        name = names[variable]
        said, right = (each[case, network.columns[name]] for each in (values, true))
        state = int(np.nanargmax(abs(said - right)))
        yield Difference(
            case=first + case + 1,
            variable=name,
            state=network.states[name][state],
            claimed=float(said[state]),
            true=float(right[state]),
            error=float(abs(said[state] - right[state])),
        )


def _finding(each: Difference, numbered: bool) -> Finding:
    label = f"{f'case {each.case}: ' if numbered else ''}{each.variable}={each.state}"
    text = f"claimed {each.claimed:.4g}, true {each.true:.4g}, off by {each.error:.3g}"
    return Finding(label, text, False)
