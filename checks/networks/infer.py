"""`infer`: the posteriors of a network, by sum-product or by the transformer that Lean proves."""

import csv
import io
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import orjson

from bpverify.checks.networks import contraction
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, atomic_output, check_writable
from bpverify.core.progress import stage
from bpverify.core.result import UNSERIALISED, Finding, Pictures, Result, Verdict
from bpverify.models.networks.claimed import column_heading
from bpverify.models.networks.engine import Beliefs, Engine, Solver
from bpverify.models.networks.evidence import (
    Batch,
    Evidence,
    case_batches,
    describe,
    encode_cases,
    file_batches,
)
from bpverify.models.networks.graph import Schedule
from bpverify.models.networks.kernels import Flags
from bpverify.models.networks.network import Floats, Integers, Network
from bpverify.models.networks.reading import read_network
from bpverify.models.networks.steps import theorems

if TYPE_CHECKING:
    from bpverify.models.message_passing.engine import TransformerEngine

DIRECT, TRANSFORMER = "direct", "transformer"

_BATCH_NUMBERS, _BATCH_CELLS, _BATCH_CASES = 2**21, 2**30, 2**14
_NAMED_OBSERVATIONS = 40
_NO_BOUND = "even at a fixed point its error against the posteriors has no bound"


@dataclass(frozen=True, kw_only=True)
class Inference(Result):
    """`marginals[variable]` is an array [case, state], in the order of `states[variable]`.

    It is empty if the posteriors went to `output`. In a loopy run, `log_evidence` is Bethe's
    estimate, and NaN for a case that has not converged.

    `fixed_point_distance` bounds how far any probability of a loopy run is from its fixed point's,
    rounding included. `proven_error` bounds the transformer's error on a forest, over the reals.
    """

    pictures = Pictures.POSTERIORS

    engine: str
    exact: bool
    converged: bool
    iterations: int | None
    fixed_point_distance: float | None
    proven_error: float | None
    log_partition: float
    output: Path | None
    notes: tuple[str, ...]
    states: Mapping[str, tuple[str, ...]] = field(metadata=UNSERIALISED, repr=False)
    marginals: Mapping[str, Floats] = field(metadata=UNSERIALISED, repr=False)
    log_evidence: Floats = field(metadata=UNSERIALISED, repr=False)
    case_converged: Flags = field(metadata=UNSERIALISED, repr=False)
    network: Network = field(metadata=UNSERIALISED, repr=False)

    @property
    def heading(self) -> str:
        """Whether the posteriors can be relied on."""
        return "EXACT" if self.exact else "APPROXIMATE" if self.converged else "NOT CONVERGED"

    def posteriors(self, case: int = 0) -> dict[str, dict[str, float]]:
        """One case's marginals, by name."""
        return {
            name: dict(zip(self.states[name], values[case].tolist(), strict=True))
            for name, values in self.marginals.items()
        }


def infer(
    source: object,
    cases: Iterable[Evidence] | Evidence | None = None,
    *,
    evidence_file: StrPath | None = None,
    engine: str = DIRECT,
    loopy: bool = False,
    damping: float | None = None,
    iterations: int = 1000,
    tolerance: float = 1e-8,
    output: StrPath | None = None,
    device: str = "cpu",
    memory: int | None = None,
) -> Inference:
    """The posterior of every variable, and the log probability of the evidence, for each case.

    `source` is a BIF, XMLBIF or UAI file, a network, a builder or a pgmpy model. `cases` are
    evidence dictionaries; with `evidence_file`, one dictionary may add to all its rows. Answers
    are exact unless `loopy`, to which `damping`, `iterations` and `tolerance` belong. With
    `output`, they are streamed to that CSV file and not kept. `memory` is a limit in bytes.
    Raises InputError for impossible evidence.

    The `direct` engine runs sum-product on the junction tree, or if `loopy` on the declared graph
    with a default damping of 0.5. `transformer` runs the proven block, which has no damping.
    """
    if output is not None:
        check_writable(output, source, evidence_file)
    if engine not in (DIRECT, TRANSFORMER):
        raise InputError(f"{engine!r} is not an engine; choose {DIRECT} or {TRANSFORMER}")
    if damping is None:
        damping = Schedule().damping if engine == DIRECT else 0.0
    schedule = Schedule(damping=damping, iterations=iterations, tolerance=tolerance)
    network = read_network(source)
    solver = _solver(engine, network, schedule if loopy else None, device, memory)
    distance = contraction.FixedPointDistance(network) if loopy and engine == DIRECT else None
    log_partition = solver.log_partition
    kept, logs, settled = [np.empty((0, network.width))], [], []
    notes: list[str] = []
    rounds = count = 0
    with ExitStack() as stack:
        stream = None if output is None else stack.enter_context(atomic_output(output))
        advance = stack.enter_context(stage("Inferring")) if evidence_file else None
        for batch in evidence_batches(solver, cases, evidence_file, notes):
            found = infer_batch(solver, batch, evidence_file)
            settled.append(solver.settled(found))
            if distance:
                distance.add(batch.observed, found)
            logs.append(np.where(settled[-1], found.log_weight - log_partition, np.nan))
            if stream:
                _write(stream, solver, found.beliefs, logs[-1], settled[-1], header=not count)
            else:
                kept.append(found.beliefs)
            rounds, count = max(rounds, int(found.rounds.max())), count + len(batch.observed)
            if advance:
                advance(batch.share, f"{count:,} cases")
    beliefs = kept[1] if len(kept) == 2 else np.concatenate(kept)
    case_converged = np.concatenate(settled)
    unsettled = count - int(case_converged.sum())
    if isinstance(solver, Engine):
        (findings, rests_on), proven_error = _direct_account(solver, rounds, distance), None
    else:
        proven_error = None if loopy else solver.proven_error()
        findings, rests_on = _transformer_account(solver, rounds, proven_error), solver.theorems
    if loopy:
        outcome = f"{unsettled:,} of {count:,} cases still change by {tolerance:g} or more"
        findings.append(Finding("Converged", outcome if unsettled else "every case", not unsettled))
    findings += [Finding("Note", note) for note in notes]
    written = "" if output is None else f", written to {output}"
    return Inference(
        verdict=Verdict.UNDECIDED if unsettled else Verdict.HOLDS,
        summary=f"Posteriors of {len(network.states):,} variables in {count:,} case(s){written}",
        findings=tuple(findings),
        rests_on=rests_on,
        engine=engine,
        exact=not loopy,
        converged=not unsettled,
        iterations=rounds if loopy else None,
        fixed_point_distance=distance.bound if distance else None,
        proven_error=proven_error,
        log_partition=log_partition,
        output=None if output is None else Path(output),
        notes=tuple(notes),
        states=network.states,
        marginals={} if stream else {v: beliefs[:, at] for v, at in network.columns.items()},
        log_evidence=np.concatenate(logs),
        case_converged=case_converged,
        network=network,
    )


def _solver(
    engine: str, network: Network, schedule: Schedule | None, device: str, memory: int | None
) -> "Engine | TransformerEngine":
    if engine == DIRECT:
        return Engine(network, schedule, device=device, memory=memory)
    from bpverify.models.message_passing.engine import TransformerEngine  # loads torch

    return TransformerEngine(network, schedule, device=device, memory=memory)


def _direct_account(
    solver: Engine, rounds: int, distance: contraction.FixedPointDistance | None
) -> tuple[list[Finding], tuple[str, ...]]:
    """What was run, and the theorems that apply to it."""
    if solver.schedule is None or distance is None:
        rows = solver.graph.wiring.row_start[-1]
        method = (
            f"sum-product on a junction tree with {rows:,} non-zero rows; no transformer is run"
        )
        return [Finding("Method", method)], theorems()
    method = f"loopy belief propagation, {rounds:,} rounds with damping {solver.schedule.damping:g}"
    findings = [Finding("Method", f"{method}; {_NO_BOUND}")]
    if distance.bound is None:
        return [*findings, Finding("Fixed point", f"no proven distance: {distance.obstacle}")], ()
    near = f"there is one, and every probability is proven within {_upwards(distance.bound)} of it"
    return [*findings, Finding("Fixed point", near)], contraction.theorems()


def _transformer_account(
    solver: "TransformerEngine", blocks: int, proven_error: float | None
) -> list[Finding]:
    method = f"the proven transformer, {blocks:,} blocks on {solver.tokens.count:,} tokens"
    if solver.tokens.graph.rewritten:
        method += " of the network as rewritten for two heads"
    if proven_error is None:
        return [Finding("Method", f"{method}, as loopy belief propagation; {_NO_BOUND}")]
    error = f"at most {_upwards(proven_error)} over the reals; rounding in float64 comes on top"
    return [Finding("Method", method), Finding("Error", error)]


def _upwards(bound: float) -> str:
    """Two digits that are still a bound."""
    return f"{float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(bound)):g}"


def evidence_batches(
    engine: Solver,
    cases: Iterable[Evidence] | Evidence | None,
    path: StrPath | None,
    notes: list[str],
) -> Iterator[Batch]:
    """All cases. What the user should know about a file is added to `notes`."""
    network, cells = engine.network, engine.cells
    size = max(64, min(_BATCH_NUMBERS // network.width, _BATCH_CELLS // cells, _BATCH_CASES))
    if isinstance(cases, str | Path):
        raise InputError("cases are evidence dictionaries; give a file as evidence_file")
    listed = [cases or {}] if cases is None or isinstance(cases, Mapping) else cases
    if path is None:
        yield from _some(case_batches(network, listed, size), "the list of evidence")
        return
    common = encode_cases(network, listed, None)
    if len(common) != 1:
        raise InputError("with an evidence file, at most one more dictionary can be given")
    blank: list[int] = []
    for batch in _some(file_batches(network, path, size, notes), path):
        seen = batch.observed >= 0
        if batch.unit == "line":
            blank += batch.places[~seen.any(1)].tolist()
        for case, variable in np.argwhere(seen & (common >= 0) & (batch.observed != common))[:1]:
            place, name = f"{batch.unit} {batch.places[case]}", list(network.states)[variable]
            raise InputError(f"{path}: {place}: {name} contradicts the evidence for all cases")
        np.maximum(batch.observed, common, out=batch.observed)
        yield batch
    if blank:
        notes.append(
            f"{len(blank):,} empty row(s), the first on line {blank[0]}, "
            "count as cases with nothing observed"
        )


def _some(batches: Iterator[Batch], source: StrPath) -> Iterator[Batch]:
    if (first := next(batches, None)) is None:
        raise InputError(f"{source} holds no cases")
    return chain([first], batches)


def infer_batch(engine: Solver, batch: Batch, path: StrPath | None) -> Beliefs:
    """The answers. Impossible evidence is refused, with the observations that conflict."""
    found = engine.run(batch.observed)
    for case in np.flatnonzero(np.isneginf(found.log_weight))[:1]:
        conflict = describe(engine.network, _conflict(engine, batch.observed[case]))
        shown = [f"{name}={state}" for name, state in conflict.items()]
        if len(shown) > _NAMED_OBSERVATIONS:
            shown = [f"{shown[-1]} with the {len(shown) - 1:,} observations before it"]
        alone = path is None and batch.share == 1 and batch.places[-1] == 1
        place = "" if alone else f"{batch.unit} {batch.places[case]}: "
        raise InputError(
            f"{f'{path}: ' if path else ''}{place}impossible evidence: "
            f"{', '.join(shown)} has probability zero"
        )
    return found


def _conflict(engine: Solver, observed: Integers) -> Integers:
    """The shortest impossible prefix of the observations, and if it is short, a minimal part."""

    def only(variables: list[int]) -> Integers:
        row = np.full_like(observed, -1)
        row[variables] = observed[variables]
        return row

    def impossible(variables: list[int]) -> bool:
        return bool(np.isneginf(engine.run(only(variables)[None]).log_weight[0]))

    seen = np.flatnonzero(observed >= 0).tolist()
    seen = seen[: bisect_left(range(len(seen)), True, key=lambda n: impossible(seen[:n]))]
    for variable in seen[:-1] if len(seen) <= 5 * _NAMED_OBSERVATIONS else ():
        if impossible(rest := [other for other in seen if other != variable]):
            seen = rest
    return only(seen)


def _write(
    stream: BinaryIO, engine: Solver, beliefs: Floats, logs: Floats, settled: Flags, header: bool
) -> None:
    network: Network = engine.network
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    extra = ["converged"] if engine.schedule else []
    if header:
        names = (column_heading(v, s) for v, states in network.states.items() for s in states)
        writer.writerow(chain(["log_evidence"], extra, names))
    stream.write(text.getvalue().encode())
    for row, log, done in zip(np.ascontiguousarray(beliefs), logs.tolist(), settled, strict=True):
        start = ",".join(["" if np.isnan(log) else repr(log), *[str(done)] * len(extra), ""])
        numbers = orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)  # far faster than repr
        stream.write(start.encode() + numbers[1:-1] + b"\n")
