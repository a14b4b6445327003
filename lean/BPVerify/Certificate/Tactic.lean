import Lean
import BPVerify.Certificate.Soundness
import BPVerify.Real.Exponential

/-!
# `certify`, the proof of a certificate

It runs the checker's stages in the interpreter, then has the kernel check each result by itself,
which keeps the kernel's memory small. Nothing here is trusted.
-/

namespace BPVerify.Certificate

open Lean Elab Meta

deriving instance ToExpr for Projections
deriving instance ToExpr for Tables

/-- The value of a closed term, written out as a literal. -/
scoped elab "literal% " term:term:max : term => do
  let value ← Term.elabTermAndSynthesize term none
  unsafe evalExpr Expr (mkConst ``Expr) (← mkAppM ``toExpr #[value])

theorem forall_lt_succ {P : Nat → Prop} {n : Nat} (last : P n) (rest : ∀ i < n, P i) :
    ∀ i < n + 1, P i := Nat.forall_lt_succ_right.mpr ⟨rest, last⟩

/-- The least gap of any token. -/
def Weights.gap {n d r : Nat} (W : Weights n d r) : Int := least (W.tables.gap W) n

/-- The greatest offset of any token. -/
def Weights.offset {n d r : Nat} (W : Weights n d r) : Int := greatest (W.tables.offset W) n

/-- `certify W` proves that `W.layer` is within a fraction of `updateBelief` on the whole task. -/
scoped macro "certify " W:term : tactic => `(tactic| (
  refine within_of_checks $W (literal% (Weights.project $W)) (literal% (Weights.tables $W))
    (literal% (Weights.gap $W)) (literal% (Weights.offset $W)) _ _ ?queries ?keys ?throughs
    ?tabulated ?bounded ?tokens
  case bounded =>
    first
    | decide +kernel
    | run_tac (throwError "the checker's bound is above the tolerance" : Tactic.TacticM Unit)
  case queries | keys | throughs | tabulated => decide +kernel
  repeat refine forall_lt_succ (by decide +kernel) ?_
  exact fun _ none => absurd none (Nat.not_lt_zero _)))

end BPVerify.Certificate
