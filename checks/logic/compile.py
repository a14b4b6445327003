"""`logic compile`: from a formula or a B-RASP program to weights."""

from dataclasses import dataclass, field
from pathlib import Path

from bpverify.checks.logic.classify import Witness, cycle_witness
from bpverify.checks.logic.outcome import check_limit, shortened, theorems
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable
from bpverify.core.result import UNSERIALISED, Finding, Result, Verdict
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.logic.compiler import to_program, to_weights
from bpverify.models.logic.formula import SIDES, needs_since, spell
from bpverify.models.logic.language import read_language
from bpverify.models.logic.search import STATES, ExplosionError
from bpverify.models.logic.transformer import LogicTransformer


@dataclass(frozen=True, kw_only=True)
class Compilation(Result):
    """`formula` is what was compiled, and `program` its B-RASP. If refuted, `witness` says why."""

    ties: str
    formula: str | None = None
    program: tuple[str, ...] = ()
    layers: int | None = None
    width: int | None = None
    output: Path | None = None
    witness: Witness | None = None
    module: LogicTransformer | None = field(default=None, metadata=UNSERIALISED, repr=False)

    @property
    def heading(self) -> str:
        """Whether there are weights."""
        return super().heading if self.module is None else "COMPILED"


def logic_compile(
    formula: str | None = None,
    output: StrPath | None = None,
    *,
    alphabet: str,
    program: StrPath | None = None,
    ties: str = "rightmost",
    max_states: int = STATES,
) -> Compilation:
    """A transformer that accepts exactly the strings of `formula`, or of the file `program`.

    With leftmost ties, a formula is rewritten with once alone if its language allows that.
    Otherwise the result is refuted, and nothing is written.
    """
    if ties not in SIDES:
        raise InputError(f"ties break leftmost or rightmost, not {ties!r}")
    if (formula is None) == (program is None):
        raise InputError("give either a formula in quotes or --program")
    check_limit(max_states)
    if output is not None:
        check_writable(output, program)
    language = read_language(formula, program, alphabet=alphabet)
    assert language.parsed
    root, findings, rests_on = language.parsed.formula, [], theorems("compile")
    if ties == "leftmost" and needs_since(root):
        try:
            minimal = language.automaton(max_states)
            if cycle := minimal.cycle():
                witness = cycle_witness(minimal, cycle, max_states)
                return Compilation(
                    verdict=Verdict.REFUTED,
                    summary="No leftmost transformer recognises this language: its automaton has "
                    "a cycle, so it needs since. Use --ties rightmost.",
                    findings=(Finding("Witness", str(witness), False),),
                    rests_on=theorems("classes"),
                    ties=ties,
                    witness=witness,
                )
        except ExplosionError as error:
            return Compilation(verdict=Verdict.UNDECIDED, summary=str(error), ties=ties)
        root, rests_on = minimal.once_formula(), rests_on + theorems("classes")
        findings.append(Finding("Rewritten", shortened(spell(root))))
    steps = to_program(root, ties, language.parsed.names)
    module = to_weights(steps, alphabet, ties)
    if output is not None:
        write_checkpoint(module, output)
    layers, width = len(module.stack), len(module.readout)
    written = "" if output is None else f", written to {output}"
    return Compilation(
        verdict=Verdict.HOLDS,
        summary=f"{layers} layer(s) of width {width} with {ties} ties{written}",
        findings=(*findings, Finding("B-RASP", shortened("\n".join(steps.lines())))),
        rests_on=rests_on,
        ties=ties,
        formula=spell(root),
        program=tuple(steps.lines()),
        layers=layers,
        width=width,
        output=None if output is None else Path(output),
        module=module,
    )
