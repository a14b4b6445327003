import re
from fractions import Fraction

import pytest
from safetensors.torch import load_file, save_file

import bpverify
from bpverify.bridge.certificate import certificate_text, checker_bound, kernel_objection
from bpverify.checks.gather_update.certificate import integer_weights
from tests import layers
from tests.conftest import ROOT

CHECKPOINT = ROOT / "tests" / "data" / "format1.safetensors"
STORED = ROOT / "tests" / "data" / "format1.lean"


def exact(weights):
    return integer_weights(bpverify.GatherUpdate.from_tensors(weights))


def test_a_stored_certificate_checks_as_windows_saves_it(cli, tmp_path):
    copy = tmp_path / "C.lean"
    copy.write_text(STORED.read_text("utf-8") + "\n\n", encoding="utf-8-sig", newline="\r\n")
    run = cli("verify", CHECKPOINT, "--check-certificate", copy, "--json")
    assert (run.returncode, run.json["certificate"]["verdict"]) == (0, "proved")


def test_a_layer_with_swapped_heads_and_a_complement_gets_a_certificate(tmp_path):
    weights = layers.perturbed(layers.constructed(3), 1e-6, 1)
    weights |= {name: each.flip(0) for name, each in weights.items() if name.startswith("attn")}
    weights["ffn.read"][0] *= -1
    weights["ffn.read_bias"][0], weights["ffn.weight"][0] = 1, -1
    result = bpverify.verify(weights, tolerance=0.002, certificate=tmp_path / "C.lean")
    assert result.verdict == "certified"
    assert "≤ 1 / 500 :=" in (tmp_path / "C.lean").read_text("utf-8")


def test_lean_rejects_a_damaged_weight_and_a_tolerance_below_the_error():
    weights = load_file(CHECKPOINT)
    error = layers.numpy_errors(weights, *layers.every_input(2, 5)).max()
    assert checker_bound(exact(weights), 300) >= error
    assert "above the tolerance" in kernel_objection(exact(weights), Fraction(0.99 * error), 300)
    weights["attn.query"][0] *= -1
    assert "above the tolerance" in kernel_objection(exact(weights), Fraction(1, 100), 300)


def test_no_file_is_written_when_the_checker_falls_short(tmp_path):
    result = bpverify.verify(layers.mixed_head(2), certificate=tmp_path / "C.lean")
    assert (result.verdict, result.certificate.verdict) == ("undecided", "undecided")
    assert not list(tmp_path.iterdir())


def test_a_certificate_of_other_weights_fails(cli, tmp_path):
    save_file(layers.perturbed(load_file(CHECKPOINT), 1e-7, 0), tmp_path / "other")
    run = cli("verify", tmp_path / "other", "--check-certificate", STORED, "--json")
    assert (run.returncode, run.json["certificate"]["verdict"]) == (1, "refuted")
    assert run.json["verdict"] != "certified"


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("x.Valid →", "False →", 2),
        ("certify weights", "sorry", 2),
        ("open BPVerify ", '#eval IO.FS.writeFile "{mark}" ""\nopen BPVerify ', 2),
        ("format 1", "format 2", 2),
        ("≤ 1 / 100", "≤ 100 / 100", 2),
        ("Input Real 2", "Input Real 0", 1),
        ("- x.reference", "x.reference", 1),
    ],
)
def test_an_edited_certificate_fails_and_never_runs(cli, tmp_path, old, new, status):
    text, mark = STORED.read_text("utf-8"), tmp_path / "ran"
    assert old in text
    (tmp_path / "C.lean").write_text(text.replace(old, new.format(mark=mark)), "utf-8")
    assert (
        cli("verify", CHECKPOINT, "--check-certificate", tmp_path / "C.lean").returncode == status
    )
    assert not mark.exists()


def test_the_integers_are_the_exact_weights():
    weights = load_file(CHECKPOINT)
    text = certificate_text(exact(weights), Fraction(1, 100))
    scale = int(re.search(r"scale := (\d+)", text)[1])
    listed = re.findall(r"-?\d+", re.search(r"value :=(.*)read :=", text, re.S)[1])
    assert [Fraction(int(each), scale) for each in listed] == weights[
        "attn.value"
    ].flatten().tolist()


def test_a_layer_too_large_for_the_kernel_is_refused_at_once(tmp_path):
    with pytest.raises(bpverify.InputError, match="17 tokens; the limit is 16"):
        bpverify.verify(layers.constructed(17), certificate=tmp_path / "C.lean")
