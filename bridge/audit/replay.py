"""Replays a project's modules through `leanchecker`, and remembers those that it accepted."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bpverify.bridge.audit.build import Workspace
from bpverify.bridge.audit.graph import Graph, Module
from bpverify.bridge.audit.lean import UndecidedError, output_of, processors
from bpverify.core.files import cache_folder
from bpverify.core.processes import process_threads

_ALIAS = "BPVerifyReplay"
_REJECTION = re.compile(
    r"while replaying declaration '(.+)':\n|(?=(?:Invalid|No such) (?:constructor|recursor) )"
)
_OUT_OF_RESOURCES = re.compile(r"\(kernel\) (deep recursion|excessive memory|determin|interrupt)")


@dataclass(frozen=True, slots=True)
class Rejection:
    """The kernel does not accept a module."""

    module: Module
    declaration: str | None
    message: str


def replay(workspace: Workspace, graph: Graph) -> tuple[list[Rejection], int]:
    """What the kernel rejects, and how many modules were sent to it on this run.

    A module is skipped only if the same bytes were accepted before, over the same imports and by
    the same Lean. That record is in the user's cache, where a project cannot commit one.

    Modules go in groups, for speed. A group that fails is replayed again module by module.
    """
    accepted = cache_folder("replayed")
    keys = _keys(workspace, graph)
    pending = [module for module in graph.own_modules if not (accepted / keys[module]).exists()]
    groups = _groups(graph, pending)
    bundled = [group for group in groups if len(group) > 1]
    with TemporaryDirectory() as scratch, process_threads(processors()) as pool:
        bundles = _bundle(workspace, bundled, Path(scratch))
        outcomes = pool.map(partial(_leanchecker, workspace), ([file] for file in bundles))
        alone = [group[0] for group in groups if len(group) == 1]
        found = pool.map(partial(_check, workspace), alone)
        failed = [
            module
            for group, outcome in zip(bundled, outcomes, strict=True)
            if outcome.returncode
            for module in group
        ]
        rejections = list(filter(None, [*found, *pool.map(partial(_check, workspace), failed)]))
    if _keys(workspace, graph) != keys:
        raise UndecidedError("another build changed the compiled modules during the audit")
    for module in set(pending) - {rejection.module for rejection in rejections}:
        (accepted / keys[module]).touch()
    return rejections, len(pending)


def _keys(workspace: Workspace, graph: Graph) -> dict[Module, str]:
    keys: dict[Module, str] = {}
    for module in graph.modules:
        facts: list[object] = [workspace.lean.version, workspace.lean.commit, module.parts]
        facts += [keys[imported] for imported in module.imports]
        for file in module.files:
            if module.origin == "project":
                facts.append(hashlib.sha256(file.read_bytes()).hexdigest())
            elif module.origin == "dependency":
                # Mathlib is too large to hash on each run. No edit can keep a file's ctime.
                status = file.stat()
                facts.append((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        keys[module] = hashlib.sha256(repr(facts).encode()).hexdigest()
    return keys


def _groups(graph: Graph, pending: Sequence[Module]) -> list[list[Module]]:
    """Split modules, in import order, into about one group of equal size for each processor.

    Where a name has rival declarations, a group must hide none and swap none for another. So its
    modules all see the same rivals, and at most one of them can declare such a name.
    """
    contested = {module for each in graph.constants for module in each.rivals}
    sees: dict[Module, frozenset[Module]] = {}
    for module in graph.modules:
        sees[module] = frozenset(contested & {module}).union(*map(sees.__getitem__, module.imports))
    sizes = [module.files[-1].stat().st_size for module in pending]
    share, done = sum(sizes) / processors(), 0
    groups: dict[object, list[Module]] = {}
    for module, size in zip(pending, sizes, strict=True):
        groups.setdefault(((done + size / 2) // share, sees[module]), []).append(module)
        done += size
    return list(groups.values())


def _bundle(workspace: Workspace, groups: Sequence[Sequence[Module]], folder: Path) -> list[Path]:
    """Write each group as one compiled module, which imports what its members import."""
    outputs = [folder / f"{index}.olean" for index in range(len(groups))]
    request = [
        {
            "output": output,
            "imports": sorted({i.parts for m in group for i in m.imports if i not in group}),
            "modules": [module.files for module in group],
        }
        for group, output in zip(groups, outputs, strict=True)
    ]
    if request:
        workspace.lean.ask("Bundles", request)
    return outputs


def _check(workspace: Workspace, module: Module) -> Rejection | None:
    outcome = _leanchecker(workspace, module.files)
    if not outcome.returncode:
        return None
    rejection = _REJECTION.search(outcome.stderr)
    if not rejection or _OUT_OF_RESOURCES.search(outcome.stderr):
        raise UndecidedError(f"leanchecker could not replay {module.name}: {output_of(outcome)}")
    return Rejection(module, rejection[1], outcome.stderr[rejection.end() :].strip())


def _leanchecker(workspace: Workspace, parts: Sequence[Path]) -> subprocess.CompletedProcess[str]:
    """Replay one compiled module and no other.

    `leanchecker` takes a name to mean every compiled file below it, stale ones too. So it is given
    a copy, under a name that has nothing below it.
    """
    with TemporaryDirectory() as scratch:
        for part, suffix in zip(parts, ("olean", "olean.server", "olean.private"), strict=False):
            shutil.copyfile(part, Path(scratch, f"{_ALIAS}.{suffix}"))
        # It adds Lean's own folder by itself, and walks each folder on the path.
        path = [each for each in workspace.search_path if each != workspace.lean.library]
        return workspace.lean.toolchain.run(
            "leanchecker",
            _ALIAS,
            cwd=Path(scratch),
            variables={
                "LEAN_PATH": os.pathsep.join([scratch, *map(str, path)]),
                "LEAN_SYSROOT": str(workspace.lean.sysroot),
            },
        )
