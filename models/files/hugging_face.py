"""Hugging Face models, loaded as data: code in a model's repository never runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bpverify.core.errors import InputError, concerning, missing_extra
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.core.progress import stage
from bpverify.models.files.folders import refuse_adapter
from bpverify.models.files.user_code import blamed_on

TEXT = Limit(100_000, "characters")
DEFAULT_TEXT = "The keeper of the lighthouse counted the ships as they passed, and wrote each down."
_COMPILED = {r"_orig_mod\.": ""}  # `torch.compile` puts this into the names of what it wraps
_TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


class Family(StrEnum):
    """What a language model predicts."""

    CAUSAL = "causal"
    MASKED = "masked"
    SEQ2SEQ = "encoder-decoder"


@dataclass(frozen=True, slots=True)
class Loaded:
    """A model, with its tokenizer if it has one."""

    model: Any
    tokenizer: Any = None

    def encode(self, text: str) -> Tensor:
        """Token ids [1, position]."""
        TEXT.check(len(text), "the text")
        if self.tokenizer is None:
            raise InputError("a text needs a tokenizer: save one in the model's folder, or pass it")
        with blamed_on("the tokenizer"), quiet():
            ids: list[int] = self.tokenizer(text)["input_ids"]
        if not ids:
            raise InputError("the text has no tokens")
        if (most := getattr(self.model.config, "max_position_embeddings", 0)) > 0:
            Limit(most, "tokens").check(len(ids), "the text")
        return torch.tensor([ids])


def is_pretrained(module: nn.Module) -> bool:
    """Whether `module` is a `transformers` model. That package need not be installed."""
    return any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__)


def family(config: Any, classes: list[str]) -> Family:
    """The family of a model that has this configuration, and is one of these classes."""
    from transformers.models.auto.modeling_auto import (
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL,
    )
    from transformers.models.auto.modeling_auto import (
        MODEL_FOR_MASKED_LM_MAPPING_NAMES as MASKED,
    )

    if config.is_encoder_decoder:
        return Family.SEQ2SEQ
    decoder = getattr(config, "is_decoder", False) or CAUSAL.get(config.model_type) in classes
    return Family.MASKED if config.model_type in MASKED and not decoder else Family.CAUSAL


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back the warnings and progress bars of `transformers`."""
    try:
        from transformers.utils import logging
    except ImportError as error:
        raise missing_extra("transformers", "transformers") from error
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put a module in eval mode, and each of its parts back as it was afterwards."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def load(name: StrPath, *, head: bool, dtype: str = "float32") -> Loaded:
    """A model from the hub or a folder: with its language-model head, or the body alone."""
    if dtype not in _TYPES:
        raise InputError(f"unknown type {dtype!r}; use {', '.join(_TYPES)}")
    place = fspath(name)
    local = isinstance(name, PathLike) or place.startswith((".", "/")) or Path(place).exists()
    if local and not Path(place, "config.json").is_file():
        raise InputError(f"{place} is not a model folder: it has no config.json")
    model, _ = _pretrained(place, head, _TYPES[dtype])
    if dtype != "float32":
        _store_by_columns(model)
    with quiet(), blamed_on(f"loading {place}"):
        return Loaded(model, _tokenizer(place, local))


def _store_by_columns(model: nn.Module) -> None:
    """GPT-2's matrices, laid out as `nn.Linear`'s: torch is ten times slower on half-precision
    rows where the processor has no instructions for them."""
    from transformers.pytorch_utils import Conv1D

    for part in model.modules():
        if isinstance(part, Conv1D):
            part.weight.data = part.weight.data.T.contiguous().T


def load_causal(folder: StrPath) -> nn.Module:
    """A folder's model with its head, in the type that it was saved to run in, and whole."""
    with concerning(folder):
        refuse_adapter(Path(folder))
    model, unused = _pretrained(fspath(folder), True, "auto")
    if unused:
        raise InputError(f"{folder}: tensor {min(unused)} is not part of this architecture")
    return model


def _pretrained(place: str, head: bool, dtype: torch.dtype | str) -> tuple[nn.Module, list[str]]:
    """The model, and the names of the stored tensors that it has no use for."""
    with quiet(), stage(f"Loading {place}"), blamed_on(f"loading {place}"):
        import transformers

        stated = transformers.PretrainedConfig.get_config_dict(place)[0]
        if "auto_map" in stated and stated.get("model_type") not in transformers.CONFIG_MAPPING:
            raise InputError(f"{place} needs its repository's own code, which is never run")
        if "quantization_config" in stated:
            raise InputError(f"{place} is quantised: give its floating-point weights")
        config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
        heads = {Family.CAUSAL: "CausalLM", Family.MASKED: "MaskedLM", Family.SEQ2SEQ: "Seq2SeqLM"}
        suffix = "For" + heads[family(config, config.architectures or [])] if head else ""
        choosy = hasattr(transformers.PreTrainedModel, "set_experts_implementation")  # from 5.0
        model, report = getattr(transformers, f"AutoModel{suffix}").from_pretrained(
            place,
            dtype=dtype,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
            key_mapping=_COMPILED,
            attn_implementation="eager",  # a configuration could name a kernel to download
            **({"experts_implementation": "eager"} if choosy else {}),
        )
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise InputError(f"{place} has no weights for {missing[0]}, which would be random")
        return model, [*report["unexpected_keys"]]


def _tokenizer(place: str, local: bool) -> Any:
    from transformers import AutoTokenizer

    patterns = ("tokenizer*", "vocab*", "*.model")
    if local and not any(next(Path(place).glob(each), None) for each in patterns):
        return None
    return AutoTokenizer.from_pretrained(place, trust_remote_code=False)
