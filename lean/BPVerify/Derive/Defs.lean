import BPVerify.Algebra.Sum
import BPVerify.Belief.Defs
import BPVerify.Stack.Block

/-!
# What the statements of `bpverify derive` mean

Beside `updateBelief`, `odds`, `logit`, `sigmoid`, `softplus` and `|x|`, a statement uses only
these definitions.
-/

namespace BPVerify.Derive

variable {K : Type} [ExpField K]

/-- The denominator of `updateBelief a b` is not zero. -/
def Poolable (a b : K) : Prop := a * b + (1 - a) * (1 - b) ≠ 0

/-- Entry `i` of the softmax of a list of scores. -/
def softmaxAt (scores : List K) (i : Nat) : K := softmaxOver scores (·) (scores.getD i 0)

/-- The hyperbolic tangent. -/
def tanh (x : K) : K := (exp (2 * x) - 1) / (exp (2 * x) + 1)

/-- The inverse of `tanh`, for `x` between -1 and 1. -/
def atanh (x : K) : K := log ((1 + x) / (1 - x)) / 2

/-- The smooth maximum of a list of scores, which is not empty. -/
def logSumExp (scores : List K) : K := log (sum scores exp)

/-- The check-node rule: the log-odds that two independent bits agree, from the log-odds of each. -/
def parity (x y : K) : K := log ((1 + exp (x + y)) / (exp x + exp y))

/-- The lesser of two numbers. -/
def lesser (x y : K) : K := if x ≤ y then x else y

/-- The greater of two numbers. -/
def greater (x y : K) : K := if x ≤ y then y else x

/-- The belief after pooling `f i` for each `i` of a list. No evidence leaves even odds. -/
def pooled {ι : Type} (l : List ι) (f : ι → K) : K :=
  l.foldr (fun i rest => updateBelief (f i) rest) (1 / 2)

/-- A whole number in the field, as a sum of ones. -/
def count (n : Nat) : K := sum (List.replicate n ()) fun _ => 1

/-- `P` holds at all points close enough to `x`, apart from `x` itself. -/
def Near (x : K) (P : K → Prop) : Prop := ∃ δ : K, 0 < δ ∧ ∀ y, y ≠ x → |y - x| < δ → P y

/-- `f y` tends to `limit` as `y` tends to `x`. -/
def Tends (f : K → K) (limit x : K) : Prop := ∀ ε : K, 0 < ε → Near x fun y => |f y - limit| < ε

/-- The difference quotients of `f` at `x` tend to `slope`. -/
def HasDeriv (f : K → K) (slope x : K) : Prop := Tends (fun y => (f y - f x) / (y - x)) slope x

/-- `f` has a derivative at `x`. -/
def Differentiable (f : K → K) (x : K) : Prop := ∃ slope, HasDeriv f slope x

open Classical in
/-- The derivative of `f` at `x`. A statement that uses it also asserts that it exists. -/
noncomputable def deriv (f : K → K) (x : K) : K :=
  if exists_slope : Differentiable f x then exists_slope.choose else 0

end BPVerify.Derive
