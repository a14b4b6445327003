import BPVerify.Layer.ConstructionLemmas
import BPVerify.Layer.Witnesses

/-! # The counterexample layers in closed form -/

namespace BPVerify

open Construction

variable {K : Type} [OrderedField K] (x : Input K 2)

attribute [local simp] Layer.embed belief_eq position_eq pointer_eq beliefDim pointerDim indexDim
  scratchDim squareDim oneDim Lean.Grind.Semiring.natCast_one

theorem averageHardmax_dot (score value : Vec K 2) :
    dot (averageHardmax score) value =
      if score 1 < score 0 then value 0 else if score 0 < score 1 then value 1
      else (value 0 + value 1) / 2 := by
  simp only [dot, averageHardmax, sum_fin_two, Fin.forall_fin_two, Std.le_refl, true_and, and_true]
  by_cases first : score 1 ≤ score 0 <;> by_cases second : score 0 ≤ score 1 <;>
    simp only [first, second, if_true, if_false] <;> grind

theorem mixedHeads_score (i h j : Fin 2) : (mixedHeads : Layer K 2 8 2).score x i h j =
    ((x.pointer i 0).val + (x.pointer i (1 - h)).val - (j.val : K)) * j.val := by
  rw [Layer.score, dot, sum_fin_two]
  rcases fin_two h with rfl | rfl <;>
    simp [mulVec, mixedHeads, key_zero, key_one, add_dot] <;> simp [single] <;> grind

theorem mixedHeads_gathers (i h : Fin 2) :
    dot (mixedHeads.attention averageHardmax x i h) x.belief =
      (x.pointed i 0 + x.pointed i (1 - h)) / 2 := by
  rw [Layer.attention, averageHardmax_dot, mixedHeads_score, mixedHeads_score, Input.pointed,
    Input.pointed]
  rcases fin_two (x.pointer i 0) with first | first <;>
    rcases fin_two (x.pointer i (1 - h)) with second | second <;> simp [first, second] <;> grind

theorem mixedHeads_slot (a : Fin 2 → Vec K 2) (i : Fin 2) :
    mixedHeads.slot a x i 0 = dot (a 1) x.belief ∧
      mixedHeads.slot a x i 1 = 2 * dot (a 0) x.belief - dot (a 1) x.belief := by
  constructor <;>
    simp [Layer.slot, mixedHeads, add_dot, readBias_eq, Layer.residual, value_eq,
      mulVec_crossProject, sum_fin_two] <;> simp [single, dot, sum_fin_two] <;> grind

theorem mixedHeads_gain : (mixedHeads : Layer K 2 8 2).gain 1 0 = 2 ∧
    (mixedHeads : Layer K 2 8 2).gain 1 1 = -1 := by
  constructor <;> simp [Layer.gain, mixedHeads, add_dot, value_eq, mulVec_crossProject] <;>
    simp [single]

theorem wanderingHead_score (β : K) (h : Fin 2) :
    (wanderingHead β).score x 0 h 1 - (wanderingHead β).score x 0 h 0 =
      β * (x.belief 0 + x.belief 1 - 19 / 10) := by
  rw [Layer.score, Layer.score, dot, dot, sum_fin_two, sum_fin_two]
  simp [mulVec, wanderingHead, add_dot]
  simp [single]
  grind

end BPVerify
