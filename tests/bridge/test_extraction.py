"""The shipped specification is what Lean exports, and no edit to Lean goes unnoticed."""

import json
import math
import shutil

import pytest

from bpverify.bridge import extraction
from bpverify.bridge.exported import SHIPPED
from bpverify.bridge.extraction import is_stale, write_specification
from bpverify.bridge.library import build, copy_sources, source_files
from bpverify.core.errors import ToolchainError


@pytest.fixture
def copy(tmp_path):
    copy_sources(tmp_path)
    return tmp_path


def test_the_shipped_file_is_a_fresh_extraction(tmp_path):
    write_specification(tmp_path / "fresh.json")
    assert (tmp_path / "fresh.json").read_text("utf-8") == SHIPPED.read_text("utf-8")


def test_an_edit_to_any_source_makes_it_stale(copy):
    assert not is_stale(project=copy)
    for path in source_files(copy):
        original = (copy / path).read_bytes()
        (copy / path).write_bytes(original + b" ")
        assert is_stale(project=copy), path
        (copy / path).write_bytes(original)
    (copy / "lean" / "New.lean").touch()
    assert is_stale(project=copy)


@pytest.mark.parametrize("content", [None, "", "[]", "{}"])
def test_a_missing_or_broken_file_is_stale(tmp_path, content):
    path = tmp_path / "specification.json"
    if content is not None:
        path.write_text(content)
    assert is_stale(path)


def test_check_catches_a_file_edited_by_hand(tmp_path, monkeypatch, capsys):
    assert extraction.main(["--check"]) == 0
    edited = json.loads(SHIPPED.read_bytes())
    edited["constants"]["beliefLow"] = "1/10"
    (tmp_path / "edited.json").write_text(json.dumps(edited))
    monkeypatch.setattr(extraction, "SHIPPED", tmp_path / "edited.json")
    assert extraction.main(["--check"]) == 1
    assert "is stale" in capsys.readouterr().err


LAYER, STACK = ("Layer", "Construction", "ConstructionLemmas"), ("Stack", "Weights", "Step")


@pytest.mark.parametrize(
    ("files", "entry", "edited"),
    [
        (LAYER, "(2 * beta)", "(3 * beta)"),
        (LAYER, "single (scratchDim s) 1", "single (scratchDim 0) 1"),
        (STACK, "(source + 1, 2 * beta)", "(source + 1, 3 * beta)"),
        (STACK, "[(3, 1), (9, 1)]", "[(3, 2), (9, 1)]"),
    ],
)
def test_editing_a_matrix_entry_breaks_the_build(copy, files, entry, edited):
    folder, weights, lemmas = files
    proofs = f"BPVerify.{folder}.{lemmas}"
    shutil.copytree(build(proofs).folder / ".lake" / "build", copy / ".lake" / "build")
    build(proofs, project=copy)
    source = copy / "lean" / "BPVerify" / folder / f"{weights}.lean"
    assert source.read_text("utf-8").count(entry) == 1
    source.write_text(source.read_text("utf-8").replace(entry, edited), "utf-8")
    with pytest.raises(ToolchainError, match=rf"error: .*{lemmas}\.lean"):
        build(proofs, project=copy)


def test_gates_split_in_order_and_in_logarithmic_depth():
    def leaves(split, depth=0):
        if isinstance(split, int):
            return [(split, depth)]
        left, right = split
        return leaves(left, depth + 1) + leaves(right, depth + 1)

    splits = json.loads(SHIPPED.read_bytes())["constructions"]["sum-product"]["splits"]
    assert len(splits) == 16
    for arity, split in enumerate(splits, 1):
        inputs, depths = zip(*leaves(split), strict=True)
        assert inputs == tuple(range(arity))
        assert max(depths) == math.ceil(math.log2(arity))
