import BPVerify.Algebra.Sum

/-! # What follows from the three laws of `exp` and `log` -/

namespace BPVerify

variable {K : Type} [ExpField K] {x y : K}

@[simp] theorem exp_zero : exp (0 : K) = 1 := by
  have square := exp_add (0 : K) 0
  have := one_add_le_exp (0 : K)
  rw [add_zero] at square
  have : exp (0 : K) ≠ 0 := by grind
  grind

theorem exp_mul_exp_neg (x : K) : exp x * exp (-x) = 1 := by
  rw [← exp_add, show x + -x = 0 by grind, exp_zero]

theorem exp_pos (x : K) : 0 < exp x := by
  have nonneg := mul_self_nonneg (exp (x / 2))
  rw [← exp_add, show x / 2 + x / 2 = x by grind] at nonneg
  have := exp_mul_exp_neg x
  have : exp x ≠ 0 := by grind
  grind

theorem exp_nonneg (x : K) : 0 ≤ exp x := Std.le_of_lt (exp_pos x)

theorem exp_sub (x y : K) : exp (x - y) = exp x / exp y := by
  rw [eq_comm, div_eq_iff (exp_pos y), ← exp_add]
  congr 1
  grind

theorem exp_neg (x : K) : exp (-x) = 1 / exp x := by
  rw [show -x = 0 - x by grind, exp_sub, exp_zero]

theorem exp_natCast_mul (n : Nat) (x : K) : exp (n * x) = exp x ^ n := by
  induction n with
  | zero => simp; grind
  | succ n ih =>
    rw [natCast_succ, Lean.Grind.Semiring.right_distrib, exp_add, ih, one_mul,
      Lean.Grind.Semiring.pow_succ]

private theorem exp_lt_exp_of_lt (h : x < y) : exp x < exp y := by
  have : 1 < exp (y - x) := by have := one_add_le_exp (y - x); grind
  rwa [exp_sub, lt_div_iff (exp_pos x), one_mul] at this

theorem exp_lt_exp : exp x < exp y ↔ x < y := by
  have := exp_lt_exp_of_lt (x := x) (y := y)
  have := exp_lt_exp_of_lt (x := y) (y := x)
  by_cases x = y <;> grind

theorem exp_le_exp : exp x ≤ exp y ↔ x ≤ y := by
  have := exp_lt_exp (x := y) (y := x)
  grind

theorem exp_injective (h : exp x = exp y) : x = y := by
  have := exp_le_exp (x := x) (y := y)
  have := exp_le_exp (x := y) (y := x)
  grind

theorem exp_mul_one_sub_le (x : K) : exp x * (1 - x) ≤ 1 := by
  have := mul_le_mul_of_nonneg_left (one_add_le_exp (-x)) (exp_nonneg x)
  have := exp_mul_exp_neg x
  grind

theorem exp_sum {ι : Type} (l : List ι) (f : ι → K) : exp (sum l f) = ∏ i ∈ l, exp (f i) := by
  induction l <;> simp_all [exp_add]

@[simp] theorem log_exp (x : K) : log (exp x) = x := exp_injective (exp_log (exp_pos x))

@[simp] theorem log_one : log (1 : K) = 0 := by rw [← exp_zero, log_exp]

theorem log_mul (hx : 0 < x) (hy : 0 < y) : log (x * y) = log x + log y :=
  exp_injective (by rw [exp_add, exp_log hx, exp_log hy, exp_log (mul_pos hx hy)])

theorem log_div (hx : 0 < x) (hy : 0 < y) : log (x / y) = log x - log y :=
  exp_injective (by rw [exp_sub, exp_log hx, exp_log hy, exp_log (div_pos hx hy)])

theorem log_le_log (hx : 0 < x) (hy : 0 < y) : log x ≤ log y ↔ x ≤ y := by
  rw [← exp_le_exp, exp_log hx, exp_log hy]

theorem log_lt_log (hx : 0 < x) (hy : 0 < y) : log x < log y ↔ x < y := by
  rw [← exp_lt_exp, exp_log hx, exp_log hy]

theorem log_le_sub_one (hx : 0 < x) : log x ≤ x - 1 := by
  have := one_add_le_exp (log x)
  rw [exp_log hx] at this
  grind

theorem sub_one_le_mul_log (hx : 0 < x) : x - 1 ≤ x * log x := by
  have := exp_mul_one_sub_le (log x)
  rw [exp_log hx] at this
  grind

end BPVerify
