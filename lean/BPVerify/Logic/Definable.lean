import BPVerify.Logic.Select

/-! # What a transformer computes, a formula defines -/

namespace BPVerify.Logic

instance {β : Type} [Listed β] : Listed (Option β) where
  all := none :: Listed.all.map some
  mem_all a := by cases a <;> simp [Listed.mem_all]

instance {σ τ : Type} [Listed σ] [Listed τ] : Listed (σ × τ) where
  all := Listed.all.flatMap fun a => Listed.all.map (a, ·)
  mem_all a := by cases a; simp [Listed.mem_all]

instance : Listed Bool := ⟨[false, true], by simp⟩

instance : Listed Unit := ⟨[()], by simp⟩

variable {α U V : Type} [DecidableEq α] {side : Side} {P Q : (Nat → α) → Nat → Prop}

/-- A formula of this side's logic says `P`. -/
def Definable (side : Side) (P : (Nat → α) → Nat → Prop) : Prop :=
  ∃ φ : Formula α, φ.Fits side ∧ ∀ w i, φ.holds w i ↔ P w i

namespace Definable

theorem congr (h : Definable side P) (same : ∀ w i, P w i ↔ Q w i) : Definable side Q :=
  h.imp fun _ ⟨fits, says⟩ => ⟨fits, fun w i => (says w i).trans (same w i)⟩

theorem const (p : Prop) : Definable side fun (_ : Nat → α) _ => p := by
  by_cases h : p
  · exact ⟨.true, fun _ => trivial, by simp [Formula.holds, h]⟩
  · exact ⟨.not .true, fun _ => trivial, by simp [Formula.holds, h]⟩

theorem not (h : Definable side P) : Definable side fun w i => ¬ P w i :=
  let ⟨φ, fits, says⟩ := h
  ⟨.not φ, fits, by simp [Formula.holds, ← says]⟩

theorem and (h : Definable side P) (g : Definable side Q) :
    Definable side fun w i => P w i ∧ Q w i :=
  let ⟨φ, fits, says⟩ := h
  let ⟨ψ, fits', says'⟩ := g
  ⟨.and φ ψ, fun s => ⟨fits s, fits' s⟩, by simp [Formula.holds, says, says']⟩

theorem or (h : Definable side P) (g : Definable side Q) :
    Definable side fun w i => P w i ∨ Q w i :=
  (h.not.and g.not).not.congr (by grind)

theorem once (h : Definable side P) : Definable side fun w i => ∃ j, j < i ∧ P w j :=
  let ⟨φ, fits, says⟩ := h
  ⟨.once φ, fits, by simp [Formula.holds, says]⟩

theorem since (h : Definable .rightmost P) (g : Definable .rightmost Q) :
    Definable .rightmost fun w i => ∃ j, j < i ∧ Q w j ∧ ∀ k, k < i → j < k → P w k :=
  let ⟨φ, _, says⟩ := h
  let ⟨ψ, _, says'⟩ := g
  ⟨.since φ ψ, nofun, by simp [Formula.holds, says, says']⟩

theorem any {P : V → (Nat → α) → Nat → Prop} (values : List V)
    (h : ∀ v, v ∈ values → Definable side (P v)) :
    Definable side fun w i => ∃ v, v ∈ values ∧ P v w i := by
  induction values with
  | nil => exact (const False).congr (by simp)
  | cons v rest ih => exact ((h v (by simp)).or (ih fun u _ => h u (by simp [*]))).congr (by simp)

end Definable

/-- `f` takes finitely many values, and a formula says where it takes each. -/
def Tracked (side : Side) (f : (Nat → α) → Nat → V) : Prop :=
  ∃ values : List V, (∀ w i, f w i ∈ values) ∧ ∀ v, Definable side fun w i => f w i = v

namespace Tracked

variable {f : (Nat → α) → Nat → U}

theorem letter [Listed α] : Tracked side fun (w : Nat → α) i => w i :=
  ⟨Listed.all, fun _ _ => Listed.mem_all _,
    fun a => ⟨.letter a, fun _ => trivial, by simp [Formula.holds]⟩⟩

/-- A case split on the value of `f`. -/
theorem split (h : Tracked side f) {P : U → (Nat → α) → Nat → Prop}
    (each : ∀ u, Definable side (P u)) : Definable side fun w i => P (f w i) w i :=
  let ⟨values, within, says⟩ := h
  (Definable.any values fun u _ => (says u).and (each u)).congr fun w i =>
    ⟨fun ⟨_, _, same, p⟩ => same ▸ p, fun p => ⟨_, within w i, rfl, p⟩⟩

theorem test (h : Tracked side f) (p : U → Prop) : Definable side fun w i => p (f w i) :=
  h.split fun u => .const (p u)

theorem bind (h : Tracked side f) {g : U → (Nat → α) → Nat → V} (each : ∀ u, Tracked side (g u)) :
    Tracked side fun w i => g (f w i) w i :=
  let ⟨values, within, _⟩ := h
  ⟨values.flatMap fun u => (each u).choose,
    fun w i => List.mem_flatMap.mpr ⟨_, within w i, (each _).choose_spec.1 w i⟩,
    fun v => h.split fun u => (each u).test (· = v)⟩

theorem map (h : Tracked side f) (g : U → V) : Tracked side fun w i => g (f w i) :=
  h.bind (g := fun u _ _ => g u) fun u => ⟨[g u], by simp, fun _ => .const _⟩

/-- Attention takes `u` when nothing earlier scores more, and the first (or the last) position
that scores as much holds `u`. -/
private theorem selects (h : Tracked side f) (score : U → Rat) (u : U) :
    Definable side fun w i => ∃ j, select side (fun j => score (f w j)) i = some j ∧ f w j = u := by
  have top := (h.test (score u < score ·)).once.not
  simp only [select_eq_some]
  cases side <;> simp only [Side.Prefers]
  · refine (top.and ((h.test (· = u)).and (h.test (score u ≤ score ·)).once.not).once).congr
      fun w i => ⟨?_, ?_⟩
    · rintro ⟨top, j, before, rfl, first⟩
      exact ⟨j, ⟨before, by clear h; grind⟩, rfl⟩
    · rintro ⟨j, ⟨before, best⟩, rfl⟩
      exact ⟨by grind, j, before, rfl, fun ⟨k, _, _⟩ => by have := best k; grind⟩
  · refine (top.and ((h.test (score · < score u)).since (h.test (· = u)))).congr
      fun w i => ⟨?_, ?_⟩
    · rintro ⟨top, j, before, rfl, last⟩
      exact ⟨j, ⟨before, by clear h; grind⟩, rfl⟩
    · rintro ⟨j, ⟨before, best⟩, rfl⟩
      exact ⟨by grind, j, before, rfl, by grind⟩

theorem attend (h : Tracked side f) (score : U → Rat) :
    Tracked side fun w i => (select side (fun j => score (f w j)) i).map (f w) := by
  have ⟨values, within, _⟩ := h
  refine ⟨none :: values.map some, fun w i => ?_, fun v => ?_⟩
  · dsimp only
    cases select side (fun j => score (f w j)) i <;> simp [within]
  · cases v with
    | some u => exact (h.selects score u).congr (by simp)
    | none =>
      refine (Definable.const True).once.not.congr fun w i => ?_
      simp only [Option.map_eq_none_iff, select_eq_none]
      exact ⟨fun none => Nat.eq_zero_of_not_pos fun pos => none ⟨0, pos, trivial⟩, by grind⟩

end Tracked

theorem Transformer.tracked [Listed α] (side : Side) (T : Transformer α V) :
    Tracked side (T.run side) := by
  induction T with
  | embed embedding => exact Tracked.letter.map embedding
  | layer below score update ih => exact ih.bind fun q => (ih.attend (score q)).map (update q)

end BPVerify.Logic
