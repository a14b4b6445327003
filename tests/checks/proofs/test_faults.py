"""One small project for each fault, and the ways in which a fault could hide."""

import os
import shutil
import uuid

import pytest

from bpverify import Verdict, proofs
from bpverify.bridge.audit import replay
from tests.lake_projects import LAKEFILE, SOUND, found, write_files, write_project

# `addDeclWithoutChecking` leaves no option in the source for the audit to see.
UNCHECKED = """
import Lean.Elab.Command
open Lean
elab "smuggle" : command => do
  let proof := .thmDecl
    { name := `smuggled, levelParams := [], type := mkConst ``False, value := mkConst ``True.intro }
  let .ok env := (← getEnv).addDeclCore 0 0 proof none (doCheck := false) | unreachable!
  setEnv env
smuggle
theorem wrong : 1 = 2 := smuggled.elim
"""

FAULTS = {
    "build error": ("theorem wrong : 1 = 2 := by decide", "build", "Demo.lean", 1, []),
    "deep, private, silenced sorry": (
        """
        set_option warn.sorry false
        private theorem gap : 1 = 2 := sorry
        def middle : { _n : Nat // 1 = 2 } := ⟨0, gap⟩
        theorem top : 1 = 2 := middle.2
        """,
        *("sorry", "gap", 2, ["top", "middle", "gap", "sorryAx"]),
    ),
    "axiom": (
        "axiom cheat : False\ntheorem step : False := cheat\ntheorem top : 1 = 2 := step.elim",
        *("axiom", "cheat", 1, ["top", "step", "cheat"]),
    ),
    "native_decide": (
        "\n\ntheorem big : 2 ^ 20 = 1048576 := by native_decide",
        *("axiom", "big._native.native_decide.ax_1_1", 2),
        ["big", "big._native.native_decide.ax_1_1"],
    ),
    "skipped kernel check": (UNCHECKED, "kernel", "smuggled", 9, ["wrong", "smuggled"]),
    "implemented_by": (
        """
        def fast (_ : Nat) := 0
        @[implemented_by fast] def double (n : Nat) := n + n
        def twice (n : Nat) := double n
        theorem twice_one : twice 1 = 2 := rfl
        """,
        *("implemented_by", "double", 2, ["twice_one", "twice", "double"]),
    ),
    "extern": (
        '@[extern "c_double"] def double (n : Nat) := n + n\ntheorem one : double 1 = 2 := rfl',
        *("extern", "double", 1, ["one", "double"]),
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_each_fault_is_named_with_its_place_and_chain(case, tmp_path, cli):
    source, kind, name, line, chain = FAULTS[case]
    run = cli("proofs", write_project(tmp_path, {"Demo.lean": source}), "--json", "--lock")
    assert (run.returncode, run.json["verdict"]) == (1, "refuted")
    (fault,) = run.json["faults"]
    assert (fault["kind"], fault["name"], fault["chain"]) == (kind, name, chain)
    assert (fault["file"], fault["line"]) == ("Demo.lean", line)
    assert not (tmp_path / "proofs.lock").exists()


def test_a_file_that_nothing_builds_fails(tmp_path, cli):
    write_project(tmp_path, {"Demo.lean": SOUND, "Demo/Lost.lean": "theorem t : False := sorry"})
    run = cli("proofs", tmp_path)
    assert run.returncode == 1
    assert "unbuilt Demo/Lost.lean:1: nothing builds this file" in " ".join(run.stdout.split())


def test_an_audit_with_nothing_to_check_fails(tmp_path, cli):
    source = "structure Point where\n  x : Nat\n  positive : 0 < x"
    run = cli("proofs", write_project(tmp_path, {"Demo.lean": source}), "--json")
    assert run.returncode == 1
    assert [fault["kind"] for fault in run.json["faults"]] == ["empty"]


def test_a_clean_project_passes(tmp_path, cli):
    files = {
        "lakefile.lean": """
            import Lake
            open Lake DSL
            package «my-demo» where srcDir := "src"
            require helper from "helper"
            @[default_target] lean_lib Demo where globs := #[.submodules `Demo]
            lean_exe «the-tool» where root := `Main
            """,
        "helper/lakefile.toml": 'name = "helper"\n[[lean_lib]]\nname = "Helper"',
        "helper/Helper.lean": """
            module
            public axiom unused : False
            public theorem unfinished : False := sorry
            public theorem helpful (p : Prop) : p ∨ ¬p := Classical.em p
            """,
        "src/Demo/Basic.lean": r"""
            module
            import Helper
            /-- No sorry here. /- nor sorry -/ set_option debug.skipKernelTC true -/
            public theorem either : 1 = 2 ∨ 1 ≠ 2 := helpful _ -- sorry
            theorem inner : 2 = 2 := rfl
            example : String := String.singleton '"' ++ "sorry \" sorry"
            partial def spin (n : Nat) : Nat := spin n
            def halve (n : Nat) : Nat := if h : n < 2 then 0 else halve (n - 2) + 1
            theorem spin_self : spin (halve 1) = spin (halve 1) := rfl
            unsafe def quick (n : Nat) : Nat := unsafeCast n
            @[implemented_by quick] def unspoken (n : Nat) : Nat := n
            """,
        "src/Demo/Tool.lean": "def main : IO Unit := pure ()",
        "src/Main.lean": "def main : IO Unit := IO.println 1",
        "scripts/Scratch.lean": "example : False := sorry",
    }
    run = cli("proofs", write_project(tmp_path, files), "--list")
    assert run.returncode == 0, run.stdout
    text = " ".join(run.stdout.split())
    assert "HOLDS 3 theorems" in text
    assert "either: Classical.choice, Quot.sound, propext inner: no axiom" in text
    assert "accepts 3 modules" in text
    assert "Not audited scripts/Scratch.lean" in text


HIDDEN = {
    "lakefile.toml": LAKEFILE
    + '[[lean_lib]]\nname = "Extra"\n[[lean_lib]]\nname = "Bare"\n'
    + '[[lean_exe]]\nname = "tool"\nroot = "Main"\n[[require]]\nname = "helper"\npath = "helper"',
    "helper/lakefile.toml": 'name = "helper"\n[[lean_lib]]\nname = "Helper"',
    "helper/Helper.lean": """
        axiom borrowed : False
        theorem lent : False := borrowed
        theorem unfinished : False := sorry
        """,
    "Demo.lean": """
        import Helper
        import Demo.Hidden
        theorem viaAxiom : False := lent
        theorem viaSorry : False := unfinished
        def inDef : Nat := sorry
        instance inInstance : Inhabited Empty := sorry
        theorem inStatement : (sorry : Nat) = 0 → True := fun _ => trivial
        opaque inOpaque : Nat := sorry
        partial def inPartial (n : Nat) : Nat := inPartial sorry
        inductive InType | mk (n : Fin sorry)
        axiom neverUsed : False
        macro "trust" : tactic => `(tactic| sorry)
        example : False := by trust
        set_option warn.sorry false in
        example : False := by
          admit
        #guard_msgs (drop error) in
        theorem swallowed : False := by decide
        unsafe def shadowed._unsafe_rec (_ : Nat) : Nat := 0
        noncomputable def shadowed (n : Nat) := n
        def swapped (n : Nat) := n
        def zero (_ : Nat) := 0
        @[csimp] unsafe def swap : @swapped = @zero := lcProof
        theorem both : shadowed 1 = swapped 1 := rfl
        set_option debug.skipKernelTC true in
        theorem unchecked : True := trivial
        theorem twin : 1 = 1 := rfl
        def Graph.run : IO Unit := pure ()
        def Lean.Expr.getUsedConstants : Nat := 0
        #exit
        """,
    "Demo/Hidden.lean": """
        module
        theorem notExported : False := sorry
        public theorem exported : False := notExported
        public def body : Nat := sorry
        @[extern "c_secret"] def secret (n : Nat) := n
        theorem secret_one : secret 1 = 1 := rfl
        """,
    "Extra.lean": "theorem twin : 1 = 1 := sorry",
    "Bare.lean": "prelude\naxiom propext : ∀ p : Prop, p",
    "Main.lean": "def main : IO Unit := sorry",
    "Stray.lean": SOUND,
}
SORRIES = {
    *("unfinished", "inDef", "inInstance", "inStatement", "inOpaque", "inPartial", "InType"),
    *("example", "swallowed", "notExported", "body", "twin", "main"),
}


def test_no_hiding_place_works_and_only_what_is_named_is_allowed(tmp_path):
    result = proofs(write_project(tmp_path, HIDDEN))
    always = {("kernel", "debug.skipKernelTC"), ("unbuilt", "Demo.lean")}
    always |= {("sorry", name) for name in SORRIES}
    assert found(result) == always | {
        *(("axiom", name) for name in ("borrowed", "neverUsed", "propext")),
        *(("implemented_by", name) for name in ("shadowed", "swapped")),
        ("extern", "secret"),
        ("unbuilt", "Stray.lean"),
    }
    assert [fault.line for fault in result.faults if fault.name == "example"] == [13, 16]
    (borrowed,) = (fault for fault in result.faults if fault.name == "borrowed")
    assert (borrowed.file, borrowed.line) == ("Demo.lean", 3)
    assert borrowed.chain == ("viaAxiom", "lent", "borrowed")
    twins = {each.file: each.axioms for each in result.theorems if each.name == "twin"}
    assert twins == {"Demo.lean": (), "Extra.lean": ("sorryAx",)}

    allowed = proofs(tmp_path, allow_axiom="*", allow_implementation="sw*", allow_unbuilt=["*"])
    assert found(allowed) == always | {("implemented_by", "shadowed"), ("extern", "secret")}


def test_a_sound_theorem_does_not_cover_for_an_unchecked_one_of_the_same_name(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(replay, "processors", lambda: 1)  # so that modules are replayed together
    monkeypatch.setattr(replay, "cache_folder", lambda _: tmp_path)
    files = {
        "lakefile.toml": LAKEFILE + 'globs = ["Demo.+"]',
        "Demo/A.lean": UNCHECKED.replace("``False", "``True")
        .replace("``True.intro", "``Nat.zero")
        .replace("theorem wrong : 1 = 2 := smuggled.elim", ""),
        "Demo/B.lean": "theorem smuggled : True := trivial",
        "Demo/C.lean": "import Demo.A\ntheorem user : True := smuggled",
    }
    (fault,) = proofs(write_project(tmp_path, files)).faults
    assert (fault.kind, fault.chain) == ("kernel", ("user", "smuggled"))
    assert proofs(tmp_path).faults == (fault,), "a rejection is not remembered as accepted"


def test_nothing_left_by_an_earlier_build_hides_a_change(tmp_path):
    unique = f"def unique := {uuid.uuid4().int}\n"
    files = {
        "lakefile.toml": LAKEFILE + '[[lean_lib]]\nname = "Old"',
        "Demo.lean": "import Old\ntheorem top : 1 + 1 = 2 := sound",
        "Old.lean": unique + "theorem sound : 1 + 1 = 2 := by rfl",
    }
    first = proofs(write_project(tmp_path, files))
    assert (first.verdict, first.replayed) == (Verdict.HOLDS, 2)
    unique = unique.replace(":= ", ":= 1")
    write_files(tmp_path, {"Old.lean": unique + "theorem sound : 1 + 1 = 2 := by rfl"})
    assert proofs(tmp_path).replayed == 2, "an unchanged module is replayed over a changed import"

    old, compiled = tmp_path / "Old.lean", tmp_path / ".lake/build/lib/lean/Old.olean"
    before, sound = old.stat(), shutil.copy(compiled, tmp_path / "sound")
    old.write_text(unique + "theorem sound : 1 + 1 = 2 := sorry ")
    os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert old.stat().st_size == before.st_size
    assert found(proofs(tmp_path)) == {("sorry", "sound")}

    shutil.copy(sound, compiled)
    swapped_back = proofs(tmp_path)
    assert [fault.chain for fault in swapped_back.faults] == [("top", "sound", "sorryAx")]
    assert swapped_back.replayed == 0

    shutil.copy(sound, compiled)
    write_files(tmp_path, {"lakefile.toml": LAKEFILE})
    old.unlink()
    assert found(proofs(tmp_path)) == {("stale", "Old")}


def test_a_change_in_an_included_file_is_seen(tmp_path):
    source = 'theorem same : (include_str "data.txt") = "yes" := rfl'
    assert proofs(write_project(tmp_path, {"Demo.lean": source, "data.txt": "yes"}))
    write_files(tmp_path, {"data.txt": "no"})
    assert found(proofs(tmp_path)) == {("build", "Demo.lean")}


def test_a_broken_lakefile_is_a_build_error(tmp_path):
    (fault,) = proofs(write_project(tmp_path, {"lakefile.toml": "name = "})).faults
    assert (fault.kind, fault.file, fault.line) == ("build", "lakefile.toml", 1)
