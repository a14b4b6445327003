"""Seeded random formulas, and their truth by the definitions, with no use of the product."""

import random
from itertools import product

import numpy as np

OPERATORS = ("!", "O", "Y", "&", "|", "S", "S")
ONCE_ONLY = ("!", "O", "O", "&", "|")


def random_formula(seed: int, size: int, letters: str = "abc", operators=OPERATORS) -> tuple:
    """A tree with `size` operators."""
    draw = random.Random(seed)

    def grow(left: int) -> tuple:
        if not left:
            return (draw.choice([*letters * 6, "true", "false"]),)
        op = draw.choice(operators)
        if op in "!OY":
            return op, grow(left - 1)
        first = draw.randrange(left)
        return op, grow(first), grow(left - 1 - first)

    return grow(size)


def text(tree: tuple) -> str:
    """The formula, fully bracketed."""
    op, *parts = tree
    spelled = [f"({text(each)})" for each in parts]
    return " ".join([*spelled[:-1], op, *spelled[-1:]])


def all_strings(letters: str, length: int) -> np.ndarray:
    """Tokens [string, position], each with the end-of-string token."""
    return np.array([[*each, len(letters)] for each in product(range(len(letters)), repeat=length)])


def truth(tree: tuple, tokens: np.ndarray, letters: str) -> np.ndarray:
    """Whether the formula holds, [string, position]."""
    op, *parts = tree
    if not parts:
        return tokens == letters.index(op) if op in letters else np.full(tokens.shape, op == "true")
    operands = [truth(each, tokens, letters) for each in parts]
    first, last = operands[0], operands[-1]
    if op in "!&|":
        return {"!": ~first, "&": first & last, "|": first | last}[op]
    kept = {"O": np.ones_like(first), "Y": np.zeros_like(first), "S": first}[op]
    found = np.zeros_like(first)
    for i in range(tokens.shape[1]):
        for j in range(i):
            found[:, i] |= last[:, j] & kept[:, j + 1 : i].all(1)
    return found
