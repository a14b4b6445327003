import contextlib
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bpverify
from bpverify.models.networks.bif import parse_bif
from bpverify.models.networks.uai import parse_uai, parse_uai_evidence
from tests.networks import RAIN, write

JAVABAYES = """
// a comment
network "A garden" { property "author = someone; else" ; }
variable "Rain" { type discrete[2] { "yes" "no" }; property "position = (1, 2)" ; }
variable "Hose" { /* another */ type discrete[3] { "None" "NA" "TRUE" }; }
variable "Wet" { type discrete[2] { "yes" "no" }; }
probability ( "Rain" ) { table 0.2 0.8 ; }
probability ( "Hose" "Rain" ) { table 0.7 0.3 0.2 0.3 0.1 0.4 ; }
probability ( "Wet" | "Rain" "Hose" ) {
  ("no" "TRUE") 0.6 0.4; ("yes" "NA") 9e-1 1E-1; default 0.5 0.5;
  ("no" "None") 0 1; ("yes" "TRUE") 1 0; ("yes" "None") 0.8 0.2;
}
"""
XML = """<?xml version="1.0"?><BIF VERSION="0.3"><NETWORK><NAME>garden</NAME>
<VARIABLE><NAME>Rain</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<VARIABLE><NAME>Hose</NAME><OUTCOME>None</OUTCOME><OUTCOME>NA</OUTCOME><OUTCOME>TRUE</OUTCOME>
</VARIABLE><VARIABLE><NAME>Wet</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<DEFINITION><FOR>Rain</FOR><TABLE>0.2 0.8</TABLE></DEFINITION>
<DEFINITION><FOR>Hose</FOR><GIVEN>Rain</GIVEN><TABLE>.7 .2 .1 .3 .3 .4</TABLE></DEFINITION>
<DEFINITION><FOR>Wet</FOR><GIVEN>Rain</GIVEN><GIVEN>Hose</GIVEN>
<TABLE>.8 .2 .9 .1 1 0 0 1 .5 .5 .6 .4</TABLE></DEFINITION></NETWORK></BIF>"""
UAI = """BAYES 3 2 3 2  3 1 0 2 0 1 3 0 1 2
2 .2 .8  6 .7 .2 .1 .3 .3 .4  12 .8 .2 .9 .1 1 0 0 1 .5 .5 .6 .4"""
WET = [0.8, 0.2, 0.9, 0.1, 1, 0, 0, 1, 0.5, 0.5, 0.6, 0.4]
ENTRIES = [0.2, 0.8, 0.7, 0.2, 0.1, 0.3, 0.3, 0.4, *WET]
NEARLY = RAIN.replace("0.2, 0.8;", "0.201, 0.804;")


@pytest.mark.parametrize(
    ("text", "name"),
    [(RAIN, "a.bif"), (JAVABAYES, "a.BIF"), (NEARLY, "a.bif"), (XML, "a.xmlbif"), (UAI, "a.uai")],
)
def test_every_format_gives_the_same_tables(tmp_path, text, name):
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    for path in (write(tmp_path, text, name), packed):
        network = bpverify.read_network(path)
        assert [each.scope for each in network.factors] == [(0,), (0, 1), (0, 1, 2)]
        assert network.entries() == pytest.approx(ENTRIES)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (RAIN.replace("(no, NA) 0.5, 0.5;", ""), "a.bif", r"line 8: .*Wet .*row \(no, NA\)"),
        (RAIN.replace("0.2, 0.8;", "0.2, 0.7, 0.1;"), "a.bif", "line 6: .*Rain: found 3 numbers"),
        (RAIN.replace("0.3, 0.3, 0.4", "0.3, 0.3, 0.3"), "a.bif", "Hose.*Rain=no sums to 0.9"),
        (
            RAIN.replace("(no, NA)", "(no, None)"),
            "a.bif",
            r"line 10: .*\(no, None\) is given twice",
        ),
        (RAIN.replace("(no, NA)", "(no, TRUER)"), "a.bif", "line 10: .*did you mean 'TRUE'"),
        (RAIN.replace("Rain ) { table", "Rain | Wet ) { default"), "a.bif", "cycle: .*Wet -> Rain"),
        (RAIN.replace("0.2, 0.8;", "-0.2, 1.2;"), "a.bif", "Rain holds -0.2"),
        (RAIN[:-3], "a.bif", "ends inside a block"),
        (XML.replace("0.2 0.8", "nan 1"), "a.xml", "Rain holds nan"),
        (XML.replace(" .6 .4", ""), "a.xml", "Wet has 10 entries, but needs 12"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "a.xml", "entities"),
        (UAI.replace(" 6 ", " 5 "), "a.uai", "table 1 has 5 entries, but its scope needs 6"),
        ("MARKOV 99999999", "a.uai", "the limit is"),
        (RAIN, "a.net", "ends in one of"),
        (RAIN, "a.bif.gz", "Not a gzipped file"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, name, message):
    with pytest.raises(bpverify.InputError, match=f"{name}: .*{message}"):
        bpverify.read_network(write(tmp_path, text, name))


@given(st.sampled_from([(parse_bif, JAVABAYES), (parse_uai, UAI)]), st.data())
def test_damaged_text_is_read_or_refused_but_never_crashes(sample, data):
    parse, text = sample
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(st.text('019.-e"{}();|a ', max_size=3)) + text[at + 2 :]
    with contextlib.suppress(bpverify.InputError):
        assert np.isfinite(parse(damaged).entries()).all()


def test_both_layouts_of_uai_evidence():
    assert parse_uai_evidence("2 0 1 2 0") == [[("0", "1"), ("2", "0")]]
    assert parse_uai_evidence("1\n2 0 1 2 0") == [[("0", "1"), ("2", "0")]]
    assert parse_uai_evidence("2\n1 0 1\n1 2 0") == [[("0", "1")], [("2", "0")]]


def test_a_pgmpy_model(tmp_path):
    readwrite = pytest.importorskip("pgmpy.readwrite", reason="pgmpy is in the bench extra")
    (tmp_path / "a.xml").write_text(XML)
    model = readwrite.XMLBIFReader(str(tmp_path / "a.xml")).get_model()
    expected = bpverify.infer(write(tmp_path), {"Wet": "yes"}).posteriors()
    for each in (model, model.to_markov_model()):
        found = bpverify.infer(each, {"Wet": "yes"}).posteriors()
        assert found["Hose"] == pytest.approx(expected["Hose"])


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        ("2\n1 0 1\n0\n", [[("0", "1")], []]),
        ("2\n0\n1 2 1\n", [[], [("2", "1")]]),
        ("2\n0 1\n2 1\n", [[("0", "1"), ("2", "1")]]),
        ("2 0 1 2 1", [[("0", "1"), ("2", "1")]]),
        ("0", [[]]),
    ],
)
def test_lines_decide_between_the_layouts_of_uai_evidence(text, cases):
    assert parse_uai_evidence(text) == cases


@pytest.mark.parametrize("text", ["2 1 0 1 0", "2\n0\n1\n2 1"])
def test_uai_evidence_that_fits_both_layouts_is_refused(text):
    with pytest.raises(bpverify.InputError, match="one case or as 2"):
        parse_uai_evidence(text)


PYAGRUM = (
    "BAYES\n3\n2 3 2 \n3\n1 0   # Rain\n2 0 1   # Hose\n3 0 1 2   # Wet\n\n\n2\n  .2 .8 \n\n"
    "6\n  .7 .2 .1 \n  .3 .3 .4 \n\n12\n  .8 .2 \n  0 1 \n  .9 .1 \n  .5 .5 \n  1 0 \n  .6 .4 \n\n"
)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_pyagrum_lists_the_first_parent_fastest(end):
    found, expected = (
        bpverify.infer(parse_uai(text), {"2": "0"}).posteriors()
        for text in (PYAGRUM.replace("\n", end), UAI)
    )
    assert found["1"] == pytest.approx(expected["1"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PYAGRUM.replace("   #", " #"), "comments like pyAgrum's"),
        ("MARKOV\n2 # nbr Nodes\n2 2\n1 # nbr Factors\n2 1 0\n4 1 2 3 4", "pyAgrum writes"),
        ("BAYES 2 2 3 2 1 0 2 0 1  2 .5 .5  6 .7 .3 .2 .3 .1 .4", "table 1 sums to 1 only"),
        ("BAYES 2 2 3 2 1 0 2 1 0  2 .5 .5  6 .7 .3 .2 .3 .1 .4", "table 1 sums to 1 only"),
    ],
)
def test_a_uai_file_in_a_doubtful_order_is_refused(text, message):
    with pytest.raises(bpverify.InputError, match=message):
        parse_uai(text)


@pytest.mark.parametrize(
    "states",
    [("light jet", "full jet", "off"), ("[0_1]", "(1_2]", "(2_3)"), ("(0, 1]", "(1, 2)", "f(x) 2")],
)
def test_names_with_spaces_and_brackets(states):
    text = RAIN.replace("Hose", "Garden hose")
    for old, new in zip(("None", "NA", "TRUE"), states, strict=True):
        text = text.replace(old, new)
    network = parse_bif(text)
    assert network.states["Garden hose"] == states
    assert network.entries() == pytest.approx(ENTRIES)
