"""Seeded random inequalities, made as text from textbook laws, with no use of the prover.

A law gets random beliefs for P, Q, R and random scores for X, Y, Z. Both sides are then put through
up to two monotone functions. Every law is tight, so that a small change makes it false.
"""

import random
import re
from dataclasses import dataclass, replace

from benchmarks.identities import random_belief


@dataclass(frozen=True)
class Law:
    """`low sign high` under an assumption. `beliefs` says that both sides lie in (0, 1)."""

    low: str
    sign: str
    high: str
    assume: str = ""
    beliefs: bool = False

    def line(self, flipped: bool = False) -> str:
        """One line for `derive`."""
        text = f"{self.low} {self.sign} {self.high}"
        if flipped:
            text = f"{self.high} {self.sign.replace('<', '>')} {self.low}"
        text += f"; assume {self.assume}" * bool(self.assume)
        real = sorted({*re.findall(r"\b[xyzt]\b", text)})
        return text + f"; real {', '.join(real)}" * bool(real)


LAWS = [
    Law("update(P, R)", "<", "update(Q, R)", "P < Q", True),
    Law("P", "<=", "update(P, Q)", "Q >= 1/2", True),
    Law("update(P, Q)", "<=", "min(P, Q)", "P <= 1/2, Q <= 1/2", True),
    Law("P * Q", "<", "update(P, Q)", "", True),
    Law("update(P, Q)", "<", "1 - (1 - P) * (1 - Q)", "", True),
    Law("P * (1 - P)", "<=", "1/4", "", True),
    Law("P * Q", "<=", "(P^2 + Q^2) / 2", "", True),
    Law("(P * Q)^0.5", "<=", "(P + Q) / 2", "", True),
    Law("2 * P * Q / (P + Q)", "<=", "(P + Q) / 2", "", True),
    Law("P * Q * R", "<=", "(P^3 + Q^3 + R^3) / 3", "", True),
    Law("P * Q", "<", "min(P, Q)", "", True),
    Law("min(P, Q)", "<=", "R * P + (1 - R) * Q", "", True),
    Law("sigmoid(X)", "<=", "sigmoid(Y)", "X <= Y", True),
    Law("1 - P - Q", "<", "(1 - P) * (1 - Q)"),
    Law("2", "<=", "odds(P) + 1 / odds(P)"),
    Law("0", "<=", "(P - Q) * (logit(P) - logit(Q))"),
    Law("log(P)", "<=", "P - 1"),
    Law("1 + X", "<=", "exp(X)"),
    Law("0", "<=", "P * log(P / Q) + (1 - P) * log((1 - P) / (1 - Q))"),
    Law("-P * log(P) - (1 - P) * log(1 - P)", "<=", "log(2)"),
    Law("max(X, 0)", "<", "softplus(X)"),
    Law("softplus(X)", "<=", "max(X, 0) + log(2)"),
    Law("softplus(X + Y)", "<", "softplus(X) + softplus(Y)"),
    Law("softplus((X + Y) / 2)", "<=", "(softplus(X) + softplus(Y)) / 2"),
    Law("abs(softplus(X) - softplus(Y))", "<=", "abs(X - Y)"),
    Law("max(X, Y)", "<", "logsumexp(X, Y)"),
    Law("logsumexp(X, Y, Z)", "<=", "max(X, Y, Z) + log(3)"),
    Law("abs(tanh(X))", "<", "1"),
    Law("abs(X + Y)", "<=", "abs(X) + abs(Y)"),
    Law("abs(parity(X, Y))", "<=", "min(abs(X), abs(Y))"),
    Law("min(X, Y) - log(2)", "<", "parity(X, Y)", "X >= 0, Y >= 0"),
    Law("parity(X, Z)", "<=", "parity(Y, Z)", "X <= Y, Z >= 0"),
    Law("diff(sigmoid(t + X), t)", "<=", "1/4"),
    Law("diff(tanh(t + X), t)", "<=", "1"),
    Law("abs(diff(parity(t, X), t))", "<", "1"),
    Law("abs(diff(softplus(t + X) - softplus(t + Y), t))", "<=", "tanh(abs(X - Y) / 4)"),
    # These two need the mean value theorem.
    Law("abs(tanh(X))", "<=", "abs(X)"),
    Law("abs(sigmoid(X) - sigmoid(Y))", "<=", "abs(X - Y) / 4"),
]

# A function of `#`, whether it rises, whether it takes beliefs only, and whether it gives one.
_MONOTONE = [
    ("update(#, R)", True, True, True),
    ("(# * R)", True, True, True),
    ("(1 - #)", False, True, True),
    ("logit(#)", True, True, False),
    ("odds(#)", True, True, False),
    ("log(#)", True, True, False),
    ("sigmoid(#)", True, False, True),
    ("tanh(#)", True, False, False),
    ("softplus(#)", True, False, False),
    ("(# + Z)", True, False, False),
    ("(Z - #)", False, False, False),
    ("(R * #)", True, False, False),
    ("logsumexp(#, Z)", True, False, False),
]


def _onto_belief(draw: random.Random, names: str) -> str:
    """A belief that takes every value in (0, 1), as no variable stands in it twice."""
    fresh = iter([names[0], names[1], names[0] + "2"])
    return re.sub("@", lambda _: next(fresh), random_belief(draw, draw.randint(1, 3), "@").left)


def _filled(law: Law, draw: random.Random) -> Law:
    """Each letter gets variables of its own, so that the assumptions can be met."""
    parts = {}
    for belief, score, names, x in zip("PQR", "XYZ", ("ab", "cd", "ef"), "xyz", strict=True):
        parts[belief] = _onto_belief(draw, names)
        scores = [x, x, f"(-{x})", f"(2 * {x})", f"({x} + logit({x}1))"]
        parts[score] = draw.choice([*scores, f"logit(update({x}1, {x}2))"])

    def fill(text: str) -> str:
        return re.sub("[PQRXYZ]", lambda letter: parts[letter[0]], text)

    return replace(law, low=fill(law.low), high=fill(law.high), assume=fill(law.assume))


def _wrapped(law: Law, draw: random.Random) -> Law:
    for _ in range(draw.randint(0, 2)):
        form, rises, _, gives = draw.choice([m for m in _MONOTONE if law.beliefs or not m[2]])
        low, high = (form.replace("#", f"({side})") for side in (law.low, law.high))
        law = Law(low if rises else high, law.sign, high if rises else low, law.assume, gives)
    return law


def true_inequality(seed: int) -> str:
    """One line for `derive`."""
    draw = random.Random(seed)
    return _filled(_wrapped(draw.choice(LAWS), draw), draw).line(draw.random() < 0.5)


def false_inequality(seed: int) -> str:
    """A law spoiled by 1e-3 or 1e-6, or made strict where it can be level, in random terms."""
    draw = random.Random(~seed)
    law = draw.choice(LAWS)
    if law.sign == "<=" and law.low != "log(P)" and draw.random() < 0.4:
        law = replace(law, sign="<")
    else:
        law = replace(law, low=f"{law.low} + {draw.choice(['0.001', '1e-6'])}", beliefs=False)
    return _filled(_wrapped(law, draw), draw).line(draw.random() < 0.5)
