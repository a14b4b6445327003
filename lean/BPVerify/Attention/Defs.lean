import BPVerify.Algebra.Matrix

/-! # Turning scores into attention -/

namespace BPVerify

variable {K : Type} {n : Nat}

/-- A rule that turns one query's scores into its attention weights. -/
abbrev Normaliser (K : Type) (n : Nat) := Vec K n → Vec K n

/-- Softmax over a list of items: weights in proportion to the exponentials of their scores. -/
def softmaxOver [ExpField K] {ι : Type} (items : List ι) (score : ι → K) (i : ι) : K :=
  exp (score i) / ∑ k ∈ items, exp (score k)

/-- `softmaxOver` all `n` tokens. -/
def softmax [ExpField K] : Normaliser K n := softmaxOver (List.finRange n)

/-- `softmaxOver` the `live` items of a list. The others are masked, and get no weight. -/
def maskedSoftmax [ExpField K] {ι : Type} (items : List ι) (live : ι → Prop) [DecidablePred live]
    (score : ι → K) (i : ι) : K :=
  if live i then softmaxOver (items.filter (live ·)) score i else 0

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
