"""The lean-dojo adapter: tactic steps, goals and premises in LeanDojo's format.

lean-dojo's entry points contact GitHub even for a local project, so only two parts are used: its
Lean traversal, here, and its reader of that traversal's output, in `dojo_worker`. This module never
imports it.
"""

import json
import os
import re
import shutil
import sys
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bpverify.bridge.audit.build import Workspace
from bpverify.bridge.audit.graph import Graph, Module
from bpverify.bridge.audit.lean import UndecidedError, output_of, processors
from bpverify.bridge.audit.source import read_source
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, write_atomically
from bpverify.core.processes import process_threads, run_process
from bpverify.core.progress import stage

VERSION = "4.20.0"

_EDITS = {
    # Lean's string types have changed since this version.
    r"\b(Substring|String\.Pos)\b": r"\1.Raw",
    r"defPath\.drop \d": r"(\g<0>).toString",
    # It guesses a premise's file from a fixed layout. `_source_path` has the real one.
    r"toString \$ ← Path\.findLean modName": '""',
}


def require_lean_dojo() -> Path:
    """The Lean half of the installed lean-dojo."""
    try:
        installed = distribution("lean-dojo")
    except PackageNotFoundError:
        installed = None
    if installed is None or installed.version != VERSION:
        raise InputError(
            f"--trace needs lean-dojo {VERSION}, which runs on Python 3.12 or older: "
            f"pip install lean-dojo=={VERSION}"
        )
    return Path(str(installed.locate_file("lean_dojo/data_extraction/ExtractData.lean")))


def export_trace(workspace: Workspace, graph: Graph, output: StrPath) -> int:
    """Write one JSON line for each of the audit's theorems, and return the number of steps."""
    extractor = require_lean_dojo().read_text(encoding="utf-8")
    for pattern, replacement in _EDITS.items():
        extractor = re.sub(pattern, replacement, extractor)
    paths = {module.name: _source_path(workspace, module) for module in graph.modules}
    modules = [module for module in graph.own_modules if module.source]
    with stage("Tracing with lean-dojo") as advance, process_threads(processors()) as pool:
        jobs = [pool.submit(_trace, workspace, graph, each, extractor, paths) for each in modules]
        records = []
        try:
            for done, job in enumerate(jobs, 1):
                records += job.result()
                advance(done / len(jobs), modules[done - 1].name)
        finally:
            pool.shutdown(cancel_futures=True)
    folder = workspace.project.folder
    origin = {"url": str(folder), "commit": _commit(folder)}
    lines = (json.dumps(origin | record, ensure_ascii=False) + "\n" for record in records)
    write_atomically(output, "".join(lines))
    return sum(len(record["traced_tactics"]) for record in records)


def _trace(
    workspace: Workspace, graph: Graph, module: Module, extractor: str, paths: dict[str, str]
) -> list[dict[str, Any]]:
    assert module.source
    project = workspace.project
    theorems = [(t.name, t.span) for t in graph.theorems if t.module is module and t.span]
    with TemporaryDirectory() as scratch:
        # lean-dojo refuses Windows line ends, and expects the source at the root.
        source = Path(scratch, "Module.lean")
        source.write_bytes(read_source(module.source).encode())
        request = {
            "searchPath": workspace.search_path,
            "source": source,
            "setup": project.setup_file(module.parts),
            "folder": project.folder,
        }
        extracted = workspace.lean.ask("Trace", request, imports={"ExtractData": extractor})
        for premise in extracted["premises"]:
            name = premise["modName"].replace("«", "").replace("»", "")
            premise["defPath"] = paths[name]
        job = {
            "extracted": extracted,
            "theorems": [(name, span.start, span.end, span.name) for name, span in theorems],
        }
        outcome = run_process(
            [sys.executable, "-P", Path(__file__).with_name("dojo_worker.py")],
            stdin=json.dumps(job),
            cwd=scratch,
            # With a token, even one from a .env file, importing lean-dojo calls GitHub.
            environment=os.environ | {"GITHUB_ACCESS_TOKEN": "", "CACHE_DIR": scratch},
        )
    if outcome.returncode:
        raise UndecidedError(f"lean-dojo could not trace {module.name}: {output_of(outcome)}")
    return [{"file_path": paths[module.name], **record} for record in json.loads(outcome.stdout)]


def _source_path(workspace: Workspace, module: Module) -> str:
    """A module's source file, named as LeanDojo names it: relative to the project."""
    if module.source:
        return workspace.project.relative(module.source)
    relative = "/".join(module.parts) + ".lean"
    if module.origin == "core":
        lake = "lake/" if module.parts[0] == "Lake" else ""
        return f".lake/packages/lean4/src/lean/{lake}{relative}"
    found = (folder / relative for folder in workspace.source_path)
    return next((workspace.project.relative(file) for file in found if file.is_file()), relative)


def _commit(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    outcome = run_process(command, cwd=folder)
    return outcome.stdout.strip() or None
