/-!
# Ordered fields, with and without `exp` and `log`

Theorems are stated over these two classes. Their laws are fields, never axioms: `Rat` is an
`OrderedField`, and `Real` (in `BPVerify.Real.Exponential`) is an `ExpField`.
-/

namespace BPVerify

attribute [scoped instance 100] Lean.Grind.Semiring.natCast Lean.Grind.Ring.intCast

/-- A linearly ordered field. Its order is decidable, so definitions run over `Rat`. -/
class OrderedField (K : Type) extends Lean.Grind.Field K, LE K, LT K, Std.IsLinearOrder K,
    Std.LawfulOrderLT K, Lean.Grind.OrderedRing K where
  decidableLE : DecidableLE K

attribute [instance 100] OrderedField.toField OrderedField.toLE OrderedField.toLT

instance : OrderedField Rat where
  decidableLE := inferInstance

/-- An ordered field with an exponential and its inverse. Over the real numbers these three laws
determine `exp`, and `log` on the positive numbers. -/
class ExpField (K : Type) extends OrderedField K where
  exp : K → K
  log : K → K
  exp_add : ∀ x y : K, exp (x + y) = exp x * exp y
  one_add_le_exp : ∀ x : K, 1 + x ≤ exp x
  exp_log : ∀ {x : K}, 0 < x → exp (log x) = x

export ExpField (exp log exp_add one_add_le_exp exp_log)

variable {K : Type} [OrderedField K]

instance (priority := 100) OrderedField.instDecidableLE : DecidableLE K := OrderedField.decidableLE

instance (priority := 100) OrderedField.instDecidableLT : DecidableLT K :=
  fun a b => decidable_of_iff (¬ b ≤ a) (by grind)

/-- The absolute value, written `|x|`. -/
def abs (x : K) : K := if 0 ≤ x then x else -x

@[inherit_doc abs]
scoped macro:max atomic("|" noWs) x:term noWs "|" : term => `(abs $x)

@[scoped app_unexpander abs]
def unexpandAbs : Lean.PrettyPrinter.Unexpander
  | `($_ $x) => `(|$x|)
  | _ => throw ()

end BPVerify
