import json
from fractions import Fraction
from pathlib import Path

import pytest

from bpverify.bridge.library import build


@pytest.fixture(scope="session")
def evaluate():
    """Run a list of cases through `Evaluate.lean`."""
    library = build("BPVerify.Layer.Defs", "BPVerify.Rewrite.Marginals")
    driver = Path(__file__).with_name("Evaluate.lean")

    def run(cases):
        line = json.dumps(cases, default=Fraction.as_integer_ratio)
        outcome = library.lean("--run", str(driver), stdin=line + "\n")
        assert (outcome.returncode, outcome.stderr) == (0, ""), outcome.stdout
        return json.loads(outcome.stdout)

    return run
