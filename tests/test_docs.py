"""Runs each `sh` and `python` block of the manual and the examples, a page at a time.

A command must exit with 0, or with the status in a closing `# exit N`.
"""

import re
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import pytest

from bpverify.checks.modules.rules import RULES
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ELSEWHERE = ("make ", "pip ", "python -m benchmarks", "python -m bpverify.")
"""Set-up and generated files, which `make test` runs itself, and benchmarks."""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
@mock.patch.dict(RULES)  # a page registers a rule
def test_a_pages_commands_work(page, cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    inside = "examples" in page.relative_to(ROOT).parts
    monkeypatch.chdir(tmp_path / page.parent.relative_to(ROOT) if inside else tmp_path)
    text, names = page.read_text("utf-8"), {}
    for target in re.findall(r"\]\((?!http)([\w./-]+)", text):
        assert (page.parent / target).exists(), f"broken link to {target}"
    for language, code in BLOCK.findall(text):
        assert language or not code.startswith("bpverify"), "a block of commands is marked `sh`"
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            if line.startswith(ELSEWHERE):
                continue
            program, *arguments = shlex.split(line, comments=True)
            if program == "bpverify":
                run = cli(*arguments)
            else:
                assert program == "python"
                run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
            status = re.search(r"# exit (\d)", line)
            assert run.returncode == int(status[1] if status else 0), (line, run.stdout, run.stderr)
