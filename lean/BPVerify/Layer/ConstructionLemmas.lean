import BPVerify.Layer.Construction
import BPVerify.Layer.Lemmas

/-! # The construction's scores and slots in closed form -/

namespace BPVerify.Construction

variable {K : Type} [OrderedField K] {n : Nat} (β : K) (x : Input K n) (i : Fin n)

private theorem evalAt_single (k c : Fin 8) (t : Term Empty) (bindings : List (String × K)) :
    (single k t c).evalAt bindings = single k (t.evalAt bindings) c := by
  unfold single
  split <;> rfl

theorem belief_eq : (construction n β).belief = single beliefDim 1 :=
  funext fun _ => evalAt_single ..

theorem position_eq (k : Fin 8) : (construction n β).position i k =
    if k = indexDim then (i.val : K) else if k = squareDim then (i.val : K) * i.val
    else single oneDim 1 k := by
  simp only [construction, terms, single]
  repeat' split
  all_goals rfl

theorem pointer_eq (h : Fin 2) :
    (construction n β).pointer h i = single (pointerDim h) (i.val : K) :=
  funext fun _ => evalAt_single ..

theorem query_zero (h : Fin 2) : (construction n β).query h 0 = single (pointerDim h) (2 * β) :=
  funext fun k => evalAt_single (pointerDim h) k (2 * beta) _

theorem query_one (h : Fin 2) : (construction n β).query h 1 = single oneDim (-β) :=
  funext fun k => evalAt_single oneDim k (-beta) _

theorem key_zero (h : Fin 2) : (construction n β).key h 0 = single indexDim 1 :=
  funext fun k => evalAt_single indexDim k 1 _

theorem key_one (h : Fin 2) : (construction n β).key h 1 = single squareDim 1 :=
  funext fun k => evalAt_single squareDim k 1 _

theorem value_eq (h : Fin 2) :
    (construction n β).value h = crossProject beliefDim (scratchDim h) := by
  funext row k
  simp only [construction, terms, crossProject]
  split
  · exact evalAt_single ..
  · rfl

theorem read_eq (s : Fin 2) : (construction n β).read s = single (scratchDim s) 1 :=
  funext fun _ => evalAt_single ..

theorem readBias_eq (s : Fin 2) : (construction n β).readBias s = 0 := rfl

attribute [local simp] Layer.embed belief_eq position_eq pointer_eq beliefDim pointerDim indexDim
  scratchDim squareDim oneDim

theorem score_eq (h : Fin 2) (k : Fin n) : (construction n β).score x i h k =
    β * (2 * ((x.pointer i h).val : K) * k.val - (k.val : K) * k.val) := by
  rw [Layer.score, dot, sum_fin_two]
  simp only [mulVec, query_zero, query_one, key_zero, key_one, single_dot]
  rcases fin_two h with rfl | rfl <;> simp [single] <;> grind

theorem slot_eq (a : Fin 2 → Vec K n) (s : Fin 2) :
    (construction n β).slot a x i s = dot (a s) x.belief := by
  simp only [Layer.slot, read_eq, readBias_eq, single_dot, Layer.residual, value_eq,
    mulVec_crossProject, sum_fin_two]
  rcases fin_two s with rfl | rfl <;> simp [single, dot]

theorem gain_eq (s h : Fin 2) : (construction n β).gain s h = if h = s then 1 else 0 := by
  simp only [Layer.gain, read_eq, value_eq, mulVec_crossProject, single_dot]
  rcases fin_two s with rfl | rfl <;> rcases fin_two h with rfl | rfl <;> simp [single]

theorem selfGain_eq (s : Fin 2) : (construction n β).selfGain s = 0 := by
  simp only [Layer.selfGain, read_eq, single_dot]
  rcases fin_two s with rfl | rfl <;> simp [single]

/-- With the rank-2 score β(2pj − j²), each head's score peaks at the token p that it points to,
by at least β, for any number of tokens. -/
theorem _root_.BPVerify.construction_peaks {β : K} (nonneg : 0 ≤ β) (x : Input K n) (i : Fin n)
    (h : Fin 2) : Peaks ((construction n β).score x i h) (x.pointer i h) β := by
  intro k different
  rw [score_eq, score_eq]
  generalize x.pointer i h = p at *
  have apart : 1 ≤ ((k.val : K) - p.val) * ((k.val : K) - p.val) := by
    have step (a b : K) (le : a + 1 ≤ b) : 1 ≤ (b - a) * (b - a) := by
      simpa using mul_le_mul (a := 1) (c := 1) (b := b - a) (d := b - a) (by grind) (by grind)
        (by grind) (by grind)
    rcases (by omega : k.val < p.val ∨ p.val < k.val) with lt | lt <;>
      have := step _ _ (natCast_add_one_le lt) <;> grind
  have := mul_le_mul_of_nonneg_left apart nonneg
  grind

theorem attention_hardmax (pos : 0 < β) :
    (construction n β).attention hardmax x i = x.routing i :=
  funext fun h => hardmax_of_peaks (construction_peaks (Std.le_of_lt pos) x i h) pos

/-- Gathering is AND as a condition on the inputs: when the construction's update runs, under
hardmax, its slots hold both beliefs at once. -/
theorem _root_.BPVerify.gather_holds_both {β : K} (pos : 0 < β) (x : Input K n) (i : Fin n) :
    (construction n β).slot ((construction n β).attention hardmax x i) x i = x.pointed i := by
  funext s
  rw [attention_hardmax β x i pos, slot_eq, Input.routing, single_dot, one_mul, Input.pointed]

end BPVerify.Construction
