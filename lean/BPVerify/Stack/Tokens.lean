import BPVerify.Belief.Defs
import BPVerify.Errors.Defs
import BPVerify.Stack.Weights

/-!
# A factor graph as tokens, and beliefs read from them

There is a token for each edge, which holds the message from its factor to its variable, and a last
one that holds zero. Evidence is a factor with one variable, so it enters as a token too.
-/

namespace BPVerify.FactorGraph

open Stack

variable {K : Type} {V F : Nat} (G : FactorGraph K V F)

/-- The graphs that the block takes as they are: each message reads at most two others. -/
structure Narrow : Prop where
  binary : ∀ v, G.states v = 2
  arity_le : ∀ a, (G.scope a).length ≤ 3
  degree_le : ∀ v, (G.factorsOf v).length ≤ 3
  degree_le_of_ternary : ∀ a, (G.scope a).length = 3 → ∀ v ∈ G.scope a, (G.factorsOf v).length ≤ 2

/-- Each factor with each variable of its scope, in order. -/
def edges : List (Fin F × Fin V) := (List.finRange F).flatMap fun a => (G.scope a).map (a, ·)

/-- The token of the message from `a` to `v`. -/
def token (a : Fin F) (v : Fin V) : Fin (G.edges.length + 1) :=
  ⟨G.edges.idxOf (a, v), Nat.lt_succ_of_le List.idxOf_le_length⟩

/-- The token of the `i`-th message to `u` from a factor other than `a`, or else the last token. -/
def source (a : Fin F) (u : Fin V) (i : Nat) : Fin (G.edges.length + 1) :=
  match ((G.factorsOf u).erase a)[i]? with
  | some b => G.token b u
  | none => Fin.last _

variable [ExpField K]

/-- The instruction with flat tables, whose message is zero. -/
def idle : Instruction K (G.edges.length + 1) := ⟨fun _ => Fin.last _, fun _ _ => 0, fun _ _ _ => 0⟩

/-- What the token of the message from `a` to `v` does. -/
def instruction (a : Fin F) (v : Fin V) : Instruction K (G.edges.length + 1) :=
  let to (o : Nat) := Assignment.set (fun _ => 0) v o
  match (G.scope a).erase v with
  | [] => { G.idle with pair := fun _ o => log (G.entry a (to o)) }
  | [u] => { G.idle with
    source := fun h => G.source a u h
    pair := fun r o => log (G.entry a ((to o).set u r)) }
  | u :: w :: _ => { G.idle with
    source := fun h => G.source a (if h = 0 then u else w) 0
    triple := fun r s o => log (G.entry a (((to o).set u r).set w s)) }

/-- What each token does. -/
def program (j : Fin (G.edges.length + 1)) : Instruction K (G.edges.length + 1) :=
  match G.edges[j.val]? with
  | some (a, v) => G.instruction a v
  | none => G.idle

/-- The transformer's input: the graph and its tables, with flat messages. -/
def tokens : Fin (G.edges.length + 1) → Vec K 24 := embed G.program (fun _ => 0) fun _ => 0

/-- The read-out: the probability that `v` is in state 1, from the sum of its tokens' messages. -/
def readOut (X : Fin (G.edges.length + 1) → Vec K 24) (v : Fin V) : K :=
  sigmoid (∑ a ∈ (G.factorsOf v), X (G.token a v) messageDim)

/-- No entry of a table is more than `exp B` times another, so no message exceeds `B`. -/
def RatiosAtMost (B : K) : Prop := ∀ a row row', G.table a row ≤ exp B * G.table a row'

end FactorGraph

variable {K : Type} [ExpField K]

/-- A binary message in log-odds. -/
def logOdds (p : Nat → K) : K := log (p 1) - log (p 0)

/-- A bound on the error that softmax adds to a message in one block, with `n` tokens, sharpness
`β`, and messages of size at most `B`. -/
def leakError (n B β : K) : K := 16 * B * (n - 1) * exp (-β)

end BPVerify
