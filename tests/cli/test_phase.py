import pytest


@pytest.mark.parametrize(
    ("gate", "failed"),
    [("sigmoid(s)", []), ("softmax", ["C4"]), ("relu(s)", ["C2", "C3"]), ("s + s^3/6", ["C2"])],
)
def test_check(cli, gate, failed):
    run = cli("phase", "check", "--gate", gate, "--head-size", 4, "--json")
    assert run.returncode == bool(failed)
    assert run.json["conditions"] == {name: name not in failed for name in ("C1", "C2", "C3", "C4")}
    assert [*run.json["witnesses"]] == failed
    assert (run.json["operating_range"]["low"], len(run.json["noise"]["phase"])) == (-2, 19)


def test_a_module_with_plot_and_report(cli, tmp_path):
    (code := tmp_path / "gate.py").write_text("from torch import nn\ngate = nn.GELU()\n")
    plot, report = tmp_path / "noise.svg", tmp_path / "report.html"
    run = cli("phase", "check", "--model", f"{code}:gate", "--plot", plot, "--report", report)
    assert run.returncode == 3
    assert "gelu" in run.stdout
    assert "phase error" in plot.read_text()
    assert "Measured phase noise" in report.read_text()


def test_bench(cli, tmp_path):
    options = ["--task", "multi-pitch", "--size", 8, "--steps", 2, "--rate", 0.01, "--seeds", 1]
    run = cli("phase", "bench", *options, "--plot", plot := tmp_path / "cells.svg")
    assert run.returncode == 0
    assert run.stdout.count("article") == 6
    assert "chance" in run.stdout
    assert "complex-screen" in plot.read_text()


@pytest.mark.parametrize(
    "arguments",
    [["check", "--gate", "sigmoid("], ["check", "--gate", "s", "--plot", "a.doc"], ["check"]],
)
def test_bad_input(cli, arguments):
    run = cli("phase", *arguments)
    assert (run.returncode, run.stdout, run.stderr[:6]) == (2, "", "error:")
