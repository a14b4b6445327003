import BPVerify.Derive.Calculus
import BPVerify.Derive.Fraction

/-!
# Inequalities

A certificate builds a polynomial from squares, assumptions and evidently positive parts, by sums
and products. The kernel multiplies it out, and compares it with the numerator of the difference
of the two sides. Each rule covers `<` and `≤` at once, by a flag.
-/

namespace BPVerify.Derive

open Lean.Grind.CommRing (Expr)

variable {K : Type} [ExpField K] {us : List K} {x y a b : K} {s t : Bool} {e f g n d : Expr}

/-- `x < y` if `strict`, and else `x ≤ y`. -/
@[reducible] def Below : (strict : Bool) → K → K → Prop
  | true, x, y => x < y
  | false, x, y => x ≤ y

/-- The polynomial is not negative at the atoms, and is positive if `strict`. -/
structure Signed (us : List K) (strict : Bool) (e : Expr) : Prop where
  nonneg : 0 ≤ value us e
  pos : strict = true → 0 < value us e

theorem Pos.signed (p : Pos us e) : Signed us true e := ⟨Std.le_of_lt p.out, fun _ => p.out⟩

theorem Null.signed (p : Null us e) (g : Expr) : Signed us false (.mul e g) :=
  ⟨by simp [p.out], nofun⟩

namespace Signed

theorem evident (us : List K) (s : Bool) (e : Expr) (h : evident s e = true) : Signed us s e :=
  ⟨(evident_sound us s h).1, (evident_sound us s h).2⟩

theorem square (us : List K) (e : Expr) : Signed us false (.mul e e) := ⟨mul_self_nonneg _, nofun⟩

theorem add (p : Signed us s e) (q : Signed us t f) : Signed us (s || t) (.add e f) := by
  obtain ⟨_, _⟩ := p
  obtain ⟨_, _⟩ := q
  constructor <;> rw [value_add] <;> grind

theorem mul (p : Signed us s e) (q : Signed us t f) : Signed us (s && t) (.mul e f) :=
  ⟨mul_nonneg p.nonneg q.nonneg, fun both => mul_pos (p.pos (by grind)) (q.pos (by grind))⟩

theorem strict (p : Signed us s e) (q : Nonzero us e) : Signed us true e :=
  Pos.signed ⟨Std.lt_of_le_of_ne p.nonneg q.out.symm⟩

/-- Divide by a positive polynomial. The flag may be weakened. -/
theorem cancel (p : Signed us s e) (q : Signed us true g) (t : Bool) (f : Expr)
    (h : (same e (.mul f g) && (s || !t)) = true) : Signed us t f := by
  rw [Bool.and_eq_true] at h
  obtain ⟨nonneg, pos⟩ := p
  rw [value_eq us h.1, value_mul, ← zero_mul (value us g)] at nonneg pos
  exact ⟨le_of_mul_le_mul_right nonneg (q.pos rfl),
    fun strict => lt_of_mul_lt_mul_right (pos (by have := h.2; simp_all)) (q.pos rfl)⟩

end Signed

/-- An inequality from the signs of its gap's numerator and denominator. -/
theorem Frac.below (p : Frac us (y - x) n d) (s : Bool) (top : Signed us s n)
    (bottom : Signed us true d) : Below s x y := by
  obtain ⟨nonneg, pos⟩ := top
  rw [← p.eq, ← zero_mul (value us d)] at nonneg pos
  cases s
  · have := le_of_mul_le_mul_right nonneg (bottom.pos rfl)
    show x ≤ y
    clear nonneg pos; grind
  · have := lt_of_mul_lt_mul_right (pos rfl) (bottom.pos rfl)
    show x < y
    clear nonneg pos; grind

/-- The sign of a gap's numerator, from the inequality. -/
theorem Frac.signed (p : Frac us (y - x) n d) (s : Bool) (h : Below s x y)
    (bottom : Signed us true d) : Signed us s n := by
  cases s
  · exact ⟨p.eq ▸ mul_nonneg (by change x ≤ y at h; grind) bottom.nonneg, nofun⟩
  · exact (p.numerator_pos (sub_pos_of h) ⟨bottom.pos rfl⟩).signed

theorem below_exp (s : Bool) (x y : K) : Below s (exp x) (exp y) ↔ Below s x y := by
  cases s
  · exact exp_le_exp
  · exact exp_lt_exp

theorem below_log (s : Bool) (hx : 0 < x) (hy : 0 < y) : Below s (log x) (log y) ↔ Below s x y := by
  rw [← below_exp, exp_log hx, exp_log hy]

/-- Away from zero, `exp` is strictly above its tangent. -/
theorem one_add_lt_exp (ne : x ≠ 0) : 1 + x < exp x := by
  have tangent := one_add_le_exp (x / 2)
  have square : exp x = exp (x / 2) * exp (x / 2) := by rw [← exp_add]; congr 1; grind
  have := exp_pos x
  by_cases low : 1 + x / 2 < 0
  · clear square; grind
  · have := mul_le_mul tangent tangent (by grind) (by grind)
    have : 0 < x * x := Std.lt_of_le_of_ne (mul_self_nonneg x) fun zero =>
      (Lean.Grind.Field.of_mul_eq_zero zero.symm).elim ne ne
    grind

theorem ne_of_sub_ne_zero (h : x - y ≠ 0) : x ≠ y := by grind

theorem ne_zero_of_pos (h : 0 < x) : x ≠ 0 := by grind

theorem ne_zero_of_neg (h : x < 0) : x ≠ 0 := by grind

/-! ## Corners and cases -/

theorem le_or_gt (x y : K) : x ≤ y ∨ y < x := by grind

theorem abs_of_le (h : x ≤ 0) : |x| = -x := by grind

theorem abs_of_ge (h : 0 ≤ x) : |x| = x := by grind

theorem min_of_le (h : x ≤ y) : lesser x y = x := by grind [lesser]

theorem min_of_ge (h : y ≤ x) : lesser x y = y := by grind [lesser]

theorem max_of_le (h : x ≤ y) : greater x y = y := by grind [greater]

theorem max_of_ge (h : y ≤ x) : greater x y = x := by grind [greater]

namespace HasDeriv

variable {f g h k : K → K} {c : K}

/-- `h` has the slope of `k`, if they agree wherever `f` is below `g`, as it is at `x`. -/
theorem of_lt (p : HasDeriv f a x) (q : HasDeriv g b x) (lt : f x < g x)
    (same : ∀ y, f y ≤ g y → h y = k y) (r : HasDeriv k c x) : HasDeriv h c x :=
  Tends.congr r (((q.tends.sub p.tends).pos (sub_pos_of lt)).mono fun y _ pos => by
    rw [same x (Std.le_of_lt lt), same y (by clear same; grind)]) rfl

theorem abs_of_lt (p : HasDeriv f a x) (lt : f x < 0) : HasDeriv (fun y => |f y|) (-a) x :=
  p.of_lt (const 0 x) lt (fun _ => abs_of_le) p.neg

theorem abs_of_gt (p : HasDeriv f a x) (gt : 0 < f x) : HasDeriv (fun y => |f y|) a x :=
  (const 0 x).of_lt p gt (fun _ => abs_of_ge) p

theorem min_of_lt (p : HasDeriv f a x) (q : HasDeriv g b x) (lt : f x < g x) :
    HasDeriv (fun y => lesser (f y) (g y)) a x := p.of_lt q lt (fun _ => min_of_le) p

theorem min_of_gt (p : HasDeriv f a x) (q : HasDeriv g b x) (gt : g x < f x) :
    HasDeriv (fun y => lesser (f y) (g y)) b x := q.of_lt p gt (fun _ => min_of_ge) q

theorem max_of_lt (p : HasDeriv f a x) (q : HasDeriv g b x) (lt : f x < g x) :
    HasDeriv (fun y => greater (f y) (g y)) b x := p.of_lt q lt (fun _ => max_of_le) q

theorem max_of_gt (p : HasDeriv f a x) (q : HasDeriv g b x) (gt : g x < f x) :
    HasDeriv (fun y => greater (f y) (g y)) a x := q.of_lt p gt (fun _ => max_of_ge) p

/-- Forget the formula of a slope, and call it the derivative. -/
theorem named (f : K → K) (p : HasDeriv f a x) : HasDeriv f (deriv f x) x := p.deriv_eq ▸ p

end HasDeriv

/-! ## Changes of variable, which turn roots into whole powers -/

theorem eq_scaled (k : Nat) (x : K) :
    x = OfNat.ofNat (k + 1) * (x / OfNat.ofNat (k + 1)) := by
  rw [mul_comm, Lean.Grind.Semiring.ofNat_eq_natCast, div_mul_cancel _ (natCast_pos k.succ_pos)]

theorem eq_exp_scaled (k : Nat) (pos : 0 < x) :
    x = exp (OfNat.ofNat (k + 1) * (log x / OfNat.ofNat (k + 1))) := by
  rw [← eq_scaled, exp_log pos]

theorem eq_one_sub_exp_scaled (k : Nat) (h : Uncertain x) :
    x = 1 - exp (OfNat.ofNat (k + 1) * (log (1 - x) / OfNat.ofNat (k + 1))) := by
  rw [← eq_exp_scaled k h.one_sub.1]
  grind

theorem eq_sigmoid_scaled (k : Nat) (h : Uncertain x) :
    x = sigmoid (OfNat.ofNat (k + 1) * (logit x / OfNat.ofNat (k + 1))) := by
  rw [← eq_scaled, sigmoid_logit h]

end BPVerify.Derive
