"""Audits four real models, plants faults, and enters the output-layer claims in the ledger.

Run `python -m benchmarks.head [models] [faults] [decoding] [ledger]` from the checkout.
"""

import itertools
import sys
import time

import torch
import transformers
from torch import nn

import bpverify
from benchmarks.head_faults import FAULTS, audit_with, shifted
from benchmarks.ledger import record_figure
from bpverify.checks.born.attention import attention_layers
from bpverify.models.files.hugging_face import DEFAULT_TEXT, load

SMALL = "distilbert/distilgpt2"
MODELS = (SMALL, "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small")
TYPES = ("float32", "bfloat16")


def models() -> None:
    for name, dtype in itertools.product(MODELS, TYPES):
        start = time.perf_counter()
        audit, middle = bpverify.head(name, dtype=dtype), time.perf_counter()
        rows = bpverify.born(model=name, dtype=dtype)
        print(
            f"{name} {dtype}: head {audit.verdict} ({len(audit.checks)} checks, "
            f"{middle - start:.1f} s) {audit.faults}; born {rows.verdict} ({rows.rows:,} rows, "
            f"{time.perf_counter() - middle:.1f} s)",
            flush=True,
        )


def faults() -> None:
    for dtype in TYPES:
        model = load(SMALL, head=True, dtype=dtype).model
        found = {fault: audit_with(model, fault).faults for fault in FAULTS}
        wrong = {fault: names for fault, names in found.items() if names[:1] != [FAULTS[fault][0]]}
        print(
            f"{dtype}: {len(FAULTS) - len(wrong)} of {len(FAULTS)} named first {wrong}", flush=True
        )


def decoding() -> None:
    settings = [
        {"beams": 4},
        {"beams": 3, "repetition_penalty": 1.4, "length_penalty": 2.0},
        {"sample": True, "temperature": 0.7, "top_k": 40, "top_p": 0.9, "repetition_penalty": 1.2},
        {"sample": True, "top_k": 0, "top_p": 0.95},
    ]
    for name, dtype in itertools.product((*MODELS[:2], MODELS[3]), TYPES):
        loaded = load(name, head=True, dtype=dtype)
        audits = (
            bpverify.head(loaded.model, tokenizer=loaded.tokenizer, decoding=s) for s in settings
        )
        print(name, dtype, [str(audit["decoding"].verdict) for audit in audits], flush=True)


def _record(claim: str, figure: str, agrees: object) -> None:
    print(f"{claim}: {figure} ({'agrees' if agrees else 'disagrees'})")
    command = "python -m benchmarks.head ledger"
    record_figure(f"head.{claim}", command=command, figure=figure, agrees=bool(agrees))


def _copying() -> tuple[float, float]:
    """Train a head with no label shift: its loss, and how often it then repeats its input."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(20, 16), nn.Linear(16, 20))
    tokens = (torch.arange(12) + torch.arange(20)[:, None]) % 20
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(100):
        optimiser.zero_grad()
        (loss := shifted(model(tokens), tokens, 0)).backward()
        optimiser.step()
    return loss.item(), (model(tokens).argmax(-1) == tokens).double().mean().item()


def ledger() -> None:
    loss, copied = _copying()
    text = f"With no shift, a model of counting trains to loss {loss:.1g}, and then repeats its "
    _record("padding", f"{text}input at {copied:.0%} of positions.", loss < 0.1 and copied > 0.9)
    torch.set_grad_enabled(False)
    loaded = load(SMALL, head=True)
    model, tokens = loaded.model, loaded.encode(DEFAULT_TEXT)
    output = model(tokens, output_hidden_states=True)
    logits, weight = output.logits[0], model.lm_head.weight
    gap = (output.hidden_states[-1][0].double() @ weight.double().T - logits).abs().max()
    shape = f"{weight.shape[0]:,} × {weight.shape[1]}"
    _record("projection", f"distilgpt2's logits are Wh within {gap:.1e}; W is {shape}.", gap < 1e-2)
    size = model.config.vocab_size * model.config.n_embd
    share = f"{weight.numel() / model.num_parameters():.0%} of the model"
    text = f"distilgpt2's projection has {shape} = {weight.numel():,} weights, {share}."
    _record("size", text, weight.numel() == size)
    text = f"distilgpt2's last logits run from {logits[-1].min():.0f} to {logits[-1].max():.0f}"
    agrees = logits.min() < 0 and abs(logits[-1].sum() - 1) > 1
    _record("logits_unnormalised", f"{text}, and sum to {logits[-1].sum():.2g}.", agrees)
    weights = torch.stack([layer.weights for layer in attention_layers(model, tokens)])
    keys, queries = ((weights.sum(axis) - 1).abs().max() for axis in (-1, -2))
    text = f"distilgpt2's attention sums to 1 within {keys:.0e} over the keys, and is off by "
    audit = bpverify.head(model)
    text += f"{queries:.0f} over the queries; its loss normalises over the vocabulary."
    _record("axis", text, keys < 1e-5 < queries and audit["cross_entropy_gradient"].finding().ok)
    sizes = {"d_model": 16, "decoder_layers": 1, "decoder_attention_heads": 2, "vocab_size": 50}
    bart = bpverify.head(transformers.BartForCausalLM(transformers.BartConfig(**sizes)))
    text = f"distilgpt2: {audit['label_shift'].detail}. BART's causal head: "
    _record("label_shift", f"{text}{bart['label_shift'].detail}.", audit and bart)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "intermediate_size": 32, "vocab_size": 50}
    config = transformers.LlamaConfig(num_attention_heads=2, **sizes)
    llama = bpverify.head(transformers.LlamaForCausalLM(config))
    tied, untied = (each["tied_embeddings"].detail for each in (audit, llama))
    text = f"In distilgpt2 {tied}; in Llama's default configuration {untied}."
    _record("tied_embeddings", text, tied != untied)
    pieces = loaded.tokenizer.tokenize("lighthousekeeper")
    _record("subword", f"distilgpt2 spells lighthousekeeper as {' + '.join(pieces)}.", pieces[1:])
    common = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    options = [{"temperature": 0.5}, {"top_k": 3}, {"top_p": 0.5}, {"repetition_penalty": 2.0}]
    options = [each | {"do_sample": True} for each in options] + [{"num_beams": 2}]
    firsts = [model.generate(tokens, **common, **each).logits[0][0] for each in options]
    gap = max((each - logits[-1]).abs().max() for each in firsts)
    text = f"Under each of the five, distilgpt2's raw logits stay within {gap:.0e} of a plain run."
    _record("decoding_after_logits", text, gap < 1e-2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (models, faults, decoding, ledger)}
    for part in sys.argv[1:] or parts:
        parts[part]()
