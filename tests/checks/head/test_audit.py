import json
import sys

import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import linear, nll_loss

from benchmarks.head_faults import FAULTS, audit_with, shifted
from bpverify import InputError, head

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 99}


def tiny(name, **options):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**SIZES | options))


class Own(nn.Module):
    def __init__(self, finish=lambda z: z, both_ways=False, functional=False):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(30, 8)
        self.rnn = nn.GRU(8, 4 if both_ways else 8, batch_first=True, bidirectional=both_ways)
        self.drop = nn.Dropout()
        self.out = (lambda h: linear(h, self.embed.weight)) if functional else nn.Linear(8, 30)
        self.finish = finish

    def forward(self, tokens):
        return self.finish(self.out(self.drop(self.rnn(self.embed(tokens))[0])))


def nll(logs, labels):
    return nll_loss(logs[:, :-1].mT, labels[:, 1:])


def test_a_compiled_model_is_audited_as_the_model_inside():
    model = tiny("GPT2LMHeadModel")
    assert head(torch.compile(model, backend="eager")).checks == head(model).checks


def test_a_real_model_passes_every_check(distilgpt2):
    audit = head(distilgpt2.model, tokenizer=distilgpt2.tokenizer)
    assert [check.verdict for check in audit.checks] == ["holds"] * 11


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_planted_in_a_real_model_is_named(distilgpt2, monkeypatch, fault):
    body, name = distilgpt2.model.transformer, FAULTS[fault][0]
    monkeypatch.setitem(body._modules, "h", body.h[:1])  # one layer of six is enough
    audit = audit_with(distilgpt2.model, fault)
    assert audit.faults == [name, *["causal_leakage"] * (fault == "output over positions")]
    assert audit[name].fix


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("BertForMaskedLM", {"intermediate_size": 8}),
        ("T5ForConditionalGeneration", {"d_ff": 8, "num_layers": 1, "decoder_start_token_id": 0}),
        ("BartForCausalLM", {"decoder_layers": 1, "decoder_ffn_dim": 8}),
        ("Gemma2ForCausalLM", {"num_key_value_heads": 1, "final_logit_softcapping": 3.0}),
    ],
)
def test_other_families_raise_no_alarm(name, options, kind):
    audit = head(tiny(name, **options).to(kind))
    assert audit, audit.checks


@pytest.mark.parametrize(
    ("name", "right", "wrong", "fix"),
    [
        ("GPT2LMHeadModel", "inputs", "shifted", "shifted twice"),
        ("BartForCausalLM", "shifted", "inputs", "nothing shifts"),
    ],
)
def test_who_shifts_the_labels_is_measured(name, right, wrong, fix):
    model = tiny(name, **({"decoder_layers": 1} if "Bart" in name else {}))
    assert head(model, labels=right)
    assert fix in head(model, labels=wrong)["label_shift"].fix


def test_a_decoder_that_reads_its_own_labels(monkeypatch):
    model = tiny("T5ForConditionalGeneration", d_ff=8, num_layers=1, decoder_start_token_id=0)
    monkeypatch.setattr(model, "_shift_right", lambda labels: labels.clamp(min=0))
    assert head(model).faults == ["label_shift"]


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    ("finish", "loss", "options", "faults"),
    [
        (lambda z: z, shifted, {}, []),
        (lambda z: z.log_softmax(-1), nll, {}, []),
        (lambda z: z.log_softmax(-1), shifted, {}, []),
        (lambda z: z.softmax(-1), lambda p, y: nll(p.log(), y), {}, []),
        (lambda z: (z, None), lambda z, y: shifted(z, y, reduction="sum"), {}, []),
        (lambda z: z, lambda z, y: shifted(z, y, ignore_index=0), {"ignore_index": 0}, []),
        (
            lambda z: z,
            lambda z, y: shifted(z, y, label_smoothing=0.1),
            {"label_smoothing": 0.1},
            [],
        ),
        (lambda z: z, shifted, {"label_smoothing": 0.1}, ["label_smoothing"]),
        (lambda z: z, shifted, {"labels": lambda tokens, _: tokens}, ["padding"]),
        (lambda z: z, lambda z, y: shifted(z, y) + 1, {}, ["cross_entropy_gradient"]),
        (lambda z: z, lambda z, y: shifted(z, y.flip(0)), {}, ["label_shift"]),
        (lambda z: z.softmax(-1), shifted, {}, ["double_softmax"]),
        (lambda z: z.sigmoid(), shifted, {}, ["simplex"]),
        (lambda z: z[:, -1], None, {}, ["shapes"]),
    ],
)
def test_a_users_module_and_loss(finish, loss, options, faults, functional):
    model = Own(finish, functional=functional)
    audit = head(model, loss, **options)
    assert (audit.faults, bool(audit)) == (faults, not faults)
    assert model.training
    assert all(each.grad is None for each in model.parameters())


def test_softmax_twice_inside_a_module():
    assert head(Own(lambda z: z.softmax(-1).log_softmax(-1)), nll).faults == ["double_softmax"]


def test_leakage_and_tying_follow_what_is_declared():
    assert head(Own(both_ways=True)).faults == ["causal_leakage"]
    assert head(Own(both_ways=True), lambda z, y: shifted(z, y, 0), causal=False)
    assert head(tiny("BertLMHeadModel", intermediate_size=8)).faults == ["causal_leakage"]
    model = Own()
    assert head(model, tied=True).faults == ["tied_embeddings"]
    model.out.weight = model.embed.weight
    assert head(model, tied=True)
    assert head(model, tied=False).faults == ["tied_embeddings"]


@pytest.mark.parametrize(
    "decoding", [{"beams": 3}, {"sample": True, "top_p": 0.8, "repetition_penalty": 1.3}]
)
def test_generate_is_held_to_the_reference(monkeypatch, decoding):
    model = tiny("GPT2LMHeadModel", initializer_range=0.5)
    assert head(model, decoding=decoding)
    usual, extra = (
        model._get_logits_processor,
        transformers.SuppressTokensLogitsProcessor(range(90)),
    )
    monkeypatch.setattr(
        model,
        "_get_logits_processor",
        lambda **k: transformers.LogitsProcessorList([extra, *usual(**k)]),
    )
    assert head(model, decoding=decoding).faults == ["decoding"]


def test_a_setting_that_has_no_effect():
    model = tiny("GPT2LMHeadModel")
    model.generation_config.temperature = 0.5
    assert "do_sample=True" in head(model)["decoding"].fix


@pytest.mark.parametrize("model_type", ["gpt2", "own"])
def test_a_folders_code_never_runs(tmp_path, model_type):
    tiny("GPT2LMHeadModel").save_pretrained(tmp_path)
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    (tmp_path / "own.py").write_text(code)
    (tmp_path / "custom_generate").mkdir()
    (tmp_path / "custom_generate" / "generate.py").write_text(code)
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": model_type}))
    if model_type == "own":
        with pytest.raises(InputError, match="never run"):
            head(tmp_path)
    else:
        assert head(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_with_no_head_is_refused(tmp_path):
    tiny("BertModel", intermediate_size=8).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="has no weights for cls"):
        head(tmp_path)


def test_without_transformers_own_modules_still_work(monkeypatch):
    for name in ("transformers", "transformers.utils"):
        monkeypatch.setitem(sys.modules, name, None)
    assert head(Own(), shifted)
    with pytest.raises(InputError, match=r"pip install 'bpverify\[transformers\]'"):
        head("distilbert/distilgpt2")
