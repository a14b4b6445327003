"""`logic run`: a transformer on one string."""

from dataclasses import dataclass

import torch

from bpverify.checks.logic.subject import Model, format_finding, load_model
from bpverify.core.limits import Limit
from bpverify.core.result import Finding, Result, Verdict
from bpverify.models.logic.running import run_layers
from bpverify.models.logic.transformer import LogicTransformer

TRACED = Limit(1000, "symbols")


@dataclass(frozen=True, kw_only=True)
class Run(Result):
    """If traced, `layers` has the values that the embedding and each layer wrote, by name.

    Each has a number for every position, and a last one for the end-of-string token.
    """

    accepted: bool
    logit: float
    layers: tuple[dict[str, list[float]], ...]

    @property
    def heading(self) -> str:
        """The model's answer."""
        return "ACCEPTED" if self.accepted else "REJECTED"


def logic_run(
    model: Model,
    string: str,
    *,
    trace: bool = False,
    alphabet: str | None = None,
    attention: str | None = None,
    precision: int | None = None,
) -> Run:
    """Holds if the model accepts the string. Memory is linear in the string's length.

    White space at its end is ignored, unless it is in the alphabet.
    """
    module = load_model(model, alphabet, attention, precision)
    string = string.rstrip("".join(set(" \t\r\n") - set(module.settings.alphabet)))
    if trace:
        TRACED.check(len(string), "a string to trace")
    logit, layers = evaluate(module, string, trace)
    findings = [format_finding(module)]
    rows = [("String", [*string, "$"])] * trace
    for at, layer in enumerate(layers):
        rows += [(f"{at}: {name}", [f"{x:g}" for x in values]) for name, values in layer.items()]
    wide = max((len(cell) for _, cells in rows for cell in cells), default=0)
    findings += [Finding(name, " ".join(c.rjust(wide) for c in cells)) for name, cells in rows]
    return Run(
        verdict=Verdict.HOLDS if logit > 0 else Verdict.REFUTED,
        summary=f"{len(string):,} symbol(s), with the logit {logit:g} at the end",
        findings=tuple(findings),
        accepted=logit > 0,
        logit=logit,
        layers=tuple(layers),
    )


def evaluate(
    module: LogicTransformer, string: str, trace: bool = False
) -> tuple[float, list[dict[str, list[float]]]]:
    """The logit, and with `trace` each dimension that a layer writes to."""
    names, layers = module.settings.names, []
    writes = [module.embed.detach()]
    for layer in module.stack if trace else ():
        parts = layer["output"].mT.flatten(0, 1), layer["down"].T, layer["down_bias"][None]
        writes.append(torch.cat([part.double() for part in parts]))
    for depth, (vectors, kinds) in enumerate(run_layers(module, string)):
        if trace:
            stream, at = vectors[kinds].T, (writes[depth] != 0).any(0).nonzero()[:, 0].tolist()
            layers.append({names[d] if d < len(names) else f"x{d}": stream[d].tolist() for d in at})
    return module.judge(vectors[kinds[-1]]).item(), layers
