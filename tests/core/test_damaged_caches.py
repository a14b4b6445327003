"""Whatever is damaged in a cache is made again, and never believed."""

import importlib
import os
from pathlib import Path

import pytest

from bpverify import proofs
from bpverify.bridge import library, toolchain
from bpverify.core.resumable import Journal
from bpverify.models.networks.kernel_cache import intact
from tests.lake_projects import SOUND, write_project


def truncate(file):
    file.chmod(0o644)
    os.truncate(file, file.stat().st_size // 2)


def test_no_flipped_bit_in_a_journal_changes_a_value(tmp_path):
    path, items, done = tmp_path / "run.sqlite", [0.25, 0.5], []

    def run():
        done.clear()
        journal = Journal(path)
        values = journal.map(lambda x: done.append(x) or x / 3, items, key=str)
        journal.write()
        return values

    expected, whole = run(), path.read_bytes()
    flipped = [
        whole[:at] + bytes([byte ^ 1 << at % 8]) + whole[at + 1 :]
        for at, byte in enumerate(whole)
        if byte or at < 100
    ]
    redone = 0
    for damaged in (*flipped, whole[:5000], b"", b"no database"):
        path.write_bytes(damaged)
        assert run() == expected
        redone += bool(done)
        assert (run(), done) == (expected, [])
    assert redone > 100


@pytest.mark.parametrize("installed", [False, True])
def test_the_library_is_built_again(tmp_path, monkeypatch, installed):
    files = {
        "lakefile.lean": "import Lake\nopen Lake DSL\npackage demo\n"
        'lean_lib Demo where srcDir := "lean"',
        "lean/Demo.lean": "import Demo.Base\ndef twice := 2 * base",
        "lean/Demo/Base.lean": "def base := 21",
    }
    project = write_project(
        tmp_path / "project", files | ({"__init__.py": ""} if installed else {})
    )
    monkeypatch.setattr(library, "cache_folder", lambda *_: tmp_path)
    folder = library.build("Demo.Base", project=project).folder
    manifest = ["lake-manifest.json"] * installed
    for damaged in (["Base.olean"], ["Demo.olean", "Base.trace", "lakefile.olean", *manifest]):
        for name in damaged:
            (file,) = folder.rglob(name)
            truncate(file)
        built = library.build("Demo", project=project)
        assert built.lean("--stdin", stdin="import Demo\n#eval twice").stdout == "42\n"


def test_the_audits_scripts_and_a_projects_modules_are_compiled_again(tmp_path, monkeypatch):
    cache = tmp_path / "scripts"
    monkeypatch.setattr(
        "bpverify.bridge.audit.lean.cache_folder",
        lambda _, key: (cache / key).mkdir(parents=True, exist_ok=True) or cache / key,
    )
    files = {"Demo.lean": "import Demo.Base", "Demo/Base.lean": SOUND}
    assert proofs(write_project(tmp_path / "project", files))
    for name in ("Graph.olean", "Base.olean"):
        truncate(next(tmp_path.rglob(name)))
    assert proofs(tmp_path / "project")


def test_lean_is_installed_again(tmp_path, monkeypatch):
    installs = []

    async def install(_, prefix, package_cache):
        installs.append(prefix / "bin" / "lean")
        installs[-1].parent.mkdir(parents=True)
        installs[-1].write_text("whole")

    monkeypatch.setattr(toolchain, "_install", install)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("BPVERIFY_CACHE", str(tmp_path))
    assert toolchain.pinned_toolchain() == toolchain.pinned_toolchain()
    truncate(installs[0])
    toolchain.pinned_toolchain()
    assert (len(installs), installs[0].read_text()) == (2, "whole")


def test_a_kernel_is_compiled_again(tmp_path, monkeypatch):
    (tmp_path / "halving.py").write_text(
        "import numba\n@numba.njit(cache=True)\ndef half(x): return x / 2"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("halving")

    def compilations():
        kernel = importlib.reload(module).half
        with intact(kernel):
            assert kernel(3.0) == 1.5
        return kernel.stats.cache_misses.total()

    assert (compilations(), compilations()) == (1, 0)
    for pattern in ("*.nbi", "*.nbc"):
        truncate(next(Path(module.half.stats.cache_path).glob(pattern)))
        assert (compilations(), compilations()) == (1, 0)
