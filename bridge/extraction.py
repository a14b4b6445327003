"""Extracts the specification from the Lean library, and tells whether the shipped one is stale.

`python -m bpverify.bridge.extraction` rewrites the shipped file. With `--check` it only compares.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bpverify.bridge.exported import SHIPPED, exported
from bpverify.bridge.library import build, sources_hash
from bpverify.bridge.toolchain import PROJECT
from bpverify.core.errors import InputError, ToolchainError
from bpverify.core.files import write_atomically

_EXPORT = "import BPVerify\nopen BPVerify\n#eval Specification.print\n"
_LINE_WIDTH = 100


def extract(project: Path = PROJECT) -> dict[str, Any]:
    """Build the library, and have Lean evaluate its constructions, formulas and invariants."""
    digest = sources_hash(project)
    outcome = build("BPVerify", project=project).lean("--stdin", stdin=_EXPORT)
    if outcome.returncode:
        raise ToolchainError(f"the Lean export failed:\n{outcome.stdout}{outcome.stderr}")
    if sources_hash(project) != digest:
        raise ToolchainError("the Lean sources changed during the export; run it again")
    return {"sources_sha256": digest, **json.loads(outcome.stdout)}


def write_specification(path: Path = SHIPPED, project: Path = PROJECT) -> None:
    """Replace `path` with a fresh extraction."""
    write_atomically(path, _layout(extract(project)) + "\n")


def is_stale(path: Path = SHIPPED, project: Path = PROJECT) -> bool:
    """Whether `path` is unreadable, or was extracted from other sources. This needs no Lean."""
    try:
        with exported(path) as data:
            recorded: str = data["sources_sha256"]
    except InputError:
        return True
    return recorded != sources_hash(project)


def _shipped() -> Any:
    with exported(SHIPPED) as data:
        return data


def _layout(value: object, indent: str = "") -> str:
    """JSON with short parts kept on one line, so that a change in Lean gives a small diff."""
    flat = json.dumps(value, ensure_ascii=False)
    if len(indent) + len(flat) <= _LINE_WIDTH or not isinstance(value, dict | list):
        return flat
    inner = indent + "  "
    if isinstance(value, dict):
        parts = [f"{json.dumps(key)}: {_layout(each, inner)}" for key, each in value.items()]
    else:
        parts = [_layout(each, inner) for each in value]
    body = ",\n".join(inner + part for part in parts)
    return f"{flat[0]}\n{body}\n{indent}{flat[-1]}"


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 if the shipped file is now current, 1 if it is stale, 2 if Lean failed."""
    parser = argparse.ArgumentParser(prog="python -m bpverify.bridge.extraction")
    parser.add_argument("--check", action="store_true", help="compare, and write nothing")
    check = parser.parse_args(arguments).check
    try:
        if not check:
            write_specification()
        elif is_stale() or _shipped() != extract():
            print(f"{SHIPPED.name} is stale: run `{parser.prog}`", file=sys.stderr)
            return 1
    except ToolchainError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
