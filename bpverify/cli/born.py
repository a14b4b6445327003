"""The `born` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bpverify.cli.common import JsonFlag, Report, Seed, finish
from bpverify.core.errors import InputError


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def born(
    logits: Annotated[str | None, _option("1,2,3", "One row of scores; -inf masks.")] = None,
    file: Annotated[Path | None, _option("F", "The logits, as text or .npy.")] = None,
    model: Annotated[str | None, _option("NAME", "A Hugging Face model or folder.")] = None,
    text: Annotated[str | None, typer.Option(help="The model's input.")] = None,
    dtype: Annotated[str, _option("TYPE", "float32, bfloat16 or float16.")] = "float32",
    row: Annotated[
        tuple[int, int, int] | None, _option("LAYER HEAD QUERY", "The model's row to measure.")
    ] = None,
    mask: Annotated[str | None, _option("1,1,0", "0 hides a position.")] = None,
    temperature: Annotated[float, _option("T", "Divides the logits.")] = 1.0,
    shots: Annotated[int | None, _option("N", "Measure the state N times.")] = None,
    confidence: Annotated[float, _option("P", "Of the intervals and the shots needed.")] = 0.95,
    target_error: Annotated[
        float | None, _option("TV", "Give the shots needed for this total variation.")
    ] = None,
    preparation_noise: Annotated[float, _option("RADIANS", "Error of each rotation.")] = 0.0,
    decoherence: Annotated[float, _option("P", "Depolarising chance per layer of gates.")] = 0.0,
    damping: Annotated[float, _option("P", "Chance that a qubit decays from 1 to 0.")] = 0.0,
    readout_noise: Annotated[float, _option("P", "Chance that a qubit is misread.")] = 0.0,
    correct_readout: Annotated[bool, typer.Option(help="Undo readout noise and damping.")] = True,
    smoothing: Annotated[
        float | None, _option("COUNT", "Added to each outcome. By default, 1 in all.")
    ] = None,
    symbolic: Annotated[
        bool, typer.Option("--symbolic", help="Derive the identities in SymPy too.")
    ] = False,
    qasm: Annotated[Path | None, _option("F", "Write the circuit as OpenQASM 2.")] = None,
    plot: Annotated[Path | None, _option("F", "Write the plots as PNG, SVG or PDF.")] = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Check softmax against the Born rule, and build and measure its circuit.

    For example: bpverify born --logits 1,2,3 --shots 1000 --qasm state.qasm
    """
    if sum(each is not None for each in (logits, file, model)) != 1:
        raise InputError("give one of --logits, --file and --model")
    if model is None and (text is not None or dtype != "float32"):
        raise InputError("--text and --dtype need --model")

    from bpverify.checks.born import check
    from bpverify.checks.born.measurement import Noise
    from bpverify.core.files import check_writable, write_atomically
    from bpverify.models.born.scores import read_numbers
    from bpverify.models.files.hugging_face import DEFAULT_TEXT

    if qasm:
        check_writable(qasm, file)
    if plot:
        from bpverify.report.born_plots import plot_born
        from bpverify.report.figures import check_plottable

        check_plottable(plot)
    result = check.born(
        read_numbers(file) if file else logits,
        model=model,
        text=DEFAULT_TEXT if text is None else text,
        dtype=dtype,
        row=row,
        mask=mask,
        temperature=temperature,
        shots=shots,
        confidence=confidence,
        target_error=target_error,
        noise=Noise(
            preparation=preparation_noise,
            decoherence=decoherence,
            damping=damping,
            readout=readout_noise,
        ),
        correct_readout=correct_readout,
        smoothing=smoothing,
        symbolic=symbolic,
        seed=seed,
    )
    if qasm:
        write_atomically(qasm, result.qasm())
    if plot:
        plot_born(result, plot, seed)
    finish(result, as_json, report)
