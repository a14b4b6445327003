import itertools
import json
import re

import numpy as np
import pytest
import torch
from automata.fa.dfa import DFA
from hypothesis import given, settings
from hypothesis import strategies as st

import bpverify
from benchmarks.formulas import all_strings, random_formula, text, truth
from bpverify.models.logic.transformer import LogicTransformer, Settings

seeds, sides = st.integers(0, 2**32), st.sampled_from(["leftmost", "rightmost"])
PARITY, FLIP_FLOP = "(b*ab*a)*b*", "(0|1|i)*1i*"


def compiled(formula, alphabet="abc"):
    return bpverify.logic_compile(formula, alphabet=alphabet).module


def library_automaton(described):
    return DFA(**{k: set(v) if isinstance(v, list) else v for k, v in described.items()})


def strings(letters, longest):
    return ["".join(s) for n in range(longest + 1) for s in itertools.product(letters, repeat=n)]


@settings(max_examples=60)
@given(seeds, sides, st.integers(0, 2))
def test_random_weights_extract_to_what_they_compute(seed, side, precision):
    generator = torch.Generator().manual_seed(seed)
    model = LogicTransformer.random(
        Settings("ab", side, precision), 2, generator, d=5, h=2, r=1, v=2, f=4
    )
    tokens = torch.tensor(all_strings("ab", 7))
    model.readout_bias.data -= model(tokens)[:, -1].median().float()  # so that the answers vary
    result = bpverify.logic_extract(model)
    automaton = library_automaton(result.automaton)
    long = torch.nn.functional.pad(torch.randint(2, (30, 40), generator=generator), (0, 1), value=2)
    for batch in (tokens, long):
        words = ["".join("ab"[t] for t in row[:-1]) for row in batch.tolist()]
        assert [each in automaton for each in words] == (model(batch)[:, -1] > 0).tolist()
    assert len(automaton.minify().states) == result.states
    assert bpverify.logic_equiv(model, result.formula)
    if side == "leftmost":
        assert result.partially_ordered
        assert not re.search("[SY]", result.formula)


@given(seeds)
def test_the_counterexample_is_the_first_shortest_string(seed):
    one, other = random_formula(seed, 7, "ab"), random_formula(seed + 1, 7, "ab")
    batches = [all_strings("ab", length) for length in range(8)]
    differs = np.concatenate(
        [(truth(one, b, "ab") != truth(other, b, "ab"))[:, -1] for b in batches]
    )
    found = bpverify.logic_equiv(compiled(text(one), "ab"), text(other)).counterexample
    if differs.any():
        assert found == strings("ab", 7)[differs.argmax()]
    else:
        assert found is None or len(found) > 7


@pytest.mark.parametrize("late", ["Y " * 41 + "true", "O (c & " * 41 + "true" + ")" * 41])
def test_a_difference_only_past_forty_symbols_is_caught(late):
    result = bpverify.logic_equiv(compiled(f"b S a | {late}"), "b S a")
    assert (len(result.counterexample), result.model_accepts) == (41, True)


def test_a_late_difference_is_caught_even_when_the_automaton_explodes():
    model = compiled("b S a | " + "Y " * 41 + "c")
    result = bpverify.logic_equiv(model, "b S a", max_states=1000)
    assert (len(result.counterexample), result.shortest) == (41, False)


def test_one_changed_weight_and_the_other_ties_are_caught():
    model = compiled("b S a")
    assert bpverify.logic_equiv(model, "b S a", attention="leftmost").counterexample == "ac"
    model.stack[1]["key"].data[0, 0, 2] = 1  # b now ties with a and c
    assert bpverify.logic_equiv(model, "b S a").counterexample == "ab"
    assert bpverify.logic_equiv(model, "!(b S a)").counterexample == ""


def test_a_state_explosion_is_undecided_unless_a_short_string_refutes():
    formula = "Y " * 12 + "a"
    model = compiled(formula, "ab")
    for result in (
        bpverify.logic_equiv(model, formula, max_states=500),
        bpverify.logic_extract(model, max_states=500),
        bpverify.logic_classify(regex=".*a.{12}", alphabet="ab", max_states=500),
        bpverify.logic_compile(formula, alphabet="ab", ties="leftmost", max_states=500),
    ):
        assert (result.exit_status, "over 500 states" in result.summary) == (3, True)
    assert bpverify.logic_equiv(model, f"{formula} | Y Y b", max_states=500).counterexample == "ba"


def test_soft_attention_and_foreign_modules_are_never_decided():
    with pytest.raises(bpverify.InputError, match="only hard attention"):
        bpverify.logic_equiv(compiled("O a"), "O a", attention="softmax")
    with pytest.raises(bpverify.InputError, match="give its checkpoint"):
        bpverify.logic_equiv(torch.nn.Linear(1, 1), "O a")


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ({"regex": PARITY}, "neither"),
        ({"regex": "(aa)*"}, "neither"),
        ({"regex": "(ab)*"}, "counter-free"),
        ({"regex": FLIP_FLOP}, "counter-free"),
        ({"regex": ".*ab"}, "counter-free"),
        ({"formula": "Y (b & Y a)"}, "counter-free"),
        ({"regex": ".*a.*b.*", "alphabet": "abc"}, "partially ordered"),
        ({"formula": "O (b & O a)"}, "partially ordered"),
        ({"regex": "a{2,3}"}, "partially ordered"),
    ],
)
def test_known_languages(source, kind):
    assert bpverify.logic_classify(**source).kind == kind


regexes = st.recursive(
    st.sampled_from(["a", "b", ".", "[ab]"]),
    lambda parts: st.builds(
        str.format,
        st.sampled_from(["{}{}", "({}|{})", "({})*{}", "({}{})+", "({})?{}"]),
        parts,
        parts,
    ),
    max_leaves=6,
)


@given(regexes)
def test_classes_and_witnesses_against_pythons_regular_expressions(regex):
    result = bpverify.logic_classify(regex=regex, alphabet="ab")
    automaton = library_automaton(result.automaton)
    assert all((each in automaton) == bool(re.fullmatch(regex, each)) for each in strings("ab", 5))
    if (witness := result.witness) is None:
        model = bpverify.logic_compile(result.formula, alphabet="ab", ties="leftmost").module
        assert bpverify.logic_equiv(model, regex=regex)
        return
    for start in (witness.prefix + witness.loop * repeats for repeats in range(3)):
        assert sum(start + end + witness.suffix in automaton for end in ("", witness.part)) == 1
    if result.kind == "neither":
        assert not witness.loop.replace(witness.part, "")
        return
    many = len(automaton.states)
    for u, w, v in itertools.product(strings("ab", 2), repeat=3):
        assert (u + w * many + v in automaton) == (u + w * (many + 1) + v in automaton)


def test_an_automaton_from_a_file_or_the_library(tmp_path):
    bpverify.logic_extract(compiled("b S a"), path := tmp_path / "a.json")
    assert bpverify.logic_equiv(compiled("b S a"), automaton=path)
    assert bpverify.logic_classify(automaton=DFA.count_mod({"a"}, 3)).witness.loop == "aaa"
    described = json.loads(path.read_text())
    for damaged, message in [
        ({**described, "initial_state": "9"}, "not a valid initial state"),
        ({"states": []}, "no field 'transitions'"),
        ([], "not an automaton"),
    ]:
        path.write_text(json.dumps(damaged))
        with pytest.raises(bpverify.InputError, match=message):
            bpverify.logic_classify(automaton=path)


@pytest.mark.parametrize("regex", ["(a", "*a", "a|*", "a{3,1}", "(a{999}){999}", "a{99999999999}"])
def test_a_bad_regular_expression_is_refused(regex):
    with pytest.raises(bpverify.InputError, match="the regular expression"):
        bpverify.logic_classify(regex=regex)
