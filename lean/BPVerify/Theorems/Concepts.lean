import BPVerify.Export.Tag
import BPVerify.SumProduct.Assignments

/-! # A finite verifier tells finitely many things apart -/

namespace BPVerify

variable {Symbol : Type} {n : Nat}

/-- From some start, the machine with transitions `step` ends in different states on the two
words. Words that it does not separate get the same verdict in every context. -/
def Separates (step : Fin n → Symbol → Fin n) (u w : List Symbol) : Prop :=
  ∃ start, u.foldl step start ≠ w.foldl step start

/-- Words that a machine does not separate can replace each other in any longer input. -/
theorem foldl_eq_of_not_separates {step : Fin n → Symbol → Fin n} {u w : List Symbol}
    (same : ¬ Separates step u w) (before after : List Symbol) (start : Fin n) :
    (before ++ u ++ after).foldl step start = (before ++ w ++ after).foldl step start := by
  simp only [List.foldl_append, Decidable.not_not.mp (not_exists.mp same _)]

/-- A machine with n states, over any alphabet, separates at most nⁿ words from each other. -/
@[proves "bp.finite_concepts"]
theorem separated_length_le (step : Fin n → Symbol → Fin n) {words : List (List Symbol)}
    (separated : words.Pairwise (Separates step)) : words.length ≤ n ^ n := by
  let behaviour (word : List Symbol) : Assignment n := fun start => (word.foldl step start).val
  have distinct : (words.map behaviour).Nodup :=
    separated.map behaviour fun _ _ ⟨start, ne⟩ same => ne (Fin.ext (congrFun same start))
  simpa [length_assignments] using distinct.length_le_of_subset
    (l₂ := assignments (fun _ => n) (List.finRange n) fun _ => 0)
    (List.forall_mem_map.mpr fun word _ => mem_assignments.mpr (by simp [behaviour]))

end BPVerify
