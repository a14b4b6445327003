import BPVerify.Real.Complete
import BPVerify.Real.Compound

/-! # `exp` and `log` on the real numbers, which makes them an `ExpField` -/

namespace BPVerify.Real

private theorem exists_growth (x : Real) : ∃ e, IsSupremum (Compounds x) e := by
  obtain ⟨n, large⟩ := exists_natCast_above |x|
  obtain ⟨p, q, hp, hq, _⟩ := Compounds.round_trip large
  exact exists_supremum ⟨p, hp⟩ ⟨1 / q, fun _ h => (le_div_iff hq.pos).mpr (h.mul_le_one hq)⟩

/-- The exponential: the least upper bound of compound growth by `x`. -/
noncomputable def growth (x : Real) : Real := (exists_growth x).choose

private theorem growth_spec (x : Real) : IsSupremum (Compounds x) (growth x) :=
  (exists_growth x).choose_spec

private theorem growth_pos (x : Real) : 0 < growth x :=
  let ⟨_, large⟩ := exists_natCast_above |x|
  let ⟨p, _, hp, _⟩ := Compounds.round_trip large
  Std.lt_of_lt_of_le hp.pos ((growth_spec x).upper p hp)

private theorem one_add_le_growth (x : Real) : 1 + x ≤ growth x := by
  by_cases h : -1 < x
  · exact (growth_spec x).upper _ (.single h)
  · have := growth_pos x
    grind

private theorem growth_mul_le (x y : Real) : growth x * growth y ≤ growth (x + y) := by
  rw [← le_div_iff (growth_pos y)]
  refine (growth_spec x).least _ fun p hp => ?_
  rw [le_div_iff (growth_pos y), mul_comm, ← le_div_iff hp.pos]
  refine (growth_spec y).least _ fun q hq => ?_
  rw [le_div_iff hp.pos, mul_comm]
  exact (growth_spec _).upper _ (hp.add hq)

private theorem one_le_growth_mul_neg (x : Real) : 1 ≤ growth x * growth (-x) := by
  refine Std.not_lt.mp fun short => ?_
  have loss : 0 < 1 - growth x * growth (-x) := by grind
  have nonneg := div_nonneg (mul_self_nonneg x) loss
  obtain ⟨n, large⟩ := exists_natCast_above (|x| + x * x / (1 - growth x * growth (-x)))
  have both : |x| < n ∧ x * x / (1 - growth x * growth (-x)) < n := by
    generalize x * x / (1 - growth x * growth (-x)) = ratio at *
    grind
  rw [div_lt_iff loss] at both
  obtain ⟨p, q, hp, hq, close⟩ := Compounds.round_trip both.1
  have := mul_le_mul_of_nonneg_right (mul_le_mul ((growth_spec _).upper p hp)
    ((growth_spec _).upper q hq) (Std.le_of_lt hp.pos) (Std.le_of_lt hq.pos)) (natCast_nonneg n)
  clear large nonneg
  generalize (n : Real) = m at *
  grind

private theorem growth_add (x y : Real) : growth (x + y) = growth x * growth y := by
  refine Std.le_antisymm ?_ (growth_mul_le x y)
  have back := growth_mul_le (x + y) (-y)
  rw [show x + y + -y = x by grind] at back
  have := mul_le_mul_of_nonneg_right back (Std.le_of_lt (growth_pos y))
  have := mul_le_mul_of_nonneg_left (one_le_growth_mul_neg y) (Std.le_of_lt (growth_pos (x + y)))
  grind

/-- The graph of the exponential lies above each of its tangents. -/
private theorem tangent_le_growth (x y : Real) : growth x * (1 + (y - x)) ≤ growth y := by
  have := mul_le_mul_of_nonneg_left (one_add_le_growth (y - x)) (Std.le_of_lt (growth_pos x))
  rwa [← growth_add, show x + (y - x) = y by grind] at this

private theorem exists_log {y : Real} (pos : 0 < y) : ∃ x, growth x = y := by
  have step (x : Real) (h : growth x ≤ y) : ∃ t, t * y = y - growth x ∧ growth (x + t) ≤ y := by
    have whole := div_mul_cancel (y - growth x) pos
    generalize (y - growth x) / y = t at whole
    have := mul_le_mul_of_nonneg_right (tangent_le_growth (x + t) x) (Std.le_of_lt pos)
    refine ⟨t, whole, le_of_mul_le_mul_right ?_ (growth_pos x)⟩
    rwa [mul_assoc, show (1 + (x - (x + t))) * y = growth x by grind, mul_comm _ y] at this
  have start : growth (-(1 / y)) ≤ y := by
    have inverse := mul_le_mul_of_nonneg_right (tangent_le_growth (-(1 / y)) 0) (Std.le_of_lt pos)
    have one := mul_le_mul_of_nonneg_right ((growth_spec 0).least 1 fun _ => Compounds.le_one)
      (Std.le_of_lt pos)
    have whole := div_mul_cancel 1 pos
    generalize 1 / y = z at *
    rw [mul_assoc, show (1 + (0 - -z)) * y = y + 1 by grind] at inverse
    have := mul_pos (growth_pos (-z)) pos
    clear step
    grind
  obtain ⟨s, sup⟩ := exists_supremum (S := fun x => growth x ≤ y) ⟨_, start⟩
    ⟨y, fun x _ => by have := one_add_le_growth x; grind⟩
  have below : growth s ≤ y := by
    have := sup.least (s - 1 + y / growth s) fun x (h : growth x ≤ y) => by
      have := (le_div_iff (growth_pos s)).mpr
        (mul_comm (growth s) _ ▸ Std.le_trans (tangent_le_growth s x) h)
      generalize y / growth s = ratio at *
      grind
    rw [← one_mul (growth s), ← le_div_iff (growth_pos s)]
    generalize y / growth s = ratio at *
    grind
  obtain ⟨t, whole, further⟩ := step s below
  have := mul_le_mul_of_nonneg_right (sup.upper _ further) (Std.le_of_lt pos)
  exact ⟨s, by clear step start; grind⟩

noncomputable instance expField : ExpField Real where
  exp := growth
  log y := if pos : 0 < y then (exists_log pos).choose else 0
  exp_add := growth_add
  one_add_le_exp := one_add_le_growth
  exp_log pos := by
    rw [dif_pos pos]
    exact (exists_log pos).choose_spec

end BPVerify.Real
