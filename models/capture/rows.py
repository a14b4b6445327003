"""Proves from a graph that each row of a batch is computed alone, and as every other row is.

The graph was recorded on a prime number of rows that divides no other size, so the batch's axis
shows in each shape. Every step must carry that axis through element by element. No part of that
argument uses the number itself, so it holds for any batch that runs the same steps.
"""

from dataclasses import dataclass, field

from bpverify.models.capture.axes import PRODUCTS, REDUCTIONS, SCANS, Axis, Wiring, indexed, wiring
from bpverify.models.capture.graph import (
    ATTENTION,
    RESHAPE,
    SELECT,
    SLICE,
    CaptureError,
    Graph,
    InconstantError,
    Step,
    Value,
)

_MAKE_ROWS = ("aten.full", "aten.expand", "aten.repeat", "aten.arange")
_SAME_OF_EQUALS = ("aten.all", "aten.any", "aten.amax", "aten.amin", "aten.max", "aten.min")
_COMBINE = REDUCTIONS | SCANS | PRODUCTS | {ATTENTION}
_COMBINE |= {f"aten.{name}" for name in ("layer_norm", "rms_norm", "batch_norm", "roll", "sort")}


def row_axes(graph: Graph, rows: int) -> dict[Value, Axis]:
    """The batch's axis in each value that has one. Raises CaptureError if rows may interact."""
    proof = _Proof(rows, dict.fromkeys(graph.inputs, Axis(0)))
    for step in graph.steps:
        proof.follow(step)
    if proof.axes.get(graph.output) != Axis(0) or graph.output in proof.row_numbers:
        raise CaptureError("its output does not have a row for each input")
    if any(each in proof.axes for each in graph.reads):
        raise CaptureError("it reads a tensor that grows with the batch")
    return proof.axes


def check_sizes(graph: Graph, rows: int) -> None:
    """No step may give a size, or a number of results, that tells how many rows there are.

    That goes for steps that the output does not need, too: `len(x.split(64))` has only those.
    """

    def counts_rows(shape: tuple[int, ...]) -> bool:
        return any(size and size % rows == 0 for size in shape)

    for step in graph.steps:
        if not any(counts_rows(each.shape) for each in step.operands):
            continue
        picks = step.operation in (SLICE, SELECT)
        sized = [each.shape for each in step.results if each.shape not in ((), (0,)) or picks]
        loses = step.name not in _COMBINE and not all(map(counts_rows, sized))
        if loses or (picks and counts_rows((step.operands[0].shape[step.args[1]],))):
            raise CaptureError(f"{step.name} is not known to keep the rows of a batch apart")


@dataclass
class _Proof:
    rows: int
    axes: dict[Value, Axis]
    row_numbers: set[Value] = field(default_factory=set)  # as in x[arange(len(x)), index]

    def follow(self, step: Step) -> None:
        unproved = CaptureError(f"{step.name} is not known to keep the rows of a batch apart")
        if any(self._batch_dims(each) and each not in self.axes for each in step.operands):
            raise unproved
        batched = [each for each in step.operands if each in self.axes]
        if not batched:
            found = [self._new_axis(step, each) for each in step.results]
        elif step.operation == RESHAPE:
            (x,), (y,) = step.operands, step.results
            found = [self.axes[x].reshaped(self.rows, x.shape, y.shape)]
            self.row_numbers.update([y] if x in self.row_numbers else [])
        elif wired := self._wiring(step):
            found = self._carried(step, wired)
        else:
            raise unproved
        for result, axis in zip(step.results, found, strict=True):
            dims = self._batch_dims(result)
            of_equals = step.name in _SAME_OF_EQUALS and not result.varies and len(found) == 1
            if axis and dims == [axis.dim]:
                self.axes[result] = axis
            elif dims or (batched and result.shape != (0,) and not of_equals):
                if step.name in _COMBINE and result.varies:
                    raise InconstantError(f"{step.name} mixes the rows of a batch")
                raise unproved

    def _batch_dims(self, value: Value) -> list[int]:
        """A size that holds the number of rows twice is listed twice."""
        powers = (self.rows, self.rows**2)
        return [dim for dim, n in enumerate(value.shape) for k in powers if n and n % k == 0]

    def _new_axis(self, step: Step, result: Value) -> Axis | None:
        if step.name not in _MAKE_ROWS or not (dims := self._batch_dims(result)):
            return None
        if step.name == "aten.arange":
            if step.args not in ((self.rows,), (0, self.rows), (0, self.rows, 1)):
                return None
            self.row_numbers.add(result)
        return Axis(dims[0], result.shape[dims[0]] // self.rows)

    def _wiring(self, step: Step) -> Wiring | None:
        """Row numbers may only pick, for each row, that same row."""
        wired = wiring(step)
        numbers = [each for each in step.operands if each in self.row_numbers]
        if not numbers or wired is None:
            return wired
        x, (numbering, *others) = step.operands[0], numbers
        axis = self.axes.get(x)
        if step.name != "aten.index" or others or axis is None or x.shape[axis.dim] != self.rows:
            return None
        own, indices, _ = indexed(step)
        if [*step.args[1][axis.dim :], None][0] is not numbering or any(
            each.dtype.itemsize == 1 for each in step.operands[1:]
        ):
            return None
        label = indices[step.operands.index(numbering) - 1][self.axes[numbering].dim]
        return Wiring([(*own[: axis.dim], label, *own[axis.dim + 1 :]), *indices], wired.results)

    def _carried(self, step: Step, wired: Wiring) -> list[Axis | None]:
        """All operands with rows must have them at one label, along which the others broadcast."""
        pairs = [*zip(step.operands, wired.operands, strict=True)]
        places = {
            (labels[axis.dim], axis.inner, each.shape[axis.dim])
            for each, labels in pairs
            if (axis := self.axes.get(each))
        }
        (label, inner, _), *others = places
        if others or any(
            each not in self.axes and label in labels and each.shape[labels.index(label)] != 1
            for each, labels in pairs
        ):
            return [None] * len(step.results)
        return [Axis(each.index(label), inner) if label in each else None for each in wired.results]
