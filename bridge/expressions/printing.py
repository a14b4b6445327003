"""An expression as text that parses back to it, as LaTeX, and as a Lean term."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Context, Decimal

from bpverify.bridge.expressions.definitions import spell_out
from bpverify.bridge.expressions.tree import DOTS, Node, Relation

_BINDING = {"add": 1, "sub": 1, "mul": 2, "div": 2, "neg": 3, "pow": 4}
_ATOM = 5
_SIGNS = {"add": " + ", "sub": " - ", "mul": " * ", "div": " / "}
_LATEX_SIGNS = {"!=": r"\ne", "<=": r"\le", ">=": r"\ge"}
_LEAN_NAMES = {"!=": "≠", "<=": "≤", "update": "updateBelief", "min": "lesser", "max": "greater"}


def _operands(node: Node, show: Callable[[Node], str], brackets: str = "({})") -> list[str]:
    """Each operand, in brackets where it binds too loosely. Operators group to the left."""
    own = _BINDING[node.op]
    needed = {"neg": [own + 1], "pow": [_ATOM, _ATOM]}.get(node.op, [own, own + 1])
    return [
        show(arg) if _BINDING.get(arg.op, _ATOM) >= least else brackets.format(show(arg))
        for arg, least in zip(node.args, needed, strict=True)
    ]


def _decimal(node: Node) -> str:
    top, bottom = map(Decimal, node.value.as_integer_ratio())
    return format(Context(prec=top.adjusted() + 200).divide(top, bottom), "f")


def to_text(node: Node | Relation) -> str:
    """The language's own notation."""
    if isinstance(node, Relation):
        left, sign, right = node.typed
        return f"{to_text(left)} {sign} {to_text(right)}"
    if not node.args:
        return node.name or _decimal(node)
    if node.op in _BINDING:
        parts = _operands(node, to_text)
        return f"-{parts[0]}" if node.op == "neg" else _SIGNS.get(node.op, "^").join(parts)
    entry = f"[{node.value}]" if node.op == "softmax" else ""
    return f"{node.op}({', '.join(map(to_text, node.args))}){entry}"


def _latex_name(name: str) -> str:
    if name.endswith(DOTS):
        return _latex_name(name.removesuffix(DOTS)) + r"\ldots"
    plain = name.translate(str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789"))
    if short := re.fullmatch(r"([A-Za-z])_?([0-9]*)", plain):
        return short[1] + f"_{{{short[2]}}}" * bool(short[2])
    greek = re.fullmatch(r"([α-ξπ-ω])_?([0-9]*)", plain.replace("ς", "σ"))
    if greek:
        letter = unicodedata.name(greek[1]).split()[-1].lower().replace("lamda", "lambda")
        return f"\\{letter}" + f"_{{{greek[2]}}}" * bool(greek[2])
    return r"\textit{" + plain.replace("_", r"\_") + "}"


def to_latex(node: Node | Relation) -> str:
    """LaTeX for mathematics mode, with amsmath."""
    if isinstance(node, Relation):
        left, sign, right = node.typed
        return f"{to_latex(left)} {_LATEX_SIGNS.get(sign, sign)} {to_latex(right)}"
    if not node.args:
        return _latex_name(node.name) if node.name else _decimal(node)
    if node.op == "div":
        return r"\frac{{{}}}{{{}}}".format(*map(to_latex, node.args))
    if node.op == "diff":
        body, by = map(to_latex, node.args)
        return rf"\frac{{\partial}}{{\partial {by}}}\left({body}\right)"
    if node.op in _BINDING:
        parts = _operands(node, to_latex, r"\left({}\right)")
        if node.op == "pow":
            return f"{{{parts[0]}}}^{{{to_latex(node.args[1])}}}"
        sign = r" \cdot " if node.op == "mul" else _SIGNS.get(node.op, "")
        return f"-{parts[0]}" if node.op == "neg" else sign.join(parts)
    head = r"\sigma" if node.op == "sigmoid" else rf"\operatorname{{{node.op}}}"
    entry = f"_{{{node.value}}}" if node.op == "softmax" else ""
    return rf"{head}\left({', '.join(map(to_latex, node.args))}\right){entry}"


def lean_names(variables: frozenset[str]) -> dict[str, str]:
    """A Lean name for each variable. Only a letter with digits is kept, so none is a keyword."""
    return {
        name: name if re.fullmatch(r"[a-zA-JL-Z][0-9]{0,3}", name) else f"var{place}"
        for place, name in enumerate(sorted(variables))
    }


def to_lean(node: Node | Relation, names: Mapping[str, str]) -> str:
    """A term of the field `K`, operation for operation. It can stand as an argument."""
    if isinstance(node, Relation):
        sign = _LEAN_NAMES.get(node.op, node.op)
        return f"{to_lean(node.left, names)} {sign} {to_lean(node.right, names)}"
    if spelt := spell_out(node):
        return to_lean(spelt, names)
    if not node.args:
        return names[node.name] if node.name else f"({node.value} : K)"
    parts = [to_lean(arg, names) for arg in node.args]
    match node.op:
        case "neg":
            return f"(-{parts[0]})"
        case "pow":
            return f"({parts[0]} ^ ({node.args[1].value} : Nat))"
        case "softmax":
            return f"(softmaxAt [{', '.join(parts)}] {node.value})"
        case "diff":
            return f"(deriv (fun {parts[1]} : K => {parts[0]}) {parts[1]})"
        case "logsumexp":
            return f"(logSumExp [{', '.join(parts)}])"
    if node.op in _SIGNS:
        return f"({_SIGNS[node.op].join(parts)})"
    return f"({_LEAN_NAMES.get(node.op, node.op)} {' '.join(parts)})"
