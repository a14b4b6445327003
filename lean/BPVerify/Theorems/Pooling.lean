import BPVerify.Belief.Sigmoid
import BPVerify.Export.Tag

/-! # The algebra of `updateBelief` -/

namespace BPVerify

section
variable {K : Type} [OrderedField K] {a : K}

attribute [proves "bp.update_comm"] updateBelief_comm
attribute [proves "bp.update_assoc"] updateBelief_assoc
attribute [proves "bp.update_identity"] updateBelief_half

/-- Opposite evidence cancels: updateBelief(a, 1 − a) = ½ for a in (0, 1). -/
@[proves "bp.update_inverse", corrects "bp.update_certain"]
theorem updateBelief_one_sub (ha : Uncertain a) : updateBelief a (1 - a) = 1 / 2 := by
  rw [updateBelief, div_eq_iff (agreement_pos ha ha.one_sub)]
  grind

/-- Contradictory certainties have no pooled value: the formula reads 0/0 at (1, 0), and within
any distance δ of that point it takes every value p in (0, 1), so it has no limit there. -/
@[refutes "bp.update_certain"]
theorem not_updateBelief_limit_at_certainty {p δ : K} (hp : Uncertain p) (pos : 0 < δ) :
    ∃ a b, Uncertain a ∧ Uncertain b ∧ 1 - a ≤ δ ∧ b ≤ δ ∧ updateBelief a b = p := by
  have first := mul_pos pos hp.one_sub.1
  have second := mul_pos pos hp.1
  have one : (0 : K) < 1 := by grind
  have ha := uncertain_div_add one first
  have hb := uncertain_div_add second one
  refine ⟨_, _, ha, hb, ?_, ?_, odds_injective (ha.updateBelief hb) hp ?_⟩
  · have := (le_div_iff (a := 1) (c := 1 - δ) (show 0 < 1 + δ * (1 - p) by grind)).mpr
      (by have := mul_pos pos first; grind)
    generalize 1 / (1 + δ * (1 - p)) = a at this ⊢
    grind
  · rw [div_le_iff (by grind)]
    have := mul_pos pos second
    grind
  · rw [odds_updateBelief ha hb, odds_div_add one first, odds_div_add second one,
      Lean.Grind.Field.div_mul, odds, div_eq_div_iff first hp.one_sub.1]
    grind

/-- Let two pieces of evidence be independent given a hypothesis with prior ½, with positive
likelihoods. The posterior after both is updateBelief of the posteriors after each. -/
@[proves "bp.evidence_adds"]
theorem updateBelief_eq_posterior {t0 f0 t1 f1 : K} (ht0 : 0 < t0) (hf0 : 0 < f0) (ht1 : 0 < t1)
    (hf1 : 0 < f1) :
    updateBelief (posterior (1 / 2) t0 f0) (posterior (1 / 2) t1 f1) =
      posterior (1 / 2) (t0 * t1) (f0 * f1) := by
  have half := (inRange_half (K := K)).uncertain
  have h0 := half.posterior ht0 hf0
  have h1 := half.posterior ht1 hf1
  apply odds_injective (h0.updateBelief h1) (half.posterior (mul_pos ht0 ht1) (mul_pos hf0 hf1))
  rw [odds_updateBelief h0 h1, odds_posterior half ht0 hf0, odds_posterior half ht1 hf1,
    odds_posterior half (mul_pos ht0 ht1) (mul_pos hf0 hf1), odds_half, one_mul, one_mul, one_mul,
    div_mul_div]

end

variable {K : Type} [ExpField K] {a b : K}

attribute [proves "bp.sigmoid_logit"] sigmoid_uncertain logit_sigmoid sigmoid_logit

/-- For beliefs in (0, 1), updateBelief(a, b) = σ(logit a + logit b). -/
@[proves "bp.evidence_adds"]
theorem updateBelief_eq_sigmoid (ha : Uncertain a) (hb : Uncertain b) :
    updateBelief a b = sigmoid (logit a + logit b) := by
  rw [← logit_updateBelief ha hb, sigmoid_logit (ha.updateBelief hb)]

/-- Under any prior in (0, 1), each of two conditionally independent pieces of evidence adds its
own log likelihood ratio to the log-odds. -/
@[proves "bp.evidence_adds"]
theorem logit_posterior_eq_sum {prior t0 f0 t1 f1 : K} (h : Uncertain prior) (ht0 : 0 < t0)
    (hf0 : 0 < f0) (ht1 : 0 < t1) (hf1 : 0 < f1) :
    logit (posterior prior (t0 * t1) (f0 * f1)) = logit prior + log (t0 / f0) + log (t1 / f1) := by
  rw [logit, odds_posterior h (mul_pos ht0 ht1) (mul_pos hf0 hf1), ← div_mul_div, ← mul_assoc,
    log_mul (mul_pos (odds_pos h) (div_pos ht0 hf0)) (div_pos ht1 hf1),
    log_mul (odds_pos h) (div_pos ht0 hf0), logit]

end BPVerify
