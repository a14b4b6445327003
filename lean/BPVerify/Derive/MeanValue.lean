import BPVerify.Derive.Calculus
import BPVerify.Errors.Defs

/-! # A function with no negative slope does not fall. This needs a complete field -/

namespace BPVerify.Derive

variable {K : Type} [ExpField K] {f : K → K} {a b x slope : K}

theorem uncertain_between (ha : Uncertain a) (hb : Uncertain b) (low : a ≤ x) (high : x ≤ b) :
    Uncertain x := ⟨Std.lt_of_lt_of_le ha.1 low, Std.lt_of_le_of_lt high hb.2⟩

/-- With a positive slope at `x`, the function is lower just before `x` and higher just after. -/
theorem HasDeriv.rises (p : HasDeriv f slope x) (pos : 0 < slope) :
    Near x fun y => (y < x → f y < f x) ∧ (x < y → f x < f y) :=
  (Tends.pos p pos).mono fun y ne quotient => by
    have cancel : (f y - f x) / (y - x) * (y - x) = f y - f x :=
      Lean.Grind.Field.div_mul_cancel (by clear quotient; grind)
    generalize (f y - f x) / (y - x) = q at quotient cancel
    constructor <;> intro lt <;> have := mul_lt_mul_of_pos_left lt quotient <;> grind

variable [Complete K]

private theorem le_of_slope_pos (le : a ≤ b)
    (slopes : ∀ y, a ≤ y → y ≤ b → ∃ slope, HasDeriv f slope y ∧ 0 < slope) : f a ≤ f b := by
  obtain ⟨s, upper, least⟩ := Complete.exists_supremum (fun y => y ≤ b ∧ f a ≤ f y)
    ⟨a, le, Std.le_refl _⟩ ⟨b, fun _ h => h.1⟩
  have last : s ≤ b := least b fun _ h => h.1
  obtain ⟨_, p, pos⟩ := slopes s (upper a ⟨le, Std.le_refl _⟩) last
  obtain ⟨δ, δ_pos, near⟩ := p.rises pos
  clear slopes p
  have reached : f a ≤ f s := Classical.byContradiction fun fallen => by
    have : s ≤ s - δ := least _ fun y h => by
      have := upper y h
      have := near y
      clear upper least near
      by_cases y = s <;> grind
    clear upper least near
    grind
  refine Classical.byContradiction fun fallen => ?_
  have short : s < b := by clear upper least near; by_cases s = b <;> grind
  obtain ⟨y, after, inside, close⟩ : ∃ y, s < y ∧ y ≤ b ∧ |y - s| < δ := by
    clear upper least near
    by_cases b ≤ s + δ / 2
    · exact ⟨b, by grind⟩
    · exact ⟨s + δ / 2, by grind⟩
  have higher := (near y (Std.ne_of_lt after).symm close).2 after
  exact Std.not_lt.mpr (upper y ⟨inside, Std.le_trans reached (Std.le_of_lt higher)⟩) after

private theorem le_of_slope_nonneg (le : a ≤ b)
    (slopes : ∀ y, a ≤ y → y ≤ b → ∃ slope, HasDeriv f slope y ∧ 0 ≤ slope) : f a ≤ f b := by
  refine Classical.byContradiction fun fallen => ?_
  have wide : 0 < b - a + 1 := by clear slopes; grind
  have pos := div_pos (a := f a - f b) (by clear slopes; grind) wide
  have cancel := div_mul_cancel (f a - f b) wide
  generalize (f a - f b) / (b - a + 1) = ε at pos cancel
  have tilted : f a + ε * a ≤ f b + ε * b :=
    le_of_slope_pos (f := fun y => f y + ε * y) le fun y low high =>
      have ⟨_, p, nonneg⟩ := slopes y low high
      ⟨_, p.add ((HasDeriv.const ε y).mul (HasDeriv.id y)), by clear slopes cancel; grind⟩
  clear slopes
  grind

private theorem hasDeriv_deriv (h : Differentiable f x) : HasDeriv f (deriv f x) x :=
  h.elim fun _ p => p.deriv_eq ▸ p

/-- A function whose derivative is nowhere negative from `a` to `b` is no lower at `b`. -/
theorem le_of_deriv_nonneg (f : K → K) (le : a ≤ b)
    (slopes : ∀ y, a ≤ y → y ≤ b → Differentiable f y ∧ 0 ≤ deriv f y) : f a ≤ f b :=
  le_of_slope_nonneg le fun y low high =>
    ⟨_, hasDeriv_deriv (slopes y low high).1, (slopes y low high).2⟩

/-- A function whose derivative is nowhere positive from `a` to `b` is no higher at `b`. -/
theorem ge_of_deriv_nonpos (f : K → K) (le : a ≤ b)
    (slopes : ∀ y, a ≤ y → y ≤ b → Differentiable f y ∧ deriv f y ≤ 0) : f b ≤ f a := by
  have : -f a ≤ -f b := le_of_slope_nonneg (f := fun y => -f y) le fun y low high =>
    ⟨_, (hasDeriv_deriv (slopes y low high).1).neg, by
      have := (slopes y low high).2; clear slopes; grind⟩
  clear slopes
  grind

omit [Complete K] in
theorem le_of_gap_eq {gap : K} (same : b - a = gap) (nonneg : 0 ≤ gap) : a ≤ b := by grind

end BPVerify.Derive
