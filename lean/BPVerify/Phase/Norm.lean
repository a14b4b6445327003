import BPVerify.Born.Lemmas
import BPVerify.Phase.Defs

/-! # The Euclidean geometry of complex vectors -/

namespace BPVerify.Phase

open Born

variable {K : Type} [ExpField K] {n d : Nat} {a b : K} {u : Amplitude K}

theorem le_of_mul_self_le (hb : 0 ≤ b) (h : a * a ≤ b * b) : a ≤ b := by
  refine Classical.byContradiction fun _ => ?_
  have := mul_pos (show 0 < a - b by grind) (show 0 < a + b by grind)
  grind

theorem overlap_comm (x y : State K d) : overlap x y = overlap y x :=
  sum_congr fun _ _ => by grobner

theorem add_overlap (x y z : State K d) : overlap (add x y) z = overlap x z + overlap y z := by
  simp only [overlap, ← sum_add, add]
  exact sum_congr fun _ _ => by grobner

theorem sub_overlap (x y z : State K d) : overlap (sub x y) z = overlap x z - overlap y z := by
  simp only [overlap, ← sum_sub, sub]
  exact sum_congr fun _ _ => by grobner

theorem smul_overlap (c : K) (x y : State K d) : overlap (smul c x) y = c * overlap x y := by
  simp only [overlap, mul_sum, smul]
  exact sum_congr fun _ _ => by grobner

theorem overlap_add (x y z : State K d) : overlap z (add x y) = overlap z x + overlap z y := by
  simp only [overlap_comm z, add_overlap]

theorem overlap_sub (x y z : State K d) : overlap z (sub x y) = overlap z x - overlap z y := by
  simp only [overlap_comm z, sub_overlap]

theorem overlap_smul (c : K) (x y : State K d) : overlap y (smul c x) = c * overlap y x := by
  simp only [overlap_comm y, smul_overlap]

theorem overlap_turn (u : Amplitude K) (x y : State K d) :
    overlap (turn u x) (turn u y) = u.normSq * overlap x y := by
  simp only [overlap, mul_sum, turn, Amplitude.mul, Amplitude.normSq]
  exact sum_congr fun _ _ => by grobner

theorem overlap_self_nonneg (x : State K d) : 0 ≤ overlap x x :=
  sum_nonneg fun k _ => born_nonneg x k

theorem norm_nonneg (x : State K d) : 0 ≤ norm x := by
  rw [norm, sqrt]
  split
  · exact exp_nonneg _
  · exact Std.le_refl _

theorem norm_mul_self (x : State K d) : norm x * norm x = overlap x x :=
  sqrt_mul_self (overlap_self_nonneg x)

theorem norm_le {x : State K d} (nonneg : 0 ≤ a) (h : overlap x x ≤ a * a) : norm x ≤ a :=
  le_of_mul_self_le nonneg (norm_mul_self x ▸ h)

theorem norm_eq {x : State K d} (nonneg : 0 ≤ a) (h : overlap x x = a * a) : norm x = a :=
  Std.le_antisymm (norm_le nonneg (h ▸ Std.le_refl _))
    (le_of_mul_self_le (norm_nonneg x) (by rw [norm_mul_self, h]; exact Std.le_refl _))

theorem norm_smul (c : K) (x : State K d) : norm (smul c x) = |c| * norm x := by
  refine norm_eq (mul_nonneg (abs_nonneg c) (norm_nonneg x)) ?_
  rw [smul_overlap, overlap_smul, ← norm_mul_self]
  rcases abs_cases c with ⟨_, eq⟩ | ⟨_, eq⟩ <;> rw [eq] <;> grobner

theorem norm_turn (unit : u.IsPhase) (x : State K d) : norm (turn u x) = norm x := by
  rw [norm, overlap_turn, unit, one_mul, norm]

private theorem discriminant {A B C : K} (hA : 0 ≤ A) (h : ∀ t, 0 ≤ t * (t * A) - 2 * t * C + B) :
    C * C ≤ A * B := by
  by_cases zero : A = 0
  · by_cases flat : C = 0
    · simp [zero, flat]
    · have := h ((B + 1) / C / 2)
      have := Lean.Grind.Field.div_mul_cancel (x := B + 1) flat
      clear h
      subst zero
      generalize (B + 1) / C = t at *
      grind
  · have := mul_nonneg hA (h (C / A))
    have cancel := Lean.Grind.Field.div_mul_cancel (x := C) zero
    generalize C / A = t at *
    clear h
    subst cancel
    grind

/-- Cauchy and Schwarz's inequality. -/
theorem abs_overlap_le (x y : State K d) : |overlap x y| ≤ norm x * norm y := by
  have squares : overlap x y * overlap x y ≤ overlap x x * overlap y y :=
    discriminant (overlap_self_nonneg x) fun t => by
      have := overlap_self_nonneg (sub (smul t x) y)
      simp only [sub_overlap, overlap_sub, smul_overlap, overlap_smul, overlap_comm y x] at this
      grind
  refine le_of_mul_self_le (mul_nonneg (norm_nonneg x) (norm_nonneg y)) ?_
  rw [← abs_mul, abs_of_nonneg (mul_self_nonneg _)]
  rw [← norm_mul_self, ← norm_mul_self] at squares
  grind

theorem abs_overlap_le_of {x y : State K d} (hx : norm x ≤ a) (hy : norm y ≤ b) :
    |overlap x y| ≤ a * b :=
  Std.le_trans (abs_overlap_le x y) (mul_le_mul hx hy (norm_nonneg x) (norm_nonneg y))

theorem norm_add_le {x y : State K d} (hx : norm x ≤ a) (hy : norm y ≤ b) :
    norm (add x y) ≤ a + b := by
  refine norm_le (by have := norm_nonneg x; have := norm_nonneg y; grind) ?_
  have xx := (abs_le.mp (abs_overlap_le_of hx hx)).2
  have xy := (abs_le.mp (abs_overlap_le_of hx hy)).2
  have yy := (abs_le.mp (abs_overlap_le_of hy hy)).2
  simp only [add_overlap, overlap_add, overlap_comm y x]
  grind

theorem norm_smul_le {c : K} {x : State K d} (hc : |c| ≤ a) (hx : norm x ≤ b) :
    norm (smul c x) ≤ a * b :=
  norm_smul c x ▸ mul_le_mul hc hx (abs_nonneg c) (norm_nonneg x)

theorem norm_total_le {x : Tokens K n d} (h : ∀ j, norm (x j) ≤ a) : norm (total x) ≤ n * a := by
  induction n with
  | zero => exact norm_le (by simp) (by simp [overlap, total, Amplitude.total])
  | succ n ih =>
    have split : total x = add (x 0) (total fun j => x j.succ) := by
      funext k
      simp only [total, add, Amplitude.total, sum_fin_succ]
    rw [split, natCast_succ, show ((n : K) + 1) * a = a + n * a by grobner]
    exact norm_add_le (h 0) (ih fun j => h j.succ)

theorem normalise_eq (x : State K d) : normalise x = smul (1 / norm x) x := by
  funext k
  show (x k).mul (.ofReal (1 / norm x)) = _
  generalize 1 / norm x = c
  ext <;> simp only [smul, Amplitude.mul, Amplitude.ofReal] <;> grobner

theorem norm_normalise {x : State K d} (pos : 0 < norm x) : norm (normalise x) = 1 := by
  rw [normalise_eq, norm_smul, abs_of_nonneg (div_nonneg (by grind) pos), div_mul_cancel 1 pos]

theorem norm_normalise_le (x : State K d) : norm (normalise x) ≤ 1 := by
  by_cases pos : 0 < norm x
  · exact norm_normalise pos ▸ Std.le_refl _
  · have zero : norm x = 0 := by have := norm_nonneg x; grind
    rw [normalise_eq, norm_smul, zero, mul_zero]
    grind

/-- Away from zero, normalising is Lipschitz. -/
theorem norm_normalise_sub_le {x y : State K d} {floor : K} (pos : 0 < floor) (hx : floor ≤ norm x)
    (hy : floor ≤ norm y) (near : norm (sub x y) ≤ a) :
    norm (sub (normalise x) (normalise y)) ≤ a / floor := by
  have px : 0 < norm x := by grind
  have py : 0 < norm y := by grind
  have law : overlap (sub x y) (sub x y) = (norm x - norm y) * (norm x - norm y) +
      norm x * norm y * overlap (sub (normalise x) (normalise y)) (sub (normalise x) (normalise y))
      := by
    simp only [normalise_eq, sub_overlap, overlap_sub, smul_overlap, overlap_smul, overlap_comm y x]
    rw [← norm_mul_self x, ← norm_mul_self y]
    have ix := div_mul_cancel 1 px
    have iy := div_mul_cancel 1 py
    generalize 1 / norm x = p at ix ⊢
    generalize 1 / norm y = q at iy ⊢
    grobner
  have low := mul_le_mul_of_nonneg_right (mul_le_mul hx hy (Std.le_of_lt pos) (Std.le_of_lt pos))
    (overlap_self_nonneg (sub (normalise x) (normalise y)))
  rw [le_div_iff pos]
  refine Std.le_trans (le_of_mul_self_le (norm_nonneg _) ?_) near
  have := mul_self_nonneg (norm x - norm y)
  rw [← norm_mul_self, ← norm_mul_self] at law
  rw [← norm_mul_self] at low
  clear hx hy near px py pos
  grind

end BPVerify.Phase
