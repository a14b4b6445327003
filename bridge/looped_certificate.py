"""The text of a looped transformer's certificate: its weights, its network, and one theorem."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from bpverify.bridge.certificate import Exact

Numbers = Sequence[Fraction]

_DATA = """\
-- bpverify certificate, format {format}
import {module}

open BPVerify BPVerify.Certificate BPVerify.Looped

set_option maxRecDepth 100000
set_option maxHeartbeats 0

/-- The checkpoint's exact weights. -/
def model : Model where
  heads := {heads}
  neurons := {neurons}
  bias := {bias}

/-- The network's exact tables, and the range of each variable's likelihood. -/
def network : Network {variables} := {tables}
"""
_THEOREM = """
/-- A range and an error for each message. They are found by a program, and are not trusted. -/
noncomputable def hints : Hints :=
  literal% (Hints.find model network tangentTable {rounds} ({top} / {bottom}))

/-- For all real likelihoods in range, the model's probability for each variable is within the
tolerance of the true marginal. -/
theorem certified : ∀ e : Fin network.length → Real, (∀ a, (network.get a).Allows (e a)) → ∀ v,
    |network.output model e {rounds} v - (network.graph e).marginal v 1| ≤ {top} / {bottom} := by
  certify_looped hints {count}
"""


@dataclass(frozen=True, kw_only=True)
class ExactLooped(Exact):
    """Lean's `Model` and `Network`, with each structure's fields in order."""

    format = 2
    module = "BPVerify.Looped.Tactic"
    soundness = "BPVerify.Looped.within_of_hints"
    needs = "each step within 1/16 of BP's, and no unit with a slope above 16"

    heads: Sequence[tuple[Sequence[Numbers], Sequence[Numbers], Fraction, Fraction]]
    neurons: Sequence[Numbers]
    bias: Fraction
    variables: int
    tables: Sequence[tuple[Sequence[int], Numbers]]  # each after its scope
    rounds: int

    def source(self) -> str:
        """The certificate up to its theorem."""
        heads = (
            f"⟨{_matrix(query)},\n      {_matrix(key)},\n      {value}, {output}⟩"
            for query, key, value, output in self.heads
        )
        tables = (
            " ".join([".pair" if scope[1:] else ".single", *map(str, scope)])
            + "".join(f" ({each})" for each in numbers)
            for scope, numbers in self.tables
        )
        return _DATA.format(
            format=self.format,
            module=self.module,
            heads=_rows(heads),
            neurons=_rows(f"⟨{', '.join(map(str, each))}⟩" for each in self.neurons),
            bias=self.bias,
            variables=self.variables,
            tables=_rows(tables),
        )

    def theorem(self, top: int, bottom: int) -> str:
        """Against the exact posteriors."""
        return _THEOREM.format(top=top, bottom=bottom, rounds=self.rounds, count=len(self.tables))

    def least_tolerance(self) -> str:
        """Lean's `leastTolerance`."""
        return f"leastTolerance model network tangentTable {self.rounds}"


def _rows(items: Iterable[str]) -> str:
    return "[" + ",".join(f"\n    {each}" for each in items) + "]"


def _matrix(rows: Sequence[Numbers]) -> str:
    return "[" + ", ".join(f"[{', '.join(map(str, row))}]" for row in rows) + "]"
