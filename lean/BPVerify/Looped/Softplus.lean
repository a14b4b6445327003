import BPVerify.Stack.Rounds

/-! # How far softplus is from its tangents and chords, and the slope of a pairwise message -/

namespace BPVerify.Looped

variable {K : Type} [ExpField K] {x y e : K}

theorem abs_softplus_sub_le (h : |x - y| ≤ e) : |softplus x - softplus y| ≤ e := by
  have := abs_logAdd_sub_le (p := 0) (p' := 0) (by grind) h
  simpa [logAdd_eq] using this

theorem abs_sigmoid_sub_le (h : |x - y| ≤ e) : |sigmoid x - sigmoid y| ≤ quarterTanh e := by
  let weights (x : K) (s : Nat) : K := exp (if s = 1 then x else 0)
  have pos (x : K) : ∀ s < 2, 0 < weights x s := fun _ _ => exp_pos _
  have odds (x : K) : logOdds (weights x) = x := by simp [logOdds, weights]
  have close := (close_two_iff (e := e) (pos x) (pos y)).mpr (by rwa [odds, odds])
  simpa only [normalise_eq_sigmoid (pos _), odds] using close.abs_normalise_sub_le Nat.one_lt_two

/-- Any lower bound on `exp (-x / 2)` gives an upper bound on `tanh (x / 4)`. -/
theorem quarterTanh_le_of_le {s : K} (nonneg : 0 ≤ s) (le : s ≤ exp (-(x / 2))) :
    quarterTanh x ≤ (1 - s) / (1 + s) := by
  rw [quarterTanh, div_le_div_iff] <;> grind

theorem quarterTanh_le_of_small (nonneg : 0 ≤ x) (small : x ≤ 1 / 2) :
    quarterTanh x ≤ 2 / 7 * x := by
  refine Std.le_trans (quarterTanh_le_of_le (by grind) (one_add_le_exp _)) ?_
  have := mul_le_mul_of_nonneg_left small nonneg
  rw [div_le_iff] <;> grind

/-- Softplus lies above its tangents. -/
theorem tangent_le_softplus (x y : K) : softplus x + sigmoid x * (y - x) ≤ softplus y := by
  have odds := odds_sigmoid x
  rw [BPVerify.odds, div_eq_iff (sigmoid_uncertain x).one_sub.1] at odds
  generalize sigmoid x = p at odds
  have left := exp_mul_one_sub_le (p * (y - x))
  have right := mul_le_mul_of_nonneg_left (one_add_le_exp ((1 - p) * (y - x)))
    (exp_nonneg (x + p * (y - x)))
  rw [← exp_add, show x + p * (y - x) + (1 - p) * (y - x) = y by clear odds left right; grind,
    exp_add] at right
  rw [← exp_le_exp, exp_add, exp_softplus, exp_softplus]
  generalize exp (p * (y - x)) = E at left right
  have balance := congrArg (· * (E * (y - x))) odds
  clear odds
  grind

/-- Within 1/2 of the point of contact, it is at most 2/7 of the squared distance above them. -/
theorem softplus_le_tangent (near : |y - x| ≤ 1 / 2) :
    softplus y ≤ softplus x + sigmoid x * (y - x) + 2 / 7 * ((y - x) * (y - x)) := by
  have slope := Std.le_trans (abs_sigmoid_sub_le (Std.le_refl |y - x|))
    (quarterTanh_le_of_small (abs_nonneg _) near)
  have product := (abs_le.mp (abs_mul_le slope (Std.le_refl |y - x|))).2
  rw [mul_assoc, ← abs_mul, abs_of_nonneg (mul_self_nonneg _)] at product
  have := tangent_le_softplus y x
  clear slope near
  grind

/-- Over a step `d`, a chord of softplus is above it by at most `d² / 14`. -/
theorem chord_sub_softplus {d s : K} (x : K) (short : |d| ≤ 1 / 2) (low : 0 ≤ s) (high : s ≤ 1) :
    0 ≤ (1 - s) * softplus x + s * softplus (x + d) - softplus (x + d * s) ∧
      (1 - s) * softplus x + s * softplus (x + d) - softplus (x + d * s) ≤ d * d / 14 := by
  have rest : 0 ≤ 1 - s := by grind
  have part {c : K} (unit : |c| ≤ 1) : |d * c| ≤ 1 / 2 := by simpa using abs_mul_le short unit
  have below := softplus_le_tangent (x := x + d * s) (y := x) (by
    rw [show x - (x + d * s) = d * -s by clear part; grind]; exact part (by clear part; grind))
  have above := softplus_le_tangent (x := x + d * s) (y := x + d) (by
    rw [show x + d - (x + d * s) = d * (1 - s) by clear part below; grind]
    exact part (by clear part below; grind))
  clear part short
  constructor
  · have := mul_le_mul_of_nonneg_left (tangent_le_softplus (x + d * s) x) rest
    have := mul_le_mul_of_nonneg_left (tangent_le_softplus (x + d * s) (x + d)) low
    clear below above
    grind
  · have := mul_le_mul_of_nonneg_left below rest
    have := mul_le_mul_of_nonneg_left above low
    have := mul_self_nonneg (d * (2 * s - 1))
    clear below above
    grind

/-- Sum-product's message in log-odds, from the sender's log-odds `x` and the table's logs `t`. -/
def exactStep (t : Nat → Nat → K) (x : K) : K :=
  logAdd (t 0 1) (t 1 1 + x) - logAdd 0 (t 1 0 + x)

theorem abs_exactStep_le {t : Nat → Nat → K} (first : |t 0 1| ≤ e) (second : |t 1 1 - t 1 0| ≤ e) :
    |exactStep t x| ≤ e := abs_logAdd_sub_le (by grind) (by grind)

/-- Birkhoff's coefficient bounds its slope. -/
theorem abs_exactStep_sub_le [Complete K] {t : Nat → Nat → K} {Δ : K}
    (spread : |t 1 1 - t 1 0 - t 0 1| ≤ Δ) (near : |x - y| ≤ e) :
    |exactStep t x - exactStep t y| ≤ quarterTanh Δ * e := by
  have rises {x y : K} (near : |x - y| ≤ e) :
      exactStep t x - exactStep t y ≤ quarterTanh Δ * e := by
    have rows : RowsWithin [false, true] Δ (fun r => exp (bif r then t 1 1 + y else t 0 1))
        (fun r => exp (bif r then t 1 0 + y else 0)) :=
      ⟨fun _ _ => exp_pos _, fun _ _ => exp_pos _, fun i _ j _ => by
        cases i <;> cases j <;> simp only [log_exp, cond] <;> grind⟩
    have bound := rows.drift_le (z := fun r => bif r then x - y else 0) (e := e) (.head _)
      fun i _ j _ => by clear rows; cases i <;> cases j <;> simp only [cond] <;> grind
    have shift (c : K) : c + y + (x - y) = c + x := by clear rows bound; grind
    simp only [drift, logTotal, sum_cons, sum_nil, cond, ← exp_add, add_zero, shift] at bound
    simp only [exactStep, logAdd]
    clear rows shift spread near
    grind
  have up := rises near
  have down := rises (abs_sub_comm x y ▸ near)
  clear rises
  exact abs_le.mpr (by grind)

end BPVerify.Looped
