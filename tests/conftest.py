import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parents[1]

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in parallel already

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the outside data in ../shared is absent")
    return folder


class Run(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process: `cli("verify", path, "--json").json`."""
    from bpverify.cli.app import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bpverify", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Run(sys.argv, stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def distilgpt2():
    """The smallest real language model that we use, with its tokenizer."""
    from bpverify.models.files.hugging_face import load

    return load("distilbert/distilgpt2", head=True)
