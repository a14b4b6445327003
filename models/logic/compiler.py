"""From a formula to B-RASP by Lean's rules, and from B-RASP to weights."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from bpverify.bridge.specification import shipped_specification
from bpverify.core.limits import Limit
from bpverify.models.logic.formula import (
    CONNECTIVES,
    FALSE,
    SIDES,
    TEMPORAL,
    TRUE,
    Node,
    build,
    letter,
    node,
    ordered,
    spell,
    spell_letter,
    substitute,
)
from bpverify.models.logic.transformer import (
    LAYER_SHAPES,
    LAYERS,
    WIDTH,
    LogicTransformer,
    Settings,
)

CONSTRUCTION = "logic"
SHARPNESS = 16
"""The gap between scores. Hard attention needs none; a rounded softmax needs this much."""

WEIGHTS = Limit(2**26, "weights")

_NAMED_PARTS = 12


@dataclass(frozen=True, slots=True)
class Program:
    """B-RASP in which each attention has the score and the value of one position, and no default.

    `steps` has each value after those that it uses, with its name. Negation is not a step.
    """

    result: Node
    steps: dict[Node, str]

    def lines(self) -> list[str]:
        """The program as text that parses back."""
        names = {part: f"v{number}" for number, part in enumerate(self.steps, 1)}

        def operand(part: Node, position: str = "") -> str:
            if part in (TRUE, FALSE):
                return spell(part)
            if part.op == "not":
                return f"!{operand(part.args[0], position)}"
            return (spell_letter(part.symbol) if part.symbol else names[part]) + position

        lines = []
        for part, name in names.items():
            if part.op in SIDES:
                score, value = (operand(each, "(j)") for each in part.args)
                body = f"{part.op} [{score}] {value} : false"
            else:
                body = (" & " if part.op == "and" else " | ").join(map(operand, part.args))
            lines.append(f"{name} = {body}")
        return [*lines, operand(self.result)]


def to_program(formula: Node, side: str, names: Mapping[Node, str]) -> Program:
    """Apply the rules of `Formula.compile`."""
    rules = shipped_specification().constructions[CONSTRUCTION].parts[side]
    done: dict[Node, Node] = {}
    labels: dict[Node, str] = {}
    sizes: dict[Node, int] = {}
    for part in ordered(formula):
        operands = [done[each] for each in part.args]
        if part.op in TEMPORAL:
            done[part] = _instance(rules[part.op], operands)
        else:
            done[part] = build(part.op, *operands) if operands else part
        sizes[part] = min(1 + sum(sizes[each] for each in part.args), _NAMED_PARTS + 1)
        if part in names or sizes[part] <= _NAMED_PARTS:
            labels[done[part]] = names.get(part) or spell(part)
    labels |= {
        ~part: f"!{labels[part]}" for part in labels if part.op == "not" and ~part not in labels
    }
    steps = [part for part in ordered(done[formula]) if part.args and part.op != "not"]
    return Program(done[formula], {p: labels.get(p, f"v{at}") for at, p in enumerate(steps, 1)})


def _instance(rule: list[Any], operands: list[Node]) -> Node:
    op, *parts = rule
    if op == "operand":
        return operands[int(parts[0])]
    built = [_instance(each, operands) for each in parts]
    if op not in SIDES:
        return build(op, *built)
    score, value = (
        substitute(
            each, {p: p.args[0] for p in ordered(each, CONNECTIVES) if p.op == "there"}, CONNECTIVES
        )
        for each in built[:2]
    )
    # With no match, a head still takes some position. So the value must imply the score.
    return node(op, score, score & value) | (built[2] & ~node(op, score, score))


def to_weights(program: Program, alphabet: str, side: str) -> LogicTransformer:
    """A dimension for the constant 1, for each letter and for each step, which holds 0 or 1."""
    inputs = {TRUE: "true", **{letter(symbol): spell_letter(symbol) for symbol in alphabet}}
    dimension = {part: at for at, part in enumerate([*inputs, *program.steps])}
    width = len(dimension)
    WIDTH.check(width, "the compiled model")

    def read(part: Node) -> np.typing.NDArray[np.float32]:
        row = np.zeros(width, dtype=np.float32)
        if part.op == "not":
            return read(TRUE) - read(~part)
        row[dimension[part]] = 1
        return row

    # Attention runs at odd times, and the feed-forward step at the even time after it.
    time = dict.fromkeys(inputs, 0)
    due: dict[int, list[Node]] = defaultdict(list)
    for step in program.steps:
        ready = 1 + max(time[~each if each.op == "not" else each] for each in step.args)
        time[step] = ready + (ready % 2 != (step.op in SIDES))
        due[time[step]].append(step)
    depth = (max(time.values()) + 1) // 2
    LAYERS.check(depth, "the compiled model")
    WEIGHTS.check(width * (4 * len(program.steps) + depth), "the compiled model")

    embed = np.stack([*(read(TRUE) + read(letter(symbol)) for symbol in alphabet), read(TRUE)])
    tensors = {"embed": embed, "readout": 2 * read(program.result), "readout_bias": -read(TRUE)[:1]}
    for at in range(depth):
        heads, units = due[2 * at + 1], due[2 * at + 2]
        sizes = {"d": width, "h": len(heads), "r": 1, "v": 1, "f": len(units)}
        layer = {
            n: np.zeros([sizes[a] for a in axes], np.float32) for n, axes in LAYER_SHAPES.items()
        }
        for h, head in enumerate(heads):
            layer["query"][h, 0], layer["output"][h, :, 0] = SHARPNESS * read(TRUE), read(head)
            layer["key"][h, 0], layer["value"][h, 0] = map(read, head.args)
        for f, unit in enumerate(units):  # x ∧ y = relu(x + y − 1), and x ∨ y = 1 − relu(1 − x − y)
            sign = 1 if unit.op == "and" else -1
            layer["up"][f], layer["up_bias"][f] = sign * sum(map(read, unit.args)), -sign
            layer["down"][:, f], layer["down_bias"][dimension[unit]] = sign * read(unit), sign < 0
        tensors |= {f"layers.{at}.{name}": each for name, each in layer.items()}
    settings = Settings(alphabet, side, names=(*inputs.values(), *program.steps.values()))
    return LogicTransformer({n: torch.from_numpy(each) for n, each in tensors.items()}, settings)
