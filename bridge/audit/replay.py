"""Replays a project's modules through `leanchecker`, and remembers those that it accepted."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from bpverify.bridge.audit.build import Workspace
from bpverify.bridge.audit.graph import Graph, Module
from bpverify.bridge.audit.lean import UndecidedError, output_of, processors
from bpverify.core.files import cache_folder

_ALIAS = "BPVerifyReplay"
_PROBLEM = re.compile(rf"leanchecker found a problem in {_ALIAS}\.M(\d+)\n(.*)", re.DOTALL)
_REJECTION = re.compile(
    r"(?:while replaying declaration '(.+)':\n|(?:Invalid|No such) (?:constructor|recursor) )"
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
    """
    accepted = cache_folder("replayed")
    keys = _keys(workspace, graph)
    pending = [module for module in graph.own_modules if not (accepted / keys[module]).exists()]
    pending.sort(key=lambda module: module.files[-1].stat().st_size, reverse=True)
    count = processors()
    with ThreadPoolExecutor(count) as pool:
        found = pool.map(lambda n: _check(workspace, pending[n::count]), range(count))
        rejections = [rejection for batch in found for rejection in batch]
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


def _check(workspace: Workspace, modules: Sequence[Module]) -> list[Rejection]:
    """Replay exactly `modules`, one after the other.

    `leanchecker` takes a name to mean every compiled file below it, stale ones too. So it gets
    copies under a name of their own. With one thread it maps each import instead of copying it.
    """
    if not modules:
        return []
    with TemporaryDirectory() as scratch:
        copies = Path(scratch, _ALIAS)
        copies.mkdir()
        for index, module in enumerate(modules):
            for file in module.files:
                shutil.copyfile(
                    file, copies / f"M{index}{file.name.removeprefix(module.parts[-1])}"
                )
        # It adds Lean's own folder by itself, and walks each folder on the path.
        path = [
            scratch,
            *(str(each) for each in workspace.search_path if each != workspace.lean.library),
        ]
        outcome = workspace.lean.toolchain.run(
            "leanchecker",
            "--verbose",
            _ALIAS,
            cwd=Path(scratch),
            variables={
                "LEAN_PATH": os.pathsep.join(path),
                "LEAN_SYSROOT": str(workspace.lean.sysroot),
                "LEAN_NUM_THREADS": "1",
            },
        )
    reached = set(map(int, re.findall(rf"^replaying {_ALIAS}\.M(\d+)$", outcome.stdout, re.M)))
    if not outcome.returncode and len(reached) == len(modules):
        return []
    problem = _PROBLEM.search(outcome.stderr)
    rejection = problem and _REJECTION.search(problem[2])
    if not problem or not rejection or _OUT_OF_RESOURCES.search(problem[2]):
        names = ", ".join(module.name for module in modules)
        raise UndecidedError(f"leanchecker could not replay {names}: {output_of(outcome)}")
    message = problem[2][rejection.end() if rejection[1] else rejection.start() :].strip()
    rest = [module for index, module in enumerate(modules) if index not in reached]
    return [Rejection(modules[int(problem[1])], rejection[1], message), *_check(workspace, rest)]
