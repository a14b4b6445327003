"""SymPy formulas on forms."""

from collections.abc import Callable
from functools import reduce

import sympy
import torch
from torch import Tensor

from bpverify.checks.modules import functions, rules
from bpverify.checks.modules.forms import Basis, Form
from bpverify.checks.modules.movement import gather, numbers_of
from bpverify.checks.modules.rules import UnsupportedError
from bpverify.models.tasks.references import Formulas

_FOLDED = {
    sympy.Add: rules.add,
    sympy.Mul: rules.multiply,
    sympy.Max: rules.maximum,
    sympy.Min: rules.minimum,
}
_APPLIED: dict[type, Callable[[Form], Form]] = {
    sympy.exp: functions.exp,
    sympy.log: functions.log,
    sympy.tanh: functions.tanh,
    sympy.Abs: rules.absolute,
}


def enclose_formulas(formulas: Formulas, reals: Form, choices: Tensor) -> Form:
    """[formula], for reals [input] and one case's choices."""
    basis = reals.basis
    inputs = [*(gather([reals], each) for each in numbers_of(reals)), *map(basis.exactly, choices)]
    known: dict[object, Form] = dict(zip(formulas.names, inputs, strict=True))
    parts = [_enclose(each, known, basis) for each in formulas.expressions.values()]
    return gather(parts, torch.arange(1, 1 + len(parts), device=basis.device))


def _enclose(expression: sympy.Expr, known: dict[object, Form], basis: Basis) -> Form:
    """A form for a SymPy expression. `known` holds its symbols by name, and gains its parts."""
    key = expression.name if expression.is_Symbol else expression
    if key in known:
        return known[key]
    if expression.is_number and expression.is_extended_real:
        number = torch.tensor(float(expression.evalf(30)), dtype=torch.float64, device=basis.device)
        form = basis.exactly(number)
        form = form.widened(basis.error(0) * form.size + torch.finfo(basis.dtype).tiny)
    elif expression.is_Pow:
        base, exponent = expression.args
        exact = exponent.is_Number and (2 * sympy.Rational(exponent)).is_Integer
        form = rules.power(
            _enclose(base, known, basis),
            float(exponent) if exact else _enclose(exponent, known, basis),
        )
    elif expression.func in _FOLDED:
        form = reduce(
            _FOLDED[expression.func], (_enclose(each, known, basis) for each in expression.args)
        )
    elif expression.func in _APPLIED:
        form = _APPLIED[expression.func](_enclose(expression.args[0], known, basis))
    else:
        raise UnsupportedError(f"{expression.func} in the reference")
    known[key] = form
    return form
