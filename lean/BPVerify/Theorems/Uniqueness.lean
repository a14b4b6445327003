import BPVerify.Export.Tag
import BPVerify.Layer.Lemmas

/-! # What exactness forces, and what it does not -/

namespace BPVerify

variable {K : Type} [ExpField K]

/-- σ(w₀·logit a + w₁·logit b + c) equals updateBelief(a, b) for all a and b in [1/20, 19/20] if
and only if w₀ = w₁ = 1 and c = 0. So exactness on all of (0, 1)² forces the same. -/
@[proves "bp.uniqueness_ffn"]
theorem ffn_exact_iff (w0 w1 c : K) :
    (∀ a b, InRange a → InRange b → ffn w0 w1 c a b = updateBelief a b) ↔
      w0 = Expected.weight 0 ∧ w1 = Expected.weight 1 ∧ c = Expected.bias := by
  simp only [Expected.weight, Expected.bias]
  constructor
  · intro exact
    have linear (a b : K) (ha : InRange a) (hb : InRange b) :
        w0 * logit a + w1 * logit b + c = logit a + logit b := by
      rw [← logit_ffn, exact a b ha hb, logit_updateBelief ha.uncertain hb.uncertain]
    have centre := linear _ _ inRange_half inRange_half
    have first := linear _ _ inRange_high inRange_half
    have second := linear _ _ inRange_half inRange_high
    have nonzero : logit (beliefHigh : K) ≠ logit (1 / 2) := fun same => by
      have := logit_injective inRange_high.uncertain inRange_half.uncertain same
      rw [beliefHigh] at this
      grind
    rw [logit_half] at centre first second nonzero
    clear exact linear
    grind
  · rintro ⟨rfl, rfl, rfl⟩ a b ha hb
    exact ffn_one_one_zero ha.uncertain hb.uncertain

end BPVerify
