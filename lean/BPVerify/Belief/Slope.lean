import BPVerify.Belief.Sigmoid

/-! # From an error in a belief to an error in log-odds, and so in the weights -/

namespace BPVerify

variable {K : Type} [ExpField K] {p q : K}

/-- Near the middle of the range, `logit` has slope at most 20/3. -/
theorem abs_logit_sub_le (middle : 1 / 4 ≤ q ∧ q ≤ 3 / 4) (near : |p - q| ≤ 1 / 20) :
    |logit p - logit q| ≤ 20 / 3 * |p - q| := by
  have ordered (high low : K) (le : low ≤ high) (bounds : 1 / 5 ≤ low ∧ high ≤ 4 / 5)
      (slope : 3 / 20 ≤ low * (1 - high)) : |logit high - logit low| ≤ 20 / 3 * |high - low| := by
    have hhigh : Uncertain high := by clear middle near; grind [Uncertain]
    have hlow : Uncertain low := by clear middle near; grind [Uncertain]
    have rises : 0 ≤ logit high - logit low := by
      have := (logit_le_logit hlow hhigh).mpr le
      grind
    have := Std.le_trans (mul_le_mul_of_nonneg_left slope rises) (logit_sub_mul_le hhigh hlow)
    clear middle near slope
    grind
  have spread : 0 ≤ (q - 1 / 4) * (3 / 4 - q) := mul_nonneg (by grind) (by grind)
  rw [abs_le] at near
  rcases Std.le_total (a := q) (b := p) with le | le
  · have := mul_le_mul_of_nonneg_left near.2 (show 0 ≤ q by grind)
    apply ordered p q le <;> clear ordered <;> grind
  · have := mul_le_mul_of_nonneg_left near.1 (show 0 ≤ 1 - q by grind)
    rw [abs_sub_comm, abs_sub_comm p]
    apply ordered q p le <;> clear ordered <;> grind

/-- `log 3 ≥ 20/21`, since `exp (5/21) ≤ 21/16` and `(21/16)⁴ ≤ 3`. -/
theorem le_logit_three_quarters : 20 / 21 ≤ logit (3 / 4 : K) := by
  have root : exp (5 / 21 : K) ≤ 21 / 16 := by have := exp_mul_one_sub_le (5 / 21 : K); grind
  have square := mul_le_mul root root (exp_nonneg _) (exp_nonneg _)
  rw [← exp_add] at square
  have fourth := mul_le_mul square square (exp_nonneg _) (exp_nonneg _)
  rw [← exp_add, show (5 / 21 + 5 / 21 + (5 / 21 + 5 / 21) : K) = 20 / 21 by grind] at fourth
  rw [← exp_le_exp, exp_logit (by grind [Uncertain]), odds, le_div_iff (by grind)]
  generalize exp (20 / 21 : K) = e at fourth ⊢
  clear root square
  grind

/-- With the other input neutral, the beliefs 1/4, 1/2 and 3/4 pin down a weight and the bias. -/
theorem ffn_stable_left {w0 w1 c ε : K} (small : ε ≤ 1 / 20)
    (close : ∀ a, InRange a → |ffn w0 w1 c a (1 / 2) - a| ≤ ε) :
    |w0 - 1| ≤ 7 * ε ∧ |c| ≤ 7 * ε := by
  have probe (a : K) (middle : 1 / 4 ≤ a ∧ a ≤ 3 / 4) : |(w0 - 1) * logit a + c| ≤ 20 / 3 * ε := by
    have near := close a (by rw [inRange_iff]; clear close; grind)
    have slope := abs_logit_sub_le middle (Std.le_trans near small)
    rw [logit_ffn, logit_half, show w0 * logit a + w1 * 0 + c - logit a = (w0 - 1) * logit a + c by
      clear close near slope; grind] at slope
    exact Std.le_trans slope (mul_le_mul_of_nonneg_left near (by clear close near slope; grind))
  clear close
  have above := probe (3 / 4) (by clear probe; grind)
  have below := probe (1 - 3 / 4) (by clear probe; grind)
  clear probe
  rw [logit_one_sub (by clear above below; grind [Uncertain])] at below
  have large := le_logit_three_quarters (K := K)
  generalize logit (3 / 4 : K) = l at *
  have scaled := mul_le_mul_of_nonneg_left large (abs_nonneg (w0 - 1))
  rw [abs_le] at above below
  rcases abs_cases (w0 - 1) with ⟨_, eq⟩ | ⟨_, eq⟩ <;> rw [eq] at scaled ⊢ <;> clear eq <;> grind

end BPVerify
