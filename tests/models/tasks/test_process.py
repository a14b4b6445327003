import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bpverify
from bpverify.bridge.exported import SHIPPED
from bpverify.models.tasks.process import read_process
from tests.sequences import ZERO_ONE_RANDOM, Filter, mess3

NO_REALS = torch.zeros(1, 0)


@given(st.integers(0, 999), st.integers(1, 5), st.integers(2, 4))
def test_the_reference_agrees_with_hmmlearn(seed, states, symbols):
    from hmmlearn.hmm import CategoricalHMM

    random, peer = np.random.default_rng(seed), CategoricalHMM(states, n_features=symbols)
    peer.startprob_ = random.dirichlet(np.ones(states))
    peer.transmat_ = random.dirichlet(np.ones(states), states)
    peer.emissionprob_ = random.dirichlet(np.ones(symbols), states)
    tokens = random.integers(symbols, size=6)
    task = bpverify.sequence_task(peer, 6)
    after = [peer.score(np.append(tokens, each)[:, None]) for each in range(symbols)]
    ours = task.expected(NO_REALS, torch.tensor(tokens)[None])[0, -symbols:]
    np.testing.assert_allclose(ours, np.exp(np.array(after) - peer.score(tokens[:, None])))
    arrays = peer.startprob_, peer.transmat_, torch.tensor(peer.emissionprob_)
    fields = dict(zip(("startprob_", "TransMat", "emissionprob"), arrays, strict=True))
    for other in map(read_process, (arrays, fields)):
        np.testing.assert_array_equal(other.transitions, task.forward.process.transitions)


def test_the_reference_takes_its_update_from_the_export(tmp_path):
    data = json.loads(SHIPPED.read_text())
    data["formulas"]["forwardTerm"]["term"][1] = ["mul", ["var", "belief"], ["var", "belief"]]
    (tmp_path / "spec.json").write_text(json.dumps(data))
    exact = Filter(read_process(mess3()))
    for specification, verdict in ((SHIPPED, "certified"), (tmp_path / "spec.json", "refuted")):
        loaded = bpverify.load_specification(specification)
        task = bpverify.sequence_task(mess3(), 3, specification=loaded)
        assert bpverify.verify(exact, task=task).verdict == verdict


def test_rare_symbols_do_not_underflow_into_impossible_ones():
    """Only state 1 can emit symbol 2, and each symbol 0 makes it 1e200 times less likely."""
    transitions = [[[0.5, 0], [0, 1e-200]], [[0.5, 0], [0, 0.5]], [[0, 0], [0, 0.5]]]
    task = bpverify.sequence_task({"transitions": transitions, "start": [0.5, 0.5]}, 4)
    assert len(task.domain.cases()) == task.domain.count == 3**4
    assert task.expected(NO_REALS, torch.tensor([[0, 0, 0, 2]]))[0, -1] == pytest.approx(0.5)


def test_the_default_start_is_stationary_and_zero_on_transient_states():
    assert read_process(ZERO_ONE_RANDOM).start == pytest.approx([1 / 3] * 3)
    start = read_process([[[0.5, 0.5, 0], [0, 0.9, 0.1], [0, 0.3, 0.7]]]).start
    assert (start[0], *start[1:]) == (0, pytest.approx(0.75), pytest.approx(0.25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ('{"transitions": [[[1]]], "initial": [1]}', "no field 'initial'"),
        ('{"transitions": [[[1]]], "Transitions": [[[1]]]}', "given twice"),
        ('{"transitions": [[1]]}', r"\[symbol\]\[from\]\[to\]"),
        ('{"transitions": [[[1], [1, 0]]]}', "rows of one length"),
        ('{"transitions": [[[2, -1], [0, 1]]]}', "probabilities"),
        ('{"transitions": [[[1, 0], [0, 1]]]}', "needs a start"),
        ('{"transitions": [[[1]]], "start": [0.5, 0.5]}', "2 entries"),
        ('{"transitions": [[[1]]], "symbols": ["a", "b"]}', "1 different names"),
        ('{"transmat": [[1]]}', "emissionprob is missing"),
        ('{"transmat": [[0.5, 0.4], [0, 1]], "emissionprob": [[1], [1]]}', "from state 0"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "process.json").write_text(text)
    with pytest.raises(bpverify.InputError, match=f"process.json: .*{message}"):
        bpverify.sequence_task(tmp_path / "process.json")
