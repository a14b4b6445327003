import BPVerify.Algebra.Order

/-! # The rationals inside any ordered field -/

namespace BPVerify

open Lean.Grind

variable {K : Type} [OrderedField K]

/-- The rational `q` as an element of `K`. -/
def ofRat (q : Rat) : K := (q.num : K) / (q.den : K)

/-- `ofRat` may be computed from any fraction, in lowest terms or not. -/
theorem ofRat_mkRat (a : Int) {b : Nat} (hb : b ≠ 0) : (ofRat (mkRat a b) : K) = a / b := by
  have cross : (mkRat a b).num * b = a * (mkRat a b).den :=
    (Rat.mkRat_eq_iff (mkRat a b).den_nz hb).mp (Rat.mkRat_self _)
  have := congrArg (Int.cast (R := K)) cross
  simp only [Ring.intCast_mul, Ring.intCast_natCast] at this
  exact (div_eq_div_iff (natCast_pos (Rat.den_pos _)) (natCast_pos (by omega))).mpr this

theorem ofRat_intCast (a : Int) : (ofRat (a : Rat) : K) = a := by
  simp only [ofRat, Rat.num_intCast, Rat.den_intCast, Semiring.natCast_one]
  grind

theorem ofRat_natCast (a : Nat) : (ofRat (a : Rat) : K) = a := by
  rw [← Rat.intCast_natCast, ofRat_intCast, Ring.intCast_natCast]

theorem ofRat_ofNat (a : Nat) : (ofRat (no_index (OfNat.ofNat a)) : K) = OfNat.ofNat a :=
  (ofRat_natCast a).trans (Semiring.ofNat_eq_natCast a).symm

@[simp] theorem ofRat_zero : (ofRat 0 : K) = 0 := ofRat_ofNat 0

@[simp] theorem ofRat_one : (ofRat 1 : K) = 1 := ofRat_ofNat 1

theorem ofRat_mul_den (q : Rat) : (ofRat q : K) * q.den = q.num :=
  div_mul_cancel _ (natCast_pos q.den_pos)

theorem ofRat_add (p q : Rat) : (ofRat (p + q) : K) = ofRat p + ofRat q := by
  have nonzero := Nat.mul_ne_zero p.den_nz q.den_nz
  rw [Rat.add_def', ofRat_mkRat _ nonzero, div_eq_iff (natCast_pos (by omega))]
  simp only [Ring.intCast_add, Ring.intCast_mul, Ring.intCast_natCast, Semiring.natCast_mul,
    ← ofRat_mul_den]
  grind

theorem ofRat_mul (p q : Rat) : (ofRat (p * q) : K) = ofRat p * ofRat q := by
  have nonzero := Nat.mul_ne_zero p.den_nz q.den_nz
  rw [Rat.mul_def, Rat.normalize_eq_mkRat, ofRat_mkRat _ nonzero,
    div_eq_iff (natCast_pos (by omega))]
  simp only [Ring.intCast_mul, Semiring.natCast_mul, ← ofRat_mul_den]
  grind

theorem ofRat_sub (p q : Rat) : (ofRat (p - q) : K) = ofRat p - ofRat q := by
  have := ofRat_add (K := K) (p - q) q
  rw [show p - q + q = p by grind] at this
  grind

theorem ofRat_neg (q : Rat) : (ofRat (-q) : K) = -ofRat q := by
  rw [show -q = 0 - q by grind, ofRat_sub, ofRat_zero]
  grind

theorem ofRat_div (p q : Rat) : (ofRat (p / q) : K) = ofRat p / ofRat q := by
  by_cases h : q = 0
  · rw [h, Field.div_zero, ofRat_zero, Field.div_zero]
  · have cancel := ofRat_mul (K := K) q q⁻¹
    rw [Rat.mul_inv_cancel q h, ofRat_one] at cancel
    rw [Rat.div_def, ofRat_mul]
    grind

theorem ofRat_pos {q : Rat} (h : 0 < q) : (0 : K) < ofRat q := by
  have : 0 ≤ q.num := Rat.num_nonneg.mpr (Rat.le_of_lt h)
  have : q.num ≠ 0 := fun zero => by have := Rat.num_eq_zero.mp zero; grind
  exact div_pos (OrderedRing.pos_intCast_of_pos _ (by omega)) (natCast_pos q.den_pos)

theorem ofRat_lt_ofRat {p q : Rat} : (ofRat p : K) < ofRat q ↔ p < q := by
  have up := ofRat_pos (K := K) (q := q - p)
  have down := ofRat_pos (K := K) (q := p - q)
  rw [ofRat_sub] at up down
  by_cases p = q <;> grind

theorem ofRat_le_ofRat {p q : Rat} : (ofRat p : K) ≤ ofRat q ↔ p ≤ q := by
  have := ofRat_lt_ofRat (K := K) (p := q) (q := p)
  grind

end BPVerify
