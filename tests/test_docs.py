"""Runs each `sh`, `console` and `python` block of the manual and the examples.

A command must exit with 0, or with the status in a closing `# exit N`. In a `console` block it
must also print the lines under it, apart from their numbers, which vary with the machine.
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


def commands(language, code):
    """Each command, with the output that is shown for it."""
    code = code.replace("\\\n", "")
    if language == "console":
        return [each.partition("\n")[::2] for each in f"\n{code}".split("\n$ ")[1:]]
    return [(line, "") for line in code.splitlines()] if language == "sh" else []


def missing(shown, printed):
    def wording(text):
        return " ".join(re.sub(r"\d[\d.]*(?:e[-+]\d+)?", "#", text).split())

    lines = [line for line in shown.splitlines() if line.strip() != "..."]
    return [line for line in lines if wording(line) not in wording(printed)]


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
        for line, shown in commands(language, code):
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
            assert not missing(shown, run.stdout), (line, run.stdout)


def test_output_that_a_command_does_not_give_is_noticed():
    ((line, shown),) = commands("console", "$ a \\\n b\nHOLDS  at 1e-05\n ...\nok Weights\n")
    assert line.split() == ["a", "b"]
    assert missing(shown, "HOLDS at\n0.02\nNO Weights") == ["ok Weights"]


def test_the_statuses_on_the_phase_page_are_the_ledgers():
    page, ledger = ((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("phase", "claims"))
    shown = re.findall(r"\| (`phase\.\w+`: [a-z ]+) \|", page)
    assert shown
    assert [each for each in shown if f"### {each}\n" not in ledger] == []
