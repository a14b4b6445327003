import BPVerify.Logic.Cascade

/-! # Strings that the two kinds of automaton cannot tell apart -/

namespace BPVerify.Logic

variable {α : Type} {A : Automaton α} {L : Language α}

/-- A partially ordered automaton ends in a state that no letter leaves. -/
theorem Automaton.PartiallyOrdered.exists_final (ordered : A.PartiallyOrdered)
    (accepts : A.Accepts L) : ∃ s, ∀ a, L (s ++ [a]) ↔ L s := by
  obtain ⟨rank, up⟩ := ordered
  obtain ⟨final, same⟩ := accepts
  have bounded (q) : rank q ≤ (A.listed.all.map rank).sum := by
    have := A.listed.mem_all q
    generalize A.listed.all = states at this
    induction states <;> grind
  suffices ∃ s, ∀ a, A.step (A.read s A.start) a = A.read s A.start from
    this.imp fun s stays a => by rw [same, same, read_append, ← congrArg final (stays a)]; rfl
  refine Classical.byContradiction fun never => ?_
  have climbs (n : Nat) : ∃ s, n ≤ rank (A.read s A.start) := by
    induction n with
    | zero => exact ⟨[], Nat.zero_le _⟩
    | succ n ih =>
      obtain ⟨s, high⟩ := ih
      obtain ⟨a, moves⟩ := Classical.not_forall.mp fun h => never ⟨s, h⟩
      exact ⟨s ++ [a], read_append .. ▸ Nat.lt_of_le_of_lt high ((up _ a).resolve_left moves)⟩
  obtain ⟨_, high⟩ := climbs ((A.listed.all.map rank).sum + 1)
  exact Nat.lt_irrefl _ (Nat.lt_of_lt_of_le high (bounded _))

/-- A counter-free automaton loses count of a repeated letter. -/
theorem Automaton.CounterFree.exists_threshold (free : A.CounterFree) (accepts : A.Accepts L)
    (a : α) : ∃ n, ∀ t, L (List.replicate (n + 1) a ++ t) ↔ L (List.replicate n a ++ t) := by
  obtain ⟨final, same⟩ := accepts
  have repeated (n) : A.read (List.replicate n a) A.start = iterate (A.read [a]) n A.start := by
    induction n with
    | zero => rfl
    | succ n ih => rw [List.replicate_succ', read_append, ih, iterate]
  refine (free [a]).imp fun n settled t => ?_
  rw [same, same, read_append, read_append, repeated, repeated, iterate, settled]

theorem Balanced.count_eq {s : List Bool} (h : Balanced s) : s.count true = s.count false := by
  induction h <;> simp <;> omega

theorem Balanced.nested (n : Nat) : Balanced (List.replicate n true ++ List.replicate n false) := by
  induction n with
  | zero => exact .nil
  | succ n ih =>
    rw [List.replicate_succ (a := true), List.replicate_succ']
    simpa using ih.wrap .nil

end BPVerify.Logic
