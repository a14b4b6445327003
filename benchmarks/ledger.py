"""Enters a benchmark's figure in the checkout's ledger, `bridge/figures.json`."""

import json
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock

from bpverify.bridge.claims import FIGURES_VERSION, Figure, load_evidence, require_listed
from bpverify.core.files import cache_folder, write_atomically

CHECKOUT = Path(__file__).parents[1] / "bridge"


def record_figure(
    claim: str, *, command: str, figure: str, agrees: bool | None, folder: Path = CHECKOUT
) -> None:
    """Enter a measurement, in place of the last one of this claim and command.

    `command` repeats the measurement, `figure` states it in a sentence, and `agrees` is the
    benchmark's own comparison of it with the claim. It is None if the measurement cannot decide,
    and `claims.toml` then says why.
    """
    outcome = None if agrees is None else bool(agrees)
    new = Figure(claim=claim, command=command, figure=figure, agrees=outcome)
    with FileLock(cache_folder() / "figures.lock"):
        evidence = load_evidence(folder)
        require_listed(evidence.claims, claim, f"the figure of `{command}`")
        figures = {(each.claim, each.command): each for each in (*evidence.figures, new)}
        document = {
            "version": FIGURES_VERSION,
            "figures": [asdict(figures[key]) for key in sorted(figures)],
        }
        text = json.dumps(document, indent=2, ensure_ascii=False)
        write_atomically(folder / "figures.json", text + "\n")
