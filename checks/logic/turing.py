"""`logic turing`: learn a machine's step function, and check it on everything up to 8 bits."""

from dataclasses import dataclass, field

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable
from bpverify.core.result import UNSERIALISED, Finding, Result, Verdict
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.logic.turing_learner import BITS, StepModel, learn, wrong
from bpverify.models.logic.turing_machines import (
    CELLS,
    HALT,
    MACHINES,
    Configuration,
    Machine,
    inputs,
)

_MOST_STEPS = 4 * CELLS


@dataclass(frozen=True, kw_only=True)
class Simulation(Result):
    """`epochs_needed` is the first epoch after which all validation steps were right."""

    machine: str
    validation_accuracy: tuple[float, ...]
    epochs_needed: int | None
    configurations: int
    wrong_steps: int
    runs: int
    wrong_runs: int
    counterexample: str | None
    module: StepModel = field(metadata=UNSERIALISED, repr=False)


def logic_turing(
    machine: str, output: StrPath | None = None, *, epochs: int = 30, seed: int = 0
) -> Simulation:
    """Train for at most `epochs`, then try every reachable step and every whole run."""
    if machine not in MACHINES:
        raise InputError(f"unknown machine {machine!r}; choose from {', '.join(MACHINES)}")
    if epochs < 1:
        raise InputError(f"the epochs must be at least 1, not {epochs}")
    if output is not None:
        check_writable(output)
    rules = MACHINES[machine]
    model, parts, accuracies = learn(rules, epochs, seed)
    if output is not None:
        write_checkpoint(model, output)
    reachable, runs = rules.reachable(BITS), len(list(inputs(BITS)))
    steps, failed = wrong(model, rules, reachable), wrong_runs(model, rules)
    needed = accuracies.index(1) + 1 if 1 in accuracies else None
    first = f"first 100% after epoch {needed}" if needed else "never 100%"
    sizes = f"{len(parts.validation):,} validation and {len(parts.test):,} test steps"
    findings = [
        Finding("Training", f"{len(accuracies)} epochs on {len(parts.training):,} steps"),
        Finding("Held out", sizes),
        Finding("Validation", f"{accuracies[-1]:.2%}; {first}", accuracies[-1] == 1),
    ]
    for now in steps[:1]:
        text = f"{now} gives {model.step([now])[0]}, not {rules.step(now)}"
        findings.append(Finding("Wrong step", text, False))
    return Simulation(
        verdict=Verdict.REFUTED if steps or failed else Verdict.HOLDS,
        summary=f"{machine}: {len(steps):,} of {len(reachable):,} reachable steps and "
        f"{len(failed)} of {runs} whole runs are wrong, up to {BITS} bits",
        findings=tuple(findings),
        machine=machine,
        validation_accuracy=tuple(accuracies),
        epochs_needed=needed,
        configurations=len(reachable),
        wrong_steps=len(steps),
        runs=runs,
        wrong_runs=len(failed),
        counterexample=str(steps[0]) if steps else None,
        module=model,
    )


def wrong_runs(model: StepModel, machine: Machine) -> list[str]:
    """The inputs on which the model, fed its own output, does not halt on the right number."""
    now = {bits: Configuration.start(bits) for bits in inputs(BITS)}
    for _ in range(_MOST_STEPS):
        if running := [bits for bits, each in now.items() if each.state != HALT]:
            now.update(zip(running, model.step([now[bits] for bits in running]), strict=True))

    def right(bits: str, last: Configuration) -> bool:
        number, expected = last.tape.strip("_"), machine.meaning(int(bits, 2), len(bits))
        return last.state == HALT and number.isdigit() and int(number, 2) == expected

    return [bits for bits, last in now.items() if not right(bits, last)]
