import BPVerify.Algebra.Order

/-! # Cauchy sequences of rationals -/

namespace BPVerify

/-- `p n` holds for all large `n`. -/
def Eventually (p : Nat → Prop) : Prop := ∃ N, ∀ n, N ≤ n → p n

namespace Eventually

variable {p q r : Nat → Prop}

theorem of_forall (h : ∀ n, p n) : Eventually p := ⟨0, fun n _ => h n⟩

theorem mono (hp : Eventually p) (h : ∀ n, p n → q n) : Eventually q :=
  hp.imp fun _ hN n le => h n (hN n le)

theorem and (hp : Eventually p) (hq : Eventually q) : Eventually fun n => p n ∧ q n :=
  let ⟨M, hM⟩ := hp
  let ⟨N, hN⟩ := hq
  ⟨M + N, fun n _ => ⟨hM n (by omega), hN n (by omega)⟩⟩

theorem witness (hp : Eventually p) : ∃ n, p n := hp.imp fun N hN => hN N (Nat.le_refl N)

end Eventually

/-- The sequence tends to zero. -/
def Vanishes (f : Nat → Rat) : Prop := ∀ ε : Rat, 0 < ε → Eventually fun n => |f n| ≤ ε

/-- For each `ε`, the sequence ends up within `ε` of some rational. This is Cauchy's condition. -/
def IsCauchy (f : Nat → Rat) : Prop := ∀ ε : Rat, 0 < ε → ∃ c, Eventually fun n => |f n - c| ≤ ε

variable {f g : Nat → Rat}

theorem Vanishes.of_le_add {h : Nat → Rat} (hf : Vanishes f) (hg : Vanishes g)
    (le : ∀ n, |h n| ≤ |f n| + |g n|) : Vanishes h := fun ε pos =>
  ((hf (ε / 2) (by grind)).and (hg (ε / 2) (by grind))).mono fun n _ => by have := le n; grind

namespace IsCauchy

theorem const (q : Rat) : IsCauchy fun _ => q := fun _ _ => ⟨q, .of_forall (by grind)⟩

theorem add (hf : IsCauchy f) (hg : IsCauchy g) : IsCauchy fun n => f n + g n := fun ε pos =>
  let ⟨a, ha⟩ := hf (ε / 2) (by grind)
  let ⟨b, hb⟩ := hg (ε / 2) (by grind)
  ⟨a + b, (ha.and hb).mono (by grind)⟩

theorem neg (hf : IsCauchy f) : IsCauchy fun n => -f n := fun ε pos =>
  let ⟨a, ha⟩ := hf ε pos
  ⟨-a, ha.mono (by grind)⟩

theorem bounded (hf : IsCauchy f) : ∃ B : Rat, 0 < B ∧ Eventually fun n => |f n| ≤ B :=
  let ⟨a, ha⟩ := hf 1 (by decide)
  ⟨|a| + 1, by grind, ha.mono (by grind)⟩

/-- The approximating rational can be any late term. -/
theorem late (hf : IsCauchy f) {ε : Rat} (pos : 0 < ε) :
    Eventually fun m => Eventually fun n => |f n - f m| ≤ ε :=
  let ⟨_, ha⟩ := hf (ε / 2) (by grind)
  ha.mono fun _ _ => ha.mono (by grind)

theorem mul (hf : IsCauchy f) (hg : IsCauchy g) : IsCauchy fun n => f n * g n := by
  intro ε pos
  obtain ⟨A, posA, hA⟩ := hf.bounded
  obtain ⟨b, hb⟩ := hg (ε / 2 / A) (div_pos (by grind) posA)
  have posB : 0 < |b| + 1 := by grind
  obtain ⟨a, ha⟩ := hf (ε / 2 / (|b| + 1)) (div_pos (by grind) posB)
  refine ⟨a * b, (hA.and (ha.and hb)).mono fun n ⟨size, closeF, closeG⟩ => ?_⟩
  have first := abs_mul_le closeG size
  have second := abs_mul_le closeF (show |b| ≤ |b| + 1 by grind)
  rw [div_mul_cancel _ posA] at first
  rw [div_mul_cancel _ posB] at second
  clear size closeF closeG hA ha hb
  grind

theorem vanishes_mul (hg : IsCauchy g) (hf : Vanishes f) : Vanishes fun n => f n * g n := by
  intro ε pos
  obtain ⟨B, posB, hB⟩ := hg.bounded
  refine ((hf _ (div_pos pos posB)).and hB).mono fun n ⟨small, size⟩ => ?_
  exact div_mul_cancel ε posB ▸ abs_mul_le small size

/-- A Cauchy sequence that does not vanish stays away from zero, on one side. -/
theorem apart (hf : IsCauchy f) (h : ¬ Vanishes f) :
    ∃ δ : Rat, 0 < δ ∧ (Eventually (fun n => δ ≤ f n) ∨ Eventually fun n => δ ≤ -f n) := by
  refine Classical.byContradiction fun none => h fun ε pos => ?_
  obtain ⟨c, hc⟩ := hf (ε / 3) (by grind)
  by_cases above : 2 * ε / 3 ≤ c
  · exact (none ⟨ε / 3, by grind, .inl (hc.mono (by clear none; grind))⟩).elim
  by_cases below : 2 * ε / 3 ≤ -c
  · exact (none ⟨ε / 3, by grind, .inr (hc.mono (by clear none; grind))⟩).elim
  exact hc.mono (by clear none; grind)

theorem inv (hf : IsCauchy f) {δ : Rat} (posδ : 0 < δ) (away : Eventually fun n => δ ≤ |f n|) :
    IsCauchy fun n => (f n)⁻¹ := by
  intro ε pos
  have square := mul_pos posδ posδ
  obtain ⟨m, awayM, close⟩ := (away.and (hf.late (mul_pos pos square))).witness
  refine ⟨(f m)⁻¹, (away.and close).mono fun n ⟨awayN, near⟩ => ?_⟩
  have cleared : ((f n)⁻¹ - (f m)⁻¹) * (f n * f m) = f m - f n := by
    have first := Rat.mul_inv_cancel (f n) (by grind)
    have second := Rat.mul_inv_cancel (f m) (by grind)
    grobner
  rw [abs_sub_comm, ← cleared, abs_mul, abs_mul] at near
  refine le_of_mul_le_mul_right (Std.le_trans ?_ near) square
  exact mul_le_mul_of_nonneg_left
    (mul_le_mul awayN awayM (Std.le_of_lt posδ) (Std.le_of_lt posδ)) (abs_nonneg _)

end IsCauchy

/-- A Cauchy sequence of rationals. -/
structure Cauchy where
  term : Nat → Rat
  isCauchy : IsCauchy term

/-- Two sequences stand for the same number when their difference vanishes. -/
instance Cauchy.setoid : Setoid Cauchy where
  r f g := Vanishes fun n => f.term n - g.term n
  iseqv.refl _ _ _ := .of_forall (by grind)
  iseqv.symm h := h.of_le_add h (by grind)
  iseqv.trans h h' := h.of_le_add h' (by grind)

end BPVerify
