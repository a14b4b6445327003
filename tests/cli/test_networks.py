import pytest
import torch

import bpverify
from tests.networks import write


def test_infer(cli, tmp_path):
    run = cli("infer", write(tmp_path), "--evidence", "Wet=yes", "--json")
    assert (run.returncode, run.json["exact"]) == (0, True)
    assert run.json["marginals"]["Rain"] == pytest.approx({"yes": 0.35, "no": 0.65})
    text = cli("infer", write(tmp_path), "-e", "Wet=yes").stdout
    assert text.startswith("EXACT")
    assert "yes 0.35  no 0.65" in text
    assert "-0.733969" in text


def test_loopy_never_calls_itself_exact(cli, tmp_path):
    assert cli("infer", write(tmp_path), "--loopy", "--json").json["exact"] is False
    assert "exact" not in cli("infer", write(tmp_path), "--loopy").stdout.lower()
    assert cli("infer", write(tmp_path), "--loopy", "--iterations", 1).returncode == 3


def test_the_json_of_a_file_of_cases_is_a_claim_that_holds(cli, tmp_path):
    given = "--evidence-file", write(tmp_path, "Wet\nyes\nno\n", "cases.csv")
    run = cli("infer", write(tmp_path), *given, "--json")
    assert run.json["cases"][0]["marginals"]["Rain"]["yes"] == pytest.approx(0.35)
    claim = write(tmp_path, run.stdout, "claim.json")
    assert cli("hallucinations", write(tmp_path), claim, *given).returncode == 0
    wrong = cli("hallucinations", write(tmp_path), claim, *given, "-e", "Hose=NA", "--json")
    assert (wrong.returncode, wrong.json["differences"][0]["variable"]) == (1, "Hose")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-e", "Wet"], "VARIABLE=STATE"),
        (["-e", "Wet=yes", "-e", "wet=no"], "two different states"),
        (["--damping", "0.1"], "belongs to --loopy"),
        (["--loopy", "--damping", "1"], "the damping must be"),
        (["--memory", "1e-9"], "--loopy"),
        (["--device", f"cuda:{torch.cuda.device_count()}"], "finds no GPU"),
        (["--evidence-file", "absent.csv"], "absent.csv: No such file"),
        (["-o", "rain.bif"], "it is an input"),
    ],
)
def test_bad_usage_is_one_line(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    run = cli("infer", write(tmp_path), *options)
    assert run.returncode == 2
    assert message in run.stderr.splitlines()[-1]


def test_implicit_draws(cli, tmp_path):
    bpverify.construct(3, checkpoint := tmp_path / "layer.safetensors")
    run = cli("implicit", checkpoint, "-o", tmp_path / "graph.svg", "--json")
    assert (run.returncode, run.json["verdict"]) == (0, "holds")
    assert (tmp_path / "graph.svg").read_text().count('class="edge"') == 12
    again = cli("implicit", checkpoint, "--inputs", write(tmp_path, run.stdout, "a.json"), "--json")
    assert again.json["forward"] == run.json["forward"]
