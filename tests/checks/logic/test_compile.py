import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bpverify
from benchmarks.formulas import ONCE_ONLY, all_strings, random_formula, text, truth

seeds = st.integers(0, 2**32)


def compiled(formula, alphabet="abc", **options):
    return bpverify.logic_compile(formula, alphabet=alphabet, **options).module


def positions(model, tokens):
    return (model(torch.tensor(tokens)) > 0).numpy()


@settings(max_examples=60)
@given(seeds, st.integers(0, 20))
def test_weights_equal_direct_evaluation_and_round_trip(seed, size):
    tree = random_formula(seed, size)
    result = bpverify.logic_compile(text(tree), alphabet="abc")
    for tokens in (all_strings("abc", length) for length in range(6)):
        assert np.array_equal(positions(result.module, tokens), truth(tree, tokens, "abc"))
    assert bpverify.logic_equiv(compiled(bpverify.logic_extract(result.module).formula), text(tree))
    assert bpverify.logic_equiv(result.module, "\n".join(result.program))


@given(seeds)
def test_leftmost_is_refused_just_when_the_language_has_a_cycle(seed):
    tree = random_formula(seed, 6, "ab")
    result = bpverify.logic_compile(text(tree), alphabet="ab", ties="leftmost")
    if result:
        tokens = all_strings("ab", 6)
        assert result.module.settings.attention == "leftmost"
        assert np.array_equal(
            positions(result.module, tokens)[:, -1], truth(tree, tokens, "ab")[:, -1]
        )
        return
    witness = result.witness
    assert witness.loop.startswith(witness.part)
    for repeats in range(4):
        start = witness.prefix + witness.loop * repeats
        pair = (start + end + witness.suffix for end in ("", witness.part))
        tokens = (np.array([[*map("ab".index, each), 2]]) for each in pair)
        assert sum(truth(tree, each, "ab")[0, -1] for each in tokens) == 1


def test_leftmost_is_decided_by_language_not_by_syntax(tmp_path):
    assert bpverify.logic_compile("b S a", alphabet="ab", ties="leftmost").formula == "O a"
    refused = bpverify.logic_compile("b S a", tmp_path / "m", alphabet="abc", ties="leftmost")
    assert (refused.exit_status, list(tmp_path.iterdir())) == (1, [])


@settings(max_examples=10)
@given(seeds)
def test_once_formulas_survive_a_softmax_that_cannot_count(seed):
    model = compiled(text(random_formula(seed, 8, operators=ONCE_ONLY)), ties="leftmost")
    string = "".join(np.random.default_rng(seed).choice([*"abc"], 600, p=[0.003, 0.8, 0.197]))
    hard, soft = (bpverify.logic_run(model, string, attention=a) for a in ("leftmost", "softmax"))
    assert hard.logit == soft.logit


@pytest.mark.parametrize("side", ["leftmost", "rightmost"])
def test_a_program_whose_score_speaks_of_both_positions(side):
    program = f"""
        # The letter before the first (or last) earlier copy of this letter is an a.
        before(i) = rightmost [j < i, true] a(j) : false
        found = {side} [a & a(j) | b(i) & b(j)] before(j) : b
    """
    tokens = all_strings("ab", 6)
    for row, answers in zip(tokens, positions(compiled(program, "ab"), tokens), strict=True):
        for i in range(6):
            same = [j for j in range(i) if row[j] == row[i]]
            j = same and same[0 if side == "leftmost" else -1]
            assert answers[i] == ((j > 0 and row[j - 1] == 0) if same else row[i] == 1)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("O a | Y b & !c S a", "(O a) | ((Y b) & ((!c) S a))"),
        ("a S b S c", "a S (b S c)"),
        ("x1 = Y a; O (x1 & 'b')", "O (Y a & b)"),
    ],
)
def test_precedence_and_names(written, meant):
    assert bpverify.logic_equiv(compiled(written), meant)


@pytest.mark.parametrize(
    ("formula", "alphabet", "message"),
    [
        ("b S", "ab", "ends too soon"),
        ("", "ab", "ends too soon"),
        ("a U b", "ab", "column 3: unexpected 'U b'"),
        ("O d", "ab", "column 3: 'd' is not in the alphabet"),
        ("Oa", "ab", "write spaces"),
        ("O a\nO b", "ab", "only the last line"),
        ("a = O b", "ab", "already a letter"),
        ("b & !a(j)", "ab", r"\(j\) belongs"),
        ("leftmost [O a(j)] a : b", "ab", r"\(j\) belongs"),
        ("a", "aba", "each letter once"),
        ("a", "a,b", "nothing between"),
        ("a", "", "an alphabet is"),
        ("Y " * 3000 + "a", "ab", "the limit is 2,048"),
    ],
    ids=lambda each: each[:20],
)
def test_bad_input_is_named(formula, alphabet, message):
    with pytest.raises(bpverify.InputError, match=message):
        compiled(formula, alphabet)


def test_deep_nesting_and_odd_letters():
    assert bpverify.logic_run(compiled("!(" * 5000 + "O a" + ")" * 5000), "ca")
    model = compiled("'S' S '''", "S'# ")
    assert bpverify.logic_equiv(model, bpverify.logic_extract(model).formula)
    assert [bpverify.logic_run(model, each).accepted for each in ("#'SS", "'S ")] == [True, False]
