import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests import layers


def test_construct_then_verify(cli, tmp_path):
    path = tmp_path / "proven.safetensors"
    assert cli("construct", "--tokens", 3, "-o", path).returncode == 0
    run = cli("verify", path, "--json", "--require-match")
    report = run.json
    assert (run.returncode, report["verdict"], report["task"]) == (0, "certified", "gather-update")
    assert report["counterexample"] is None
    assert report["error"]["lower"] <= report["error"]["upper"] <= report["tolerance"] == 0.01
    assert report["weights"]["match"] is True
    assert (report["weights"]["ffn"]["weight"], report["weights"]["ffn"]["bias"]) == ([1, 1], 0)
    assert len(report["worst_case"]["inputs"]["pointers"]) == 3


def test_the_report_names_the_part_and_the_theorems(cli, tmp_path):
    weights = layers.constructed(3)
    weights["ffn.weight"][0] = 1.5
    save_file(weights, tmp_path / "m")
    run = cli("verify", tmp_path / "m")
    assert run.returncode == 1
    assert run.stdout.startswith("REFUTED")
    assert "NO FFN off by 0.5" in " ".join(run.stdout.split())
    assert "BPVerify.construction_peaks" in run.stdout


def test_several_checkpoints_give_the_worst_status(cli, tmp_path):
    good, bad, missing = (tmp_path / name for name in ("good", "bad", "missing"))
    save_file(layers.constructed(2), good)
    save_file(layers.constructed(2, sharpness=1), bad)
    run = cli("verify", good, bad, "--json")
    assert (run.returncode, run.json["verdict"]) == (1, "refuted")
    assert [each["verdict"] for each in run.json["checkpoints"]] == ["certified", "refuted"]
    run = cli("verify", good, missing, bad)
    assert run.returncode == 2
    assert "no such file" in run.stdout
    assert "refuted" in run.stdout


def test_training_repeats_with_a_seed(cli, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run = cli(
            "train", "gather-update", "--steps", 20, "--seed", seed, "-o", tmp_path / name, "--json"
        )
        assert 0 < run.json["mae"] < 1
    a, b, c = (load_file(tmp_path / name)["attn.key"] for name in "abc")
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


@pytest.mark.parametrize(
    "arguments",
    [
        ["construct", "--tokens", 0, "-o", "m"],
        ["construct", "--tokens", 10**9, "-o", "m"],
        ["construct", "--sharpness", "nan", "-o", "m"],
        ["construct", "-o", "no/folder"],
        ["train", "other-task", "-o", "m"],
        ["train", "gather-update", "-o", "."],
        ["verify", "m", "--tolerance", "nan"],
        ["verify", "m", "--time-limit", 0],
        ["verify", "."],
    ],
)
def test_bad_usage_gets_status_2_and_writes_nothing(cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    run = cli(*arguments)
    assert (run.returncode, run.stderr[:6]) == (2, "error:")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_old_file(cli, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    assert "No space left" in cli("construct", "-o", tmp_path / "m").stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bpverify", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "sympy", "numpy", "rich"}
