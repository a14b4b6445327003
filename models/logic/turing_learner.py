"""An encoder with a token for each tape cell, trained on a machine's step function."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bpverify.models.logic.turing_machines import CELLS, STATES, SYMBOLS, Configuration, Machine
from bpverify.models.training.loop import fit, one_thread

BITS = 8
_POSITION_BITS, _WIDTH, _BATCH, _RATE = 5, 32, 32, 3e-3
_EPOCH = 10_000  # examples, as published


class StepModel(nn.Module):
    """A token holds its symbol, its position in bits of ±1, whether the head is on it, and the
    state. The model predicts every symbol, the head's cell and the state."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(len(SYMBOLS) + _POSITION_BITS + 1 + len(STATES), _WIDTH)
        layer = nn.TransformerEncoderLayer(
            _WIDTH, 2, 4 * _WIDTH, dropout=0.0, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.readout = nn.Linear(_WIDTH, len(SYMBOLS) + 1 + len(STATES))

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits [batch, choice, ...] of the symbols, the head and the state, from `encode`."""
        one_hot, cells = nn.functional.one_hot, torch.arange(CELLS)
        position = (cells[:, None] >> torch.arange(_POSITION_BITS) & 1) * 2 - 1
        parts = (
            one_hot(rows[:, :CELLS], len(SYMBOLS)),
            position.expand(len(rows), -1, -1),
            one_hot(rows[:, -2], CELLS)[..., None],
            one_hot(rows[:, -1:], len(STATES)).expand(-1, CELLS, -1),
        )
        logits = self.readout(self.encoder(self.embed(torch.cat(parts, -1).float()))).mT
        symbols, head, state = logits.split([len(SYMBOLS), 1, len(STATES)], 1)
        return symbols, head.mT, state.mean(-1, keepdim=True)

    @torch.no_grad()
    def step(self, configurations: Sequence[Configuration]) -> list[Configuration]:
        """The predicted next configurations."""
        batches = encode(configurations).split(256)
        rows = torch.cat([torch.cat([p.argmax(1) for p in self(each)], 1) for each in batches])
        return [
            Configuration("".join(SYMBOLS[s] for s in tape), head, STATES[state])
            for *tape, head, state in rows.tolist()
        ]


def encode(configurations: Sequence[Configuration]) -> Tensor:
    """A row for each: its symbols, its head and its state, as numbers."""
    return torch.tensor(
        [[*map(SYMBOLS.index, c.tape), c.head, STATES.index(c.state)] for c in configurations]
    )


@dataclass(frozen=True, slots=True)
class Split:
    """Distinct configurations. Training never looks at `test`."""

    training: list[Configuration]
    validation: list[Configuration]
    test: list[Configuration]


def split(machine: Machine, generator: torch.Generator) -> Split:
    """A tenth of each rule's configurations for validation, and a tenth for the test."""
    parts, reachable = Split([], [], []), machine.reachable(BITS)
    for rule in machine.rules:
        own = [each for each in reachable if each.read == rule]
        own = [own[at] for at in torch.randperm(len(own), generator=generator)]
        tenth = -(-len(own) // 10)
        parts.validation.extend(own[:tenth])
        parts.test.extend(own[tenth : 2 * tenth])
        parts.training.extend(own[2 * tenth :])
    return parts


def wrong(model: StepModel, machine: Machine, among: list[Configuration]) -> list[Configuration]:
    """The configurations at which any symbol, the head or the state is mispredicted."""
    pairs = zip(among, model.step(among), strict=True)
    return [now for now, predicted in pairs if predicted != machine.step(now)]


def learn(machine: Machine, epochs: int, seed: int) -> tuple[StepModel, Split, list[float]]:
    """Train until two epochs in a row get all training and validation steps right.

    Also gives the validation accuracy after each epoch. Each pair of a rule and a cell is drawn
    equally often.
    """
    generator = torch.Generator().manual_seed(seed)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = StepModel()
    parts = split(machine, generator)
    before, after = encode(parts.training), encode([*map(machine.step, parts.training)])
    counts = Counter((each.read, each.head) for each in parts.training)
    shares = torch.tensor([1 / counts[each.read, each.head] for each in parts.training])
    optimiser = torch.optim.AdamW(model.parameters(), lr=_RATE, weight_decay=0.1, fused=True)

    def loss(_: float) -> Tensor:
        batch = torch.multinomial(shares, _BATCH, replacement=True, generator=generator)
        pairs = zip(model(before[batch]), after[batch].split([CELLS, 1, 1], 1), strict=True)
        terms = [nn.functional.cross_entropy(*pair, reduction="sum") for pair in pairs]
        return torch.stack(terms).sum() / _BATCH

    accuracies: list[float] = []
    perfect = 0
    with one_thread():
        while perfect < 2 and len(accuracies) < epochs:
            fit(f"Epoch {len(accuracies) + 1}", optimiser, loss, _EPOCH // _BATCH, lambda: None)
            missed = wrong(model, machine, parts.validation)
            accuracies.append(1 - len(missed) / len(parts.validation))
            perfect = 0 if missed or wrong(model, machine, parts.training) else perfect + 1
    return model, parts, accuracies
