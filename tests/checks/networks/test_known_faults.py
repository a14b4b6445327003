"""The files in ../shared/faults, each with its right answer."""

import pytest

import bpverify


@pytest.fixture
def faults(shared, monkeypatch):
    monkeypatch.chdir(shared / "faults")


pytestmark = pytest.mark.usefixtures("faults")


@pytest.mark.parametrize(
    ("network", "options", "variable", "expected"),
    [
        ("pyagrum_two_parents.uai", {}, "1", [0.815]),
        ("pyagrum_two_parents.uai", {"evidence_file": "two_cases.evid"}, "0", [0, 0.9]),
        ("garden.bif", {"evidence_file": "one_column_blank.csv"}, "wet", [1, 0.37792, 0]),
        ("garden.bif", {"evidence_file": "pandas_index.csv"}, "wet", [1, 0]),
        ("rare_tree.bif", {"cases": {"alarm": "on"}, "loopy": True}, "fault", [990 / 991]),
        ("intervals.bif", {}, "risk", [0.54]),
        ("spaces.bif", {}, "risk", [0.54]),
    ],
)
def test_posteriors(network, options, variable, expected):
    assert bpverify.infer(network, **options).marginals[variable][:, 0] == pytest.approx(expected)


def test_a_transposed_table_is_refused():
    with pytest.raises(bpverify.InputError, match="slowest axis"):
        bpverify.infer("bayes_child_slowest.uai")


@pytest.mark.parametrize(
    ("claim", "cases"),
    [("claims_case_order.csv", "wet_yes_no.csv"), ("claims_top_evidence.json", None)],
)
def test_claims_are_refuted(claim, cases):
    assert bpverify.hallucinations("garden.bif", claim, evidence_file=cases).exit_status == 1
