"""One training of one cell on one task."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from torch import Generator, Tensor
from torch.nn import functional

from bpverify.core.resumable import fingerprint
from bpverify.models.files.checkpoints import write_checkpoint
from bpverify.models.phase.datasets import fft_digits, read_signals
from bpverify.models.phase.tasks import GENERATED, Examples, SequenceTask
from bpverify.models.phase.transformer import PhaseClassifier
from bpverify.models.training.loop import fit, one_cycle

TASKS = {**GENERATED, "fft-digits": fft_digits}
"""Each built-in task, as a function of its size."""

_HELD_OUT = 512
_TOKENS_AT_ONCE = 2**14


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """All that a training depends on. `task` is a name in `TASKS`, or the path of an .npz file."""

    task: str
    size: int = 0
    cell: str = "pct"
    width: int
    heads: int
    depth: int
    expansion: int
    steps: int
    batch: int
    rate: float = 0.0
    seed: int = 0

    @property
    def title(self) -> str:
        """The task and its size."""
        return f"{self.task} {self.size}" if self.task in TASKS else Path(self.task).name

    @property
    def file_name(self) -> str:
        """The name of its checkpoint."""
        task = f"{self.task}{self.size}" if self.task in TASKS else Path(self.task).stem
        options = f"depth{self.depth}_batch{self.batch}_rate{self.rate:g}_seed{self.seed}"
        return f"{task}_{self.cell}_{options}.safetensors"


@dataclass(frozen=True, slots=True)
class Score:
    """Accuracies. `chance` is that of the best constant answer on the test examples."""

    validation: float
    validation_loss: float
    test: float
    chance: float
    parameters: int


def load_task(run: Run) -> SequenceTask:
    """The task of a run."""
    stored = run.task not in TASKS and Path(run.task).is_file()
    return _load_task(run.task, run.size, Path(run.task).stat().st_mtime_ns if stored else 0)


@lru_cache(maxsize=2)
def _load_task(name: str, size: int, changed: int) -> SequenceTask:
    return TASKS[name](size) if name in TASKS else read_signals(name)


def build_model(run: Run) -> PhaseClassifier:
    """The model at the start of a run, into which its checkpoint loads."""
    task = load_task(run)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.seed)
        return PhaseClassifier(
            run.cell,
            classes=task.classes,
            tokens=task.tokens,
            symbols=task.symbols,
            channels=task.channels,
            reads=task.reads,
            width=run.width,
            heads=run.heads,
            depth=run.depth,
            expansion=run.expansion,
        )


def train(run: Run, device: torch.device | str = "cpu", folder: Path | None = None) -> Score:
    """AdamW with warm-up, cosine decay and clipping. The checkpoint goes into `folder`."""
    task, model = load_task(run), build_model(run).to(device)
    weights, generator = [*model.parameters()], Generator().manual_seed(run.seed)
    optimiser = torch.optim.AdamW(weights, run.rate, betas=(0.9, 0.98), fused=True)

    def clip(*_: object) -> None:
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)

    def loss(_: float) -> Tensor:
        sequences, labels = task.draw(run.batch, generator)
        return _loss(model(sequences.to(device)), labels.to(device))

    optimiser.register_step_pre_hook(clip)
    fit(f"Training {run.cell}", optimiser, loss, run.steps, one_cycle(optimiser, run.steps))
    if folder:
        write_checkpoint(model, folder / run.file_name)
    validation, test = (held_out(task, part) for part in ("validation", "test"))
    return Score(
        *measure(model, validation),
        measure(model, test)[0],
        _chance(test[1]),
        sum(each.numel() for each in weights),
    )


def held_out(task: SequenceTask, part: str) -> Examples:
    """The validation or the test examples, which are the same for every cell and seed."""
    seed = int(fingerprint(part)[:15], 16)
    return task.held_out.get(part) or task.draw(_HELD_OUT, Generator().manual_seed(seed))


@torch.no_grad()
def measure(model: PhaseClassifier, examples: Examples) -> tuple[float, float]:
    """The share of answers that are right, and the loss. An answer that is NaN is wrong."""
    sequences, labels = examples
    batches = sequences.split(max(_TOKENS_AT_ONCE // sequences.shape[1], 1))
    logits = torch.cat([model(each.to(model.question.device)).cpu() for each in batches])
    right = ((logits > 0) if labels.ndim == 3 else logits.argmax(-1)) == labels
    right &= logits.isfinite() if labels.ndim == 3 else logits.isfinite().all(-1)
    loss = float(_loss(logits, labels))
    return float(right.double().mean()), loss if math.isfinite(loss) else math.inf


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    if labels.ndim == 3:
        return functional.binary_cross_entropy_with_logits(logits, labels)
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def _chance(labels: Tensor) -> float:
    return float((labels == labels.mode(0).values).double().mean())
