"""Which toolchain is used. Shell scripts stand in for elan and for other versions of Lean."""

import pytest

from bpverify.bridge.audit.lean import Lean, UndecidedError, project_toolchain
from tests.lake_projects import SOUND, write_project


def stand_in(folder, version, *others):
    folder.mkdir(parents=True)
    script = f'#!/bin/sh\necho "Lake (Lean version {version})"\necho LEAN_SYSROOT={folder.parent}\n'
    for name in ("lake", *others):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("ELAN_HOME", str(tmp_path / "elan"))
    monkeypatch.setenv("PATH", str(stand_in(tmp_path / "old" / "bin", "4.20.0")))
    return lambda wanted: write_project(tmp_path, {"Demo.lean": SOUND, "lean-toolchain": wanted})


@pytest.mark.parametrize("wanted", ["leanprover/lean4:v4.29.0-rc1", "leanprover/lean4:stable"])
def test_the_wrong_toolchain_is_undecided(project, cli, wanted):
    run = cli("proofs", project(wanted), "--json")
    assert (run.returncode, run.json["verdict"]) == (3, "undecided")
    assert f"wrong toolchain: the project asks for {wanted}" in run.json["summary"]


@pytest.mark.parametrize("version", ["4.9.0", "4.28.0-nightly-2026-01-01"])
def test_a_toolchain_without_leanchecker_is_undecided(project, tmp_path, cli, version):
    stand_in(tmp_path / "elan" / "bin", version, "elan")
    run = cli("proofs", project("any"), "--json")
    assert run.returncode == 3
    assert f"Lean {version} has no leanchecker" in run.json["summary"]


def test_an_answer_given_after_a_panic_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setenv("BPVERIFY_CACHE", str(tmp_path))
    lean = stand_in(tmp_path / "bin", "4.29.0", "lean") / "lean"
    lean.write_text("#!/bin/sh\necho PANIC at Array.get; echo [] > graph.json\n")
    with pytest.raises(UndecidedError, match="PANIC"):
        Lean(sysroot=tmp_path, version="4.29.0", commit="").ask("Graph", {})


@pytest.mark.parametrize("wanted", ["leanprover/lean4:v4.29.0", "stable"])
def test_elan_comes_before_the_lake_on_path(project, tmp_path, wanted):
    elan = stand_in(tmp_path / "elan" / "bin", "4.29.0", "elan")
    toolchain, version = project_toolchain(project(wanted))
    assert (toolchain.folder, version) == (elan, "4.29.0")
