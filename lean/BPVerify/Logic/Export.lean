import BPVerify.Export.Json
import BPVerify.Theorems.Logic

/-! # The compiler's rules for the temporal operators, as JSON -/

namespace BPVerify.Logic

open Lean

/-- A program as nested lists. Letter `k` stands for operand `k`. -/
def Program.json : Program Nat → Json
  | .true => json% ["true"]
  | .letter k => json% ["operand", $k]
  | .not p => json% ["not", $p.json]
  | .and p q => json% ["and", $p.json, $q.json]
  | .or p q => json% ["or", $p.json, $q.json]
  | .there p => json% ["there", $p.json]
  | .attend .leftmost s v d => json% ["leftmost", $s.json, $v.json, $d.json]
  | .attend .rightmost s v d => json% ["rightmost", $s.json, $v.json, $d.json]

private def rules (side : Side) : Json := json% {
  once: $(((Formula.once (.letter 0)).compile side).json),
  since: $(((Formula.since (.letter 0) (.letter 1)).compile side).json)
}

/-- The rules for each side, and the theorems that each command rests on. -/
def specification : Json := json% {
  tensors: {},
  theorems: $([``compile_correct]),
  leftmost: $(rules .leftmost),
  rightmost: $(rules .rightmost),
  extraction: $([``normal_form]),
  classes: $([``leftmost_iff_partiallyOrdered, ``rightmost_iff_counterFree])
}

end BPVerify.Logic
