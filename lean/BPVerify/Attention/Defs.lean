import BPVerify.Algebra.Matrix

/-! # Turning scores into attention -/

namespace BPVerify

variable {K : Type} {n : Nat}

/-- A rule that turns one query's scores into its attention weights. -/
abbrev Normaliser (K : Type) (n : Nat) := Vec K n → Vec K n

/-- Weights in proportion to the exponentials of the scores. -/
def softmax [ExpField K] : Normaliser K n := fun score j => exp (score j) / ∑ k, exp (score k)

variable [OrderedField K]

/-- All the weight on the top score. Ties go to the lowest index. -/
def hardmax : Normaliser K n := fun score j =>
  if (∀ k, score k ≤ score j) ∧ ∀ k, k < j → score k < score j then 1 else 0

/-- The score of `target` exceeds every other by at least `gap`. -/
def Peaks (score : Vec K n) (target : Fin n) (gap : K) : Prop :=
  ∀ j, j ≠ target → score j + gap ≤ score target

/-- The weights are non-negative and sum to one. -/
structure IsDistribution (weight : Vec K n) : Prop where
  nonneg : ∀ j, 0 ≤ weight j
  total : ∑ j, weight j = 1

end BPVerify
