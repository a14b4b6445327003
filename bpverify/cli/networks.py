"""`infer`, `hallucinations` and `implicit`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

import bpverify
from bpverify.cli.common import Device, JsonFlag, Report, Seed, finish
from bpverify.core.errors import InputError

NetworkFile = Annotated[Path, typer.Argument(help="A BIF, XMLBIF or UAI file, maybe gzipped.")]
Flags = Annotated[
    list[str] | None,
    typer.Option("--evidence", "-e", metavar="VARIABLE=STATE", help="An observation; repeatable."),
]
EvidenceFile = Annotated[
    Path | None, typer.Option(help="A CSV file with a case a row, or a UAI .evid file.")
]
Memory = Annotated[
    float | None,
    typer.Option(metavar="GIB", help="The most to use. Default: half of what is free."),
]


def infer(
    network: NetworkFile,
    evidence: Flags = None,
    evidence_file: EvidenceFile = None,
    engine: Annotated[
        str,
        typer.Option(
            help="direct: the fast junction tree. transformer: the block that Lean proves, "
            "for binary networks."
        ),
    ] = "direct",
    loopy: Annotated[
        bool, typer.Option("--loopy", help="Approximate, for networks too large to be exact.")
    ] = False,
    damping: Annotated[
        float | None,
        typer.Option(help="With --loopy: the share a message keeps. Default: 0.5; transformer: 0."),
    ] = None,
    iterations: Annotated[
        int | None, typer.Option(help="With --loopy: the most rounds. Default: 1000.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(help="With --loopy: the change in logs to get below. Default: 1e-8."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Stream the posteriors to this CSV file.")
    ] = None,
    device: Device = "cpu",
    memory: Memory = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Posteriors of a Bayesian network, by its junction tree or by the proven transformer."""
    from bpverify.core.files import check_writable
    from bpverify.report.posteriors import document, with_rows

    settings = {"damping": damping, "iterations": iterations, "tolerance": tolerance}
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    if given and not loopy:
        raise InputError(f"--{next(iter(given))} belongs to --loopy; exact inference has none")
    if output:
        check_writable(output, network)
    given |= _question(network, evidence, evidence_file, device, memory)
    result = bpverify.infer(engine=engine, loopy=loopy, output=output, **given)
    whole = document(result, as_cases=evidence_file is not None) if as_json else None
    finish(
        with_rows(result), as_json, report, json.dumps(whole, allow_nan=False) if whole else None
    )


def hallucinations(
    network: NetworkFile,
    claimed: Annotated[Path, typer.Argument(help="The claimed posteriors, as CSV or JSON.")],
    evidence: Flags = None,
    evidence_file: EvidenceFile = None,
    tolerance: Annotated[float, typer.Option(help="The largest difference allowed.")] = 0.01,
    device: Device = "cpu",
    memory: Memory = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """List the nodes where claimed posteriors are wrong, worst first."""
    question = _question(network, evidence, evidence_file, device, memory)
    finish(
        bpverify.hallucinations(claimed=claimed, tolerance=tolerance, **question), as_json, report
    )


def implicit(
    checkpoint: Annotated[Path, typer.Argument(help="A gather-update checkpoint.")],
    inputs: Annotated[
        Path | None,
        typer.Option(help="JSON with beliefs and pointers, or from verify. Default: random."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Draw to a .svg, .png, .pdf or .dot file.")
    ] = None,
    threshold: Annotated[float, typer.Option(help="Weaker couplings are not shown.")] = 0.01,
    key: Annotated[str | None, typer.Option(help="Which of a checkpoint's models.")] = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the factor graph on which a checkpoint runs one round of BP."""
    result = bpverify.implicit(
        checkpoint, inputs, output=output, threshold=threshold, key=key, seed=seed
    )
    finish(result, as_json, report)


def _question(
    path: Path, flags: list[str] | None, file: Path | None, device: str, memory: float | None
) -> dict[str, Any]:
    from bpverify.models.networks.evidence import parse_flags

    if memory is not None and not 0 < memory < 2**40:
        raise InputError(f"--memory is a positive number of GiB, not {memory}")
    network = bpverify.read_network(path)
    return {
        "source": network,
        "cases": parse_flags(network, flags or ()),
        "evidence_file": file,
        "device": device,
        "memory": memory and math.ceil(memory * 2**30),
    }
