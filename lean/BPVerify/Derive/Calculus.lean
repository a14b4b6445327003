import BPVerify.Algebra.ExpLog
import BPVerify.Derive.Defs

/-! # Limits, and one rule of differentiation for each operation -/

namespace BPVerify.Derive

variable {K : Type} [ExpField K] {f g lo hi : K → K} {a b c x : K} {P Q : K → Prop}

theorem Near.of_forall (h : ∀ y, y ≠ x → P y) : Near x P := ⟨1, by grind, fun y ne _ => h y ne⟩

theorem Near.mono (h : Near x P) (imp : ∀ y, y ≠ x → P y → Q y) : Near x Q :=
  h.imp fun _ h => ⟨h.1, fun y ne close => imp y ne (h.2 y ne close)⟩

theorem Near.and (p : Near x P) (q : Near x Q) : Near x fun y => P y ∧ Q y := by
  obtain ⟨δ, δ_pos, p⟩ := p
  obtain ⟨η, η_pos, q⟩ := q
  rcases Std.le_total (a := δ) (b := η) with le | le
  · exact ⟨δ, δ_pos, fun y ne close => ⟨p y ne close, q y ne (Std.lt_of_lt_of_le close le)⟩⟩
  · exact ⟨η, η_pos, fun y ne close => ⟨p y ne (Std.lt_of_lt_of_le close le), q y ne close⟩⟩

theorem Near.exists (h : Near x P) : ∃ y, P y := by
  obtain ⟨δ, pos, h⟩ := h
  exact ⟨x + δ / 2, h _ (by clear h; grind) (by clear h; grind)⟩

namespace Tends

theorem unique (p : Tends f a x) (q : Tends f b x) : a = b := by
  refine Classical.byContradiction fun ne => ?_
  have pos : 0 < |a - b| / 2 := by grind
  obtain ⟨y, _, _⟩ := ((p _ pos).and (q _ pos)).exists
  grind

theorem congr (h : Tends f a x) (same : Near x fun y => f y = g y) (eq : a = b) : Tends g b x :=
  fun ε pos => ((h ε pos).and same).mono fun _ _ h => eq ▸ h.2 ▸ h.1

theorem const (c : K) : Tends (fun _ => c) c x := fun _ _ => .of_forall fun _ _ => by grind

theorem id : Tends (fun y => y) x x := fun ε pos => ⟨ε, pos, fun _ _ close => close⟩

theorem add (p : Tends f a x) (q : Tends g b x) : Tends (fun y => f y + g y) (a + b) x :=
  fun ε _ => ((p (ε / 2) (by grind)).and (q (ε / 2) (by grind))).mono fun _ _ _ => by grind

theorem sub (p : Tends f a x) (q : Tends g b x) : Tends (fun y => f y - g y) (a - b) x :=
  fun ε _ => ((p (ε / 2) (by grind)).and (q (ε / 2) (by grind))).mono fun _ _ _ => by grind

theorem zero_mul (p : Tends f 0 x) (pos : 0 < c) (bounded : Near x fun y => |g y| ≤ c) :
    Tends (fun y => f y * g y) 0 x := fun ε ε_pos =>
  ((p _ (div_pos ε_pos pos)).and bounded).mono fun y _ ⟨small, le⟩ => by
    rw [sub_zero] at small ⊢
    rw [abs_mul]
    exact Std.lt_of_le_of_lt (mul_le_mul_of_nonneg_left le (abs_nonneg _))
      ((lt_div_iff pos).mp small)

theorem sub_limit (p : Tends f a x) : Tends (fun y => f y - a) 0 x := by
  simpa only [Tends, sub_zero] using p

theorem mul (p : Tends f a x) (q : Tends g b x) : Tends (fun y => f y * g y) (a * b) x := by
  have left := p.sub_limit.zero_mul (g := g) (c := |b| + 1) (by grind)
    ((q 1 (by grind)).mono fun _ _ _ => by grind)
  have right := q.sub_limit.zero_mul (g := fun _ => a) (c := |a| + 1) (by grind)
    (.of_forall fun _ _ => by grind)
  exact ((left.add right).add (const (a * b))).congr (.of_forall fun _ _ => by grobner) (by grobner)

theorem ne_zero (p : Tends f a x) (ne : a ≠ 0) : Near x fun y => f y ≠ 0 :=
  (p |a| (by grind)).mono fun _ _ _ => by grind

theorem pos (p : Tends f a x) (pos : 0 < a) : Near x fun y => 0 < f y :=
  (p a pos).mono fun _ _ _ => by grind

theorem inv (p : Tends f a x) (ne : a ≠ 0) : Tends (fun y => 1 / f y) (1 / a) x := by
  have half : 0 < |a| / 2 := by grind
  have bounded : Near x fun y => |1 / f y| ≤ 1 / (|a| / 2) := (p _ half).mono fun y _ close => by
    have large : |a| / 2 ≤ |f y| := by grind
    have nonzero : f y ≠ 0 := by grind
    have := mul_le_mul_of_nonneg_left large (abs_nonneg (1 / f y))
    rwa [← abs_mul, Lean.Grind.Field.div_mul_cancel nonzero, abs_of_nonneg (a := 1) (by grind),
      ← le_div_iff half] at this
  have := (const (1 / a)).sub
    ((p.sub_limit.zero_mul (div_pos (by grind) half) bounded).mul (const (1 / a)))
  exact this.congr ((p.ne_zero ne).mono fun _ _ _ => by clear half; grind) (by grobner)

end Tends

namespace HasDeriv

theorem differentiable (h : HasDeriv f a x) : Differentiable f x := ⟨a, h⟩

/-- Derivatives are unique, so `deriv` gives the one that the rules find. -/
theorem deriv_eq (h : HasDeriv f a x) : deriv f x = a := by
  rw [deriv, dif_pos h.differentiable]
  exact Tends.unique h.differentiable.choose_spec h

private theorem cancel {y : K} (ne : y ≠ x) (a : K) : a / (y - x) * (y - x) = a :=
  Lean.Grind.Field.div_mul_cancel (by grind)

theorem tends (h : HasDeriv f a x) : Tends f (f x) x :=
  ((Tends.mul h Tends.id.sub_limit).add (.const (f x))).congr
    (.of_forall fun _ ne => by rw [cancel ne]; grobner) (by grobner)

theorem const (c x : K) : HasDeriv (fun _ => c) 0 x :=
  (Tends.const 0).congr (.of_forall fun _ _ => by grind) rfl

theorem id (x : K) : HasDeriv (fun y => y) 1 x :=
  (Tends.const 1).congr (.of_forall fun _ ne => by have := cancel ne 1; grind) rfl

theorem add (p : HasDeriv f a x) (q : HasDeriv g b x) : HasDeriv (fun y => f y + g y) (a + b) x :=
  (Tends.add p q).congr (.of_forall fun _ _ => by grind) rfl

theorem sub (p : HasDeriv f a x) (q : HasDeriv g b x) : HasDeriv (fun y => f y - g y) (a - b) x :=
  (Tends.sub p q).congr (.of_forall fun _ _ => by grind) rfl

theorem neg (p : HasDeriv f a x) : HasDeriv (fun y => -f y) (-a) x :=
  ((Tends.const 0).sub p).congr (.of_forall fun _ _ => by grind) (by grobner)

theorem mul (p : HasDeriv f a x) (q : HasDeriv g b x) :
    HasDeriv (fun y => f y * g y) (a * g x + f x * b) x :=
  ((Tends.mul p q.tends).add ((Tends.const (f x)).mul q)).congr (.of_forall fun _ _ => by grind) rfl

theorem div (p : HasDeriv f a x) (q : HasDeriv g b x) (ne : g x ≠ 0) :
    HasDeriv (fun y => f y / g y) ((a - f x / g x * b) / g x) x :=
  ((Tends.sub p ((Tends.const (f x / g x)).mul q)).mul (q.tends.inv ne)).congr
    ((q.tends.ne_zero ne).mono fun y _ ne' => by
      have := Lean.Grind.Field.mul_inv_cancel ne
      have := Lean.Grind.Field.mul_inv_cancel ne'
      simp only [Lean.Grind.Field.div_eq_mul_inv]
      generalize (y - x)⁻¹ = r, (g y)⁻¹ = s, (g x)⁻¹ = t at *
      grobner)
    (by simp only [Lean.Grind.Field.div_eq_mul_inv, one_mul])

theorem pow_zero (_ : HasDeriv f a x) : HasDeriv (fun y => f y ^ 0) 0 x := by
  simpa only [Lean.Grind.Semiring.pow_zero] using const 1 x

theorem pow (p : HasDeriv f a x) (n : Nat) :
    HasDeriv (fun y => f y ^ (n + 1)) (OfNat.ofNat (n + 1) * f x ^ n * a) x := by
  induction n with
  | zero => exact Tends.congr p (.of_forall fun _ _ => by grind) (by grind)
  | succ n ih =>
    refine Tends.congr (ih.mul p)
      (.of_forall fun _ _ => by simp only [Lean.Grind.Semiring.pow_succ]) ?_
    simp only [Lean.Grind.Semiring.pow_succ, Lean.Grind.Semiring.ofNat_succ (n + 1)]
    generalize (OfNat.ofNat (n + 1) : K) = k, f x ^ n = z
    grobner

/-- The chain rule, where the outer function's slope is squeezed between `lo` and `hi`. -/
theorem of_bounds (p : HasDeriv f a x) (low : Tends lo c x) (high : Tends hi c x)
    (bounds : Near x fun y => lo y * (f y - f x) ≤ g y - g x ∧ g y - g x ≤ hi y * (f y - f x)) :
    HasDeriv g (c * a) x := fun ε pos =>
  (((low.mul p ε pos).and (high.mul p ε pos)).and bounds).mono fun y _ ⟨⟨l, h⟩, above, below⟩ => by
    simp only [Lean.Grind.Field.div_eq_mul_inv, ← mul_assoc] at l h ⊢
    generalize (y - x)⁻¹ = r, lo y * (f y - f x) = u, hi y * (f y - f x) = v, g y - g x = w,
      c * a = z at l h above below ⊢
    rcases Std.le_total (a := 0) (b := r) with sign | sign
    · have := mul_le_mul_of_nonneg_right above sign
      have := mul_le_mul_of_nonneg_right below sign
      grind
    · have := Lean.Grind.OrderedRing.mul_le_mul_of_nonpos_right above sign
      have := Lean.Grind.OrderedRing.mul_le_mul_of_nonpos_right below sign
      grind

protected theorem exp (p : HasDeriv f a x) : HasDeriv (fun y => exp (f y)) (exp (f x) * a) x := by
  have gap := (Tends.const (1 : K)).sub p.tends.sub_limit
  rw [sub_zero] at gap
  have high := ((Tends.const (exp (f x))).mul (gap.inv (by grind))).congr
    (.of_forall fun _ _ => rfl) (b := exp (f x)) (by grind)
  refine p.of_bounds (.const _) high ((gap.pos (by grind)).mono fun y _ pos => ?_)
  have split : exp (f y) = exp (f x) * exp (f y - f x) := by rw [← exp_add]; congr 1; grobner
  have above := mul_le_mul_of_nonneg_left (one_add_le_exp (f y - f x)) (exp_nonneg (f x))
  have below := mul_le_mul_of_nonneg_left
    ((le_div_iff pos).mpr (exp_mul_one_sub_le (f y - f x))) (exp_nonneg (f x))
  have := congrArg (exp (f x) * ·) (div_mul_cancel 1 pos)
  rw [split]
  generalize 1 / (1 - (f y - f x)) = r at below this ⊢
  clear split pos
  grind

protected theorem log (p : HasDeriv f a x) (pos : 0 < f x) :
    HasDeriv (fun y => log (f y)) (1 / f x * a) x := by
  refine p.of_bounds (p.tends.inv (by grind)) (.const _) ((p.tends.pos pos).mono fun y _ pos' => ?_)
  have below := log_le_sub_one (div_pos pos' pos)
  have above := log_le_sub_one (div_pos pos pos')
  rw [log_div ‹_› ‹_›] at above below
  rw [show 1 / f y * (f y - f x) = 1 - f x / f y by clear above below; grind,
    show 1 / f x * (f y - f x) = f y / f x - 1 by clear above below; grind]
  generalize f x / f y = r, f y / f x = s at above below ⊢
  grind

/-- Functions that agree on the whole line have the same derivative. -/
theorem of_real (same : ∀ y, g y = f y) (p : HasDeriv f a x) : HasDeriv g a x :=
  funext same ▸ p

/-- So do functions that agree between 0 and 1, at a point in between. -/
theorem of_uncertain (inside : Uncertain x) (same : ∀ y, Uncertain y → g y = f y)
    (p : HasDeriv f a x) : HasDeriv g a x := by
  have near := (Tends.id.pos inside.1).and
    (((Tends.const 1).sub .id).pos (x := x) (by have := inside.2; grind))
  refine Tends.congr p (near.mono fun y _ h => ?_) rfl
  rw [same x inside, same y ⟨h.1, by clear same; grind⟩]

end HasDeriv
end BPVerify.Derive
