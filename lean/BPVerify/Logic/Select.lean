import BPVerify.Logic.Defs

/-! # Which position hard attention selects -/

namespace BPVerify.Logic

variable {K : Type} [OrderedField K] {side : Side} {score : Nat → K} {test : Nat → Bool} {i j : Nat}

/-- On this side, `j` wins a tie with `k`. -/
def Side.Prefers : Side → Nat → Nat → Prop
  | .leftmost, j, k => j ≤ k
  | .rightmost, j, k => k ≤ j

theorem select_eq_none : select side score i = none ↔ i = 0 := by
  cases i <;> simp [select]

private theorem select_spec (h : select side score i = some j) :
    j < i ∧ ∀ k, k < i → score k ≤ score j ∧ (score j ≤ score k → side.Prefers j k) := by
  induction i generalizing j with
  | zero => simp [select] at h
  | succ i ih =>
    rw [select] at h
    cases last : select side score i with
    | none =>
      have := select_eq_none.mp last
      cases side <;> simp only [Side.Prefers] <;> grind
    | some m =>
      obtain ⟨before, best⟩ := ih last
      simp only [last, Option.some.injEq] at h
      clear ih last
      refine ⟨by grind, fun k hk => ?_⟩
      have := best k
      clear best
      by_cases same : k = i <;> cases side <;> simp only [Side.Prefers] at * <;> grind

theorem select_eq_some : select side score i = some j ↔
    j < i ∧ ∀ k, k < i → score k ≤ score j ∧ (score j ≤ score k → side.Prefers j k) := by
  refine ⟨select_spec, fun ⟨before, best⟩ => ?_⟩
  cases found : select side score i with
  | none => have := select_eq_none.mp found; omega
  | some m =>
    have one := (select_spec found).2 j before
    have other := best m (select_spec found).1
    have := one.2 other.1
    have := other.2 one.1
    cases side <;> simp only [Side.Prefers] at * <;> congr 1 <;> omega

theorem pick_eq_some : pick side test i = some j ↔
    j < i ∧ test j ∧ ∀ k, k < i → test k → side.Prefers j k := by
  simp only [pick, Option.filter_eq_some_iff, select_eq_some]
  grind

theorem pick_eq_none : pick side test i = none ↔ ∀ k, k < i → test k = false := by
  constructor
  · intro h k before
    cases found : select side (fun j => if test j then (1 : Rat) else 0) i with
    | none => have := select_eq_none.mp found; omega
    | some m =>
      have := ((select_eq_some.mp found).2 k before).1
      simp only [pick, found] at h
      grind
  · intro h
    cases found : pick side test i with
    | none => rfl
    | some m => have := pick_eq_some.mp found; grind

end BPVerify.Logic
