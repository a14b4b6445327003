import BPVerify.Algebra.ExpLog
import BPVerify.Belief.Pooling

/-! # `sigmoid` and `logit`: inverse, increasing maps between log-odds and beliefs -/

namespace BPVerify

variable {K : Type} [ExpField K] {x y p q : K}

/-- The sigmoid of any number lies in (0, 1). -/
theorem sigmoid_uncertain (x : K) : Uncertain (sigmoid x) :=
  uncertain_div_add (by grind) (exp_pos (-x))

theorem odds_sigmoid (x : K) : odds (sigmoid x) = exp x := by
  rw [sigmoid, odds_div_add (by grind) (exp_pos _), div_eq_iff (exp_pos _), exp_mul_exp_neg]

theorem exp_logit (h : Uncertain p) : exp (logit p) = odds p := exp_log (odds_pos h)

/-- logit(σ(x)) = x for every x. -/
@[simp] theorem logit_sigmoid (x : K) : logit (sigmoid x) = x := by
  rw [logit, odds_sigmoid, log_exp]

/-- σ(logit p) = p for p in (0, 1). -/
theorem sigmoid_logit (h : Uncertain p) : sigmoid (logit p) = p :=
  odds_injective (sigmoid_uncertain _) h (by rw [odds_sigmoid, exp_logit h])

theorem sigmoid_le_sigmoid : sigmoid x ≤ sigmoid y ↔ x ≤ y := by
  rw [← odds_le_odds (sigmoid_uncertain x) (sigmoid_uncertain y), odds_sigmoid, odds_sigmoid,
    exp_le_exp]

theorem logit_le_logit (hp : Uncertain p) (hq : Uncertain q) : logit p ≤ logit q ↔ p ≤ q := by
  rw [← sigmoid_le_sigmoid, sigmoid_logit hp, sigmoid_logit hq]

theorem logit_injective (hp : Uncertain p) (hq : Uncertain q) (h : logit p = logit q) : p = q := by
  rw [← sigmoid_logit hp, h, sigmoid_logit hq]

theorem logit_eq_log_sub_log (h : Uncertain p) : logit p = log p - log (1 - p) :=
  log_div h.1 h.one_sub.1

theorem logit_one_sub (h : Uncertain p) : logit (1 - p) = -logit p := by
  rw [logit_eq_log_sub_log h, logit_eq_log_sub_log h.one_sub, show 1 - (1 - p) = p by grind]
  grind

theorem logit_half : logit (1 / 2 : K) = 0 := by rw [logit, odds_half, log_one]

theorem logit_high_pos : 0 < logit (beliefHigh : K) := by
  rw [← logit_half, ← Std.not_le, logit_le_logit inRange_high.uncertain inRange_half.uncertain,
    beliefHigh]
  grind

theorem logit_high_ne_zero : logit (beliefHigh : K) ≠ 0 := (Std.ne_of_lt logit_high_pos).symm

theorem sigmoid_zero : sigmoid (0 : K) = 1 / 2 := by
  rw [← logit_half, sigmoid_logit inRange_half.uncertain]

theorem sigmoid_neg (x : K) : sigmoid (-x) = 1 - sigmoid x := by
  rw [← sigmoid_logit (sigmoid_uncertain x).one_sub, logit_one_sub (sigmoid_uncertain x),
    logit_sigmoid]

theorem logit_updateBelief (hp : Uncertain p) (hq : Uncertain q) :
    logit (updateBelief p q) = logit p + logit q := by
  rw [logit, odds_updateBelief hp hq, log_mul (odds_pos hp) (odds_pos hq), logit, logit]

/-- Adding log-odds pools beliefs. So the gate σ(s + b) is updateBelief of σ(s) and σ(b). -/
theorem sigmoid_add (x y : K) : sigmoid (x + y) = updateBelief (sigmoid x) (sigmoid y) := by
  rw [← sigmoid_logit ((sigmoid_uncertain x).updateBelief (sigmoid_uncertain y)),
    logit_updateBelief (sigmoid_uncertain x) (sigmoid_uncertain y), logit_sigmoid, logit_sigmoid]

theorem logit_ffn (w0 w1 b u0 u1 : K) :
    logit (ffn w0 w1 b u0 u1) = w0 * logit u0 + w1 * logit u1 + b := logit_sigmoid _

/-- The unit's odds are a product of one factor for each input. -/
theorem odds_ffn_cross (w0 w1 b p q : K) :
    odds (ffn w0 w1 b p p) * odds (ffn w0 w1 b q q) =
      odds (ffn w0 w1 b p q) * odds (ffn w0 w1 b q p) := by
  simp only [ffn, odds_sigmoid, ← exp_add]
  congr 1
  grind

theorem ffn_swap (w0 w1 b u0 u1 : K) : ffn w0 w1 b u0 u1 = ffn w1 w0 b u1 u0 := by
  rw [ffn, ffn, Lean.Grind.Semiring.add_comm (w0 * _)]

theorem ffn_one_one_zero (hp : Uncertain p) (hq : Uncertain q) :
    ffn 1 1 0 p q = updateBelief p q := by
  rw [ffn, one_mul, one_mul, add_zero, ← logit_updateBelief hp hq,
    sigmoid_logit (hp.updateBelief hq)]

/-- The slope of `logit` from `q` up to `p` is at most `1 / (q (1 - p))`. -/
theorem logit_sub_mul_le (hp : Uncertain p) (hq : Uncertain q) :
    (logit p - logit q) * (q * (1 - p)) ≤ p - q := by
  have tangent := one_add_le_exp (logit p - logit q)
  rw [exp_sub, exp_logit hp, exp_logit hq, le_div_iff (odds_pos hq), odds, odds,
    Lean.Grind.Field.mul_div, div_le_div_iff hq.one_sub.1 hp.one_sub.1] at tangent
  grind

end BPVerify
