"""Our Lean library: its sources, their hash, and builds of the modules that a command needs."""

import hashlib
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bpverify.bridge.lake import build_intact
from bpverify.bridge.toolchain import PROJECT, Toolchain, locked, pinned_toolchain
from bpverify.core.errors import ToolchainError
from bpverify.core.files import cache_folder
from bpverify.core.processes import seconds_until
from bpverify.core.progress import stage
from bpverify.core.seals import Seal

_COMPILED = Path(".lake", "build", "lib", "lean")


def source_files(project: Path = PROJECT) -> list[Path]:
    """Every file that decides what the library means, relative to `project`."""
    modules = (path.relative_to(project) for path in (project / "lean").rglob("*.lean"))
    return [Path("lakefile.lean"), Path("lean-toolchain"), *sorted(modules, key=Path.as_posix)]


def sources_hash(project: Path = PROJECT) -> str:
    """The SHA-256 of the sources' names and text. Line ends do not count."""
    digest = hashlib.sha256()
    for path in source_files(project):
        text = (project / path).read_text(encoding="utf-8")
        digest.update(f"{path.as_posix()}\0{text}\0".encode())
    return digest.hexdigest()


def copy_sources(destination: Path, project: Path = PROJECT) -> None:
    """Lay out a buildable copy of the library in `destination`."""
    for path in source_files(project):
        (destination / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(project / path, destination / path)


@dataclass(frozen=True, slots=True)
class Library:
    """A folder in which some of the library's modules are built."""

    toolchain: Toolchain
    folder: Path

    def lean(
        self, *arguments: str, stdin: str = "", timeout: float | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `lean` with the built modules on its search path."""
        built = self.folder / _COMPILED
        return self.toolchain.run(
            "lean", *arguments, cwd=self.folder, stdin=stdin, timeout=timeout, lean_path=built
        )


def build(*modules: str, project: Path = PROJECT, deadline: float | None = None) -> Library:
    """Build `modules` and what they import, and any of those anew whose compiled file is damaged.

    A checkout builds in place. An installed copy, which may be read-only, builds in the user's
    cache, in a folder named by the sources' hash. At `deadline`, a reading of `time.monotonic`,
    it raises TimeoutError, and keeps the modules that are done.
    """
    toolchain = pinned_toolchain(deadline)
    installed = (project / "__init__.py").exists()
    folder = cache_folder("library", sources_hash(project)[:16]) if installed else project
    (folder / ".lake").mkdir(exist_ok=True)
    configuration = Seal(folder / ".lake" / "bpverify.seal", ("config/**/*",))

    def lake() -> subprocess.CompletedProcess[str]:
        return toolchain.run("lake", "build", *modules, cwd=folder, timeout=seconds_until(deadline))

    with locked(folder / ".lake" / "bpverify.lock", deadline), stage("Building the Lean library"):
        if installed:
            copy_sources(folder, project)
            (folder / "lake-manifest.json").unlink(missing_ok=True)  # Lake writes it again
        configuration.discard_if_broken()
        outcome = build_intact(folder / _COMPILED, lake)
        configuration.write()
    if outcome.returncode:
        raise ToolchainError(f"the Lean library does not build:\n{outcome.stdout}{outcome.stderr}")
    return Library(toolchain, folder)
