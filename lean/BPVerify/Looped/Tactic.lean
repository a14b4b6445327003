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
    each_by_kernel "the kernel rejects a tangent"
  exact fun i lt => Nat.div_add_mod i 32 ▸ rows (i / 32) (by omega) (i % 32) (by omega)

/-- `certify_looped H n` has the kernel check the hints `H`, on a network of `n` tables. It stops at
the first check that fails. -/
scoped macro "certify_looped " H:ident count:num : tactic => `(tactic| (
  refine within_of_hints tangentTable_tabulates $H $count _ _ ?counted ?model ?graph ?bounded
    ?tables
  case' counted => by_kernel "the network has more tables than the certificate counts"
  case' bounded => by_kernel "the checker's bound is above the tolerance"
  case' model => by_kernel "the kernel rejects the model's weights"
  case' graph => by_kernel "the kernel rejects the network's shape"
  each_by_kernel "the kernel rejects the step of a table"))

end BPVerify.Looped
