"""The one reader of `specification.json`. It imports no SymPy, so that any command can use it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath

SHIPPED = Path(__file__).with_name("specification.json")


@contextmanager
def exported(path: StrPath = SHIPPED) -> Iterator[Any]:
    """What Lean exported, as plain data. A part that the block finds malformed is an InputError."""
    try:
        yield json.loads(Path(path).read_bytes())
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a bpverify specification: {error!r}") from error
