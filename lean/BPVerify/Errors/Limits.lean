import BPVerify.Algebra.Sum
import BPVerify.Errors.Defs

/-! # Least values, upper bounds and limits -/

namespace BPVerify

variable {K ι : Type} [OrderedField K] {x y q : K}

/-- Values that differ by at most `e` lie in one interval of that length. -/
theorem exists_interval {l : List ι} {z : ι → K} {e : K}
    (spread : ∀ i ∈ l, ∀ j ∈ l, z i - z j ≤ e) :
    ∃ low, ∀ i ∈ l, low ≤ z i ∧ z i ≤ low + e := by
  induction l with
  | nil => exact ⟨0, nofun⟩
  | cons k l ih =>
    obtain ⟨low, inside⟩ := ih fun i hi j hj => spread i (.tail _ hi) j (.tail _ hj)
    clear ih
    have self := spread k (.head _) k (.head _)
    have above (i) (hi : i ∈ l) := spread i (.tail _ hi) k (.head _)
    have below (i) (hi : i ∈ l) := spread k (.head _) i (.tail _ hi)
    clear spread
    refine ⟨if z k < low then z k else if low + e < z k then z k - e else low, ?_⟩
    grind

/-- Bounds that may grow, one for each item of a list, have a common one. -/
theorem exists_common_bound {l : List ι} {P : ι → K → Prop}
    (mono : ∀ i x y, x ≤ y → P i x → P i y) (each : ∀ i ∈ l, ∃ x, P i x) :
    ∃ x, 0 ≤ x ∧ ∀ i ∈ l, P i x := by
  induction l with
  | nil => exact ⟨0, Std.le_refl _, nofun⟩
  | cons k l ih =>
    obtain ⟨x, nonneg, rest⟩ := ih fun i hi => each i (.tail _ hi)
    obtain ⟨y, first⟩ := each k (.head _)
    rcases Std.le_total (a := x) (b := y) with le | le
    · exact ⟨y, Std.le_trans nonneg le,
        List.forall_mem_cons.mpr ⟨first, fun i hi => mono i x y le (rest i hi)⟩⟩
    · exact ⟨x, nonneg, List.forall_mem_cons.mpr ⟨mono k y x le first, rest⟩⟩

theorem le_of_forall_le_add (h : ∀ δ, 0 < δ → x ≤ y + δ) : x ≤ y := by
  have := h ((x - y) / 2)
  grind

theorem pow_succ (q : K) (t : Nat) : q ^ (t + 1) = q * q ^ t := by grind

theorem pow_le_pow_of_le_one (nonneg : 0 ≤ q) (small : q ≤ 1) {m n : Nat} (le : m ≤ n) :
    q ^ n ≤ q ^ m := by
  induction le with
  | refl => exact Std.le_refl _
  | @step n _ ih =>
    calc q ^ (n + 1) = q * q ^ n := pow_succ q n
      _ ≤ 1 * q ^ n := mul_le_mul_of_nonneg_right small (pow_nonneg nonneg n)
      _ ≤ q ^ m := by rwa [one_mul]

variable [Complete K]

theorem exists_nat_gt (x : K) : ∃ n : Nat, x < n := by
  refine Classical.byContradiction fun none => ?_
  obtain ⟨s, upper, least⟩ := Complete.exists_supremum (fun y : K => ∃ n : Nat, y = n) ⟨_, 0, rfl⟩
    ⟨x, fun _ ⟨n, eq⟩ => eq ▸ Std.not_lt.mp fun lt => none ⟨n, lt⟩⟩
  have : s ≤ s - 1 := least _ fun _ ⟨n, eq⟩ => by
    have := upper _ ⟨n + 1, (natCast_succ n).symm⟩
    clear upper least none
    grind
  clear upper least none
  grind

/-- The powers of a rate below one take any number below any positive one. -/
theorem exists_pow_mul_le (small : q < 1) (R : K) {δ : K} (pos : 0 < δ) :
    ∃ t : Nat, q ^ t * R ≤ δ := by
  refine Classical.byContradiction fun none => ?_
  have large (t : Nat) : δ ≤ q ^ t * R := Std.le_of_lt (Std.not_le.mp fun le => none ⟨t, le⟩)
  clear none
  have falls (t : Nat) : q ^ t * R ≤ R - t * ((1 - q) * δ) := by
    induction t with
    | zero => simp; grind
    | succ t ih =>
      have := mul_le_mul_of_nonneg_left (large t) (show 0 ≤ 1 - q by grind)
      rw [pow_succ, natCast_succ]
      clear large
      grind
  obtain ⟨t, late⟩ := exists_nat_gt (R / ((1 - q) * δ))
  rw [div_lt_iff (mul_pos (by grind) pos)] at late
  have := falls t
  have := large t
  clear falls large
  grind

/-- A sequence whose steps are paid for by a falling budget has a limit within that budget. -/
theorem exists_limit {x budget : Nat → K} (nonneg : ∀ t, 0 ≤ budget t)
    (step : ∀ t, |x (t + 1) - x t| ≤ budget t - budget (t + 1)) :
    ∃ limit, ∀ t, |x t - limit| ≤ budget t := by
  have travel {m n : Nat} (le : m ≤ n) : |x n - x m| ≤ budget m - budget n := by
    induction le with
    | refl => clear step nonneg; grind
    | @step n _ ih => have := step n; clear step nonneg; grind
  have ordered (m n : Nat) : x m - budget m ≤ x n + budget n := by
    have := nonneg m
    have := nonneg n
    have either := (Nat.le_total m n).imp travel travel
    clear travel step nonneg
    grind
  obtain ⟨limit, upper, least⟩ := Complete.exists_supremum (fun y => ∃ t, y = x t - budget t)
    ⟨_, 0, rfl⟩ ⟨_, fun _ ⟨t, eq⟩ => eq ▸ ordered t 0⟩
  refine ⟨limit, fun t => ?_⟩
  have below := upper _ ⟨t, rfl⟩
  have above := least _ fun _ ⟨m, eq⟩ => eq ▸ ordered m t
  clear upper least ordered travel step nonneg
  grind

end BPVerify
