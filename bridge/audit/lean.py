"""The Lean toolchain that a project asks for, and runs of our own Lean scripts with it."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from bpverify.bridge.toolchain import Toolchain, pinned_toolchain, pinned_version, toolchain_on_path
from bpverify.core.cores import usable_cores
from bpverify.core.errors import InputError
from bpverify.core.files import cache_folder
from bpverify.core.seals import Seal

_RELEASE = re.compile(r"(?:leanprover/lean4:)?v?(\d+\.\d+\.\d+(?:-rc\d+)?)")
_MOST_PROCESSES = 8
_STACK = "--tstack=1000000"  # in kB: a walk goes as deep as the deepest term


class UndecidedError(Exception):
    """The audit cannot be carried out. This says nothing of the proofs."""


def project_toolchain(project: Path) -> tuple[Toolchain, str]:
    """The toolchain that `lean-toolchain` names, and its version.

    Only elan reads that file, so every other `lake` has its version compared with it.
    """
    wanted = _wanted(project)
    release = _RELEASE.fullmatch(wanted)
    elan = _elan()
    # A name such as `stable` or a nightly has no version to compare, so only elan can serve it.
    candidates = [elan, toolchain_on_path()] if release or not wanted else [elan]
    found = []
    for toolchain in filter(None, dict.fromkeys(candidates)):
        version = toolchain.version(project)
        if version and (not release or version == release[1]):
            return toolchain, version
        found.append(f"{toolchain.folder / 'lake'} gives {version or 'no Lean'}")
    if not wanted or (release and release[1] == pinned_version()):
        return pinned_toolchain(), pinned_version()
    raise UndecidedError(
        f"wrong toolchain: the project asks for {wanted}, but "
        f"{' and '.join(found) or 'elan is not installed'}. "
        "elan (https://lean-lang.org/install) fetches the toolchain that a project names"
    )


def _wanted(project: Path) -> str:
    file = project / "lean-toolchain"
    try:
        return file.read_text(encoding="utf-8-sig").strip() if file.exists() else ""
    except UnicodeError as error:
        raise InputError(f"{file} is not UTF-8 text") from error


def _elan() -> Toolchain | None:
    home = Path(os.environ.get("ELAN_HOME") or Path.home() / ".elan")
    elan = shutil.which("elan") or shutil.which("elan", path=home / "bin")
    folder = Path(elan).absolute().parent if elan else None
    return Toolchain(folder) if folder and shutil.which("lake", path=folder) else None


def processors() -> int:
    """How many Lean processes to run at once. Each can take gigabytes."""
    return min(usable_cores(), _MOST_PROCESSES)


def output_of(outcome: subprocess.CompletedProcess[str]) -> str:
    """What a tool printed, cut to a length that fits in a report."""
    return (
        f"{outcome.stdout}{outcome.stderr}".strip()[-2000:] or f"exit status {outcome.returncode}"
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Lean:
    """The very toolchain that builds a project, with no elan in between."""

    sysroot: Path
    version: str
    commit: str

    @property
    def toolchain(self) -> Toolchain:
        """Its `lean`, `lake` and `leanchecker`."""
        return Toolchain(self.sysroot / "bin")

    @property
    def library(self) -> Path:
        """The folder of Lean's own compiled modules."""
        return (self.sysroot / "lib" / "lean").resolve()

    def compiled(self, sources: Mapping[str, str]) -> Path:
        """The folder in the user's cache where these modules are compiled, in the given order."""
        key = json.dumps([self.version, self.commit, sources])
        folder = cache_folder("scripts", hashlib.sha256(key.encode()).hexdigest()[:16])
        seal = Seal(folder / "seal", ("*.olean",))
        with FileLock(folder / "lock"):
            if seal.discard_if_broken():
                for name, text in sources.items():
                    (folder / f"{name}.lean").write_bytes(text.encode())
                    outcome = self.toolchain.run(
                        "lean", f"{name}.lean", "-o", f"{name}.olean", cwd=folder, lean_path=folder
                    )
                    if outcome.returncode:
                        raise UndecidedError(
                            f"{name}.lean does not compile with Lean {self.version}: "
                            + output_of(outcome)
                        )
                seal.write()
        return folder

    def prepare(self, script: str) -> None:
        """Compile a script ahead of `ask`."""
        self.compiled({script: script_text(script)})

    def ask(self, script: str, request: object, imports: Mapping[str, str] | None = None) -> Any:
        """Run a script of this package on a request, and return its answer. Both are JSON files."""
        folder = self.compiled({**(imports or {}), script: script_text(script)})
        with TemporaryDirectory() as scratch:
            Path(scratch, "request.json").write_text(json.dumps(request, default=os.fspath))
            outcome = self.toolchain.run(
                "lean",
                _STACK,
                "-DmaxHeartbeats=0",
                "--stdin",
                stdin=f"import {script}\n#eval {script}.run\n",
                cwd=Path(scratch),
                lean_path=folder,
            )
            answer = Path(scratch, f"{script.lower()}.json")
            # After a panic Lean goes on with a default value, so the answer could be wrong.
            if outcome.returncode or "PANIC" in outcome.stdout + outcome.stderr:
                raise UndecidedError(f"{script}.lean failed: {output_of(outcome)}")
            return json.loads(answer.read_bytes())


def script_text(script: str) -> str:
    """The source of a Lean script that ships in this package."""
    return Path(__file__).with_name(f"{script}.lean").read_text(encoding="utf-8")
