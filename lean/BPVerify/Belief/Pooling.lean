import BPVerify.Algebra.Order
import BPVerify.Belief.Defs

/-! # Lemmas on `odds` and `updateBelief`, in any ordered field -/

namespace BPVerify

variable {K : Type} [OrderedField K] {a b c a' b' : K}

theorem inRange_iff : InRange a ↔ 1 / 20 ≤ a ∧ a ≤ 19 / 20 := Iff.rfl

theorem inRange_low : InRange (beliefLow : K) := by rw [inRange_iff, beliefLow]; grind

theorem inRange_high : InRange (beliefHigh : K) := by rw [inRange_iff, beliefHigh]; grind

theorem inRange_half : InRange (1 / 2 : K) := by grind [inRange_iff]

theorem InRange.uncertain (h : InRange a) : Uncertain a := by grind [inRange_iff, Uncertain]

theorem Uncertain.one_sub (h : Uncertain a) : Uncertain (1 - a) := by grind [Uncertain]

theorem uncertain_div_add (ha : 0 < a) (hb : 0 < b) : Uncertain (a / (a + b)) :=
  ⟨div_pos ha (by grind), (div_lt_iff (by grind)).mpr (by grind)⟩

theorem odds_pos (h : Uncertain a) : 0 < odds a := div_pos h.1 h.one_sub.1

theorem odds_div_add (ha : 0 < a) (hb : 0 < b) : odds (a / (a + b)) = a / b := by
  rw [odds, div_eq_div_iff (uncertain_div_add ha hb).one_sub.1 hb]
  have := div_mul_cancel a (show 0 < a + b by grind)
  generalize a / (a + b) = p at *
  grind

theorem odds_le_odds (ha : Uncertain a) (hb : Uncertain b) : odds a ≤ odds b ↔ a ≤ b := by
  rw [odds, odds, div_le_div_iff ha.one_sub.1 hb.one_sub.1]
  grind

theorem odds_injective (ha : Uncertain a) (hb : Uncertain b) (h : odds a = odds b) : a = b := by
  have := odds_le_odds ha hb
  have := odds_le_odds hb ha
  grind

/-- The denominator of `updateBelief` is positive, so no law below holds by `x / 0 = 0`. -/
theorem agreement_pos (ha : Uncertain a) (hb : Uncertain b) : 0 < a * b + (1 - a) * (1 - b) := by
  have := mul_pos ha.1 hb.1
  have := mul_pos ha.one_sub.1 hb.one_sub.1
  grind

theorem Uncertain.updateBelief (ha : Uncertain a) (hb : Uncertain b) :
    Uncertain (updateBelief a b) :=
  uncertain_div_add (mul_pos ha.1 hb.1) (mul_pos ha.one_sub.1 hb.one_sub.1)

theorem odds_updateBelief (ha : Uncertain a) (hb : Uncertain b) :
    odds (updateBelief a b) = odds a * odds b := by
  rw [updateBelief, odds_div_add (mul_pos ha.1 hb.1) (mul_pos ha.one_sub.1 hb.one_sub.1), odds,
    odds, div_mul_div]

theorem odds_half : odds (1 / 2 : K) = 1 := by grind [odds]

theorem Uncertain.posterior (h : Uncertain c) (ha : 0 < a) (hb : 0 < b) :
    Uncertain (posterior c a b) := uncertain_div_add (mul_pos h.1 ha) (mul_pos h.one_sub.1 hb)

theorem odds_posterior (h : Uncertain c) (ha : 0 < a) (hb : 0 < b) :
    odds (posterior c a b) = odds c * (a / b) := by
  rw [posterior, odds_div_add (mul_pos h.1 ha) (mul_pos h.one_sub.1 hb), odds, div_mul_div]

/-- For beliefs in (0, 1), pooling three pieces of evidence gives the same in either grouping. -/
theorem updateBelief_assoc (ha : Uncertain a) (hb : Uncertain b) (hc : Uncertain c) :
    updateBelief (updateBelief a b) c = updateBelief a (updateBelief b c) := by
  apply odds_injective ((ha.updateBelief hb).updateBelief hc) (ha.updateBelief (hb.updateBelief hc))
  rw [odds_updateBelief (ha.updateBelief hb) hc, odds_updateBelief ha (hb.updateBelief hc),
    odds_updateBelief ha hb, odds_updateBelief hb hc, mul_assoc]

/-- The order of the evidence does not matter: updateBelief(a, b) = updateBelief(b, a). -/
theorem updateBelief_comm (a b : K) : updateBelief a b = updateBelief b a := by
  rw [updateBelief, updateBelief, mul_comm a, mul_comm (1 - a)]

/-- Even odds carry no evidence: updateBelief(a, ½) = a. -/
theorem updateBelief_half (a : K) : updateBelief a (1 / 2) = a := by
  rw [updateBelief, div_eq_iff] <;> grind

private theorem le_agreement_sq (ha : InRange a) (hb : Uncertain b) :
    19 / 100 * (b * (1 - b)) ≤ (a * b + (1 - a) * (1 - b)) * (a * b + (1 - a) * (1 - b)) := by
  rw [inRange_iff] at ha
  have spread : 0 ≤ (a - 1 / 20) * (19 / 20 - a) := mul_nonneg (by grind) (by grind)
  have := mul_nonneg spread (Std.le_of_lt (mul_pos hb.1 hb.one_sub.1))
  have := mul_self_nonneg (a + b - 1)
  grind

/-- On the task's range, `updateBelief` has slope at most 100/19 in each argument. -/
theorem abs_updateBelief_sub_left_le (ha : InRange a) (ha' : InRange a') (hb : Uncertain b) :
    |updateBelief a b - updateBelief a' b| ≤ 100 / 19 * |a - a'| := by
  have pos := agreement_pos ha.uncertain hb
  have pos' := agreement_pos ha'.uncertain hb
  have difference : (updateBelief a b - updateBelief a' b) *
      ((a * b + (1 - a) * (1 - b)) * (a' * b + (1 - a') * (1 - b))) = (a - a') * (b * (1 - b)) := by
    have first : updateBelief a b * _ = _ := div_mul_cancel (a * b) pos
    have second : updateBelief a' b * _ = _ := div_mul_cancel (a' * b) pos'
    grobner
  have square := le_agreement_sq ha hb
  have square' := le_agreement_sq ha' hb
  have variance := mul_pos hb.1 hb.one_sub.1
  generalize a * b + (1 - a) * (1 - b) = p, a' * b + (1 - a') * (1 - b) = q, b * (1 - b) = v at *
  have product : 19 / 100 * v ≤ p * q := by
    rcases Std.le_total (a := p) (b := q) with h | h
    · exact Std.le_trans square (mul_le_mul_of_nonneg_left h (Std.le_of_lt pos))
    · exact Std.le_trans square' (mul_le_mul_of_nonneg_right h (Std.le_of_lt pos'))
  replace difference := congrArg abs difference
  rw [abs_mul, abs_mul _ v, abs_of_nonneg (Std.le_of_lt (mul_pos pos pos')),
    abs_of_nonneg (Std.le_of_lt variance)] at difference
  have := mul_le_mul_of_nonneg_left product (abs_nonneg (updateBelief a b - updateBelief a' b))
  rw [difference] at this
  generalize |updateBelief a b - updateBelief a' b| = change, |a - a'| = step at this ⊢
  exact le_of_mul_le_mul_right (by clear difference square square'; grind) variance

theorem abs_updateBelief_sub_le (ha : InRange a) (ha' : InRange a') (hb : InRange b)
    (hb' : InRange b') :
    |updateBelief a b - updateBelief a' b'| ≤ 100 / 19 * (|a - a'| + |b - b'|) := by
  have := abs_updateBelief_sub_left_le ha ha' hb.uncertain
  have := abs_updateBelief_sub_left_le hb hb' ha'.uncertain
  rw [updateBelief_comm b, updateBelief_comm b'] at this
  grind

end BPVerify
