"""The small preset of `phase bench`, as Markdown tables and as figures of the ledger.

    python benchmarks/phase_cells.py JOURNAL

Finished trainings stay in the file JOURNAL, with their CPU time. Delete it to train again.
"""

import sys
import time
from itertools import groupby
from pathlib import Path

from ledger import record_figure

from bpverify.checks.phase.presets import PRESETS, STUDIES
from bpverify.checks.phase.tuning import tune
from bpverify.core.resumable import Journal
from bpverify.models.phase.cells import CELLS
from bpverify.models.phase.runs import train
from bpverify.models.training.loop import one_thread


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
        table(new)
    return accuracies, sum(seconds.values())


def table(accuracies):
    cells = [*dict.fromkeys(each.cell for each in accuracies)]
    print(
        f"\n| {accuracies[0].study} | Chance | {' | '.join(cells)} |\n"
        + "|---" * (len(cells) + 2)
        + "|"
    )
    for row, group in groupby(accuracies, lambda each: each.row):
        found = [*group]
        texts = [f"{a}" + ("" if a.published is None else f" ({a.published:.2f})") for a in found]
        print(f"| {row} | {found[0].chance:.2f} | {' | '.join(texts)} |", flush=True)


def record(accuracies):
    """Enter each claim's figure. Models this small cannot settle the article's claims.

    A difference within the larger spread counts as a tie.
    """

    def of(study, cell):
        return [each for each in accuracies if (each.study, each.cell) == (study, cell)]

    def enter(claim, figure):
        print(f"{claim}: {figure}")
        command = "python benchmarks/phase_cells.py JOURNAL"
        figure = f"At width 32, far below the article's sizes: {figure}"
        record_figure(f"phase.{claim}", command=command, figure=figure, agrees=None)

    def against(cell):
        sides = {"ahead": [], "level": [], "behind": []}
        for ours, theirs in zip(of("cells", "pct"), of("cells", cell), strict=True):
            gap = ours.mean - theirs.mean
            level = abs(gap) <= max(ours.spread, theirs.spread)
            sides["level" if level else "ahead" if gap > 0 else "behind"].append(ours.run.task)
        text = "; ".join(f"{side} on {', '.join(tasks)}" for side, tasks in sides.items() if tasks)
        return f"against {cell}, PCT is {text}. Level is within a standard deviation."

    for cell in ("complex-softmax", "real-softmax"):
        enter(f"beats_{cell.replace('-', '_')}", against(cell))
    enter("matches_screen", against("real-screen"))

    ours, theirs = of("cells", "pct")[0], of("cells", "complex-softmax")[0]
    enter(
        "copy",
        f"on {ours.row}, PCT scores {ours} and complex softmax {theirs}, where chance is "
        f"{ours.chance:.2f}. Longer delays were not run.",
    )
    (long,) = of("long", "pct")
    short = [of("cells", cell)[1] for cell in ("pct", "real-softmax", "complex-softmax")]
    enter(
        "needle",
        f"one layer of PCT scores {long} on {long.row} after {long.run.steps:,} steps, where "
        f"chance is {long.chance:.2f}. On {short[0].row}: "
        + ", ".join(f"{each.cell} {each}" for each in short)
        + ".",
    )
    swept = {cell: of("rate", cell) + of("batch", cell) for cell in CELLS}
    solved = {cell: len({a.run for a in found if a.mean > 0.99}) for cell, found in swept.items()}
    settings = len({each.run for each in swept["pct"]})
    enter(
        "robust",
        f"of {settings} pairs of rate and batch size on {swept['pct'][0].run.title}, those with "
        "mean accuracy above 0.99: " + ", ".join(f"{c} {n}" for c, n in solved.items()) + ".",
    )
    deep = of("depth", "pct")
    enter(
        "depth",
        f"on {deep[0].run.title}, PCT scores "
        + ", ".join(f"{each} at depth {each.run.depth}" for each in deep)
        + f", where chance is {deep[0].chance:.2f}.",
    )
    varied = {
        each.cell.removeprefix("pct-"): each for each in accuracies if each.study == "ablations"
    }
    whole = varied["pct"]
    enter(
        "relu_ablation",
        f"at depth 1 on {whole.row}, ReLU scores {varied['relu']} and the clamped gate "
        f"{varied['clamped']}, where chance is {whole.chance:.2f}. The bias −log N shuts both at "
        f"every score. From a bias of 0 they score {varied['relu-open']} and "
        f"{varied['clamped-open']}.",
    )
    enter(
        "cubic_ablation",
        f"on {whole.row}, the cubic gate scores {varied['cubic']} and the sigmoid {whole}.",
    )
    parts = [varied[f"real-{part}"] for part in "qkvo"]
    real = next(each for each in of("rate", "real-sigmoid") if each.run.rate == whole.run.rate)
    enter(
        "substrate",
        f"on {whole.row}, PCT scores {whole}, and at least {min(a.mean for a in parts):.2f} with "
        f"any one of Q, K, V and the output made real. The wholly real sigmoid cell scores {real}, "
        "so this task does not show a need for complex numbers."
        if real.mean > whole.mean - 0.1
        else f"on {whole.row}, PCT scores {whole} and the real sigmoid cell {real}.",
    )


if __name__ == "__main__":
    measured, cpu = measure(Path(sys.argv[1]))
    print(f"\n{cpu / 60:.1f} CPU-minutes\n")
    record(measured)
