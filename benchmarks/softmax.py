"""Finite-precision softmax beside leftmost hard attention.

    python benchmarks/softmax.py

Runs compiled weights under softmax, on strings far longer than the format can count. Then asks
whether softmax gains anything, with the one thing that averaging offers: a majority.
"""

import sys

import numpy as np
import torch
from formulas import ONCE_ONLY, random_formula, text
from ledger import record_figure

import bpverify
from bpverify.models.logic.transformer import LogicTransformer, Settings

FORMULAS, LENGTH = 100, 1000


@torch.no_grad()
def agrees_under_softmax(formula: str, ties: str, seed: int) -> bool:
    """At every position of strings that range from evenly mixed to nearly constant."""
    hard = bpverify.logic_compile(formula, alphabet="abc", ties=ties).module
    soft = LogicTransformer(dict(hard.named_parameters()), Settings("abc", "softmax"))
    draw = np.random.default_rng(seed)
    mixes = [draw.dirichlet([each] * 3) for each in (10, 1, 0.1, 0.1)]
    tokens = torch.tensor(np.array([[*draw.choice(3, LENGTH, p=each), 3] for each in mixes]))
    return torch.equal(hard(tokens) > 0, soft(tokens) > 0)


def first_missed_majority(precision: int | None) -> int | None:
    """The least n up to 1,000 at which even attention cannot tell b^n a^(n+1) from b^n a^n."""
    base = bpverify.logic_compile("O a", alphabet="ab").module
    tensors = {name: each.detach().double() for name, each in base.named_parameters()}
    tensors["layers.0.query"].zero_()
    tensors["layers.0.value"][0, 0] = 8 * (tensors["embed"][0] - tensors["embed"][1])
    tensors["readout_bias"].fill_(-1e-9)
    model = LogicTransformer(tensors, Settings("ab", "softmax", precision))
    for n in range(1, LENGTH + 1, 1 if precision else 37):
        tied, ahead = (bpverify.logic_run(model, "b" * n + "a" * m).accepted for m in (n, n + 1))
        if tied or not ahead:
            return n
    return None


def main() -> int:
    once = sum(
        agrees_under_softmax(text(random_formula(seed, 10, operators=ONCE_ONLY)), "leftmost", seed)
        for seed in range(FORMULAS)
    )
    beyond = ("Y a", "b S a", "Y (b & Y a)")
    since = sum(agrees_under_softmax(each, "rightmost", 0) for each in beyond)
    finite, wide = first_missed_majority(8), first_missed_majority(None)
    figure = (
        f"Under a softmax with rounded, saturating sums, the leftmost weights of {once} of "
        f"{FORMULAS} once-formulas keep every answer on {LENGTH:,} symbols; the rightmost weights "
        f"of {since} of {len(beyond)} since-formulas do. A majority head first misses a lead of "
        f"one at {finite} against {finite and finite + 1}; in float64 "
        + (f"it misses at {wide}." if wide else f"it is right at each n tried up to {LENGTH:,}.")
    )
    print(figure)
    expected = once == FORMULAS and not since and finite is not None
    command = "python benchmarks/softmax.py"
    record_figure("logic.softmax_leftmost", command=command, figure=figure, agrees=None)
    return int(not expected)


if __name__ == "__main__":
    sys.exit(main())
