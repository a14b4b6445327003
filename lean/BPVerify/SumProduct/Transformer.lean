import BPVerify.Attention.Defs
import BPVerify.SumProduct.Defs

/-!
# Sum-product as attention and feed-forward steps

One block is a feed-forward step for the variables and one softmax head for each factor message.
The head attends over the rows of the factor's table. Its keys and values are fixed by the graph,
and its query holds the logarithms of the incoming messages.
-/

namespace BPVerify

variable {K : Type} [ExpField K] {V F : Nat}

/-- Entry `s` of the one-hot code of `state`. -/
def oneHot (state s : Nat) : K := if state = s then 1 else 0

/-- A dimension of a factor head's queries and keys. -/
inductive Feature (V : Nat) where
  | entry
  | state (u : Fin V) (s : Nat)

namespace FactorGraph

variable (G : FactorGraph K V F)

/-- The head from `a` to `v` has a dimension for the entry, and one for each state of each other
variable. -/
def features (a : Fin F) (v : Fin V) : List (Feature V) :=
  .entry :: ((G.scope a).erase v).flatMap fun u => (List.range (G.states u)).map (.state u)

/-- A query holds 1, and the logarithms of the incoming messages. -/
def headQuery (ν : Messages K V F) (a : Fin F) : Feature V → K
  | .entry => 1
  | .state u s => log (ν a u s)

/-- A row's key holds the logarithm of its entry, and its states in one-hot code. -/
def headKey (a : Fin F) (row : Assignment V) : Feature V → K
  | .entry => log (G.entry a row)
  | .state u s => oneHot (row u) s

/-- The score of a row: query times key. -/
def headScore (ν : Messages K V F) (a : Fin F) (v : Fin V) (row : Assignment V) : K :=
  ∑ k ∈ (G.features a v), headQuery ν a k * G.headKey a row k

/-- A row is masked if its entry, or a message that it selects, is zero. -/
abbrev LiveRow (ν : Messages K V F) (a : Fin F) (v : Fin V) (row : Assignment V) : Prop :=
  0 < G.entry a row ∧ ∀ u ∈ (G.scope a).erase v, 0 < ν a u (row u)

/-- The head's output. A row's value is the state of `v` in one-hot code. -/
def factorHead (ν : Messages K V F) : Messages K V F := fun a v s =>
  ∑ row ∈ (G.rows a),
    maskedSoftmax (G.rows a) (G.LiveRow ν a v) (G.headScore ν a v) row * oneHot (row v) s

/-- The feed-forward step: a softmax, over the states of `v`, of summed log messages. -/
def variableUnit (μ : Messages K V F) (factors : List (Fin F)) (v : Fin V) : Nat → K :=
  maskedSoftmax (List.range (G.states v)) (fun s => ∀ a ∈ factors, 0 < μ a v s)
    fun s => ∑ a ∈ factors, log (μ a v s)

/-- The stream after `t` blocks. -/
def blocks : Nat → Messages K V F
  | 0 => fun _ _ _ => 1
  | t + 1 => G.factorHead fun a v => G.variableUnit (blocks t) ((G.factorsOf v).erase a) v

/-- The transformer's output for variable `v`: `t` blocks, and one more feed-forward step. -/
def transformer (t : Nat) (v : Fin V) : Nat → K := G.variableUnit (G.blocks t) (G.factorsOf v) v

end FactorGraph
end BPVerify
