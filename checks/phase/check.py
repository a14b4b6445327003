"""`phase check`: the four conditions of a gate, its coherence level, and its measured noise."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import cycle, repeat
from math import isfinite

import torch
from torch import Generator, nn

from bpverify.bridge.expressions.printing import to_text
from bpverify.bridge.expressions.tree import Node
from bpverify.checks.phase.conditions import GateAnalysis
from bpverify.checks.phase.outcome import CONDITIONS, Coherence, Decision, PhaseNoise, RangeBound
from bpverify.checks.phase.probes import (
    DEPTHS,
    ROUNDING,
    checked,
    measure_noise,
    probe_gate,
    probe_layer,
    random_tokens,
)
from bpverify.checks.phase.tracing import UnreadableError, traced_formula
from bpverify.checks.verify.explanation import rounded_up
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.core.result import Finding, Verdict
from bpverify.models.devices import resolve_device
from bpverify.models.files.checkpoints import read_tensors
from bpverify.models.files.loading import Model, load_weights, make_module, private_copy
from bpverify.models.files.user_code import blamed_on
from bpverify.models.phase.attention import PhaseAttention
from bpverify.models.phase.cells import PCT, Cell, formula_function, read_gate, resolve_cell
from bpverify.models.phase.transformer import PhaseBlock, PhaseTransformer

HEAD_SIZE = Limit(512, "features in a head")
WIDTH = Limit(16_384, "features")
TOKENS = Limit(4096, "tokens")

_HEADS = 2
_SOFTMAX = "softmax(s, s1)[0]"
_THEOREMS = {
    "sigmoid(s)": ("sigmoid_uncertain", "Phase.deriv_sigmoid_pos", "Phase.independent_gated"),
    _SOFTMAX: ("Phase.not_independent_softmax",),
}
_LEVELS = {
    0: "0: it fails C1 or C4",
    1: "1: no token's weight depends on another's",
    2: "2: with bounded values, and queries and keys away from zero, noise through a stack has a "
    "bound that is exponential in depth",
    None: "not settled",
}


@dataclass(frozen=True, kw_only=True)
class _Subject:
    """A formula where there is one, what sampling found, and the layers that noise goes through."""

    name: str
    formula: Node | None
    scores: tuple[float, float] | None  # the operating range
    layers: Iterable[nn.Module]
    width: int
    is_complex: bool = True
    sampled: dict[str, Decision] = field(default_factory=dict)
    unread: str = ""  # why there is no formula


def phase_check(
    gate: str | None = None,
    *,
    cell: str | Cell | None = None,
    model: Model | None = None,
    checkpoint: StrPath | None = None,
    width: int | None = None,
    head_size: int = 32,
    tokens: int = 32,
    noise: bool = True,
    seed: int = 0,
    device: str = "cpu",
) -> Coherence:
    """Decide C1 to C4 for a gate's name or formula in `s`, for a cell, or for a module.

    In a formula, s1, s2, … are other tokens' scores. A module maps rows of scores to weights, or
    is one of this package's layers. With `width`, it is any attention on complex tokens
    [batch, token, width], for which only C4 can be refuted, and nothing proved.
    """
    if sum(each is not None for each in (gate, cell, model)) != 1:
        raise InputError("give one of --gate, --cell and --model")
    if model is None and (checkpoint is not None or width is not None):
        raise InputError("--checkpoint and --width need --model")
    if head_size < 1 or tokens < 3 or (width is not None and width < 1):
        raise InputError(
            "the head size and the width must be at least 1, and the tokens at least 3"
        )
    HEAD_SIZE.check(head_size, "the model")
    WIDTH.check(width or 0, "the model")
    TOKENS.check(tokens, "a sequence")
    place, generator = resolve_device(device), Generator().manual_seed(seed)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        if model is not None:
            module = private_copy(make_module(model))
            if checkpoint is not None:
                load_weights(module, read_tensors(checkpoint), None)
            name = model if isinstance(model, str) else type(module).__name__
            with blamed_on(name):
                subject = _from_module(name, module, width, head_size, tokens, generator)
        elif gate is not None:
            subject = _from_gate(gate, head_size, tokens)
        else:
            subject = _from_cell(cell or PCT, head_size, tokens)
        analysis = GateAnalysis(subject.formula) if subject.formula else None
        decisions = _decisions(subject, analysis)
        measured = None
        if noise and decisions["C1"].holds is not False:
            dtype = torch.complex128 if subject.is_complex else torch.float64
            x = random_tokens(tokens, subject.width, dtype, generator).to(place)
            with blamed_on(subject.name):
                layers = (_widened(each).to(place) for each in subject.layers)
                measured = measure_noise(layers, x, generator)
    bound = analysis.bound(*subject.scores) if analysis and subject.scores else None
    return _result(subject, decisions, bound, measured)


def _formula(gate: str) -> Node:
    formula = read_gate(_SOFTMAX if gate.replace(" ", "") in ("softmax", "softmax(s)") else gate)
    for name in sorted(formula.variables - {"s"}):
        if not (name[0] == "s" and name[1:].isdecimal()):
            raise InputError(f"a gate is a formula in s, and in other scores s1, s2, …; not {name}")
    return formula


def _blocks(make: Callable[[], PhaseAttention]) -> Iterable[nn.Module]:
    return (PhaseBlock(make(), 2) for _ in range(DEPTHS[-1]))


def _with_gate(
    name: str, formula: Node | None, gate: nn.Module, size: int, tokens: int
) -> _Subject:
    """The Phase-Coherent Transformer, with another gate."""
    return _Subject(
        name=name,
        formula=formula,
        scores=(-(size**0.5), size**0.5),
        layers=_blocks(lambda: PhaseAttention(_HEADS * size, _HEADS, tokens=tokens, gate=gate)),
        width=_HEADS * size,
    )


def _from_gate(gate: str, size: int, tokens: int) -> _Subject:
    formula = _formula(gate)
    if formula == _formula("softmax"):
        return _with_gate("softmax", formula, nn.Softmax(-1), size, tokens)
    GateAnalysis(formula)  # refuses a formula that is too large, before SymPy sees it
    return _with_gate(to_text(formula), formula, _FormulaGate(formula), size, tokens)


def _from_cell(cell: str | Cell, size: int, tokens: int) -> _Subject:
    width = resolve_cell(cell).fair_width(_HEADS * size, _HEADS)

    def make() -> PhaseAttention:
        return PhaseAttention(width, _HEADS, cell, tokens=tokens)

    return _from_attention(str(cell), [make()], _blocks(make))


def _from_attention(
    name: str, heads: list[PhaseAttention], layers: Iterable[nn.Module]
) -> _Subject:
    cell, ranges = heads[0].cell, [each.operating_range() for each in heads]
    lows, highs = zip(*ranges, strict=True)
    return _Subject(
        name=name,
        formula=_formula(cell.gate),
        scores=(min(lows), max(highs)) if all(map(isfinite, lows + highs)) else None,
        layers=layers,
        width=heads[0].width,
        is_complex=cell.complex,
    )


def _from_module(
    name: str, module: nn.Module, width: int | None, size: int, tokens: int, generator: Generator
) -> _Subject:
    module = _widened(module)
    heads = [each for each in module.modules() if isinstance(each, PhaseAttention)]
    if type(module) in (PhaseAttention, PhaseBlock, PhaseTransformer) and width is None:
        if not all(type(h) is PhaseAttention and h.cell == heads[0].cell for h in heads):
            raise InputError("its layers are of different kinds; check each by itself")
        if any(each.gate is not None for each in heads):
            raise InputError("it has a gate of its own; give that gate as the model")
        blocks = [each for each in module.modules() if isinstance(each, PhaseBlock)]
        return _from_attention(name, heads, cycle(blocks or [_Residual(module)]))
    if width is not None:
        x = random_tokens(tokens, width, torch.complex128, generator)
        return _Subject(
            name=name,
            formula=None,
            scores=None,
            layers=repeat(_Residual(module)),
            width=width,
            sampled=probe_layer(module, x, generator),
            unread="a whole layer does not show its gate",
        )
    scores = torch.randn(1, 1, tokens, dtype=torch.float64, generator=generator)
    sampled = probe_gate(module, scores)
    subject = _with_gate(name, None, module, size, tokens)
    try:
        formula = traced_formula(module, scores)
        GateAnalysis(formula)
        weights = formula_function(formula)(scores)
        if not torch.allclose(weights, checked(module, scores), ROUNDING, equal_nan=True):
            raise UnreadableError("it does not compute what its captured graph says")
        return replace(subject, formula=formula)
    except UnreadableError as error:
        return replace(subject, sampled=sampled, unread=str(error))


class _FormulaGate(nn.Module):
    def __init__(self, formula: Node) -> None:
        super().__init__()
        self.forward = formula_function(formula)


class _Residual(nn.Module):
    """An attention layer as a block would use it: normalised first, and added to its input."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + checked(self.layer, x / x.abs().square().mean(-1, keepdim=True).sqrt())


def _widened(module: nn.Module) -> nn.Module:
    """In double precision. `module.double()` would leave complex weights as they are."""
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_floating_point() or tensor.is_complex():
            tensor.data = tensor.data.to(torch.promote_types(tensor.dtype, torch.float64))
    return module


def _decisions(subject: _Subject, analysis: GateAnalysis | None) -> dict[str, Decision]:
    if analysis:
        return analysis.decide()
    unknown = Decision(None, f"no sample refutes it, and there is no formula: {subject.unread}")
    return {name: subject.sampled.get(name, unknown) for name in CONDITIONS}


def _level(holds: dict[str, bool | None]) -> int | None:
    for level, names in enumerate((("C1", "C4"), ("C2", "C3"))):
        if False in (answers := [holds[name] for name in names]):
            return level
        if None in answers:
            return None
    return 2


def _result(
    subject: _Subject,
    decisions: dict[str, Decision],
    bound: RangeBound | None,
    noise: PhaseNoise | None,
) -> Coherence:
    holds = {name: each.holds for name, each in decisions.items()}
    failed, unsure = ([n for n in holds if holds[n] is answer] for answer in (False, None))
    if failed:
        verdict, summary = Verdict.REFUTED, f"fails {', '.join(failed)}"
    elif unsure:
        verdict, summary = Verdict.UNDECIDED, f"is undecided on {', '.join(unsure)}"
    else:
        verdict, summary = Verdict.HOLDS, "meets C1 to C4"
    level = _level(holds)
    findings = [Finding(f"{n} {CONDITIONS[n]}", d.reason, d.holds) for n, d in decisions.items()]
    findings.append(Finding("Coherence level", _LEVELS[level]))
    if bound:
        span = f"[{bound.low:.4g}, {bound.high:.4g}]"
        size = f"|gate| ≤ {rounded_up(bound.upper)}" if isfinite(bound.upper) else "no bound found"
        shut = "; the gate is shut at every score" * (bound.upper == 0)
        findings.append(Finding("Operating range", f"{size} on {span}{shut}"))
    if noise:
        ends = (f"{noise.phase[i]:.3g} times at depth {noise.depths[i]}" for i in (0, -1))
        findings.append(Finding("Phase noise, measured", " and ".join(ends)))
        kept = "commutes" if noise.global_phase < ROUNDING else "does not commute"
        text = f"a layer {kept} with it (relative error {noise.global_phase:.2g})"
        findings.append(Finding("Global phase, measured", text))
    known = (names for gate, names in _THEOREMS.items() if subject.formula == _formula(gate))
    theorems = [*next(known, ())]
    theorems += ["Phase.contribution_independent", "Phase.phase_noise_le"][: level or 0]
    return Coherence(
        verdict=verdict,
        summary=f"{subject.name} {summary}.",
        findings=tuple(findings),
        rests_on=tuple(f"BPVerify.{name}" for name in theorems),
        subject=subject.name,
        conditions=holds,
        witnesses={name: d.witness for name, d in decisions.items() if d.witness},
        level=level,
        operating_range=bound,
        noise=noise,
    )
