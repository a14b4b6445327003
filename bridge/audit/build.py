"""Builds the targets of a Lake project, so that each compiled module is that of its source."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bpverify.bridge.audit.lean import Lean, UndecidedError, output_of
from bpverify.bridge.audit.project import Project
from bpverify.bridge.audit.source import includes_files, read_source
from bpverify.bridge.lake import build_intact
from bpverify.bridge.toolchain import Toolchain

_MESSAGE = re.compile(
    r"^(error|warning): (?:([^\n]+?):(\d+):\d+: )?(.*?)"
    r"(?=^(?:error: |warning: |info: |trace: |[✖⚠✔ℹ] |Some required |Build completed)|\Z)",
    re.MULTILINE | re.DOTALL,
)
_CONSEQUENCES = ("build failed", "Lean exited with code 1")
_MACHINE_FAILED = re.compile(
    r"\ALean exited with code|external command 'git' exited|no space left on device|disk quota",
    re.I,
)


@dataclass(frozen=True, slots=True)
class Message:
    """An error or a warning from Lake or Lean."""

    is_error: bool
    file: str | None
    line: int | None
    text: str


class BuildError(Exception):
    """The project's configuration or one of its targets does not build."""

    def __init__(self, errors: list[Message]) -> None:
        super().__init__(errors[0].text)
        self.errors = errors


@dataclass(frozen=True, slots=True, kw_only=True)
class Workspace:
    """A project that Lake has loaded, with its dependencies in place."""

    project: Project
    lean: Lean
    search_path: tuple[Path, ...]  # of compiled modules, ending in Lean's own
    source_path: tuple[Path, ...]


def load_workspace(folder: Path, toolchain: Toolchain, version: str) -> Workspace:
    """Ask Lake what the project consists of and where its modules are found."""
    too_old = UndecidedError(
        f"Lean {version} has no leanchecker, so its build cannot be replayed. "
        "Lean has it from version 4.28"
    )
    # An older Lake would refuse the options below, and that would look like a build error.
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (4, 28):
        raise too_old
    lines = _judged(_lake(toolchain, folder, "env")).stdout.splitlines()
    variables = {name: value for name, _, value in (line.partition("=") for line in lines)}
    if not shutil.which("leanchecker", path=Path(variables["LEAN_SYSROOT"], "bin")):
        raise too_old
    lean = Lean(
        sysroot=Path(variables["LEAN_SYSROOT"]).resolve(),
        version=version,
        commit=variables.get("LEAN_GITHASH", ""),
    )
    with TemporaryDirectory() as scratch:
        translated = Path(scratch, "lakefile.toml")
        _judged(_lake(lean.toolchain, folder, "translate-config", "toml", str(translated)))
        project = Project.from_configuration(folder, translated.read_text(encoding="utf-8"))
    compiled, sources = (
        tuple((folder / each).resolve() for each in variables[name].split(os.pathsep))
        for name in ("LEAN_PATH", "LEAN_SRC_PATH")
    )
    return Workspace(
        project=project, lean=lean, search_path=(*compiled, lean.library), source_path=sources
    )


def build(workspace: Workspace) -> tuple[Workspace, list[Message]]:
    """Build the default targets and every audited one, and return the errors and warnings.

    The workspace that is returned leaves out the targets that did not build. If none did, this
    raises BuildError.
    """
    project = workspace.project
    arguments = [
        *project.default_targets,
        *(a for target in project.audited for a in target.arguments),
    ]
    if not arguments:
        return workspace, []
    for trace in project.compiled_folder.rglob("*.trace"):
        source = project.source(trace.relative_to(project.compiled_folder).with_suffix("").parts)
        if source and includes_files(read_source(source)):
            trace.unlink()
    run = partial(_lake, workspace.lean.toolchain, project.folder, "build")
    outcome = build_intact(project.compiled_folder, partial(run, *arguments))
    warnings = [each for each in _messages(outcome) if not each.is_error]
    try:
        _judged(outcome)
    except BuildError as failure:
        # What imports a broken module keeps its old compiled file, so only Lake can tell.
        broken = {each for each in project.audited if run("--no-build", *each.arguments).returncode}
        project = replace(project, left_out=project.left_out | broken)
        if not project.audited:
            raise
        return replace(workspace, project=project), [*failure.errors, *warnings]
    return workspace, warnings


def _lake(toolchain: Toolchain, folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    return toolchain.run(
        "lake",
        "--no-ansi",
        "--keep-toolchain",
        *arguments,
        cwd=folder,
        variables={"LAKE_RESTORE_ARTIFACTS": "true"},  # or cached modules stay out of the project
    )


def _judged(outcome: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    if outcome.returncode < 0:
        raise UndecidedError(f"lake was stopped by signal {-outcome.returncode}")
    if outcome.returncode:
        errors = [m for m in _messages(outcome) if m.is_error and m.text not in _CONSEQUENCES]
        errors = errors or [Message(True, None, None, output_of(outcome))]
        if all(_MACHINE_FAILED.search(each.text) for each in errors):
            raise UndecidedError(f"the build was cut short: {errors[0].text}")
        raise BuildError(errors)
    return outcome


def _messages(outcome: subprocess.CompletedProcess[str]) -> list[Message]:
    return [
        Message(level == "error", file or None, int(line) if line else None, text.strip())
        for level, file, line, text in _MESSAGE.findall(f"{outcome.stdout}\n{outcome.stderr}")
    ]
