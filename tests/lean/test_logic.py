"""Lean's formulas and hard attention against the compiled weights."""

import json

import torch

import bpverify
from benchmarks.formulas import all_strings, random_formula, text
from bpverify.bridge.library import build

SPELLINGS = {
    "true": ".true",
    "false": ".not .true",
    "!": ".not {}",
    "&": ".and {} {}",
    "|": ".not (.and (.not {}) (.not {}))",
    "O": ".once {}",
    "Y": ".since (.not .true) {}",
    "S": ".since {} {}",
    "a": ".letter 0",
    "b": ".letter 1",
}


def in_lean(tree):
    return f"({SPELLINGS[tree[0]].format(*map(in_lean, tree[1:]))})"


def test_lean_and_torch_agree_at_every_position():
    trees, tokens = [random_formula(seed, 6, "ab") for seed in range(40)], all_strings("ab", 4)
    source = f"""
import BPVerify.Logic.Defs
open BPVerify.Logic
def formulas : List (Formula Nat) := [{", ".join(map(in_lean, trees))}]
def words : List (List Nat) := {tokens.tolist()}
#eval IO.println <| formulas.map fun φ => words.map fun w => (List.range 5).map (φ.holds (w[·]!))
"""
    outcome = build("BPVerify.Logic.Defs").lean("--stdin", stdin=source)
    assert outcome.returncode == 0, outcome.stdout
    for tree, expected in zip(trees, json.loads(outcome.stdout), strict=True):
        model = bpverify.logic_compile(text(tree), alphabet="ab").module
        assert (model(torch.tensor(tokens)) > 0).tolist() == expected
