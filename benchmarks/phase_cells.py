"""The small preset of `phase bench`, as Markdown tables and as figures of the ledger.

    python benchmarks/phase_cells.py JOURNAL

Finished trainings stay in the file JOURNAL, with their CPU time. Delete it to train again.
"""

import sys
import time
from pathlib import Path

from bpverify.checks.phase.presets import PRESETS, STUDIES
from bpverify.checks.phase.tuning import tune
from bpverify.core.resumable import Journal
from bpverify.models.phase.runs import train
from bpverify.models.training import one_thread


def timed(run):
    start = time.process_time()
    return train(run), time.process_time() - start


def measure(path):
    """Every accuracy of the preset, and the CPU seconds of all its trainings."""
    seconds = {}

    def train_all(runs):
        journal = Journal(path)
        done = journal.map(timed, runs, repr)
        journal.write()
        seconds.update((run, taken) for run, (_, taken) in zip(runs, done, strict=True))
        return [score for score, _ in done]

    accuracies = []
    for study in STUDIES:
        with one_thread():
            new = tune([*PRESETS["small"].settings(study, None, 3)], train_all)
        accuracies += new
        for each in new:
            print(study, each.row, each.cell, each, each.run.rate, file=sys.stderr, flush=True)
    return accuracies, sum(seconds.values())


if __name__ == "__main__":
    measure(Path(sys.argv[1]))
