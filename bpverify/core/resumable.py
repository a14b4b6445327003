"""The one resumable `map`: finished items go to a journal, so an interrupted run skips them."""

import hashlib
import os
import pickle
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from bpverify.core.errors import InputError
from bpverify.core.files import cache_folder

Item = TypeVar("Item")
Value = TypeVar("Value")

_WRITE_EVERY = 1.0  # seconds
_DAMAGE = (sqlite3.Error, UnicodeError, MemoryError)
"""What sqlite3 raises on a damaged file, whose schema or lengths can hold anything."""


def fingerprint(*parts: object) -> str:
    """A hash of bytes, and of the `repr` of anything else."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part if type(part) is bytes else repr(part).encode()).digest())
    return digest.hexdigest()


def file_fingerprint(path: str | os.PathLike[str]) -> str:
    """A hash of a file's path and its content."""
    with Path(path).open("rb") as stream:
        return fingerprint(path, hashlib.file_digest(stream, "sha256").digest())


@cache
def _own_code() -> str:
    """Work that other code did is never resumed."""
    walk = os.walk(Path(__file__).parents[1], followlinks=True)
    files = [Path(folder, name) for folder, _, names in walk for name in names]
    return fingerprint(*(f.read_bytes() for f in sorted(files) if f.suffix in (".py", ".json")))


@dataclass
class Journal:
    """A run's finished items. If its file cannot be used, the run goes on without it.

    Each item is stored with a checksum. A damaged one is done again, and a damaged file replaced.
    """

    path: Path | None
    keep: bool = False  # set by a run that ends with work left, such as one out of time
    _earlier: dict[str, bytes] = field(default_factory=dict)
    _unwritten: dict[str, bytes] = field(default_factory=dict)
    _written_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if self.path and self.path.exists():
            self._earlier, whole = _read(self.path)
            if not whole:
                _replace(self.path, self._earlier)

    def map(
        self,
        function: Callable[[Item], Value],
        items: Sequence[Item],
        key: Callable[[Item], str | None],
        executor: Executor | None = None,
        final: Callable[[Value], bool] = lambda value: True,
        on_progress: Callable[[int], None] = lambda count: None,
    ) -> list[Value]:
        """`function` of each item, in order.

        A key must cover all that the value depends on, beside the run's own name. An item with no
        key, or whose value is not `final`, is done again by the next run.
        """
        keys = [key(item) for item in items]
        values: dict[int, Any] = {
            place: pickle.loads(self._earlier[each])
            for place, each in enumerate(keys)
            if each is not None and each in self._earlier
        }
        left = {place: item for place, item in enumerate(items) if place not in values}
        for place, value in _as_finished(function, left, executor):
            values[place] = value
            if self.path and (name := keys[place]) is not None and final(value):
                self._unwritten[name] = pickle.dumps(value)
            if time.monotonic() > self._written_at + _WRITE_EVERY:
                self.write()
            on_progress(len(values))
        return [values[place] for place in range(len(items))]

    def write(self) -> None:
        """Put what is finished on disk."""
        if self.path and self._unwritten:
            try:
                _append(self.path, self._unwritten)
            except _DAMAGE as error:
                if _is_damage(error):
                    _replace(self.path, _read(self.path)[0] | self._unwritten)
        self._unwritten, self._written_at = {}, time.monotonic()


def _checksum(key: str, value: bytes) -> bytes:
    return fingerprint(key, value).encode()


def _read(path: Path) -> tuple[dict[str, bytes], bool]:
    """The intact items, and whether nothing was damaged."""
    items, whole = {}, True
    try:
        with closing(sqlite3.connect(path)) as database:
            database.text_factory = bytes  # a damaged key need not be UTF-8
            for key, value, checksum in database.execute("SELECT key, value, checksum FROM done"):
                name = key.decode(errors="replace") if isinstance(key, bytes) else ""
                if isinstance(value, bytes) and checksum == _checksum(name, value):
                    items[name] = value
                else:
                    whole = False
            whole &= database.execute("PRAGMA integrity_check").fetchall() == [(b"ok",)]
    except _DAMAGE as error:
        return items, not _is_damage(error)
    return items, whole


def _is_damage(error: Exception) -> bool:
    """Another run that holds the file, or a full disk, is no reason to replace it."""
    return getattr(error, "sqlite_errorcode", 0) not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL)


def _replace(path: Path, items: dict[str, bytes]) -> None:
    with suppress(*_DAMAGE, OSError):
        path.unlink()
        _append(path, items)


def _append(path: Path, items: dict[str, bytes]) -> None:
    rows = ((key, value, _checksum(key, value)) for key, value in items.items())
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS done (key PRIMARY KEY, value, checksum)")
        database.executemany("REPLACE INTO done VALUES (?, ?, ?)", rows)


def _as_finished(
    function: Callable[[Item], Value], items: dict[int, Item], executor: Executor | None
) -> Iterator[tuple[int, Value]]:
    if executor is None:
        yield from ((place, function(item)) for place, item in items.items())
        return
    futures = {executor.submit(function, item): place for place, item in items.items()}
    try:
        yield from ((futures[each], each.result()) for each in as_completed(futures))
    finally:
        for each in futures:
            each.cancel()


@contextmanager
def resumable(name: str | None) -> Iterator[Journal]:
    """The journal of the run called `name`, which is deleted once the run is complete."""
    path = None
    with suppress(InputError):
        path = name and cache_folder("runs") / f"{fingerprint(name, _own_code())}.sqlite"
    journal = Journal(path or None)
    try:
        yield journal
    except BaseException:
        journal.keep = True
        raise
    finally:
        if journal.keep:
            journal.write()
        elif journal.path:
            with suppress(OSError):
                journal.path.unlink()
