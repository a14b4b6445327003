"""The one training loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import OneCycleLR

from bpverify.core.progress import stage

_REPORT_EVERY = 50


def fit(
    title: str,
    optimiser: Optimizer,
    loss: Callable[[float], Tensor],
    steps: int,
    after_step: Callable[[], None] = lambda: None,
) -> None:
    """Take `steps` steps, each on a fresh `loss(share done)`. `after_step` moves the schedule."""
    with stage(title) as advance, torch.enable_grad():
        for step in range(steps):
            optimiser.zero_grad()
            value = loss(step / steps)
            value.backward()
            optimiser.step()
            after_step()
            if step % _REPORT_EVERY == 0:
                advance(step / steps, f"loss {value.item():.1e}")


def one_cycle(optimiser: Optimizer, steps: int) -> Callable[[], None]:
    """A schedule that warms up to the optimiser's learning rate, then anneals it to nothing."""
    peaks = [group["lr"] for group in optimiser.param_groups]
    return OneCycleLR(optimiser, peaks, total_steps=steps, cycle_momentum=False).step


@contextmanager
def one_thread() -> Iterator[None]:
    """Small models gain nothing from threads, and with one a seed repeats on any core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
