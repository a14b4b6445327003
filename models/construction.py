"""`construct`: the weights that Lean proves correct, for each task that has them."""

from bpverify.bridge.specification import Specification
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.models.gather_update import construction as gather_update
from bpverify.models.gather_update.layer import TASK as GATHER_UPDATE
from bpverify.models.message_passing.construction import ConstructedStack, construct_stack
from bpverify.models.message_passing.module import TASK as MESSAGE_PASSING


def construct(
    tokens: int | None = None,
    output: StrPath | None = None,
    *,
    task: str = GATHER_UPDATE,
    variables: int | None = None,
    sharpness: float | None = None,
    specification: Specification | None = None,
) -> gather_update.Constructed | ConstructedStack:
    """Build a proven model, and write it to `output`.

    `gather-update` is a layer for that many `tokens` (default 8). `message-passing` is a block for
    networks of up to that many `variables` (default 1,000). `sharpness` scales the scores.
    """
    if task == GATHER_UPDATE:
        if variables is not None:
            raise InputError(f"task {task} is sized by tokens; variables are for {MESSAGE_PASSING}")
        size = 8 if tokens is None else tokens
        return gather_update.construct(
            size, output, sharpness=sharpness, specification=specification
        )
    if task == MESSAGE_PASSING:
        if tokens is not None:
            raise InputError(f"task {task} is sized by variables; tokens are for {GATHER_UPDATE}")
        size = 1000 if variables is None else variables
        return construct_stack(size, output, sharpness=sharpness, specification=specification)
    raise InputError(f"{task!r} has no construction; choose {GATHER_UPDATE} or {MESSAGE_PASSING}")
