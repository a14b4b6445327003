"""Captures the graph that a module really runs, for every input, batch size and gradient mode.

A graph is a record of an eager run. It stands for all other runs because:

- Python saw no number that depends on an input, and used the batch size only to size tensors. So
  every batch of two or more runs the same steps (`watcher.py`).
- Those steps treat each row alone and alike (`rows.py`).
- Unwatched runs on one row, which take torch's fast paths, compute the same expression, and so do
  the runs under each gradient mode (`signature.py`).
- The runs drew no random number, and neither changed nor used any state.
"""

import random
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bpverify.core.deadline import Deadline
from bpverify.models.capture.axes import WHOLE, Axis
from bpverify.models.capture.graph import CaptureError, Graph, InconstantError, Value, leaves
from bpverify.models.capture.memory import Memory
from bpverify.models.capture.modes import GRADIENT_MODES
from bpverify.models.capture.recorder import Recorder
from bpverify.models.capture.rows import check_sizes, row_axes
from bpverify.models.capture.signature import Signer
from bpverify.models.capture.watcher import Watcher

Sampler = Callable[[int], Sequence[Tensor]]
"""Gives fresh arguments for a module, each with so many rows."""

_FEWEST_ROWS = 7
_TORCHS_OWN = frozenset(vars(nn.Module())) - {"training"}


@dataclass(frozen=True, kw_only=True)
class Captured:
    """One computation, as recorded on one row and on `rows` rows."""

    single: Graph
    batched: Graph
    rows: int
    axes: Mapping[Value, Axis]  # of the batch, in `batched`
    signature: str  # covers the steps and the weights


def record(
    module: Callable[..., Tensor], inputs: Sequence[Tensor], whole: Collection[str] = WHOLE
) -> Graph:
    """The graph of one run, with no claim about any other. `whole` operations are not opened."""
    return _Runs(module, whole).run(inputs, "no_grad")[0]


def capture(
    module: nn.Module,
    sample: Sampler,
    whole: Collection[str] = (),
    deadline: Deadline | None = None,
) -> Captured:
    """Raises CaptureError with the cause, or TimeoutError. `whole` adds to `axes.WHOLE`."""
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise CaptureError("it is TorchScript, whose branches cannot be watched")
    runs = _Runs(module, WHOLE | {*whole}, deadline)
    # A first call may fill caches, but not with anything that it learns from its input.
    given, (first, _) = _numbers(module), runs.run(sample(1), "no_grad", watched=True)
    if (before := _numbers(module)) != given and any(each.varies for each in first.reads):
        raise InconstantError("its first call sets the module's state from its input")
    everything, _ = runs.run(sample(1), "no_grad")
    sizes = {
        n for step in everything.steps for v in (*step.operands, *step.results) for n in v.shape
    }
    sizes |= {n for value in everything.inputs for n in value.shape}
    rows = next(
        k
        for k in count(_FEWEST_ROWS)
        if all(k % factor for factor in range(2, k)) and all(n % k for n in sizes - {0})
    )
    try:
        return _compare(runs, sample, rows, everything)
    finally:
        if _numbers(module) != before:
            raise InconstantError("its forward changes the module's own state")
        if all(runs.drew):  # another thread may draw some too, but not during every run
            raise InconstantError("it draws random numbers from Python or NumPy")


def _compare(runs: "_Runs", sample: Sampler, rows: int, first: Graph) -> Captured:
    signer, found = Signer(), None
    for mode in GRADIENT_MODES:
        single = _needed(runs.run(sample(1), mode)[0] if found else first)
        everything, watcher = runs.run(sample(rows), mode, watched=True)
        assert watcher is not None
        batched, objections, singles = _needed(everything), watcher.objections, [single]
        if watcher.singles_out_one:
            singles.append(_needed(runs.run(sample(1), mode, watched=True)[0]))
        if step := next((s for g in (batched, single) for s in g.steps if s.random), None):
            raise InconstantError(f"it draws random numbers, in {step.name}")
        if any(value.varies for graph in (batched, *singles) for value in graph.reads):
            objections.append(CaptureError("its steps depend on the numbers in its input"))
        try:
            check_sizes(everything, rows)
            axes = row_axes(batched.needed_for(*_roots(batched)), rows)
        except CaptureError as error:
            objections.append(error)
        if objections:
            raise max(objections, key=lambda each: isinstance(each, InconstantError))
        signature = signer.signature(batched, axes, rows)
        if any(signer.signature(each, {}, 1) != signature for each in singles):
            raise CaptureError(
                f"under {mode} it computes something else on one row, or on torch's fast path, "
                "than on a batch"
            )
        found = found or Captured(
            single=single, batched=batched, rows=rows, axes=axes, signature=signature
        )
        if signature != found.signature:
            raise CaptureError(f"it computes something else under {mode} than under no_grad")
    assert found is not None
    return found


def _needed(graph: Graph) -> Graph:
    return graph.needed_for(graph.output, *graph.reads)


def _roots(graph: Graph) -> list[Value]:
    """A read that varies is an objection already, and mixing on the way to it is no worse one."""
    return [graph.output, *(each for each in graph.reads if not each.varies)]


@dataclass
class _Runs:
    module: Callable[..., Tensor]
    whole: Collection[str]
    deadline: Deadline | None = None
    earlier: dict[int, Tensor] = field(default_factory=dict)
    drew: list[bool] = field(default_factory=list)

    def run(
        self, inputs: Sequence[Tensor], mode: str, *, watched: bool = False
    ) -> tuple[Graph, Watcher | None]:
        if self.deadline:
            self.deadline.check()
        with GRADIENT_MODES[mode](), _eagerly():
            own = [each.clone(memory_format=torch.contiguous_format) for each in inputs]
            recorder = Recorder(own, self.whole, Memory(self.earlier))
            watcher = Watcher(recorder, len(own[0])) if watched else None
            before = _generators()
            try:
                with ExitStack() as stack:
                    stack.enter_context(recorder)
                    if watcher:
                        stack.enter_context(watcher.watching())
                    output = self.module(*own)
            except Exception as error:  # the module's own code can fail in any way
                cause = str(error).strip().partition("\n")[0]
                failure = CaptureError(f"when recorded it raised {type(error).__name__}: {cause}")
                raise recorder.failure or failure from error
            finally:
                self.drew.append(_generators() != before)
            if not isinstance(output, Tensor):
                raise CaptureError("it does not return a tensor")
            return recorder.graph(output), watcher


@contextmanager
def _eagerly() -> Iterator[None]:
    """Below autograd, composite operations arrive whole. A compiled module runs its Python."""
    with ExitStack() as stack:
        stack.enter_context(torch._C._AutoDispatchBelowAutograd())
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _numbers(module: nn.Module) -> list[tuple[str, str, str]]:
    """The plain numbers that the module holds, such as a count of its calls."""
    return [
        (name, key, repr(numbers))
        for name, part in module.named_modules()
        for key, value in vars(part).items()
        if key not in _TORCHS_OWN and (numbers := [*leaves(value, (int, float))])
    ]


def _generators() -> Any:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]
