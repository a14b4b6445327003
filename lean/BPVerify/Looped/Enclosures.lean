import BPVerify.Certificate.Slots
import BPVerify.Looped.Softplus

/-! # Rational bounds on `exp`, `log`, `tanh` and softmax, which the kernel can compute -/

namespace BPVerify.Looped

open Lean.Grind Certificate

variable {K : Type} [ExpField K]

/-- Square `x / one` so many times, rounding down to multiples of `1 / one`. -/
def squarings (one x : Nat) : Nat → Nat
  | 0 => x
  | k + 1 => Nat.div (Nat.pow (squarings one x k) 2) one

/-- A lower bound on `exp q`: `(1 + q / 2²⁸) ^ 2²⁸`, rounded down. -/
def expBelow (q : Rat) : Rat :=
  mkRat (squarings (2 ^ 80) ((2 ^ 28 + q) * 2 ^ 52).floor.toNat 28) (2 ^ 80)

/-- An upper bound on `tanh (q / 4)`. -/
def tanhAbove (q : Rat) : Rat := (1 - expBelow (-(q / 2))) / (1 + expBelow (-(q / 2)))

/-- The accuracy of logarithms. -/
def logError : Rat := 1 / 131072

/-- `x` is positive, and `l` is its logarithm to within `logError`. -/
def IsLog (x l : Rat) : Prop := x ≤ expBelow (l + logError) ∧ 1 ≤ x * expBelow (logError - l)
deriving Decidable

/-- An upper bound on a weight of softmax over three scores. -/
def weightAbove (score : Nat → Rat) (j : Nat) : Rat :=
  1 / ∑ k ∈ (List.range 3), if k = j then 1 else expBelow (score k - score j)

theorem ofRat_sum {ι : Type} (l : List ι) (f : ι → Rat) :
    (ofRat (sum l f) : K) = ∑ i ∈ l, ofRat (f i) := by
  induction l <;> simp_all [ofRat_add]

theorem ofRat_le {p q : Rat} (le : p ≤ q) : (ofRat p : K) ≤ ofRat q := ofRat_le_ofRat.mpr le

theorem ofRat_nonneg {q : Rat} (le : 0 ≤ q) : (0 : K) ≤ ofRat q := ofRat_zero (K := K) ▸ ofRat_le le

theorem floor_near (q : Rat) : (q.floor : K) ≤ ofRat q ∧ ofRat q ≤ (q.floor : K) + 1 := by
  have below := ofRat_le (K := K) (Rat.floor_le q)
  have above := ofRat_le (K := K) (Rat.le_of_lt (Rat.lt_floor_add_one q))
  rw [ofRat_intCast] at below above
  exact ⟨below, by rwa [Ring.intCast_add, Ring.intCast_one] at above⟩

theorem squarings_le {one x : Nat} {y : K} (pos : 0 < one) (start : (x : K) ≤ exp y * one)
    (k : Nat) : (squarings one x k : K) ≤ exp (2 ^ k * y) * one := by
  induction k with
  | zero => rwa [Semiring.pow_zero, one_mul]
  | succ k ih =>
    have square := mul_le_mul ih ih (natCast_nonneg _) (natCast_nonneg _)
    have rounds := natCast_le (K := K) (Nat.div_mul_le_self (squarings one x k ^ 2) one)
    rw [show (2 : K) ^ (k + 1) * y = 2 ^ k * y + 2 ^ k * y by clear square rounds ih start; grind,
      exp_add]
    refine le_of_mul_le_mul_right ?_ (natCast_pos pos)
    rw [← Semiring.natCast_mul]
    refine Std.le_trans rounds ?_
    rw [Nat.pow_two, Semiring.natCast_mul]
    clear rounds ih start
    grind

theorem expBelow_nonneg (q : Rat) : (0 : K) ≤ ofRat (expBelow q) := by
  rw [expBelow, ofRat_mkRat _ (by decide), Ring.intCast_natCast]
  exact div_nonneg (natCast_nonneg _) (natCast_pos (by decide))

theorem expBelow_le (q : Rat) : (ofRat (expBelow q) : K) ≤ exp (ofRat q) := by
  rw [expBelow, ofRat_mkRat _ (by decide), Ring.intCast_natCast,
    div_le_iff (natCast_pos (by decide)),
    show (ofRat q : K) = 2 ^ 28 * (ofRat q / 2 ^ 28) by grind]
  refine squarings_le (by decide) ?_ 28
  have rounds := (floor_near (K := K) ((2 ^ 28 + q) * 2 ^ 52)).1
  simp only [ofRat_mul, ofRat_add, ofRat_pow, ofRat_ofNat] at rounds
  have tangent := one_add_le_exp (ofRat q / 2 ^ 28 : K)
  have pos := exp_pos (ofRat q / 2 ^ 28 : K)
  rw [Semiring.natCast_pow, ← Semiring.ofNat_eq_natCast 2]
  generalize exp (ofRat q / 2 ^ 28 : K) = E at tangent pos
  generalize ((2 ^ 28 + q) * 2 ^ 52).floor = z at rounds
  rcases z with n | n
  · rw [Int.ofNat_eq_natCast, Ring.intCast_natCast] at rounds
    show (n : K) ≤ _
    generalize (n : K) = w at rounds
    grind
  · rw [Int.toNat_negSucc, Semiring.natCast_zero]
    clear rounds
    grind

theorem le_tanhAbove {x : K} {q : Rat} (le : x ≤ ofRat q) :
    quarterTanh x ≤ ofRat (tanhAbove q) := by
  have below := expBelow_le (K := K) (-(q / 2))
  simp only [tanhAbove, ofRat_div, ofRat_sub, ofRat_add, ofRat_neg, ofRat_ofNat] at below ⊢
  exact Std.le_trans (quarterTanh_mono le) (quarterTanh_le_of_le (expBelow_nonneg _) below)

theorem IsLog.pos {x l : Rat} (h : IsLog x l) : (0 : K) < ofRat x := by
  have large := ofRat_le (K := K) h.2
  rw [ofRat_one, ofRat_mul] at large
  refine Std.not_le.mp fun nonpos => ?_
  have := mul_le_mul_of_nonneg_right nonpos (expBelow_nonneg (logError - l))
  clear h
  grind

theorem IsLog.near {x l : Rat} (h : IsLog x l) :
    |log (ofRat x : K) - ofRat l| ≤ ofRat logError := by
  have above := Std.le_trans (ofRat_le (K := K) h.1) (expBelow_le _)
  have below := ofRat_le (K := K) h.2
  rw [ofRat_one, ofRat_mul] at below
  have below := Std.le_trans below (mul_le_mul_of_nonneg_left (expBelow_le _) (Std.le_of_lt h.pos))
  rw [← exp_log h.pos, exp_le_exp, ofRat_add] at above
  rw [← exp_log h.pos, ← exp_add, ← exp_zero, exp_le_exp, ofRat_sub] at below
  clear h
  grind

theorem le_weightAbove (score : Nat → Rat) {j : Nat} (lt : j < 3) :
    normalise 3 (fun k => exp (ofRat (score k) : K)) j ≤ ofRat (weightAbove score j) := by
  have each (k : Nat) : (0 : K) ≤ ofRat (if k = j then 1 else expBelow (score k - score j)) ∧
      ofRat (if k = j then 1 else expBelow (score k - score j)) * exp (ofRat (score j) : K) ≤
        exp (ofRat (score k)) := by
    split
    · simp [*, Std.le_refl, OrderedRing.zero_le_one]
    · rw [← le_div_iff (exp_pos _), ← exp_sub, ← ofRat_sub]
      exact ⟨expBelow_nonneg _, expBelow_le _⟩
  rw [weightAbove, ofRat_div, ofRat_sum, ofRat_one, normalise,
    div_le_div_iff (total_pos (fun _ _ => exp_pos _) lt) (sum_pos (fun k _ => (each k).1)
      (List.mem_range.mpr lt) (by simp [OrderedRing.zero_lt_one])), one_mul, mul_comm, sum_mul]
  exact sum_le_sum fun k _ => (each k).2

/-- As the true weights sum to one, none is further from its bound than the bounds' sum is. -/
theorem weightAbove_near (score : Nat → Rat) {j : Nat} (lt : j < 3) :
    |normalise 3 (fun k => exp (ofRat (score k) : K)) j - ofRat (weightAbove score j)| ≤
      ofRat (sum (List.range 3) (weightAbove score) - 1) := by
  have total := sum_normalise (normalise_pos (w := fun k => exp (ofRat (score k) : K))
    (fun _ => exp_nonneg _) lt (exp_pos _))
  have above := le_weightAbove (K := K) score lt
  have part := le_sum (l := List.range 3)
    (f := fun k => ofRat (weightAbove score k) - normalise 3 (fun k => exp (ofRat (score k) : K)) k)
    (fun k mem => by have := le_weightAbove (K := K) score (List.mem_range.mp mem); grind)
    (List.mem_range.mpr lt)
  rw [sum_sub, total] at part
  rw [ofRat_sub, ofRat_sum, ofRat_one]
  clear total
  grind

end BPVerify.Looped
