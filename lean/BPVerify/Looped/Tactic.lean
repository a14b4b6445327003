import BPVerify.Certificate.Tactic
import BPVerify.Looped.Hints
import BPVerify.Looped.Soundness
import BPVerify.Theorems.StackReals

/-! # `certify_looped`, the proof of a looped transformer's certificate -/

namespace BPVerify.Looped

open Certificate

deriving instance Lean.ToExpr for Logs
deriving instance Lean.ToExpr for Note
deriving instance Lean.ToExpr for Grid
deriving instance Lean.ToExpr for Hints

/-- The tangents of softplus, as one number. -/
def tangentTable : Nat := literal% tangents

theorem tangentTable_tabulates : ∀ i < 768, Tabulates tangentTable i := by
  have rows : ∀ row < 24, ∀ i < 32, Tabulates tangentTable (32 * row + i) := by
    repeat refine forall_lt_succ (by decide +kernel) ?_
    exact fun _ none => absurd none (Nat.not_lt_zero _)
  exact fun i lt => Nat.div_add_mod i 32 ▸ rows (i / 32) (by omega) (i % 32) (by omega)

/-- `certify_looped H n` has the kernel check the hints `H`, on a network of `n` tables. -/
scoped macro "certify_looped " H:ident count:num : tactic => `(tactic| (
  refine within_of_hints tangentTable_tabulates $H $count _ _ (by decide +kernel) ?model ?graph
    ?bounded ?tables
  case bounded => decide +kernel
  case model | graph => decide +kernel
  repeat refine forall_lt_succ (by decide +kernel) ?_
  exact fun _ none => absurd none (Nat.not_lt_zero _)))

end BPVerify.Looped
