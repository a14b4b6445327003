"""What a lock file lets through, and what it stops."""

import shutil
from functools import partial
from pathlib import Path

import bpverify
from bpverify import Verdict
from tests.lake_projects import LAKEFILE, found, write_files, write_project

SAMPLE = Path(__file__).with_name("sample.lock")

proofs = partial(bpverify.proofs, allow_axiom="assumed")

LOCKED = """
import Helper
def limit : Nat := 10
def Small (n : Nat) : Prop := n < limit
theorem small_one : Small 1 := Nat.lt_of_sub_eq_succ rfl
theorem strong (n : Nat) : n ≤ n + 1 := by omega
theorem doomed : 2 = 2 := rfl
theorem hidden : 3 = 3 := rfl
local notation "⊥" => False
theorem absurdity : ¬⊥ := by simp
structure Pair where
  left : Nat
instance : LE Pair := ⟨fun a b => a.left ≤ b.left⟩
theorem pair_le (p : Pair) : p ≤ p := Nat.le_refl _
inductive Reachable : Nat → Prop | start : Reachable 0
theorem reachable : Reachable 0 := .start
private def pick : Nat → Nat | 0 => 1 | _ + 1 => 2
def first : Fin 3 := ⟨0, by omega⟩
theorem pick_first.{u} {α : Type u} (x : α) : pick first = 1 ∧ x = x := ⟨rfl, rfl⟩
theorem borrowed : outer = outer := rfl
private theorem scaffold : True := trivial
axiom assumed : 1 ≠ 2
"""
HELPER = "def inner := 1\ndef outer := inner + 1"
FILES = {
    "lakefile.toml": LAKEFILE + '[[require]]\nname = "helper"\npath = "helper"',
    "helper/lakefile.toml": 'name = "helper"\n[[lean_lib]]\nname = "Helper"',
    "helper/Helper.lean": HELPER,
    "Demo.lean": LOCKED,
}


def edited(*changes: tuple[str, str]) -> str:
    text = LOCKED
    for old, new in changes:
        assert text.count(old) == 1
        text = text.replace(old, new)
    return text


def locked_project(folder: Path, changed: dict[str, str]) -> Path:
    shutil.copy(SAMPLE, write_project(folder, FILES | changed) / "proofs.lock")
    return folder


def test_lock_writes_the_committed_sample(tmp_path):
    assert proofs(write_project(tmp_path, FILES), lock=True)
    assert (tmp_path / "proofs.lock").read_text("utf-8") == SAMPLE.with_stem("sample2").read_text(
        "utf-8"
    )


def test_new_proofs_names_and_places_pass(tmp_path):
    source = edited(
        ("import Helper", "import Helper\nimport Demo.Moved"),
        ("theorem doomed : 2 = 2 := rfl\n", ""),
        ("(n : Nat) : n ≤ n + 1 := by omega", "(m : Nat) : m ≤ m + 1 := Nat.le_succ m"),
        ("def limit", "/-- A new comment. -/\ndef limit"),
        ("private def pick", "def earlier : Nat → Nat | 0 => 5 | _ + 1 => 6\nprivate def pick"),
        ("⟨0, by omega⟩", "⟨0, Nat.zero_lt_succ 2⟩"),
        (".{u} {α : Type u}", ".{v} {α : Type v}"),
        ("private theorem scaffold", "theorem fresh"),
    )
    moved = "theorem doomed : 2 = 2 := by decide"
    result = proofs(locked_project(tmp_path, {"Demo.lean": source, "Demo/Moved.lean": moved}))
    assert result.verdict is Verdict.HOLDS, result.faults
    assert "1 new theorem" in [finding.text for finding in result.findings]


def test_every_change_of_meaning_fails(tmp_path):
    source = edited(
        ("limit : Nat := 10", "limit : Nat := 11"),
        ("(n : Nat) : n ≤ n + 1", "(n : Nat) (_ : n = 0) : n ≤ n + 1"),
        ("theorem doomed : 2 = 2 := rfl\n", ""),
        ("theorem hidden", "private theorem hidden"),
        ('"⊥" => False', '"⊥" => (1 = 2)'),
        ("a.left ≤ b.left", "b.left ≤ a.left"),
        ("| start : Reachable 0", "| start : Reachable 0 | any n : Reachable n"),
        ("_ + 1 => 2", "_ + 1 => 3"),
        ("assumed : 1 ≠ 2", "assumed : False"),
    )
    helper = HELPER.replace("inner := 1", "inner := 2")
    result = proofs(locked_project(tmp_path, {"Demo.lean": source, "helper/Helper.lean": helper}))
    assert found(result) == {
        ("definition", "assumed"),
        *(("deleted", name) for name in ("doomed", "hidden")),
        *(("statement", name) for name in ("strong", "absurdity")),
        *(("definition", name) for name in ("limit", "instLEPair", "Reachable", "pick", "outer")),
    }
    (limit,) = (fault for fault in result.faults if fault.name == "limit")
    assert (limit.file, limit.line) == ("Demo.lean", 2)
    assert limit.chain == ("small_one", "Small", "limit")


def test_a_lock_edited_by_hand_does_not_hold(tmp_path):
    lock = locked_project(tmp_path, {}) / "proofs.lock"
    text = lock.read_text("utf-8")
    lock.write_text(text.replace("n ≤ n + 1", "n < n").replace("s.limit]", "s.other]"), "utf-8")
    assert found(proofs(tmp_path)) == {("statement", "strong"), ("definition", "limit")}

    write_files(tmp_path, {"proofs.lock": text.replace('lean = "4.', 'lean = "3.')})
    result = proofs(tmp_path)
    assert result.verdict is Verdict.UNDECIDED
    assert "assumes the definitions of Lean 3." in result.summary
