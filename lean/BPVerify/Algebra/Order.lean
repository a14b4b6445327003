import BPVerify.Algebra.Field

/-!
# Products, quotients and absolute values in an ordered field

`grind` decides linear arithmetic over monomials, and knows `|x|` by cases. These lemmas supply
the nonlinear steps.
-/

namespace BPVerify

open Lean.Grind

export Lean.Grind.OrderedRing (mul_pos mul_nonneg mul_le_mul_of_nonneg_left
  mul_le_mul_of_nonneg_right mul_lt_mul_of_pos_left mul_lt_mul_of_pos_right)

variable {K : Type} [OrderedField K] {a b c d : K}

@[simp] theorem add_zero (a : K) : a + 0 = a := by grind
@[simp] theorem zero_add (a : K) : 0 + a = a := by grind
@[simp] theorem sub_zero (a : K) : a - 0 = a := by grind
@[simp] theorem mul_zero (a : K) : a * 0 = 0 := by grind
@[simp] theorem zero_mul (a : K) : 0 * a = 0 := by grind
@[simp] theorem mul_one (a : K) : a * 1 = a := by grind
@[simp] theorem one_mul (a : K) : 1 * a = a := by grind
@[simp] theorem zero_div (a : K) : 0 / a = 0 := by grind
theorem mul_comm (a b : K) : a * b = b * a := by grind
theorem mul_assoc (a b c : K) : a * b * c = a * (b * c) := by grind

theorem mul_self_nonneg (a : K) : 0 ≤ a * a := by
  have := OrderedRing.sq_nonneg (a := a)
  grind

theorem mul_le_mul (hab : a ≤ b) (hcd : c ≤ d) (ha : 0 ≤ a) (hc : 0 ≤ c) : a * c ≤ b * d := by
  have := mul_le_mul_of_nonneg_right hab hc
  have := mul_le_mul_of_nonneg_left hcd (show 0 ≤ b by grind)
  grind

theorem le_of_mul_le_mul_right (h : a * c ≤ b * c) (hc : 0 < c) : a ≤ b :=
  (Field.IsOrdered.mul_le_mul_iff_of_pos_right hc).mp h

theorem lt_of_mul_lt_mul_right (h : a * c < b * c) (hc : 0 < c) : a < b :=
  (Field.IsOrdered.mul_lt_mul_iff_of_pos_right hc).mp h

theorem div_mul_cancel (a : K) (hb : 0 < b) : a / b * b = a :=
  Field.div_mul_cancel (by grind)

theorem div_mul_div (a b c d : K) : a / b * (c / d) = a * c / (b * d) := by
  rw [Field.div_mul, Field.mul_div, Field.div_div_left, mul_comm d]

theorem div_le_iff (hb : 0 < b) : a / b ≤ c ↔ a ≤ c * b := by
  rw [← Field.IsOrdered.mul_le_mul_iff_of_pos_right hb, div_mul_cancel a hb]

theorem le_div_iff (hb : 0 < b) : c ≤ a / b ↔ c * b ≤ a := by
  rw [← Field.IsOrdered.mul_le_mul_iff_of_pos_right hb, div_mul_cancel a hb]

theorem div_lt_iff (hb : 0 < b) : a / b < c ↔ a < c * b := by
  rw [← Field.IsOrdered.mul_lt_mul_iff_of_pos_right hb, div_mul_cancel a hb]

theorem lt_div_iff (hb : 0 < b) : c < a / b ↔ c * b < a := by
  rw [← Field.IsOrdered.mul_lt_mul_iff_of_pos_right hb, div_mul_cancel a hb]

theorem div_eq_iff (hb : 0 < b) : a / b = c ↔ a = c * b := by
  have := div_le_iff (a := a) (c := c) hb
  have := le_div_iff (a := a) (c := c) hb
  grind

theorem div_pos (ha : 0 < a) (hb : 0 < b) : 0 < a / b := (lt_div_iff hb).mpr (by simpa using ha)

theorem div_nonneg (ha : 0 ≤ a) (hb : 0 < b) : 0 ≤ a / b :=
  (le_div_iff hb).mpr (by simpa using ha)

theorem div_le_div_iff (hb : 0 < b) (hd : 0 < d) : a / b ≤ c / d ↔ a * d ≤ c * b := by
  rw [div_le_iff hb, Field.div_mul, le_div_iff hd]

theorem div_eq_div_iff (hb : 0 < b) (hd : 0 < d) : a / b = c / d ↔ a * d = c * b := by
  rw [div_eq_iff hb, Field.div_mul, eq_comm, div_eq_iff hd, eq_comm]

theorem pow_pos (ha : 0 < a) (n : Nat) : 0 < a ^ n := by
  induction n with
  | zero => grind
  | succ n ih => rw [Semiring.pow_succ]; exact mul_pos ih ha

theorem pow_nonneg (ha : 0 ≤ a) (n : Nat) : 0 ≤ a ^ n := by
  induction n with
  | zero => grind
  | succ n ih => rw [Semiring.pow_succ]; exact mul_nonneg ih ha

theorem pow_le_pow (ha : 0 ≤ a) (hab : a ≤ b) (n : Nat) : a ^ n ≤ b ^ n := by
  induction n with
  | zero => grind
  | succ n ih =>
    rw [Semiring.pow_succ, Semiring.pow_succ]
    exact mul_le_mul ih hab (pow_nonneg ha n) ha

theorem abs_cases (a : K) : 0 ≤ a ∧ |a| = a ∨ a < 0 ∧ |a| = -a := by grind [abs]

grind_pattern abs_cases => abs a

theorem abs_le : |a| ≤ b ↔ -b ≤ a ∧ a ≤ b := by grind
theorem abs_nonneg (a : K) : 0 ≤ |a| := by grind
theorem abs_of_nonneg (h : 0 ≤ a) : |a| = a := by grind
theorem abs_add_le (a b : K) : |a + b| ≤ |a| + |b| := by grind
theorem abs_sub_comm (a b : K) : |a - b| = |b - a| := by grind

theorem abs_mul (a b : K) : |a * b| = |a| * |b| := by
  have := mul_nonneg (abs_nonneg a) (abs_nonneg b)
  rcases abs_cases a with ⟨_, ha⟩ | ⟨_, ha⟩ <;> rcases abs_cases b with ⟨_, hb⟩ | ⟨_, hb⟩ <;>
    rw [ha, hb] at this ⊢ <;> grind

theorem abs_mul_le (ha : |a| ≤ c) (hb : |b| ≤ d) : |a * b| ≤ c * d := by
  rw [abs_mul]
  exact mul_le_mul ha hb (abs_nonneg a) (abs_nonneg b)

@[simp] theorem natCast_zero : ((0 : Nat) : K) = 0 := Semiring.natCast_zero

theorem natCast_succ (n : Nat) : ((n + 1 : Nat) : K) = n + 1 := Semiring.natCast_succ n

theorem natCast_nonneg (n : Nat) : (0 : K) ≤ n := OrderedRing.natCast_nonneg

theorem natCast_pos {n : Nat} (h : 0 < n) : (0 : K) < n := OrderedRing.pos_natCast_of_pos n h

theorem natCast_le {m n : Nat} (h : m ≤ n) : (m : K) ≤ n :=
  OrderedRing.natCast_le_natCast_of_le m n h

theorem natCast_add_one_le {m n : Nat} (h : m < n) : (m : K) + 1 ≤ n := by
  rw [← natCast_succ]
  exact natCast_le h

end BPVerify
