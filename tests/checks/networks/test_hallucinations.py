import json

import pytest

import bpverify
from tests.networks import write

WET = {"Wet": "yes"}
RAIN_IF_WET = 0.168 / (0.168 + 0.312)
CLAIMS = {
    "a.json": json.dumps({"Rain": {"yes": 0.9}, "Wet": {"yes": 1}, "Hose": {"None": 0.3}}),
    "wide.csv": "P(Rain=yes),Wet=yes,P(Hose=None)\n0.9,1,0.3\n",
    "long.csv": "Answers\nVariable;State;Probability\nrain;YES;90%\n;;\nWet;yes;1\nHose;None;0,3\n",
}


@pytest.mark.parametrize("name", CLAIMS)
def test_wrong_nodes_come_worst_first(tmp_path, name):
    result = bpverify.hallucinations(write(tmp_path), write(tmp_path, CLAIMS[name], name), WET)
    assert [(each.variable, each.state) for each in result.differences] == [
        ("Rain", "yes"),
        ("Hose", "None"),
    ]
    assert result.worst == pytest.approx(0.9 - RAIN_IF_WET)
    assert (result.exit_status, result.compared) == (1, 3)


def test_a_function_that_ignores_the_evidence_is_caught(tmp_path):
    result = bpverify.hallucinations(write(tmp_path), lambda _: {"Rain": {"yes": 0.2}}, [{}, WET])
    (wrong,) = result.differences
    assert (wrong.case, wrong.true, result.unclaimed) == (2, pytest.approx(RAIN_IF_WET), 4)


def test_the_output_of_infer_holds_across_batches(tmp_path):
    cases, output = [WET, {}, {"Hose": "NA"}] * 6000, tmp_path / "out.csv"
    bpverify.infer(write(tmp_path), cases, output=output)
    assert bpverify.hallucinations(write(tmp_path), output, cases, tolerance=0)
    cases[-1] = WET
    assert bpverify.hallucinations(write(tmp_path), output, cases).differences[0].case == 18_000


def test_a_claim_can_state_its_evidence(tmp_path):
    claim = [{"evidence": WET, "marginals": {"Rain": {"yes": RAIN_IF_WET}}}]
    assert bpverify.hallucinations(write(tmp_path), claim)
    with pytest.raises(bpverify.InputError, match="other evidence"):
        bpverify.hallucinations(write(tmp_path), claim, {"Wet": "no"})


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("{}", "a.json", "no probability is claimed"),
        ('{"Rain": {"yes": NaN}}', "a.json", "not a finite number"),
        ('{"Rain": 0.3}', "a.json", "Rain needs"),
        ('{"Rain": {"yes": 0.9, "yes": 0.2}}', "a.json", "given twice"),
        ('{"Rain": {"yes": 0.9, "YES": 0.2}}', "a.json", "claimed twice"),
        ("Rain=yes\n0.2\n0.2\n", "a.csv", r"2 case\(s\) are claimed, but 1 given"),
        ("Rain=yes,Wet=yes\n0,2,0,48\n", "a.csv", "line 2: it has 4 cells"),
        ("Rain,Wet\n0.2,0.48\n", "a.csv", "line 1: the headings are"),
    ],
)
def test_an_unusable_claim_never_holds(tmp_path, text, name, message):
    with pytest.raises(bpverify.InputError, match=message):
        bpverify.hallucinations(write(tmp_path), write(tmp_path, text, name))
