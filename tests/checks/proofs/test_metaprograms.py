"""Code that can hand terms to a faulty kernel leaves the audit undecided. All of it is harmless."""

import pytest

from bpverify import Verdict, proofs
from bpverify.bridge.audit.source import code_runners
from bpverify.checks.proofs.lockfile import read_lock
from bpverify.checks.proofs.metaprograms import has_kernel_bugs
from tests.lake_projects import SOUND, write_files, write_project

API = "import Lean.Elab.Command\nimport Lean.Elab.Tactic.Basic\nopen Lean\n"
META = {
    "Command": API + "run_cmd pure ()",
    "Eval": API + "#eval (pure () : CoreM Unit)",
    "Term": API + "def one : Nat := by_elab pure (mkNatLit 1)",
    "Elaborator": API + 'elab "nothing" : tactic => pure ()',
    "Local": API + 'section\nlocal elab "#nothing" : command => pure ()\nend',
    "Attribute": API
    + """syntax (name := quiet) "#quiet" : command
abbrev Action := Syntax → Elab.Command.CommandElabM Unit
@[command_elab quiet] private def act : Elab.Command.CommandElab := fun _ => pure ()""",
    "Interpolated": API + 'def text := s!"{(by_elab pure (mkNatLit 1) : Nat)}"',
    "Expands": 'macro "#later" : command => `(run_cmd pure ())',
    "Raw": """macro "raw" : term => pure ⟨.node .none (.mkSimple "kind") #[]⟩""",
    "Unsafe": 'macro "cast" : term => unsafe unsafeCast (`(1) : Lean.MacroM Lean.Term)',
}
PLAIN = {
    "Notation": API
    + """
-- No run_cmd here, /- nor #eval -/
infixl:65 " +++ " => Nat.add
notation "⟪" n "⟫" => n + 1
declare_syntax_cat shape
syntax "dot" : shape
macro "easy" : tactic => `(tactic| first | rfl | omega)
partial def count (n : Nat) : MacroM Term := if n = 0 then `(0) else count (n - 1)
macro "zero" : term => count 3
inductive Tree | leaf | node (left right : Tree)
  deriving Repr, DecidableEq, Hashable, Ord, Inhabited, ToExpr, ToJson, FromJson
macro "fork" : term => `(Tree.leaf)
theorem plain : ⟪1⟫ = 1 +++ 1 := by easy
""",
    "Prints": "#eval 1 + 1\n" + SOUND,
}


def test_each_kind_of_metaprogram_is_found_and_nothing_else(tmp_path):
    modules = META | PLAIN | {"User": "import Demo.Expands\nimport Demo.Raw\n" + API + "#later"}
    files = {f"Demo/{name}.lean": text for name, text in modules.items()}
    lakefile = 'name = "demo"\n[[lean_lib]]\nname = "Demo"\nglobs = ["Demo.+"]\n'
    result = proofs(write_project(tmp_path, files | {"lakefile.toml": lakefile}))
    assert result.verdict is Verdict.UNDECIDED, result.faults
    doubts = [result.summary, *(each.text for each in result.findings if each.label == "Undecided")]
    assert {each.rpartition(" ")[2] for each in doubts} == {f"Demo.{name}" for name in META}


def test_a_metaprogram_is_allowed_by_name_or_pinned(tmp_path, cli):
    files = {
        "Demo.lean": "import Demo.Meta\n" + SOUND,
        "Demo/Meta.lean": "import Demo.Terms\n" + API + "run_cmd discard (pure term)",
        "Demo/Terms.lean": "import Lean.Expr\ndef term := Lean.mkNatLit 1",
    }
    run = cli("proofs", write_project(tmp_path, files), "--allow-metaprogram", "Demo.Other")
    assert run.returncode == 3
    assert "Demo/Meta.lean:5: run_cmd" in run.stdout
    assert cli("proofs", tmp_path, "--allow-metaprogram", "Demo.M*").returncode == 0
    assert proofs(tmp_path, lock=True)
    assert [*read_lock(tmp_path / "proofs.lock").metaprograms] == ["Demo.Meta"]
    write_files(tmp_path, {"Demo.lean": files["Demo.lean"] + "theorem more : 1 = 1 := rfl"})
    assert proofs(tmp_path)
    write_files(tmp_path, {"Demo/Terms.lean": files["Demo/Terms.lean"].replace("1", "2")})
    result = proofs(tmp_path)
    assert result.verdict is Verdict.UNDECIDED
    assert "changed since it was pinned" in result.summary


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('-- run_cmd\n/- #eval -/ def a := "run_tac"\ndef run_tactic := 1', False),
        ('def a := s!"{f "--"} {by_elab g}"', True),
        ("def a := do let x <--1; by_elab g", True),
        ("/--/ -- -/ run_cmd f", True),
    ],
)
def test_a_keyword_cannot_hide_behind_what_only_looks_like_a_comment(text, found):
    assert bool(code_runners(text)) == found


def test_which_versions_are_affected():
    assert all(map(has_kernel_bugs, ["4.28.0", "4.33.0", "4.34.0-rc1"]))
    assert not any(map(has_kernel_bugs, ["4.33.1", "4.34.0", "4.35.0-rc1", "5.0.0"]))
