"""Holds a Hugging Face model's `generate`, under its generation settings, to the reference."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from bpverify.checks.head.outcome import Check, failed, passed, unsettled
from bpverify.checks.head.samplers import disagreement
from bpverify.checks.head.subject import Projection
from bpverify.core.errors import InputError
from bpverify.models.files.user_code import blamed_on
from bpverify.models.head.decoding import Decoding, beam_search

_NEW_TOKENS = 6
_THEIR_NAMES = {"sample": "do_sample", "beams": "num_beams"}
_THEIR_DEFAULTS: dict[str, Any] = {"sample": False, "top_k": 50}
_TOKENS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")
_SAMPLING_ONLY = ("temperature", "top_k", "top_p")
_NOT_DECODING = ("_", "max_", "output_", "transformers_", "use_cache", "cache_", "return_")
_FIX = "remove what alters the scores inside `generate`, or declare it in the settings"


def check_generation(
    model: Any, prompt: Tensor, made: Projection | None, overrides: Mapping[str, Any], seed: int
) -> Check:
    """`overrides` are fields of `Decoding`, which replace those saved with the model."""
    saved = model.generation_config.to_diff_dict()
    names = {ours: _THEIR_NAMES.get(ours, ours) for ours in asdict(Decoding())}
    stated = {ours: saved[name] for ours, name in names.items() if saved.get(name) is not None}
    try:
        settings = Decoding(**(_THEIR_DEFAULTS | stated | dict(overrides)))
    except InputError as error:
        return failed("decoding", str(error), "correct the model's generation_config.json")
    usual = replace(Decoding(), top_k=50)
    idle = [name for name in _SAMPLING_ONLY if getattr(settings, name) != getattr(usual, name)]
    if not settings.sample and (idle := [name for name in idle if getattr(settings, name)]):
        detail = f"{' and '.join(idle)} will be ignored, as sampling is off"
        return failed("decoding", detail, "set `do_sample=True`, or remove the setting")
    if settings.sample and settings.beams > 1:
        return unsettled("decoding", "there is no reference for sampling inside a beam search")
    options = {names[name]: value for name, value in asdict(settings).items()}
    options |= {name: float(options[name]) for name in ("temperature", "repetition_penalty")}
    options |= {name: saved.get(name) for name in _TOKENS}
    try:
        histories, output = _generate(model, prompt, made, options, seed)
    except InputError as error:
        return unsettled("decoding", str(error))
    compare = _beam_fault if settings.beams > 1 else _step_fault
    ends = torch.tensor(saved.get("eos_token_id", [])).flatten().long().tolist()
    if fault := compare(settings, histories, output, ends):
        return failed("decoding", f"`generate` departs from {_describe(settings)}: {fault}", _FIX)
    others = sorted(n for n in saved.keys() - options.keys() if not n.startswith(_NOT_DECODING))
    note = f"; {', '.join(others)} were left off, and are not checked" * bool(others)
    return passed("decoding", f"`generate` agrees with {_describe(settings)}{note}")


def _describe(settings: Decoding) -> str:
    method = "greedy decoding" if settings.beams == 1 else f"a search with {settings.beams} beams"
    if settings.sample:
        values = (f"{name} {getattr(settings, name):g}" for name in _SAMPLING_ONLY)
        method = f"sampling at {', '.join(values)}"
    penalty = settings.repetition_penalty
    return method + f", repetition penalty {penalty:g}" * (penalty != 1)


def _generate(
    model: Any, prompt: Tensor, made: Projection | None, options: dict[str, Any], seed: int
) -> tuple[list[Tensor], Any]:
    """The sequences at each step, and the output. Beams get a little noise, to break their ties."""
    from transformers import GenerationConfig, LogitsProcessorList

    histories: list[Tensor] = []

    def note(sequences: Tensor, scores: Tensor) -> Tensor:
        histories.append(sequences.cpu().clone())
        return scores

    def jitter(_: object, __: object, logits: Tensor) -> Tensor:
        return logits.float() + 0.05 * torch.rand(logits.shape[-1]).to(logits.device)

    hook = made.layer.register_forward_hook(jitter) if made and options["num_beams"] > 1 else None
    saved, model.generation_config = model.generation_config, GenerationConfig()
    try:
        with blamed_on("generate"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            output = model.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                logits_processor=LogitsProcessorList([note]),
                max_new_tokens=_NEW_TOKENS,
                return_dict_in_generate=True,
                output_scores=True,
                output_logits=True,
                **options,
            )
    finally:
        model.generation_config = saved
        if hook:
            hook.remove()
    return histories, output


def _step_fault(settings: Decoding, histories: list[Tensor], output: Any, _: object) -> str | None:
    for step, history in enumerate(histories):
        logits, scores = output.logits[step][0].cpu(), output.scores[step][0].cpu()
        chosen = output.sequences[0, history.shape[1]].cpu()
        one_hot = torch.nn.functional.one_hot(chosen, len(scores)).double()
        p = scores.double().softmax(-1) if settings.sample else one_hot
        if fault := disagreement(settings, logits, history[0], p):
            return f"at step {step + 1}, {fault}"
        if not p[chosen]:
            return f"at step {step + 1}, it takes a token that the settings rule out"
    return None


def _beam_fault(
    settings: Decoding, histories: list[Tensor], output: Any, ends: list[int]
) -> str | None:
    """The reference searches over the very logits that `generate` saw."""
    known = {
        tuple(sequence): row
        for sequences, logits in zip(histories, output.logits, strict=True)
        for sequence, row in reversed([*zip(sequences.tolist(), logits, strict=True)])
    }

    def step(sequences: Tensor) -> Tensor:
        return torch.stack([known[tuple(each)] for each in sequences.tolist()])

    try:
        _, best = beam_search(step, histories[0][0].tolist(), _NEW_TOKENS, settings, ends)[0]
    except KeyError:
        return "it drops one of the best beams"
    found = output.sequences[0].tolist()
    return None if found == best else f"it returns {found}, not {best}"
