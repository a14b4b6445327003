"""Projects as they are kept: with scripts, test libraries and targets that no longer build."""

import pytest

from bpverify import InputError, Verdict, proofs
from bpverify.checks.proofs.lockfile import read_lock
from tests.lake_projects import LAKEFILE, SOUND, found, write_files, write_project

FILES = {
    "lakefile.toml": LAKEFILE
    + '[[lean_lib]]\nname = "Base"\n[[lean_lib]]\nname = "Tests"\n'
    + '[[lean_exe]]\nname = "gone"\n[[require]]\nname = "helper"\npath = "helper"',
    "helper/lakefile.toml": 'name = "helper"\n[[lean_lib]]\nname = "Helper"',
    "helper/Helper.lean": "axiom Token : Type",
    "Demo.lean": "import Base\nimport Helper\ndef run (t : Token) := t\ntheorem top : 1 = 1 := rfl",
    "Base.lean": SOUND,
    "Tests.lean": "import Base\ntheorem deliberate : False := sorry",
}


def test_chosen_targets_are_audited_with_their_imports_and_broken_ones_hide_nothing(tmp_path, cli):
    whole = proofs(write_project(tmp_path, FILES))
    assert found(whole) == {("build", "lake"), ("sorry", "deliberate")}
    assert whole.not_audited == ("gone",)

    run = cli("proofs", tmp_path, "--target", "Demo", "--lock")
    assert run.returncode == 0, run.stdout
    text = " ".join(run.stdout.split())
    assert "2 theorems, and no fault. 3 targets not audited." in text
    assert "Under no theorem the imported axioms Token" in text
    assert "Not audited Tests.lean" in text
    assert read_lock(tmp_path / "proofs.lock").targets == ("Demo",)

    other = proofs(tmp_path, target="Base")
    assert (other.verdict, "lack (top)" in other.summary) == (Verdict.UNDECIDED, True)

    changed = "import Base\nimport Helper\ntheorem uses (t : Token) : t = t := rfl"
    write_files(tmp_path, {"Demo.lean": changed, "Base.lean": SOUND + "def gap : Nat := sorry"})
    faults = {("axiom", "Token"), ("sorry", "gap"), ("deleted", "top")}
    assert found(proofs(tmp_path, target=["Demo"])) == faults

    with pytest.raises(InputError, match="no library or executable 'Dem'; it has Demo, Base"):
        proofs(tmp_path, target="Dem")


def test_what_imports_a_broken_module_is_not_audited_from_its_old_build(tmp_path):
    lakefile = LAKEFILE + '[[lean_lib]]\nname = "Base"\n[[lean_lib]]\nname = "Other"'
    files = {"Demo.lean": "import Base\ntheorem top : 1 = 1 := rfl", "Base.lean": SOUND}
    files |= {"lakefile.toml": lakefile, "Other.lean": "theorem other : 2 = 2 := rfl"}
    assert proofs(write_project(tmp_path, files), lock=True)
    result = proofs(write_files(tmp_path, {"Base.lean": "theorem sound : 1 = 2 := rfl"}))
    assert found(result) == {("build", "Base.lean")}
    assert result.not_audited == ("Base", "Demo")
    assert [each.name for each in result.theorems] == ["other"]


def test_an_imported_axiom_counts_under_a_proof_that_is_written_as_a_definition(tmp_path):
    demo = """
        import Helper
        def Goal : Prop := 1 = 2
        def first (_ : Nat) : Goal := a
        opaque second : 1 = 2 := b
        def run (t : Token) := t
    """
    helper = "axiom Token : Type\naxiom a : 1 = 2\naxiom b : 1 = 2"
    write_project(tmp_path, FILES | {"Demo.lean": demo, "helper/Helper.lean": helper})
    assert found(proofs(tmp_path, target=["Demo", "Base"])) == {("axiom", "a"), ("axiom", "b")}
