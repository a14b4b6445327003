import BPVerify.Algebra.Sum
import BPVerify.Graph.Defs

/-!
# Factor graphs, their marginals, and the sum-product algorithm

Variables have any number of states, and factors any arity. All messages are updated in parallel,
and each is scaled to sum to one. Everything here runs over `Rat`.
-/

namespace BPVerify

variable {K : Type} {V F : Nat}

/-- A state for each of `V` variables. -/
abbrev Assignment (V : Nat) := Fin V → Nat

/-- `x`, with variable `v` put in state `s`. -/
def Assignment.set (x : Assignment V) (v : Fin V) (s : Nat) : Assignment V :=
  fun u => if u = v then s else x u

/-- Every way to put the listed variables in one of their states. The others stay as in `x`. -/
def assignments (states : Fin V → Nat) : List (Fin V) → Assignment V → List (Assignment V)
  | [], x => [x]
  | v :: rest, x => (List.range (states v)).flatMap fun s => assignments states rest (x.set v s)

/-- `V` variables and `F` factors. A table is indexed by the states of its factor's scope. -/
structure FactorGraph (K : Type) (V F : Nat) where
  states : Fin V → Nat
  scope : Fin F → List (Fin V)
  scope_nodup : ∀ a, (scope a).Nodup
  table : Fin F → List Nat → K

/-- A node of the bipartite graph of variables and factors. -/
inductive Node (V F : Nat) where
  | var (v : Fin V)
  | factor (a : Fin F)
  deriving DecidableEq

/-- An edge joins each factor to each variable in its scope. -/
def Adjacent (scope : Fin F → List (Fin V)) : Node V F → Node V F → Prop
  | .var v, .factor a | .factor a, .var v => v ∈ scope a
  | _, _ => False

/-- One message for each factor and each variable in its scope, as a function of the state. -/
abbrev Messages (K : Type) (V F : Nat) := Fin F → Fin V → Nat → K

/-- Weights on `k` states, scaled to sum to one. -/
def normalise [OrderedField K] (k : Nat) (weight : Nat → K) (s : Nat) : K :=
  weight s / ∑ t ∈ (List.range k), weight t

namespace FactorGraph

variable (G : FactorGraph K V F)

/-- The graph is a tree, or several trees. -/
abbrev IsForest : Prop := Acyclic (Adjacent G.scope)

/-- No path between nodes, variables or factors, has more than `d` edges. -/
abbrev DiameterAtMost (d : Nat) : Prop := PathsAtMost (Adjacent G.scope) d

/-- The factors that have `v` in their scope. -/
def factorsOf (v : Fin V) : List (Fin F) := (List.finRange F).filter fun a => v ∈ G.scope a

/-- All joint assignments. -/
def joint : List (Assignment V) := assignments G.states (List.finRange V) fun _ => 0

/-- The rows of factor `a`'s table: all assignments of its scope. -/
def rows (a : Fin F) : List (Assignment V) := assignments G.states (G.scope a) fun _ => 0

/-- The entry of factor `a`'s table that `x` selects. -/
def entry (a : Fin F) (x : Assignment V) : K := G.table a ((G.scope a).map x)

variable [OrderedField K]

/-- The product of all factors at `x`. -/
def weight (x : Assignment V) : K := ∏ a, G.entry a x

/-- The partition function. -/
def partition : K := ∑ x ∈ G.joint, G.weight x

/-- The factors define a distribution. Their tables may hold zeros. -/
structure Proper : Prop where
  table_nonneg : ∀ a row, 0 ≤ G.table a row
  partition_pos : 0 < G.partition

/-- The probability that variable `v` is in state `s`. -/
def marginal (v : Fin V) (s : Nat) : K :=
  (∑ x ∈ G.joint, if x v = s then G.weight x else 0) / G.partition

/-- The message from variable `v` to factor `a`: the product of its other factors' messages. -/
def toFactor (μ : Messages K V F) : Messages K V F := fun a v =>
  normalise (G.states v) fun s => ∏ b ∈ ((G.factorsOf v).erase a), μ b v s

/-- A row's entry, times the messages that factor `a` has from its variables other than `v`. -/
def rowWeight (ν : Messages K V F) (a : Fin F) (v : Fin V) (x : Assignment V) : K :=
  G.entry a x * ∏ u ∈ ((G.scope a).erase v), ν a u (x u)

/-- The message from factor `a` to variable `v`: its row weights, summed by the state of `v`. -/
def toVariable (ν : Messages K V F) : Messages K V F := fun a v =>
  normalise (G.states v) fun s => ∑ x ∈ (G.rows a), if x v = s then G.rowWeight ν a v x else 0

/-- One round: all variables send, and then all factors. -/
def round (μ : Messages K V F) : Messages K V F := G.toVariable (G.toFactor μ)

/-- The factors' messages after `t` rounds, from a flat start. -/
def messages : Nat → Messages K V F
  | 0 => fun _ _ _ => 1
  | t + 1 => G.round (messages t)

/-- A variable's belief, given its factors' messages: their product. -/
def beliefFrom (μ : Messages K V F) (v : Fin V) : Nat → K :=
  normalise (G.states v) fun s => ∏ a ∈ (G.factorsOf v), μ a v s

/-- The belief of variable `v` after `t` rounds. -/
def belief (t : Nat) (v : Fin V) : Nat → K := G.beliefFrom (G.messages t) v

end FactorGraph
end BPVerify
