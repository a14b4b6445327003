"""Trains small transformers on short strings, and tests them on longer ones.

    python benchmarks/attention.py flip-flop|predecessor|parity|dyck [--seeds N] [--first-seed N]

Each kind of attention is trained on up to 32 symbols, from each seed. A figure is the accuracy on
the second half of the positions, with both labels weighted equally, so 50% is chance. Each
hard-attention model is then compared with the language on all strings; for Dyck, which no
automaton accepts, its number of states is given.

The models and criteria were chosen with seeds 0 to 2 in view. So the claims that only a measurement
can settle are entered in the ledger from later seeds alone, as with `--first-seed 3`.
"""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from ledger import record_figure

import bpverify
from bpverify.models.logic.formula import SIDES
from bpverify.models.logic.transformer import ATTENTIONS, LogicTransformer, Settings
from bpverify.models.training.loop import fit, one_cycle, one_thread

TRAINED, LENGTHS, STEPS, BATCH = 32, (32, 128, 512), 600, 32
HARD, SOFT = (1, 2), (None, 4)  # precision and key size: hard scores must be coarse enough to tie
SOLVED, UNSEEN = 0.999, 3  # an accuracy, and the first seed that no choice rests on


@dataclass(frozen=True)
class Task:
    """`draw(generator, count, length)` gives tokens, and `label` the answer for each prefix."""

    alphabet: str
    regex: str | None
    draw: Callable
    label: Callable


def writes(generator, count, length):
    """A write of 0 or 1, or a dot. A string has about 4 writes, 1 to 16, at any length."""
    share = np.minimum(1, 2 ** generator.uniform(0, 4, (count, 1)) / length)
    bits = generator.integers(2, size=(count, length))
    return np.where(generator.random((count, length)) < share, bits, 2)


def last_write(tokens):
    latest = np.maximum.accumulate(np.where(tokens < 2, np.arange(tokens.shape[1]), 0), 1)
    return np.take_along_axis(tokens, latest, 1) == 1


def bits(generator, count, length):
    return generator.integers(2, size=(count, length))


def brackets(generator, count, length):
    """A walk that is drawn towards depth 0, and now and then closes what is not open."""
    tokens, depth = np.empty((count, length), dtype=np.int64), np.zeros(count)
    for at in range(length):
        tokens[:, at] = generator.random(count) < np.where(depth > 0, 0.6, 1 / length)
        depth += 1 - 2 * tokens[:, at]
    return tokens


def balanced(tokens):
    depth = (1 - 2 * tokens).cumsum(1)
    return (depth == 0) & (np.minimum.accumulate(depth, 1) >= 0)


TASKS = {
    "flip-flop": Task("01i", ".*1i*", writes, last_write),
    "predecessor": Task("01", ".*1", bits, lambda tokens: tokens == 1),
    "parity": Task("01", "(0*10*1)*0*", bits, lambda tokens: tokens.cumsum(1) % 2 == 0),
    "dyck": Task("()", None, brackets, balanced),
}


def examples(task: Task, generator, count: int, length: int):
    """Tokens with the end-of-string token, and at each position the answer for what precedes it."""
    tokens = task.draw(generator, count, length)
    ended = np.pad(tokens, ((0, 0), (0, 1)), constant_values=len(task.alphabet))
    labels = np.pad(task.label(tokens), ((0, 0), (1, 0)))
    return torch.tensor(ended), torch.tensor(labels)


def train(task: Task, attention: str, seed: int) -> LogicTransformer:
    generator = np.random.default_rng(seed)
    precision, rank = HARD if attention in SIDES else SOFT
    settings = Settings(task.alphabet, attention, precision)
    model = LogicTransformer.random(
        settings, 2, torch.Generator().manual_seed(seed), d=16, h=4, r=rank, v=4, f=32
    )
    for layer in model.stack:  # attention starts out even
        layer["query"].data.zero_()

    def loss(_: float) -> torch.Tensor:
        tokens, labels = examples(task, generator, BATCH, generator.integers(1, TRAINED + 1))
        logits = model(tokens)[:, 1:]
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, labels[:, 1:].to(logits)
        )

    optimiser = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    fit(attention, optimiser, loss, STEPS, one_cycle(optimiser, STEPS))
    return model


@torch.no_grad()
def accuracy(task: Task, model: LogicTransformer, length: int) -> float:
    tokens, labels = examples(task, np.random.default_rng(1000), 128, length)
    found, labels = model(tokens)[:, length // 2 :] > 0, labels[:, length // 2 :]
    return float(found[labels].double().mean() + (~found[~labels]).double().mean()) / 2


def shortest_error(task: Task, model: LogicTransformer) -> str:
    """Over all strings but the empty one, which no example covers."""
    own = bpverify.logic_extract(model, max_states=20_000)
    if own.automaton is None:
        return "undecided"
    if task.regex is None:
        return f"has {own.states} states"
    empty = "0" in own.automaton["final_states"]
    regex = f"(({task.regex})&(.+)){'?' * empty}"
    wrong = bpverify.logic_equiv(model, regex=regex).counterexample
    return "exact" if wrong is None else f"wrong at {len(wrong)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    task, medians = TASKS[arguments.task], {}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(f"Median (best) accuracy at lengths {LENGTHS}")
    for attention in ATTENTIONS:
        models = [train(task, attention, seed) for seed in seeds]
        scores = [[accuracy(task, each, length) for each in models] for length in LENGTHS]
        medians[attention] = list(map(statistics.median, scores))
        cells = [f"{statistics.median(each):6.1%} ({max(each):6.1%})" for each in scores]
        decided = [shortest_error(task, each) for each in models if attention in SIDES]
        print(f"{attention:10}", *cells, ", ".join(decided), sep="  ", flush=True)
    figure = (
        f"Trained on {arguments.task} with up to {TRAINED} symbols, the median of "
        f"{arguments.seeds} seeds scores, at {LENGTHS[0]} and at {LENGTHS[-1]}: "
        + ", ".join(f"{name} {each[0]:.1%} and {each[-1]:.1%}" for name, each in medians.items())
        + "."
    )
    solved = {name for name, each in medians.items() if min(each) >= SOLVED}
    command = f"python benchmarks/attention.py {arguments.task}"
    if arguments.task in ("parity", "dyck"):
        claims = {f"logic.{arguments.task}": not solved}
    elif seeds.start < UNSEEN:
        claims = {}
    else:  # the article says that encodings help, and nothing of lengths beyond the trained ones
        command += f" --first-seed {seeds.start}"
        helped = all(medians[each][0] > medians["softmax"][0] for each in ("alibi", "rope"))
        claims = {"logic.position_bias": helped}
        if arguments.task == "flip-flop":
            only_rightmost = "rightmost" in solved and not solved & {"softmax", "leftmost"}
            claims["logic.flip_flop"] = only_rightmost
    for claim, agrees in claims.items():
        note = " The encodings are judged against softmax at the trained length."
        text = figure + note if claim == "logic.position_bias" else figure
        record_figure(claim, command=command, figure=text, agrees=agrees)


if __name__ == "__main__":
    with one_thread():
        main()
