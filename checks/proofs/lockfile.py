"""The lock file's format: TOML with one table for each theorem, definition and metaprogram."""

import hashlib
import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import tomli_w

from bpverify.core.errors import InputError
from bpverify.core.files import write_atomically

LOCK_NAME = "proofs.lock"
VERSION = 2

_SECTIONS = {1: ("theorems", "definitions"), 2: ("theorems", "definitions", "metaprograms")}

_HEADER = """\
# The statements that this project proves, and the definitions under them.
# Written by `bpverify proofs --lock`. Review a change here as a change in what is claimed.
# A digest covers the elaborated term: if it changes and the text does not, the same words have
# come to mean something else. A metaprogram's digest covers its source, and pinning it says that
# you trust the terms that it hands to Lean's kernel.

"""


def digest(*parts: object) -> str:
    """The SHA-256 of some JSON values."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Pin:
    """Text for a reviewer, and a digest that binds it to a meaning."""

    text: str
    digest: str

    @classmethod
    def of(cls, text: str, meaning: str) -> Self:
        """Bind `text` to `meaning`. Spacing does not count, so editors can change line ends."""
        return cls(text, digest(text.split(), meaning))

    def holds(self, meaning: str) -> bool:
        """Whether this text was pinned with this meaning. Editing either breaks the pin."""
        return self == self.of(self.text, meaning)


@dataclass(frozen=True, slots=True, kw_only=True)
class Lock:
    """The pins of a project, and the version of Lean whose own definitions they assume."""

    lean: str
    theorems: dict[str, Pin]
    definitions: dict[str, Pin]
    metaprograms: dict[str, Pin] = field(default_factory=dict)
    targets: tuple[str, ...] = ()  # those that were audited, unless all were


def write_lock(path: Path, lock: Lock) -> None:
    """Write the pins sorted by name, so that a diff shows only what changed."""
    tables = {
        section: {
            name: {"text": pins[name].text, "digest": pins[name].digest} for name in sorted(pins)
        }
        for section, pins in ((each, getattr(lock, each)) for each in _SECTIONS[VERSION])
    }
    scope = {"targets": sorted(lock.targets)} if lock.targets else {}
    document = {"version": VERSION, "lean": lock.lean, **scope, **tables}
    write_atomically(path, _HEADER + tomli_w.dumps(document, multiline_strings=True))


def read_lock(path: Path) -> Lock:
    """Read a lock file, and refuse one that is damaged or of another format version."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise _damaged(path, str(error)) from error
    version = document.get("version")
    if type(version) is not int:
        raise _damaged(path, "it has no format version")
    if version not in _SECTIONS:
        raise InputError(
            f"{path} has format version {version}; this bpverify reads up to {VERSION}"
        )
    sections, targets = _SECTIONS[version], document.pop("targets", [])
    if not isinstance(targets, list) or not all(isinstance(each, str) for each in targets):
        raise _damaged(path, "targets must be a list of names")
    if set(document) != {"version", "lean", *sections}:
        raise _damaged(path, f"it must hold version, lean, {', '.join(sections)}, and no more")
    if not isinstance(document["lean"], str):
        raise _damaged(path, "lean must be a string")
    pins = {each: _pins(path, document, each) for each in sections}
    return Lock(lean=document["lean"], targets=tuple(targets), **pins)


def _pins(path: Path, document: dict[str, Any], section: str) -> dict[str, Pin]:
    if not isinstance(document[section], dict):
        raise _damaged(path, f"{section} must be a table")
    pins = {}
    for name, entry in document[section].items():
        match entry:
            case {"text": str(text), "digest": str(recorded), **rest} if not rest:
                pins[name] = Pin(text, recorded)
            case _:
                raise _damaged(path, f"{section}.{name} must hold a text and a digest, and no more")
    return pins


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not a lock file: {cause}. Restore it, or run with --lock")
