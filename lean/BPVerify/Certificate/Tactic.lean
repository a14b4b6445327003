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

/-- `by_kernel "fault"` has the kernel decide the goal. If that fails, the error is `fault`: it does
not run the check again, far more slowly, to explain it as `decide` does. -/
scoped elab "by_kernel " fault:str : tactic => do
  try Tactic.withoutRecover <| Tactic.evalTactic (← `(tactic| decide +kernel))
  catch _ => throwError fault.getString

/-- `each_by_kernel "fault"` proves `∀ i < n, P i` for a numeral `n`, one `i` at a time, which keeps
the kernel's memory small. It stops at the first that fails. -/
scoped elab "each_by_kernel " fault:str : tactic => Tactic.withoutRecover do
  while ← Tactic.tryTactic (Tactic.evalTactic (← `(tactic| refine forall_lt_succ ?_ ?_))) do
    Tactic.evalTactic (← `(tactic| by_kernel $fault))
  Tactic.evalTactic (← `(tactic| exact fun _ none => absurd none (Nat.not_lt_zero _)))

/-- `certify W` proves that `W.layer` is within a fraction of `updateBelief` on the whole task. It
stops at the first check that fails. -/
scoped macro "certify " W:term : tactic => `(tactic| (
  refine within_of_checks $W (literal% (Weights.project $W)) (literal% (Weights.tables $W))
    (literal% (Weights.gap $W)) (literal% (Weights.offset $W)) _ _ ?queries ?keys ?throughs
    ?tabulated ?bounded ?tokens
  case' bounded => by_kernel "the checker's bound is above the tolerance"
  case' queries | keys | throughs | tabulated => by_kernel "the kernel rejects the checker's tables"
  each_by_kernel "the kernel rejects the bound of a token"))

end BPVerify.Certificate
