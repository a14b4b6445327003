"""Has Lean check theorems. Nothing else can make a verdict proved."""

import json
import re
from collections.abc import Sequence

from bpverify.bridge.library import Library, build
from bpverify.core.cores import usable_cores
from bpverify.core.processes import process_threads
from bpverify.core.progress import stage

MODULES = tuple(f"BPVerify.Derive.{name}" for name in ("Lists", "MeanValue", "Order", "Shape"))
HEADER = (
    "".join(f"import {module}\n" for module in MODULES)
    + "\nopen BPVerify BPVerify.Derive\n"
    + "set_option autoImplicit false\nset_option linter.all false\n"
    + "set_option Elab.async false\nset_option maxRecDepth 100000\nset_option maxHeartbeats 0\n"
)
SECONDS = 60.0
"""How long Lean may take over one batch of theorems."""

_STANDARD = {"propext", "Classical.choice", "Quot.sound"}
_BATCH, _BATCH_CHARACTERS = 25, 100_000
_AXIOMS = re.compile(r"'(\w+)' (?:does not depend on any axioms|depends on axioms: \[(.*)\])", re.S)
_MEMORY = "--memory=4096"


def source(theorems: Sequence[str]) -> str:
    """A Lean file of theorems."""
    return "\n".join([HEADER, *(f"{theorem}\n" for theorem in theorems)])


def check(theorems: dict[str, str]) -> dict[str, str | None]:
    """For each named theorem, None if Lean accepts it on the standard axioms, or else why not."""
    if not theorems:
        return {}
    library = build(*MODULES)
    batches: list[dict[str, str]] = [{}]
    for name, text in theorems.items():
        filled = sum(map(len, batches[-1].values()))
        if len(batches[-1]) == _BATCH or (filled and filled + len(text) > _BATCH_CHARACTERS):
            batches.append({})
        batches[-1][name] = text
    outcomes: dict[str, str | None] = {}
    workers = min(4, usable_cores())
    with stage("Checking with Lean") as advance, process_threads(workers) as pool:
        for outcome in pool.map(lambda batch: _run(library, batch), batches):
            outcomes |= outcome
            advance(len(outcomes) / len(theorems), "")
    return outcomes


def _run(library: Library, batch: dict[str, str]) -> dict[str, str | None]:
    text = source([f"{theorem}\n#print axioms {name}" for name, theorem in batch.items()])
    try:
        output = library.lean("--stdin", "--json", _MEMORY, stdin=text, timeout=SECONDS).stdout
    except TimeoutError:
        output = None
    messages = [json.loads(line) for line in (output or "").splitlines() if line.startswith("{")]
    outcomes: dict[str, str | None] = {}
    errors: list[str] = []
    for message in sorted(messages, key=lambda each: each["pos"]["line"]):
        if message["severity"] == "error":
            errors.append(" ".join(message["data"].split())[:300])
        elif report := _AXIOMS.match(message["data"]):
            extra = {*(report[2] or "").replace(",", " ").split()} - _STANDARD
            faults = [*errors, *(f"it rests on {axiom}" for axiom in sorted(extra))]
            outcomes[report[1]] = f"Lean rejected the proof: {faults[0]}" if faults else None
            errors = []
    for name in batch.keys() - outcomes.keys():
        if len(batch) > 1:
            outcomes |= _run(library, {name: batch[name]})
        elif output is None:
            outcomes[name] = f"Lean did not finish in {SECONDS:.0f} s"
        else:
            outcomes[name] = f"Lean rejected the proof: {errors[0] if errors else 'it stopped'}"
    return outcomes
