import BPVerify.Algebra.Sum
import BPVerify.Belief.Defs

/-!
# What the statements of `bpverify derive` mean

Beside `updateBelief`, `odds`, `logit` and `sigmoid`, a statement uses only these definitions.
-/

namespace BPVerify.Derive

variable {K : Type} [ExpField K]

/-- The denominator of `updateBelief a b` is not zero. -/
def Poolable (a b : K) : Prop := a * b + (1 - a) * (1 - b) ≠ 0

/-- Entry `i` of the softmax of a list of scores. -/
def softmaxAt (scores : List K) (i : Nat) : K := exp (scores.getD i 0) / sum scores exp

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
