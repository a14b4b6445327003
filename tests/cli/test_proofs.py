import os
import re
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.lake_projects import SOUND, write_project

WORKFLOW = Path(__file__).parents[2] / "examples" / "gate_lean" / "proofs.yml"

# Makes every installed package that is not named on standard input fail to import.
ONLY_NAMED_PACKAGES = """
import re, sys
from importlib.metadata import packages_distributions
named = sys.stdin.read().split()
for module, owners in packages_distributions().items():
    if all(re.sub("[_.]", "-", owner.lower()) not in named for owner in owners):
        sys.modules.setdefault(module, None)
import rattler
from bpverify.cli.app import main
main()
"""


def with_dependencies(name):
    yield canonicalize_name(name)
    for each in map(Requirement, distribution(name).requires or ()):
        if not each.marker or each.marker.evaluate({"extra": ""}):
            yield from with_dependencies(each.name)


def test_the_workflows_packages_are_enough(tmp_path):
    listed = re.search(r"pip install (filelock.*)", WORKFLOW.read_text())[1].split()
    named = {"bpverify", *(each for name in listed for each in with_dependencies(name))}
    assert not {"torch", "sympy", "numpy"} & named
    write_project(tmp_path, {"Demo.lean": SOUND + "theorem gap : False := sorry"})

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-c", ONLY_NAMED_PACKAGES, *arguments],
            input=" ".join(named),
            cwd=tmp_path,
            env=os.environ | {"GITHUB_WORKSPACE": str(tmp_path)},
            capture_output=True,
            encoding="utf-8",
        )

    audit = run("proofs", "--github")
    assert audit.returncode == 1, audit.stderr
    assert audit.stdout.startswith("::error file=Demo.lean,line=2,title=sorry%3A gap::gap uses")
    assert "bp.general" in run("claims").stdout
    assert "proofs" in run("--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "is not a folder"),
        ([".."], "is not a Lake project"),
        (["--require-lock"], "proofs.lock is missing"),
        (["--require-lock", "--lock"], "give only one"),
        (["--github", "--json"], "give only one"),
        (["--trace", "missing/out.jsonl"], "its folder does not exist"),
    ],
)
def test_bad_input_has_status_2(tmp_path, monkeypatch, cli, arguments, message):
    monkeypatch.chdir(write_project(tmp_path / "project", {"Demo.lean": SOUND}))
    run = cli("proofs", *arguments)
    assert run.returncode == 2
    assert message in run.stderr
