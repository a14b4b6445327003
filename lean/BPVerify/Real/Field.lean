import BPVerify.Real.Cauchy

/-!
# The real numbers as an ordered field

A real number is a Cauchy sequence of rationals, up to a vanishing difference.
-/

namespace BPVerify

/-- The real numbers. -/
def Real : Type := Quotient Cauchy.setoid

namespace Real

/-- The limit of a Cauchy sequence. -/
def limit (f : Cauchy) : Real := Quotient.mk _ f

@[elab_as_elim]
theorem ind {motive : Real → Prop} (h : ∀ f, motive (limit f)) (x : Real) : motive x :=
  Quotient.ind h x

theorem limit_eq_limit {f g : Cauchy} :
    limit f = limit g ↔ Vanishes fun n => f.term n - g.term n :=
  ⟨Quotient.exact, Quotient.sound (s := Cauchy.setoid)⟩

private theorem limit_congr {f g : Cauchy} (h : ∀ n, f.term n = g.term n) : limit f = limit g :=
  limit_eq_limit.mpr fun _ _ => .of_forall (by grind)

/-- The limit of a constant sequence. -/
def const (q : Rat) : Real := limit ⟨fun _ => q, .const q⟩

protected def add : Real → Real → Real :=
  Quotient.lift₂ (fun f g => limit ⟨_, f.isCauchy.add g.isCauchy⟩) fun _ _ _ _ hf hg =>
    limit_eq_limit.mpr (Vanishes.of_le_add hf hg (by grind))

protected def neg : Real → Real :=
  Quotient.lift (fun f => limit ⟨_, f.isCauchy.neg⟩) fun _ _ hf =>
    limit_eq_limit.mpr (Vanishes.of_le_add hf hf (by grind))

protected def mul : Real → Real → Real :=
  Quotient.lift₂ (fun f g => limit ⟨_, f.isCauchy.mul g.isCauchy⟩) fun _ g f' _ hf hg =>
    limit_eq_limit.mpr
      ((g.isCauchy.vanishes_mul hf).of_le_add (f'.isCauchy.vanishes_mul hg) (by grind))

protected def pow (x : Real) : Nat → Real
  | 0 => const 1
  | n + 1 => (x.pow n).mul x

/-- Reduce an identity between three reals to the same identity between rationals. -/
local macro "termwise " law:term : tactic =>
  `(tactic| (repeat refine Real.ind fun _ => ?_
             exact limit_congr fun _ => $law))

instance commRing : Lean.Grind.CommRing Real where
  add := Real.add
  mul := Real.mul
  neg := Real.neg
  sub x y := x.add y.neg
  natCast := ⟨fun n => const n⟩
  intCast := ⟨fun i => const i⟩
  ofNat n := ⟨const n⟩
  nsmul := ⟨fun n x => (const n).mul x⟩
  zsmul := ⟨fun i x => (const i).mul x⟩
  npow := ⟨Real.pow⟩
  add_zero := by termwise Rat.add_zero _
  add_comm := by termwise Rat.add_comm ..
  add_assoc := by termwise Rat.add_assoc ..
  mul_assoc := by termwise Rat.mul_assoc ..
  mul_comm := by termwise Rat.mul_comm ..
  mul_one := by termwise Rat.mul_one _
  one_mul := by termwise Rat.one_mul _
  left_distrib := by termwise Rat.mul_add ..
  right_distrib := by termwise Rat.add_mul ..
  zero_mul := by termwise Rat.zero_mul _
  mul_zero := by termwise Rat.mul_zero _
  neg_add_cancel := by termwise Rat.neg_add_cancel _
  pow_zero _ := rfl
  pow_succ _ _ := rfl
  sub_eq_add_neg _ _ := rfl
  ofNat_succ n := limit_congr fun _ => Rat.natCast_add n 1
  intCast_neg _ := limit_congr fun _ => Rat.intCast_neg _
  neg_zsmul i := Real.ind fun f => limit_congr fun n =>
    (congrArg (· * f.term n) (Rat.intCast_neg i)).trans (Rat.neg_mul ..)

private theorem vanishes_iff {f : Cauchy} : Vanishes f.term ↔ limit f = 0 := by
  rw [show (0 : Real) = limit ⟨fun _ => 0, .const 0⟩ from rfl, limit_eq_limit]
  simp only [sub_zero]

private theorem zero_ne_one : (0 : Real) ≠ 1 := fun h =>
  let ⟨_, (absurd : |(0 - 1 : Rat)| ≤ 1 / 2)⟩ := (limit_eq_limit.mp h (1 / 2) (by grind)).witness
  by grind

private theorem exists_inverse : ∀ {x : Real}, x ≠ 0 → ∃ y, x * y = 1 := by
  refine @Real.ind _ fun f nonzero => ?_
  obtain ⟨δ, pos, side⟩ := f.isCauchy.apart (mt vanishes_iff.mp nonzero)
  have away : Eventually fun n => δ ≤ |f.term n| := by
    rcases side with h | h <;> exact h.mono (by grind)
  refine ⟨limit ⟨_, f.isCauchy.inv pos away⟩, limit_eq_limit.mpr fun ε _ => away.mono ?_⟩
  intro n _
  show |f.term n * (f.term n)⁻¹ - 1| ≤ ε
  rw [Rat.mul_inv_cancel _ (by grind)]
  grind

open Classical in
protected noncomputable def inv (x : Real) : Real :=
  if h : x = 0 then 0 else (exists_inverse h).choose

private theorem inv_zero : Real.inv 0 = 0 := dif_pos rfl

private theorem mul_inv {x : Real} (h : x ≠ 0) : x * x.inv = 1 := by
  rw [Real.inv, dif_neg h]
  exact (exists_inverse h).choose_spec

private theorem inv_inv (x : Real) : x.inv.inv = x := by
  by_cases h : x = 0
  · rw [h, inv_zero, inv_zero]
  · have first := mul_inv h
    have second := mul_inv (x := x.inv) (by have := zero_ne_one; grind)
    grind

noncomputable instance field : Lean.Grind.Field Real where
  inv := Real.inv
  div x y := x * y.inv
  zpow := ⟨fun x i => if 0 ≤ i then x ^ i.natAbs else (x ^ i.natAbs).inv⟩
  div_eq_mul_inv _ _ := rfl
  zero_ne_one := zero_ne_one
  inv_zero := inv_zero
  mul_inv_cancel := mul_inv
  zpow_zero _ := rfl
  zpow_succ _ _ := rfl
  zpow_neg x i := by
    show ite .. = Real.inv (ite ..)
    rw [Int.natAbs_neg]
    rcases Int.lt_trichotomy i 0 with h | rfl | h
    · rw [if_pos (by omega), if_neg (by omega), inv_inv]
    · have := mul_inv zero_ne_one.symm
      show (1 : Real) = Real.inv 1
      grind
    · rw [if_neg (by omega), if_pos (by omega)]

/-- `x` is the limit of a sequence that ends up above some positive rational. -/
def Positive (x : Real) : Prop :=
  ∃ f, x = limit f ∧ ∃ δ : Rat, 0 < δ ∧ Eventually fun n => δ ≤ f.term n

theorem positive_limit {f : Cauchy} :
    Positive (limit f) ↔ ∃ δ : Rat, 0 < δ ∧ Eventually fun n => δ ≤ f.term n := by
  refine ⟨fun ⟨g, same, δ, pos, above⟩ => ⟨δ / 2, by grind, ?_⟩, fun h => ⟨f, rfl, h⟩⟩
  exact (above.and (limit_eq_limit.mp same (δ / 2) (by grind))).mono (by grind)

private theorem Positive.add {x y : Real} : Positive x → Positive y → Positive (x + y) := by
  rintro ⟨f, rfl, δ, pos, hf⟩ ⟨g, rfl, η, _, hg⟩
  exact ⟨⟨_, f.isCauchy.add g.isCauchy⟩, rfl, δ, pos, (hf.and hg).mono (by grind)⟩

private theorem Positive.mul {x y : Real} : Positive x → Positive y → Positive (x * y) := by
  rintro ⟨f, rfl, δ, posδ, hf⟩ ⟨g, rfl, η, posη, hg⟩
  exact ⟨⟨_, f.isCauchy.mul g.isCauchy⟩, rfl, δ * η, mul_pos posδ posη,
    (hf.and hg).mono fun _ h => mul_le_mul h.1 h.2 (Std.le_of_lt posδ) (Std.le_of_lt posη)⟩

private theorem not_positive_zero : ¬ Positive 0 := fun h =>
  let ⟨δ, _, above⟩ := positive_limit.mp h
  let ⟨_, (_ : δ ≤ 0)⟩ := above.witness
  by grind

private theorem trichotomy : ∀ x : Real, x = 0 ∨ Positive x ∨ Positive (-x) := by
  refine Real.ind fun f => Classical.or_iff_not_imp_left.mpr fun nonzero => ?_
  obtain ⟨δ, pos, above | below⟩ := f.isCauchy.apart (mt vanishes_iff.mp nonzero)
  · exact .inl ⟨f, rfl, δ, pos, above⟩
  · exact .inr ⟨⟨_, f.isCauchy.neg⟩, rfl, δ, pos, below⟩

private theorem positive_sub_or {x y : Real} (h : ¬ Positive (x - y)) :
    x = y ∨ Positive (y - x) := by
  have := trichotomy (x - y)
  rw [show -(x - y) = y - x by grind] at this
  grind

private theorem positive_sub_trans {x y z : Real} (h : Positive (x - y)) (h' : Positive (y - z)) :
    Positive (x - z) := (show x - y + (y - z) = x - z by grind) ▸ h.add h'

private theorem positive_sub_irrefl (x : Real) : ¬ Positive (x - x) :=
  (show 0 = x - x by grind) ▸ not_positive_zero

noncomputable instance orderedField : OrderedField Real where
  lt x y := Positive (y - x)
  le x y := ¬ Positive (x - y)
  decidableLE _ _ := Classical.propDecidable _
  le_refl := positive_sub_irrefl
  le_trans _ _ _ h h' above := by
    rcases positive_sub_or h with rfl | lt
    · exact h' above
    · exact h' (positive_sub_trans lt above)
  le_antisymm _ _ h h' := (positive_sub_or h).resolve_right h'
  le_total x _ := Classical.or_iff_not_imp_left.mpr fun h h' =>
    h fun above => positive_sub_irrefl x (positive_sub_trans above h')
  lt_iff x _ :=
    ⟨fun h => ⟨fun h' => positive_sub_irrefl x (positive_sub_trans h' h), fun h' => h' h⟩,
      fun h => Classical.not_not.mp h.2⟩
  add_le_left_iff {x y} z := by
    show ¬ Positive (x - y) ↔ ¬ Positive (x + z - (y + z))
    rw [show x + z - (y + z) = x - y by grind]
  zero_lt_one := by
    show Positive (1 - 0)
    rw [show (1 - 0 : Real) = 1 by grind]
    exact ⟨_, rfl, 1, by decide, .of_forall fun _ => Rat.le_refl⟩
  mul_lt_mul_of_pos_left {x y z} (h : Positive (y - x)) (pos : Positive (z - 0)) :=
    show Positive (z * y - z * x) from
      (show (y - x) * (z - 0) = z * y - z * x by grind) ▸ h.mul pos
  mul_lt_mul_of_pos_right {x y z} (h : Positive (y - x)) (pos : Positive (z - 0)) :=
    show Positive (y * z - x * z) from
      (show (y - x) * (z - 0) = y * z - x * z by grind) ▸ h.mul pos

theorem limit_lt_limit {f g : Cauchy} :
    limit f < limit g ↔ ∃ δ : Rat, 0 < δ ∧ Eventually fun n => δ ≤ g.term n + -f.term n :=
  positive_limit (f := ⟨_, g.isCauchy.add f.isCauchy.neg⟩)

end Real
end BPVerify
