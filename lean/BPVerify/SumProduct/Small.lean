import BPVerify.SumProduct.Messages

/-! # The messages of factors with one or two variables, written out -/

namespace BPVerify

variable {K : Type} [OrderedField K] {V F k s : Nat} {w : Nat → K}

theorem normalise_of_total_one (total : sum (List.range k) w = 1) : normalise k w s = w s := by
  rw [normalise, total]
  grind

/-- A list without repeats that has `a` as its only member. -/
theorem eq_singleton_of_nodup {α : Type} {l : List α} {a : α} (distinct : l.Nodup)
    (only : ∀ b, b ∈ l ↔ b = a) : l = [a] :=
  List.perm_singleton.mp <| (List.perm_ext_iff_of_nodup distinct (by simp)).mpr (by simpa)

namespace FactorGraph

variable {G : FactorGraph K V F} {ν : Messages K V F} {a : Fin F} {u v : Fin V}

/-- A factor's message is a sum over the states of its other variables. -/
theorem toVariable_eq_sum (mem : v ∈ G.scope a) (lt : s < G.states v) :
    G.toVariable ν a v s = normalise (G.states v) (fun s =>
      sum (assignments G.states ((G.scope a).erase v) (Assignment.set (fun _ => 0) v s))
        (G.rowWeight ν a v)) s :=
  normalise_congr (fun _ lt => sum_assignments_pinned (G.scope_nodup a) mem lt _) lt

/-- A factor with one variable sends its table. -/
theorem toVariable_of_unary (scope : G.scope a = [v]) (lt : s < G.states v) :
    G.toVariable ν a v s = normalise (G.states v) (fun s => G.table a [s]) s := by
  rw [toVariable_eq_sum (by simp [scope]) lt]
  simp [scope, rowWeight, entry, Assignment.set]

/-- A factor with two variables sends its second one the first one's message times its table. -/
theorem toVariable_of_pair (scope : G.scope a = [u, v]) (lt : s < G.states v) :
    G.toVariable ν a v s = normalise (G.states v)
      (fun s => ∑ r ∈ (List.range (G.states u)), G.table a [r, s] * ν a u r) s := by
  have ne : u ≠ v := by simpa [scope] using G.scope_nodup a
  rw [toVariable_eq_sum (by simp [scope]) lt]
  simp [scope, rowWeight, entry, Assignment.set, ne, ne.symm, sum_assignments_cons]

end FactorGraph
end BPVerify
