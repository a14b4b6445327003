import BPVerify.Layer.Construction

/-! # Layers that serve as counterexamples -/

namespace BPVerify

variable {K : Type} [OrderedField K] {n : Nat}

/-- Equal weight on every top score: what softmax tends to as the scores are scaled up. -/
def averageHardmax : Normaliser K n := fun score j =>
  (if ∀ k, score k ≤ score j then 1 else 0) / ∑ i, if ∀ k, score k ≤ score i then 1 else 0

open Construction in
/-- On two tokens: head 0 averages the two beliefs pointed to, head 1 copies the first, and the
slots read `h₁` and `2 h₀ - h₁`. -/
def mixedHeads : Layer K 2 8 2 :=
  { construction 2 1 with
    query h row :=
      if row = 1 then single oneDim (-1)
      else if h = 0 then fun k => single (pointerDim 0) 1 k + single (pointerDim 1) 1 k
      else single (pointerDim 0) 2
    read s :=
      if s = 0 then single (scratchDim 1) 1
      else fun k => single (scratchDim 0) 2 k + single (scratchDim 1) (-1) k }

open Construction in
/-- On two tokens: token 0 scores token 1 above itself by `β (m₀ + m₁ - 19/10)`. So it attends to
itself unless both beliefs are near the top of the range, where they hardly differ. -/
def wanderingHead (β : K) : Layer K 2 8 2 :=
  { construction 2 1 with
    query _ row := if row = 0 then single oneDim β else single beliefDim (2 * β)
    key _ row :=
      if row = 0 then fun k => single beliefDim 1 k + single indexDim (-19 / 10) k
      else single indexDim 1 }

end BPVerify
