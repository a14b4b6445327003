"""The `head` command."""

from typing import Annotated, Any

import typer

from bpverify.cli.common import JsonFlag, Report, Seed, finish


def head(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A Hugging Face model or folder.")],
    dtype: Annotated[str, typer.Option(help="float32, bfloat16 or float16.")] = "float32",
    labels: Annotated[
        str | None, typer.Option(help="What your data gives as labels: inputs or shifted.")
    ] = None,
    label_smoothing: Annotated[float, typer.Option(help="What the loss should apply.")] = 0.0,
    text: Annotated[str | None, typer.Option(help="The prompt for the decoding check.")] = None,
    sample: Annotated[
        bool | None, typer.Option(help="Implied by --temperature, --top-k and --top-p.")
    ] = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float | None = None,
    beams: int | None = None,
    seed: Seed = 0,
    report: Report = None,
    as_json: JsonFlag = False,
) -> None:
    """Audit a language model's output layer, loss and decoding.

    For example: bpverify head distilbert/distilgpt2 --top-p 0.9

    Decoding options replace the generation settings saved with the model.
    """
    from bpverify.checks.head import audit
    from bpverify.models.files.hugging_face import DEFAULT_TEXT

    settings: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    if sample is None and any(value is not None for value in settings.values()):
        sample = True
    settings |= {"sample": sample, "repetition_penalty": repetition_penalty, "beams": beams}
    result = audit.head(
        model,
        labels=labels,
        label_smoothing=label_smoothing,
        decoding={name: value for name, value in settings.items() if value is not None},
        text=DEFAULT_TEXT if text is None else text,
        dtype=dtype,
        seed=seed,
    )
    finish(result, as_json, report)
