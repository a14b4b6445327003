import BPVerify.Export.Tag
import BPVerify.Layer.ConstructionLemmas

/-! # In what sense gathering is AND and updating is OR -/

namespace BPVerify

variable {K : Type}

attribute [proves "bp.attention_and"] gather_holds_both

/-- Both are needed: the first belief alone does not determine the update. Nor does the second, as
the update is commutative. -/
@[proves "bp.attention_and"]
theorem not_updateBelief_of_one [OrderedField K] (f : K → K) :
    ¬ ∀ a b, InRange a → InRange b → f a = updateBelief a b := fun h => by
  have := (h _ _ inRange_half inRange_half).symm.trans (h _ _ inRange_half inRange_high)
  rw [updateBelief_half, updateBelief_comm, updateBelief_half, beliefHigh] at this
  clear h
  grind

/-- updateBelief is not the probability of OR: at (½, ½) it gives ½, and OR gives ¾. -/
@[refutes "bp.ffn_or"]
theorem not_updateBelief_is_or [OrderedField K] :
    ¬ ∀ a b : K, InRange a → InRange b → updateBelief a b = orBelief a b := fun h => by
  have := h _ _ inRange_half inRange_half
  rw [updateBelief_half, orBelief] at this
  clear h
  grind

variable [ExpField K]

/-- No choice of weights and bias makes the sigmoid unit the probability of OR, or of AND, on
[1/20, 19/20]². -/
@[refutes "bp.ffn_or"]
theorem not_ffn_is_gate (w0 w1 c : K) :
    (¬ ∀ a b, InRange a → InRange b → ffn w0 w1 c a b = orBelief a b) ∧
      ¬ ∀ a b, InRange a → InRange b → ffn w0 w1 c a b = andBelief a b := by
  have range : InRange (3 / 4 : K) := by rw [inRange_iff]; grind
  have cross := odds_ffn_cross w0 w1 c (1 / 2) (3 / 4)
  constructor <;> intro h <;>
    simp only [h _ _ inRange_half inRange_half, h _ _ range range, h _ _ inRange_half range,
      h _ _ range inRange_half, orBelief, andBelief, odds, div_mul_div] at cross <;>
    clear h <;> rw [div_eq_div_iff (by clear cross; grind) (by clear cross; grind)] at cross <;>
    grind

/-- As a threshold unit the FFN can be either gate. Read 19/20 as true and 1/20 as false, and give
both inputs weight 1. The output exceeds ½ on OR of the inputs with bias logit(19/20), and on AND
with the opposite bias. -/
@[corrects "bp.ffn_or"]
theorem ffn_thresholds_gates (a b : Bool) :
    let code (x : Bool) : K := if x then beliefHigh else beliefLow
    (1 / 2 < ffn 1 1 (logit beliefHigh) (code a) (code b) ↔ (a || b) = true) ∧
      (1 / 2 < ffn 1 1 (-logit beliefHigh) (code a) (code b) ↔ (a && b) = true) := by
  have low : logit (beliefLow : K) = -logit beliefHigh := by
    rw [← logit_one_sub inRange_high.uncertain, beliefLow, beliefHigh]
    congr 1
    grind
  have pos := logit_high_pos (K := K)
  simp only [← sigmoid_zero, ffn, ← Std.not_le, sigmoid_le_sigmoid]
  cases a <;> cases b <;> simp [low] <;> grind

end BPVerify
