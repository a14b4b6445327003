"""Seeded random identities, made as text from textbook laws, with no use of the prover."""

import random
from dataclasses import dataclass

NAMES = "abcdef"


@dataclass(frozen=True)
class Sample:
    """Two spellings of one belief."""

    left: str
    right: str


def random_belief(
    draw: random.Random, leaves: int, names: str, whole_language: bool = False
) -> Sample:
    """A belief over some of the `names`, in two spellings."""
    if leaves == 1:
        p = P = draw.choice(names)  # noqa: N806
    else:
        split = draw.randint(1, leaves - 1)
        first, second = (
            random_belief(draw, n, names, whole_language) for n in (split, leaves - split)
        )
        p, P = _combine(draw, first, second, whole_language)  # noqa: N806
    laws = [
        *[(p, P)] * 6,
        (f"(1 - {p})", f"(1 - {P})"),
        (f"(1 - {p})", f"sigmoid(-logit({P}))"),
        (f"(1 - {p})", f"(1 / (1 + odds({P})))"),
        (f"sigmoid(logit({p}))", P),
    ]
    if whole_language:
        laws += [
            (f"exp(log({p}))", P),
            (f"sigmoid(x * logit({p}))", f"(1 / (1 + odds({P})^(-x)))"),
            (f"({p}^2)", f"exp(2 * log({P}))"),
            (f"({p}^0.5)", f"exp(log({P}) / 2)"),
            (f"update({p}, 0.8)", f"sigmoid(logit({P}) + 2 * log(2))"),
        ]
    return Sample(*draw.choice(laws))


def _combine(draw: random.Random, a: Sample, b: Sample, whole_language: bool) -> tuple[str, str]:
    pooled = f"update({a.left}, {b.left})"
    laws = [
        (pooled, f"update({b.right}, {a.right})"),
        (pooled, f"sigmoid(logit({a.right}) + logit({b.right}))"),
        (pooled, f"(1 - update(1 - {a.right}, 1 - {b.right}))"),
        (pooled, f"(1 - 1 / (1 + odds({a.right}) * odds({b.right})))"),
        (f"({a.left} * {b.left})", f"({b.right} * {a.right})"),
    ]
    if whole_language:
        laws += [
            (f"softmax(logit({a.left}), logit({b.left}))", f"update({a.right}, 1 - {b.right})"),
            (f"({a.left} * {b.left})", f"exp(log({a.right}) + log({b.right}))"),
        ]
    return draw.choice(laws)


def identity(seed: int, leaves: int | None = None, whole_language: bool = False) -> Sample:
    """A true identity with 2 to 12 leaves on its left, over up to 6 probabilities and a real x."""
    draw = random.Random(seed)
    names = NAMES[: draw.randint(2, 6)]
    both = random_belief(draw, leaves or draw.randint(2, 12), names, whole_language)
    p, q = both.left, both.right
    laws = [(p, q), (p, q), (f"odds({p})", f"(1 / odds(1 - {q}))"), (f"logit({p})", f"logit({q})")]
    if whole_language:
        laws += [
            (f"logit({p})", f"(log({q}) - log(1 - {q}))"),
            (f"diff(log({p}), a)", f"(diff({q}, a) / {q})"),
        ]
    return Sample(*draw.choice(laws))


def true_statement(seed: int, leaves: int | None = None, whole_language: bool = False) -> str:
    """One line for `derive`."""
    both = identity(seed, leaves, whole_language)
    line = f"{both.left} == {both.right}"
    return line + "; real x" * ("x *" in line)


def near_miss(seed: int) -> str:
    """A true identity, spoiled by 1e-3 or by 1e-12."""
    both, draw = identity(seed), random.Random(~seed)
    error = draw.choice(["0.001", "1e-12"])
    spoiled = draw.choice(["{} + {}", "{} - {} * a", "{} + {} * (a - 1/2)^2 * logit(b)"])
    return f"{both.left} == {spoiled.format(both.right, error)}"
