import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpverify.bridge.audit.source import code_only, unfinished_examples

NOT_CODE = [
    "-- sorry\n",
    "/- sorry /- nested\n sorry -/ sorry -/",
    '/-- a " sorry -/',
    r'"sorry \" -- sorry"',
    '"/- sorry"',
    'r#"sorry " sorry"#',
    "'\"'",
    "«sorry»",
]


@given(st.lists(st.sampled_from([*NOT_CODE, "sorry", "h'", "x - y", "\n"])))
def test_exactly_the_code_is_kept_and_stays_in_place(pieces):
    text = " ".join(pieces)
    code = code_only(text)
    assert code.split() == " ".join(p for p in pieces if p not in NOT_CODE).split()
    assert list(map(len, code.split("\n"))) == list(map(len, text.split("\n")))


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("example : False := sorry", [1]),
        ("#guard_msgs in example : False := by\n  skip\n\n  admit", [4]),
        ("example : Nat → False\n| _ => sorry", [2]),
        ("  example : False := sorry\n  example : False := sorry", [1, 2]),
        ("example : True := trivial\n#check (sorry : Nat)", []),
        ("def counterexample := sorry", []),
        ("example := queue.admit not_sorry ``sorryAx", []),
    ],
)
def test_sorry_counts_only_inside_an_example(source, lines):
    assert [each[-1] for each in unfinished_examples(source)] == lines
