import subprocess
import sys
import tomllib

import pytest

import bpverify
from tests.conftest import ROOT


def test_every_export_loads():
    assert {"verify", "proofs", "Task"} <= {*bpverify.__all__} == {*dir(bpverify)}
    assert all(getattr(bpverify, name).__name__ == name for name in bpverify.__all__)
    with pytest.raises(AttributeError):
        bpverify.absent  # noqa: B018


def test_importing_the_package_is_light():
    code = "import sys, bpverify; sys.exit(len({'torch', 'sympy', 'jinja2'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_version(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (run := cli("--version")).returncode == 0
    assert run.stdout == f"bpverify {version}\n"
