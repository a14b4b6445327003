"""Checksums of cached files, so that a damaged one is made again and never used."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bpverify.core.errors import InputError
from bpverify.core.files import write_atomically


@dataclass(frozen=True, slots=True)
class Seal:
    """A record of the files that match `patterns`, in the record's own folder."""

    record: Path
    patterns: tuple[str, ...]

    def write(self) -> None:
        """Vouch for the files as they now are. If that fails, they are only made again."""
        with suppress(InputError):
            write_atomically(self.record, self._checksums())

    def discard_if_broken(self) -> bool:
        """Delete all the files unless each is as it was sealed. Says whether they are gone."""
        with suppress(OSError):
            if self.record.read_bytes() == self._checksums():
                return False
        for file in self._files():
            file.unlink(missing_ok=True)
        return True

    def _files(self) -> Iterator[Path]:
        found = (file for each in self.patterns for file in self.record.parent.glob(each))
        return filter(Path.is_file, sorted(found))

    def _checksums(self) -> bytes:
        sums = {}
        for file in self._files():
            with suppress(FileNotFoundError):
                name = os.path.relpath(file, self.record.parent)
                sums[name] = hashlib.sha256(file.read_bytes()).hexdigest()
        return json.dumps(sums).encode()
