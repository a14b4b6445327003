"""The model that a logic command is about."""

from dataclasses import replace

import torch

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.result import Finding
from bpverify.models.logic.transformer import LogicTransformer

Model = StrPath | LogicTransformer


def load_model(
    source: Model, alphabet: str | None, attention: str | None, precision: int | None
) -> LogicTransformer:
    """A private copy of the weights. Settings that are given replace the model's own."""
    stated = {"alphabet": alphabet, "attention": attention, "precision": precision}
    given = {name: value for name, value in stated.items() if value is not None}
    if not isinstance(source, torch.nn.Module):
        return LogicTransformer.load(source, **given)
    if type(source) is not LogicTransformer:
        raise InputError(f"a {type(source).__name__} could compute anything; give its checkpoint")
    tensors = {name: each.cpu() for name, each in source.named_parameters(remove_duplicate=False)}
    return LogicTransformer(tensors, replace(source.settings, **given))  # type: ignore[arg-type]


def format_finding(model: LogicTransformer) -> Finding:
    """The settings under which a verdict holds, and how many weights they round."""
    settings = model.settings
    rounded = sum(int((settings.fix(each.detach()) != each).sum()) for each in model.parameters())
    text = f"{settings.attention} attention over {settings.alphabet!r}"
    if settings.precision is not None:
        text += f", in steps of 2^-{settings.precision}"
    return Finding("Model", text + f"; that rounds {rounded:,} weights" * bool(rounded))
