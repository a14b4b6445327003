"""The identities derived in SymPy from Lean's formulas, for three outcomes and two shots."""

from itertools import product

import sympy
from sympy import I, Matrix, Rational, exp, log, sqrt

from bpverify.bridge.specification import shipped_specification


def _softmax(scores: list[sympy.Expr]) -> Matrix:
    weights = Matrix([*map(shipped_specification().formulas["scoreWeight"], scores)])
    return weights / sum(weights)


def _born(state: Matrix) -> Matrix:
    return state.multiply_elementwise(state.conjugate())


def _encode(p: Matrix, angles: list[sympy.Expr]) -> Matrix:
    amplitude = shipped_specification().formulas["amplitude"]
    return Matrix([amplitude(each) * exp(I * t) for each, t in zip(p, angles, strict=True)])


def differences() -> dict[str, Matrix]:
    """The left side of each identity less its right side, not yet simplified."""
    formulas = shipped_specification().formulas
    z, angles, values = ([*sympy.symbols(f"{name}:3", real=True)] for name in ("z", "theta", "v"))
    c, eps = sympy.symbols("c epsilon", real=True)
    temperature, s, t = sympy.symbols("T s t", positive=True)
    p = _softmax(z)
    state = _encode(p, angles)
    traces = [(state * state.H * sympy.eye(3)[:, k] * sympy.eye(3)[k, :]).trace() for k in range(3)]
    draws = [*product(range(3), repeat=2)]
    mean = sum(p[i] * p[j] * (values[i] + values[j]) / 2 for i, j in draws)
    variance = sum(p[i] * p[j] * (Rational((i, j).count(0), 2) - p[0]) ** 2 for i, j in draws)
    beliefs = [Matrix([odds, 1]) / (1 + odds) for odds in (s, t)]
    pooled = _born(_encode(beliefs[0], angles[:2]).multiply_elementwise(_encode(beliefs[1], z[:2])))
    even = _encode(Matrix([1, 1]) / 2, [0, c])
    ordered = _softmax([(z[0] - gap) / temperature for gap in (0, 1, 2)])
    target = [formulas["smoothTarget"](y, eps, 3) for y in (1, 0, 0)]
    loss = -Matrix(target).dot(p.applyfunc(log))
    pairs = {
        "simplex": ([sum(p)], [1]),
        "shift": (_softmax([each + c for each in z]), p),
        "born": (_born(state), p),
        "global_phase": (_born(state * exp(I * c)), p),
        "density": (traces, p),
        "mask": (_born(_encode(_softmax([*z[:2], -sympy.oo]), angles)), [*_softmax(z[:2]), 0]),
        "hot": (_softmax([each * s for each in z]).limit(s, 0), [Rational(1, 3)] * 3),
        "cold": (ordered.applyfunc(sympy.simplify).limit(temperature, 0), [1, 0, 0]),
        "unbiased": ([mean], [p.dot(values)]),
        "variance": ([variance], [formulas["shotVariance"](p[0], 2)]),
        "sigmoid": ([_softmax(z[:2])[0]], [formulas["sigmoid"](z[0] - z[1])]),
        "update": ([pooled[0] / sum(pooled)], [formulas["updateBelief"](*(b[0] for b in beliefs))]),
        "interference": (
            _born(Matrix([[1, 1], [1, -1]]) * even / sqrt(2)),
            [(1 + sign * sympy.cos(c).rewrite(exp)) / 2 for sign in (1, -1)],
        ),
        "cross_entropy": ([*map(loss.diff, z)], [*map(formulas["entropySlope"], p, target)]),
    }
    return {name: Matrix(left) - Matrix(right) for name, (left, right) in pairs.items()}


def vanishes(difference: Matrix) -> bool:
    """Whether SymPy reduces every entry to zero."""
    return all(sympy.expand(sympy.numer(sympy.together(each))) == 0 for each in difference)
