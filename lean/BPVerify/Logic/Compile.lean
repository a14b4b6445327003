import BPVerify.Logic.Select

/-! # From formulas to programs, and from programs to transformers -/

namespace BPVerify.Logic

variable {α U V : Type} {side : Side}

theorem Formula.uses_compile {φ : Formula α} (fits : φ.Fits side) : (φ.compile side).Uses side := by
  induction φ <;> cases side <;> simp_all [Fits, OnceOnly, compile, Program.Uses]

theorem Formula.eval_compile [DecidableEq α] (side : Side) (φ : Formula α) (w : Nat → α) :
    ∀ i j, (φ.compile side).eval w i j = φ.holds w i := by
  induction φ with
  | true | letter | not | and => simp [compile, Program.eval, holds, *]
  | once φ ih =>
    intro i _
    simp only [compile, Program.eval, holds, ih]
    cases found : pick side (fun j => φ.holds w j) i with
    | none => simpa using pick_eq_none.mp found
    | some j => simpa using ⟨j, (pick_eq_some.mp found).1, (pick_eq_some.mp found).2.1⟩
  | since φ ψ ihφ ihψ =>
    intro i _
    simp only [compile, Program.eval, holds, ihφ, ihψ]
    clear ihφ ihψ
    cases found : pick .rightmost (fun j => !φ.holds w j || ψ.holds w j) i with
    | none => have := pick_eq_none.mp found; clear found; simp; grind
    | some j =>
      obtain ⟨before, stops, last⟩ := pick_eq_some.mp found
      simp only [Side.Prefers] at last
      rw [Bool.eq_iff_iff, decide_eq_true_eq]
      refine ⟨fun h => ⟨j, before, h, fun k hk _ => by have := last k hk; grind⟩, ?_⟩
      rintro ⟨m, hm, holds, after⟩
      have := last m hm
      have := after j before
      grind

/-- Some transformer computes `f`. -/
def Computed (side : Side) (f : (Nat → α) → Nat → V) : Prop :=
  ∃ T : Transformer α V, T.run side = f

namespace Computed

variable {f : (Nat → α) → Nat → U} {g : (Nat → α) → Nat → V}

theorem layer (h : Computed side f) (score : U → U → Rat) (update : U → Option U → V) :
    Computed side fun w i =>
      update (f w i) ((select side (fun j => score (f w i) (f w j)) i).map (f w)) :=
  let ⟨T, same⟩ := h
  ⟨.layer T score update, same ▸ rfl⟩

theorem map (h : Computed side f) (update : U → V) : Computed side fun w i => update (f w i) :=
  h.layer (fun _ _ => 0) fun u _ => update u

/-- A transformer runs beside another stream if its embedding does. -/
private theorem beside (T : Transformer α V)
    (start : ∀ {W : Type} (e : α → W), Computed side fun w i => (f w i, e (w i))) :
    Computed side fun w i => (f w i, T.run side w i) := by
  induction T with
  | embed e => exact start e
  | layer below score update ih =>
    simpa [Transformer.run, Function.comp_def] using
      ih.layer (fun a b => score a.2 b.2) fun a b => (a.1, update a.2 (b.map (·.2)))

theorem pair (hf : Computed side f) (hg : Computed side g) :
    Computed side fun w i => (f w i, g w i) := by
  obtain ⟨S, rfl⟩ := hf
  obtain ⟨T, rfl⟩ := hg
  refine beside T fun e => ?_
  exact (beside (f := fun w i => e (w i)) S fun d => ⟨.embed fun a => (e a, d a), rfl⟩).map
    Prod.swap

end Computed

/-- A program is a function of some transformer's stream at its two positions. -/
theorem Program.computed [DecidableEq α] {p : Program α} (uses : p.Uses side) :
    ∃ (V : Type) (f : (Nat → α) → Nat → V) (read : V → V → Bool),
      Computed side f ∧ ∀ w, p.eval w = fun i j => read (f w i) (f w j) := by
  induction p with
  | true => exact ⟨α, _, fun _ _ => Bool.true, ⟨.embed id, rfl⟩, fun _ => rfl⟩
  | letter a => exact ⟨α, _, fun b _ => b = a, ⟨.embed id, rfl⟩, fun _ => rfl⟩
  | not p ih =>
    obtain ⟨_, f, r, h, same⟩ := ih uses
    exact ⟨_, f, fun a b => !r a b, h, fun w => by funext i j; simp [eval, same]⟩
  | there p ih =>
    obtain ⟨_, f, r, h, same⟩ := ih uses
    exact ⟨_, f, fun _ b => r b b, h, fun w => by funext i j; simp [eval, same]⟩
  | and p q ihp ihq =>
    obtain ⟨_, _, r, h, same⟩ := ihp uses.1
    obtain ⟨_, _, r', h', same'⟩ := ihq uses.2
    exact ⟨_, _, fun a b => r a.1 b.1 && r' a.2 b.2, h.pair h',
      fun w => by funext i j; simp [eval, same, same']⟩
  | or p q ihp ihq =>
    obtain ⟨_, _, r, h, same⟩ := ihp uses.1
    obtain ⟨_, _, r', h', same'⟩ := ihq uses.2
    exact ⟨_, _, fun a b => r a.1 b.1 || r' a.2 b.2, h.pair h',
      fun w => by funext i j; simp [eval, same, same']⟩
  | attend own s v d ihs ihv ihd =>
    obtain ⟨rfl, us, uv, ud⟩ := uses
    obtain ⟨_, _, s', hs, sameS⟩ := ihs us
    obtain ⟨_, _, v', hv, sameV⟩ := ihv uv
    obtain ⟨_, _, d', hd, sameD⟩ := ihd ud
    refine ⟨_, _, fun a _ => a,
      (hs.pair (hv.pair hd)).layer (fun a b => if s' a.1 b.1 then 1 else 0)
        fun a b => (b.filter (s' a.1 ·.1)).elim (d' a.2.2 a.2.2) (v' a.2.1 ·.2.1), fun w => ?_⟩
    funext i j
    simp only [eval, sameS, sameV, sameD, pick]
    generalize select (K := Rat) own _ i = found
    cases found <;> simp only [Option.map, Option.filter]
    · rfl
    · split <;> rfl

theorem Program.exists_transformer [DecidableEq α] {p : Program α} (uses : p.Uses side) :
    ∃ T : Transformer α Bool, ∀ w i, T.run side w i = p.eval w i i := by
  obtain ⟨_, _, read, computed, same⟩ := computed uses
  obtain ⟨T, runs⟩ := computed.map fun a => read a a
  exact ⟨T, by simp [runs, same]⟩

end BPVerify.Logic
