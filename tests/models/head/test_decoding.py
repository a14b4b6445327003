import itertools
import json
import math

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from bpverify import Decoding, InputError, beam_search
from bpverify.bridge.library import build
from bpverify.models.head.decoding import penalised, top_k, top_p


def theirs(settings, logits, history):
    steps = [
        transformers.RepetitionPenaltyLogitsProcessor(float(settings.repetition_penalty)),
        transformers.TemperatureLogitsWarper(float(settings.temperature)),
        transformers.TopKLogitsWarper(settings.top_k or logits.shape[-1]),
        transformers.TopPLogitsWarper(settings.top_p),
    ]
    return transformers.LogitsProcessorList(steps)(history, logits.double()).softmax(-1)


def agree(settings, logits, history):
    ours, expected = settings.probabilities(logits, history), theirs(settings, logits, history)
    scores = penalised(logits.double(), history, settings.repetition_penalty)
    last = scores.where(ours > 0, math.inf).amin(-1, keepdim=True)
    free = scores == last  # which of these top-p keeps is up to their sort
    assert torch.allclose(ours[~free], expected[~free], atol=0, rtol=1e-9)
    assert torch.allclose(ours[free].sort().values, expected[free].sort().values, atol=0, rtol=1e-9)
    return (ours > 0).sum(-1).tolist()


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])  # bfloat16 logits tie often
def test_real_logits_agree_with_transformers(distilgpt2, kind):
    history = distilgpt2.encode("The sea, the sea, the open")
    with torch.no_grad():
        logits = distilgpt2.model(history).logits[0, -2:].to(kind)
    for k, p in itertools.product([0, 1, 40], [0, 0.3, 0.9, 1]):
        settings = Decoding(temperature=0.8, top_k=k, top_p=p, repetition_penalty=1.05)
        agree(settings, logits, history.repeat(2, 1))


@pytest.mark.parametrize(
    ("weights", "options", "kept"),
    [
        ([1, 1, 1, 1], {"top_p": 0.5}, 2),
        ([1, 1, 1, 1], {"top_p": 0.5 + 1e-9}, 3),
        ([1, 1, 1, 1], {"top_p": 0}, 1),
        ([1, 1, 0, 1], {"top_p": 1}, 3),
        ([3, 2, 2, 1], {"top_k": 2}, 3),
        ([3, 2, 2, 1], {"top_k": 9}, 4),
        ([5, 3, 1.5, 0.5], {"top_p": 0.6}, 2),
        ([5, 3, 1.5, 0.5], {"top_p": 0.6, "top_k": 2}, 1),
    ],
)
def test_ties_and_boundaries(weights, options, kept):
    logits = torch.tensor([weights]).double().log()
    assert agree(Decoding(**options), logits, torch.tensor([[0]])) == [kept]


@given(
    st.lists(st.sampled_from([-math.inf, -3.0, -0.5, 0.0, 1.0, 2.25]), max_size=9),
    st.integers(0, 5),
    st.sampled_from([0, 0.137, 0.713, 1]),
)
def test_small_rows_agree_with_transformers(logits, k, p):
    settings = Decoding(temperature=1.7, top_k=k, top_p=p, repetition_penalty=2)
    agree(settings, torch.tensor([[*logits, 1.0]]), torch.tensor([[0, 0]]))


def test_top_k_and_top_p_keep_what_leans_definitions_keep():
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randint(6, (16,), generator=generator).bincount(minlength=6) for _ in range(12)]
    source = f"""import BPVerify.Decoding.Defs
open BPVerify.Decoding
def weights (row : List Nat) (i : Fin 6) : Rat := (row.getD i 0 : Nat) / 16
def kept (row : List Nat) (k : Nat) (j : Fin 6) : List Bool :=
  [TopK (k + 1) (weights row) j, TopP ((k : Rat) / 16) (weights row) j]
#eval IO.println <| {[row.tolist() for row in rows]}.map fun row =>
  (List.range 15).map fun k => (List.finRange 6).map (kept row k)
"""
    outcome = build("BPVerify.Decoding.Defs").lean("--stdin", stdin=source)
    ours = [
        [torch.stack([top_k(row, k + 1), top_p(row / 16, k / 16)], 1).tolist() for k in range(15)]
        for row in rows
    ]
    assert outcome.returncode == 0, outcome.stdout
    assert json.loads(outcome.stdout) == ours


@pytest.mark.parametrize(
    "options",
    [{}, {"length_penalty": 2.0, "early_stopping": "never"}, {"repetition_penalty": 1.5}],
)
def test_beam_search_agrees_with_generate(distilgpt2, options):
    model, prompt, ends = distilgpt2.model, distilgpt2.encode("He said it was"), [13, 11]
    expected = model.generate(
        prompt,
        num_beams=3,
        num_return_sequences=3,
        max_new_tokens=6,
        eos_token_id=ends,
        pad_token_id=50256,
        return_dict_in_generate=True,
        output_scores=True,
        **options,
    )
    step = torch.no_grad()(lambda sequences: model(sequences, logits_to_keep=1).logits[:, -1])
    ours = beam_search(step, prompt[0].tolist(), 6, Decoding(beams=3, **options), ends)
    assert [s for _, s in ours] == [row[row != 50256].tolist() for row in expected.sequences]
    assert [score for score, _ in ours] == pytest.approx(expected.sequences_scores, abs=1e-3)


def test_a_wide_beam_finds_the_likeliest_sequence_that_greedy_misses():
    table = torch.tensor([[0.5, 0.5, 0], [0.9, 0.1, 0], [0.6, 0.4, 0]]).log()
    found = [beam_search(lambda s: table[s[:, -1]], [2], 2, Decoding(beams=n))[0] for n in (1, 4)]
    assert [math.exp(2 * score) for score, _ in found] == pytest.approx([0.3, 0.36])


def test_extreme_logits_and_greedy_ties():
    logits = torch.tensor([-1e4, 1e4, -math.inf, 1e4])
    assert Decoding(temperature=1e-320).probabilities(logits).tolist() == [0, 0.5, 0, 0.5]
    assert Decoding(sample=False).probabilities(logits).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "options", [{"temperature": -1}, {"top_p": math.nan}, {"top_k": -1}, {"beams": 0}]
)
def test_bad_settings(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Decoding(**options)
