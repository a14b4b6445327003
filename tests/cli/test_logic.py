import pytest

from bpverify.cli import logic
from bpverify.models.logic.search import STATES


@pytest.fixture
def model(cli, tmp_path):
    path = tmp_path / "model.safetensors"
    assert cli("logic", "compile", "b S a", "--alphabet", "abc", "-o", path).returncode == 0
    return path


def test_run(cli, model, tmp_path):
    assert [cli("logic", "run", model, each).returncode for each in ("cabb", "ac", "")] == [0, 1, 1]
    traced = cli("logic", "run", model, "cabb", "--trace", "--json").json
    assert traced["layers"][-1] == {"b S a": [0, 0, 1, 1, 1]}
    (tmp_path / "string").write_text("cab \n\n")
    assert cli("logic", "run", model, "--file", tmp_path / "string").stdout.startswith("ACCEPTED")
    assert "symbol 2, 'x'" in cli("logic", "run", model, "ax").stderr


def test_extract_and_equiv(cli, model):
    assert cli("logic", "extract", model, "--json").json["formula"] == "b S a"
    same = cli("logic", "equiv", model, "--regex", ".*ab*", "--json")
    assert (same.returncode, same.json["verdict"], same.json["counterexample"]) == (
        0,
        "holds",
        None,
    )
    other = cli("logic", "equiv", model, "O a", "--json")
    assert (other.returncode, other.json["counterexample"]) == (1, "ac")
    assert cli("logic", "equiv", model, "b S a", "--max-states", 1).returncode == 3
    assert cli("logic", "equiv", model).returncode == 2
    assert logic._STATES == STATES


def test_a_program_from_a_file(cli, tmp_path):
    (program := tmp_path / "p.brasp").write_text("first_is_a = leftmost [true] a(j) : false\n")
    given = "logic", "compile", "--program", program, "--alphabet", "ab", "--ties", "leftmost"
    assert cli(*given, "-o", tmp_path / "m.pt").returncode == 0
    assert cli("logic", "equiv", tmp_path / "m.pt", "--regex", "a.*").returncode == 0
    assert "first_is_a" in cli("logic", "run", tmp_path / "m.pt", "ab", "--trace").stdout


def test_leftmost_gives_its_reason(cli, tmp_path):
    run = cli(
        "logic", "compile", "Y a", "--alphabet", "ab", "--ties", "leftmost", "-o", tmp_path / "m"
    )
    assert (run.returncode, "(ab)^n" in run.stdout) == (1, True)


def test_classify_draws(cli, tmp_path):
    run = cli("logic", "classify", "--regex", "(aa)*", "--draw", tmp_path / "a.svg", "--json")
    assert (run.returncode, run.json["kind"], run.json["witness"]["part"]) == (0, "neither", "a")
    assert (tmp_path / "a.svg").read_text().count('stroke="red"') == 3
    assert cli("logic", "classify", "O a", "--draw", tmp_path / "a.txt").returncode == 2
