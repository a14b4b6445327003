import BPVerify.Algebra.Cast
import BPVerify.Certificate.Checker
import BPVerify.Layer.Lemmas

/-! # Slots near their beliefs give an output near `updateBelief` -/

namespace BPVerify.Certificate

section Rational
variable {K : Type} [OrderedField K]

theorem ofRat_pow (q : Rat) (k : Nat) : (ofRat (q ^ k) : K) = ofRat q ^ k := by
  induction k with
  | zero => rw [Rat.pow_zero, ofRat_one, Lean.Grind.Semiring.pow_zero]
  | succ k ih => rw [Rat.pow_succ, ofRat_mul, ih, Lean.Grind.Semiring.pow_succ]

theorem ofRat_abs (q : Rat) : (ofRat |q| : K) = |ofRat q| := by
  have sign : (0 : K) ≤ ofRat q ↔ 0 ≤ q := by rw [← ofRat_zero, ofRat_le_ofRat]
  by_cases h : 0 ≤ q
  · rw [abs_of_nonneg h, abs_of_nonneg (sign.mpr h)]
  · rw [abs, if_neg h, abs, if_neg (mt sign.mp h), ofRat_neg]

theorem ofRat_expNegBound (q : Rat) : (ofRat (expNegBound q) : K) = expNegBound (ofRat q) := by
  simp only [expNegBound, ofRat_div, ofRat_pow, ofRat_add, ofRat_ofNat]

theorem ofRat_readoutBound (w0 w1 b η : Rat) : (ofRat (readoutBound w0 w1 b η) : K) =
    readoutBound (ofRat w0) (ofRat w1) (ofRat b) (ofRat η) := by
  simp only [readoutBound, ofRat_div, ofRat_mul, ofRat_add, ofRat_sub, ofRat_abs, ofRat_ofNat]

end Rational

variable {K : Type} [ExpField K] {m u η : K}

theorem exp_neg_le_expNegBound {gap : K} (h : 0 ≤ gap) : exp (-gap) ≤ expNegBound gap := by
  have base : 0 < 1 + gap / 256 := by grind
  have le := pow_le_pow (Std.le_of_lt base) (one_add_le_exp (gap / 256)) 256
  have whole : ((256 : Nat) : K) * (gap / 256) = gap := by
    rw [← Lean.Grind.Semiring.ofNat_eq_natCast]
    grind
  rw [← exp_natCast_mul, whole] at le
  rwa [exp_neg, expNegBound, div_le_div_iff (exp_pos gap) (pow_pos base 256), one_mul, one_mul]

theorem logit_le_three (h : InRange m) : logit m ≤ 3 := by
  have small : expNegBound (3 : Rat) ≤ 1 / 19 := by decide +kernel
  rw [← ofRat_le_ofRat (K := K), ofRat_expNegBound] at small
  simp only [ofRat_div, ofRat_ofNat] at small
  have le := Std.le_trans (exp_neg_le_expNegBound (gap := (3 : K)) (by grind)) small
  rw [exp_neg, div_le_iff (exp_pos 3)] at le
  have odds_le : odds m ≤ 19 := (div_le_iff h.uncertain.one_sub.1).mpr (by grind [inRange_iff])
  rw [← exp_le_exp, exp_logit h.uncertain]
  grind

theorem abs_logit_le_three (h : InRange m) : |logit m| ≤ 3 := by
  have := logit_le_three (m := 1 - m) (by grind [inRange_iff])
  rw [logit_one_sub h.uncertain] at this
  grind [logit_le_three h]

theorem logit_sub_le_of_near (h : InRange m) (near : |u - m| ≤ η) (small : η ≤ 1 / 25) :
    logit u - logit m ≤ η / (19 / 400 - η) := by
  have range := inRange_iff.mp h
  have room : 0 < 19 / 400 - η := by grind
  have slope := logit_sub_mul_le (p := u) (by constructor <;> grind) h.uncertain
  have wide : 19 / 400 - η ≤ m * (1 - u) := by
    have := mul_nonneg (a := m - 1 / 20) (b := 19 / 20 - m) (by grind) (by grind)
    have := abs_mul_le (a := m) (c := 1) (by grind) near
    grind
  rw [le_div_iff room]
  by_cases rises : 0 ≤ logit u - logit m
  · have := mul_le_mul (Std.le_refl _) wide rises (Std.le_of_lt room)
    grind
  · have := mul_nonneg (a := logit m - logit u) (by grind) (Std.le_of_lt room)
    grind

theorem abs_logit_clamp_sub_le (h : InRange m) (near : |u - m| ≤ η) (small : η ≤ 1 / 25) :
    |logit (clamp u) - logit m| ≤ η / (19 / 400 - η) := by
  have range := inRange_iff.mp h
  have margin : (clampMargin : K) ≤ 1 / 100 := by rw [clampMargin]; grind
  have same : clamp u = u := by rw [clamp, if_neg (by grind), if_neg (by grind)]
  have above := logit_sub_le_of_near h near small
  have below := logit_sub_le_of_near (m := 1 - m) (u := 1 - u) (η := η)
    (by grind [inRange_iff]) (by grind) small
  rw [logit_one_sub h.uncertain, logit_one_sub (same ▸ clamp_uncertain u)] at below
  rw [same, abs_le]
  generalize η / (19 / 400 - η) = bound at *
  grind

theorem sigmoid_sub_le {a b δ : K} (h : |a - b| ≤ δ) :
    sigmoid a - sigmoid b ≤ δ * (1 + δ) * (1 + δ) / 4 := by
  have slope := logit_sub_mul_le (sigmoid_uncertain b) (sigmoid_uncertain a)
  rw [logit_sigmoid, logit_sigmoid] at slope
  have ⟨p0, p1⟩ := sigmoid_uncertain a
  have ⟨q0, q1⟩ := sigmoid_uncertain b
  generalize sigmoid a = p at *
  generalize sigmoid b = q at *
  have nonneg : 0 ≤ δ := by grind
  have product : 0 ≤ p * (1 - q) := mul_nonneg (by grind) (by grind)
  have step : p - q ≤ δ * (p * (1 - q)) := by
    have := mul_nonneg (a := δ - (a - b)) (by grind) product
    grind
  have crude : p - q ≤ δ := by
    have : p * (1 - q) ≤ 1 * 1 := mul_le_mul (by grind) (by grind) (by grind) (by grind)
    have := mul_le_mul (Std.le_refl δ) this nonneg product
    grind
  have square : p * (1 - q) ≤ (1 + δ) * (1 + δ) / 4 := by
    have := mul_self_nonneg (p - (1 - q))
    have : (1 + (p - q)) * (1 + (p - q)) ≤ (1 + δ) * (1 + δ) :=
      mul_le_mul (by grind) (by grind) (by grind) (by grind)
    grind
  have := mul_le_mul (Std.le_refl δ) square nonneg product
  grind

/-- What a slot with FFN weight `w` should hold for the belief `m`. -/
def oriented (w m : K) : K := if 0 ≤ w then m else 1 - m

theorem abs_weighted_logit_sub_le {w : K} (h : InRange m) (near : |u - oriented w m| ≤ η)
    (small : η ≤ 1 / 25) :
    |w * logit (clamp u) - logit m| ≤ |w| * (η / (19 / 400 - η)) + 3 * abs (|w| - 1) := by
  have range : InRange (oriented w m) := by unfold oriented; split <;> grind [inRange_iff]
  have same : w * logit (oriented w m) = |w| * logit m := by
    unfold oriented abs
    split <;> grind [logit_one_sub h.uncertain]
  have first := abs_mul_le (Std.le_refl |w|) (abs_logit_clamp_sub_le range near small)
  have second := abs_mul_le (abs_logit_le_three h) (Std.le_refl (abs (|w| - 1)))
  have split : w * logit (clamp u) - logit m =
      w * (logit (clamp u) - logit (oriented w m)) + logit m * (|w| - 1) := by grind
  rw [split]
  exact Std.le_trans (abs_add_le _ _) (Lean.Grind.OrderedAdd.add_le_add first second)

theorem abs_ffn_sub_updateBelief_le {w0 w1 b u0 u1 m0 m1 : K} (h0 : InRange m0) (h1 : InRange m1)
    (near0 : |u0 - oriented w0 m0| ≤ η) (near1 : |u1 - oriented w1 m1| ≤ η) (small : η ≤ 1 / 25) :
    |ffn w0 w1 b (clamp u0) (clamp u1) - updateBelief m0 m1| ≤ readoutBound w0 w1 b η := by
  have first := abs_weighted_logit_sub_le h0 near0 small
  have second := abs_weighted_logit_sub_le h1 near1 small
  rw [← ffn_one_one_zero h0.uncertain h1.uncertain, ffn, ffn, readoutBound]
  generalize η / (19 / 400 - η) = slope at *
  generalize abs (|w0| - 1) = off0 at *
  generalize abs (|w1| - 1) = off1 at *
  generalize |w0| = size0 at *
  generalize |w1| = size1 at *
  have close : |(w0 * logit (clamp u0) + w1 * logit (clamp u1) + b) -
      (1 * logit m0 + 1 * logit m1 + 0)| ≤ (size0 + size1) * slope + 3 * (off0 + off1) + |b| := by
    have := abs_le.mp (Std.le_refl |b|)
    rw [abs_le] at first second ⊢
    generalize |b| = size at *
    grind
  have above := sigmoid_sub_le close
  have below := sigmoid_sub_le (abs_sub_comm (K := K) _ _ ▸ close)
  rw [abs_le]
  generalize (size0 + size1) * slope + 3 * (off0 + off1) + |b| = δ at above below ⊢
  clear first second close near0 near1
  grind

end BPVerify.Certificate
