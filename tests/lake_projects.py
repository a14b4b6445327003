"""Small Lake projects for the tests of the proof audit."""

from pathlib import Path
from textwrap import dedent

from bpverify.bridge.toolchain import pinned_version

LAKEFILE = 'name = "demo"\ndefaultTargets = ["Demo"]\n[[lean_lib]]\nname = "Demo"\n'
SOUND = "theorem sound : 1 + 1 = 2 := rfl\n"


def write_files(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(dedent(text).removeprefix("\n").encode())
    return folder


def write_project(folder: Path, files: dict[str, str]) -> Path:
    """A project with the pinned toolchain and, unless `files` say otherwise, one library `Demo`."""
    defaults = {"lean-toolchain": f"leanprover/lean4:v{pinned_version()}\n"}
    if "lakefile.lean" not in files:
        defaults["lakefile.toml"] = LAKEFILE
    return write_files(folder, defaults | files)


def found(result) -> set[tuple[str, str]]:
    """The kind and name of each fault."""
    return {(fault.kind, fault.name) for fault in result.faults}
