from dataclasses import replace

import pytest
import torch
import transformers

from bpverify import Decoding, InputError, check_sampler

SETTINGS = Decoding(temperature=0.7, top_k=10, top_p=0.8, repetition_penalty=1.5)
PENALTY, HEAT, TOP_K, TOP_P = STEPS = (
    transformers.RepetitionPenaltyLogitsProcessor(1.5),
    transformers.TemperatureLogitsWarper(0.7),
    transformers.TopKLogitsWarper(10),
    transformers.TopPLogitsWarper(0.8),
)


def exactly_k(_, z):
    top = z.topk(10)
    return torch.full_like(z, -torch.inf).scatter(1, top.indices, top.values)


def short_nucleus(_, z):
    ordered, order = z.sort(descending=True)
    over = ordered.softmax(-1).cumsum(-1) > 0.8
    over[:, 0] = False
    return z.masked_fill(over.scatter(1, order, over), -torch.inf)


def always_divides(history, z):
    return z.scatter(1, history, z.gather(1, history) / 1.5)


@pytest.mark.parametrize("drawing", [False, True])
@pytest.mark.parametrize(
    ("steps", "fix"),
    [
        (STEPS, None),
        ((PENALTY, HEAT, exactly_k, TOP_P), None),
        ((PENALTY, TOP_K, TOP_P), "apply temperature"),
        ((PENALTY, HEAT, TOP_K), "apply top_p"),
        ((PENALTY, TOP_K, TOP_P, HEAT), "in that order"),
        ((PENALTY, HEAT, TOP_P, TOP_K), "in that order"),
        ((PENALTY, HEAT, TOP_K, short_nucleus), "reaches p"),
        ((always_divides, HEAT, TOP_K, TOP_P), "multiplies negative"),
    ],
)
def test_samplers(steps, fix, drawing):
    def sampler(history, z):
        for step in steps:
            z = step(history, z)
        return z.softmax(-1).multinomial(1) if drawing else z

    audit = check_sampler(sampler, SETTINGS, draws=2000)
    assert fix in audit["sampler"].fix if fix else audit, audit.checks


def test_greedy_and_probabilities():
    greedy = Decoding(sample=False)
    assert check_sampler(lambda _, z: z.argmax(-1), greedy, draws=100)
    assert not check_sampler(lambda _, z: z.argmax(-1), Decoding(), draws=100)
    assert not check_sampler(lambda _, z: z.softmax(-1).multinomial(1), greedy, draws=100)
    assert check_sampler(lambda h, z: SETTINGS.probabilities(z, h), SETTINGS)
    with pytest.raises(InputError, match="one token id a row"):
        check_sampler(lambda _, z: z[:, :3], greedy)


def test_float32_rounding_over_a_real_vocabulary_is_no_fault(distilgpt2):
    logits = distilgpt2.model(distilgpt2.encode("Once upon a time")).logits[0]
    settings = Decoding(top_p=0.999)
    warper = transformers.TopPLogitsWarper(0.999)
    assert check_sampler(warper, settings, logits=logits)
    assert not check_sampler(warper, replace(settings, top_p=0.99), logits=logits)


@pytest.mark.parametrize("drawing", [False, True])
@pytest.mark.parametrize("logits", [None, torch.linspace(0, 3, 20)], ids=["probes", "one row"])
@pytest.mark.parametrize(
    ("mixed", "right"),
    [
        (lambda history: history, True),
        (lambda history: history[:1].expand_as(history), False),
        (lambda history: history[-1:].expand_as(history), False),
        (lambda history: history.unique().expand(len(history), -1), False),
    ],
)
def test_each_row_is_penalised_with_its_own_history(mixed, right, logits, drawing):
    def sampler(history, z):
        z = PENALTY(mixed(history), z)
        return z.softmax(-1).multinomial(1) if drawing else z

    audit = check_sampler(sampler, Decoding(repetition_penalty=1.5), logits=logits, draws=4000)
    assert bool(audit) == right
