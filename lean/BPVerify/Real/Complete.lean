import BPVerify.Real.Field

/-! # The real numbers are Archimedean, and bounded sets of them have least upper bounds -/

namespace BPVerify

/-- `s` is the least upper bound of the numbers that satisfy `S`. -/
structure IsSupremum {K : Type} [LE K] (S : K → Prop) (s : K) : Prop where
  upper : ∀ x, S x → x ≤ s
  least : ∀ b, (∀ x, S x → x ≤ b) → s ≤ b

private theorem exists_nat_above (q : Rat) : ∃ n : Nat, q ≤ n := by
  refine ⟨q.ceil.toNat, Rat.le_trans Rat.le_ceil ?_⟩
  rw [← Rat.intCast_natCast, Rat.intCast_le_intCast]
  omega

/-- The width of the `n`th bracket around a supremum. -/
private def width (n : Nat) : Rat := 1 / (n + 1)

private theorem width_pos (n : Nat) : 0 < width n :=
  div_pos (by decide) (by have := natCast_nonneg (K := Rat) n; grind)

private theorem width_small {ε : Rat} (pos : 0 < ε) : Eventually fun n => width n ≤ ε := by
  obtain ⟨N, large⟩ := exists_nat_above (1 / ε)
  refine ⟨N, fun n le => show 1 / ((n : Rat) + 1) ≤ ε from ?_⟩
  have := natCast_le (K := Rat) le
  have := natCast_nonneg (K := Rat) N
  rw [div_le_iff (by grind), mul_comm, ← div_le_iff pos]
  generalize 1 / ε = q at *
  grind

/-- A property that fails at `low` and holds above `high` starts to hold within any step. -/
private theorem exists_crossing {P : Rat → Prop} {low high step : Rat} (fails : ¬ P low)
    (holds : ∀ q, high ≤ q → P q) (pos : 0 < step) : ∃ q, P q ∧ ¬ P (q - step) := by
  refine Classical.byContradiction fun none => ?_
  have never (k : Nat) : ¬ P (low + k * step) := by
    induction k with
    | zero => simpa using fails
    | succ k ih =>
      refine fun h => none ⟨_, h, ?_⟩
      rwa [show low + (k + 1 : Nat) * step - step = low + k * step by grind]
  obtain ⟨k, far⟩ := exists_nat_above ((high - low) / step)
  rw [div_le_iff pos] at far
  exact never k (holds _ (by clear never none; grind))

namespace Real

theorem const_le_const {p q : Rat} (h : p ≤ q) : const p ≤ const q :=
  Std.not_lt.mp fun lt =>
    let ⟨_, _, above⟩ := limit_lt_limit.mp lt
    let ⟨_, _⟩ := above.witness
    by grind

theorem exists_const_above : ∀ x : Real, ∃ q, x < const q := Real.ind fun f =>
  let ⟨B, _, bound⟩ := f.isCauchy.bounded
  ⟨B + 1, limit_lt_limit.mpr ⟨1, by decide, bound.mono (by grind)⟩⟩

theorem exists_const_below : ∀ x : Real, ∃ q, const q < x := Real.ind fun f =>
  let ⟨B, _, bound⟩ := f.isCauchy.bounded
  ⟨-B - 1, limit_lt_limit.mpr ⟨1, by decide, bound.mono (by grind)⟩⟩

theorem exists_natCast_above (x : Real) : ∃ n : Nat, x < n :=
  let ⟨q, lt⟩ := exists_const_above x
  let ⟨n, le⟩ := exists_nat_above q
  ⟨n, Std.lt_of_lt_of_le lt (const_le_const le)⟩

/-- Between two limits lies a rational that the late terms of both clear by a margin. -/
private theorem exists_between {f g : Cauchy} (h : limit f < limit g) : ∃ q δ : Rat, 0 < δ ∧
    Eventually (fun n => f.term n + δ ≤ q) ∧ Eventually fun n => q + δ ≤ g.term n := by
  obtain ⟨δ, pos, gap⟩ := limit_lt_limit.mp h
  obtain ⟨c, close⟩ := f.isCauchy (δ / 4) (by grind)
  exact ⟨c + δ / 2, δ / 4, by grind, close.mono (by grind), (close.and gap).mono (by grind)⟩

theorem exists_supremum {S : Real → Prop} (nonempty : ∃ x, S x)
    (bounded : ∃ b, ∀ x, S x → x ≤ b) : ∃ s, IsSupremum S s := by
  let Upper (q : Rat) := ∀ x, S x → x ≤ const q
  have mono {p q : Rat} (h : Upper p) (le : p ≤ q) : Upper q :=
    fun x hx => Std.le_trans (h x hx) (const_le_const le)
  have bracket (n : Nat) : ∃ q, Upper q ∧ ¬ Upper (q - width n) := by
    obtain ⟨x, hx⟩ := nonempty
    obtain ⟨b, hb⟩ := bounded
    obtain ⟨low, below⟩ := exists_const_below x
    obtain ⟨high, above⟩ := exists_const_above b
    exact exists_crossing (low := low) (high := high) (fun h => Std.not_le.mpr below (h x hx))
      (fun _ => mono fun y hy => Std.le_trans (hb y hy) (Std.le_of_lt above)) (width_pos n)
  obtain ⟨top, htop⟩ := Classical.axiomOfChoice bracket
  have near (m n : Nat) : top m - width m < top n :=
    Std.not_le.mp fun le => (htop m).2 (mono (htop n).1 le)
  have cauchy : IsCauchy top := fun ε pos =>
    let ⟨m, _⟩ := (width_small pos).witness
    ⟨top m, (width_small pos).mono fun n _ => by
      have := near m n
      have := near n m
      clear near htop bracket mono
      grind⟩
  refine ⟨limit ⟨top, cauchy⟩, Real.ind fun g hg => Std.not_lt.mp fun lt => ?_,
    Real.ind fun g upper => Std.not_lt.mp fun lt => ?_⟩
  · obtain ⟨q, δ, pos, left, right⟩ := exists_between lt
    obtain ⟨n, (le : top n + δ ≤ q)⟩ := left.witness
    refine Std.not_lt.mpr ((htop n).1 _ hg) (limit_lt_limit.mpr ⟨δ, pos, right.mono ?_⟩)
    clear near htop bracket mono
    grind
  · obtain ⟨q, δ, pos, left, right⟩ := exists_between lt
    obtain ⟨n, (le : q + δ ≤ top n), small⟩ := (right.and (width_small pos)).witness
    refine (htop n).2 fun x hx => Std.le_trans (upper x hx)
      (Std.le_of_lt (limit_lt_limit.mpr ⟨δ, pos, left.mono ?_⟩))
    clear near htop bracket mono
    grind

end Real
end BPVerify
