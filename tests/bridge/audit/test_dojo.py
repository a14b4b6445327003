import json
import socket
import subprocess
import sys
from importlib.metadata import PackageNotFoundError
from importlib.util import find_spec

import pytest

from bpverify.bridge.audit import dojo
from tests.lake_projects import LAKEFILE, SOUND, write_project

SOURCE = """
module
public section
namespace Outer.Inner
def double (n : Nat) := n + n
theorem swap (a b : Nat) : a + double b = double b + a := by
  -- The order does not matter.
  rw [Nat.add_comm]
end Inner
section Named
private theorem both (p : Prop) (h : p) : p ∧ p := by
  constructor
  · exact h
  · assumption
end Named
end Outer
open Outer.Inner in
theorem term : 1 + double 2 = double 2 + 1 := swap 1 2
instance witness : Nonempty Nat := by exact ⟨Outer.Inner.double 0⟩
"""


@pytest.mark.skipif(not find_spec("lean_dojo"), reason="the trace extra is not installed")
def test_the_trace_has_the_audits_theorems_with_their_steps(tmp_path, cli):
    files = {
        "lakefile.toml": LAKEFILE + 'srcDir = "src"',
        "src/Demo.lean": SOURCE.replace("\n", "\r\n").lstrip(),
    }
    output = tmp_path / "trace.jsonl"
    run = cli("proofs", write_project(tmp_path, files), "--trace", output, "--json")
    assert run.returncode == 0, run.stdout
    records = [json.loads(line) for line in output.read_text("utf-8").splitlines()]
    names = ["Outer.Inner.swap", "Outer.both", "term", "witness"]
    assert [each["full_name"] for each in records] == names
    assert [each["name"] for each in run.json["theorems"]] == names
    swap, both, term, instance = (each["traced_tactics"] for each in records)

    assert (records[0]["file_path"], records[0]["start"]) == ("src/Demo.lean", [5, 1])
    assert swap[0]["state_before"] == "a b : Nat\n⊢ a + double b = double b + a"
    assert swap[0]["state_after"] == "no goals"
    annotated, (premise,) = swap[0]["annotated_tactic"]
    assert (annotated, premise["full_name"]) == ("rw [<a>Nat.add_comm</a>]", "Nat.add_comm")
    assert premise["def_path"] == ".lake/packages/lean4/src/lean/Init/Data/Nat/Basic.lean"
    assert {"constructor", "exact h", "assumption"} <= {step["tactic"] for step in both}
    assert term == []
    assert instance[0]["annotated_tactic"][1][0]["def_path"] == "src/Demo.lean"


def test_the_worker_cannot_connect():
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = (
            "import socket; from bpverify.bridge.audit.dojo_worker import forbid_network; "
            f"forbid_network(); socket.socket().connect({server.getsockname()})"
        )
        outcome = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "tracing uses no network, but socket.connect was called" in outcome.stderr


def test_without_lean_dojo_the_error_says_how_to_get_it(tmp_path, cli, monkeypatch):
    def missing(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(dojo, "distribution", missing)
    run = cli("proofs", write_project(tmp_path, {"Demo.lean": SOUND}), "--trace", tmp_path / "out")
    assert run.returncode == 2
    assert "pip install lean-dojo==" in run.stderr
