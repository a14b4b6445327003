import itertools
import json
import math

import numpy as np
import pytest

import bpverify
from bpverify.models.networks.graph import Schedule
from tests.networks import write

CASES = [{"Rain": "yes", "Hose": "None"}, {"Hose": "NA", "Wet": "no"}, {"Hose": "TRUE"}]
CLEAN = "Rain,Hose,Wet\nyes,None,\n,NA,no\n,TRUE,\n"


def test_the_shared_networks_give_their_recorded_posteriors(shared):
    recorded = sorted((shared / "networks").glob("*.expected.json"))
    assert len(recorded) >= 21
    for file in recorded:
        stem = file.name.partition(".")[0]
        (path,) = [p for s in ("bif", "xmlbif", "uai") for p in file.parent.glob(f"{stem}.{s}")]
        cases = [each for each in json.loads(file.read_bytes())["cases"] if "error" not in each]
        result = bpverify.infer(path, [each["evidence"] for each in cases])
        for index, case in enumerate(cases):
            found = result.posteriors(index)
            for variable, expected in case["marginals"].items():
                assert found[variable] == pytest.approx(expected, abs=1e-9), (stem, variable)
            log = result.log_evidence[index] + ("log_Z" in case) * result.log_partition
            assert log == pytest.approx(case.get("log_Z", case.get("log_evidence", log)), abs=1e-9)
            if "evidence_file" in case:
                again = bpverify.infer(path, evidence_file=file.parent / case["evidence_file"])
                assert again.log_evidence[0] == pytest.approx(result.log_evidence[index])


def test_a_chain_of_ten_thousand_does_not_underflow():
    builder = bpverify.NetworkBuilder().prior("0", 0.5)
    for v in range(1, 10_000):
        builder.variable(str(v)).conditional(str(v), [str(v - 1)], [[0.9, 0.1], [0.1, 0.9]])
    evidence = {str(v): ("false", "true")[v % 2] for v in range(10_000) if v != 5000}
    result = bpverify.infer(builder, evidence)
    assert result.posteriors()["5000"]["true"] == pytest.approx(0.81 / 0.82)
    assert result.log_evidence[0] == pytest.approx(math.log(0.5 * 0.82) + 9997 * math.log(0.1))


@pytest.mark.parametrize("loopy", [False, True])
def test_a_thousand_children_that_nearly_cancel(loopy):
    builder = bpverify.NetworkBuilder().prior("cause", 0.5)
    for v in range(1000):
        builder.variable(str(v)).conditional(str(v), ["cause"], [[0.99, 0.01], [0.01, 0.99]])
    evidence = {str(v): "true" if v <= 500 else "false" for v in range(1000)}
    result = bpverify.infer(builder, evidence, loopy=loopy, damping=0)
    assert result.posteriors()["cause"]["false"] == pytest.approx(1 / (1 + 99**2))
    assert result.log_evidence[0] == pytest.approx(499 * math.log(0.0099) + math.log(0.4901))


def test_gates_of_sixty_four_inputs():
    builder, inputs = bpverify.NetworkBuilder(), [f"in{v}" for v in range(64)]
    for name in inputs:
        builder.prior(name, 0.02)
    either = builder.or_gate("any", inputs)
    result = bpverify.infer(either, [{}, {"any": "true"}])
    assert result.marginals["any"][0, 1] == pytest.approx(1 - 0.98**64)
    assert result.marginals["in7"][1, 1] == pytest.approx(0.02 / (1 - 0.98**64))
    builder.and_gate("all", inputs).noisy_or("noisy", dict.fromkeys(inputs, 0.5), leak=0.1)
    result = bpverify.infer(builder, [{}, {"all": "true"}])
    assert result.marginals["noisy"][0, 0] == pytest.approx(0.9 * 0.99**64)
    assert result.log_evidence[1] == pytest.approx(64 * math.log(0.02))


def clique(size, agreement):
    builder = bpverify.NetworkBuilder()
    for v in range(size):
        builder.variable(str(v)).factor([str(v)], [1, 1.05])
    for pair in itertools.combinations(map(str, range(size)), 2):
        builder.factor(pair, [agreement, 1, 1, agreement])
    return builder


def test_a_tree_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(bpverify.InputError, match=r"entries and needs .* GiB.*--loopy"):
        bpverify.infer(clique(40, 1.01))
    result = bpverify.infer(clique(40, 1.01), loopy=True)
    assert (result.exact, result.converged) == (False, True)
    assert "BPVerify.belief_eq_marginal" not in result.rests_on


def test_loopy_reports_that_it_did_not_converge():
    result = bpverify.infer(clique(4, 0.1), loopy=True, damping=0, iterations=200)
    assert (result.heading, result.exit_status, result.iterations) == ("NOT CONVERGED", 3, 200)
    assert bpverify.infer(clique(4, 0.1), loopy=True, damping=0.8).converged


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ({"Rain": "no", "Hose": "None", "Wet": "yes"}, "^impossible evidence: Rain=no, Hose=None"),
        ([{}, {"Rain": "yes", "Hose": "TRUE", "Wet": "no"}], "^case 2: impossible"),
        ({"Rian": "no"}, "did you mean 'Rain'"),
        ([{}, {"Rain": "yess"}], "case 2: 'yess' is not a state of Rain; did you mean 'yes'"),
        ([], "no cases"),
    ],
)
@pytest.mark.parametrize("loopy", [False, True])
def test_bad_evidence_is_named(tmp_path, cases, message, loopy):
    with pytest.raises(bpverify.InputError, match=message):
        bpverify.infer(write(tmp_path), cases, loopy=loopy)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.upper(),
        CLEAN.replace("\n", "\r\n\r\n  \r\n"),
        "\ufeffGarden survey,,\n\n" + CLEAN,
        ",Rain,Hose,Wet\n0,yes,None,\n1,,NA,no\n2,,TRUE,\n",
        "Unnamed: 0,Rain,Hose,Wet\n7,yes,None,\n3,,NA,no\n5,,TRUE,\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, table):
    found = bpverify.infer(write(tmp_path), evidence_file=write(tmp_path, table, "cases.csv"))
    expected = bpverify.infer(write(tmp_path), CASES)
    assert np.array_equal(found.marginals["Hose"], np.eye(3))
    assert np.array_equal(found.log_evidence, expected.log_evidence)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("Wet", "Wett"), "line 1, the header: .*did you mean 'Wet'"),
        (CLEAN + "maybe,,\n", "line 5: 'maybe' is not a state of Rain"),
        (CLEAN + "no,None,yes\n", "line 5: impossible evidence"),
        (CLEAN + "no,NA\n", "line 5 has 2 cells"),
        ("Rain,Hose\n", "holds no cases"),
        (",Hose\nyes,NA\n", "line 2: column 1 has no heading"),
        ("Rain\n\nyes\n\nno\n", "line 2 is blank"),
    ],
)
def test_a_bad_table_names_its_line_and_writes_nothing(tmp_path, table, message):
    cases, output = write(tmp_path, table, "cases.csv"), tmp_path / "out.csv"
    with pytest.raises(bpverify.InputError, match=message):
        bpverify.infer(write(tmp_path), evidence_file=cases, output=output)
    assert not output.exists()


def test_a_row_of_separators_is_a_case_and_says_so(tmp_path):
    result = bpverify.infer(write(tmp_path), evidence_file=write(tmp_path, CLEAN + ",,\n", "c.csv"))
    assert len(result.log_evidence) == 4
    assert "line 5" in result.notes[0]


def test_a_blank_line_in_a_single_column_is_a_case(tmp_path):
    cases = write(tmp_path, "Rain\nyes\n\nno\n\n", "c.csv")
    result = bpverify.infer(write(tmp_path), evidence_file=cases)
    assert result.marginals["Rain"][:, 0] == pytest.approx([1, 0.2, 0])
    assert "line 3" in result.notes[0]


@pytest.mark.parametrize("rare", [1e-10, 1e-40])
def test_loopy_waits_for_tiny_messages(rare):
    builder = bpverify.NetworkBuilder().prior("fault", rare).variable("alarm")
    builder.conditional("alarm", ["fault"], [[1, rare / 99], [0, 1]])
    result = bpverify.infer(builder, {"alarm": "true"}, loopy=True)
    assert result.converged
    assert result.posteriors()["fault"]["true"] == pytest.approx(0.99)
    module = bpverify.compile_network(builder, loopy=Schedule())
    assert module(module.likelihoods([{"alarm": "true"}])).beliefs[0, 1].item() == pytest.approx(
        0.99
    )
    assert not bpverify.infer(builder, {"alarm": "true"}, loopy=True, iterations=35).converged
