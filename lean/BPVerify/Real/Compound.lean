import BPVerify.Algebra.Sum

/-!
# Compound growth

Split `x` into steps, each above `-1`, and compound them: `∏ (1 + step)`. The exponential of `x`
is the least upper bound of all such products.
-/

namespace BPVerify

variable {K : Type} [OrderedField K] {x y p q : K}

/-- `p` is `∏ (1 + step)`, for some steps above `-1` that sum to `x`. -/
def Compounds (x p : K) : Prop :=
  ∃ steps : List K, (∀ s ∈ steps, -1 < s) ∧ ∑ s ∈ steps, s = x ∧ ∏ s ∈ steps, (1 + s) = p

/-- Bernoulli's inequality. -/
theorem one_add_mul_le_pow (h : -1 ≤ x) (n : Nat) : 1 + n * x ≤ (1 + x) ^ n := by
  induction n with
  | zero => simp; grind
  | succ n ih =>
    have := mul_le_mul_of_nonneg_right ih (show 0 ≤ 1 + x by grind)
    have := mul_nonneg (natCast_nonneg n) (mul_self_nonneg x)
    rw [natCast_succ, Lean.Grind.Semiring.pow_succ]
    generalize (1 + x) ^ n = power, (n : K) = m at *
    grind

/-- The arithmetic-geometric mean inequality. Merging two steps of opposite sign never lowers the
product. -/
private theorem compound_le_one (first : K) (steps : List K) (hfirst : -1 < first)
    (hsteps : ∀ s ∈ steps, -1 < s) (total : first + ∑ s ∈ steps, s = 0) :
    (1 + first) * ∏ s ∈ steps, (1 + s) ≤ 1 := by
  by_cases opposite : ∃ s ∈ steps, first * s ≤ 0
  · obtain ⟨s, mem, sign⟩ := opposite
    obtain ⟨before, after, split⟩ := List.append_of_mem mem
    have rest : ∀ t ∈ before ++ after, -1 < t := by grind
    have merged := mul_pos (a := 1 + first) (b := 1 + s) (by grind) (by grind)
    have ih := compound_le_one (first + s) (before ++ after) (by grind) rest
      (by simp only [split, sum_append, sum_cons] at total ⊢; grind)
    have loss := mul_le_mul_of_nonneg_right sign
      (prod_nonneg (l := before ++ after) (f := fun t => 1 + t) (by grind))
    simp only [split, prod_append, prod_cons] at ih loss ⊢
    grind
  · match steps with
    | [] => simp only [sum_nil, prod_nil] at total ⊢; grind
    | s :: rest =>
      have pos := sum_pos (l := s :: rest) (f := fun t => first * t) (i := s) (by grind) (by simp)
        (Std.not_le.mp fun h => opposite ⟨s, by simp, h⟩)
      rw [← mul_sum, show ∑ t ∈ (s :: rest), t = -first by grind] at pos
      have := mul_self_nonneg first
      grind
termination_by steps.length
decreasing_by simp [split]

namespace Compounds

theorem pos : Compounds x p → 0 < p := fun ⟨_, _, _, product⟩ => product ▸ prod_pos (by grind)

theorem single (h : -1 < x) : Compounds x (1 + x) := ⟨[x], by simpa using h, by simp, by simp⟩

theorem add : Compounds x p → Compounds y q → Compounds (x + y) (p * q) := by
  rintro ⟨first, _, rfl, rfl⟩ ⟨second, _, rfl, rfl⟩
  exact ⟨first ++ second, by grind, sum_append _, prod_append _⟩

theorem le_one : Compounds (0 : K) p → p ≤ 1 := by
  rintro ⟨steps, above, total, rfl⟩
  simpa using compound_le_one 0 steps (by grind) above (by simpa using total)

theorem mul_le_one (hp : Compounds x p) (hq : Compounds (-x) q) : p * q ≤ 1 :=
  le_one ((show x + -x = 0 by grind) ▸ hp.add hq)

theorem equal_steps (h : -1 < x) (n : Nat) : Compounds (n * x) ((1 + x) ^ n) := by
  induction n with
  | zero => exact ⟨[], by simp, by simp, (Lean.Grind.Semiring.pow_zero _).symm⟩
  | succ n ih =>
    rw [natCast_succ, Lean.Grind.Semiring.right_distrib, one_mul, Lean.Grind.Semiring.pow_succ]
    exact ih.add (single h)

/-- With `n` equal steps each way, growing by `x` and then by `-x` loses at most `x² / n`. -/
theorem round_trip {n : Nat} (large : |x| < n) :
    ∃ p q, Compounds x p ∧ Compounds (-x) q ∧ (1 - p * q) * n ≤ x * x := by
  have pos : (0 : K) < n := by grind
  have above : -1 < x / n := (lt_div_iff pos).mpr (by grind)
  have below : x / n < 1 := (div_lt_iff pos).mpr (by grind)
  have whole := div_mul_cancel x pos
  generalize x / n = step at above below whole
  subst whole
  refine ⟨(1 + step) ^ n, (1 + -step) ^ n, mul_comm _ step ▸ equal_steps above n,
    (show n * -step = -(step * n) by grind) ▸ equal_steps (by grind) n, ?_⟩
  have inside := mul_pos (a := 1 + step) (b := 1 + -step) (by grind) (by grind)
  have bernoulli := mul_le_mul_of_nonneg_right
    (one_add_mul_le_pow (x := -(step * step)) (by grind) n) (Std.le_of_lt pos)
  rw [← Lean.Grind.CommSemiring.mul_pow,
    show (1 + step) * (1 + -step) = 1 + -(step * step) by grind]
  generalize (1 + -(step * step)) ^ n = power, (n : K) = m at *
  grind

end Compounds
end BPVerify
