"""The training step of each checkpoint in a sweep."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bpverify.core.errors import InputError
from bpverify.models.files.checkpoints import recorded_step

_LABELLED = [
    re.compile(rf"(?<![a-z])(?:{words})s?[-_=. ]?(\d{{1,18}})(k?)(?![\da-z])", re.IGNORECASE)
    for words in ("step|iter|iteration", "checkpoint|ckpt|epoch")
]
_NUMBER = re.compile(r"(\d+)")
_NO_STEP = re.compile(r"(seed|run|fold|width|layers?|heads?|lr|\d\.)[-_= ]?$", re.IGNORECASE)


def training_steps(paths: Sequence[Path]) -> list[int] | None:
    """From the names, or else from the files. None unless each has a step of its own."""
    names = [*map(str, paths)]
    sources = [
        *([_labelled(pattern, name) for name in names] for pattern in _LABELLED),
        map(_recorded, paths),
        _only_difference(names),
    ]
    for source in sources:
        steps = []
        for step in source:
            if step is None:
                break
            steps.append(step)
        if len({*steps}) == len(paths):
            return steps
    return None


def _labelled(pattern: re.Pattern[str], name: str) -> int | None:
    found = pattern.findall(name)
    return int(found[-1][0]) * (1000 if found[-1][1] else 1) if found else None


def _recorded(path: Path) -> int | None:
    with suppress(InputError, OSError):
        return recorded_step(path)
    return None


def _only_difference(names: list[str]) -> list[int]:
    """The one number in which names such as adamw_1000.pt differ."""
    pieces = [_NUMBER.split(name) for name in names]
    if len({*map(len, pieces)}) != 1:
        return []
    differing = [k for k, column in enumerate(zip(*pieces, strict=True)) if len({*column}) > 1]
    if len(differing) != 1 or differing[0] % 2 == 0:
        return []
    (place,) = differing
    return [] if _NO_STEP.search("".join(pieces[0][:place])) else [int(p[place]) for p in pieces]
