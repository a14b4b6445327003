"""Finds the pinned Lean toolchain, or installs it into the user's cache."""

import asyncio
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from bpverify.core.errors import InputError, ToolchainError
from bpverify.core.files import cache_folder, write_atomically
from bpverify.core.processes import run_process, seconds_until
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
        """Run one of the tools and capture its output. Its exit status is the caller's to judge.

        Raises TimeoutError after `timeout` seconds.
        """
        path = os.pathsep.join([str(self.folder), os.environ.get("PATH", "")])
        environment = {key: value for key, value in os.environ.items() if key != "LEAN_PATH"}
        if lean_path:
            environment["LEAN_PATH"] = str(lean_path)
        outcome = run_process(
            [self.folder / tool, *arguments],
            cwd=cwd,
            environment={**environment, "PATH": path, **(variables or {})},
            stdin=stdin,
            timeout=timeout,
        )
        if outcome.returncode == -signal.SIGINT:  # an interruption is no rejection
            raise KeyboardInterrupt
        return outcome

    def version(self, project: Path, timeout: float | None = None) -> str | None:
        """The Lean version that `lake` uses in `project`, or None if it does not run there."""
        output = self.run("lake", "--version", cwd=project, timeout=timeout).stdout
        found = re.search(r"Lean version ([^\s)]+)", output)
        return found[1] if found else None


def toolchain_on_path() -> Toolchain | None:
    """The toolchain of the `lake` on PATH, whatever its version."""
    lake = shutil.which("lake")
    return Toolchain(Path(lake).absolute().parent) if lake else None


def locked(path: Path, deadline: float | None) -> FileLock:
    """A lock between processes. Waiting for it raises TimeoutError at `deadline`."""
    seconds = seconds_until(deadline)
    return FileLock(path, timeout=-1 if seconds is None else seconds)


def pinned_toolchain(deadline: float | None = None) -> Toolchain:
    """The `lake` on PATH if it gives the pinned version, or else the cache's, installed once.

    The cache's is installed again if one of its files is lost or cut short. At `deadline`, a
    reading of `time.monotonic`, this raises TimeoutError.
    """
    version = pinned_version()
    on_path = toolchain_on_path()
    if on_path and on_path.version(PROJECT, seconds_until(deadline)) == version:
        return on_path
    prefix = cache_folder("toolchains") / f"lean-{version}"
    complete = prefix / ".complete"
    if not _is_whole(complete):
        with locked(Path(f"{prefix}.lock"), deadline):
            if not _is_whole(complete):
                # Installed files are hard links into the package cache, which shares their damage.
                unpacked = prefix / ".unpacked" if prefix.exists() else None
                shutil.rmtree(prefix, ignore_errors=True)
                installing = _install(version, prefix, unpacked)
                asyncio.run(asyncio.wait_for(installing, seconds_until(deadline)))
                shutil.rmtree(prefix / ".unpacked", ignore_errors=True)
                write_atomically(complete, _sizes(prefix))
    return Toolchain(prefix / "bin")


def _is_whole(complete: Path) -> bool:
    """An empty record, as version 0.1.0 left it, is filled in."""
    try:
        recorded, sizes = complete.read_bytes(), _sizes(complete.parent)
    except FileNotFoundError:
        return False
    if not recorded:
        with suppress(InputError):
            write_atomically(complete, sizes)
    return recorded in (b"", sizes.encode())


def _sizes(prefix: Path) -> str:
    """A digest of the names and sizes of Lean's programs and modules: gigabytes, so not read."""
    files = (
        (folder.removeprefix(str(prefix)), name, os.lstat(f"{folder}/{name}").st_size)
        for top in ("bin", "lib/lean")
        for folder, _, names in os.walk(prefix / top)
        for name in names
    )
    return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()


async def _install(version: str, prefix: Path, package_cache: Path | None) -> None:
    from rattler import VirtualPackage, install, solve
    from rattler.exceptions import GatewayError, InstallerError, SolverError

    try:
        packages = await solve(
            ["conda-forge"], [f"lean4=={version}"], virtual_packages=VirtualPackage.detect()
        )
        megabytes = sum(package.size or 0 for package in packages) // 10**6
        with stage(f"Installing Lean {version} ({megabytes} MB, about 4 GB on disk) in {prefix}"):
            await install(
                packages,
                target_prefix=prefix,
                cache_dir=package_cache,
                show_progress=sys.stderr.isatty(),
            )
    except SolverError as error:
        raise ToolchainError(
            f"conda-forge has no Lean {version} for this platform: {_GET_ELAN}"
        ) from error
    except (GatewayError, InstallerError) as error:
        cause = " ".join(str(error).split())
        raise ToolchainError(
            f"could not install Lean {version} ({cause}): try again, or {_GET_ELAN}"
        ) from error
