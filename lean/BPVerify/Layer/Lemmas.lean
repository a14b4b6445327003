import BPVerify.Attention.Lemmas
import BPVerify.Belief.Sigmoid
import BPVerify.Layer.Invariants

/-! # Lemmas on the layer, for any weights -/

namespace BPVerify

variable {K : Type} {n d r : Nat}

section
variable [OrderedField K] {u v : K}

theorem clampMargin_pos : (0 : K) < clampMargin := div_pos (by grind) (by grind)

theorem clampMargin_lt : (clampMargin : K) < 1 / 20 := by
  rw [clampMargin, div_lt_iff] <;> grind

theorem clamp_uncertain (u : K) : Uncertain (clamp u) := by
  have := clampMargin_pos (K := K)
  have := clampMargin_lt (K := K)
  grind [Uncertain, clamp]

theorem clamp_of_inRange (h : InRange u) : clamp u = u := by
  unfold clamp clampMargin
  grind [inRange_iff]

theorem clamp_le_clamp (h : u ≤ v) : clamp u ≤ clamp v := by
  unfold clamp clampMargin
  grind

theorem clamp_one_sub (u : K) : clamp (1 - u) = 1 - clamp u := by
  unfold clamp clampMargin
  grind

theorem Input.Valid.average {x : Input K n} (valid : x.Valid) {a : Vec K n}
    (h : IsDistribution a) : InRange (dot a x.belief) := h.dot_mem valid

theorem inRange_contrast (target : Fin n) (on : InRange u) (off : InRange v) (j : Fin n) :
    InRange (contrast target u v j) := by
  unfold contrast
  split <;> assumption

namespace Layer

/-- A slot is the token's own term plus an attention-weighted sum of one term per token. -/
theorem slot_eq_sum (L : Layer K n d r) (a : Fin 2 → Vec K n) (x : Input K n) (i : Fin n)
    (s : Fin 2) :
    L.slot a x i s = dot (L.read s) (L.embed x i) +
      ∑ h, dot (a h) (fun j => dot (vecMul (L.read s) (L.value h)) (L.embed x j)) +
      L.readBias s := by
  unfold slot residual
  rw [dot_add, dot_sum]
  simp only [dot_mulVec, dot_sum, dot_smul]
  rfl

theorem dot_embed (L : Layer K n d r) (u : Vec K d) (x : Input K n) (i : Fin n) :
    dot u (L.embed x i) =
      dot u L.belief * x.belief i + dot u (L.embed ⟨fun _ => 0, x.pointer⟩ i) := by
  unfold embed
  simp only [dot_add, dot_smul]
  grind

/-- Given the attention, a slot is affine in the beliefs. -/
theorem slot_eq_affine (L : Layer K n d r) (a : Fin 2 → Vec K n) (x : Input K n) (i : Fin n)
    (s : Fin 2) :
    L.slot a x i s = L.selfGain s * x.belief i + L.gain s 0 * dot (a 0) x.belief +
      L.gain s 1 * dot (a 1) x.belief + L.offset a x.pointer i s := by
  simp only [offset, slot_eq_sum, L.dot_embed _ x, dot_add, dot_smul, sum_fin_two, gain, selfGain,
    dot_mulVec]
  grind

theorem slot_routing_own (L : Layer K n d r) (x : Input K n) (i : Fin n) (s : Fin 2) :
    L.slot (x.routing i) x i s = L.selfGain s * x.belief i + L.gain s s * x.pointed i s +
      L.gain s (1 - s) * x.pointed i (1 - s) + L.offset (x.routing i) x.pointer i s := by
  rw [slot_eq_affine]
  simp only [Input.routing, single_dot, one_mul, Input.pointed]
  rcases fin_two s with rfl | rfl <;> simp <;> grind

/-- A head whose query and key ignore the belief direction has scores that ignore the beliefs. -/
theorem score_eq_of_blind (L : Layer K n d r) {h : Fin 2}
    (query : ∀ row, dot (L.query h row) L.belief = 0) (key : ∀ row, dot (L.key h row) L.belief = 0)
    (x : Input K n) (i : Fin n) : L.score x i h = L.score ⟨fun _ => 0, x.pointer⟩ i h := by
  unfold score mulVec
  simp only [L.dot_embed _ x, query, key, zero_mul, zero_add]

end Layer
end

theorem Layer.readout_eq_updateBelief [ExpField K] {L : Layer K n d r} {u : Vec K 2}
    (weight : L.weight = fun _ => 1) (bias : L.bias = 0)
    (range : ∀ s, InRange (u s)) : L.readout u = updateBelief (u 0) (u 1) := by
  rw [readout, weight, bias, clamp_of_inRange (range 0), clamp_of_inRange (range 1)]
  exact ffn_one_one_zero (range 0).uncertain (range 1).uncertain

end BPVerify
