import BPVerify.Algebra.Cast
import BPVerify.Belief.Defs
import BPVerify.Stack.Block
import BPVerify.SumProduct.Defs

/-!
# A trained looped transformer, on a network of pairs

This file is all that the statement of such a model's certificate adds to factor graphs. Weights and
tables are floating-point numbers, and so rational. The model runs in exact arithmetic.
-/

namespace BPVerify.Looped

/-- An attention head. Row `i` of `query` is the query of role `i`, and likewise for ports' keys. -/
structure Head where
  query : List (List Rat)
  key : List (List Rat)
  value : Rat
  output : Rat

/-- A hidden unit: its weights on the slot and on three logs of the table, and its output weight. -/
structure Neuron where
  slot : Rat
  w01 : Rat
  w10 : Rat
  w11 : Rat
  bias : Rat
  height : Rat

/-- The weights of the one block. -/
structure Model where
  heads : List Head
  neurons : List Neuron
  bias : Rat

/-- A table over binary variables. That of a `single` variable is multiplied by a likelihood
`(1 - e, e)`, for any `e` from `low` to `high`. -/
inductive Table (V : Nat) where
  | single (v : Fin V) (f0 f1 low high : Rat)
  | pair (u v : Fin V) (f00 f01 f10 f11 : Rat) (distinct : u ≠ v := by decide)

/-- A network of `V` binary variables. -/
abbrev Network (V : Nat) := List (Table V)

variable {K : Type} [ExpField K] {V : Nat}

/-- The score that a token with this role gives to the token at that port of its sender. -/
def Head.score (h : Head) (role port : Nat) : Rat :=
  (List.zipWith (· * ·) (h.query.getD role []) (h.key.getD port [])).sum

/-- The unit's input, for the slot `x` and the logs `t` of a table. -/
def Neuron.input (n : Neuron) (t : Nat → Nat → K) (x : K) : K :=
  ofRat n.slot * x + ofRat n.w01 * t 0 1 + ofRat n.w10 * t 1 0 + ofRat n.w11 * t 1 1 + ofRat n.bias

/-- How much of the message at a port the heads add to the slot, by softmax over three ports. -/
def Model.gain (M : Model) (role port : Nat) : K := ∑ h ∈ M.heads,
  ofRat (h.output * h.value) * normalise 3 (fun j => exp (ofRat (h.score role j))) port

/-- The new message. -/
def Model.mlp (M : Model) (t : Nat → Nat → K) (x : K) : K :=
  ofRat M.bias + ∑ n ∈ M.neurons, ofRat n.height * softplus (n.input t x)

namespace Table

def scope : Table V → List (Fin V)
  | single v .. => [v]
  | pair u v .. => [u, v]

def isPair : Table V → Bool
  | single .. => false
  | pair .. => true

/-- The likelihood is in range. -/
def Allows (e : K) : Table V → Prop
  | single _ _ _ low high => ofRat low ≤ e ∧ e ≤ ofRat high
  | pair .. => True

/-- The entry in a row of states, given the likelihood `e`. -/
def entry (e : K) (row : List Nat) : Table V → K
  | single _ f0 f1 .. => if row = [0] then ofRat f0 * (1 - e) else ofRat f1 * e
  | pair _ _ f00 f01 f10 f11 _ => ofRat <|
    if row = [0, 0] then f00 else if row = [0, 1] then f01 else if row = [1, 0] then f10 else f11

/-- The variable whose message to `v` the table carries. -/
def sender (v : Fin V) : Table V → Fin V
  | single u .. => u
  | pair u w .. => if v = w then u else w

/-- A pair's entry for state `r` of the sender and `s` of the receiver `v`, over its first entry. -/
def ratio (v : Fin V) (r s : Nat) : Table V → Rat
  | single .. => 1
  | pair _ w f00 f01 f10 f11 _ =>
    (if r = s then if r = 0 then f00 else f11 else if (r = 0) = (v = w) then f01 else f10) / f00

/-- What the MLP is told of the table. -/
def logs (T : Table V) (v : Fin V) (r s : Nat) : K := log (ofRat (T.ratio v r s))

end Table

namespace Network

variable (N : Network V) (M : Model) (e : Fin N.length → K)

/-- The factor graph, given a likelihood for each table. -/
def graph : FactorGraph K V N.length where
  states _ := 2
  scope a := (N.get a).scope
  scope_nodup a := by cases N.get a <;> simp [Table.scope, *]
  table a row := (N.get a).entry (e a) row

/-- The tables that have `v`. -/
def touching (v : Fin V) : List (Fin N.length) :=
  (List.finRange N.length).filter fun a => v ∈ (N.get a).scope

/-- The port at which the pair `a` arrives at `v`. -/
def port (v : Fin V) (a : Fin N.length) : Nat :=
  ((N.touching v).filter fun b => (N.get b).isPair).idxOf a

/-- The slot of the token that leaves `u` by `a`: the evidence, plus what attention fetches. -/
def slot (m : Fin N.length → Fin V → K) (a : Fin N.length) (u : Fin V) : K :=
  ∑ b ∈ (N.touching u), (if (N.get b).isPair then M.gain (N.port u a) (N.port u b) else 1) * m b u

/-- What each table says to `v` after `t` rounds, in log-odds. Evidence is there from the start. -/
def run (t : Nat) (a : Fin N.length) (v : Fin V) : K :=
  if (N.get a).isPair then
    match t with
    | 0 => 0
    | t + 1 => M.mlp ((N.get a).logs v) (N.slot M (run t) a ((N.get a).sender v))
  else log ((N.get a).entry (e a) [1]) - log ((N.get a).entry (e a) [0])

/-- The model's probability that `v` is in state 1. -/
def output (rounds : Nat) (v : Fin V) : K := sigmoid (∑ a ∈ (N.touching v), N.run M e rounds a v)

end Network
end BPVerify.Looped
