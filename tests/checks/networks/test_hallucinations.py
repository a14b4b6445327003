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
        ("case,Rain=yes\n1,0.2\n1,0.2\n", "a.csv", "line 3: case 1 is given twice"),
        ("case,Rain=yes\n0,0.2\n", "a.csv", "numbered from 1"),
        ("case,Case,Rain=yes\n1,2,0.2\n", "a.csv", "case heads two columns"),
        (",Rain=yes\n1,0.2\n0,0.2\n", "a.csv", "line 3: column 1 has no heading"),
        ("Rain=yes,,Rain=no\n0.2,x,0.8\n", "a.csv", "column 2 holds 'x'"),
        ("variable,state,probability,evidence\nRain,yes,0.2,Wet=yes\n", "a.csv", "'evidence'"),
        ('{"given": {"Wet": "yes"}, "marginals": {"Rain": {"yes": 0.2}}}', "a.json", "'given'"),
        ('{"Evidence": {}, "cases": [{"Rain": {"yes": 0.2}}]}', "a.json", "'Evidence'"),
        ('{"evidence": [], "cases": [{"Rain": {"yes": 0.2}}]}', "a.json", "evidence maps"),
        ('{"marginals": {}, "cases": [{"Rain": {"yes": 0.2}}]}', "a.json", "must repeat"),
    ],
)
def test_an_unusable_claim_never_holds(tmp_path, text, name, message):
    with pytest.raises(bpverify.InputError, match=message):
        bpverify.hallucinations(write(tmp_path), write(tmp_path, text, name))


@pytest.mark.parametrize(("first", "second", "holds"), [(2, 1, True), (1, 2, False)])
def test_case_numbers_are_honoured(tmp_path, first, second, holds):
    said = {first: 0.2, second: RAIN_IF_WET}
    wide = "case,P(Rain=yes)\n" + "".join(f"{case},{p}\n" for case, p in said.items())
    listed = [{"case": case, "marginals": {"Rain": {"yes": p}}} for case, p in said.items()]
    for claim in (write(tmp_path, wide, "a.csv"), listed):
        assert bool(bpverify.hallucinations(write(tmp_path), claim, [WET, {}])) == holds


def test_evidence_beside_the_cases_belongs_to_each(tmp_path):
    cases = [
        {"Rain": {"yes": 0.2}},
        {"evidence": {"Hose": "None"}, "marginals": {"Rain": {"yes": 1}}},
    ]
    result = bpverify.hallucinations(write(tmp_path), {"evidence": WET, "cases": cases})
    assert [(each.case, each.true) for each in result.differences] == [
        (1, pytest.approx(RAIN_IF_WET))
    ]
    with pytest.raises(bpverify.InputError, match="two different states"):
        bpverify.hallucinations(write(tmp_path), {"evidence": {"Hose": "NA"}, "cases": cases})


def test_a_function_that_states_other_evidence_is_refused(tmp_path):
    answer = {"evidence": WET, "marginals": {"Rain": {"yes": 0.2}}}
    with pytest.raises(bpverify.InputError, match="other evidence"):
        bpverify.hallucinations(write(tmp_path), lambda _: answer)


@pytest.mark.parametrize("table", ["Wet\nyes\n", "Wet\nyes\nno\n"])
def test_every_field_of_infer_is_known(tmp_path, cli, table):
    network, cases = write(tmp_path), write(tmp_path, table, "cases.csv")
    claim = write(
        tmp_path, cli("infer", network, "--evidence-file", cases, "--json").stdout, "a.json"
    )
    assert bpverify.hallucinations(network, claim, evidence_file=cases)
