"""Experiment 2: five Turing machines, learned with one architecture and the same settings.

    python benchmarks/turing.py [--seed N]

The exit status is 1 unless each reaches 100% on validation and passes the exhaustive check.
"""

import argparse
import sys

from ledger import record_figure

import bpverify
from bpverify.models.logic.turing_machines import MACHINES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    results = [bpverify.logic_turing(machine, seed=seed) for machine in MACHINES]
    for each in results:
        trained = len(each.validation_accuracy)
        print(f"{each.summary}; 100% on validation after epoch {each.epochs_needed} of {trained}")
    passed = sum(map(bool, results))
    figure = (
        "With correct machines, halting steps and separate validation, the epochs to 100% are "
        + ", ".join(f"{each.epochs_needed} for {each.machine}" for each in results)
        + f". {passed} of {len(results)} models get every step and every run up to 8 bits right."
    )
    print(figure)
    if not seed:
        command = "python benchmarks/turing.py"
        record_figure("bp.turing_machines", command=command, figure=figure, agrees=None)
    return int(passed < len(results))


if __name__ == "__main__":
    sys.exit(main())
