import BPVerify.Logic.Definable

/-!
# From formulas to automata

A formula's automaton keeps one bit for each temporal operator. Each bit is set, cleared or kept,
so nothing counts; and the bit of a once is never cleared.
-/

namespace BPVerify.Logic

variable {α β σ : Type}

theorem iterate_add (f : σ → σ) (m n : Nat) (q : σ) :
    iterate f (m + n) q = iterate f n (iterate f m q) := by
  induction n with
  | zero => rfl
  | succ n ih => exact congrArg f ih

theorem iterate_fixed {f : σ → σ} {q : σ} (fixed : f q = q) (n : Nat) : iterate f n q = q := by
  induction n <;> simp [iterate, *]

/-- A map that is another on its first part stays so when it is repeated. -/
private theorem iterate_part {τ : Type} {f : σ → σ} {g : τ → τ} (part : σ → τ)
    (h : ∀ q, part (f q) = g (part q)) (n : Nat) (q : σ) :
    part (iterate f n q) = iterate g n (part q) := by
  induction n <;> simp [iterate, *]

namespace Automaton

variable {A B : Automaton α}

theorem read_append (s t : List α) (q : A.State) : A.read (s ++ t) q = A.read t (A.read s q) :=
  List.foldl_append

/-- The state before position `i`. -/
def state (A : Automaton α) (w : Nat → α) : Nat → A.State
  | 0 => A.start
  | i + 1 => A.step (A.state w i) (w i)

/-- The automaton that remembers nothing. -/
abbrev unit : Automaton α := ⟨Unit, inferInstance, (), fun _ _ => ()⟩

/-- Two automata side by side. -/
abbrev pair (A B : Automaton α) : Automaton α :=
  have := A.listed
  have := B.listed
  ⟨A.State × B.State, inferInstance, (A.start, B.start), fun q a => (A.step q.1 a, B.step q.2 a)⟩

/-- One more bit, which is set by `set`, and otherwise survives only under `keep`. -/
abbrev latch (A : Automaton α) (keep set : A.State → α → Bool) : Automaton α :=
  have := A.listed
  ⟨A.State × Bool, inferInstance, (A.start, false),
    fun q a => (A.step q.1 a, set q.1 a || keep q.1 a && q.2)⟩

theorem state_pair (w : Nat → α) (i : Nat) : (A.pair B).state w i = (A.state w i, B.state w i) := by
  induction i <;> simp [state, *]

theorem state_latch (keep set : A.State → α → Bool) (w : Nat → α) (i : Nat) :
    ((A.latch keep set).state w i).1 = A.state w i ∧ (((A.latch keep set).state w i).2 ↔
      ∃ j, j < i ∧ set (A.state w j) (w j) ∧ ∀ k, k < i → j < k → keep (A.state w k) (w k)) := by
  induction i with
  | zero => simp [state]
  | succ i ih =>
    simp only [state, ih.1, true_and, Bool.or_eq_true, Bool.and_eq_true, ih.2]
    clear ih
    constructor
    · rintro (now | ⟨kept, j, _, was, after⟩)
      · exact ⟨i, by omega, now, by omega⟩
      · exact ⟨j, by omega, was, by grind⟩
    · rintro ⟨j, _, was, after⟩
      by_cases now : j = i
      · exact .inl (now ▸ was)
      · exact .inr ⟨after i (by omega) (by omega), j, by omega, was, by grind⟩

theorem PartiallyOrdered.pair (hA : A.PartiallyOrdered) (hB : B.PartiallyOrdered) :
    (A.pair B).PartiallyOrdered :=
  let ⟨r, up⟩ := hA
  let ⟨r', up'⟩ := hB
  ⟨fun q => r q.1 + r' q.2, fun (p, q) a => by
    rcases up p a with h | h <;> rcases up' q a with h' | h' <;> simp [h, h'] <;> omega⟩

theorem PartiallyOrdered.latch (h : A.PartiallyOrdered) (set : A.State → α → Bool) :
    (A.latch (fun _ _ => true) set).PartiallyOrdered :=
  let ⟨r, up⟩ := h
  ⟨fun q => r q.1 + q.2.toNat, fun (p, b) a => by
    rcases up p a with h | h <;> cases b <;> cases now : set p a <;> simp [h, now] <;> omega⟩

theorem CounterFree.pair (hA : A.CounterFree) (hB : B.CounterFree) : (A.pair B).CounterFree := by
  intro s
  have both (q) : (A.pair B).read s q = (A.read s q.1, B.read s q.2) := by
    induction s generalizing q with
    | nil => rfl
    | cons a s ih => exact ih _
  obtain ⟨m, first⟩ := hA s
  obtain ⟨n, second⟩ := hB s
  refine ⟨m + n, fun q => ?_⟩
  have left := iterate_part (f := (A.pair B).read s) (g := A.read s) (·.1) (by simp [both])
  have right := iterate_part (f := (A.pair B).read s) (g := B.read s) (·.2) (by simp [both])
  rw [both]
  ext <;> dsimp only
  · rw [left, iterate_add, iterate_fixed (first _)]
    exact first _
  · rw [right, Nat.add_comm, iterate_add, iterate_fixed (second _)]
    exact second _

theorem CounterFree.latch (h : A.CounterFree) (keep set : A.State → α → Bool) :
    (A.latch keep set).CounterFree := by
  intro s
  have shape (p) :
      ∃ x y : Bool, ∀ b, (A.latch keep set).read s (p, b) = (A.read s p, x || y && b) := by
    induction s generalizing p with
    | nil => exact ⟨false, true, fun _ => rfl⟩
    | cons a s ih =>
      obtain ⟨x, y, rest⟩ := ih (A.step p a)
      refine ⟨x || y && set p a, y && keep p a, fun b => (rest _).trans (Prod.ext rfl ?_)⟩
      cases x <;> cases y <;> simp
  obtain ⟨n, settled⟩ := h s
  refine ⟨n + 1, fun q => ?_⟩
  have first := iterate_part (f := (A.latch keep set).read s) (g := A.read s) (·.1)
    (fun (p, b) => by obtain ⟨_, _, same⟩ := shape p; rw [same]) n q
  have fixed := first ▸ settled q.1
  rw [iterate]
  generalize iterate ((A.latch keep set).read s) n q = last at fixed
  obtain ⟨p, b⟩ := last
  obtain ⟨x, y, same⟩ := shape p
  rw [same, fixed, same, fixed]
  cases x <;> cases y <;> simp

/-- The same automaton, on the symbols without the end-of-string token. -/
abbrev inner (A : Automaton (Option β)) : Automaton β :=
  ⟨A.State, A.listed, A.start, fun q b => A.step q (some b)⟩

theorem state_eq_read (A : Automaton (Option β)) (s : List β) :
    A.state (s[·]?) s.length = A.inner.read s A.start := by
  suffices ∀ i, i ≤ s.length → A.state (s[·]?) i = A.inner.read (s.take i) A.start by
    simpa using this _ (Nat.le_refl _)
  intro i within
  induction i with
  | zero => rfl
  | succ i ih =>
    rw [state, ih (by omega), List.take_succ_eq_append_getElem within, read_append,
      List.getElem?_eq_getElem within]
    rfl

end Automaton

open Automaton in
theorem Formula.exists_automaton [DecidableEq α] (φ : Formula α) :
    ∃ (A : Automaton α) (out : A.State → α → Bool), A.CounterFree ∧
      (φ.OnceOnly → A.PartiallyOrdered) ∧ ∀ w i, φ.holds w i = out (A.state w i) (w i) := by
  have free : (unit : Automaton α).CounterFree := fun _ => ⟨0, fun _ => rfl⟩
  have ordered : (unit : Automaton α).PartiallyOrdered := ⟨fun _ => 0, fun _ _ => .inl rfl⟩
  induction φ with
  | true => exact ⟨unit, fun _ _ => Bool.true, free, fun _ => ordered, fun _ _ => rfl⟩
  | letter a => exact ⟨unit, fun _ b => b = a, free, fun _ => ordered, fun _ _ => rfl⟩
  | not φ ih =>
    obtain ⟨A, out, free, ordered, same⟩ := ih
    exact ⟨A, fun q a => !out q a, free, ordered, by simp [holds, same]⟩
  | and φ ψ ihφ ihψ =>
    obtain ⟨A, out, free, ordered, same⟩ := ihφ
    obtain ⟨B, out', free', ordered', same'⟩ := ihψ
    exact ⟨A.pair B, fun q a => out q.1 a && out' q.2 a, free.pair free',
      fun h => (ordered h.1).pair (ordered' h.2), by simp [holds, same, same', state_pair]⟩
  | once φ ih =>
    obtain ⟨A, out, free, ordered, same⟩ := ih
    refine ⟨A.latch (fun _ _ => Bool.true) out, fun q _ => q.2, free.latch _ _,
      fun h => (ordered h).latch _, fun w i => ?_⟩
    rw [Bool.eq_iff_iff, (state_latch _ _ w i).2]
    simp [holds, same]
  | since φ ψ ihφ ihψ =>
    obtain ⟨A, out, free, -, same⟩ := ihφ
    obtain ⟨B, out', free', -, same'⟩ := ihψ
    refine ⟨(A.pair B).latch (out ·.1) (out' ·.2), fun q _ => q.2, (free.pair free').latch _ _,
      nofun, fun w i => ?_⟩
    rw [Bool.eq_iff_iff, (state_latch _ _ w i).2]
    simp [holds, same, same', state_pair]

theorem Formula.exists_accepts [DecidableEq β] (φ : Formula (Option β)) :
    ∃ A : Automaton β, A.CounterFree ∧ (φ.OnceOnly → A.PartiallyOrdered) ∧
      A.Accepts (atEnd fun w => φ.holds w) := by
  obtain ⟨A, out, free, ordered, same⟩ := φ.exists_automaton
  refine ⟨A.inner, fun s => ?_, fun h => (ordered h).imp fun _ up q _ => up q _,
    fun q => out q none, fun s => by simp [atEnd, same, A.state_eq_read]⟩
  have : A.inner.read s = A.read (s.map some) :=
    funext fun _ => (List.foldl_map (f := some) (g := A.step)).symm
  exact this ▸ free _

end BPVerify.Logic
