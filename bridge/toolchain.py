"""Finds the pinned Lean toolchain, or installs it into the user's cache."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from bpverify.core.errors import ToolchainError
from bpverify.core.files import cache_folder
from bpverify.core.progress import stage

PROJECT = Path(__file__).resolve().parents[1]
"""The folder of our Lake project: the checkout, or the installed package."""

_GET_ELAN = "install elan (https://lean-lang.org/install), which puts `lake` on PATH"


def pinned_version() -> str:
    """The Lean version that our library is written for, such as 4.33.0."""
    return (PROJECT / "lean-toolchain").read_text().strip().rpartition(":v")[2]


@dataclass(frozen=True, slots=True)
class Toolchain:
    """A folder that holds `lake`, `lean` and `leanchecker`, or elan's stand-ins for them."""

    folder: Path

    def run(
        self,
        tool: str,
        *arguments: str,
        cwd: Path,
        stdin: str = "",
        timeout: float | None = None,
        lean_path: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run one of the tools and capture its output. Its exit status is the caller's to judge."""
        path = os.pathsep.join([str(self.folder), os.environ.get("PATH", "")])
        environment = {key: value for key, value in os.environ.items() if key != "LEAN_PATH"}
        if lean_path:
            environment["LEAN_PATH"] = str(lean_path)
        outcome = subprocess.run(
            [self.folder / tool, *arguments],
            cwd=cwd,
            env={**environment, "PATH": path, **(variables or {})},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=False,
        )
        if outcome.returncode == -signal.SIGINT:  # Ctrl-C raises nothing in other threads
            raise KeyboardInterrupt
        return outcome

    def version(self, project: Path) -> str | None:
        """The Lean version that `lake` uses in `project`, or None if it does not run there."""
        output = self.run("lake", "--version", cwd=project).stdout
        found = re.search(r"Lean version ([^\s)]+)", output)
        return found[1] if found else None


def toolchain_on_path() -> Toolchain | None:
    """The toolchain of the `lake` on PATH, whatever its version."""
    lake = shutil.which("lake")
    return Toolchain(Path(lake).absolute().parent) if lake else None


def pinned_toolchain() -> Toolchain:
    """The `lake` on PATH if it gives the pinned version, or else the cache's, installed once."""
    version = pinned_version()
    on_path = toolchain_on_path()
    if on_path and on_path.version(PROJECT) == version:
        return on_path
    prefix = cache_folder("toolchains") / f"lean-{version}"
    complete = prefix / ".complete"
    if not complete.exists():
        with FileLock(f"{prefix}.lock"):
            if not complete.exists():
                asyncio.run(_install(version, prefix))
                complete.touch()
    return Toolchain(prefix / "bin")


async def _install(version: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve
    from rattler.exceptions import GatewayError, InstallerError, SolverError

    try:
        packages = await solve(
            ["conda-forge"], [f"lean4=={version}"], virtual_packages=VirtualPackage.detect()
        )
        megabytes = sum(package.size or 0 for package in packages) // 10**6
        with stage(f"Installing Lean {version} ({megabytes} MB, about 4 GB on disk) in {prefix}"):
            await install(packages, target_prefix=prefix, show_progress=sys.stderr.isatty())
    except SolverError as error:
        raise ToolchainError(
            f"conda-forge has no Lean {version} for this platform: {_GET_ELAN}"
        ) from error
    except (GatewayError, InstallerError) as error:
        cause = " ".join(str(error).split())
        raise ToolchainError(
            f"could not install Lean {version} ({cause}): try again, or {_GET_ELAN}"
        ) from error
