import pytest

from bpverify.bridge.library import build
from bpverify.checks.derive.kernel import MODULES


def test_a_proof_as_json_and_as_a_lean_file(cli, tmp_path):
    path = tmp_path / "proof.lean"
    run = cli("derive", "-logit(a) = logit(b)", "--assume", "a + b = 1", "--json", "--lean", path)
    assert (run.returncode, run.json["verdict"], run.json["counterexample"]) == (0, "proved", None)
    assert "use the assumptions" in [step["rule"] for step in run.json["steps"]]
    assert path.read_text("utf-8") == run.json["lean"]
    assert build(*MODULES).lean(str(path)).returncode == 0


def test_a_counterexample(cli):
    run = cli("derive", "sigmoid(x) == x", "--real", "x", "--json")
    assert (run.returncode, run.json["verdict"], [*run.json["counterexample"]]) == (
        1,
        "refuted",
        ["x"],
    )


def test_latex(cli):
    run = cli("derive", "update(p, e) == q", "--solve", "e", "--latex")
    assert r"& e = \operatorname{update}\left(q, 1 - p\right) && \text{isolate e}" in run.stdout


def test_a_file_as_windows_saves_it(cli, tmp_path):
    path = tmp_path / "laws.txt"
    text = "# laws\r\n\r\nσ(-x) = 1 - σ(x); Real x  # symmetry\r\n\ta == 1 - a \r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    run = cli("derive", "--file", path, "--json")
    assert run.returncode == 1
    assert [each["verdict"] for each in run.json["results"]] == ["proved", "refuted"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a == a\n\nlogit(a == a", "line 3: unexpected '=='"),
        ("a == a".encode("utf-16"), "not UTF-8"),
        (b"# nothing", "no statement"),
        (b"a\n" * 2001, "the limit is 2,000"),
    ],
    ids=["syntax", "encoding", "empty", "long"],
)
def test_a_bad_file(cli, tmp_path, content, cause):
    (tmp_path / "laws.txt").write_bytes(content)
    run = cli("derive", "--file", tmp_path / "laws.txt")
    assert run.returncode == 2
    assert cause in run.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give one of"),
        (["a +* b"], "\n  a +* b\n     ^"),
        (["a < 1", "--solve", "a"], "only equations"),
        (["a == a", "--real", "x"], "not in the statement"),
        (["a == a", "--solve", "x"], "not in the equation"),
        (["a == a", "--assume", "a"], "needs ="),
        (["a^99999 == a"], "the limit is 1,000"),
        (["exp(x) == -1", "--real", "x", "--solve", "x"], "no solution"),
    ],
)
def test_bad_input(cli, arguments, cause):
    run = cli("derive", *arguments)
    assert run.returncode == 2
    assert cause in run.stderr
