"""`logic`: hard-attention transformers as temporal logic, and as Turing machines."""

from pathlib import Path
from typing import Annotated

import typer

import bpverify
from bpverify.cli.common import JsonFlag, Report, Seed, finish
from bpverify.core.errors import InputError, concerning

logic = typer.Typer(
    help="Hard attention as temporal logic, on strings of every length.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Checkpoint = Annotated[Path, typer.Argument(help="A transformer's weights.")]
Formula = Annotated[
    str | None,
    typer.Argument(help="With O (once), S (since), Y (yesterday), !, &, |, true, false."),
]
Program = Annotated[Path | None, typer.Option(help="A file of B-RASP, or of a long formula.")]
Regex = Annotated[str | None, typer.Option(help="A regular expression, for the whole string.")]
Machine = Annotated[Path | None, typer.Option("--automaton", help="An automaton in JSON.")]
Alphabet = Annotated[str | None, typer.Option(help="The letters. Default: the checkpoint's.")]
Attention = Annotated[
    str | None,
    typer.Option(
        "--attention",
        "--ties",
        help="leftmost or rightmost; for run also softmax, alibi, rope. Default: the checkpoint's.",
    ),
]
Precision = Annotated[
    int | None, typer.Option(help="Bits after the binary point. Default: the checkpoint's, or 8.")
]
Draw = Annotated[Path | None, typer.Option(help="Draw the automaton: .svg, .png, .pdf or .dot.")]
MaxStates = Annotated[int, typer.Option(help="Past this many, the answer is undecided.")]

_STATES = 100_000


@logic.command("compile")
def compile_formula(
    alphabet: Annotated[str, typer.Option(help="The letters, as in abc.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The checkpoint to write.")],
    formula: Formula = None,
    program: Program = None,
    ties: Annotated[str, typer.Option(help="leftmost or rightmost.")] = "rightmost",
    max_states: MaxStates = _STATES,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a formula or a B-RASP program into weights.

    Operators are strict, and a string is judged just after its end. So "b S a" means: an a, and
    then only b's.
    """
    result = bpverify.logic_compile(
        formula, output, alphabet=alphabet, program=program, ties=ties, max_states=max_states
    )
    finish(result, as_json, report)


@logic.command()
def run(
    checkpoint: Checkpoint,
    string: Annotated[str | None, typer.Argument(help="The string; it may be empty.")] = None,
    file: Annotated[Path | None, typer.Option(help="Read the string from this file.")] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Show each layer's values.")] = False,
    alphabet: Alphabet = None,
    attention: Attention = None,
    precision: Precision = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a transformer on a string. Exit status: 0 accepted, 1 rejected."""
    from bpverify.models.logic.language import read_text

    if (string is None) == (file is None):
        raise InputError("give either a string or --file")
    with concerning(file):
        text = read_text(file) if file else string or ""
    result = bpverify.logic_run(
        checkpoint, text, trace=trace, alphabet=alphabet, attention=attention, precision=precision
    )
    finish(result, as_json, report)


@logic.command()
def extract(
    checkpoint: Checkpoint,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the automaton as JSON.")
    ] = None,
    draw: Draw = None,
    alphabet: Alphabet = None,
    attention: Attention = None,
    precision: Precision = None,
    max_states: MaxStates = _STATES,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Read a minimal automaton and a formula from any weights."""
    result = bpverify.logic_extract(
        checkpoint,
        output,
        draw=draw,
        alphabet=alphabet,
        attention=attention,
        precision=precision,
        max_states=max_states,
    )
    finish(result, as_json, report)


@logic.command()
def equiv(
    checkpoint: Checkpoint,
    formula: Formula = None,
    program: Program = None,
    regex: Regex = None,
    automaton: Machine = None,
    alphabet: Alphabet = None,
    attention: Attention = None,
    precision: Precision = None,
    max_states: MaxStates = _STATES,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Decide whether a model and a formula agree on all strings."""
    result = bpverify.logic_equiv(
        checkpoint,
        formula,
        program=program,
        regex=regex,
        automaton=automaton,
        alphabet=alphabet,
        attention=attention,
        precision=precision,
        seed=seed,
        max_states=max_states,
    )
    finish(result, as_json, report)


@logic.command()
def classify(
    formula: Formula = None,
    program: Program = None,
    regex: Regex = None,
    automaton: Machine = None,
    alphabet: Annotated[str | None, typer.Option(help="Default: the letters mentioned.")] = None,
    draw: Draw = None,
    max_states: MaxStates = _STATES,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Say whether a language needs leftmost ties, rightmost, or more."""
    result = bpverify.logic_classify(
        formula,
        program=program,
        regex=regex,
        automaton=automaton,
        alphabet=alphabet,
        draw=draw,
        max_states=max_states,
    )
    finish(result, as_json, report)


@logic.command()
def turing(
    machine: Annotated[
        str, typer.Argument(help="increment, decrement, bit-flip, left-shift or right-shift.")
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the weights.")] = None,
    epochs: Annotated[int, typer.Option(help="The most to train for.")] = 30,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn a Turing machine's steps, and check all of them up to 8 bits."""
    finish(bpverify.logic_turing(machine, output, epochs=epochs, seed=seed), as_json, report)
